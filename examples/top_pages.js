// Ranks the pages in a result of page_hits.js.
//
//   mr-node run examples/top_pages.js job:last -p top=10

export function map(lineNumber, line, emit) {
  const [page, hits] = line.split("\t");
  emit("all", { page, hits: Number(hits) });
}

function best(pages, task) {
  pages.sort((a, b) => b.hits - a.hits || (a.page < b.page ? -1 : 1));
  return pages.slice(0, Number(task.params.top ?? 10));
}

// Only each map's best pages cross the network.
export function combine(key, pages, emit, task) {
  for (const page of best(pages, task)) emit(key, page);
}

export function reduce(key, pages, emit, task) {
  for (const { page, hits } of best(pages, task)) emit(page, hits);
}
