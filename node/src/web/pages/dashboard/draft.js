// The job that is being written. It outlives a visit to another page and, but for its files, a reload.

/**
 * @typedef {{name: string, file: File}} Upload
 * @typedef {{text: string, line?: number, column?: number}} Problem
 */

const STORAGE_KEY = "draft";
/** Options that only a JavaScript job takes. */
const SCRIPT_ONLY = ["browsers", "csv", "delimiter"];

export const draft = {
  /** `script`, or a built-in job's name. */
  kind: "script",
  /** @type {string | null} Null until the first example has arrived. */
  script: null,
  pattern: "",
  /** @type {{name: string, value: string}[]} */
  params: [],
  /** @type {Record<string, string>} By the form field's name. An empty one is not sent. */
  options: {},
  /** @type {{id: string, script: string} | null} The latest script that was run. */
  submitted: null,
  ...restore(),
  /** @type {Upload[]} */
  inputs: [],
  /** @type {Upload[]} */
  sideFiles: [],
  /** @type {Problem | null} */
  problem: null,
};

function restore() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY));
  } catch {
    return null;
  }
}

export function save() {
  const { inputs, sideFiles, problem, ...lasting } = draft;
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(lasting));
  } catch {
    // Storage may be full or switched off. The draft then lasts until a reload.
  }
}

/** @param {string} text An error from the node. @returns {Problem} With the innermost place in the script, if any. */
export function problemIn(text) {
  const [, line, column] = /\bjob\.js:(\d+)(?::(\d+))?/.exec(text) ?? [];
  return line ? { text, line: Number(line), column: Number(column ?? 1) } : { text };
}

/** @returns {FormData} The body of `POST /api/jobs`, with the files last. */
export function asForm() {
  const form = new FormData();
  const isScript = draft.kind === "script";
  if (isScript) form.append("script", draft.script ?? "");
  else form.append("job", draft.kind);

  if (draft.kind === "grep") form.append("param", `pattern=${draft.pattern}`);
  for (const { name, value } of isScript ? draft.params : []) {
    if (name.trim() || value) form.append("param", `${name.trim()}=${value}`);
  }
  for (const [name, value] of Object.entries(draft.options)) {
    if (value && takes(name)) form.append(name, value);
  }
  for (const { name, file } of isScript ? draft.sideFiles : []) form.append("file", file, name);
  for (const { name, file } of draft.inputs) form.append("input", file, name);
  return form;
}

/** @param {string} option @returns {boolean} Whether it means anything for the draft as it stands. */
export function takes(option) {
  if (SCRIPT_ONLY.includes(option) && draft.kind !== "script") return false;
  if (option === "delimiter") return Boolean(draft.options.csv);
  if (option === "sorted") return !["grep", "sort"].includes(draft.kind);
  return option !== "reducers" || draft.kind !== "grep";
}
