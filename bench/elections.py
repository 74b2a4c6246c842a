#!/usr/bin/env python3
"""Measure elections on three nodes in network namespaces. It needs root, iproute2 and a release build.

failover  seconds from kill -9 of the leader until a task that started after it is done
load      whether anyone is elected while the cores are saturated and 100 Mbit/s links are full
"""

import argparse
import base64
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

RELEASE = Path(__file__).resolve().parent.parent / "target" / "release"
HOSTS = ["a", "b", "c"]
MEGABITS = 100

# Streams to the next host and drains the one before, so that links stay full between shuffles too.
FILLER = """
import socket, sys, threading, time
server = socket.create_server(("", 9000))
time.sleep(2)
out = socket.create_connection((sys.argv[1], 9000))
incoming = server.accept()[0]
threading.Thread(target=lambda: all(iter(lambda: incoming.recv(1 << 16), b""))).start()
while True:
    out.sendall(bytes(1 << 16))
"""


def namespace(host: str) -> str:
    return f"mr{os.getpid()}-{host}"


def inside(host: str, command: str) -> str:
    return subprocess.check_output(["ip", "netns", "exec", namespace(host), *command.split()], text=True)


def until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        if time.monotonic() > deadline:
            sys.exit("gave up waiting for the cluster")
        time.sleep(0.1)


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.nodes: dict[str, subprocess.Popen[bytes]] = {}

    def command(self, host: str, *arguments: str | Path) -> list[str | Path]:
        return [RELEASE / "mr-node", *arguments, "--data-dir", self.folder / host, "--key-file", self.folder / "key"]

    def start(self, host: str) -> None:
        node = ["ip", "netns", "exec", namespace(host), *self.command(host, "--name", host, "--cache", "0")]
        self.nodes[host] = subprocess.Popen(node, stderr=subprocess.DEVNULL)
        until((self.folder / host / "api.sock").exists)

    def kill(self, host: str) -> None:
        node = self.nodes.pop(host)
        node.kill()
        node.wait()
        (self.folder / host / "api.sock").unlink()

    def ask(self, host: str, *arguments: str | Path) -> Any:
        printed = subprocess.check_output(self.command(host, *arguments, "--json"), stderr=subprocess.DEVNULL)
        return json.loads(printed or "null")

    def is_whole(self) -> bool:
        views = [self.ask(host, "status") for host in HOSTS]
        return all(view["leader"] and sum(n["alive"] and n["voter"] for n in view["nodes"]) == 3 for view in views)


@contextmanager
def running() -> Iterator[Cluster]:
    with ExitStack() as stack:
        cluster = Cluster(Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))))
        for host in ["switch", *HOSTS]:
            subprocess.run(["ip", "netns", "add", namespace(host)], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", namespace(host)])
        inside("switch", "ip link add lan up type bridge")
        for number, host in enumerate(HOSTS, 1):
            inside("switch", f"ip link add to-{host} up master lan type veth peer name eth0 netns {namespace(host)}")
            inside(host, f"ip address add 10.77.0.{number}/24 dev eth0")
            inside(host, "ip link set eth0 up")
            cluster.start(host)
            stack.callback(cluster.kill, host)
        until(cluster.is_whole)
        yield cluster


def fail_over(cluster: Cluster) -> float:
    leader = cluster.ask("a", "status")["leader"]
    survivor = next(host for host in HOSTS if host != leader)
    lines = cluster.folder / "lines"
    lines.write_text("word\n" * 2000)
    job = cluster.ask(leader, "submit", RELEASE / "examples/slow_wordcount", lines, "--split-lines=1")["id"]
    time.sleep(1 + random.random())
    killed = time.time() * 1000
    cluster.kill(leader)

    def ends() -> list[float]:
        attempts = cluster.ask(survivor, "job", job)["attempts"]
        return [one["end"] for one in attempts if one["state"] == "done" and one["start"] > killed]

    until(ends)
    seconds = (min(ends()) - killed) / 1000
    cluster.ask(survivor, "cancel", job)
    cluster.start(leader)
    until(cluster.is_whole)
    return seconds


def sort_until(cluster: Cluster, host: str, deadline: float) -> int:
    """Sorts fresh input through one node again and again, and returns how often."""
    source, count = cluster.folder / f"input-{host}", 0
    while time.monotonic() < deadline:
        source.write_bytes(base64.encodebytes(os.urandom(40 << 20)))
        job = cluster.ask(host, "submit", "sort", source, "--reducers=6")["id"]
        cluster.ask(host, "wait", job)
        cluster.ask(host, "rm", job)
        count += 1
    return count


def load(cluster: Cluster, seconds: float) -> None:
    for host in HOSTS:
        for side, device in [(host, "eth0"), ("switch", f"to-{host}")]:
            inside(side, f"tc qdisc add dev {device} root tbf rate {MEGABITS}mbit burst 64k latency 50ms")
    before, began = cluster.ask("a", "status"), time.monotonic()
    with ExitStack() as stack, ThreadPoolExecutor(len(HOSTS)) as clients:
        for _ in os.sched_getaffinity(0):
            stack.callback(subprocess.Popen(["sh", "-c", "while :; do :; done"]).kill)
        for number, host in enumerate(HOSTS, 1):
            filler = [sys.executable, "-c", FILLER, f"10.77.0.{number % len(HOSTS) + 1}"]
            stack.callback(subprocess.Popen(["ip", "netns", "exec", namespace(host), *filler]).kill)
        jobs = sum(clients.map(lambda host: sort_until(cluster, host, began + seconds), HOSTS))
    took, after = time.monotonic() - began, cluster.ask("a", "status")
    sent = [int(inside(host, "cat /sys/class/net/eth0/statistics/tx_bytes")) * 8 / took / 1e6 for host in HOSTS]
    print(f"{jobs} jobs in {took:.0f} s, with the links at {', '.join(f'{rate:.0f}' for rate in sent)} Mbit/s")
    print(f"{after['term'] - before['term']} elections")
    sys.exit(any(before[fact] != after[fact] for fact in ["cluster", "term"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["failover", "load"])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=600)
    args = parser.parse_args()
    with running() as cluster:
        if args.measure == "load":
            load(cluster, args.seconds)
        times = [fail_over(cluster) for _ in range(args.kills)]
        print(f"median {statistics.median(times):.2f} s, from {min(times):.2f} to {max(times):.2f} s")


if __name__ == "__main__":
    main()
