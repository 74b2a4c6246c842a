// The page of one job.

import { downloadLink, jobPath, request } from "./api.js";
import { attemptsCard } from "./stragglers.js";
import { h } from "./dom.js";
import { draft, problemIn } from "./draft.js";
import { excerpt } from "./editor.js";
import { bytes, clock, count, duration, elapsed, plural, rough } from "./format.js";
import { logsCard } from "./logs.js";
import { badge, button, card, empty, figures, meter, muted, notice, scroller, spread, table } from "./parts.js";
import { poll } from "./poll.js";
import { resultCard } from "./result.js";
import { throughputCard } from "./throughput.js";
import { timelineCard } from "./timeline.js";

/** @typedef {import("./types.js").Job} Job */

/** Milliseconds between looks at a job that has ended, which can still be removed. */
const ENDED_INTERVAL = 3000;

/** @param {import("./types.js").Page} page @param {string} id */
export function jobPage(page, id) {
  /** @type {import("./types.js").JobDetail | null} */
  let detail = null;
  let cancelError = "";
  const [timeline, result, logs] = [timelineCard(draw), resultCard(id, draw), logsCard(id, draw)];

  async function cancel() {
    if (!confirm(`Cancel ${detail.job.name}? What it has done so far is dropped.`)) return;
    cancelError = await request(`${jobPath(id)}/cancel`, "POST").then(
      () => "",
      (error) => error.message,
    );
    draw();
  }

  async function remove() {
    if (!confirm(`Remove ${detail.job.name}, with its result and logs?`)) return;
    await request(jobPath(id), "DELETE").then(
      () => (location.hash = "#/jobs"),
      (error) => alert(error.message),
    );
  }

  function draw() {
    if (!detail) return;
    const { job } = detail;
    page.entitle(`${job.name}: ${job.state}`);
    page.show(
      heading(job, cancel, remove),
      cancelError !== "" && !hasEnded(job) && notice("failed", "Not cancelled.", cancelError),
      job.error !== null && (job.state === "failed" ? failure(job) : notice("warning", "Stopped:", job.error)),
      summary(detail),
      phases(job),
      job.state === "done" && result(),
      timeline(detail),
      h("div", { class: "pair" }, throughputCard(detail), counters(job)),
      attemptsCard(detail),
      job.logs > 0 && logs(job.logs),
    );
  }

  const onAnswer = (answer) => {
    detail = answer;
    draw();
    if (hasEnded(answer.job)) return ENDED_INTERVAL;
  };
  poll(jobPath(id), page.signal, onAnswer, ({ message }) => {
    detail = null;
    page.show(h("h1", {}, "No such job"), notice("warning", "", message), h("a", { href: "#/jobs" }, "All jobs"));
  });
}

/** @param {Job} job */
const hasEnded = (job) => job.state !== "queued" && job.state !== "running";

/** @param {Job} job @param {() => void} cancel @param {() => void} remove */
function heading(job, cancel, remove) {
  const title = h("div", { id: "title", class: "row" }, h("h1", {}, job.name), badge(job.state));
  const download = h(
    "a",
    { id: "download", class: "button primary", href: downloadLink(job.id), download: "" },
    "Download",
  );
  return spread(
    h("div", {}, title, muted(`${job.id} · started ${clock(job.start)}`)),
    hasEnded(job)
      ? h("div", { id: "actions", class: "row" }, button("Remove", remove, "danger"), job.state === "done" && download)
      : button("Cancel job", cancel, "danger"),
  );
}

/** The node does not give out a job's code, so the line is shown only in the tab that submitted it. @param {Job} job */
function failure(job) {
  const problem = problemIn(job.error);
  const script = draft.submitted?.id === job.id ? draft.submitted.script : null;
  if (!problem.line || script === null) return notice("failed", "Failed:", job.error);
  const edit = () => {
    Object.assign(draft, { kind: "script", problem });
    location.hash = "#/new";
  };
  const offer = script === draft.script && h("div", {}, button(`Edit line ${problem.line}`, edit));
  return notice("failed", "Failed:", job.error, excerpt(script, problem.line), offer);
}

/** @param {import("./types.js").JobDetail} detail */
function summary({ job, now, attempts, lanes }) {
  const time = elapsed(job, now);
  const perSecond = (amount) => (1000 * amount) / Math.max(1, time);
  const nodes = new Set([...lanes, ...job.attempts].map(({ node }) => node));
  const tasks = job.maps.done + job.reduces.done;
  return figures([
    ["Time", duration(time), hasEnded(job) ? "from start to end" : "so far"],
    ["Input mapped", bytes(job.input.done), `of ${bytes(job.input.total)}`],
    ["Throughput", `${bytes(perSecond(job.input.done))}/s`, `${rough(perSecond(tasks))} tasks/s`],
    ["Attempts", count(attempts), `on ${plural(nodes.size, "node")}`],
  ]);
}

/** @param {Job} job */
function phases(job) {
  const phase = (name, tone, { done, total }) =>
    meter(
      spread(h("strong", {}, name), h("span", { id: `${tone}s` }, `${count(done)} of ${count(total)}`)),
      done,
      total,
      tone,
    );
  const sittingOut = `${job.sitting_out.join(", ")}, where tasks failed that then succeeded elsewhere`;
  return h(
    "section",
    { class: "card phases", "aria-label": "Progress" },
    h(
      "div",
      { class: job.reduces.total ? "pair" : null },
      phase("Map", "map", job.maps),
      job.reduces.total > 0 && phase("Reduce", "reduce", job.reduces),
    ),
    job.waiting && notice("warning", "Waiting:", job.waiting),
    job.quiet && notice("warning", "Slow:", job.quiet),
    job.sitting_out.length > 0 && notice("warning", "Sitting out:", sittingOut),
  );
}

/** @param {Job} job */
function counters(job) {
  const rows = Object.entries(job.counters).map(([name, n]) => ({ key: name, cells: [name, count(n)] }));
  const list = scroller("Counters", table("", ["Name", ["Count", "number"]], rows));
  return card("counters", "Counters", null, rows.length ? list : empty("This job has counted nothing."));
}
