"""Real nodes and a real Chromium, for the tests of the pages that a node serves.

Run them where there is no network but loopback:

    unshare -n sh -c 'ip link set lo up; pytest tests/browser'

MR_NODE_PROGRAM names the binary, which is target/debug/mr-node otherwise.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlsplit

import pytest
from selenium import webdriver
from selenium.common.exceptions import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver.chrome.service import Service

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("MR_NODE_PROGRAM", ROOT / "target" / "debug" / "mr-node")).resolve()
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("MR_")}

#: Seconds. Generous, because only a test that fails waits it out.
DEADLINE = 30

T = TypeVar("T")


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = DEADLINE) -> T:
    """Returns the first true value of `probe`. An element that is missing or was replaced counts as "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            last: object = (value := probe())
            if value:
                return value
        except (NoSuchElementException, StaleElementReferenceException) as error:
            last = error.msg
        if time.monotonic() > deadline:
            pytest.fail(f"waited {seconds} s for {what}; last saw {last!r}")
        time.sleep(0.1)


@dataclass
class Node:
    name: str
    folder: Path
    process: subprocess.Popen[bytes]

    def command(self, *args: object, check: bool = True) -> subprocess.CompletedProcess[bytes]:
        """Runs `mr-node ARGS` against this node, in the lab's folder."""
        line = [str(word) for word in (PROGRAM, *args, "--data-dir", self.folder)]
        ran = subprocess.run(
            line,
            cwd=self.folder.parent,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=2 * DEADLINE,
            check=False,
        )
        assert ran.returncode == 0 or not check, f"{line} exited {ran.returncode}: {ran.stderr.decode()}"
        return ran

    def json(self, *args: object) -> Any:
        return json.loads(self.command(*args, "--json").stdout)

    def submit(self, *args: object) -> str:
        """Returns the job's id."""
        return self.command("submit", *args).stdout.decode().strip()

    @property
    def dashboard(self) -> str:
        """The dashboard's link, with its token."""
        return self.json("dashboard")["dashboard"]

    @property
    def worker(self) -> str:
        """The volunteers' link, with its token."""
        return self.json("dashboard")["worker"]

    @property
    def origin(self) -> str:
        return "http://" + urlsplit(self.dashboard).netloc

    @property
    def token(self) -> str:
        return parse_qs(urlsplit(self.dashboard).query)["token"][0]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Lab:
    """A folder, and nodes that find each other through Unix sockets in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.nodes: dict[str, Node] = {}
        self._folders: dict[str, Path] = {}

    def write(self, name: str, content: str | bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def start(self, name: str, *options: object, slots: int = 1, http: str = "127.0.0.1:0") -> Node:
        """Starts a node, or starts a killed one again, and returns once it is in a cluster with a leader."""
        # Not named after the node, whose name may hold anything.
        folder = self._folders.setdefault(name, self.folder / f"node-{len(self._folders)}")
        line = [PROGRAM, "--data-dir", folder, "--name", name, "--socket-dir", self.folder / "sockets"]
        line += ["--http", http, "--slots", slots, *options]
        with folder.with_suffix(".log").open("ab") as log:
            process = subprocess.Popen(
                [str(word) for word in line], env=ENVIRONMENT, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        node = self.nodes[name] = Node(name, folder, process)

        def has_leader() -> bool:
            assert process.poll() is None, folder.with_suffix(".log").read_text()
            ran = node.command("status", "--json", check=False)
            return ran.returncode == 0 and json.loads(ran.stdout)["leader"] is not None

        wait_for(f"{name} to have a leader", has_leader)
        return node

    def cluster(self, *names: str, slots: int = 1) -> list[Node]:
        """Starts nodes, and returns once they are one cluster in which as many vote as will."""
        nodes = [self.start(name, slots=slots) for name in names]
        voters = max(count for count in (1, 3, 5) if count <= len(names))

        def has_formed(node: Node) -> bool:
            alive = [member for member in node.json("status")["nodes"] if member["alive"]]
            return len(alive) == len(names) and sum(member["voter"] for member in alive) == voters

        wait_for("one cluster", lambda: all(map(has_formed, nodes)))
        return nodes

    def close(self) -> None:
        for node in self.nodes.values():
            node.kill()
        # Shown by pytest if the test failed.
        for name, folder in self._folders.items():
            print(f"--- {name}\n{folder.with_suffix('.log').read_text(errors='replace')[-4000:]}")


def open_chromium(folder: Path, *flags: str) -> webdriver.Chrome:
    """Headless Chromium that keeps its profile in `folder`, and saves downloads in `folder / "downloads"`."""
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert program and driver, "install the packages chromium and chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in (
        "--headless=new",
        "--no-sandbox",  # Chromium's sandbox refuses to run as root, as in CI.
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-first-run",
        "--no-proxy-server",
        "--window-size=1280,900",
        f"--user-data-dir={folder / 'profile'}",
        *flags,
    ):
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(folder / "downloads")})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # With both paths given, Selenium downloads nothing.
    return webdriver.Chrome(options=options, service=Service(driver, env=ENVIRONMENT))


@pytest.fixture
def lab() -> Iterator[Lab]:
    # pytest's own folders have names too long for a Unix socket.
    with tempfile.TemporaryDirectory(prefix="mr-", ignore_cleanup_errors=True) as folder:
        made = Lab(Path(folder))
        yield made
        made.close()


@pytest.fixture
def open_browser(tmp_path: Path) -> Iterator[Callable[..., webdriver.Chrome]]:
    """Opens a Chromium with extra flags. The first one saves its downloads in `downloads`."""
    with ExitStack() as opened:
        folders = (tmp_path / f"chromium-{n}" for n in range(100))
        yield lambda *flags: opened.enter_context(open_chromium(next(folders), *flags))


@pytest.fixture
def browser(open_browser: Callable[..., webdriver.Chrome]) -> webdriver.Chrome:
    return open_browser()


@pytest.fixture
def downloads(tmp_path: Path) -> Path:
    return tmp_path / "chromium-0" / "downloads"
