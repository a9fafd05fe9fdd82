// The states at the cursor as buttons over the map, to be dragged or moved with the arrow keys.

import { el, fill } from "../dom.js";
import { colour } from "../plots.js";

// Fixed, so that pixels and coordinates convert by the axes' ranges alone.
export const MARGINS = { l: 56, r: 12, t: 10, b: 44, autoexpand: false };
const KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEY_PIXELS = 12;

export class Handles {
  #buttons;

  /** `onmove` gets the components of x that a handle was moved along, with their new values. */
  constructor(plot, view, onmove) {
    Object.assign(this, { plot, view, onmove });
    const { agents } = view.space;
    this.#buttons = Array.from({ length: agents }, (_, agent) => this.#button(agent, agents));
    fill(plot.node, plot.graph, this.#buttons);
    plot.onmove = () => this.place();
  }

  /** For each axis, the pixels at which its range begins and ends, and that range. */
  get #scales() {
    const { xaxis, yaxis } = this.plot.graph.layout;
    const { width, height } = this.plot.size;
    return [
      [MARGINS.l, width - MARGINS.r, ...xaxis.range],
      [height - MARGINS.b, MARGINS.t, ...yaxis.range],
    ];
  }

  place() {
    const { t, x } = this.view.experiment.point;
    const isFlat = this.view.axes.length === 2 && this.plot.graph.layout?.xaxis;
    this.#buttons.forEach((button, agent) => {
      button.hidden = !isFlat;
      if (!isFlat || button.isHeld) return;
      button.at = this.#scales.map(([begin, end, low, high], a) => {
        const share = (this.view.coordinate(this.view.axes[a], t, x, agent) - low) / (high - low);
        button.hidden ||= !(share > -0.01 && share < 1.01);
        return begin + share * (end - begin);
      });
      this.#show(button, button.at);
    });
  }

  #show(button, [left, top]) {
    Object.assign(button.style, { left: `${left}px`, top: `${top}px` });
  }

  /** Where a handle is after a move of so many pixels: within the map, and only along states. */
  #moved(button, by) {
    return this.#scales.map(([begin, end], a) => {
      const pixel = button.at[a] + (this.view.index(this.view.axes[a]) === undefined ? 0 : by[a]);
      return Math.min(Math.max(pixel, Math.min(begin, end)), Math.max(begin, end));
    });
  }

  #drop(agent, pixels) {
    const values = {};
    this.#scales.forEach(([begin, end, low, high], a) => {
      const index = this.view.index(this.view.axes[a], agent);
      if (index !== undefined) values[index] = low + ((pixels[a] - begin) / (end - begin)) * (high - low);
    });
    this.onmove(values);
  }

  #button(agent, agents) {
    const name = agents > 1 ? `Move agent ${agent}` : "Move the state";
    const button = el(agents > 12 ? "button.handle.small" : "button.handle", {
      ariaLabel: name,
      title: name,
      hidden: true,
    });
    button.style.background = colour(agent);
    button.onpointerdown = (down) => {
      const by = (event) => [event.clientX - down.clientX, event.clientY - down.clientY];
      button.setPointerCapture(down.pointerId);
      button.isHeld = true;
      button.onpointermove = (event) => this.#show(button, this.#moved(button, by(event)));
      button.onpointerup = (event) => Math.hypot(...by(event)) > 2 && this.#drop(agent, this.#moved(button, by(event)));
    };
    button.onlostpointercapture = () =>
      Object.assign(button, { isHeld: false, onpointermove: null, onpointerup: null });
    button.onkeydown = (event) => {
      if (!KEYS[event.key]) return;
      event.preventDefault();
      this.#drop(
        agent,
        this.#moved(
          button,
          KEYS[event.key].map((step) => KEY_PIXELS * step),
        ),
      );
    };
    return button;
  }
}
