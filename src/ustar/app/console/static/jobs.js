// The list of jobs, and one job with its curves.

import { get, list, post } from "./api.js";
import { action, badge, card, date, el, empty, facts, failure, fill, link, linkButton, note } from "./dom.js";
import { onChange, path, percent, poll, row, table } from "./dom.js";
import { axis, colour, Plot } from "./plots.js";
import { verdictCard } from "./verdict.js";

const COUNTERS = /^(step|rounds|rank_\d+|grid_bytes|bytes)$/; // these say nothing of how well it goes

const isOpen = (job) => job.status === "queued" || job.status === "running";
const refOf = (job) => `${job.policy.name}@${job.policy.version}`;
const stageOf = (job) =>
  job.waiting ?? `${job.progress.stage}, ${percent(Math.round(100 * job.progress.fraction) / 100)}`;
const cancelButton = (job, problems) => action("Cancel job", problems, () => post(path("jobs", job.id, "cancel")));

function duration(job) {
  if (!job.started_at) return "–";
  const seconds = Math.max(0, Math.round((new Date(job.finished_at ?? Date.now()) - new Date(job.started_at)) / 1000));
  return seconds < 120 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}

function outcomeOf(job) {
  if (isOpen(job)) return stageOf(job);
  if (job.policy) return row(link(refOf(job), "version", refOf(job)), badge(job.policy.grade));
  return (
    job.error && el("span", { title: job.error }, job.error.length > 60 ? `${job.error.slice(0, 59)}…` : job.error)
  );
}

export async function jobsPage(page, signal) {
  const [outage, problems, body] = [el("div"), el("div"), el(".stack")];
  const buttons = new Map(); // kept between draws, as a running job redraws the table all the time
  let pages = 1;

  const draw = onChange(({ items, next }) => {
    if (!items.length) {
      return fill(
        body,
        empty("No jobs yet", note("A job solves a problem."), linkButton("Write a problem", "problem")),
      );
    }
    const focused = document.activeElement;
    const rows = items.map((job) => {
      if (isOpen(job) && !buttons.has(job.id)) buttons.set(job.id, cancelButton(job, problems));
      const solver = job.kind === "evaluate" ? "evaluation" : job.solver;
      const cancel = isOpen(job) && buttons.get(job.id);
      return [
        link(job.name, "job", job.id),
        badge(job.status),
        outcomeOf(job),
        solver,
        date(job.created_at),
        duration(job),
        cancel,
      ];
    });
    const more = next && row(el("button", { onclick: () => pages++ }, "Show more"));
    fill(body, card("", table(["Job", "Status", "", "Solver", "Submitted", "Time", ""], rows), more));
    focused.focus();
  });

  draw(await list("jobs", pages));
  fill(page, el("h1", {}, "Jobs"), outage, problems, body);
  await poll(outage, 1000, signal, async () => draw(await list("jobs", pages)));
}

class Curves {
  node = el(".tiles");
  #plots = new Map();

  async draw(curves) {
    for (const [name, points] of Object.entries(curves)) {
      if (COUNTERS.test(name) || points.length < 2) continue;
      if (!this.#plots.has(name)) {
        this.#plots.set(name, new Plot());
        this.node.append(card(name.replaceAll("_", " "), this.#plots.get(name).node));
      }
      const y = points.map((point) => point[1]);
      const type = Math.min(...y) > 0 && Math.max(...y) > 20 * Math.min(...y) ? "log" : "linear";
      const trace = { name, x: points.map((point) => point[0]), y, mode: "lines", line: { color: colour(0) } };
      await this.#plots
        .get(name)
        .draw([trace], {
          xaxis: axis("seconds"),
          yaxis: axis("", { type, minorloglabels: "complete" }),
          uirevision: name,
        });
    }
  }
}

export async function jobPage(page, signal, id) {
  let job = await get(path("jobs", id));
  const [outage, problems, summary, result, curves] = [el("div"), el("div"), card(), el(".stack"), new Curves()];
  const [status, cancel, buttons] = [el("span"), cancelButton(job, problems), el(".row.push")];
  fill(
    page,
    row(el("h1", {}, job.name), status, fill(buttons, cancel)),
    outage,
    problems,
    summary,
    result,
    curves.node,
  );

  await poll(outage, 500, signal, async () => {
    job = await get(path("jobs", id));
    fill(status, badge(job.status));
    cancel.hidden = !isOpen(job);
    fill(
      summary,
      isOpen(job) && [el("progress", { value: job.progress.fraction }), el("p", {}, stageOf(job))],
      job.error && failure({ message: job.error }),
      facts([
        ["solver", job.reason ? `${job.solver}: ${job.reason}` : job.solver],
        [
          "options",
          Object.entries(job.options)
            .map(([name, value]) => `${name} ${JSON.stringify(value)}`)
            .join(", "),
        ],
        ["time", duration(job)],
        ["attempt", job.attempt > 1 && job.attempt],
      ]),
    );
    if (job.policy) {
      const play = linkButton("Open the playground", "play", refOf(job));
      play.classList.add("primary");
      fill(buttons, play, linkButton(refOf(job), "version", refOf(job)));
      fill(result, verdictCard(job.verdict));
    }
    await curves.draw(await get(path("jobs", id, "curves")));
    return isOpen(job);
  });
}
