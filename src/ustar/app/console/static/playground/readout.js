// The runs in numbers: their costs, and the state at the cursor.

import { badge, el, facts, field, listed, note, number, percent, row, table } from "../dom.js";

const BREACH = 1e-3; // the least that is shown

function ending(run) {
  if (run.diverged) return badge("diverged", "poor");
  const end = run.stop === null ? `at t = ${number(run.t.at(-1))}` : `stop ${run.stop}, at t = ${number(run.t.at(-1))}`;
  return row(end, run.breach > BREACH && badge(`breach of ${number(run.breach)}`, "poor"));
}

export function costs({ ref, run, other }) {
  const isPlan = other && "policy_cost" in other;
  const runs = [[ref, run], ...(other && !isPlan ? [[other.label, other]] : [])];
  const parts = Object.keys(run.parts).filter((part) => runs.some(([, one]) => one.parts[part]));
  const rows = runs.map(([name, one]) => [
    name,
    number(one.cost),
    ...parts.map((part) => number(one.parts[part])),
    ending(one),
  ]);
  return [table(["", "Cost", ...parts, "Ends"], rows), isPlan && recovery(other)];
}

function recovery({ t, cost, policy_cost: own, relaxed, seconds, breach }) {
  const from = t[0] > 0 ? `From the shock at t = ${number(t[0])}` : "From the start";
  const gap = cost && own !== null && !relaxed.length ? (own - cost) / Math.abs(cost) : null;
  const verdict =
    gap === null || Math.abs(gap) < 5e-4 ? "" : `: ${percent(Math.abs(gap))} ${gap < 0 ? "less" : "more"}`;
  const changes = `It is made ${relaxed.join(" and ")}, so the two costs are no fair match.`;
  return [
    el("p", { id: "recovery" }, `${from}, iLQR's plan costs ${number(cost)} and the policy ${number(own)}${verdict}.`),
    note(
      `The plan took ${Math.round(1000 * seconds)} ms. `,
      breach > BREACH && `It breaks a constraint by ${number(breach)}. `,
      relaxed.length > 0 && changes,
    ),
  ];
}

export function answer(view) {
  const { run, cursor } = view.experiment;
  const { controls } = view.space;
  const u = run.u[cursor]?.slice(view.agent * controls.length);
  return facts([
    ["status", badge(run.status[cursor])],
    ["value", number(run.value[cursor])],
    [
      "control",
      u &&
        listed(
          controls.map(({ name }, k) => `${name} ${number(u[k])}`),
          8,
        ),
    ],
  ]);
}

/** Inputs for the agent's state at the cursor, and a function that refreshes them. */
export function stateInputs(view, onmove) {
  const inputs = view.states.map((name) => {
    const input = el("input", { type: "number", step: "any" });
    input.onchange = () => Number.isNaN(input.valueAsNumber) || onmove({ [view.index(name)]: input.valueAsNumber });
    return input;
  });
  const refresh = () =>
    inputs.forEach((input, k) => (input.value = number(view.experiment.point.x[view.index(view.states[k])])));
  return [
    el(
      ".row.numbers",
      {},
      inputs.map((input, k) => field(view.states[k], input)),
    ),
    refresh,
  ];
}
