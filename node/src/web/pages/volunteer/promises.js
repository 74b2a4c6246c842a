// Notices work that a job leaves to promises. A node never runs such work and fails the task, so a tab must too.

/** Milliseconds to wait for a browser that does not report rejections. */
const REPORT_TIME = 200;

export const LEFT_WORK = "the job left work to a promise, which never runs; its hooks must not be async";

const { setTimeout, clearTimeout, queueMicrotask } = globalThis;
const MARK = Symbol("mark");
let reachMark;
/** @type {string | undefined} */
let fault;

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason === MARK) return reachMark();
  fault = `${String(event.reason)}, in an async function; a job's code must not be async`;
});

/** From now on, putting work off is a fault. A module's top level may still do so, so this comes after it. */
export function watchPromises() {
  const watched = (original) =>
    function (...given) {
      fault ??= LEFT_WORK;
      return original.apply(this, given);
    };
  Promise.prototype.then = watched(Promise.prototype.then);
  globalThis.queueMicrotask = watched(queueMicrotask);
}

/**
 * What the job has done wrong with promises, if anything. Rejections are reported late but in order, so all of the
 * job's are in once one of our own is.
 * @returns {Promise<string | undefined>}
 */
export async function promiseFault() {
  let timer;
  await new Promise((resolve) => {
    reachMark = resolve;
    timer = setTimeout(() => resolve(), REPORT_TIME);
    Promise.reject(MARK);
  });
  clearTimeout(timer);
  return fault;
}
