"""Keeps each peer up in a process of its own, from the first row that needs it to the last."""

import json
import os
import shutil
import site
import subprocess
import tempfile
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path

from inputs import write_sample
from processes import background, require

#: These have compilers or workers to warm up.
WARMED = ["spark-sql", "spark-cluster", "pyspark", "ray", "dask"]


class Peer:
    def __init__(self, name: str, python: Path, console: Path) -> None:
        self.name, self.console, self.stack = name, console, ExitStack()
        self.warm: set[str] = set()
        # This is the peer's home, for all that it leaves behind. Ray puts sockets here, so the path must be short.
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        command = [str(python), str(Path(__file__).with_name("peers.py")), name]
        own = dict.fromkeys(["HOME", "TMPDIR", "SPARK_LOCAL_DIRS"], str(self.folder))
        env = {**os.environ, "PYTHONUSERBASE": site.getuserbase(), **own}
        with console.open("wb") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "bufsize": 0}
            self.process = self.stack.enter_context(background(command, cwd=self.folder, env=env, **pipes))

    def run(self, workload: str, source: Path, result: Path) -> float:
        """The seconds of one run, by the peer's own clock."""
        assert self.process.stdin and self.process.stdout
        result.mkdir()
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps([workload, str(source), str(result)]).encode() + b"\n")
        answer = self.process.stdout.readline()
        if not answer:
            self.stop()
        require(answer, f"{self.name} failed; see {self.console}")
        return float(answer)

    def warm_up(self, workload: str, source: Path) -> None:
        if self.name in WARMED and workload not in self.warm:
            sample, result = self.folder / "sample", self.folder / "result"
            write_sample(source, sample)
            self.run(workload, sample, result)
            shutil.rmtree(sample)
            shutil.rmtree(result)
            self.warm.add(workload)

    def stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(20)
        self.stack.close()


class Pool:
    def __init__(self, python: Path, logs: Path) -> None:
        self.python, self.logs = python, logs
        self.up: dict[str, Peer] = {}

    def get(self, name: str) -> Peer:
        if name not in self.up or self.up[name].process.returncode is not None:
            self.up[name] = Peer(name, self.python, self.logs / f"{name}.log")
        return self.up[name]

    def keep_only(self, names: Collection[str]) -> None:
        """Stops the others, since even an idle peer takes memory and some of a core."""
        for name in [name for name in self.up if name not in names]:
            self.up.pop(name).stop()
