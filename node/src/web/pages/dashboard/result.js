// A finished job's result, a page at a time, with bars where the values are numbers.

import { jobPath, request } from "./api.js";
import { h } from "./dom.js";
import { count, percent } from "./format.js";
import { button, card, empty, notice, pager, scroller, table } from "./parts.js";

/** @typedef {import("./types.js").Cursor & {line: number}} Start Where a page begins, and how many lines precede it. */

const NUMBER = /^-?\d+(\.\d+)?(e[+-]?\d+)?$/i;

/**
 * @param {string} id @param {() => void} redraw
 * @returns {() => import("./dom.js").Content} Fetches the first page when it is first called.
 */
export function resultCard(id, redraw) {
  /** @type {Start[]} The pages up to the one that is shown, since a cursor leads only forward. */
  let trail = [];
  /** @type {{lines: string[], next: import("./types.js").Cursor | null} | null} */
  let shown = null;
  let failure = null;
  let isLoading = false;
  let isRanked = false;

  /** @param {Start[]} wanted */
  async function load(wanted) {
    if (isLoading) return;
    isLoading = true;
    const { part, offset } = wanted.at(-1);
    try {
      shown = await request(`${jobPath(id)}/result?part=${part}&offset=${offset}`);
      [trail, failure] = [wanted, null];
    } catch (error) {
      failure = notice(
        "failed",
        "Not read:",
        error.message,
        h(
          "div",
          {},
          button("Try again", () => load(wanted)),
        ),
      );
    }
    isLoading = false;
    redraw();
  }

  function rank({ target }) {
    isRanked = target.checked;
    redraw();
  }

  return () => {
    if (!shown && !failure) load([{ part: 0, offset: 0, line: 0 }]);
    if (!shown) return card("result", "Result", null, failure ?? empty("Reading the result…"));

    const { lines, next } = shown;
    const [first, last] = [trail.at(-1).line, trail.at(-1).line + lines.length];
    const pairs = lines.map(split);
    const isNumeric = pairs.length > 0 && pairs.every(([, value]) => NUMBER.test(value) && Number.isFinite(+value));
    if (isNumeric && isRanked) pairs.sort((a, b) => b[1] - a[1]);
    const box = h("input", { type: "checkbox", checked: isRanked, onchange: rank });
    return card(
      "result",
      "Result",
      isNumeric && h("label", { class: "check small" }, box, "Largest on this page first"),
      failure,
      lines.length
        ? scroller("Lines of the result", isNumeric ? barChart(pairs) : plain(pairs), first)
        : empty(first ? "There are no more lines." : "The result is empty."),
      pager(
        lines.length ? `Lines ${count(first + 1)} to ${count(last)}${next ? "" : ` of ${count(last)}`}` : "",
        trail.length > 1 && (() => load(trail.slice(0, -1))),
        next && (() => load([...trail, { ...next, line: last }])),
      ),
    );
  };
}

/** @param {string} line @returns {string[]} The key, and the value if there is one. */
function split(line) {
  const tab = line.indexOf("\t");
  return tab < 0 ? [line] : [line.slice(0, tab), line.slice(tab + 1)];
}

/** @param {string[][]} pairs */
function plain(pairs) {
  const columns = pairs.some((pair) => pair.length > 1) ? ["Key", "Value"] : ["Line"];
  return table(
    "result",
    columns,
    pairs.map((pair) => ({ cells: columns.map((_, n) => pair[n] ?? "") })),
  );
}

/** @param {string[][]} pairs */
function barChart(pairs) {
  const values = pairs.map(([, value]) => Number(value));
  const low = Math.min(0, ...values);
  const range = Math.max(0, ...values) - low;
  const bar = (value) =>
    h("div", {
      class: value < 0 && "negative",
      style: { marginLeft: percent(Math.min(0, value) - low, range), width: percent(Math.abs(value), range) },
    });
  const rows = pairs.map((pair, n) => ({ cells: [...pair, bar(values[n])] }));
  return table("result", ["Key", ["Value", "number"], ["", "plot"]], rows);
}
