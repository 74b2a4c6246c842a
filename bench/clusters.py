"""Starts clusters of real nodes, and stops them. A node keeps no cache and serves no HTTP unless it is told to."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from network import Lan
from processes import background, call, kill_group, require, until

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target" / "release"
PORT = 7460
DEFAULTS = {"--cache": "0", "--http": "off"}
#: Each node's name and options. The first founds the cluster, and so leads it. A flag has the value `None`.
Nodes = Mapping[str, Mapping[str, str | None]]


class Cluster:
    def __init__(self, program: Path, folder: Path, nodes: Nodes, lan: Lan | None, stack: ExitStack) -> None:
        self.program, self.folder, self.nodes, self.lan, self.stack = program, folder, nodes, lan, stack
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def command(self, node: str, *arguments: str | Path) -> list[str | Path]:
        """A command on a node's host, with its data folder."""
        enter = self.lan.enter(node) if self.lan else []
        key = [] if "--socket-dir" in self.nodes[node] else ["--key-file", str(self.folder / "key")]
        return [*enter, self.program, *arguments, "--data-dir", self.folder / node, *key]

    def ask(self, node: str, *arguments: str | Path) -> Any:
        return json.loads(call(self.command(node, *arguments, "--json")) or "null")

    def start(self, node: str) -> None:
        options = {"--name": node, **DEFAULTS, **self.nodes[node]}
        command = self.command(node, *(word for pair in options.items() for word in pair if word))
        console = self.folder / f"{node}.log"
        with console.open("ab") as log:
            process = self.stack.enter_context(background(command, stdout=log, stderr=log, cwd=self.folder))
        self.processes[node] = process
        until(lambda: process.poll() is not None or (self.folder / node / "api.sock").exists(), f"node {node}")
        require(process.poll() is None, f"node {node} stopped: {console.read_text()[-500:]}")

    def kill(self, node: str) -> None:
        process = self.processes.pop(node)
        kill_group(process)
        process.wait()
        (self.folder / node / "api.sock").unlink()

    def wait_until_whole(self) -> None:
        """Waits until every node sees all that are running, a leader, and as many voters as there will be."""
        count = len(self.processes)
        voters = max(odd for odd in [1, 3, 5] if odd <= count)

        def sees_all(node: str) -> bool:
            view = self.ask(node, "status")
            alive = [one for one in view["nodes"] if one["alive"]]
            return bool(view["leader"]) and len(alive) == count and sum(one["voter"] for one in alive) == voters

        until(lambda: all(map(sees_all, self.processes)), "the cluster to form")

    def wait_until_empty(self) -> None:
        stores = [self.folder / node / "store" / "blobs" for node in self.nodes]
        until(lambda: not any(any(store.iterdir()) for store in stores), "the stores to be empty")


def over_tcp(count: int, options: Mapping[str, str] | None = None, lan: Lan | None = None) -> Nodes:
    """Nodes that dial the first one: on loopback, or one on each host of `lan`."""
    on_lan = [f"{address}:{PORT}" for address in lan.addresses.values()] if lan else []
    addresses = on_lan or [f"127.0.0.1:{PORT + number}" for number in range(count)]
    nodes: dict[str, dict[str, str | None]] = {}
    for name, address in zip(names(count), addresses, strict=True):
        dial = {"--peer": addresses[0]} if nodes else {}
        nodes[name] = {"--no-mdns": None, "--listen": address, **dial, **(options or {})}
    return nodes


def names(count: int) -> list[str]:
    return [f"n{number}" for number in range(count)]


@contextmanager
def running(program: Path, parent: Path, nodes: Nodes, lan: Lan | None = None) -> Iterator[Cluster]:
    """A whole cluster, with its files in a temporary folder in `parent`."""
    with tempfile.TemporaryDirectory(dir=parent) as folder, ExitStack() as stack:
        cluster = Cluster(program, Path(folder), nodes, lan, stack)
        first, *others = nodes
        cluster.start(first)
        cluster.wait_until_whole()
        for node in others:
            cluster.start(node)
        cluster.wait_until_whole()
        yield cluster
