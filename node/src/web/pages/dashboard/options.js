// The fields of the new-job page that hold a job's parameters and options.

import { h } from "./dom.js";
import { draft, takes } from "./draft.js";
import { button, card } from "./parts.js";

/** @typedef {(change: Partial<typeof draft>) => void} Edit */

const BROWSERS = { "": "Nodes only", also: "Nodes and volunteers' browsers", only: "Volunteers' browsers only" };
const DELIMITERS = { "": "Detect", ",": "Comma", ";": "Semicolon", tab: "Tab", "|": "Bar" };
const VERBATIM = { spellcheck: "false", autocapitalize: "off", autocomplete: "off" };

/** @param {string} label @param {import("./dom.js").View} control */
const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/** @param {Edit} edit */
export function patternField(edit) {
  const oninput = ({ target }) => edit({ pattern: target.value });
  const input = {
    id: "pattern",
    ...VERBATIM,
    required: true,
    placeholder: "ERROR|FATAL",
    value: draft.pattern,
    oninput,
  };
  return field("Regular expression", h("input", input));
}

/** @param {Edit} edit */
export function paramsCard(edit) {
  const add = () => {
    edit({ params: [...draft.params, { name: "", value: "" }] });
    document.querySelector(".param:last-of-type input").focus();
  };
  const row = (param, n) => {
    const input = (part, more) => {
      const oninput = ({ target }) => edit({ params: draft.params.with(n, { ...param, [part]: target.value }) });
      const label = `Parameter ${n + 1}'s ${part}`;
      return h("input", { ...VERBATIM, ...more, placeholder: part, "aria-label": label, value: param[part], oninput });
    };
    const onclick = () => {
      document.querySelector("#params button").focus();
      edit({ params: draft.params.toSpliced(n, 1) });
    };
    const remove = h(
      "button",
      { type: "button", class: "remove", "aria-label": `Remove parameter ${n + 1}`, onclick },
      "×",
    );
    return h(
      "div",
      { class: "param" },
      input("name", { pattern: "[^=]+", required: param.value !== "" }),
      input("value"),
      remove,
    );
  };
  const hint = h("p", { class: "muted small" }, "The script reads them from ", h("code", {}, "task.params"), ".");
  return card("params", "Parameters", button("Add", add), draft.params.length ? draft.params.map(row) : hint);
}

/** @param {Edit} edit */
export function optionsCard(edit) {
  const set = (name, value) => edit({ options: { ...draft.options, [name]: value } });
  const bound = (id) => ({ id, value: draft.options[id] ?? "", oninput: ({ target }) => set(id, target.value) });
  const input = (name, label, props) => takes(name) && field(label, h("input", { ...bound(name), ...props }));
  const number = (name, label, min, placeholder) => input(name, label, { type: "number", min, placeholder });
  const select = (name, label, choices) => {
    const { oninput: onchange, ...props } = bound(name);
    const options = Object.entries(choices).map(([value, text]) => h("option", { value }, text));
    return takes(name) && field(label, h("select", { ...props, onchange }, options));
  };
  const check = (id, label) => {
    const onchange = ({ target }) => set(id, target.checked ? "on" : "");
    const box = h("input", { id, type: "checkbox", checked: Boolean(draft.options[id]), onchange });
    return takes(id) && h("label", { class: "check" }, box, label);
  };

  const exposure = "Volunteers see this job's code and data, over plain HTTP.";
  return card(
    "options",
    "Options",
    null,
    select("browsers", "Run on", BROWSERS),
    takes("browsers") && Boolean(draft.options.browsers) && h("p", { class: "muted small" }, exposure),
    check("csv", "Input is CSV with a header"),
    select("delimiter", "Delimiter", DELIMITERS),
    check("sorted", "Sort keys across all parts"),
    h(
      "div",
      { class: "fields" },
      number("reducers", "Reducers", 1, "automatic"),
      number("split-lines", "Lines per task", 1, "automatic"),
      number("skip-lines", "Lines to skip", 0, "0"),
      number("skip-bad-records", "Bad records allowed", 0, "0"),
      input("encoding", "Encoding", { ...VERBATIM, placeholder: "utf-8" }),
    ),
  );
}
