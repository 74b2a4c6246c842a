// The small pieces that the pages are made of.

import { h } from "./dom.js";
import { ago, clock, percent } from "./format.js";

/** @typedef {import("./dom.js").Content} Content */

/** @param {string} state */
export const badge = (state) => h("span", { class: `badge ${state}` }, state);

/** @param {...Content} content */
export const muted = (...content) => h("span", { class: "muted small" }, content);

/** @param {...Content} content */
export const empty = (...content) => h("p", { class: "empty" }, content);

/** @param {Content} left @param {Content} right */
export const spread = (left, right) => h("div", { class: "row spread" }, left, right);

/** @param {number} at @param {number} now */
export const when = (at, now) => h("time", { class: "muted small tight", title: clock(at) }, ago(at, now));

/** @param {string} id @param {string} title @param {Content} aside @param {...Content} content */
export function card(id, title, aside, ...content) {
  return h("section", { id, key: id, class: "card", "aria-label": title }, spread(h("h2", {}, title), aside), content);
}

/** @param {"failed" | "warning"} tone @param {string} title @param {string} text @param {...Content} more */
export function notice(tone, title, text, ...more) {
  const role = tone === "failed" ? "alert" : null;
  return h("div", { class: `notice ${tone}`, role }, h("p", {}, h("strong", {}, title), " ", text), more);
}

/** @param {[name: string, value: string, note: string][]} items */
export function figures(items) {
  const figure = ([name, value, note]) =>
    h(
      "div",
      { class: "card", "data-figure": name },
      h("dt", {}, name),
      h("dd", { class: "value", title: value }, value),
      h("dd", { class: "note" }, note),
    );
  return h("dl", { class: "figures" }, items.map(figure));
}

/**
 * A bar under a caption, which has to say the same in words.
 *
 * @param {Content} caption @param {number} part @param {number} whole @param {string} [tone]
 */
export function meter(caption, part, whole, tone = "") {
  const bar = h("div", { class: "bar", "aria-hidden": "true" }, h("div", { style: { width: percent(part, whole) } }));
  return h("div", { class: `meter ${tone}` }, caption, bar);
}

/**
 * @param {string} kind The class `roster` folds a table's rows into blocks on a phone.
 * @param {(string | [title: string, kind: string])[]} columns
 * @param {{key?: string, kind?: string, cells: Content[]}[]} rows
 */
export function table(kind, columns, rows) {
  const heads = columns.map((column) => [column].flat());
  const cell = (content, n) => h("td", { class: heads[n][1], "data-label": heads[n][0] }, content);
  return h(
    "table",
    { class: kind },
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        heads.map(([title, kind]) => h("th", { scope: "col", class: kind }, title)),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map(({ key, kind, cells }) => h("tr", { key, class: kind }, cells.map(cell))),
    ),
  );
}

/** @param {string} label @param {Content} content @param {string | number} [key] A new key resets the scroll. */
export function scroller(label, content, key = label) {
  return h("div", { class: "scroll", key, tabindex: 0, role: "group", "aria-label": label }, content);
}

/**
 * With no action a button is only marked as disabled, since one that really is drops the keyboard's focus.
 *
 * @param {string} label @param {(() => void) | false | null} action @param {string} [kind]
 */
export function button(label, action, kind) {
  return h(
    "button",
    { type: "button", class: kind, onclick: action || null, "aria-disabled": !action && "true" },
    label,
  );
}

/** @param {string} place @param {(() => void) | false | null} back @param {(() => void) | false | null} forward */
export function pager(place, back, forward) {
  const buttons = (back || forward) && h("div", { class: "row" }, button("Previous", back), button("Next", forward));
  return h("div", { class: "row spread", key: "pager" }, muted(place), buttons);
}
