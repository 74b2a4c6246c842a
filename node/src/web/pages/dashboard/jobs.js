// The list of jobs, newest first.

import { h } from "./dom.js";
import { bytes, count, duration, elapsed } from "./format.js";
import { badge, empty, meter, muted, pager, spread, table, when } from "./parts.js";
import { poll } from "./poll.js";

/** Jobs in one answer. */
const PAGE = 100;
const COLUMNS = ["Job", "State", "Tasks", ["Input", "number"], ["Time", "number"], ["Started", "number"]];

/** @param {import("./types.js").Page} page @param {string} [skipped] */
export function jobsPage(page, skipped = "0") {
  const skip = Number(skipped);
  const turn = (to) => () => (location.hash = to > 0 ? `#/jobs?skip=${to}` : "#/jobs");
  page.entitle("Jobs");
  poll(`/api/jobs?skip=${skip}`, page.signal, ({ now, total, jobs }) => {
    const last = skip + jobs.length;
    const place = jobs.length ? `${count(skip + 1)} to ${count(last)} of ${count(total)}` : "";
    page.show(
      spread(h("h1", {}, "Jobs"), h("a", { class: "button primary", href: "#/new" }, "New job")),
      h(
        "section",
        { id: "jobs", class: "card" },
        jobs.length > 0 &&
          table(
            "roster",
            COLUMNS,
            jobs.map((job) => row(job, now)),
          ),
        jobs.length === 0 && empty(total ? "There are no jobs this far back." : "No jobs yet."),
        total > 0 && pager(place, skip > 0 && turn(skip - PAGE), last < total && turn(last)),
      ),
    );
  });
}

/** @param {import("./types.js").Job} job @param {number} now */
function row(job, now) {
  const [done, total] = [job.maps.done + job.reduces.done, job.maps.total + job.reduces.total];
  return {
    key: job.id,
    cells: [
      [h("a", { href: `#/jobs/${job.id}` }, h("strong", {}, job.name)), h("div", {}, muted(job.waiting ?? job.id))],
      badge(job.state),
      meter(h("span", {}, count(done), muted(` of ${count(total)}`)), done, total, job.state),
      bytes(job.input.total),
      duration(elapsed(job, now)),
      when(job.start, now),
    ],
  };
}
