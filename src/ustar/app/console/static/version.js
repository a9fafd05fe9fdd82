// One version: its verdict, its origin, and what can be done with it.

import { download, get, post, put } from "./api.js";
import { action, ask, badge, card, date, el, facts, field, fill, go, link, linkButton } from "./dom.js";
import { listed, note, number, path, row } from "./dom.js";
import { verdictCard } from "./verdict.js";

export function promoteButton(verb, { name, version, grade }, problems, then) {
  return action(verb, problems, async () => {
    const alias = el("input", { value: "champion", required: true });
    const warning = note(`It is graded ${grade ?? "not at all"}. Callers of the alias get its controls at once.`);
    if (!(await ask(`Serve ${name}@${version}?`, verb, warning, field("Alias", alias)))) return;
    const move = (force) => put(path("policies", name, "aliases", alias.value.trim()), { version, force });
    await move(false).catch(async (error) => {
      if (error.status !== 409) throw error;
      if (await ask("Callers may break", "Move it anyway", note(error.message))) await move(true);
    });
    await then();
  });
}

export async function versionPage(page, signal, asked) {
  const version = await get(path("policies", asked));
  const ref = `${version.name}@${version.version}`;
  const problems = el("div");
  const play = linkButton("Playground", "play", ref);
  play.classList.add("primary");
  const buttons = row(
    play,
    promoteButton("Promote", version, problems, () => versionPage(page, signal, ref)),
    action("Export as C", problems, () => download(`${path("policies", ref, "export")}?format=c`)),
    action("Download", problems, () => download(path("policies", ref, "artifact"))),
    action("Take a longer verdict", problems, async () =>
      go("job", (await post(path("policies", ref, "evaluate"))).id),
    ),
    linkButton("Edit its problem", "problem", ref),
  );
  const query = JSON.stringify({ t: 0, x: version.x.map(() => 0) });
  const origin = card(
    "Origin",
    facts([
      ["solver", version.solver],
      [
        "options",
        Object.entries(version.options)
          .map(([name, value]) => `${name} ${JSON.stringify(value)}`)
          .join(", "),
      ],
      ["published", date(version.created_at)],
      ["solved in", version.training.seconds && `${version.training.seconds} s`],
      ["x", listed(version.x)],
      ["u", listed(version.u)],
      ["parameters", listed(version.parameters)],
      ["hold", number(version.hold)],
      ["one control", version.verdict && `${number(version.verdict.query_microseconds)} µs`],
      ["size", `${number(version.size / 1000)} kB`],
    ]),
  );
  const url = new URL(`v1/${path("policies", ref, "control")}`, location.href).href;
  fill(
    page,
    row(
      el("h1", {}, link(version.name, "policy", version.name), `@${version.version}`),
      version.aliases.map((alias) => badge(alias, "alias")),
    ),
    version.problem.description && note(version.problem.description),
    buttons,
    problems,
    el(
      ".columns",
      {},
      verdictCard(version.verdict),
      el(".stack", {}, origin, card("Query it", el("pre", {}, `POST ${url}\n${query}`))),
    ),
  );
}
