// Totals the cents for each address, from lines of `address,url,date,cents,country`.
//
//   mr-node run examples/revenue.js visits/

export function map(lineNumber, line, emit) {
  const fields = line.split(",");
  emit(fields[0], Number(fields[3]));
}

export const combine = "sum";
