// Builds the page. Text only ever enters as a text node, so no name or description can become markup.

export function el(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = Object.assign(document.createElement(name || "div"), properties);
  node.classList.add(...classes);
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export const path = (...steps) => steps.map((step) => encodeURIComponent(step).replace("%40", "@")).join("/");
export const link = (text, ...steps) => el("a", { href: `#/${path(...steps)}` }, text);
export const linkButton = (text, ...steps) => Object.assign(link(text, ...steps), { className: "button" });
export const go = (...steps) => (location.hash = `#/${path(...steps)}`);
export const card = (title, ...children) => el("section.card", {}, title && el("h2", {}, title), children);
export const row = (...children) => el(".row", {}, children);
export const note = (...children) => el("p.faint", {}, children);
export const badge = (text, kind = text) => text && el("span", { className: `badge ${kind}` }, text);
export const field = (label, input) =>
  el("label", {}, el("span", {}, label), Object.assign(input, { ariaLabel: label }));
export const failure = (error) => el("p.error", { role: "alert" }, error.message);
export const empty = (title, ...children) => el("section.card.empty", {}, el("h2", {}, title), children);

export function select(options, properties) {
  const node = el(
    "select",
    {},
    options.map((option) => new Option(...(Array.isArray(option) ? option : [option, option]))),
  );
  return Object.assign(node, properties);
}

export function table(headings, rows) {
  const line = (tag, cells) =>
    el(
      "tr",
      {},
      cells.map((cell) => el(tag, {}, cell)),
    );
  const body = el(
    "tbody",
    {},
    rows.map((cells) => line("td", cells)),
  );
  return el(".scroll", {}, el("table", {}, el("thead", {}, line("th", headings)), body));
}

export const facts = (pairs) =>
  el(
    "dl",
    {},
    pairs.filter(([, value]) => value).map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );

export const number = (value) => (value == null ? "–" : String(Number(value.toPrecision(4))));
export const percent = (share) => (share == null ? "–" : `${Number((100 * share).toFixed(1))}%`);
export const date = (text) => new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const listed = (names, most = 16) =>
  names.slice(0, most).join(", ") + (names.length > most ? `, … (${names.length} in all)` : "");

/** Resolves to whether the user agreed. */
export function ask(title, verb, ...children) {
  const dialog = el("dialog", { ariaLabel: title });
  const buttons = row(
    el("button.primary", { value: "yes" }, verb),
    el("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
  );
  document.body.append(fill(dialog, el("form", { method: "dialog" }, el("h2", {}, title), children, buttons)));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** A button that is off while its work runs. A failure is shown in `problems`. */
export function action(text, problems, work, tag = "button") {
  const button = el(tag, { type: "button" }, text);
  button.onclick = async () => {
    button.disabled = true;
    await reporting(problems, work);
    button.disabled = false;
  };
  return button;
}

export async function reporting(problems, work) {
  try {
    await work();
    fill(problems);
  } catch (error) {
    if (error.message !== problems.textContent) fill(problems, failure(error));
  }
}

/** `work`, one call at a time. Calls that come meanwhile make it run once more, afterwards. */
export function coalesced(work) {
  let running, again;
  return () => {
    again = true;
    return (running ??= (async () => {
      await null;
      try {
        while (again) {
          again = false;
          await work();
        }
      } finally {
        running = null;
      }
    })());
  };
}

/** Repeats `work` until it returns false or the page is left. It goes on through an outage, and says so. */
export async function poll(problems, milliseconds, signal, work) {
  let goesOn = true;
  while (goesOn && !signal.aborted) {
    if (!document.hidden) await reporting(problems, async () => (goesOn = (await work()) !== false));
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

/** Redraws only on a change, so that polling takes away no focus and no click. */
export function onChange(draw) {
  let last;
  return (data) => {
    const text = JSON.stringify(data);
    if (text !== last) draw(data);
    last = text;
  };
}
