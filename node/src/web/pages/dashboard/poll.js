// Keeps a page live: asks again and again while the tab is visible, and says so while the node does not answer.

import { Refusal, request } from "./api.js";

/** Milliseconds from one answer to the next request. */
const INTERVAL = 500;
/** Milliseconds without an answer before the page admits that it is stale. */
const OVERDUE = 3000;

/**
 * @param {string} path
 * @param {AbortSignal} signal Ends the polling.
 * @param {(answer: any) => number | void} onAnswer May return a longer interval.
 * @param {(refusal: Refusal) => void} [onRefusal] Takes the 400s and 404s, which are about the page and not the node.
 */
export async function poll(path, signal, onAnswer, onRefusal) {
  const banner = document.getElementById("trouble");
  const say = (text) => {
    if (!signal.aborted && banner.textContent !== text) banner.textContent = text;
  };
  signal.addEventListener("abort", () => banner.replaceChildren());

  while (!signal.aborted) {
    const overdue = setTimeout(() => say(banner.textContent || "The node does not answer. Still trying…"), OVERDUE);
    const answer = await request(path).catch((error) => (error instanceof Refusal ? error : new Refusal(0)));
    clearTimeout(overdue);
    if (signal.aborted) return;

    let interval = INTERVAL;
    if (!(answer instanceof Refusal)) {
      say("");
      interval = onAnswer(answer) ?? INTERVAL;
    } else if (onRefusal && [400, 404].includes(answer.status)) {
      say("");
      onRefusal(answer);
    } else {
      say(`${answer.message.replace(/\.?$/, ".")} Still trying…`);
    }
    await new Promise((resolve) => setTimeout(resolve, interval));
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
  }
}
