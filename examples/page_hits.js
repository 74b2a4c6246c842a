// Counts the successful requests for each page, in web logs of the Common Log Format.
// top_pages.js ranks its result.
//
//   mr-node submit examples/page_hits.js 'logs/*.gz'

const REQUEST = /"GET ([^ ?"]+)[^"]*" (\d{3}) /;

export function map(lineNumber, line, emit, task) {
  const [, page, status] = REQUEST.exec(line) ?? [];
  if (status === "200") emit(page, 1);
  else task.count("other lines");
}

export const combine = "sum";
