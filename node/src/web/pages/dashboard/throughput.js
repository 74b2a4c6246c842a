// The chart of how fast a job's tasks finish.

import { area, axis, spanOf } from "./chart.js";
import { h } from "./dom.js";
import { rough, sum } from "./format.js";
import { card, empty, muted } from "./parts.js";

/** Buckets are merged until one holds about this many tasks, since a rate of fewer is only noise. */
const TASKS_PER_STEP = 8;
const MOST_STEPS = 60;

/** @param {import("./types.js").JobDetail} detail */
export function throughputCard(detail) {
  const title = "Tasks finished per second";
  const total = sum(detail.lanes.map(({ finished }) => sum(finished)));
  if (!total) return card("throughput", title, null, empty("No task has finished."));

  const span = spanOf(detail);
  const buckets = Math.ceil(span / detail.step);
  const merged = Math.ceil(buckets / Math.min(MOST_STEPS, Math.max(4, total / TASKS_PER_STEP)));
  const step = merged * detail.step;
  const counts = Array(Math.ceil(buckets / merged)).fill(0);
  for (const { finished } of detail.lanes) {
    finished.forEach((tasks, n) => (counts[Math.min(counts.length - 1, Math.floor(n / merged))] += tasks));
  }
  // The last step is cut short. Taking it for half a step at least keeps a sliver from showing as a spike.
  const rates = counts.map((tasks, n) => (1000 * tasks) / Math.min(step, Math.max(step / 2, span - n * step)));
  const peak = Math.max(...rates);
  const chart = h("div", {}, area("area", rates, step, span, peak), axis(span));
  return card("throughput", title, muted(`peak ${rough(peak)}`), chart);
}
