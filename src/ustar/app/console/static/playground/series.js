// One agent's states and controls against time.

import { card } from "../dom.js";
import { axis, colour, literal, Plot, themed } from "../plots.js";

const MOST_LINES = 16;

export class Series {
  #plots = { x: new Plot(), u: new Plot() };

  constructor(view) {
    this.view = view;
    this.nodes = [card("States", this.#plots.x.node), card("Controls", this.#plots.u.node)];
  }

  #traces(key, run, isOther) {
    const { view } = this;
    const variables = key === "x" ? view.space.states : view.space.controls;
    return variables.slice(0, MOST_LINES).map(({ name }, k) => {
      const held = () => [run.t, [...run.u, ...run.u.slice(-1)].map((u) => u[view.agent * variables.length + k])];
      const [x, y] = key === "x" ? view.line(run, view.agent, ["t", name]) : held();
      const line = {
        color: colour(k),
        width: isOther ? 1.2 : 2,
        dash: isOther ? "dash" : "solid",
        shape: key === "u" ? "hv" : "linear",
      };
      return { x, y, line, mode: "lines", name: literal(name), legendgroup: String(k), showlegend: !isOther };
    });
  }

  async draw() {
    const { run, other, point, shocks } = this.view.experiment;
    const mark = (t, color, dash) => ({
      type: "line",
      x0: t,
      x1: t,
      yref: "paper",
      y0: 0,
      y1: 1,
      line: { color, dash, width: 1 },
    });
    const shapes = [...shocks.map(({ t }) => mark(t, themed("poor"), "dot")), mark(point.t, themed("faint"), "solid")];
    for (const [key, plot] of Object.entries(this.#plots)) {
      const traces = [...(other ? this.#traces(key, other, true) : []), ...this.#traces(key, run, false)];
      await plot.draw(traces, {
        xaxis: axis("t"),
        yaxis: axis(""),
        shapes,
        showlegend: true,
        uirevision: this.view.agent + 1,
      });
    }
  }
}
