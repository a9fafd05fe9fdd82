// The playground: its controls, and what each of them redraws.

import { get } from "../api.js";
import { badge, card, coalesced, el, field, fill, link, note, number, path, reporting, row, select } from "../dom.js";
import { Experiment } from "./experiment.js";
import { PathMap } from "./map.js";
import { answer, costs, stateInputs } from "./readout.js";
import { Series } from "./series.js";
import { Slices } from "./slices.js";
import { View } from "./view.js";

const LEGEND =
  "Drag a dot, or type a state: at t = 0 that moves the start, and later it is a shock. Dashes are the comparison, and crosses mark " +
  "states that are not trusted. Shading is cost, grey an obstacle, and green a stop.";

class Playground {
  #busy = 0;
  #edits = []; // that wait for the next run
  #problems = { run: el("div"), other: el("div"), maps: el("div"), plots: el("div") };
  #costs = el(".stack");
  #answer = el("div");
  #clock = el("output");

  constructor(page, version, space, rivals) {
    this.page = page;
    this.experiment = new Experiment(version, space);
    this.view = new View(this.experiment);
    const move = (values) => this.change(() => this.experiment.move(values));
    this.map = new PathMap(this.view, move);
    this.series = new Series(this.view);
    this.slices = new Slices(this.view, () => this.#survey());
    this.rival = select([["iLQR's plan", "plan"], ...rivals, ["nothing", ""]], { onchange: () => this.#compare() });
    this.slider = el("input", { type: "range", min: 0, value: 0, ariaLabel: "Time", oninput: () => this.#seek() });
    [this.inputs, this.refreshInputs] = stateInputs(this.view, move);
    this.parameters = space.parameters.map((one) => this.#parameter(one));
  }

  /** Work that runs one call at a time, and shows its failure in a place of its own. */
  #task(name, work) {
    const run = coalesced(() => this.page.isConnected && reporting(this.#problems[name], work));
    return async () => {
      this.page.ariaBusy = String(++this.#busy > 0);
      await run();
      this.page.ariaBusy = String(--this.#busy > 0);
    };
  }

  #draw = this.#task("plots", async () => {
    fill(this.#costs, costs(this.experiment));
    await this.map.draw();
    await this.series.draw();
  });

  #survey = this.#task("maps", async () => {
    await this.map.survey();
    await Promise.all([this.#draw(), this.slices.draw()]);
  });

  #compare = this.#task("other", async () => {
    this.experiment.other = null;
    await this.experiment.compare(this.rival.value).finally(this.#draw);
  });

  simulate = this.#task("run", async () => {
    for (const edit of this.#edits.splice(0)) await edit();
    await this.experiment.simulate();
    Object.assign(this.slider, { max: this.experiment.run.t.length - 1, value: this.experiment.cursor });
    this.#look();
    this.#compare();
  });

  change(edit) {
    if (!this.experiment.run) return;
    this.#edits.push(edit);
    this.simulate();
  }

  #look() {
    if (!this.experiment.run) return;
    fill(this.#clock, `t = ${number(this.experiment.point.t)}`);
    fill(this.#answer, answer(this.view));
    this.refreshInputs();
    this.map.handles.place();
    this.#draw();
    this.#survey();
  }

  #seek() {
    this.experiment.time = this.experiment.run?.t[this.slider.value] ?? 0;
    this.#look();
  }

  #reset() {
    this.experiment.reset();
    this.view.forget();
    this.parameters.forEach((label, k) => (label.lastChild.value = this.view.space.parameters[k].default));
    this.simulate();
  }

  #parameter({ name, low, high, default: value }) {
    const input = el("input", { type: "number", step: "any", value });
    input.onchange = () =>
      Number.isNaN(input.valueAsNumber) || this.change(() => (this.experiment.parameters[name] = input.valueAsNumber));
    return field(`${name}, ${number(low)} to ${number(high)}`, input);
  }

  #viewControls() {
    const { view, map } = this;
    const axes = [0, 1, 2].map((a) =>
      select([...(a === 2 ? [["none", ""]] : []), ...view.choices], { value: view.axes[a] ?? "" }),
    );
    axes.forEach((picker, a) => {
      picker.onchange = () => {
        // Choosing an axis that is in use swaps the two.
        const twin = axes.find((other) => other !== picker && other.value === picker.value);
        if (twin && !view.axes[a]) picker.value = "";
        else if (twin) twin.value = view.axes[a];
        view.axes = axes.map((one) => one.value).filter(Boolean);
        this.#look();
      };
    });
    const choice = (options, take) =>
      select(options, { onchange: (event) => (take(event.target.value), this.#look()) });
    const agents = Array.from({ length: view.space.agents }, (_, agent) => String(agent));
    return el(
      ".row.fields",
      {},
      ["Across", "Up", "Third axis"].map((label, a) => field(label, axes[a])),
      agents.length > 1 &&
        field(
          "Agent",
          choice(agents, (agent) => (view.agent = Number(agent))),
        ),
      field(
        "Shading",
        choice(
          [
            ["running cost", "running_cost"],
            ["terminal cost", "terminal_cost"],
          ],
          (cost) => (map.cost = cost),
        ),
      ),
      field("Compare with", this.rival),
    );
  }

  get nodes() {
    const { experiment } = this;
    const button = (tag, text, onclick) => el(tag, { onclick }, text);
    const buttons = row(
      button("button.primary", "Shock", () => this.change(() => experiment.shockAtRandom())),
      experiment.space.noisy && button("button", "New noise", () => this.change(() => experiment.seed++)),
      button("button", "Reset", () => this.#reset()),
    );
    const paths = card(
      "",
      this.#viewControls(),
      this.map.plot.node,
      row(this.slider, this.#clock, buttons),
      note(LEGEND),
    );
    const now = card("At this time", this.inputs, row(this.parameters), this.#answer);
    const { run, other, maps, plots } = this.#problems;
    const side = el(".stack", {}, card("", this.#costs, other), this.series.nodes);
    return [run, plots, maps, el(".columns", {}, el(".stack", {}, paths, now), side), this.slices.node];
  }
}

export async function playgroundPage(page, signal, asked) {
  const version = await get(path("policies", asked));
  const ref = `${version.name}@${version.version}`;
  const [space, { items }] = await Promise.all([
    get(path("policies", ref, "space")),
    get(path("policies", version.name, "versions")),
  ]);
  const rivals = items.filter((one) => one.version !== version.version).map((one) => `${version.name}@${one.version}`);
  const playground = new Playground(page, version, space, rivals);
  const heading = row(el("h1", {}, link(ref, "version", ref)), badge(version.grade), note(version.problem.description));
  fill(page, heading, playground.nodes);
  await playground.simulate();
}
