#!/usr/bin/env python3
"""Time `mr-node run --local shell --each` on 5,000 trivial commands beside GNU parallel. It needs a release build."""

import subprocess
from pathlib import Path

from timing import Workload, parser, print_table


def with_parallel(source: Path, result: Path) -> None:
    with result.open("wb") as out:
        subprocess.run(["parallel", "--keep-order", "--arg-file", source / "lines", "echo"], stdout=out, check=True)


def main() -> None:
    args = parser(__doc__).parse_args()
    source = args.dir / "each"
    source.mkdir(parents=True, exist_ok=True)
    (source / "lines").write_text("".join(f"{number}\n" for number in range(5000)))
    workload = Workload("5,000 commands", source, ["shell", "--each", 'echo "$1"'], with_parallel, ordered=True)
    print_table("GNU parallel", [workload], args)


if __name__ == "__main__":
    main()
