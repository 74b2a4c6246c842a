// The page's side of the sandbox. It hands out workers that have run nothing yet, and keeps one warm.

/** How long a browser may take to start its first worker, in milliseconds. */
const START_TIME = 30_000;
/** Checks in a row, a second apart, that a sandbox may leave unanswered. */
const PATIENCE = 10;

/** @typedef {{port: MessagePort, end: () => void}} Runner A worker in the sandbox. */

/**
 * A module and all that it imports as one URL, since the sandbox can fetch nothing.
 * @param {string} name
 * @returns {Promise<string>}
 */
async function bundle(name) {
  const response = await fetch(new URL(name, import.meta.url));
  if (!response.ok) throw new Error(`the node answered ${response.status} for ${name}`);
  let source = await response.text();
  const imports = [...source.matchAll(/^import .* from "(\.\/([\w.]+))";$/gm)];
  const urls = await Promise.all(imports.map(([, , imported]) => bundle(imported)));
  imports.forEach(([line, path], index) => (source = source.replace(line, line.replace(path, urls[index]))));
  return `data:text/javascript;charset=utf-8,${encodeURIComponent(`${source}\n//# sourceURL=mr-node:${name}`)}`;
}

export class Sandbox {
  #frame = document.createElement("iframe");
  #channel = new MessageChannel();
  #started = 0;
  #unanswered = 0;
  /** @type {Runner} */
  #spare;

  /** Resolves once a worker has started, so that a browser that cannot run tasks never asks for any. */
  async open() {
    const program = await bundle("worker.js");
    this.#channel.port1.onmessage = () => (this.#unanswered = 0);
    this.#frame.setAttribute("sandbox", "allow-scripts");
    Object.assign(this.#frame, { hidden: true, src: new URL("sandbox.html", import.meta.url) });
    this.#frame.onload = () => this.#frame.contentWindow.postMessage(program, "*", [this.#channel.port2]);
    document.body.append(this.#frame);
    this.#spare = this.#start();
    await new Promise((resolve, reject) => {
      const fail = () => reject(new Error("a worker did not start; the browser may be too old"));
      this.#spare.port.onmessage = ({ data }) => (data.isBroken ? fail() : resolve());
      setTimeout(fail, START_TIME);
    });
  }

  /** @returns {Runner} */
  take() {
    const runner = this.#spare;
    this.#spare = this.#start();
    return runner;
  }

  /** Whether it still answers. A job that runs out of memory can crash it and leave the page standing. */
  check() {
    this.#channel.port1.postMessage({});
    return this.#unanswered++ < PATIENCE;
  }

  /** Ends all of its workers. */
  close() {
    this.#frame.remove();
    this.#channel.port1.close();
  }

  /** @returns {Runner} */
  #start() {
    const id = ++this.#started;
    const { port1: port, port2 } = new MessageChannel();
    this.#channel.port1.postMessage({ start: id }, [port2]);
    const end = () => {
      port.close();
      this.#channel.port1.postMessage({ end: id });
    };
    return { port, end };
  }
}
