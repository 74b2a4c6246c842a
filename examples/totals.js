// Adds up the `key⇥number` lines of earlier results.
//
//   mr-node run examples/totals.js job:ID job:ID job:ID

export function map(lineNumber, line, emit) {
  const [key, number] = line.split("\t");
  emit(key, Number(number));
}

export const combine = "sum";
