// Picks the page from the address's fragment, so that the token in its query stays put.

import { request } from "./api.js";
import { clusterPage } from "./cluster.js";
import { composePage } from "./compose.js";
import { h, render } from "./dom.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { empty } from "./parts.js";

/** @typedef {(page: import("./types.js").Page, ...captured: string[]) => void} Open */

/** @type {[pattern: RegExp, tab: string | null, open: Open][]} */
const ROUTES = [
  [/^(?:#\/?)?$/, "#/", clusterPage],
  [/^#\/jobs(?:\?skip=(\d{1,9}))?$/, "#/jobs", jobsPage],
  [/^#\/jobs\/(\w+)$/, "#/jobs", jobPage],
  [/^#\/new$/, "#/new", composePage],
  [/^/, null, (page) => page.show(empty("There is no such page."))],
];

const main = document.querySelector("main");
let visit = new AbortController();

function route() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const [pattern, tab, open] = ROUTES.find(([pattern]) => pattern.test(location.hash));
  for (const link of document.querySelectorAll("nav a")) {
    if (link.getAttribute("href") === tab) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }

  const root = document.createElement("div");
  root.className = "stack";
  main.replaceChildren(root);
  document.title = "mr-node";
  const show = (...content) => void (signal.aborted || render(root, content));
  const entitle = (title) => void (signal.aborted || (document.title = `${title} · mr-node`));
  show(h("p", { class: "empty", key: "loading" }, "Asking the node…"));
  open({ show, entitle, signal }, ...pattern.exec(location.hash).slice(1));
}

function nameNode() {
  request("/api/cluster").then(
    ({ node }) => (document.getElementById("serving").textContent = `on ${node}`),
    () => setTimeout(nameNode, 5000),
  );
}

addEventListener("hashchange", () => {
  // Before the page opens, which may move the focus on.
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  route();
});
route();
nameNode();
