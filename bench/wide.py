"""Rows with no target: other inputs, other ways to run a job, and each JavaScript hook."""

import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from clusters import PORT, over_tcp
from inputs import Shape, files
from peers import TASKS
from processes import Command, background, call, cpu_seconds, require
from race import Bench, Runner, Work, time_command, timed
from rows import Outcome, Row, local_row, seconds, slowdown, speed
from targets import EMPTY, JS_WORDCOUNT, REVENUE, SINGLE, check_empty_tasks

JOBS = Path(__file__).resolve().with_name("jobs")
TEXT, VISITS = Shape("text", 1 / 4), Shape("visits", 1 / 4)
WORDCOUNT = Work("wordcount", TEXT, ["wordcount"])


def words(name: str, about: str, shape: Shape, workload: str = "wordcount") -> Row:
    return local_row(name, f"word count on {about}", Work(workload, shape, ["wordcount"]), ["duckdb"])


def sort(name: str, about: str, kind: str) -> Row:
    return local_row(name, f"sort on {about}", Work("sort", Shape(kind, 1 / 4), ["sort"], ordered=True), SINGLE)


def hook(name: str, workload: str, shape: Shape, *options: str, ordered: bool = False) -> Row:
    work = Work(workload, shape, [JOBS / f"{name}.js", *options], ordered)
    return local_row(f"hook-{name}", f"bench/jobs/{name}.js", work, ["duckdb"])


def beside_local(bench: Bench, ours: Runner) -> Outcome:
    return slowdown(bench.race(WORDCOUNT, ours, yardstick=("--local", bench.local(WORDCOUNT))))


def standard_input(bench: Bench, _: Sequence[str]) -> Outcome:
    source, script = bench.source(WORDCOUNT), 'cat -- * | "$0" run --local wordcount - -o "$1"'
    return beside_local(bench, lambda result: time_command(["sh", "-c", script, bench.program, result], source))


def submit(bench: Bench, _: Sequence[str]) -> Outcome:
    with bench.cluster() as cluster:

        def submit_and_fetch(result: Path) -> None:
            job = cluster.ask("n0", "submit", *bench.arguments(WORDCOUNT))["id"]
            call(cluster.command("n0", "result", job, "-o", result))

        def run(result: Path) -> float:
            cluster.wait_until_empty()
            took = timed(lambda: submit_and_fetch(result), bench.source(WORDCOUNT))
            cluster.ask("n0", "rm", "last")
            return took

        return beside_local(bench, run)


def remote(bench: Bench, _: Sequence[str]) -> Outcome:
    with bench.cluster() as cluster:
        through: Command = ["--node", f"127.0.0.1:{PORT}", "--key-file", cluster.folder / "key"]

        def run(result: Path) -> float:
            cluster.wait_until_empty()
            command: Command = [bench.program, "run", *bench.arguments(WORDCOUNT), *through, "-o", result]
            return time_command(command, bench.source(WORDCOUNT))

        return beside_local(bench, run)


def second_run(bench: Bench, _: Sequence[str]) -> Outcome:
    with bench.cluster(over_tcp(3, {"--cache": "10G"})) as cluster:
        command, source = cluster.command("n0", "run", *bench.arguments(WORDCOUNT)), bench.source(WORDCOUNT)
        first = time_command([*command, "-o", bench.vacant("first")], source)
        outcome = beside_local(bench, lambda result: time_command([*command, "-o", result], source))
    outcome.notes.append(f"the first run took {seconds(first)}")
    return outcome


def with_parts(count: int, runner: Runner, result: Path) -> float:
    took = runner(result)
    require(len(files(result)) == count, f"the result has {len(files(result))} parts")
    return took


def reducers_local(bench: Bench, _: Sequence[str]) -> Outcome:
    return beside_local(bench, partial(with_parts, 1000, bench.local(WORDCOUNT, "--reducers=1000")))


def reducers_cluster(bench: Bench, _: Sequence[str]) -> Outcome:
    with bench.cluster() as cluster:
        return beside_local(bench, partial(with_parts, 1000, bench.on(cluster, WORDCOUNT, "--reducers=1000")))


def many_jobs(bench: Bench, _: Sequence[str]) -> Outcome:
    work = Work("wordcount of each file", replace(TEXT, files=20), ["wordcount"])
    source = bench.source(work)

    def run_all(start: Command, at_once: int, result: Path) -> float:
        result.mkdir()
        commands = [[*start, "wordcount", path, "-o", result / path.name] for path in files(source)]
        with ThreadPoolExecutor(at_once) as clients:
            return timed(lambda: list(clients.map(call, commands)), source)

    with bench.cluster() as cluster:

        def together(result: Path) -> float:
            cluster.wait_until_empty()
            return run_all(cluster.command("n0", "run"), 20, result)

        in_turn = partial(run_all, [bench.program, "run", "--local"], 1)
        return slowdown(bench.race(work, together, yardstick=("--local, one by one", in_turn)))


def browser(bench: Bench, _: Sequence[str]) -> Outcome:
    work = replace(JS_WORDCOUNT, source=TEXT)
    with bench.cluster(over_tcp(1, {"--slots": "0", "--http": "127.0.0.1:0"})) as cluster:
        link = cluster.ask("n0", "dashboard")["worker"] + "&slots=1"
        # Chromium has no sandbox for root. The debugging port keeps it open once the page has loaded.
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--remote-debugging-port=0",
            f"--user-data-dir={bench.scratch}/tab",
        ]
        with background(["chromium", *flags, link], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            # A small job ends only once the tab is at work, so the browser's start is not timed.
            small = cluster.command("n0", "run", *bench.job(work), bench.inputs.numbers(10), "--browsers=only")
            call(small, limit=60)
            quickjs = "one QuickJS slot", bench.local(work, "--slots=1")
            return speed(bench.race(work, bench.on(cluster, work, "--browsers=only"), yardstick=quickjs))


def leader(count: int, bench: Bench, _: Sequence[str]) -> Outcome:
    """The command talks to another node, so the leader neither runs tasks nor serves their input."""
    nodes = dict(over_tcp(count))
    nodes["n0"] = {**nodes["n0"], "--slots": "0"}
    with bench.cluster(nodes) as cluster:
        pid, before = cluster.processes["n0"].pid, cluster.ask("n0", "status")
        runner, used = bench.on(cluster, EMPTY, node="n1"), []

        def run(result: Path) -> float:
            cluster.wait_until_empty()
            began = cpu_seconds(pid)
            took = runner(result)
            used.append(cpu_seconds(pid) - began)
            return took

        times = bench.race(EMPTY, run, check=partial(check_empty_tasks, cluster, "n1"))
        stayed = before["leader"] == "n0" and cluster.ask("n0", "status")["term"] == before["term"]
        require(stayed, "the node with no slots did not lead throughout")
    each = median(used) / TASKS
    notes = [*times.notes, f"the job took {seconds(times.ours)}", f"one core would lead {1 / each:,.0f} tasks a second"]
    return Outcome(f"{each * 1e6:.0f} µs of CPU a task", notes=notes)


CSV = Work("revenue-csv", Shape("table", 1 / 4), [JOBS / "csv.js", "--csv"])
ROWS = [
    words("gcide", "Debian's dict-gcide", Shape("gcide", 1 / 4), "letter-words"),
    words("chinese", "mostly Chinese text", Shape("chinese", 1 / 4), "letter-words"),
    words("long-keys", "words of 100 to 300 letters", Shape("long", 1 / 4)),
    words("distinct-keys", "words that never repeat", Shape("distinct", 1 / 4)),
    words("hot-key", "text that is 90% one word", Shape("hot", 1 / 4)),
    sort("hot-key-sort", "text in which one line keeps coming back", "hot"),
    sort("sorted-input", "records that are in order already", "sorted"),
    words("small-files", "100,000 files", replace(TEXT, files=100_000)),
    words("one-file", "one file of the whole --mb", Shape("text", files=1)),
    words("gzip-many", "256 gzip files", replace(TEXT, files=256, gzip=True)),
    words("gzip-one", "one gzip file", replace(TEXT, files=1, gzip=True)),
    local_row("csv-js", "revenue in JavaScript with --csv", CSV, ["duckdb"]),
    local_row("csv-rust", "revenue in Rust with --csv", replace(CSV, job=[*REVENUE.job, "--csv"]), ["duckdb"]),
    Row("stdin", "word count from a pipe", standard_input),
    Row("submit", "submit, then result, on three nodes", submit),
    Row("remote", "run --node, on three nodes", remote),
    Row("second-run", "input that the three nodes hold already", second_run),
    Row("reducers-local", "1,000 reducers", reducers_local),
    Row("reducers-cluster", "1,000 reducers on three nodes", reducers_cluster),
    Row("20-jobs", "20 jobs at once on three nodes, each with a file of its own", many_jobs),
    hook("combine", "wordcount", TEXT),
    hook("reduce", "revenue", VISITS),
    hook("partition", "revenue-by-subnet", VISITS, "--reducers=4", ordered=True),
    hook("compare", "revenue-descending", VISITS, "--reducers=1", ordered=True),
    hook("read", "revenue", VISITS),
    hook("format", "payments", VISITS, ordered=True),
    hook("stream", "revenue-by-country", VISITS),
    Row("browser", "word count in one slot of a Chromium tab, beside one QuickJS slot", browser),
    Row("leader-3", "the leader's CPU time for each of 5,000 empty tasks, among 3 nodes", partial(leader, 3)),
    Row("leader-9", "the same among 9 nodes", partial(leader, 9)),
]
