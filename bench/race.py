"""Times mr-node and its rivals in turn on the same work, and checks that their results agree."""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from clusters import Cluster, Nodes, over_tcp, running
from inputs import Inputs, Shape, files, read_into_cache, size
from network import Lan
from pool import Pool
from processes import Command, call, require
from results import References, digest

#: A peer whose first run takes more than this many times the fastest peer's is not repeated.
HOPELESS = 3
#: Seconds above which a peer's times are used again by later rows with the same work.
LENGTHY = 30
#: Writes a result into a new folder, and returns the seconds that count.
Runner = Callable[[Path], float]


@dataclass(frozen=True)
class Work:
    #: What peers.py calls it. Work of one name gives one result on one input.
    name: str
    source: Shape | Callable[["Bench"], Path]
    #: mr-node's arguments. A relative path is in the release folder.
    job: Command
    #: Whether the order of the result's lines is checked too.
    ordered: bool = False


@dataclass
class Times:
    ours: float
    rivals: dict[str, float]
    notes: list[str]


@dataclass
class Bench:
    release: Path
    #: Emptied before each row.
    scratch: Path
    inputs: Inputs
    pool: Pool
    references: References
    runs: int
    books: Path | None
    lengthy: dict[tuple[str, str], tuple[float, str]] = field(default_factory=dict)

    @property
    def program(self) -> Path:
        return self.release / "mr-node"

    def source(self, work: Work) -> Path:
        return self.inputs.generated(work.source) if isinstance(work.source, Shape) else work.source(self)

    def job(self, work: Work) -> list[str | Path]:
        return [self.release / word if isinstance(word, Path) else word for word in work.job]

    def arguments(self, work: Work) -> list[str | Path]:
        """The job and its input, for a command in the input's folder. An index holds names as they are typed."""
        source = self.source(work)
        typed: Command = [path.name for path in files(source)] if work.name == "index" else [source]
        return [*self.job(work), *typed]

    def vacant(self, name: str) -> Path:
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        return self.scratch / name

    def cluster(self, nodes: Nodes | None = None, lan: Lan | None = None) -> AbstractContextManager[Cluster]:
        return running(self.program, self.scratch, nodes or over_tcp(3), lan)

    def local(self, work: Work, *options: str) -> Runner:
        command: Command = [self.program, "run", "--local", *self.arguments(work), *options]
        return lambda result: time_command([*command, "-o", result], self.source(work))

    def on(self, cluster: Cluster, work: Work, *options: str, node: str = "n0") -> Runner:
        """Runs work on a cluster that holds nothing."""

        def run(result: Path) -> float:
            cluster.wait_until_empty()
            command = cluster.command(node, "run", *self.arguments(work), *options, "-o", result)
            return time_command(command, self.source(work))

        return run

    def by_peer(self, name: str, work: Work, result: Path) -> float:
        peer, source = self.pool.get(name), self.source(work)
        peer.warm_up(work.name, source)
        settle(source)
        return peer.run(work.name, source, result)

    def race(
        self,
        work: Work,
        ours: Runner,
        peers: Sequence[str] = (),
        yardstick: tuple[str, Runner] | None = None,
        check: Callable[[Path], object] | None = None,
    ) -> Times:
        """The medians. `yardstick` is a plainer run of mr-node. `check` takes the place of comparing results."""
        source = self.source(work)
        key = f"{work.name}{' in order' * work.ordered} on {source.name}, {size(source)} bytes"
        earlier = {name: self.lengthy[name, key] for name in peers if (name, key) in self.lengthy}
        runners: dict[str, Runner] = {"mr-node": ours, **dict([yardstick] if yardstick else [])}
        runners |= {name: partial(self.by_peer, name, work) for name in peers if name not in earlier}
        times: dict[str, list[float]] = {name: [seconds] for name, (seconds, _) in earlier.items()}
        digests = {name: found for name, (_, found) in earlier.items()}
        for name, runner in runners.items():
            result = self.vacant("result")
            times[name] = [runner(result)]
            if not check:
                digests[name] = digest(result, work.ordered)
            elif name == "mr-node":
                check(result)
        notes = ["checked" if check else self.compare(key, digests, from_peers=bool(peers))]
        notes += [f"{name} as timed above" for name in earlier]

        fastest = min((times[name][0] for name in peers), default=0)
        for name in peers:
            if self.runs > 1 and name in runners and times[name][0] > HOPELESS * fastest:
                del runners[name]
                notes.append(f"{name} ran once, being over {HOPELESS}× slower")
        for _ in range(self.runs - 1):
            for name, runner in runners.items():
                times[name].append(runner(self.vacant("result")))

        medians = {name: median(seconds) for name, seconds in times.items()}
        if not check:
            self.lengthy |= {(name, key): (medians[name], digests[name]) for name in peers if medians[name] > LENGTHY}
        return Times(medians.pop("mr-node"), medians, notes)

    def compare(self, key: str, digests: dict[str, str], from_peers: bool) -> str:
        """Fails unless all results agree, and says what they were checked against."""
        saved = None if from_peers else self.references.saved.get(key)
        found = digests | ({"the saved digest": saved} if saved else {})
        require(len(set(found.values())) == 1, f"the results differ: {found}")
        if from_peers:
            self.references.save(key, digests["mr-node"])
        if saved:
            return "agrees with the saved digest"
        return "results agree" if len(found) > 1 else "NOT CHECKED: no peer has run on this input"


def settle(source: Path) -> None:
    """Leaves the input in the page cache, and no earlier output waiting to be written."""
    os.sync()
    read_into_cache(source)


def timed(action: Callable[[], object], source: Path) -> float:
    settle(source)
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def time_command(command: Command, source: Path) -> float:
    # Shell jobs get the locale that the Unix tools have.
    return timed(lambda: call(command, cwd=source, env={**os.environ, "LC_ALL": "C"}), source)
