// Shows the tab's state. All that comes from the node or a job is set as text.

/**
 * @typedef {object} State
 * @property {"connecting" | "connected" | "lost" | "stopped" | "void"} phase
 * @property {import("./attempts.js").Totals} totals
 * @property {import("./connection.js").Connection} [connection]
 * @property {string} [fault] What went wrong in this browser, if that is why the connection was lost.
 */

/** Milliseconds for which the gap between two tasks still shows as work, so that the headline does not flicker. */
const GAP = 700;

const element = (id) => document.getElementById(id);
const number = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
let lastBusy = -Infinity;
let isDue = false;

/** Leaves unchanged text alone, so that a screen reader does not repeat it. */
function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/**
 * @param {State} state
 * @returns {[mood: string, headline: string, detail: string]}
 */
function describe({ phase, connection, fault }) {
  if (phase === "connecting") return ["connecting", "Connecting", "Asking the node for work."];
  if (phase === "stopped") return ["stopped", "Stopped", "This tab takes no work until you resume."];
  if (phase === "void") return ["void", "Link expired", "Sharing has ended. Ask for a new link to help again."];
  if (phase === "lost") {
    const why = fault ? `This tab could not work: ${fault}.` : "The node is out of reach, or has stopped sharing.";
    return ["lost", "Reconnecting", `${why} It will keep trying.`];
  }
  if (connection.running.length) lastBusy = performance.now();
  if (performance.now() - lastBusy < GAP) return ["working", "Working", "Keep this tab open to go on helping."];
  const reason = connection.beat?.idle ?? "waiting for the next task";
  return ["idle", "Ready", `${reason[0].toUpperCase()}${reason.slice(1)}.`];
}

/** @param {import("./connection.js").Connection} [connection] */
function drawSlots(connection) {
  const [list, running] = [element("slots"), connection?.running ?? []];
  const count = Math.max(connection?.beat?.slots ?? 0, running.length);
  while (list.children.length > count) list.lastElementChild.remove();
  while (list.children.length < count) list.append(element("slot").content.firstElementChild.cloneNode(true));
  [...list.children].forEach((row, index) => {
    const attempt = running[index];
    row.classList.toggle("is-busy", Boolean(attempt));
    setText(row.children[0], attempt ? `${attempt.task} of ${attempt.job}` : "Free");
    setText(row.children[1], attempt?.records ? `${compact.format(attempt.records)} records` : "");
  });
  element("work").hidden = count === 0;
}

/** @param {State} state */
function draw(state) {
  const [mood, headline, detail] = describe(state);
  const beat = state.connection?.beat;
  document.body.dataset.state = mood;
  document.title = `${headline} · mr-node`;
  setText(element("headline"), headline);
  setText(element("detail"), detail);
  setText(element("identity"), beat ? `${beat.name}, helping ${beat.node}` : "");
  setText(element("tasks"), number.format(state.totals.tasks));
  setText(element("records"), (state.totals.records < 1e6 ? number : compact).format(state.totals.records));
  setText(element("toggle"), mood === "stopped" ? "Resume" : "Stop");
  element("toggle").hidden = mood === "void";
  drawSlots(state.connection);
}

/**
 * Draws it soon, once for any number of calls.
 * @param {State} state
 */
export function show(state) {
  if (isDue) return;
  isDue = true;
  setTimeout(() => {
    isDue = false;
    draw(state);
  }, 50);
}

/** @param {() => void} toggle Called when Stop or Resume is pressed. */
export function onToggle(toggle) {
  element("toggle").addEventListener("click", toggle);
}
