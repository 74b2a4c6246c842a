// Totals the cents for each address, from files that the job takes apart itself.

export function read(path, text, emit) {
  for (const line of text.split("\n")) {
    const fields = line.split(",");
    if (line) emit(fields[0], Number(fields[3]));
  }
}

export function map(address, cents, emit) {
  emit(address, cents);
}

export const combine = "sum";
