// Gathers what a batch emits, counts, logs and skips into frames that the node will take.

import { TooLarge, wellFormed } from "./values.js";

/** Characters after which a frame is sent. Even if each is escaped, it stays under the limit. */
const FLUSH = 1 << 20;
/** Bytes in one pair as JSON: the node's limit on a frame, less room for the rest of it. */
const PAIR = (16 << 20) - 1024;
/** Characters in all replies to a batch. The node would refuse more, so they need not pile up here. */
const BATCH = 256 << 20;
/** The most characters in a message, a log line or a counter's name. */
const TEXT = 1 << 16;
/** Milliseconds for which a log line waits for others. */
const LOG_TIME = 500;
/** Counters are 64 bits wide. */
const MOST = 2n ** 63n - 1n;

const { stringify } = JSON;
const { now } = Date;
const utf8 = new TextEncoder();

const tidy = (text) => wellFormed(text.length > TEXT ? `${text.slice(0, TEXT)}…` : text);
const clamp = (count) => (count > MOST ? MOST : count < -MOST ? -MOST : count);

export class Replies {
  #post;
  /** Keys and values in turn. */
  #pairs = [];
  #size = 0;
  /** Where in `#pairs` each full frame ends. There are some only while a record is held. */
  #cuts = [];
  /** @type {{length: number, size: number, counts: [string, number][]} | undefined} */
  #held;
  /** @type {Map<string, bigint>} */
  #counts = new Map();
  #skipped = [];
  #log = "";
  #logged = 0;
  /** Characters waiting in counts, skips and the log. */
  #noted = 0;
  #sent = 0;

  /** @param {(message: {reply: string, records?: number}) => void} post */
  constructor(post) {
    this.#post = post;
  }

  /** Takes a pair in its wire form, of about `size` characters. */
  pair(key, value, size) {
    if (size > FLUSH) {
      if (size > BATCH || utf8.encode(stringify([key, value])).length > PAIR) throw new TooLarge();
      this.#cut();
    }
    this.#pairs.push(key, value);
    if ((this.#size += size) > FLUSH) this.#cut();
  }

  count(name, n) {
    if (this.#held) return void this.#held.counts.push([name, n]);
    const count = this.#counts.get(name);
    this.#counts.set(name, (count ?? 0n) + BigInt(n));
    if (count === undefined) this.#note(name);
  }

  /** A line goes at once unless others just went, since a job that hangs must not take its last words with it. */
  log(line) {
    this.#log += `${tidy(line)}\n`;
    this.#note(line);
    if (now() - this.#logged < LOG_TIME) return;
    this.#logged = now();
    this.#sendNotes();
  }

  /** Holds back a record's pairs and counts until `keep` or `skip`. */
  hold() {
    this.#held = { length: this.#pairs.length, size: this.#size, counts: [] };
  }

  keep() {
    const { counts } = this.#held;
    this.#held = undefined;
    for (const [name, n] of counts) this.count(name, n);
    if (this.#cuts.length) this.#sendFull();
  }

  /** @param {string} message */
  skip(message) {
    [this.#pairs.length, this.#size] = [this.#held.length, this.#held.size];
    [this.#held, this.#cuts] = [undefined, []];
    this.#skipped.push(tidy(message));
    this.#note(message);
  }

  /** Ends a batch of so many records. */
  finish(records) {
    this.#post({ reply: `{"pairs":${stringify(this.#pairs)},${this.#takeNotes()},"done":true}`, records });
    this.#pairs = [];
    this.#size = this.#sent = 0;
  }

  /** @param {string} message */
  fail(message) {
    this.#post({ reply: `{"error":${stringify(tidy(message))},"log":${stringify(this.#log)}}` });
  }

  #cut() {
    this.#cuts.push(this.#pairs.length);
    this.#size = 0;
    if (!this.#held) this.#sendFull();
    else if (this.#cuts.length * FLUSH > BATCH) throw new TooLarge();
  }

  #sendFull() {
    let start = 0;
    for (const end of this.#cuts.splice(0)) {
      this.#send(`{"pairs":${stringify(this.#pairs.slice(start, end))}}`);
      start = end;
    }
    this.#pairs = this.#pairs.slice(start);
  }

  #note(text) {
    if ((this.#noted += text.length + 32) > FLUSH) this.#sendNotes();
  }

  #sendNotes() {
    this.#send(`{"pairs":[],${this.#takeNotes()}}`);
  }

  #takeNotes() {
    const counts = [...this.#counts].map(([name, count]) => `${stringify(tidy(name))}:${clamp(count)}`);
    const notes = `"counts":{${counts.join()}},"log":${stringify(this.#log)},"skipped":${stringify(this.#skipped)}`;
    [this.#counts, this.#log, this.#skipped, this.#noted] = [new Map(), "", [], 0];
    return notes;
  }

  #send(reply) {
    if ((this.#sent += reply.length) > BATCH) throw new TooLarge();
    this.#post({ reply });
  }
}
