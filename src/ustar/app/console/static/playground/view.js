// Which axes the maps have, and how far each reaches.

import { literal } from "../plots.js";

const MARGIN = 0.15;

export class View {
  agent = 0;
  #ranges = new Map();

  /** Axes are named as in one agent: a state, "t" or a parameter. With a third, the paths are drawn in 3-D. */
  constructor(experiment) {
    this.experiment = experiment;
    const { states, parameters } = (this.space = experiment.space);
    const names = (this.states = states.map((state) => state.name));
    this.choices = [...names, "t", ...parameters.map((one) => one.name)];
    this.axes = names.length === 1 ? ["t", names[0]] : names.slice(0, names[2] === "z" ? 3 : 2);
  }

  /** The component of x that an axis is for an agent; undefined if it is no state. */
  index(name, agent = this.agent) {
    const k = this.states.indexOf(name);
    return k < 0 ? undefined : agent * this.states.length + k;
  }

  coordinate(name, t, x, agent = this.agent) {
    return name === "t" ? t : (x[this.index(name, agent)] ?? this.experiment.parameters[name]);
  }

  forget() {
    this.#ranges.clear();
  }

  /** The least and the most of a state, over the run and all agents. */
  #extent(name) {
    const { run } = this.experiment;
    let [least, most] = [Infinity, -Infinity];
    for (const x of run.diverged ? run.x.slice(0, 1) : run.x) {
      for (let i = this.index(name, 0); i < x.length; i += this.states.length) {
        [least, most] = [Math.min(least, x[i]), Math.max(most, x[i])];
      }
    }
    return [least, most];
  }

  /** It only grows, so that the map stands still while states are dragged about. */
  range(name) {
    if (name === "t") return [0, this.space.horizon ?? (this.experiment.run.t.at(-1) || 1)];
    const { low, high, periodic, scale } = [...this.space.states, ...this.space.parameters].find(
      (one) => one.name === name,
    );
    if (periodic || scale === undefined) return [low, high];
    const [least, most] = this.#extent(name);
    const room = Math.max(scale, MARGIN * (most - least));
    const [below, above] = this.#ranges.get(name) ?? [low ?? least - room, high ?? most + room];
    this.#ranges.set(name, [least < below ? least - room : below, most > above ? most + room : above]);
    return this.#ranges.get(name);
  }

  /**
   * Each axis's name, low and high on a map of so many pixels. Among other agents, two states of like reach are taken
   * for a plane, and widened so that circles stay round.
   */
  frame(pixels) {
    const ranges = this.axes.map((name) => [name, ...this.range(name)]);
    const spans = ranges.map(([, low, high]) => high - low);
    const areStates = this.axes.length === 2 && this.axes.every((name) => this.states.includes(name));
    if (!areStates || this.space.agents === 1 || Math.max(...spans) > 8 * Math.min(...spans)) return ranges;
    const key = String([this.axes, pixels]);
    const holds = ([name, low, high]) => this.#extent(name).every((end) => low <= end && end <= high);
    if (!this.#ranges.get(key)?.every(holds)) {
      const unit = Math.max(...spans.map((span, a) => span / pixels[a]));
      this.#ranges.set(
        key,
        ranges.map(([name, low, high], a) => [
          name,
          ...[-1, 1].map((side) => (low + high + side * unit * pixels[a]) / 2),
        ]),
      );
    }
    return this.#ranges.get(key);
  }

  /** The fields on a grid through the state at the cursor. Each of `ranges` is an axis's name, low and high. */
  slice(ranges, count, fields, control) {
    const axes = ranges.map(([name, low, high]) => ({
      name: this.experiment.version.x[this.index(name)] ?? name,
      low,
      high,
      count,
    }));
    return this.experiment.ask("slice", { ...this.experiment.point, axes, fields, control });
  }

  /** One agent's run as a column for each axis. It has gaps at shocks, and where a periodic state wraps. */
  line(run, agent, names = this.axes) {
    const columns = names.map(() => []);
    const halves = names.map((name) => {
      const state = this.space.states.find((one) => one.name === name);
      return state?.periodic ? (state.high - state.low) / 2 : Infinity;
    });
    run.t.forEach((t, k) => {
      const point = names.map((name) => this.coordinate(name, t, run.x[k], agent));
      const wraps = point.some((value, a) => Math.abs(value - columns[a].at(-1)) > halves[a]);
      columns.forEach((column, a) => column.push(...(wraps || run.jumps.has(k) ? [null] : []), point[a]));
    });
    return columns;
  }

  /** A flat field of a two-axis slice as plotly's heat map. */
  static grid({ axes: [x, y] }, values, name = "") {
    const z = y.map((_, j) => values.slice(j * x.length, (j + 1) * x.length));
    return { type: "heatmap", x, y, z, name: literal(name), zsmooth: "best" };
  }
}
