"""What a row of the table is, and how times become one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from race import Bench, Times, Work

HEADER = "| Row | mr-node | Beside | Ratio | Target | Met | Notes |\n|---|---|---|---|---|---|---|"


@dataclass
class Outcome:
    ours: str
    beside: str = ""
    ratio: str = ""
    #: `None` if there is no target, or nothing to compare with.
    met: bool | None = None
    notes: list[str] = field(default_factory=list)


@dataclass
class Row:
    name: str
    about: str
    #: Gets those of the row's peers that are to run.
    measure: Callable[[Bench, Sequence[str]], Outcome]
    peers: Sequence[str] = ()
    target: str = ""

    def line(self, outcome: Outcome) -> str:
        met = {True: "yes", False: "**no**", None: ""}[outcome.met]
        cells = [self.name, outcome.ours, outcome.beside, outcome.ratio, self.target, met, "; ".join(outcome.notes)]
        return "| " + " | ".join(" ".join(cell.replace("|", r"\|").split()) for cell in cells) + " |"


def seconds(value: float) -> str:
    return f"{value:.{3 if value < 1 else 2 if value < 100 else 0}f} s"


def speed(times: Times, factor: float | None = None) -> Outcome:
    """mr-node against the fastest rival, which it should beat by `factor`."""
    if not times.rivals:
        return Outcome(seconds(times.ours), notes=times.notes)
    rivals = sorted(times.rivals.items(), key=lambda rival: rival[1])
    ratio = rivals[0][1] / times.ours
    beside = ", ".join(f"{name} {seconds(value)}" for name, value in rivals)
    met = None if factor is None else ratio >= factor
    return Outcome(seconds(times.ours), beside, f"{ratio:.2f}× as fast", met, times.notes)


def slowdown(times: Times, most: float | None = None) -> Outcome:
    """mr-node against its yardstick, whose time it may take `most` times."""
    ((name, value),) = times.rivals.items()
    ratio = times.ours / value
    met = None if most is None else ratio <= most
    return Outcome(seconds(times.ours), f"{name} {seconds(value)}", f"{ratio:.2f}× the time", met, times.notes)


def local_row(name: str, about: str, work: Work, peers: Sequence[str], factor: float | None = None) -> Row:
    def measure(bench: Bench, chosen: Sequence[str]) -> Outcome:
        return speed(bench.race(work, bench.local(work), chosen), factor)

    return Row(name, about, measure, peers, f"{factor}× as fast" if factor else "")


def cluster_row(name: str, about: str, work: Work, peers: Sequence[str], factor: float) -> Row:
    def measure(bench: Bench, chosen: Sequence[str]) -> Outcome:
        with bench.cluster() as cluster:
            return speed(bench.race(work, bench.on(cluster, work), chosen), factor)

    return Row(name, about, measure, peers, f"{factor}× as fast")
