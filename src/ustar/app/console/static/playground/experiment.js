// What the user has set up, and the runs that come of it. It draws nothing.

import { post } from "../api.js";
import { path } from "../dom.js";

const MOST_POINTS = 400; // of a run that are drawn, and asked about trust
const MOST_NUMBERS = 60_000;
const DRAWS = 64;

function normal() {
  return Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random());
}

/** The index of the first of the sorted `times` that is at `t` or later; the last if none is. */
export function indexAt(times, t) {
  const index = times.findIndex((time) => time >= t - 1e-9 * Math.abs(t));
  return index < 0 ? times.length - 1 : index;
}

/** Few enough of a run's samples to draw, with those on both sides of each shock. */
function thinned(run, shocks) {
  const stride = Math.ceil(run.t.length / Math.max(30, Math.min(MOST_POINTS, MOST_NUMBERS / run.x[0].length)));
  const struck = shocks.map((shock) => indexAt(run.t, shock.t));
  const edges = new Set([run.t.length - 1, ...struck, ...struck.map((k) => k - 1)]);
  const kept = run.t.map((_, k) => k).filter((k) => k % stride === 0 || edges.has(k));
  const take = (rows) => kept.filter((k) => k < rows.length).map((k) => rows[k]);
  return { ...run, t: take(run.t), x: take(run.x), u: take(run.u), jumps: new Set(struck.map((k) => kept.indexOf(k))) };
}

export class Experiment {
  run = null; // with the `status` and `value` of each sample
  other = null; // the baseline's plan, or another version's run

  constructor(version, space) {
    Object.assign(this, { version, space, ref: `${version.name}@${version.version}` });
    this.reset();
  }

  reset() {
    this.start = [...this.space.start];
    this.parameters = Object.fromEntries(this.space.parameters.map((one) => [one.name, one.default]));
    this.shocks = [];
    this.time = 0;
    this.seed = 0;
  }

  /** The sample of the run that the time slider is at. */
  get cursor() {
    return indexAt(this.run.t, this.time);
  }

  get point() {
    return { t: this.run.t[this.cursor], x: this.run.x[this.cursor], parameters: this.parameters };
  }

  /** Moves the start, or shocks the run at the cursor, so that the components of x in `values` get those values. */
  move(values) {
    const { t, x } = this.point;
    const moved = (from) => from.map((value, i) => value + (i in values ? values[i] - x[i] : 0));
    if (t === 0) return Object.assign(this, { start: moved(x), shocks: [] });
    const dx = moved(this.shocks.find((shock) => shock.t === t)?.dx ?? x.map(() => 0));
    // Later shocks struck another run.
    Object.assign(this, { time: t, shocks: [...this.shocks.filter((shock) => shock.t < t), { t, dx }] });
  }

  /** Of the size that the policy was trained for. A draw that leaves a range or breaks a constraint is a last resort. */
  async shockAtRandom() {
    const last = this.run.t.length - 1;
    if (this.cursor === 0 || this.cursor === last) this.time = this.run.t[Math.ceil(last / 8)];
    const { point, space, version } = this;
    const draws = Array.from({ length: DRAWS }, () => point.x.map((value, i) => value + version.shock[i] * normal()));
    const { status } = await this.ask("control", { ...point, x: draws, budget_ms: 0 });
    const isWithin = (value, i) => {
      const { low, high, periodic } = space.states[i % space.states.length];
      return periodic || (value >= (low ?? -Infinity) && value <= (high ?? Infinity));
    };
    const feasible = draws.filter((_, k) => status[k] !== "infeasible");
    this.move(feasible.find((x) => x.every(isWithin)) ?? feasible[0] ?? draws[0]);
  }

  ask(route, body, ref = this.ref) {
    return post(path("policies", ref, route), body);
  }

  async #simulate(ref) {
    const { start: x, parameters, shocks, seed } = this;
    return thinned(await this.ask("simulate", { x, parameters, shocks, seed }, ref), shocks);
  }

  async simulate() {
    const run = await this.#simulate(this.ref);
    const { value, status } = await this.ask("control", {
      t: run.t,
      x: run.x,
      parameters: this.parameters,
      budget_ms: 0,
    });
    Object.assign(this, { run: { ...run, value, status }, other: null });
  }

  /** With "plan", iLQR from where the last shock left the policy; else the version so named, under the same shocks. */
  async compare(rival) {
    const { run } = this;
    let other;
    if (rival === "plan") {
      const k = Math.max(0, ...run.jumps);
      other = thinned(await this.ask("plan", { t: run.t[k], x: run.x[k], parameters: this.parameters }), []);
    } else if (rival) other = await this.#simulate(rival);
    if (run === this.run) this.other = other && { ...other, label: rival === "plan" ? "iLQR's plan" : rival };
  }
}
