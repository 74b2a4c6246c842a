// Numbers, sizes and times as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
/** @type {[number, string][]} */
const UNITS = [
  [86_400_000, "d"],
  [3_600_000, "h"],
  [60_000, "min"],
  [1000, "s"],
];

/** @param {number} n */
export const count = (n) => WHOLE.format(n);

/** @param {number} n */
export const rough = (n) => (n < 100 ? ROUGH : WHOLE).format(n);

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} at Milliseconds since the epoch. */
export const clock = (at) => CLOCK.format(at);

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((total, n) => total + n, 0);

/** @param {number} part @param {number} whole @returns {string} A CSS length. */
export const percent = (part, whole) => `${(100 * Math.min(1, Math.max(0, part / whole || 0))).toFixed(2)}%`;

/** @param {number} n */
export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, n)) / 10));
  return `${rough(n / 1024 ** power)} ${units[power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 60_000) return `${Number((ms / 1000).toFixed(1))} s`;
  const largest = UNITS.findIndex(([size]) => size <= ms);
  const [[size, unit], [smallSize, smallUnit]] = UNITS.slice(largest);
  const rest = Math.floor((ms % size) / smallSize);
  return `${Math.floor(ms / size)} ${unit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
}

/** @param {number} at @param {number} now By the node's clock, which the browser's may not match. */
export function ago(at, now) {
  if (now - at < 5000) return "just now";
  const [size, unit] = UNITS.find(([size]) => size <= now - at);
  return `${Math.floor((now - at) / size)} ${unit} ago`;
}

/** @param {{start: number, end: number | null}} span A job or an attempt. @param {number} now */
export const elapsed = ({ start, end }, now) => Math.max(0, (end ?? now) - start);
