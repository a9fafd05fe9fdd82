// A text area with line numbers, and marks on the lines that have faults.

import { el } from "./dom.js";

export class Editor {
  #lines = el(".lines", { ariaHidden: "true" });
  #wrong = new Set();

  constructor(oninput) {
    this.area = el("textarea", { wrap: "off", spellcheck: false, autocapitalize: "off", ariaLabel: "Problem file" });
    this.node = el(".editor", {}, this.#lines, this.area);
    this.area.onscroll = () => this.#number();
    this.area.oninput = () => {
      this.#number();
      oninput();
    };
    this.area.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      const line = this.text.slice(0, this.area.selectionStart).split("\n").at(-1);
      this.#type(`\n${line.match(/^ */)[0]}`);
    };
  }

  get text() {
    return this.area.value;
  }

  set text(text) {
    this.area.value = text;
    this.area.scrollTop = 0;
    this.area.oninput();
  }

  mark(faults) {
    this.#wrong = new Set(faults.map((fault) => fault.line));
    this.#number();
  }

  visit(line) {
    const lines = this.text.split("\n");
    const begin = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    this.area.focus();
    this.area.setSelectionRange(begin, begin + (lines[line - 1]?.length ?? 0));
    this.area.scrollTop = (this.area.scrollHeight * (line - 1)) / lines.length - this.area.clientHeight / 2;
  }

  /** As if typed, which keeps the undo history. */
  #type(text) {
    document.execCommand("insertText", false, text);
  }

  #number() {
    const count = this.text.split("\n").length;
    while (this.#lines.children.length > count) this.#lines.lastChild.remove();
    for (let line = this.#lines.children.length + 1; line <= count; line++) {
      this.#lines.append(el("div", {}, el("span", {}, line)));
    }
    this.#lines.querySelectorAll(".wrong").forEach((line) => line.classList.remove("wrong"));
    this.#wrong.forEach((line) => this.#lines.children[line - 1]?.classList.add("wrong"));
    this.#lines.scrollTop = this.area.scrollTop;
  }
}
