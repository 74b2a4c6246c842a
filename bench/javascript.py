#!/usr/bin/env python3
"""Time JavaScript jobs under `mr-node run --local` beside Ray tasks. It needs a release build.

mr-node's time is its whole command; Ray's is the job alone, on workers that are already up.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import ray
from timing import ROOT, Workload, generated, parser, print_table

Fold = Callable[[Iterable[str]], Counter[str]]


def count_words(lines: Iterable[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in lines:
        counts.update(line.split())
    return counts


def sum_cents(lines: Iterable[str]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for line in lines:
        fields = line.split(",")
        totals[fields[0]] += int(fields[3])
    return totals


@ray.remote
def fold_file(fold: Fold, path: Path) -> Counter[str]:
    with path.open(encoding="utf-8-sig") as file:
        return fold(file)


def on_ray(fold: Fold) -> Callable[[Path, Path], None]:
    def run(source: Path, result: Path) -> None:
        total: Counter[str] = Counter()
        for part in [fold_file.remote(fold, path) for path in source.iterdir()]:
            total.update(ray.get(part))
        result.write_text("".join(f"{key}\t{value}\n" for key, value in total.items()), encoding="utf-8")

    return run


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--books", type=lambda text: Path(text).resolve(), help="a folder of real text to time too")
    args = options.parse_args()
    wordcount, revenue = ([str(ROOT / "examples" / name)] for name in ["wordcount.js", "revenue.js"])
    workloads = [
        Workload("wordcount", generated("text", args), wordcount, on_ray(count_words)),
        Workload("revenue", generated("visits", args), revenue, on_ray(sum_cents)),
    ]
    if args.books:
        workloads.append(Workload("wordcount on books", args.books, wordcount, on_ray(count_words)))
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="ERROR")
    print_table(f"Ray {ray.__version__}", workloads, args)


if __name__ == "__main__":
    main()
