#!/usr/bin/env python3
"""Measure elections on three nodes in network namespaces. It needs root, iproute2 and a release build.

failover  seconds from kill -9 of the leader until a task that started after it is done
load      whether anyone is elected while the cores are saturated and 100 Mbit/s links are full
"""

import argparse
import base64
import os
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from clusters import RELEASE, Cluster, running
from network import Lan, switched
from processes import background, until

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


def fail_over(cluster: Cluster) -> float:
    leader = cluster.ask("a", "status")["leader"]
    survivor = next(host for host in HOSTS if host != leader)
    lines = cluster.folder / "lines"
    lines.write_text("word\n" * 2000)
    job = cluster.ask(leader, "submit", cluster.program.parent / "examples/slow_wordcount", lines, "--split-lines=1")[
        "id"
    ]
    time.sleep(1 + random.random())
    killed = time.time() * 1000
    cluster.kill(leader)

    def ends() -> list[float]:
        attempts = cluster.ask(survivor, "job", job)["attempts"]
        return [one["end"] for one in attempts if one["state"] == "done" and one["start"] > killed]

    until(ends, "a task to end")
    seconds = (min(ends()) - killed) / 1000
    cluster.ask(survivor, "cancel", job)
    cluster.start(leader)
    cluster.wait_until_whole()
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


def load(cluster: Cluster, lan: Lan, seconds: float) -> None:
    lan.limit(MEGABITS)
    before, began = cluster.ask("a", "status"), time.monotonic()
    with ExitStack() as stack, ThreadPoolExecutor(len(HOSTS)) as clients:
        for _ in os.sched_getaffinity(0):
            stack.enter_context(background(["sh", "-c", "while :; do :; done"]))
        for number, host in enumerate(HOSTS, 1):
            filler = [sys.executable, "-c", FILLER, lan.addresses[HOSTS[number % len(HOSTS)]]]
            stack.enter_context(background([*lan.enter(host), *filler]))
        jobs = sum(clients.map(lambda host: sort_until(cluster, host, began + seconds), HOSTS))
    took, after = time.monotonic() - began, cluster.ask("a", "status")
    sent = [lan.sent(host) * 8 / took / 1e6 for host in HOSTS]
    print(f"{jobs} jobs in {took:.0f} s, with the links at {', '.join(f'{rate:.0f}' for rate in sent)} Mbit/s")
    print(f"{after['term'] - before['term']} elections")
    sys.exit(any(before[fact] != after[fact] for fact in ["cluster", "term"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["failover", "load"])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--release-dir", type=lambda text: Path(text).resolve(), default=RELEASE)
    args = parser.parse_args()
    program = args.release_dir / "mr-node"
    with switched(HOSTS) as lan, running(program, Path("/var/tmp"), {host: {} for host in HOSTS}, lan) as cluster:
        if args.measure == "load":
            load(cluster, lan, args.seconds)
        times = [fail_over(cluster) for _ in range(args.kills)]
        print(f"median {statistics.median(times):.2f} s, from {min(times):.2f} to {max(times):.2f} s")


if __name__ == "__main__":
    main()
