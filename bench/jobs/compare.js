// Totals the cents for each address, in descending order of address.

export function map(lineNumber, line, emit) {
  const fields = line.split(",");
  emit(fields[0], Number(fields[3]));
}

export const combine = "sum";

export function compare(a, b) {
  return a < b ? 1 : a > b ? -1 : 0;
}
