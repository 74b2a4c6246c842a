// The script editor: a plain textarea over a coloured copy of its text. Tab is left to move the focus.

import { h } from "./dom.js";

const KEYWORDS =
  "break case catch class const continue default do else export false finally for function if in instanceof let new " +
  "null of return switch throw true try typeof undefined var while yield";
/** Within one line, and with no notion of a regular expression: a wrong guess costs only a colour. */
const TOKEN = new RegExp(
  [
    String.raw`(?<comment>//.*|/\*.*?\*/)`,
    String.raw`(?<string>(?<quote>["'\x60])(?:\\.|(?!\k<quote>)[^\\])*\k<quote>)`,
    String.raw`(?<keyword>\b(?:${KEYWORDS.replaceAll(" ", "|")})\b)`,
    String.raw`(?<numeral>\b\d[\w.]*)`,
  ].join("|"),
  "g",
);
/** Characters. A longer script is not coloured, so that typing stays quick. */
const MOST_COLOURED = 30_000;

/** @param {string} text */
function colour(text) {
  const pieces = [];
  let end = 0;
  for (const { 0: token, index, groups } of text.matchAll(TOKEN)) {
    const kind = Object.keys(groups).find((name) => groups[name]);
    pieces.push(text.slice(end, index), h("span", { class: kind }, token));
    end = index + token.length;
  }
  return [...pieces, text.slice(end)];
}

/** @param {string} script @param {number | undefined} wrong The line to mark, from 1. */
function lines(script, wrong) {
  const paint = script.length > MOST_COLOURED ? (text) => text : colour;
  const all = script.split("\n");
  // An unexpected end of the script may be reported past its last line.
  const marked = Math.min(wrong, all.length);
  return all.map((text, n) =>
    h("div", { class: n + 1 === marked ? "line wrong" : "line", "data-line": n + 1 }, paint(text)),
  );
}

/** @param {KeyboardEvent & {target: HTMLTextAreaElement}} event */
function keepIndent(event) {
  if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
  const before = event.target.value.slice(0, event.target.selectionStart);
  const [indent] = /^[ \t]*/.exec(before.slice(before.lastIndexOf("\n") + 1));
  // Unlike setting the value, this can be undone.
  if (indent && document.execCommand("insertText", false, `\n${indent}`)) event.preventDefault();
}

/** @param {string} script @param {number | undefined} wrong @param {(script: string) => void} onEdit */
export function editor(script, wrong, onEdit) {
  const textarea = h("textarea", {
    id: "script",
    value: script,
    "aria-label": "The job's JavaScript",
    "aria-invalid": wrong !== undefined && "true",
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
    autocorrect: "off",
    oninput: ({ target }) => onEdit(target.value),
    onkeydown: keepIndent,
    // Only the frame around both may scroll, or the text and its copy would part.
    onscroll: ({ target }) => target.scrollTo(0, 0),
  });
  const copy = h("div", { "aria-hidden": "true" }, lines(script, wrong));
  return h("div", { class: "editor", key: "editor" }, h("div", { class: "sheet" }, copy, textarea));
}

/** Puts the caret at a place in the editor, and brings that into view. @param {number} line @param {number} column */
export function reveal(line, column) {
  const textarea = document.getElementById("script");
  if (!textarea) return;
  const upTo = textarea.value.split("\n").slice(0, line);
  const text = upTo.at(-1);
  const caret = upTo.join("\n").length - text.length + Math.max(0, Math.min(text.length, column - 1));
  textarea.focus({ preventScroll: true });
  textarea.setSelectionRange(caret, caret);
  document.querySelector(".editor .wrong")?.scrollIntoView({ block: "center", inline: "start" });
}

/** A line of a script with its neighbours. @param {string} script @param {number} line */
export function excerpt(script, line) {
  const around = lines(script, line).slice(Math.max(0, line - 3), line + 2);
  return h("div", { class: "excerpt" }, h("div", { class: "sheet" }, around));
}
