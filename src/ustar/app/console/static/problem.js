// Write a problem, have it checked as it is typed, and submit it.

import { get, post, save } from "./api.js";
import { action, ask, badge, card, coalesced, el, facts, failure, field, fill } from "./dom.js";
import { go, listed, note, number, path, row, select } from "./dom.js";
import { Editor } from "./editor.js";

const DRAFT = "ustar.draft";
const ORIGINAL = "ustar.original"; // the text that the draft began as
const PAUSE_MS = 200;

/** Stored data as a problem file: a line for each entry of the top two levels, and JSON within those. */
function problemText(problem) {
  const key = (name) => (/^[\p{L}_][\p{L}\p{N}_]*$/u.test(name) ? name : JSON.stringify(name));
  const entry = ([name, value]) => {
    if (typeof value !== "object") return `${name}: ${JSON.stringify(value)}`;
    const parts = Object.entries(value).map(
      ([step, part]) => `  ${Array.isArray(value) ? "-" : `${key(step)}:`} ${JSON.stringify(part)}`,
    );
    return [`${name}:`, ...parts].join("\n");
  };
  return `${Object.entries(problem).map(entry).join("\n")}\n`;
}

function summaryOf(found) {
  const solvers = Object.entries(found.solvers);
  const refusals = solvers.filter(([, one]) => !one.applies).map(([, one]) => el("li", {}, one.reasons[0].detail));
  return [
    row(el("h2", {}, found.name), badge("valid", "good")),
    found.problem.description && note(found.problem.description),
    facts([
      ["x", listed(found.x)],
      ["u", listed(found.u)],
      ["parameters", listed(found.parameters)],
      ["horizon", found.horizon === null ? "infinite" : number(found.horizon)],
      ["hold", number(found.hold)],
      ["shock", listed(found.shock.map(number))],
      ["auto takes", found.auto ? `${found.auto.solver}: ${found.auto.reason}` : "nothing: no solver applies"],
    ]),
    refusals.length > 0 &&
      el("details", { open: !found.auto }, el("summary", {}, "Solvers that refuse it"), el("ul", {}, refusals)),
  ];
}

function faultsOf(faults, editor) {
  return faults.map(({ pointer, detail, line }) => {
    const place = pointer && (line ? `Line ${line}, ${pointer}: ` : `${pointer}: `);
    return el("button.error", { onclick: () => line && editor.visit(line) }, place, detail);
  });
}

/** The form of a job. `offer` tells it which solvers apply. */
function jobForm(editor) {
  const problems = el("div");
  const solver = select(["auto"]);
  const name = el("input", { size: 14 });
  const timeLimit = el("input", { type: "number", min: 0, step: "any", placeholder: "none" });
  const seed = el("input", { type: "number", min: 0, placeholder: "0" });
  const others = el("input", { placeholder: '{"steps": 200}' });

  function options() {
    const given = { time_limit: timeLimit.valueAsNumber, seed: seed.valueAsNumber };
    const entries = Object.entries(given).filter(([, value]) => !Number.isNaN(value));
    try {
      return { ...JSON.parse(others.value || "{}"), ...Object.fromEntries(entries) };
    } catch (error) {
      throw new Error(`The other options are not JSON: ${error.message}`);
    }
  }

  async function submit() {
    const request = { solver: solver.value, name: name.value.trim() || null, options: options() };
    const { id } = await post("problems", editor.text);
    go("job", (await post("jobs", { problem: id, ...request })).id);
  }

  const fields = [
    field("Solver", solver),
    field("Policy name", name),
    field("Time limit (s)", timeLimit),
    field("Seed", seed),
  ];
  const node = card(
    "Solve",
    el(".row.fields", {}, fields, field("Other options (JSON)", others)),
    row(action("Train", problems, submit, "button.primary")),
    problems,
  );

  function offer(found) {
    const chosen = solver.value;
    const able = Object.keys(found.solvers).filter((one) => found.solvers[one].applies);
    fill(solver, ...select(["auto", ...able]).children).value = able.includes(chosen) ? chosen : "auto";
    name.placeholder = found.name;
  }
  return { node, offer };
}

export async function problemPage(page, signal, ref) {
  const { items: examples } = await get("examples");
  const report = el("section.card", { ariaLive: "polite" }, note("Checking…"));
  const faults = el(".stack", { ariaLive: "polite" });
  let timer,
    name = "problem";

  const editor = new Editor(() => {
    localStorage.setItem(DRAFT, editor.text);
    clearTimeout(timer);
    timer = setTimeout(check, PAUSE_MS);
  });
  const form = jobForm(editor);

  const check = coalesced(async () => {
    const text = editor.text;
    const found = await post("problems?dry_run=true", text).catch((error) => error);
    if (text !== editor.text) return;
    editor.mark(found.faults ?? []);
    fill(faults, faultsOf(found.faults ?? [], editor));
    if (found instanceof Error)
      return fill(report, found.faults ? [row(el("h2", {}, "Not valid yet")), faults] : failure(found));
    name = found.name;
    fill(report, summaryOf(found));
    form.offer(found);
  });

  async function open(text) {
    const isEdited = editor.text.trim() && ![text, localStorage.getItem(ORIGINAL)].includes(editor.text);
    if (isEdited && !(await ask("Replace your draft?", "Replace", note("Its changes will be lost.")))) return;
    localStorage.setItem(ORIGINAL, text);
    editor.text = text;
  }

  const picker = select([["Start from an example…", ""], ...examples.map((one) => one.name)], { ariaLabel: "Example" });
  picker.onchange = () => {
    const { text } = examples.find((one) => one.name === picker.value);
    picker.value = "";
    open(text);
  };
  const chooser = el("input", { type: "file", accept: ".yaml,.yml,.json", hidden: true });
  chooser.onchange = async () => {
    await open(await chooser.files[0].text());
    chooser.value = "";
  };
  const tools = row(
    picker,
    el("button", { onclick: () => chooser.click() }, "Open a file"),
    el("button", { onclick: () => save(new Blob([editor.text]), `${name}.yaml`) }, "Save"),
    chooser,
  );
  fill(
    page,
    el("h1", {}, "Problem"),
    el(".columns", {}, card("", tools, editor.node), el(".stack", {}, report, form.node)),
  );

  const draft = localStorage.getItem(DRAFT);
  if (draft) editor.text = draft;
  if (ref) {
    const { problem } = await get(path("policies", ref));
    if (signal.aborted) return;
    history.replaceState(null, "", "#/problem");
    await open(problemText(problem));
  } else if (!draft) await open(examples[0].text);
}
