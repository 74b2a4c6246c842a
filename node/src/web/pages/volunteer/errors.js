// Tells a job's exceptions as a node does, whatever form this browser gives its stacks.

/** The most frames of a stack that an error shows. */
const FRAMES = 5;
/** The most characters of a key that an error shows. */
const KEY = 200;

/**
 * @typedef {object} Script The job's module.
 * @property {string} name What the user calls it.
 * @property {string} label What most browsers call it in a stack.
 * @property {string} url What the others do.
 */

/**
 * @param {string} name
 * @param {string} source
 * @returns {Script}
 */
export function makeScript(name, source) {
  const label = encodeURIComponent(name).replaceAll("'", "%27");
  const url = `data:text/javascript;charset=utf-8,${encodeURIComponent(`${source}\n//# sourceURL=${label}`)}`;
  return { name, label, url };
}

/** The job's own frames, from lines like `at Module.map (URL:3:9)`, `at URL:3:9` and `map@URL:3:9`. */
function frames(stack, { name, label, url }) {
  return stack.split("\n").flatMap((line) => {
    const frame = /^(?:\s+at (?:(.*?) \()?|(.*?)@)(\S+):(\d+:\d+)\)?$/.exec(line.replace(url, label));
    if (frame?.[3] !== label) return [];
    const caller = (frame[1] ?? frame[2])?.replace(/^(new |async )|^\w+\.| \[as .*/g, "") || "<anonymous>";
    return [`at ${caller} (${name}:${frame[4]})`];
  });
}

/**
 * @param {unknown} thrown
 * @param {Script} script
 */
export function explain(thrown, script) {
  try {
    if (!(thrown instanceof Error)) return Object(thrown) === thrown ? String(JSON.stringify(thrown)) : String(thrown);
    const text = String(thrown).replace(/data:text\/javascript;charset=utf-8,\S+/g, () => script.name);
    return [text, ...frames(String(thrown.stack), script).slice(0, FRAMES)].join(", ");
  } catch {
    return "the job threw something that cannot be shown";
  }
}

/** A key as the output would print it, cut short. */
export function showKey(key) {
  const json = (part) => {
    if (Array.isArray(part)) return `[${part.map(json).join()}]`;
    return typeof part === "string" ? JSON.stringify(part) : String(part);
  };
  const text = typeof key === "string" && !/[\t\n\r]/.test(key) ? key : json(key);
  return [...text.slice(0, 2 * KEY)].slice(0, KEY).join("");
}
