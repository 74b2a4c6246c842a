// Totals the cents for each address, from rows under a header.

export function map(lineNumber, row, emit) {
  emit(row.ip, Number(row.cents));
}

export const combine = "sum";
