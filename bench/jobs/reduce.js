// Totals the cents for each address. Nothing is combined, so every value reaches `reduce`.

export function map(lineNumber, line, emit) {
  const fields = line.split(",");
  emit(fields[0], Number(fields[3]));
}

export function reduce(address, payments, emit) {
  let total = 0;
  for (const cents of payments) total += cents;
  emit(address, total);
}
