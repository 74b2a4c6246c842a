// One attempt, inside the sandbox: loads the job, then answers its batches in order until one fails.

import { confine } from "./confine.js";
import { Hooks } from "./hooks.js";
import { LEFT_WORK, promiseFault, watchPromises } from "./promises.js";
import { Replies } from "./replies.js";

const { parse } = JSON;

/** @param {MessagePort} port To the page. It stays in this function, where the job cannot get at it. */
export async function serve(port) {
  const replies = new Replies((message) => port.postMessage(message));
  const hooks = new Hooks(replies);
  const waiting = [];
  let wake;
  port.onmessage = ({ data }) => {
    waiting.push(data);
    wake?.();
  };
  confine();
  port.postMessage({ isReady: true });
  try {
    for (;;) {
      if (waiting.length === 0) await new Promise((resolve) => (wake = resolve));
      const order = parse(waiting.shift());
      if (order.load) {
        await hooks.load(order.load);
        watchPromises();
        continue;
      }
      const records = hooks.run(order);
      const fault = await promiseFault();
      if (fault || hooks.isLate) return replies.fail(hooks.isLate ? LEFT_WORK : fault);
      replies.finish(records);
    }
  } catch (error) {
    replies.fail(error.message);
  }
}
