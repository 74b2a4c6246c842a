"""Makes inputs, and times mr-node and a peer in turn."""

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

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target" / "release"


@dataclass
class Workload:
    name: str
    source: Path
    job: list[str]
    #: Reads the first folder, and writes its result to the file that is second.
    peer: Callable[[Path, Path], object]
    ordered: bool = False


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    made.add_argument("dir", type=lambda text: Path(text).resolve(), help="inputs are made here once, and kept")
    made.add_argument("--mb", type=int, default=1000)
    made.add_argument("--seed", type=int, default=2)
    made.add_argument("--runs", type=int, default=3)
    return made


def generated(kind: str, args: argparse.Namespace) -> Path:
    source: Path = args.dir / f"{kind}-{args.mb}-{args.seed}"
    if not source.exists():
        draft, options = args.dir / "draft", [f"--mb={args.mb}", f"--seed={args.seed}"]
        shutil.rmtree(draft, ignore_errors=True)
        subprocess.run([sys.executable, ROOT / "bench/generate.py", kind, draft, *options], check=True)
        draft.rename(source)
    return source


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


def compare(workload: Workload, args: argparse.Namespace) -> tuple[float, float]:
    """The median seconds of mr-node and of the peer, whose results must agree."""
    source, ours, theirs = workload.source, args.dir / "ours", args.dir / "theirs"
    command = [str(RELEASE / "mr-node"), "run", "--local", *workload.job, str(source), "-o", str(ours)]
    times = [
        (
            seconds(lambda: subprocess.run(command, check=True, stderr=subprocess.DEVNULL), source, ours),
            seconds(lambda: workload.peer(source, theirs / "result"), source, theirs),
        )
        for _ in range(args.runs)
    ]
    if digest(sorted(ours.glob("part-*")), workload.ordered) != digest([theirs / "result"], workload.ordered):
        sys.exit(f"{workload.name}: the results in {ours} and {theirs} differ")
    shutil.rmtree(ours)
    shutil.rmtree(theirs)
    return statistics.median(pair[0] for pair in times), statistics.median(pair[1] for pair in times)


def print_table(peer: str, workloads: list[Workload], args: argparse.Namespace) -> None:
    print(f"| Workload | mr-node | {peer} | Ratio |\n|---|---|---|---|")
    for workload in workloads:
        ours, theirs = compare(workload, args)
        print(f"| {workload.name} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}× |", flush=True)
