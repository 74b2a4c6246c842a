// A place to drop or choose files, and the list of those that it holds.

import { h } from "./dom.js";
import { bytes, count } from "./format.js";
import { muted } from "./parts.js";

/** @typedef {import("./draft.js").Upload} Upload */

const MOST_LISTED = 100;

/**
 * Reads a folder as the command line does: in name order, without dotfiles and `_SUCCESS`.
 *
 * @param {FileSystemEntry} entry
 * @returns {Promise<Upload[]>}
 */
async function walk(entry) {
  if (entry.isFile) return [{ name: entry.fullPath.slice(1), file: await new Promise(entry.file.bind(entry)) }];
  const [reader, children] = [entry.createReader(), []];
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; ) children.push(...batch);
  const wanted = children.filter(({ name }) => !name.startsWith(".") && name !== "_SUCCESS");
  return (await Promise.all(wanted.sort((a, b) => (a.name < b.name ? -1 : 1)).map(walk))).flat();
}

/** @param {File} file @returns {Upload} */
const named = (file) => ({ name: file.name, file });

/** @param {DataTransfer} transfer @returns {Promise<Upload[]>} */
async function dropped({ items }) {
  const read = (item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? walk(entry) : [named(item.getAsFile())];
  };
  return (await Promise.all([...items].filter(({ kind }) => kind === "file").map(read))).flat();
}

/**
 * @param {string} id @param {string} noun @param {Upload[]} held
 * @param {(held: Upload[]) => void} onChange
 * @param {(error: Error) => void} onError
 */
export function filePicker(id, noun, held, onChange, onError) {
  // A file replaces one of its name, so that choosing it again after an edit does not count it twice.
  const add = (uploads) => onChange([...new Map([...held, ...uploads].map((item) => [item.name, item])).values()]);
  const remove = (upload) => {
    document.getElementById(id).focus();
    onChange(held.filter((other) => other !== upload));
  };

  const input = h("input", {
    id,
    type: "file",
    class: "unseen",
    multiple: true,
    onchange: ({ target }) => {
      add([...target.files].map(named));
      target.value = "";
    },
  });
  const zone = {
    class: "drop",
    ondragover: (event) => {
      event.preventDefault();
      event.currentTarget.classList.add("over");
    },
    ondragleave: ({ currentTarget }) => currentTarget.classList.remove("over"),
    ondrop: (event) => {
      event.preventDefault();
      event.currentTarget.classList.remove("over");
      dropped(event.dataTransfer).then(add, onError);
    },
  };
  const item = (upload) => {
    const action = {
      type: "button",
      class: "remove",
      "aria-label": `Remove ${upload.name}`,
      onclick: () => remove(upload),
    };
    return h(
      "li",
      { key: upload.name },
      h("span", {}, upload.name),
      muted(bytes(upload.file.size)),
      h("button", action, "×"),
    );
  };
  const more = held.length > MOST_LISTED && h("li", {}, muted(`and ${count(held.length - MOST_LISTED)} more`));
  return [
    h("label", zone, input, h("strong", {}, `Choose ${noun}`), " or drop them here"),
    held.length > 0 && h("ul", { class: "files" }, held.slice(0, MOST_LISTED).map(item), more),
  ];
}
