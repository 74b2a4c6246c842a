// One connection to the node, with the sandbox that works for it. Nothing here waits on a timer to make progress,
// because a background tab's timers are slowed.

import { Attempts } from "./attempts.js";
import { Sandbox } from "./sandbox.js";

/** Milliseconds without a frame after which the node counts as gone. It speaks every second. */
const SILENCE = 10_000;

/** @typedef {{node: string, name: string, slots: number, idle: string | null}} Beat What the node says each second. */

export class Connection {
  /** @type {Beat | undefined} */
  beat;
  #sandbox = new Sandbox();
  /** @type {WebSocket | undefined} */
  #socket;
  #attempts;
  #listener;
  #heard = Infinity;
  #timer;
  #isClosed = false;

  /**
   * @param {URL} url
   * @param {import("./attempts.js").Totals} totals
   * @param {{changed: () => void, lost: (fault?: string) => void}} listener A fault is one of this browser's own.
   */
  constructor(url, totals, listener) {
    this.#listener = listener;
    this.#attempts = new Attempts(this.#sandbox, totals, (ticket, json) => this.#send(ticket, json));
    this.#open(url).catch((error) => this.#lose(error.message));
  }

  get running() {
    return this.#attempts.running;
  }

  /** Gives up on a silent node. Timers stand still while a device sleeps, so this is also for when it wakes. */
  checkSilence() {
    if (Date.now() - this.#heard >= SILENCE) this.#lose();
  }

  close() {
    this.#isClosed = true;
    clearInterval(this.#timer);
    this.#socket?.close();
    this.#sandbox.close();
  }

  async #open(url) {
    await this.#sandbox.open();
    if (this.#isClosed) return this.#sandbox.close();
    this.#socket = new WebSocket(url);
    this.#socket.onmessage = ({ data }) => this.#receive(data);
    this.#socket.onclose = () => this.#lose();
    this.#heard = Date.now();
    this.#timer = setInterval(() => this.checkSilence(), 1000);
  }

  /** @param {string} frame */
  #receive(frame) {
    this.#heard = Date.now();
    const space = frame.indexOf(" ");
    const [ticket, json] = [frame.slice(0, space), frame.slice(space + 1)];
    if (ticket === "0") {
      if (!this.#sandbox.check()) return this.#lose("its workers crashed, most likely for lack of memory");
      this.beat = JSON.parse(json);
      this.#send(ticket, "{}");
    } else {
      this.#attempts.receive(ticket, json);
    }
    this.#listener.changed();
  }

  #send(ticket, json) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(`${ticket} ${json}`);
  }

  #lose(fault) {
    const wasClosed = this.#isClosed;
    this.close();
    if (!wasClosed) this.#listener.lost(fault);
  }
}
