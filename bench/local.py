#!/usr/bin/env python3
"""Time `mr-node run --local` beside DuckDB, check that their results agree, and print a table.

Run `cargo build --release --bins --examples` first. Inputs are made in DIR once, and kept.
mr-node's time is its whole command; DuckDB's is the query alone, in a process that is already up.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb

BENCH = Path(__file__).resolve().parent
RELEASE = BENCH.parent / "target" / "release"
PATTERN = "qu[a-z]+z"
LINES = (
    "read_csv('{0}/*', columns={{'l':'text'}}, delim='\x01', quote='', header=false, auto_detect=false, filename=true)"
)
WORDS = f"(select unnest(string_split(l, ' ')) w, filename f from {LINES})"
VISITS = "read_csv('{0}/*', header=false, names=['ip','url','day','cents','country'])"


@dataclass
class Workload:
    name: str
    kind: str
    job: list[str]
    query: str
    ordered: bool = False


WORKLOADS = [
    Workload(
        "wordcount",
        "text",
        ["wordcount"],
        f"select w, count(*) from (select unnest(string_split(l, ' ')) w from {LINES}) group by w",
    ),
    Workload(
        "index",
        "text",
        ["index"],
        f"select w, count(*) || ' ' || string_agg(f, ',' order by f) from (select distinct * from {WORDS}) group by w",
    ),
    Workload(
        "grep",
        "text",
        ["grep", "-p", f"pattern={PATTERN}"],
        f"select l from {LINES} where regexp_matches(l, '{PATTERN}')",
        ordered=True,
    ),
    Workload("sort", "records", ["sort"], f"select l from {LINES} order by l", ordered=True),
    Workload(
        "revenue", "visits", [str(RELEASE / "examples/revenue")], f"select ip, sum(cents) from {VISITS} group by ip"
    ),
]


def digest(files: list[Path], ordered: bool) -> bytes:
    command = 'cat "$@" | sha256sum' if ordered else 'LC_ALL=C sort "$@" | sha256sum'
    return subprocess.run(
        ["bash", "-o", "pipefail", "-c", command, "-", *files], check=True, capture_output=True
    ).stdout


def seconds(work: Callable[[], object], source: Path, output: Path) -> float:
    """Times `work` with its input in the page cache, and no earlier output waiting to be written."""
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    os.sync()
    subprocess.run(["cat", *sorted(source.iterdir())], stdout=subprocess.DEVNULL, check=True)
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def compare(workload: Workload, source: Path, runs: int) -> tuple[float, float]:
    """The median seconds of mr-node and of DuckDB, which take turns."""
    ours, theirs = source.with_name("mr-node"), source.with_name("duckdb")
    command = [str(RELEASE / "mr-node"), "run", "--local", *workload.job, str(source), "-o", str(ours)]
    export = f"copy ({workload.query.format(source)}) to '{theirs}/result' (header false, delim '\t', quote '')"
    with duckdb.connect() as database:
        times = [
            (
                seconds(lambda: subprocess.run(command, check=True, stderr=subprocess.DEVNULL), source, ours),
                seconds(lambda: database.execute(export), source, theirs),
            )
            for _ in range(runs)
        ]
    if digest(sorted(ours.glob("part-*")), workload.ordered) != digest([theirs / "result"], workload.ordered):
        sys.exit(f"{workload.name}: the results in {ours} and {theirs} differ")
    shutil.rmtree(ours)
    shutil.rmtree(theirs)
    return statistics.median(pair[0] for pair in times), statistics.median(pair[1] for pair in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--mb", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    print(f"| Workload | mr-node | DuckDB {duckdb.__version__} | Ratio |\n|---|---|---|---|")
    for workload in WORKLOADS:
        source = args.dir.resolve() / f"{workload.kind}-{args.mb}-{args.seed}"
        if not source.exists():
            draft, options = source.with_name("draft"), [f"--mb={args.mb}", f"--seed={args.seed}"]
            shutil.rmtree(draft, ignore_errors=True)
            subprocess.run([sys.executable, BENCH / "generate.py", workload.kind, draft, *options], check=True)
            draft.rename(source)
        ours, theirs = compare(workload, source, args.runs)
        print(f"| {workload.name} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
