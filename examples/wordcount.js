// Counts the words between spaces.
//
//   mr-node run examples/wordcount.js books/

export function map(lineNumber, line, emit) {
  for (const word of line.split(" ")) if (word) emit(word, 1);
}

export const combine = "sum";
