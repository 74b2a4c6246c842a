// Counts words, with a function to combine them.

export function map(lineNumber, line, emit) {
  for (const word of line.split(" ")) if (word) emit(word, 1);
}

export function combine(word, counts, emit) {
  let total = 0;
  for (const count of counts) total += count;
  emit(word, total);
}
