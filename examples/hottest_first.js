// A secondary sort: from lines of `station day degrees`, lists each station's days together, hottest first.
//
//   mr-node run examples/hottest_first.js readings.txt --reducers 4 -o ranked

export function map(lineNumber, line, emit) {
  const [station, day, degrees] = line.split(" ");
  emit([station, Number(degrees)], day);
}

// All of a station's keys go to one part.
export function partition([station], reducers) {
  let hash = 0;
  for (const letter of station) hash = (hash * 31 + letter.codePointAt(0)) % reducers;
  return hash;
}

export function compare([stationA, degreesA], [stationB, degreesB]) {
  if (stationA !== stationB) return stationA < stationB ? -1 : 1;
  return degreesB - degreesA;
}

export function reduce([station, degrees], days, emit) {
  emit(station, `${degrees} on ${days.join(", ")}`);
}
