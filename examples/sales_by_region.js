// Totals the `cents` column of a CSV file by region. The side file regions.json maps each `store` to its region.
//
//   mr-node run examples/sales_by_region.js sales.csv --csv --file regions.json

let regions;

export function map(lineNumber, row, emit, task) {
  regions ??= new Map(Object.entries(JSON.parse(task.sideFile("regions.json"))));
  if (!regions.has(row.store)) task.count("sales in unknown stores");
  emit(regions.get(row.store) ?? "unknown", Number(row.cents));
}

export const combine = "sum";

export function format(region, cents) {
  return `${region}: ${(cents / 100).toFixed(2)}`;
}
