// Value, control and trust over the map's first two axes, with all else as it is at the cursor.

import { badge, card, el, select } from "../dom.js";
import { axis, Plot } from "../plots.js";
import { View } from "./view.js";

const STATUSES = { trusted: "#5fbf8a", untrusted: "#f0c36b", infeasible: "#d9706c" };
const BAR = { thickness: 10, outlinewidth: 0, xpad: 4, ypad: 0 };

/** The ends of a colour scale, less the few extreme values that would flatten the rest. */
function limits(values) {
  const sorted = values.filter(Number.isFinite).sort((a, b) => a - b);
  return { zmin: sorted[Math.floor(0.01 * sorted.length)], zmax: sorted[Math.floor(0.97 * sorted.length)] };
}

export class Slices {
  #plots = [0, 1, 2].map(() => new Plot(".plot.tile"));

  constructor(view, onchange) {
    this.view = view;
    this.control = select(
      view.space.controls.map((one) => one.name),
      { onchange, ariaLabel: "Control" },
    );
    const [value, control, trust] = this.#plots.map((plot) => plot.node);
    this.node = el(
      ".tiles",
      {},
      card("", el(".row.head", {}, el("h2", {}, "Value")), value),
      card("", el(".row.head", {}, el("h2", {}, "Control"), this.control), control),
      card(
        "",
        el(
          ".row.head",
          {},
          el("h2", {}, "Trust"),
          Object.keys(STATUSES).map((status) => badge(status)),
        ),
        trust,
      ),
    );
  }

  async draw() {
    const { view } = this;
    const { version, point } = view.experiment;
    const names = view.axes.slice(0, 2);
    // About a third of a second's worth of queries.
    const count = Math.round(Math.min(61, Math.max(12, Math.sqrt(3e5 / (version.verdict?.query_microseconds || 100)))));
    const control = version.u[view.agent * view.space.controls.length + this.control.selectedIndex];
    const slice = await view.slice(
      names.map((name) => [name, ...view.range(name)]),
      count,
      ["value", "u", "status"],
      control,
    );
    const codes = slice.status.map((status) => Object.keys(STATUSES).indexOf(status));
    const trust = View.grid(slice, codes, "status");
    const maps = [
      { ...View.grid(slice, slice.value, "value"), ...limits(slice.value), colorscale: "Viridis", colorbar: BAR },
      { ...View.grid(slice, slice.u, control), ...limits(slice.u), colorscale: "RdBu", colorbar: BAR },
      {
        ...trust,
        text: View.grid(slice, slice.status).z,
        hoverinfo: "x+y+text",
        colorscale: Object.values(STATUSES).map((colour, k) => [k / 2, colour]),
        zmin: 0,
        zmax: 2,
        zsmooth: false,
        showscale: false,
      },
    ];
    const [x, y] = names.map((name) => [view.coordinate(name, point.t, point.x)]);
    const here = {
      x,
      y,
      name: "now",
      mode: "markers",
      marker: { size: 9, color: "#fff", line: { color: "#000", width: 2 } },
    };
    for (const [k, plot] of this.#plots.entries()) {
      const [xaxis, yaxis] = names.map((name, a) => axis(name, { range: [slice.axes[a][0], slice.axes[a].at(-1)] }));
      await plot.draw([maps[k], here], { xaxis, yaxis });
    }
  }
}
