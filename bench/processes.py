"""Runs commands, and reads what processes cost."""

import ctypes
import os
import resource
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]
#: Seconds that one command may take, so that a job which hangs costs one row and not the table.
LIMIT = 1800
PR_SET_CHILD_SUBREAPER = 36


class Failure(Exception):
    """A measurement could not be taken, or its result is wrong."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def until(holds: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        require(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(0.05)


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def background(command: Command, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a command in a process group of its own, which is killed on the way out."""
    with subprocess.Popen(command, process_group=0, **{"stdin": subprocess.DEVNULL, **options}) as process:
        try:
            yield process
        finally:
            kill_group(process)


def call(command: Command, limit: float = LIMIT, **options: Any) -> bytes:
    """Runs a command that must succeed, and returns what it printed."""
    with background(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        # `communicate` would poll if it had the timeout, and that would add to the time of a short command.
        timer = threading.Timer(limit, kill_group, [process])
        timer.start()
        try:
            printed, errors = process.communicate()
            ending = f"exited with {process.returncode}" if timer.is_alive() else f"took over {limit} s"
        finally:
            timer.cancel()
    shown = shlex.join(map(str, command))[:200]
    require(process.returncode == 0, f"`{shown}` {ending}: {errors[-500:].decode(errors='replace')}")
    return printed


def cpu_seconds(pid: int) -> float:
    """What all threads of a process have used, from the clock that `clock_getcpuclockid` names."""
    return time.clock_gettime(~pid << 3 | 2)


def memory(pid: int, *fields: str) -> int:
    """The bytes under some fields of a process's status."""
    lines = (line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(line[1]) << 10 for line in lines if line[0].rstrip(":") in fields)


def parents() -> dict[int, int]:
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(FileNotFoundError, ProcessLookupError):
            found[int(name)] = int(Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return found


def cpu_of_all(action: Callable[[], object]) -> float:
    """The CPU seconds of all processes that `action` starts, even those that their parents do not wait for."""
    earlier, before = set(parents()), resource.getrusage(resource.RUSAGE_CHILDREN)
    prctl = ctypes.CDLL(None).prctl
    require(prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0, "cannot adopt the command's processes")

    def have_ended() -> bool:
        adopted = [pid for pid, parent in parents().items() if parent == os.getpid() and pid not in earlier]
        for pid in adopted:
            os.waitpid(pid, os.WNOHANG)
        return not adopted

    try:
        action()
        until(have_ended, "the command's processes to end")
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def peak_memory(action: Callable[[], object]) -> int:
    """The most anonymous memory, shared or not, that the processes which `action` starts hold together."""
    earlier, done, peak = set(parents()), threading.Event(), 0

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.005):
            new = {pid: parent for pid, parent in parents().items() if pid not in earlier}
            generation, total = {os.getpid()}, 0
            while generation := {pid for pid, parent in new.items() if parent in generation}:
                for pid in generation:
                    with suppress(FileNotFoundError, ProcessLookupError):
                        total += memory(pid, "RssAnon", "RssShmem")
            peak = max(peak, total)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        action()
    finally:
        done.set()
        watcher.join()
    require(peak, "the command ended before its memory could be read")
    return peak
