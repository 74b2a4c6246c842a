// Totals the cents for each country. There are eight, so each has a long stream of values.

export function map(lineNumber, line, emit) {
  const fields = line.split(",");
  emit(fields[4], Number(fields[3]));
}

export const streamValues = true;

export function reduce(country, payments, emit) {
  let total = 0;
  for (const cents of payments) total += cents;
  emit(country, total);
}
