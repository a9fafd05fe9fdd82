// Shows the page that the address names.

import { askForKey, get, hasKey } from "./api.js";
import { el, failure, fill, linkButton, empty, note, path } from "./dom.js";
import { jobPage, jobsPage } from "./jobs.js";
import { playgroundPage } from "./playground/page.js";
import { releasePlots } from "./plots.js";
import { comparisonPage, policiesPage, policyPage } from "./policies.js";
import { problemPage } from "./problem.js";
import { versionPage } from "./version.js";

// Each is an async function of the page's element, a signal of its being left, and the rest of the address.
const PAGES = {
  problem: ["problem", problemPage],
  jobs: ["jobs", jobsPage],
  job: ["jobs", jobPage],
  policies: ["policies", policiesPage],
  policy: ["policies", policyPage],
  version: ["policies", versionPage],
  compare: ["policies", comparisonPage],
  play: ["policies", playgroundPage],
};
let leaving = new AbortController();

async function show() {
  leaving.abort();
  releasePlots();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  const { signal } = (leaving = new AbortController());
  const page = el(".stack", {}, note("Loading…"));
  fill(document.querySelector("main"), page);
  try {
    const [name, ...steps] = location.hash.slice(2).split("/").map(decodeURIComponent);
    if (!name) {
      const { items } = await get("policies?limit=1");
      return signal.aborted || location.replace(`#/${path(items.length ? "policies" : "problem")}`);
    }
    if (!Object.hasOwn(PAGES, name))
      return fill(page, empty("There is no such page", linkButton("Policies", "policies")));
    const [section, build] = PAGES[name];
    for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#/${section}` ? "page" : null;
    document.title = `${steps.join(", ") || name} · ustar`;
    await build(page, signal, ...steps);
  } catch (error) {
    fill(page, empty("This page could not be shown", failure(error), el("button", { onclick: show }, "Try again")));
  }
}

Object.assign(document.querySelector("#key"), {
  hidden: !hasKey(),
  onclick: async () => (await askForKey()) && show(),
});
addEventListener("hashchange", show);
show();
