// Calls a job's hooks on batches, with an `emit` and a task that behave as they do on a node.

import { explain, makeScript, showKey } from "./errors.js";
import { FOLDS, load, makeConsole, makeTask } from "./harness.js";
import { Encoder, Refusal, TOO_LARGE, TooLarge, decode, setField } from "./values.js";

/** The most parts in one pair. Each takes two bytes of a frame at least. */
const PARTS = 8 << 20;
/** The node folds more than a few keys faster, so those are folded here only once a batch has emitted a flood. */
const FEW = 1 << 12;
const FLOOD = 1 << 17;
/** The most keys that are folded here at a time, and the length that they are under. */
const TALLIES = 1 << 18;
const SHORT = 100;

/**
 * @typedef {object} Job
 * @property {string} name
 * @property {string} source
 * @property {Record<string, string>} params
 * @property {Record<string, string | null>} files Side files; null for one that is not text.
 * @property {boolean} skip Whether a record on which a hook throws is passed over.
 */

export class Hooks {
  /** Whether the job has emitted or counted after its hook returned. */
  isLate = false;
  #replies;
  #encoder = new Encoder(PARTS);
  #script;
  #hooks;
  #fold;
  #task;
  #maySkip = false;
  #file = "";
  /** @type {string[]} */
  #columns = [];
  /** @type {"map" | "read" | "reduce" | undefined} */
  #running;
  /** Whether `undefined` has reached the job as a value, so that it may pass that on. */
  #hasSeenNothing = false;
  /** A node would have taken it, so the job may neither catch this nor have it skipped. */
  #isTooLarge = false;
  #records = 0;
  /** Small whole numbers by string key, folded here since that is exact, and far less to send. */
  #tallies = new Map();
  #emits = 0;

  /** @param {import("./replies.js").Replies} replies */
  constructor(replies) {
    this.#replies = replies;
  }

  /** @param {Job} job */
  async load({ name, source, params, files, skip }) {
    const host = {
      params,
      log: (line) => this.#bounded(() => this.#replies.log(line)),
      count: (name, n) => {
        this.isLate ||= !this.#running;
        this.#bounded(() => this.#replies.count(name, n));
      },
      sideFile(name) {
        if (!Object.hasOwn(files, name)) {
          throw new Error(`the job needs a side file: add --file with the path of ${name}`);
        }
        if (files[name] === null) throw new Error(`the side file ${name} is not text; save it as UTF-8`);
        return files[name];
      },
    };
    [this.#script, this.#task, this.#maySkip] = [makeScript(name, source), makeTask(host), skip];
    globalThis.console = makeConsole(host);
    try {
      this.#hooks = load(await import(this.#script.url));
      this.#fold = FOLDS.get(this.#hooks.fold);
    } catch (thrown) {
      throw new Error(`${name}: ${explain(thrown, this.#script)}`);
    }
  }

  /** Runs a batch, and gives the number of records in it. What it throws fails the attempt, and says where. */
  run({ map, reduce }) {
    this.#records = this.#emits = 0;
    for (const unit of map ?? []) this.#mapUnit(unit);
    for (const [key, values] of reduce ?? []) this.#reduce(key, values);
    return this.#records;
  }

  #mapUnit({ file, columns, first, text, number, fields, whole, last }) {
    if (last) {
      this.#sendTallies();
    } else if (file !== undefined) {
      [this.#file, this.#task.file, this.#columns] = [file, file, columns];
    } else if (text !== undefined) {
      const lines = text.split("\n");
      for (let index = 0; index < lines.length - 1; index++) this.#map(first + index, lines[index], ":", first + index);
    } else if (fields !== undefined) {
      const row = {};
      this.#columns.forEach((name, index) => setField(row, name, fields[index]));
      this.#map(number, row, ":", number);
    } else {
      let pairs = [];
      this.#record("read", () => void (pairs = this.#hooks.read(this.#file, whole, this.#task)), "", "");
      pairs.forEach(([key, value], index) => this.#map(key, value, ", record ", index + 1));
    }
  }

  #map(key, value, separator, number) {
    const { map } = this.#hooks;
    this.#records += 1;
    this.#record("map", () => map(key, value, this.#emit, this.#task), separator, number);
  }

  /** Runs a hook on one record, whose place is the file's name, `separator` and `number`. */
  #record(name, call, separator, number) {
    if (this.#maySkip) this.#replies.hold();
    const fault = this.#call(name, call);
    if (fault === undefined) return this.#maySkip && this.#replies.keep();
    const message = `${this.#file}${separator}${number}: ${fault}`;
    if (!this.#maySkip || this.#isTooLarge) throw new Error(message);
    this.#replies.skip(message);
  }

  #reduce(key, wires) {
    const [{ reduce }, values] = [this.#hooks, wires.map(decode)];
    this.#records += values.length;
    this.#hasSeenNothing ||= values.includes(undefined);
    const fault = this.#call("reduce", () => reduce(decode(key), values, this.#emit, this.#task));
    if (fault !== undefined) throw new Error(`reduce of the key ${showKey(decode(key))}: ${fault}`);
  }

  /** @returns {string | undefined} What went wrong. */
  #call(name, call) {
    let fault;
    this.#running = name;
    try {
      if (call() instanceof Promise) fault = `\`${name}\` returned a promise; it must not be async`;
    } catch (thrown) {
      fault = explain(thrown, this.#script);
    }
    this.#running = undefined;
    return this.#isTooLarge ? TOO_LARGE : fault;
  }

  #emit = (...pair) => {
    try {
      this.#take(pair[0], pair[1], pair.length);
    } catch (error) {
      this.#isTooLarge ||= error instanceof TooLarge;
      // Made anew, because a stack from deep within a value would not reach the job's frames.
      throw error instanceof Refusal ? new Error(error.message) : error;
    }
  };

  #take(key, value, count) {
    if (this.#running !== "map" && this.#running !== "reduce") {
      this.isLate ||= !this.#running;
      throw new Refusal("emit works only within the hook that it was given to");
    }
    if (count > 2) throw new Refusal("emit takes a key and one value; put several values in an array");
    if (count === 2 && value === undefined && !this.#hasSeenNothing) {
      throw new Refusal("emit was given undefined as a value; for none, leave it out");
    }
    const encoder = this.#encoder;
    const folds = this.#running === "map" && this.#hooks.fold;
    const pays = ++this.#emits > FLOOD || this.#tallies.size < FEW;
    if (folds && pays && !this.#maySkip && typeof key === "string" && key.length < SHORT) {
      if (Number.isInteger(value) && Math.abs(value) < 2 ** 31) return this.#tally(key, value);
    }
    this.#replies.pair(encoder.key(key), folds ? encoder.number(value) : encoder.value(value), encoder.size);
  }

  #tally(key, value) {
    const tally = this.#tallies.get(key);
    if (tally) return void (tally.value = this.#fold(tally.value, value));
    if (this.#tallies.size === TALLIES) this.#sendTallies();
    this.#tallies.set(this.#encoder.key(key), { value, size: this.#encoder.size + 26 });
  }

  #sendTallies() {
    for (const [key, { value, size }] of this.#tallies) this.#replies.pair(key, value, size);
    this.#tallies.clear();
  }

  #bounded(note) {
    try {
      note();
    } catch (error) {
      this.#isTooLarge ||= error instanceof TooLarge;
      throw error;
    }
  }
}
