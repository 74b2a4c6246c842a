// Keeps the tab connected from when it is opened until it is stopped or its link is void.

import { Connection } from "./connection.js";
import { workUrl } from "./device.js";
import { onToggle, show } from "./view.js";

/** Milliseconds before each try in a row to reach the node. The last one repeats. */
const DELAYS = [250, 1000, 2000, 4000];
/** Milliseconds that the node has to answer whether the link is good. */
const ASK_TIME = 5000;

/** @type {import("./view.js").State} */
const state = { phase: "connecting", totals: { tasks: 0, records: 0 } };
let failures = 0;
let retry;

/** @param {Partial<import("./view.js").State>} [changes] */
function update(changes) {
  show(Object.assign(state, changes));
}

function connect() {
  const connection = new Connection(workUrl(), state.totals, {
    changed() {
      failures = 0;
      update({ phase: "connected", fault: undefined });
    },
    lost: tryLater,
  });
  update({ connection });
}

/** @param {string} [fault] */
function tryLater(fault) {
  clearTimeout(retry);
  retry = setTimeout(reconnect, DELAYS[Math.min(failures++, DELAYS.length - 1)]);
  update({ phase: "lost", connection: undefined, fault });
}

function isWaiting() {
  return !state.connection && (state.phase === "lost" || state.phase === "connecting");
}

/** A WebSocket does not say why it was refused, so the page's own address is asked first. */
async function reconnect() {
  if (!isWaiting()) return;
  const options = { cache: "no-store", signal: AbortSignal.timeout(ASK_TIME) };
  const response = await fetch(location.href, options).catch(() => undefined);
  if (!isWaiting()) return;
  if (response?.status === 401) update({ phase: "void" });
  else if (response?.ok) connect();
  else tryLater();
}

function wake() {
  state.connection?.checkSilence();
  reconnect();
}

onToggle(() => {
  state.connection?.close();
  update({ phase: state.phase === "stopped" ? "connecting" : "stopped", connection: undefined });
  reconnect();
});
document.addEventListener("visibilitychange", wake);
addEventListener("online", wake);
connect();
