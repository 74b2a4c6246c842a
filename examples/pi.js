// Estimates pi by throwing darts at a quarter circle. Each line of input is the seed for one batch.
//
//   seq 100 | mr-node run examples/pi.js - --split-lines 1 -p darts=1000000

// Park and Miller's generator, so that a task that runs twice gives the same answer.
function generator(seed) {
  return () => (seed = (seed * 48271) % 2147483647) / 2147483647;
}

export function map(lineNumber, line, emit, task) {
  const random = generator(Number(line) * 1000003);
  const darts = Number(task.params.darts ?? 100000);
  let hits = 0;
  for (let dart = 0; dart < darts; dart++) if (random() ** 2 + random() ** 2 < 1) hits++;
  emit("pi", { hits, darts });
}

export function reduce(key, batches, emit) {
  const total = (name) => batches.reduce((sum, batch) => sum + batch[name], 0);
  emit(key, (4 * total("hits")) / total("darts"));
}
