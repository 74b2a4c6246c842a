// One round of PageRank, on lines of `page⇥{"rank":1,"links":["page",…]}`. Its result is the next round's input.
//
//   mr-node submit examples/pagerank.js graph.txt
//   for round in 2 3 4 5; do mr-node submit examples/pagerank.js job:last; done

const DAMPING = 0.85;

export function map(lineNumber, line, emit) {
  const [page, json] = line.split("\t");
  const { rank, links } = JSON.parse(json);
  emit(page, links);
  for (const link of links) emit(link, rank / links.length);
}

// A popular page may have more links to it than fit in memory.
export const streamValues = true;

export function reduce(page, values, emit) {
  let links = [];
  let share = 0;
  for (const value of values) {
    if (Array.isArray(value)) links = value;
    else share += value;
  }
  emit(page, { rank: 1 - DAMPING + DAMPING * share, links });
}
