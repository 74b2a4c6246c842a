"""Rows about a slow node, and about a node that has been up for long."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from clusters import Cluster, over_tcp
from processes import call, memory, require, until
from race import Bench
from rows import Outcome, Row, seconds

JOBS = 10_000


def slow_node(task_seconds: float, bench: Bench, _: Sequence[str]) -> Outcome:
    """Every map and reduce sleeps, on n4 for ten times as long."""
    source = bench.inputs.numbers(12) / "lines"
    nap = f"sleep $(case $MR_TASK_NODE in n4) echo {10 * task_seconds};; *) echo {task_seconds};; esac); cat"
    times = []
    for count in [4, 5]:
        with bench.cluster(over_tcp(count, {"--slots": "1"})) as cluster:
            job = ["shell", str(source), "--split-lines=1", "--reducers=5", "--mapper", nap, "--reducer", nap]
            began = time.perf_counter()
            printed = call(cluster.command("n0", "run", *job))
            times.append(time.perf_counter() - began)
            require(sorted(printed.split()) == sorted(source.read_bytes().split()), "the result is wrong")
    without, beside = times
    extra = beside - without
    return Outcome(seconds(beside), f"without it {seconds(without)}", f"{extra:+.1f} s", extra <= 15, ["checked"])


def run_job(cluster: Cluster, number: int) -> None:
    """Every job has input of its own. Every tenth is submitted, and removed once its result is fetched."""
    node, source = f"n{number % 3}", cluster.folder / f"input-{number}"
    source.write_text(f"{number}\n")
    if number % 10:
        printed = call(cluster.command(node, "run", "sort", source))
    else:
        job = cluster.ask(node, "submit", "sort", source)["id"]
        printed = call(cluster.command(node, "result", job))
        cluster.ask(node, "rm", job)
    require(printed == source.read_bytes(), f"job {number} gave {printed!r}")
    source.unlink()


def endurance(bench: Bench, _: Sequence[str]) -> Outcome:
    # The blobs are a few bytes each, so this cache is full early on, as a real one is in time.
    with bench.cluster(over_tcp(3, {"--cache": "2K"})) as cluster, ThreadPoolExecutor(4) as clients:
        levels = []
        for first in range(0, JOBS, JOBS // 4):
            list(clients.map(partial(run_job, cluster), range(first, first + JOBS // 4)))
            disk = int(call(["du", "-sB1", cluster.folder / "n0"]).split()[0])
            levels.append((memory(cluster.processes["n0"].pid, "VmRSS") / 1e6, disk / 1e6))
        cluster.kill("n1")
        began = time.perf_counter()
        cluster.start("n1")
        until(lambda: cluster.ask("n1", "jobs"), "the node to answer")
        restart = time.perf_counter() - began
    is_level = all(last <= 1.1 * before for before, last in zip(*levels[-2:], strict=True))
    notes = [
        f"{what} at each quarter: {', '.join(f'{level[at]:.0f}' for level in levels)} MB"
        for at, what in enumerate(["memory", "disk"])
    ]
    return Outcome(f"restarts in {seconds(restart)}", met=is_level and restart <= 2, notes=["checked", *notes])


ROWS = [
    *(
        Row(
            f"slow-node-{n}s",
            f"one of five nodes is ten times slower at tasks of {n} s",
            partial(slow_node, n),
            target="at most +15 s",
        )
        for n in [1, 4]
    ),
    Row("endurance", "a node's memory and disk over 10,000 jobs, and a restart", endurance, target="level; within 2 s"),
]
