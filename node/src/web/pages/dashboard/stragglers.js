// Finds the attempts that are worth a look, and lists them: failures, losses and stragglers.

import { h } from "./dom.js";
import { count, duration, elapsed } from "./format.js";
import { badge, card, muted, scroller, table } from "./parts.js";

/** @typedef {import("./types.js").Attempt} Attempt */

/** A straggler takes this many times as long as its phase's median attempt, and at least this many milliseconds. */
const [SLOW_FACTOR, SLOW_FLOOR] = [3, 1000];
const MOST_ROWS = 100;

/** @param {Attempt} attempt @returns {string} `sample`, `map` or `reduce`. */
export const phaseOf = ({ task }) => task.split("-")[0];

/** @param {Attempt} attempt */
export const keyOf = ({ task, node, start }) => `${task} ${start} ${node}`;

/** @param {Attempt[]} attempts @param {number} now @returns {Set<Attempt>} */
export function stragglers(attempts, now) {
  const limits = {};
  for (const phase of new Set(attempts.map(phaseOf))) {
    const done = attempts.filter((attempt) => attempt.state === "done" && phaseOf(attempt) === phase);
    const times = done.map((attempt) => elapsed(attempt, now)).sort((a, b) => a - b);
    limits[phase] = times.length ? Math.max(SLOW_FLOOR, SLOW_FACTOR * times[(times.length - 1) >> 1]) : Infinity;
  }
  return new Set(attempts.filter((attempt) => elapsed(attempt, now) > limits[phaseOf(attempt)]));
}

/** @param {import("./types.js").JobDetail} detail */
export function attemptsCard({ job, now }) {
  const until = job.end ?? now;
  const slow = stragglers(job.attempts, until);
  const inState = (state) => job.attempts.filter((attempt) => attempt.state === state);
  const notable = [...new Set([...inState("failed"), ...inState("lost"), ...slow])];
  if (!notable.length) return null;

  const row = (attempt) => ({
    key: keyOf(attempt),
    cells: [
      h("strong", {}, attempt.task),
      badge(attempt.state),
      attempt.node,
      duration(elapsed(attempt, until)),
      attempt.error ?? (attempt.state === "lost" ? "Its node or tab went away" : "Far slower than most of its phase"),
    ],
  });
  const columns = [["Task", "tight"], "State", ["Node", "tight"], ["Time", "number"], "What happened"];
  return card(
    "attempts",
    "Errors, losses and stragglers",
    notable.length > MOST_ROWS && muted(`The first ${count(MOST_ROWS)}`),
    scroller("Attempts", table("roster", columns, notable.slice(0, MOST_ROWS).map(row))),
  );
}
