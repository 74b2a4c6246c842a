// What a job's attempts printed, a page at a time.

import { jobPath, request } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { button, card, empty, muted, notice, pager, scroller } from "./parts.js";

/** Logs in one answer. */
const PAGE = 20;
/** Milliseconds between fetches while logs keep coming, since each one asks other nodes for text. */
const REFRESH = 2000;

/**
 * @param {string} id @param {() => void} redraw
 * @returns {(total: number) => import("./dom.js").Content} Fetches again when the total has changed.
 */
export function logsCard(id, redraw) {
  /** @type {import("./types.js").Log[] | null} */
  let logs = null;
  let skip = 0;
  let asked = { total: 0, at: -Infinity };
  let failure = null;

  async function load(from, total) {
    const mine = (asked = { total, at: Infinity });
    const answer = await request(`${jobPath(id)}/logs?skip=${from}`).catch((error) => error);
    if (mine !== asked) return;
    asked.at = performance.now();
    if (answer instanceof Error) {
      failure = notice(
        "failed",
        "Not read:",
        answer.message,
        h(
          "div",
          {},
          button("Try again", () => load(from, total)),
        ),
      );
    } else {
      [logs, skip, failure] = [answer, from, null];
    }
    redraw();
  }

  return (total) => {
    if (total !== asked.total && performance.now() - asked.at > REFRESH) load(skip, total);
    if (!logs) return card("logs", "Logs", null, failure ?? empty("Reading the logs…"));
    return card(
      "logs",
      "Logs",
      null,
      failure,
      scroller("What the attempts printed", h("div", { class: "stack" }, logs.map(entry)), skip),
      pager(
        `${count(skip + 1)} to ${count(skip + logs.length)} of ${count(total)}`,
        skip > 0 && (() => load(skip - PAGE, total)),
        skip + PAGE < total && (() => load(skip + PAGE, total)),
      ),
    );
  };
}

/** @param {import("./types.js").Log} log */
function entry({ task, attempt, node, text }) {
  return h(
    "div",
    { key: `${task} ${attempt}` },
    h("h3", { class: "small" }, task, muted(` attempt ${attempt} on ${node}`)),
    text === null ? muted("Its node is away, or has not kept it.") : h("pre", { class: "log" }, text),
  );
}
