// The registry: all policies, one policy's versions, and a comparison.

import { get, list, post } from "./api.js";
import { action, badge, card, date, el, empty, fill, go, link, linkButton, note } from "./dom.js";
import { number, path, percent, row, table } from "./dom.js";
import { verdictCard } from "./verdict.js";
import { promoteButton } from "./version.js";

export async function policiesPage(page, signal, pages = 1) {
  const { items, next } = await list("policies", Number(pages));
  if (!items.length) {
    const hint = note("A job that succeeds publishes one.");
    return fill(
      page,
      el("h1", {}, "Policies"),
      empty("No policies yet", hint, linkButton("Write a problem", "problem")),
    );
  }
  const rows = items.map(({ name, versions, aliases }) => {
    const latest = versions.at(-1);
    const champion = aliases.champion && `${name}@${aliases.champion}`;
    return [
      link(name, "policy", name),
      champion ? link(`version ${aliases.champion}`, "version", champion) : "none",
      row(link(`version ${latest.version}`, "version", `${name}@${latest.version}`), badge(latest.grade)),
      latest.solver,
      date(latest.created_at),
      linkButton("Playground", "play", champion || `${name}@${latest.version}`),
    ];
  });
  const more = next && row(linkButton("Show more", "policies", Number(pages) + 1));
  fill(
    page,
    el("h1", {}, "Policies"),
    card("", table(["Name", "Champion", "Latest", "Solver", "Published", ""], rows), more),
  );
}

async function historyCard(name) {
  const changes = await get(`history?name=${encodeURIComponent(name)}`).catch((error) => {
    if (error.status !== 403) throw error;
  });
  const what = ({ action, alias, version, previous }) =>
    action === "promote"
      ? `${alias} to version ${version}${previous ? `, from ${previous}` : ""}`
      : `deleted ${alias ?? `version ${version}`}`;
  const rows = changes?.items.map((change) => [date(change.at), what(change), change.who]) ?? [];
  return rows.length > 0 && card("History", table(["When", "What", "Who"], rows));
}

export async function policyPage(page, signal, name, pages = 1) {
  const [{ items, next }, policies, history] = await Promise.all([
    list(path("policies", name, "versions"), Number(pages)),
    get(`policies?name=${encodeURIComponent(name)}`),
    historyCard(name),
  ]);
  const { aliases } = policies.items[0];
  const problems = el("div");
  const again = () => policyPage(page, signal, name, pages);
  const boxes = items.map(({ version }) =>
    el("input", { type: "checkbox", value: `${name}@${version}`, ariaLabel: `Choose version ${version}` }),
  );

  const rows = items.map((one, k) => {
    const ref = `${name}@${one.version}`;
    const own = Object.keys(aliases).filter((alias) => aliases[alias] === one.version);
    const verb = one.version < aliases.champion ? "Roll back" : "Promote";
    const buttons = row(linkButton("Playground", "play", ref), promoteButton(verb, { name, ...one }, problems, again));
    return [
      boxes[k],
      link(ref, "version", ref),
      badge(one.grade),
      row(own.map((alias) => badge(alias, "alias"))),
      one.solver,
      date(one.created_at),
      buttons,
    ];
  });
  const compare = action("Compare", problems, () => {
    const chosen = boxes.filter((box) => box.checked).map((box) => box.value);
    if (chosen.length < 2) throw new Error("Tick two or more versions to compare.");
    go("compare", ...chosen);
  });
  const more = next && linkButton("Show more", "policy", name, Number(pages) + 1);
  const versions = card(
    "",
    table(["", "Version", "Grade", "Aliases", "Solver", "Published", ""], rows),
    row(compare, more),
  );
  fill(page, el("h1", {}, name), problems, versions, history);
}

export async function comparisonPage(page, signal, ...refs) {
  const versions = await Promise.all(refs.map((ref) => get(path("policies", ref))));
  const scores = el(".tiles", {}, note("Running each version on the same starts and shocks…"));
  const verdicts = versions.map((one) => verdictCard(one.verdict, `${one.name}@${one.version}, by ${one.solver}`));
  fill(page, el("h1", {}, "Comparison"), scores, el("h2", {}, "Their own verdicts"), el(".tiles", {}, verdicts));
  const { results } = await post("comparisons", { policies: refs });
  const groupCard = (title, group) => {
    const rows = results.map(({ policy, [group]: score }) => [
      link(policy, "version", policy),
      number(score.cost),
      percent(score.gap),
      `${score.wins} of ${score.runs}`,
      score.breaches,
    ]);
    return card(title, table(["", "Mean cost", "Above the best", "Wins", "Breaches"], rows));
  };
  fill(scores, groupCard("From the same starts", "starts"), groupCard("After the same shocks", "shocks"));
}
