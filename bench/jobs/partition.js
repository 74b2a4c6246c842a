// Totals the cents for each address, in the part that its second number picks.

export function map(lineNumber, line, emit) {
  const fields = line.split(",");
  emit(fields[0], Number(fields[3]));
}

export const combine = "sum";

export function partition(address, reducers) {
  return Number(address.split(".")[1]) % reducers;
}
