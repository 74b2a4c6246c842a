#!/usr/bin/env python3
"""Time mr-node beside its peers, check that their results agree, and print Markdown tables of medians.

It needs root, since all that it starts runs in a closed network. It exits 1 if a row could not be measured or
gave a wrong result; a target that is missed only shows in the table. See README.md beside this file.
"""

import argparse
import fcntl
import os
import shutil
import signal
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import network
import targets
import trouble
import wide
from clusters import RELEASE, ROOT
from inputs import Inputs
from peers import CORES, PEERS
from pool import Pool
from processes import Failure, call
from race import Bench
from results import References
from rows import HEADER, Outcome, Row

GROUPS = {"targets": targets.ROWS, "wide": wide.ROWS, "trouble": trouble.ROWS}
#: Prints the modules among its arguments that are missing.
MISSING = "import importlib.util as u, sys; print(*(name for name in sys.argv[1:] if not u.find_spec(name)))"


def absolute(text: str) -> Path:
    # Links are not followed: a virtual environment's python is one.
    return Path(os.path.abspath(text))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("dir", nargs="?", type=absolute, metavar="DIR", help="inputs, peers and digests are kept here")
    add("rows", nargs="*", metavar="ROW", help="names of rows or groups, or globs (default: all)")
    add("--list", action="store_true", help="list the rows")
    add("--mb", type=float, default=1000, help="the size of an input; most wide rows take a quarter (default: 1000)")
    add("--seed", type=int, default=2, help="of the inputs (default: 2)")
    add("--runs", type=int, default=3, help="of each program in each row (default: 3)")
    add("--books", type=absolute, metavar="DIR", help="a few small text files, for cluster-tiny")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--alone", action="store_true", help="time only mr-node, and check it against saved digests")
    only("--peers", default=",".join(PEERS), metavar="A,B", help="only these (default: %(default)s)")
    add("--python", type=absolute, metavar="PATH", help="one that has the peers (default: they are installed in DIR)")
    add("--no-build", action="store_true", help="use the release build as it is")
    add("--release-dir", type=absolute, metavar="DIR", help="use the build in this folder as it is")
    args = parser.parse_intermixed_args()
    args.peers = [] if args.alone else args.peers.split(",")
    if unknown := set(args.peers) - set(PEERS):
        parser.error(f"there is no peer {', '.join(unknown)}; there are {', '.join(PEERS)}")
    if unknown := {pattern for pattern in args.rows if not select([pattern])}:
        parser.error(f"no row matches {', '.join(unknown)}; see --list")
    if args.runs < 1 or args.mb <= 0:
        parser.error("--runs and --mb must be above 0")
    if not args.dir and not args.list:
        parser.error("DIR is required")
    return args


def select(patterns: list[str]) -> list[tuple[str, Row]]:
    every = [(group, row) for group, rows in GROUPS.items() for row in rows]
    return [(g, row) for g, row in every if any(fnmatchcase(n, p) for n in [g, row.name] for p in patterns or ["*"])]


def install(python: Path, peers: set[str], may_change: bool) -> None:
    if may_change and not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
    modules = {"numpy", *(module for peer in peers for module in PEERS[peer][1])}
    missing = call([python, "-c", MISSING, *modules]).decode().split()
    if missing and not may_change:
        sys.exit(f"{python} lacks {', '.join(missing)}: install them, or leave peers out with --peers")
    if missing:
        wanted = [
            one for one in (ROOT / "bench/requirements.txt").read_text().split() if any(m in one for m in missing)
        ]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], stdout=sys.stderr, check=True)


def describe(bench: Bench, peers: set[str]) -> str:
    packages = sorted({module for peer in peers for module in PEERS[peer][1][:1]})
    script = "import importlib.metadata as m, sys; print(*(f', {p} {m.version(p)}' for p in sys.argv[1:]), sep='')"
    versions = call([bench.program, "--version"]).strip() + call([bench.inputs.python, "-c", script, *packages]).strip()
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    processor = models[0].partition(": ")[2] if models else os.uname().machine
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    settings = f"`--mb {bench.inputs.mb:g} --seed {bench.inputs.seed} --runs {bench.runs}`"
    return f"{settings} on {CORES} cores of {processor}, with {gigabytes:.0f} GB: {versions.decode()}."


def measure(bench: Bench, row: Row, peers: set[str]) -> Outcome:
    shutil.rmtree(bench.scratch, ignore_errors=True)
    bench.scratch.mkdir()
    try:
        outcome = row.measure(bench, [peer for peer in row.peers if peer in peers])
    finally:
        shutil.rmtree(bench.scratch, ignore_errors=True)
    if outcome.beside and (left_out := [peer for peer in row.peers if peer not in peers]):
        outcome.notes.append(f"without {', '.join(left_out)}")
    return outcome


def print_tables(bench: Bench, chosen: list[tuple[str, Row]], peers: set[str]) -> bool:
    """Prints each row as it ends, and returns whether all could be measured."""
    sound, heading = True, None
    print(describe(bench, peers), flush=True)
    for number, (group, row) in enumerate(chosen):
        if group != heading:
            print(f"\n## {(heading := group).title()}\n\n{HEADER}", flush=True)
        bench.pool.keep_only({peer for _, later in chosen[number:] for peer in later.peers})
        try:
            outcome = measure(bench, row, peers)
        except (Failure, OSError, ValueError, KeyError) as error:
            sound, outcome = (
                False,
                Outcome("**failed**", notes=[str(error) if isinstance(error, Failure) else repr(error)]),
            )
        print(row.line(outcome), flush=True)
    return sound


def main() -> None:
    args = parse()
    chosen = select(args.rows)
    if args.list:
        for group, row in chosen:
            print(f"{group:8} {row.name:18} {row.about}" + f" [{', '.join(row.peers)}]" * bool(row.peers))
        return
    peers = {peer for _, row in chosen for peer in row.peers if peer in args.peers}
    python, release = args.python or args.dir / "venv/bin/python", args.release_dir or RELEASE
    if not network.is_closed():
        if os.geteuid() != 0:
            sys.exit("it needs root, to make a closed network")
        install(python, peers, may_change=not args.python)
        if not args.no_build and not args.release_dir:
            subprocess.run(["cargo", "build", "--release", "--bins", "--examples"], cwd=ROOT, check=True)
        network.restart_closed()

    (args.dir / "logs").mkdir(parents=True, exist_ok=True)
    # Commands must not find the user's own node, nor leave anything in its folder.
    os.environ["XDG_DATA_HOME"] = str(args.dir / "scratch")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    inputs, pool = Inputs(args.dir / "inputs", python, args.mb, args.seed), Pool(python, args.dir / "logs")
    with (args.dir / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(f"another benchmark is using {args.dir}")
        references = References(args.dir / "digests.json")
        bench = Bench(release, args.dir / "scratch", inputs, pool, references, args.runs, args.books)
        try:
            sys.exit(not print_tables(bench, chosen, peers))
        finally:
            pool.keep_only([])


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
