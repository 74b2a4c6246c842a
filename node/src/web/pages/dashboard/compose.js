// The new-job page: pick or write a job, give it files, and run it.

import { request, upload } from "./api.js";
import { h } from "./dom.js";
import { asForm, draft, problemIn, save } from "./draft.js";
import { editor, reveal } from "./editor.js";
import { filePicker } from "./files.js";
import { bytes, plural, sum } from "./format.js";
import { optionsCard, paramsCard, patternField } from "./options.js";
import { button, card, meter, muted, notice, spread } from "./parts.js";

const KINDS = {
  script: ["JavaScript", "Export map, and reduce or combine if the job needs one."],
  wordcount: ["wordcount", "Counts each word. A word is a run of Unicode letters, with its case kept."],
  index: ["index", "Lists, for each word, the files that hold it."],
  grep: ["grep", "Keeps the lines that match, in input order."],
  sort: ["sort", "Puts all lines in byte order."],
};

/** @type {import("./types.js").Example[]} */
let examples = [];
/** @type {{sent: number, total: number, stop: () => void} | null} An upload goes on while another page is open. */
let sending = null;
/** @type {import("./types.js").Page} */
let page;

/** @param {import("./types.js").Page} opened */
export function composePage(opened) {
  page = opened;
  page.entitle("New job");
  // A file that is dropped beside its target would replace the page.
  const ignoreFiles = (event) => event.dataTransfer.types.includes("Files") && event.preventDefault();
  for (const type of ["dragover", "drop"]) addEventListener(type, ignoreFiles, { signal: page.signal });
  if (draft.problem) report(draft.problem);
  else draw();
  if (!examples.length) loadExamples();
}

async function loadExamples() {
  try {
    examples = await request("/api/examples");
  } catch ({ message }) {
    return edit({ problem: { text: `The examples did not load. ${message}` } });
  }
  edit(draft.script === null ? { script: examples[0].source } : {});
}

/** @param {Partial<typeof draft>} change */
function edit(change) {
  Object.assign(draft, change);
  save();
  draw();
}

/** @param {import("./draft.js").Problem} problem */
function report(problem) {
  edit({ problem });
  if (problem.line) reveal(problem.line, problem.column);
  else document.querySelector("form .notice")?.scrollIntoView({ block: "nearest" });
}

/** @param {SubmitEvent} event */
async function run(event) {
  event.preventDefault();
  if (sending) return;
  if (!draft.inputs.length) {
    document.getElementById("inputs").focus();
    return report({ text: "Choose at least one input file." });
  }

  const [stopper, script] = [new AbortController(), draft.kind === "script" ? draft.script : null];
  const onProgress = (sent, total) => {
    Object.assign(sending, { sent, total });
    draw();
  };
  sending = { sent: 0, total: sum(draft.inputs.map(({ file }) => file.size)), stop: () => stopper.abort() };
  edit({ problem: null });
  addEventListener("beforeunload", holdPage);
  const answer = await upload("/api/jobs", asForm(), onProgress, stopper.signal).catch((error) => error);
  removeEventListener("beforeunload", holdPage);
  sending = null;

  if (!(answer instanceof Error)) {
    edit({ submitted: script === null ? null : { id: answer.id, script } });
    if (!page.signal.aborted) location.hash = `#/jobs/${answer.id}`;
  } else if (stopper.signal.aborted) {
    draw();
  } else if (answer.status === 0) {
    // A browser reports a file that it cannot read just as it does a node that is gone.
    report({ text: "The upload broke off. The node may be down, or a file has changed and must be chosen again." });
  } else {
    report(problemIn(answer.message));
  }
}

/** @param {BeforeUnloadEvent} event */
const holdPage = (event) => event.preventDefault();

function draw() {
  const isScript = draft.kind === "script";
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  };
  page.show(
    h("h1", {}, "New job"),
    h(
      "form",
      { class: "compose", onsubmit: run, onkeydown },
      h(
        "div",
        { class: "stack" },
        jobCard(),
        isScript && h("div", { class: "pair" }, paramsCard(edit), sideFilesCard()),
      ),
      h("div", { class: "stack" }, inputCard(), optionsCard(edit), runButton()),
    ),
  );
}

function jobCard() {
  const { problem, kind: chosen } = draft;
  const choice = ([kind, [label]]) => {
    const onchange = () => edit({ kind, problem: null });
    return h(
      "label",
      {},
      h("input", { type: "radio", name: "kind", value: kind, checked: kind === chosen, onchange }),
      label,
    );
  };
  // The message stays while the script is mended, but its line may have moved.
  const onEdit = (script) => edit({ script, problem: problem && { text: problem.text } });
  return card(
    "job",
    "Job",
    null,
    h("div", { class: "kinds", role: "radiogroup", "aria-label": "Kind of job" }, Object.entries(KINDS).map(choice)),
    spread(muted(KINDS[chosen][1]), chosen === "script" && examplePicker()),
    problem && notice("failed", problem.line ? `Line ${problem.line}:` : "", problem.text),
    chosen === "script" && editor(draft.script ?? "", problem?.line, onEdit),
    chosen === "grep" && patternField(edit),
  );
}

function examplePicker() {
  const onchange = ({ target }) => {
    const { name, source } = examples.find(({ name }) => name === target.value);
    const isOwnWork = draft.script?.trim() && !examples.some(({ source }) => source === draft.script);
    const isAllowed = !isOwnWork || confirm(`Replace your script with ${name}?`);
    edit(isAllowed ? { script: source, problem: null } : {});
  };
  // Once the script is edited no example is selected, so that the same one can be picked again.
  const value = examples.find(({ source }) => source === draft.script)?.name ?? "";
  const options = examples.map(({ name }) => h("option", {}, name));
  const own = h("option", { value: "", disabled: true }, "Your own");
  return h("label", { class: "check small" }, "Example", h("select", { id: "example", value, onchange }, own, options));
}

/** @param {"inputs" | "sideFiles"} list @param {string} noun */
function picker(list, noun) {
  const onChange = (held) => edit({ [list]: held, problem: draft.problem?.line ? draft.problem : null });
  return filePicker(list, noun, draft[list], onChange, ({ message }) => report({ text: message }));
}

function inputCard() {
  const { inputs } = draft;
  const size = `${plural(inputs.length, "file")}, ${bytes(sum(inputs.map(({ file }) => file.size)))}`;
  const clear = button("Clear", () => edit({ inputs: [] }), "remove");
  const aside = inputs.length > 0 && h("div", { class: "row" }, muted(size), clear);
  return card("input", "Input", aside, picker("inputs", "files"));
}

function sideFilesCard() {
  return card(
    "side-files",
    "Side files",
    h("code", { class: "muted" }, "task.sideFile(name)"),
    picker("sideFiles", "side files"),
  );
}

function runButton() {
  const submit = h(
    "button",
    { id: "run", class: "primary", title: "Ctrl+Enter", "aria-disabled": sending && "true" },
    "Run job",
  );
  if (!sending) return submit;
  const { sent, total, stop } = sending;
  const isSent = sent >= total && sent > 0;
  const caption = isSent ? "Storing the job in the cluster…" : `Uploading: ${bytes(sent)} of ${bytes(total)}`;
  const progress = meter(spread(h("span", {}, caption), !isSent && button("Stop", stop)), sent, total);
  return [submit, h("div", { id: "upload", class: "card" }, progress)];
}
