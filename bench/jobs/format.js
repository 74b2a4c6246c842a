// Prints a line for each visit, so `format` runs as often as `map`.

export function map(lineNumber, line, emit) {
  const fields = line.split(",");
  emit(fields[0], Number(fields[3]));
}

export function format(address, cents) {
  return `${address} paid ${cents}`;
}
