// Turns a job's module into checked hooks. It uses nothing but the language, so QuickJS and a browser can
// both run it. The host gives it:
//
//   params                 the job's parameters, by name
//   sideFile(name)         a side file's text
//   count(name, n)         adds to a counter
//   log(line)              adds to the task's log

const HOOKS = ["map", "reduce", "combine", "partition", "compare", "read", "format"];

export const FOLDS = new Map([
  ["sum", (a, b) => a + b],
  ["min", (a, b) => (b < a ? b : a)],
  ["max", (a, b) => (b > a ? b : a)],
]);

function show(value) {
  if (typeof value !== "object" || value === null || value instanceof Error) return String(value);
  const spell = (_, part) =>
    typeof part === "bigint" ? `${part}n` : part instanceof Map || part instanceof Set ? [...part] : part;
  try {
    return JSON.stringify(value, spell);
  } catch {
    return Object.prototype.toString.call(value);
  }
}

/** What `console` is to a job. It must be in place before the job's module runs. */
export function makeConsole(host) {
  const log = (...values) => host.log(values.map(show).join(" "));
  return { log, info: log, warn: log, error: log, debug: log };
}

/** The last argument of `map`, `reduce`, `combine` and `read`. The host sets `file`. */
export function makeTask(host) {
  const sideFiles = new Map();
  return {
    file: undefined,
    params: Object.freeze(Object.assign(Object.create(null), host.params)),
    sideFile(name) {
      if (!sideFiles.has(name)) sideFiles.set(name, host.sideFile(String(name)));
      return sideFiles.get(name);
    },
    count(name, n = 1) {
      if (!Number.isSafeInteger(n)) throw new TypeError(`task.count adds whole numbers, not ${show(n)}`);
      host.count(String(name), n);
    },
  };
}

function check(job) {
  if (job.map === undefined) {
    throw new TypeError("the job has no `map`; write `export function map(lineNumber, line, emit) { … }`");
  }
  for (const name of HOOKS.filter((name) => job[name] !== undefined)) {
    const takesWords = name === "reduce" || name === "combine";
    if (takesWords && FOLDS.has(job[name])) continue;
    if (typeof job[name] !== "function") {
      throw new TypeError(`\`${name}\` must be a function${takesWords ? ', "sum", "min" or "max"' : ""}`);
    }
    if (Object.getPrototypeOf(job[name]) !== Function.prototype) {
      throw new TypeError(`\`${name}\` must be a plain function, not async or a generator`);
    }
  }
}

function folding(fold) {
  return (key, values, emit) => {
    let result;
    for (const value of values) {
      if (typeof value !== "number") throw new TypeError(`"sum", "min" and "max" take numbers, not ${show(value)}`);
      result = result === undefined ? value : fold(result, value);
    }
    emit(key, result);
  };
}

/**
 * The job's hooks. `fold` is the word for a combiner that the engine runs. With no `reduce`, values are
 * printed as they leave the combiner; `mapOnly` says that they are not even grouped.
 */
export function load(job) {
  check(job);
  const { map, partition, compare, read, format } = job;
  const combine = job.combine ?? (FOLDS.has(job.reduce) ? job.reduce : undefined);
  const fold = FOLDS.has(combine) ? combine : undefined;
  let reduce = job.reduce ?? combine;
  if (FOLDS.has(reduce)) reduce = reduce === fold ? undefined : folding(FOLDS.get(reduce));
  const mapOnly = [job.reduce, combine, partition, compare].every((hook) => hook === undefined);
  return {
    ...{ map, partition, compare, format, reduce, fold, mapOnly },
    combine: fold ? undefined : combine,
    streamValues: Boolean(job.streamValues),
    read: read && ((path, text, task) => {
      const pairs = [];
      read(path, text, (key, value) => void pairs.push([clone(key), clone(value)]), task);
      return pairs;
    }),
  };
}

/** A pair is copied when it is emitted, so that the job may go on to change it. */
function clone(value) {
  if (Array.isArray(value)) return value.map(clone);
  const isObject = typeof value === "object" && value !== null;
  const isPlain = isObject && [Object.prototype, null].includes(Object.getPrototypeOf(value));
  return isPlain ? Object.fromEntries(Object.entries(value).map(([name, part]) => [name, clone(part)])) : value;
}

/** One key's values as an iterator. `next` gives `[value]`, or nothing at the end. `close` ends it for good. */
export function makeStream(next) {
  let open = true;
  function* values() {
    for (let item; open && (item = next()); ) yield item[0];
    if (!open) throw new TypeError("`values` can be read only while its key is reduced");
  }
  return { values: values(), close: () => void (open = false) };
}
