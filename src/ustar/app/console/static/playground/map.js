// Paths in the plane or in 3-D, over the problem's own cost, obstacles and stops.

import { axis, colour, literal, Plot, themed } from "../plots.js";
import { Handles, MARGINS } from "./handles.js";
import { View } from "./view.js";

const SHADES = [
  [0, "rgba(128,138,155,0)"],
  [0.35, "rgba(128,138,155,0.12)"],
  [1, "rgba(128,138,155,0.75)"],
];
const REGIONS = { margin: { sign: -1, colour: "#566074" }, stop: { sign: 1, colour: "#2bb673" } };

/** Costs span many decades, so the shade follows the logarithm of the rise above the least. */
function shades(costs) {
  const sorted = costs.filter(Number.isFinite).sort((a, b) => a - b);
  const unit = Math.max(sorted[sorted.length >> 1] - sorted[0], 1e-3 * (sorted.at(-1) - sorted[0]));
  return costs.map((cost) => (cost === null ? null : unit > 0 ? Math.log1p((cost - sorted[0]) / unit) : 0));
}

/** Each region that shows in a slice, as depths that are positive inside it. */
function regions(slice) {
  return Object.entries(REGIONS)
    .map(([field, { sign, colour }]) => ({ field, colour, depths: slice[field]?.map((value) => sign * value) }))
    .filter(({ depths }) => depths?.some((depth) => depth > 0));
}

function flatGround(slice, cost) {
  const shading = slice[cost] && {
    ...View.grid(slice, shades(slice[cost])),
    colorscale: SHADES,
    zmin: 0,
    showscale: false,
  };
  if (shading) shading.zmax = Math.max(1e-9, ...shading.z.map((line) => Math.max(...line)));
  const areas = regions(slice).map(({ field, colour, depths }) => ({
    ...View.grid(slice, depths, field),
    type: "contour",
    contours: { type: "constraint", operation: "<", value: 1e-12 }, // plotly fills where this fails
    fillcolor: `${colour}99`,
    line: { color: colour, width: 1 },
  }));
  return [shading, ...areas].filter(Boolean);
}

function solidGround(volume, floor, cost, height) {
  const [xs, ys, zs] = volume.axes;
  const at = (pick) => zs.flatMap((z) => ys.flatMap((y) => xs.map((x) => pick(x, y, z))));
  const grid = { x: at((x) => x), y: at((x, y) => y), z: at((x, y, z) => z) };
  const solids = regions(volume).map(({ field, colour, depths }) => ({
    type: "isosurface",
    name: field,
    ...grid,
    value: depths,
    isomin: 1e-12,
    isomax: depths.reduce((a, b) => Math.max(a, b)) + 1,
    colorscale: [
      [0, colour],
      [1, colour],
    ],
    opacity: 0.4,
    showscale: false,
  }));
  if (!floor[cost] || !shades(floor[cost]).some((shade) => shade > 0)) return solids;
  const { x, y, z } = View.grid(floor, shades(floor[cost]));
  const colorscale = [
    [0, themed("card")],
    [1, "#808a9b"],
  ];
  const sheet = { type: "surface", x, y, z: z.map((line) => line.map(() => height)), surfacecolor: z, colorscale };
  return [{ ...sheet, showscale: false, opacity: 0.6, lighting: { ambient: 1, diffuse: 0, specular: 0 } }, ...solids];
}

export class PathMap {
  plot = new Plot(".plot.map");
  cost = "running_cost";
  #ground = {};

  constructor(view, onmove) {
    this.view = view;
    this.handles = new Handles(this.plot, view, onmove);
  }

  #ranges() {
    const { width, height } = this.plot.size;
    return this.view.frame([width - MARGINS.l - MARGINS.r, height - MARGINS.t - MARGINS.b]);
  }

  async survey() {
    const { view, cost } = this;
    const axes = [...view.axes];
    const points =
      8e6 / (view.experiment.version.x.length + view.experiment.version.u.length + view.space.parameters.length);
    const count = (most, dimensions) => Math.min(most, Math.floor(points ** (1 / dimensions)));
    const ranges = this.#ranges();
    const plane = view.slice(ranges.slice(0, 2), count(axes.length > 2 ? 48 : 121, 2), [cost, "margin", "stop"]);
    const [floor, volume] = await Promise.all([plane, axes[2] && view.slice(ranges, count(28, 3), ["margin", "stop"])]);
    const traces = volume ? solidGround(volume, floor, cost, volume.axes[2][0]) : flatGround(floor, cost);
    this.#ground = { axes: String(axes), traces: traces.map((trace) => ({ ...trace, hoverinfo: "skip" })) };
  }

  #traces() {
    const { view } = this;
    const { run, other, cursor } = view.experiment;
    const isSolid = view.axes.length > 2;
    const trace = (name, [x, y, z], more) => ({
      type: isSolid ? "scatter3d" : "scatter",
      name: literal(name),
      x,
      y,
      z,
      mode: "lines",
      ...more,
    });
    const agents = Array.from({ length: view.space.agents }, (_, agent) => agent);
    const at = (samples) =>
      view.axes.map((name) =>
        agents.flatMap((agent) =>
          samples.map((k) => (k === null ? k : view.coordinate(name, run.t[k], run.x[k], agent))),
        ),
      );
    const dots = (name, samples, marker) => trace(name, at(samples), { mode: "markers", marker });
    const width = (agents.length > 12 ? 1.3 : 2.5) * (isSolid ? 2 : 1);
    const doubted = run.status.flatMap((status, k) =>
      status === "trusted" || k % Math.ceil(run.t.length / 60) ? [] : [k],
    );
    return [
      ...(other ? agents : []).map((agent) =>
        trace(other.label, view.line(other, agent), {
          line: { color: themed("ink"), width: width / 1.6, dash: "dash" },
        }),
      ),
      ...agents.map((agent) =>
        trace(agents.length > 1 ? `agent ${agent}` : "policy", view.line(run, agent), {
          line: { color: colour(agent), width },
        }),
      ),
      trace("shock", at([...run.jumps].filter((k) => k > 0).flatMap((k) => [k - 1, k, null])), {
        line: { color: themed("poor"), width, dash: "dot" },
      }),
      dots("not trusted", agents.length > 12 ? [] : doubted, {
        color: themed("fair"),
        size: isSolid ? 2 : 6,
        symbol: "x",
      }),
      dots("end", [run.t.length - 1], { color: agents.map(colour), size: isSolid ? 3 : 9, symbol: "square" }),
      ...(isSolid ? [dots("now", [cursor], { color: agents.map(colour), size: agents.length > 12 ? 4 : 7 })] : []),
    ];
  }

  draw() {
    const { view } = this;
    const [xaxis, yaxis, zaxis] = this.#ranges().map(([name, ...range]) => axis(name, { range }));
    const ground = this.#ground.axes === String(view.axes) ? this.#ground.traces : [];
    const traces = [...ground, ...this.#traces()];
    const uirevision = String(view.axes);
    if (zaxis) {
      const scene = {
        xaxis,
        yaxis,
        zaxis,
        aspectmode: "cube",
        camera: { eye: { x: 1.55, y: -1.35, z: 0.7 }, center: { x: 0, y: 0, z: -0.18 } },
      };
      return this.plot.draw(traces, { scene, margin: { l: 0, r: 0, t: 0, b: 0 }, uirevision });
    }
    return this.plot.draw(traces, { xaxis, yaxis, margin: MARGINS, uirevision });
  }
}
