// A job's attempts, in a lane for each node, with the elections and losses that happened meanwhile.
//
// The node sends a bounded number of attempts, so drawing takes the same time for a job of any size.

import { keyOf, phaseOf, stragglers } from "./stragglers.js";
import { area, axis, spanOf } from "./chart.js";
import { h } from "./dom.js";
import { clock, count, duration, elapsed, percent } from "./format.js";
import { card, empty } from "./parts.js";

/** @typedef {import("./types.js").Attempt} Attempt */

/** Pixels: the pitch of a lane's rows, the height at which they begin to shrink, and the margin around them. */
const [ROW, LANE, MARGIN] = [14, 84, 6];
const MOST_ROWS = 28;
const STEPS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
const LEGEND = [
  ["map", "map"],
  ["reduce", "reduce"],
  ["map unfinished", "running"],
  ["slow", "straggler"],
  ["failed", "failed"],
  ["lost", "lost"],
  ["cancelled", "cancelled"],
];

/**
 * @param {() => void} redraw
 * @returns {(detail: import("./types.js").JobDetail) => import("./dom.js").Content}
 */
export function timelineCard(redraw) {
  let chosenKey = null;
  const choose = (key) => {
    if (!key || key === chosenKey) return;
    chosenKey = key;
    redraw();
  };

  return (detail) => {
    const { job } = detail;
    const [span, until] = [spanOf(detail), job.end ?? detail.now];
    const lanes = lanesOf(detail);
    if (!lanes.length) return card("timeline", "Timeline", null, empty("No task has started."));

    const slow = stragglers(job.attempts, until);
    const chosen = job.attempts.find((attempt) => keyOf(attempt) === chosenKey);
    const isPartial = job.attempts.length < detail.attempts;
    const peak = Math.max(...lanes.map(({ finished }) => Math.max(0, ...finished)));
    const events = detail.events.filter(({ kind }) => kind !== "joined");

    const bar = (attempt, top, height) => {
      const [left, width] = [percent(attempt.start - job.start, span), percent(elapsed(attempt, until), span)];
      return h("div", {
        class: `attempt ${toneOf(attempt, slow)}${attempt === chosen ? " chosen" : ""}`,
        "data-attempt": keyOf(attempt),
        style: { left: `min(${left}, 100% - 3px)`, width, top: `${top}px`, height: `${height}px` },
      });
    };
    const lane = ({ node, attempts, finished }) => {
      const rows = pack(attempts, until);
      const depth = Math.max(0, ...rows) + 1;
      const pitch = Math.min(ROW, Math.floor(LANE / depth));
      const height = Math.max(depth * pitch, isPartial ? 2 * ROW : 0) + 2 * MARGIN;
      const bars = attempts.map((attempt, n) => bar(attempt, MARGIN + rows[n] * pitch, pitch - (pitch > 6 ? 2 : 1)));
      const density = isPartial && area("density", finished, detail.step, span, peak);
      return h(
        "div",
        { class: "lane", key: node },
        h("div", { class: "lane-name", title: node }, node),
        h("div", { class: "track", style: { height: `${height}px` } }, density, bars),
      );
    };

    const chart = {
      class: events.length ? "timeline marked" : "timeline",
      tabindex: 0,
      role: "group",
      "aria-label": "Attempts by node. The arrow keys move between them.",
      onpointermove: ({ target }) => choose(target.dataset.attempt),
      onclick: ({ target }) => choose(target.dataset.attempt),
      onkeydown: (event) => {
        const next = neighbour(lanes, chosen, event.key);
        if (!next) return;
        event.preventDefault();
        choose(keyOf(next));
      },
    };
    const marks = h(
      "div",
      { class: "marks" },
      events.map((event) => mark(event, job.start, span)),
    );
    const readout = chosen ? describe(chosen, job.start, until) : "Point at an attempt, or use the arrow keys.";
    const omission =
      `Showing ${count(job.attempts.length)} of ${count(detail.attempts)} attempts: those that did not finish, then ` +
      "the slowest. The grey area is how many tasks each node finished.";
    return card(
      "timeline",
      "Timeline",
      legend(),
      h("div", chart, h("div", {}, lanes.map(lane)), marks, axis(span)),
      h("p", { class: `readout small${chosen ? "" : " muted"}`, "aria-live": chosen?.end ? "polite" : "off" }, readout),
      isPartial && h("p", { class: "muted small" }, omission),
    );
  };
}

/** @param {import("./types.js").JobDetail} detail */
function lanesOf({ job, lanes }) {
  const byNode = new Map(lanes.map((lane) => [lane.node, { ...lane, attempts: [] }]));
  for (const attempt of job.attempts) {
    if (!byNode.has(attempt.node)) byNode.set(attempt.node, { node: attempt.node, finished: [], attempts: [] });
    byNode.get(attempt.node).attempts.push(attempt);
  }
  return [...byNode.values()].sort((a, b) => a.node.localeCompare(b.node, "en", { numeric: true }));
}

/** @param {Attempt} attempt @param {Set<Attempt>} slow */
function toneOf(attempt, slow) {
  if (attempt.state !== "done" && attempt.state !== "running") return attempt.state;
  const tone = slow.has(attempt) ? "slow" : phaseOf(attempt);
  return attempt.state === "running" ? `${tone} unfinished` : tone;
}

/** @param {Attempt[]} attempts By start. @param {number} now @returns {number[]} The first free row for each. */
function pack(attempts, now) {
  const ends = [];
  return attempts.map(({ start, end }) => {
    let row = ends.findIndex((free) => free <= start);
    if (row < 0) row = ends.length < MOST_ROWS ? ends.length : ends.indexOf(Math.min(...ends));
    ends[row] = end ?? now;
    return row;
  });
}

/** @param {{attempts: Attempt[]}[]} all @param {Attempt | undefined} from @param {string} key */
function neighbour(all, from, key) {
  const lanes = all.map(({ attempts }) => attempts).filter((attempts) => attempts.length);
  const rise = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (!rise && !STEPS[key]) return undefined;
  if (!from) return lanes[0]?.[0];
  const at = (list, n) => list[Math.max(0, Math.min(list.length - 1, n))];
  const index = lanes.findIndex((attempts) => attempts.includes(from));
  if (!rise) return at(lanes[index], lanes[index].indexOf(from) + STEPS[key]);
  const lane = at(lanes, index + rise);
  return lane.find(({ start }) => start >= from.start) ?? lane.at(-1);
}

/** @param {Attempt} attempt @param {number} origin @param {number} now */
function describe(attempt, origin, now) {
  const times = `from ${duration(attempt.start - origin)}, for ${duration(elapsed(attempt, now))}`;
  const error = attempt.error ? `: ${attempt.error}` : "";
  return [h("strong", {}, attempt.task), ` on ${attempt.node}, ${times}, ${attempt.state}${error}`];
}

/** @param {import("./types.js").ClusterEvent} event @param {number} origin @param {number} span */
function mark({ at, kind, name }, origin, span) {
  const place = {
    class: `mark ${kind}${at - origin > span / 2 ? " late" : ""}`,
    style: { left: percent(at - origin, span) },
  };
  return h("div", place, h("span", { title: `${name} ${kind}, ${clock(at)}` }, `${name} ${kind}`));
}

function legend() {
  const entry = ([kind, name]) => h("span", {}, h("span", { class: `swatch ${kind}` }), name);
  return h("div", { class: "row legend", "aria-hidden": "true" }, LEGEND.map(entry));
}
