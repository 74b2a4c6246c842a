#!/usr/bin/env bash
# Two outside clients agree with `mr-node streaming`. Usage: .ci/clients.sh PROGRAM PYTHON_BIN, where that
# folder's Python has madoop and mrjob.
set -euo pipefail
program=$(realpath "$1")
PATH=$(realpath "$2"):$PATH
lab=$(mktemp -d)
trap 'rm -rf "$lab"' EXIT
cd "$lab"

madoop --example >/dev/null
flags=(-input example/input -mapper example/map.py -reducer example/reduce.py)
madoop "${flags[@]}" -output theirs
"$program" streaming "${flags[@]}" -output ours -numReduceTasks 4 --local
# Its reducer prints no tab. Hadoop then adds one, as mr-node does, and madoop does not.
diff <(sort theirs/part-* | sed 's/$/\t/') <(sort ours/part-*)
[[ $(cat ours/part-* | wc -l) -gt 3 ]]

cat >lengths.py <<'PYTHON'
from mrjob.job import MRJob


class Lengths(MRJob):
    def mapper(self, _, line):
        for word in line.split():
            yield [word[0], len(word)], {word: 1}

    def combiner(self, key, tallies):
        total = {}
        for word, count in (pair for tally in tallies for pair in tally.items()):
            total[word] = total.get(word, 0) + count
        yield key, total

    def reducer(self, key, tallies):
        for _, total in self.combiner(key, tallies):
            yield key, sorted(total.items())


if __name__ == "__main__":
    Lengths.run()
PYTHON
books=("$(dirname "$program")"/../../docs/*.md)
python3 lengths.py --quiet --no-conf --runner inline "${books[@]}" | sort >expected
"$program" streaming --local -input "${books[@]}" -output steps -file lengths.py -numReduceTasks 2 \
  -mapper 'python3 lengths.py --mapper' -combiner 'python3 lengths.py --combiner' -reducer 'python3 lengths.py --reducer'
sort steps/part-* | cmp - expected
[[ -s expected ]]
echo "clients: 2 passed, 0 failed"
