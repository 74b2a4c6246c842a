// Keys and values to and from their form on the wire. It refuses what `emit` refuses on a node, in the same words.

/** How deeply values may nest, which also stops one that holds itself. */
const DEPTH = 64;
/** The most characters that a number, or the punctuation around a part, takes as JSON. */
const PART = 26;
/** With the `u` flag, only a surrogate that has no partner matches. */
const HALF = /\p{Surrogate}/u;

/** @typedef {string | number | boolean | null | Wire[]} Wire */

/** Why a pair is not taken. */
export class Refusal extends Error {}

export const TOO_LARGE =
  "the job emitted more than a browser can send: 16 MiB in one pair, or 256 MiB for one batch of records; " +
  "run it without --browsers";

/** What a node would take, but a tab cannot send. */
export class TooLarge extends Error {
  message = TOO_LARGE;
}

/** @param {string} text */
export function wellFormed(text) {
  return text.replace(/\p{Surrogate}/gu, "\uFFFD");
}

function describe(value) {
  if (typeof value === "string") return "a string";
  if (typeof value === "bigint") return "a BigInt";
  if (typeof value === "symbol") return "a symbol";
  return Object(value) === value ? `an object (${value.constructor?.name ?? ""})` : String(value);
}

function isPlain(object) {
  const prototype = Object.getPrototypeOf(object);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** Copies one pair at a time. */
export class Encoder {
  /** About how many characters the pair takes as JSON, escapes aside. */
  size = 0;
  #parts = 0;
  #limit;

  /** @param {number} limit The most parts in a pair, since one array can appear in it any number of times. */
  constructor(limit) {
    this.#limit = limit;
  }

  /** Begins a pair. @returns {Wire} */
  key(key) {
    this.size = this.#parts = 0;
    return this.#copy(key, true, 0);
  }

  /** @returns {Wire} */
  value(value) {
    return value === undefined ? [] : this.#copy(value, false, 0);
  }

  /** A value for "sum", "min" or "max". @returns {Wire} */
  number(value) {
    if (typeof value === "number") return this.#copy(value, false, 0);
    throw new Refusal(`"sum", "min" and "max" take numbers, and emit was given ${describe(value)}`);
  }

  #copy(value, isKey, depth) {
    if (depth > DEPTH) {
      throw new Refusal(`emit was given something that holds itself, or nests more than ${DEPTH} deep`);
    }
    if (++this.#parts > this.#limit) throw new TooLarge();
    if (typeof value === "string") {
      this.size += value.length + 3;
      if (!HALF.test(value)) return value;
      throw new Refusal(
        "emit was given a string with half of a character in it, as `slice` can make; use `toWellFormed()`",
      );
    }
    this.size += PART;
    if (typeof value !== "number") return this.#copyOther(value, isKey, depth);
    if (Number.isFinite(value)) return value;
    if (Number.isNaN(value)) throw new Refusal("emit was given NaN, which is not a number");
    return ["f", Math.sign(value)];
  }

  #copyOther(value, isKey, depth) {
    if (typeof value === "boolean" || (value === null && !isKey)) return value;
    if (typeof value === "bigint") return ["n", this.#copy(String(value), isKey, depth)];
    if (Array.isArray(value)) {
      const list = ["l"];
      for (let index = 0; index < value.length; index++) list.push(this.#copy(value[index], isKey, depth + 1));
      return list;
    }
    if (isKey) {
      throw new Refusal(
        `emit was given ${describe(value)} in a key, which takes strings, numbers, BigInts, booleans and arrays`,
      );
    }
    if (typeof value !== "object" || !isPlain(value)) {
      throw new Refusal(
        `emit was given ${describe(value)} in a value, which takes what keys do, null and plain objects`,
      );
    }
    const record = ["o"];
    for (const name of Object.keys(value)) {
      record.push(this.#copy(name, false, depth), this.#copy(value[name], false, depth + 1));
    }
    return record;
  }
}

/** Gives an object a field. `__proto__` is a name like any other. */
export function setField(object, name, value) {
  if (name !== "__proto__") object[name] = value;
  else Object.defineProperty(object, name, { value, writable: true, enumerable: true, configurable: true });
}

/** @param {Wire} wire */
export function decode(wire) {
  if (!Array.isArray(wire)) return wire;
  if (wire.length === 0) return undefined;
  if (wire[0] === "l") return wire.slice(1).map(decode);
  if (wire[0] === "n") return BigInt(wire[1]);
  if (wire[0] === "f") return wire[1] * Infinity;
  const object = {};
  for (let index = 1; index < wire.length; index += 2) setField(object, wire[index], decode(wire[index + 1]));
  return object;
}
