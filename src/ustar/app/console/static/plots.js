// Plots in the page's colours. plotly is large, so it loads with the first one.

import { el } from "./dom.js";

const COLOURS = ["#2f74d9", "#e8710a", "#1a9e6b", "#c9379d", "#8a5cf5", "#12a4b8", "#a98a00", "#d64545", "#7a8699"];
// With no mode bar there is also no button that sends a plot to plotly's cloud.
const CONFIG = { displayModeBar: false, showSendToCloud: false, showTips: false };
const drawn = new Set();
let library;

export const colour = (index) => COLOURS[index % COLOURS.length];
export const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** plotly reads tags in its labels. */
export const literal = (text) => text.replace(/[&<>]/g, (mark) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[mark]);

export function axis(title, more) {
  const rule = themed("rule");
  return { title: { text: literal(title), standoff: 4 }, gridcolor: rule, linecolor: rule, zeroline: false, ...more };
}

function load() {
  return (library ??= new Promise((onload, reject) => {
    const onerror = () => {
      library = null;
      reject(new Error("The plotting library did not load."));
    };
    document.head.append(el("script", { src: "console/plotly.min.js", onload, onerror }));
  }));
}

export class Plot {
  constructor(tag = ".plot") {
    this.graph = el("div");
    this.node = el(tag, {}, this.graph);
    this.onmove = () => {};
    new ResizeObserver(async () => {
      if (!drawn.has(this.graph) || !this.graph.clientWidth) return;
      await Plotly.relayout(this.graph, this.size);
    }).observe(this.node);
  }

  get size() {
    return { width: this.graph.clientWidth, height: this.graph.clientHeight };
  }

  async draw(traces, layout) {
    await load();
    if (!this.node.isConnected) return;
    const common = {
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { color: themed("faint"), family: "system-ui, sans-serif", size: 12 },
      margin: { l: 52, r: 10, t: 8, b: 38 },
      showlegend: false,
    };
    await Plotly.react(this.graph, traces, { ...common, ...this.size, ...layout }, CONFIG);
    if (!drawn.has(this.graph)) this.graph.on("plotly_relayout", () => this.onmove());
    drawn.add(this.graph);
    this.onmove();
  }
}

/** Browsers allow only a few 3-D canvases, so a page that is left gives its own back. */
export function releasePlots() {
  drawn.forEach((graph) => Plotly.purge(graph));
  drawn.clear();
}
