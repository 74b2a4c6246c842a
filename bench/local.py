#!/usr/bin/env python3
"""Time built-in and Rust jobs under `mr-node run --local` beside DuckDB. It needs a release build.

mr-node's time is its whole command; DuckDB's is the query alone, in a process that is already up.
"""

from collections.abc import Callable
from pathlib import Path

import duckdb
from timing import RELEASE, Workload, generated, parser, print_table

PATTERN = "qu[a-z]+z"
LINES = (
    "read_csv('{0}/*', columns={{'l':'text'}}, delim='\x01', quote='', header=false, auto_detect=false, filename=true)"
)
WORDS = f"(select unnest(string_split(l, ' ')) w, filename f from {LINES})"
VISITS = "read_csv('{0}/*', header=false, names=['ip','url','day','cents','country'])"


def query(sql: str) -> Callable[[Path, Path], object]:
    return lambda source, result: duckdb.execute(
        f"copy ({sql.format(source)}) to '{result}' (header false, delim '\t', quote '')"
    )


def main() -> None:
    args = parser(__doc__).parse_args()
    text, records, visits = (generated(kind, args) for kind in ["text", "records", "visits"])
    count = f"select w, count(*) from (select unnest(string_split(l, ' ')) w from {LINES}) group by w"
    index = (
        f"select w, count(*) || ' ' || string_agg(f, ',' order by f) from (select distinct * from {WORDS}) group by w"
    )
    grep = f"select l from {LINES} where regexp_matches(l, '{PATTERN}')"
    revenue = f"select ip, sum(cents) from {VISITS} group by ip"
    workloads = [
        Workload("wordcount", text, ["wordcount"], query(count)),
        Workload("index", text, ["index"], query(index)),
        Workload("grep", text, ["grep", "-p", f"pattern={PATTERN}"], query(grep), ordered=True),
        Workload("sort", records, ["sort"], query(f"select l from {LINES} order by l"), ordered=True),
        Workload("revenue", visits, [str(RELEASE / "examples/revenue")], query(revenue)),
    ]
    print_table(f"DuckDB {duckdb.__version__}", workloads, args)


if __name__ == "__main__":
    main()
