// The attempts of one connection: a worker for each ticket, with frames passed both ways unparsed.

/**
 * @typedef {object} Attempt
 * @property {string} task
 * @property {string} job
 * @property {number} records How many it has read so far: lines, rows or values.
 * @property {import("./sandbox.js").Runner} runner
 */

/** @typedef {{tasks: number, records: number}} Totals What the tab has finished since it was opened. */

export class Attempts {
  /** @type {Map<string, Attempt>} */
  #running = new Map();
  #sandbox;
  #totals;
  #send;

  /**
   * @param {import("./sandbox.js").Sandbox} sandbox
   * @param {Totals} totals
   * @param {(ticket: string, json: string) => void} send
   */
  constructor(sandbox, totals, send) {
    this.#sandbox = sandbox;
    this.#totals = totals;
    this.#send = send;
  }

  get running() {
    return [...this.#running.values()];
  }

  /**
   * @param {string} ticket
   * @param {string} json
   */
  receive(ticket, json) {
    const kind = /^\{\s*"(\w+)"/.exec(json)?.[1];
    if (kind === "end") return this.#end(ticket, JSON.parse(json).end);
    if (kind === "load") this.#begin(ticket, JSON.parse(json).load);
    this.#running.get(ticket)?.runner.port.postMessage(json);
  }

  #begin(ticket, { task, name }) {
    const attempt = { task, job: name, records: 0, runner: this.#sandbox.take() };
    this.#running.set(ticket, attempt);
    // The ticket is added here, out of the job's reach, so that it can speak for no other attempt.
    attempt.runner.port.onmessage = ({ data: { reply, records, isBroken } }) => {
      if (isBroken) this.#send(ticket, JSON.stringify({ error: "the browser could not start a worker" }));
      if (typeof reply === "string") this.#send(ticket, reply);
      if (Number.isSafeInteger(records)) attempt.records += records;
    };
  }

  #end(ticket, hasSucceeded) {
    const attempt = this.#running.get(ticket);
    if (!attempt) return;
    this.#running.delete(ticket);
    attempt.runner.end();
    if (!hasSucceeded) return;
    this.#totals.tasks += 1;
    this.#totals.records += attempt.records;
  }
}
