"""The rows that have a target."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from clusters import ROOT, Cluster, names, over_tcp
from inputs import Shape, require_disk, write_repeated
from network import switched
from peers import GREP, MAPPER, REDUCER, TASKS
from processes import call, cpu_of_all, cpu_seconds, memory, peak_memory, require
from race import Bench, Work
from results import counts, require_sorted_copy, require_text
from rows import Outcome, Row, cluster_row, local_row, seconds, slowdown, speed

TEXT, RECORDS, VISITS = Shape("text"), Shape("records"), Shape("visits")
SINGLE, SPARK, PYTHON = ["duckdb", "unix"], ["spark-sql", "spark-cluster"], ["ray", "pyspark", "dask"]


def books(bench: Bench) -> Path:
    return bench.books or bench.inputs.generated(Shape("gcide", 3.3 / bench.inputs.mb, files=8))


def numbers(count: int, bench: Bench) -> Path:
    return bench.inputs.numbers(count)


WORDCOUNT = Work("wordcount", TEXT, ["wordcount"])
INDEX = Work("index", TEXT, ["index"])
SEARCH = Work("grep", TEXT, ["grep", "-p", f"pattern={GREP}"], ordered=True)
SORT = Work("sort", RECORDS, ["sort"], ordered=True)
REVENUE = Work("revenue", VISITS, [Path("examples/revenue")])
JS_WORDCOUNT = Work("wordcount", TEXT, [ROOT / "examples/wordcount.js"])
JS_REVENUE = Work("revenue", VISITS, [ROOT / "examples/revenue.js"])
SHELL = Work("pipeline", TEXT, ["shell", "--mapper", MAPPER, "--reducer", REDUCER])
COMBINED = replace(SHELL, job=[*SHELL.job, "--combiner", REDUCER])
EACH = Work("each", partial(numbers, TASKS), ["shell", "--each", 'echo "$1"'], ordered=True)
TINY = Work("letter-words", books, ["wordcount"])
EMPTY = Work("tasks", partial(numbers, TASKS), ["grep", "-p", f"pattern=^{TASKS}$", "--split-lines=1"])
SLEEPS = Work("sleeps", partial(numbers, 640), ["shell", "--each", 'sleep 1; echo "$1"'])


def check_empty_tasks(cluster: Cluster, node: str, result: Path) -> None:
    require_text(result, f"{TASKS}\n".encode())
    done = cluster.ask(node, "job", "last")["maps"]["done"]
    require(done == TASKS, f"the job had {done} tasks")


def tasks(bench: Bench, peers: Sequence[str]) -> Outcome:
    with bench.cluster() as cluster:
        times = bench.race(EMPTY, bench.on(cluster, EMPTY), peers, check=partial(check_empty_tasks, cluster, "n0"))
    times.notes.append(f"{TASKS / times.ours:,.0f} tasks a second")
    return speed(times, 4)


def gigabit(bench: Bench, _: Sequence[str]) -> Outcome:
    with switched(names(3)) as lan, bench.cluster(over_tcp(3, lan=lan), lan) as cluster:
        lan.limit(1000)
        times = bench.race(WORDCOUNT, bench.on(cluster, WORDCOUNT), yardstick=("--local", bench.local(WORDCOUNT)))
        times.notes.append(f"{sum(map(lan.sent, cluster.nodes)) / bench.runs / 1e6:.0f} MB sent in a run")
    return slowdown(times, 1.5)


def sort_memory(bench: Bench, _: Sequence[str]) -> Outcome:
    command = [bench.program, "run", "--local", "--memory=256M", *bench.arguments(SORT), "-o"]
    peak = max(peak_memory(lambda: call([*command, bench.vacant("result")])) for _ in range(bench.runs))
    require_sorted_copy(bench.source(SORT), bench.scratch / "result")
    return Outcome(f"{peak / 1e6:.0f} MB", met=peak < 320e6, notes=["checked", "the highest of all runs"])


def cpu_time(bench: Bench, work: Work, result: str) -> float:
    return cpu_of_all(lambda: bench.local(work, "--memory=1G")(bench.vacant(result)))


def tenfold(work: Work, bench: Bench, _: Sequence[str]) -> Outcome:
    """The large input is in the scratch folder, so it goes when the row ends."""
    source, large = bench.source(work), bench.scratch / "input"
    # A sort holds the input, its spills, and the result both before and after delivery.
    require_disk(bench.scratch, bench.inputs.mb * 1e7 * (4 if work is SORT else 1.5))
    once = median(cpu_time(bench, work, "small") for _ in range(bench.runs))
    if work is SORT:
        bench.inputs.write(replace(RECORDS, share=10), large)
    else:
        write_repeated(source, large, 10)
    each = [cpu_time(bench, replace(work, source=lambda _: large), "large") for _ in range(bench.runs)]
    used = median(each)
    if work is SORT:
        require_sorted_copy(large, bench.scratch / "large")
    else:
        expected = {word: 10 * count for word, count in counts(bench.scratch / "small").items()}
        require(counts(bench.scratch / "large") == expected, "ten times the text did not give ten times the counts")
    beside, notes = f"a tenth of it {seconds(once)}", ["checked", f"its runs took {', '.join(map(seconds, each))}"]
    return Outcome(f"{seconds(used)} of CPU", beside, f"{used / once:.2f}× the CPU time", used <= 12 * once, notes)


def many_nodes(bench: Bench, _: Sequence[str]) -> Outcome:
    check = partial(require_text, expected=(bench.source(SLEEPS) / "lines").read_bytes())
    with bench.cluster({name: {"--socket-dir": "sockets", "--slots": "1"} for name in names(32)}) as cluster:
        times = bench.race(SLEEPS, bench.on(cluster, SLEEPS), check=check)
    return Outcome(seconds(times.ours), "ideal 20 s", f"{times.ours / 20:.2f}× the time", times.ours <= 21, times.notes)


def idle(bench: Bench, _: Sequence[str]) -> Outcome:
    window = 10
    with bench.cluster() as cluster:
        pids = [process.pid for process in cluster.processes.values()]
        time.sleep(2)
        before = [cpu_seconds(pid) for pid in pids]
        time.sleep(window)
        load = max(cpu_seconds(pid) - used for pid, used in zip(pids, before)) / window
        resident = max(memory(pid, "VmRSS") for pid in pids)
        cluster.wait_until_whole()
    notes = [f"the highest of three nodes, over {window} s"]
    return Outcome(f"{resident / 1e6:.1f} MB, {load:.2%} of a core", met=resident < 40e6 and load < 0.01, notes=notes)


# Rows with the same peers are together, so that each peer is up for as few rows as can be.
ROWS = [
    local_row("local-wordcount", "the built-in word count", WORDCOUNT, SINGLE, 2),
    local_row("local-index", "the built-in index", INDEX, ["duckdb"], 2),
    local_row("local-grep", "the built-in grep", SEARCH, SINGLE, 2),
    local_row("local-sort", "the built-in sort", SORT, SINGLE, 2),
    local_row("local-revenue", "a user's Rust job", REVENUE, SINGLE, 2),
    local_row("shell-wordcount", "an awk mapper and reducer, beside the same around sort", SHELL, ["unix"], 2),
    local_row("shell-combiner", "the same, with the reducer as combiner too", COMBINED, ["unix"], 2),
    local_row("shell-each", "--each on 5,000 commands, beside GNU parallel", EACH, ["unix"]),
    cluster_row("cluster-wordcount", "word count on three nodes", WORDCOUNT, [*SPARK, "ray"], 4),
    cluster_row("cluster-index", "index on three nodes", INDEX, SPARK, 4),
    cluster_row("cluster-revenue", "a user's Rust job on three nodes", REVENUE, [*SPARK, "ray"], 4),
    # Spark does not keep the order of files.
    cluster_row("cluster-grep", "grep on three nodes", replace(SEARCH, ordered=False), SPARK, 2),
    cluster_row("cluster-sort", "sort on three nodes", SORT, SPARK, 2),
    cluster_row("cluster-tiny", "word count on --books, or else on 3.3 MB of dict-gcide", TINY, ["ray"], 2),
    Row("cluster-tasks", "5,000 empty tasks", tasks, [*SPARK, "ray", "dask"], "4× as fast"),
    local_row("js-wordcount", "word count in JavaScript", JS_WORDCOUNT, PYTHON, 1.5),
    local_row("js-revenue", "revenue in JavaScript", JS_REVENUE, PYTHON, 1.5),
    Row("gigabit", "word count on three nodes with 1 Gbit/s links", gigabit, target="at most 1.5× the time"),
    Row("memory", "anonymous memory of a sort with --memory 256M", sort_memory, target="under 320 MB"),
    Row("tenfold-sort", "ten times --mb with --memory 1G", partial(tenfold, SORT), target="at most 12×"),
    Row("tenfold-wordcount", "ten times --mb with --memory 1G", partial(tenfold, WORDCOUNT), target="at most 12×"),
    Row("32-nodes", "640 tasks that sleep 1 s, on 32 nodes with a slot each", many_nodes, target="at most 21 s"),
    Row("idle", "resident memory and CPU of an idle node", idle, target="under 40 MB and 1%"),
]
