// What the charts over a job's time share. They are laid out in percent, so none has to measure the page.

import { h } from "./dom.js";
import { duration, elapsed, percent } from "./format.js";

const SECOND = 1000;
const TICKS = [1, 2, 5, 10, 20, 50, 100, 200, 500]
  .concat([1, 2, 5, 10, 15, 30].flatMap((n) => [n * SECOND, n * 60 * SECOND]))
  .concat([1, 2, 6, 12].map((n) => n * 3600 * SECOND))
  .sort((a, b) => a - b);
const DAY = 86_400 * SECOND;
const MOST_TICKS = 7;

/** @param {import("./types.js").JobDetail} detail @returns {number} Milliseconds across a chart. */
export const spanOf = ({ job, now }) => Math.max(1, elapsed(job, now));

/** @param {number} span */
export function axis(span) {
  const tick = TICKS.find((size) => span / size <= MOST_TICKS) ?? DAY * Math.ceil(span / DAY / MOST_TICKS);
  // The last tenth is left bare, as a label there would stick out.
  const times = Array.from({ length: Math.ceil((0.9 * span) / tick) }, (_, n) => n * tick);
  const label = (time) => h("span", { style: { left: percent(time, span) } }, time ? duration(time) : "0");
  return h("div", { class: "axis", "aria-hidden": "true" }, times.map(label));
}

/**
 * A stepped area.
 *
 * @param {string} kind @param {number[]} values One for each `step` of `span`.
 * @param {number} step @param {number} span @param {number} peak The value at the top.
 */
export function area(kind, values, step, span, peak) {
  const x = (n) => Math.min(1000, (1000 * n * step) / span).toFixed(1);
  const y = (value) => (100 - (98 * value) / (peak || 1)).toFixed(1);
  // It starts and ends below the frame, so that only its top shows a stroke.
  const d = `M0 105${values.map((value, n) => `V${y(value)}H${x(n + 1)}`).join("")}V105Z`;
  const frame = { class: kind, viewBox: "0 0 1000 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  return h("svg", frame, h("path", { d }));
}
