// A verdict, as a card.

import { badge, card, el, note, number, percent, row, table } from "./dom.js";

const MEASURES = [
  ["Runs", (group) => group.runs],
  ["Mean cost", (group) => number(group.cost)],
  [
    "Gap to the reference",
    (group) => percent(group.gap) + (group.gap_error == null ? "" : ` ± ${percent(group.gap_error)}`),
  ],
  ["Worst gap", (group) => percent(group.worst_gap)],
  ["Value off by", (group) => percent(group.value_error)],
  ["Trusted", (group) => percent(group.trusted)],
  ["Breaches", (group) => group.breaches],
  ["Unfinished", (group) => group.unfinished],
  ["Cost with no control", (group) => number(group.zero_control_cost)],
  ["Cost under LQR", (group) => number(group.lqr_cost)],
];
const GAME_MEASURES = [
  ["Each agent's cost", (plays) => plays.costs.map(number).join(", ")],
  ["Gain from deviating", (plays) => plays.gains.map(percent).join(", ")],
  ["Cost if cooperating", (plays) => number(plays.cooperative_cost)],
];

const rowsOf = (measures, groups) =>
  measures
    .map(([name, of]) => [name, of(groups.starts), of(groups.shocks)])
    .filter(([, starts, shocks]) => starts !== "–" || shocks !== "–");

export function verdictCard(verdict, title = "Verdict") {
  if (!verdict) return card(title, note("This version has no verdict."));
  return card(
    "",
    row(el("h2", {}, title), badge(verdict.grade)),
    el(
      "ul",
      {},
      verdict.reasons.map((reason) => el("li", {}, reason)),
    ),
    table(
      ["", "Starts", "Shocks"],
      [...rowsOf(MEASURES, verdict), ...(verdict.game ? rowsOf(GAME_MEASURES, verdict.game) : [])],
    ),
    note(`Reference: ${verdict.reference}.`),
  );
}
