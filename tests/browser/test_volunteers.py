"""Browser tabs as workers: they give what nodes give, may vanish or misbehave, and can touch nothing else."""

import gzip
import json
import select
import signal
import socket
import subprocess
import tempfile
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import pytest
import websocket
from conftest import DEADLINE, ROOT, Lab, Node, open_chromium, wait_for
from selenium.webdriver import Chrome
from selenium.webdriver.common.by import By

WORDCOUNT = (ROOT / "examples" / "wordcount.js").read_text()
WORDS = "".join(f"w{n % 97} é{n % 13} 😀{n % 5} all\n" for n in range(3000))

#: Slow enough to be caught in the middle of a task.
SLOW = """
export function map(n, line, emit, task) {
  for (const until = Date.now() + 500; Date.now() < until; );
  task.count("lines");
  emit(line, n);
}
export const reduce = (key, values, emit) => emit(key, values);
"""


class Tab:
    """The volunteer page, in a tab of its own."""

    def __init__(self, browser: Chrome, link: str, **options: object) -> None:
        self.browser = browser
        browser.switch_to.window(browser.window_handles[0])
        browser.switch_to.new_window("tab")
        self.handle = browser.current_window_handle
        browser.get(link + "".join(f"&{name}={value}" for name, value in {"slots": 1, **options}.items()))
        self.wait_until("idle", "working")

    def front(self) -> Chrome:
        self.browser.switch_to.window(self.handle)
        return self.browser

    def text(self, id: str) -> str:
        return self.front().find_element(By.ID, id).text

    def wait_until(self, *states: str) -> None:
        body = self.front().find_element(By.TAG_NAME, "body")
        wait_for(f"the tab to be {states}", lambda: body.get_attribute("data-state") in states)

    def toggle(self) -> None:
        self.front().find_element(By.ID, "toggle").click()

    def close(self) -> None:
        self.front().close()


class MockTab:
    """Speaks a tab's protocol, and whatever else a test likes."""

    def __init__(self, link: str, origin: str | None = None) -> None:
        url = urlsplit(link)
        self.socket = websocket.create_connection(
            f"ws://{url.netloc}/work?{url.query}&name=mock&slots=1",
            origin=origin or f"http://{url.netloc}",
            timeout=DEADLINE,
        )

    def receive(self) -> tuple[int, Any]:
        ticket, body = self.socket.recv().split(" ", 1)
        if ticket == "0":
            self.socket.send("0 {}")
        return int(ticket), json.loads(body)

    def next(self, kind: str) -> tuple[int, Any]:
        """The next frame that has this field. The node speaks every second, so the deadline is kept."""
        return wait_for(f"a frame with {kind}", lambda: kind in (frame := self.receive())[1] and frame)

    def close(self) -> None:
        self.socket.shutdown()


def request(url: str, method: str = "GET", **headers: str) -> tuple[int, bytes]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, None, headers, method=method), timeout=DEADLINE) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def refusal(link: str, origin: str | None = None) -> int:
    with pytest.raises(websocket.WebSocketBadStatusException) as refused:
        MockTab(link, origin)
    return refused.value.status_code


def result(node: Node, job: str) -> bytes:
    return node.command("result", job).stdout


def states(node: Node, job: str) -> list[str]:
    return [attempt["state"] for attempt in node.json("job", job)["attempts"]]


@contextmanager
def new_lab() -> Iterator[Lab]:
    temporary = tempfile.TemporaryDirectory(prefix="mr-", ignore_cleanup_errors=True)
    with temporary as folder, closing(Lab(Path(folder))) as lab:
        yield lab


@pytest.fixture(scope="module")
def chromium(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Chrome]:
    with open_chromium(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@contextmanager
def opening_tabs(browser: Chrome) -> Iterator[Callable[..., Tab]]:
    before = set(browser.window_handles)
    yield lambda link, **options: Tab(browser, link, **options)
    for handle in set(browser.window_handles) - before:
        browser.switch_to.window(handle)
        browser.close()


@pytest.fixture
def open_tab(chromium: Chrome) -> Iterator[Callable[..., Tab]]:
    with opening_tabs(chromium) as opener:
        yield opener


@dataclass
class Outcome:
    output: bytes
    counters: dict[str, int]
    error: str | None
    logs: str


@dataclass
class Place:
    lab: Lab
    node: Node
    options: tuple[str, ...] = ()

    def run(self, source: str, files: dict[str, str | bytes], *options: object) -> Outcome:
        """Runs a job on the first of the files."""
        for name, content in {"job.js": source, **files}.items():
            self.lab.write(name, content)
        job = self.node.submit("job.js", next(iter(files)), "--max-attempts", 1, *options, *self.options)
        output = self.node.command("result", job, check=False).stdout
        report = self.node.json("job", job)
        return Outcome(output, report["counters"], report["error"], self.node.command("logs", job).stdout.decode())


@pytest.fixture(scope="module")
def on_node() -> Iterator[Place]:
    with new_lab() as lab:
        yield Place(lab, lab.start("reference"))


@pytest.fixture(scope="module")
def in_tabs(chromium: Chrome) -> Iterator[Place]:
    """Two nodes that run nothing themselves, with a tab each."""
    with new_lab() as lab, opening_tabs(chromium) as open_tab:
        nodes = lab.cluster("a", "b", slots=0)
        for node in nodes:
            open_tab(node.worker)
        yield Place(lab, nodes[0], ("--browsers",))


KINDS = r"""
const shared = { list: [1] };
const KEYS = ["", "1", 1, 1n, -0, true, false, 1e21, -Infinity, "tab\there", "\0\u2028😀", [], ["l", [2n, "n"]]];
const VALUES = [
  null, "line\nbreak", 0.1 + 0.2, 5e-324, 2 ** 63, Infinity, -(10n ** 30n), [], [[]], ["f", 1], {}, shared,
  JSON.parse('{"__proto__": {"b": 1, "2": [null]}}'), Object.create(null),
];
export function map(n, line, emit) {
  for (const key of KEYS) {
    for (const value of VALUES) emit(key, value);
    emit(key);
    shared.list.push(n);
  }
  for (let i = 1; i < 200; i++) emit("fractions", n / i / 7e7);
}
"""

SAME_JOBS = {
    "fold": (WORDCOUNT, {"in.txt.gz": gzip.compress(WORDS.encode())}, "--reducers", 3),
    "sorted": (WORDCOUNT, {"in.txt": WORDS}, "--split-lines", 1000, "--reducers", 3, "--sorted"),
    "more folded than a batch could send": (
        """
        const bins = Array.from({ length: 5000 }, (_, bin) => String(bin).padStart(99, "0"));
        export const map = (n, line, emit) => { for (let i = 0; i < 3e6; i++) emit(bins[i % bins.length], 1); };
        export const combine = "sum";
        """,
        {"in.txt": "a\n"},
    ),
    "kinds, mapped": (KINDS, {"in.txt": "a\n\nc"}),
    "kinds, reduced": (
        KINDS + "export function reduce(key, values, emit) { for (const value of values) emit(key, value); }",
        {"in.txt": "a\n\nc"},
    ),
    "every hook": (
        """
        export const map = (n, line, emit) => line.split(" ").forEach((word) => emit([word, n % 3], { n: 1 }));
        export const combine = (key, values, emit) => emit(key, { n: values.reduce((sum, { n }) => sum + n, 0) });
        export const reduce = (key, values, emit) => emit(key[0], values.reduce((sum, { n }) => sum + n, key[1]));
        export const partition = ([word], reducers) => word.length % reducers;
        export const compare = (a, b) => b[1] - a[1];
        export const format = (key, value) => `${value} of ${key}`;
        """,
        {"in.txt": WORDS},
        *("--split-lines", 1000, "--reducers", 2),
    ),
    "streamed values": (
        """
        export const map = (n, line, emit) => emit(n % 2, n);
        export const streamValues = true;
        export const reduce = (key, values, emit) => emit(key, values.next().value);
        """,
        {"in.txt": WORDS},
    ),
    "csv, side file and parameter": (
        """
        export function map(n, row, emit, task) {
          emit([task.file, n, task.params.unit, JSON.parse(task.sideFile("side.json"))[row.id]], row);
        }
        """,
        {"in.csv": 'id,__proto__,note\n1,x,"two\nlines"\n2,y,"a ""b"""\n', "side.json": '{"1": "é", "2": "b"}'},
        *("--csv", "--file", "side.json", "-p", "unit=kg"),
    ),
    "read": (
        """
        export const read = (path, text, emit) => JSON.parse(text).forEach((item) => emit(path, item));
        export const map = (path, item, emit) => emit(path, item.n);
        export const reduce = "max";
        """,
        {"in.json": '[{"n": 1},\n{"n": 7.5}]'},
    ),
    "fresh globals": (
        "export const map = (n, line, emit) => emit(n, (globalThis.seen = (globalThis.seen ?? 0) + 1));",
        {"in.txt": "x\n" * 8},
        *("--split-lines", 2),
    ),
    "many frames": (
        """
        export function map(n, line, emit) {
          for (let i = 0; i < 30; i++) emit(i, line.repeat(i === 7 ? 1_200_000 : 50_000));
          if (n === 2) throw new Error("taken back");
        }
        export const reduce = (key, values, emit) => emit(key, values.map((value) => value[0] + value.length));
        """,
        {"in.txt": "a\nb\nc\n"},
        *("--skip-bad-records", 1),
    ),
}


@pytest.mark.parametrize("name", SAME_JOBS)
def test_tabs_give_the_bytes_that_nodes_give(name: str, on_node: Place, in_tabs: Place) -> None:
    expected, got = (place.run(*SAME_JOBS[name]) for place in (on_node, in_tabs))
    assert (expected.error, got.error) == (None, None)
    assert expected.output
    assert (got.output, got.counters) == (expected.output, expected.counters)


def test_a_skipped_record_leaves_only_its_log(on_node: Place, in_tabs: Place) -> None:
    source = """
    console.log("loaded");
    export function map(n, line, emit, task) {
      emit(line, n);
      task.count("seen", 2);
      console.log("line", n, { big: 1n });
      if (line === "bad") throw new RangeError("not good");
    }
    """
    job = (source, {"in.txt": b"a\nbad\n\xff\nb\n"}, "--skip-bad-records", 2)
    expected, got = on_node.run(*job), in_tabs.run(*job)
    assert got.output == expected.output == b"a\t1\nb\t4\n"
    assert got.counters == expected.counters
    assert got.counters["seen"] == 4
    for line in ("loaded", 'line 2 {"big":"1n"}', "in.txt:2: RangeError: not good, at map (job.js:7:", "in.txt:3"):
        assert line in expected.logs
        assert line in got.logs


def test_emit_refuses_what_it_does_on_a_node_in_the_same_words(on_node: Place, in_tabs: Place) -> None:
    source = r"""
    const nest = (depth) => (depth ? [nest(depth - 1)] : 1);
    const loop = {};
    loop.self = loop;
    const PAIRS = [
      [], ["k", NaN], [NaN], ["k", undefined], ["k", [undefined]], ["k", 1, 2], ["\ud83d", 1], ["k", { a: "\ude00" }],
      [null, 1], [[{}], 1], ["k", new Map()], ["k", new (class Point {})()], ["k", () => 1], ["k", Symbol()],
      ["k", loop], ["k", nest(65)],
    ];
    export function map(n, line, emit, task) {
      const calls = PAIRS.map((pair) => () => emit(...pair));
      calls.push(() => task.count("n", 0.5), () => task.sideFile("absent"), () => task.sideFile("side.bin"));
      for (const call of calls) {
        try {
          call();
        } catch (error) {
          emit("refused", String(error));
        }
      }
      emit("deep", nest(64));
    }
    """
    job = (source, {"in.txt": "x\n", "side.bin": b"\x80\xff"}, "--file", "side.bin")
    expected, got = on_node.run(*job), in_tabs.run(*job)
    assert got.output.decode().splitlines() == expected.output.decode().splitlines()
    assert got.output.count(b"refused\t") == 19


FAILURES = {
    "throw": (
        "function helper() { throw new RangeError('not good'); }\nexport function map(n) { if (n > 1) helper(); }",
        ["in.txt:2: RangeError: not good, at helper (job.js:1:", ", at map (job.js:2:"],
    ),
    "reduce": (
        "export const map = (n, line, emit) => emit([line, 1n]);\nexport function reduce() { throw { code: 7 }; }",
        ['reduce of the key ["a",1]: {"code":7}'],
    ),
    "after read": (
        "export const read = (path, text, emit) => emit(1, 2);\nexport function map() { throw 'plain'; }",
        ["in.txt, record 1: plain"],
    ),
    "fold": (
        "export function map(n, line, emit) { emit(line, line); }\nexport const combine = 'sum';",
        ['in.txt:1: Error: "sum", "min" and "max" take numbers, and emit was given a string, at map (job.js:1:'],
    ),
    "returned promise": ("export const map = () => Promise.resolve();", ["in.txt:1: `map` returned a promise"]),
    "rejected promise": (
        "async function helper() { throw new Error('lost'); }\nexport function map() { helper(); }",
        ["Error: lost, in an async function"],
    ),
    "late emit": (
        "export function map(n, line, emit) { (async () => emit(await line))(); }",
        ["the job left work to a promise"],
    ),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_job_fails_as_it_does_on_a_node(name: str, on_node: Place, in_tabs: Place) -> None:
    source, parts = FAILURES[name]
    for place in (on_node, in_tabs):
        error = place.run(source, {"in.txt": "a\nb\n"}).error or ""
        assert [part for part in parts if part not in error] == [], error
        assert "data:" not in error and "blob:" not in error


def test_a_pair_too_large_for_a_frame_is_neither_caught_nor_skipped(in_tabs: Place) -> None:
    source = "export function map(n, line, emit) { try { emit(n, 'é'.repeat(9e6)); } catch {} }"
    assert "16 MiB in one pair" in (in_tabs.run(source, {"in.txt": "a\n"}, "--skip-bad-records", 9).error or "")


@pytest.fixture
def outside() -> Iterator[socket.socket]:
    """A server that job code must not reach."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def was_reached(server: socket.socket, seconds: float = 0) -> bool:
    return bool(select.select([server], [], [], seconds)[0])


WAYS_OUT = """
const url = `http://127.0.0.1:PORT/`;
const event = (target) => new Promise((resolve, reject) => {
  target.onopen = target.onmessage = resolve;
  target.onerror = reject;
});
const nested = `fetch("${url}", { mode: "no-cors" }).then(() => postMessage(1), reportError)`;
const ways = {
  fetch: () => fetch(url, { mode: "no-cors" }),
  socket: () => event(new WebSocket(url.replace("http", "ws"))),
  events: () => event(new EventSource(url)),
  import: () => import(url),
  importScripts: () => importScripts(url),
  worker: () => event(new Worker(url)),
  blobWorker: () => event(new Worker(URL.createObjectURL(new Blob([nested])))),
  dataWorker: () => event(new Worker(`data:text/javascript,${nested}`)),
  storage: () => indexedDB.open("page"),
};
const open = [];
for (const [name, way] of Object.entries(ways)) {
  try {
    await way();
    open.push(name);
  } catch {}
}
try {
  new BroadcastChannel("page").postMessage("from the job");
} catch {}
"""


def test_job_code_reaches_neither_the_network_nor_the_page(
    lab: Lab, open_tab: Callable[..., Tab], outside: socket.socket
) -> None:
    node = lab.start("host", slots=0)
    page = open_tab(node.worker).front()
    page.execute_script("heard = []; channel = new BroadcastChannel('page'); channel.onmessage = () => heard.push(1)")
    ways = WAYS_OUT.replace("PORT", str(outside.getsockname()[1]))

    names = "['self', 'location', 'postMessage', 'onmessage', 'addEventListener', 'MessagePort', 'navigator']"
    source = f"{ways} export const map = (n, line, emit) => emit(open, {names}.filter((name) => name in globalThis));"
    assert Place(lab, node, ("--browsers",)).run(source, {"in.txt": "x\n"}).output == b"[]\t[]\n"

    # The sandbox must hold by itself, for a worker that still has all of its globals.
    page.switch_to.frame(page.find_element(By.TAG_NAME, "iframe"))
    in_worker = """
        const [source, done] = arguments;
        new Worker(URL.createObjectURL(new Blob([source]))).onmessage = ({ data }) => done(data);
    """
    bare = f"(async () => {{ {ways}; postMessage([open, typeof fetch, origin]); }})()"
    assert page.execute_async_script(in_worker, bare) == [[], "function", "null"]
    page.switch_to.default_content()
    assert page.execute_script("return heard") == []
    assert not was_reached(outside)

    # A page with no policy does reach it, so the silence above means something.
    page.get(node.worker.split("?")[0] + "assets/harness.js")
    page.execute_script(f"fetch('http://127.0.0.1:{outside.getsockname()[1]}/', {{ mode: 'no-cors' }})")
    assert was_reached(outside, DEADLINE)


@pytest.mark.parametrize("mishap", ["closed", "frozen", "stopped"])
def test_a_tab_that_goes_midway_loses_nothing(mishap: str, lab: Lab, open_tab: Callable[..., Tab]) -> None:
    node = lab.start("host", slots=0)
    first = open_tab(node.worker, slots=2)
    lab.write("job.js", SLOW)
    lab.write("in.txt", "a\nb\n" * 6)
    job = node.submit("job.js", "in.txt", "--split-lines", 2, "--max-attempts", 1, "--browsers")
    wait_for("a finished task", lambda: first.text("tasks") != "0" and "map-" in first.text("slots"))
    if mishap == "closed":
        first.close()
    elif mishap == "frozen":
        first.front().execute_cdp_cmd("Page.setWebLifecycleState", {"state": "frozen"})
    else:
        first.toggle()
        first.wait_until("stopped")
    second = open_tab(node.worker, slots=2)

    assert result(node, job) == b"a\t[1,3,5,7,9,11]\nb\t[2,4,6,8,10,12]\n"
    assert node.json("job", job)["counters"]["lines"] == 12
    assert set(states(node, job)) > {"done"}, "an attempt was cut short"
    assert second.text("tasks") != "0"

    if mishap != "closed":
        second.close()
        if mishap == "frozen":
            first.front().execute_cdp_cmd("Page.setWebLifecycleState", {"state": "active"})
        else:
            first.toggle()
        assert result(node, node.submit("job.js", lab.write("more.txt", "c\n"), "--browsers")) == b"c\t[1]\n"


def submit_words(lab: Lab, node: Node, *options: object) -> str:
    lab.write("job.js", WORDCOUNT)
    lab.write("secret.txt", "b a b\n")
    return node.submit("job.js", "secret.txt", *options)


COUNTED = b"a\t1\nb\t2\n"


def test_a_background_tab_works_and_shows_markup_as_text(lab: Lab, open_tab: Callable[..., Tab]) -> None:
    node = lab.start("<i>host</i>", slots=0)
    tab = open_tab(node.worker, name="<b>tab</b>")
    page = tab.front()
    assert "<b>tab</b>" in tab.text("identity") and "<i>host</i>" in tab.text("identity")
    page.minimize_window()
    wait_for("the tab to be hidden", lambda: page.execute_script("return document.hidden"))
    assert result(node, submit_words(lab, node, "--browsers")) == COUNTED
    page.set_window_size(1280, 900)
    wait_for("the tab to show its work", lambda: tab.text("tasks") != "0" and tab.text("records") != "0")


def test_a_tab_reconnects_when_its_connection_is_cut(lab: Lab, open_tab: Callable[..., Tab]) -> None:
    node = lab.start("host", slots=0)
    tab = open_tab(node.worker)
    node.process.send_signal(signal.SIGSTOP)
    tab.wait_until("lost")
    node.process.send_signal(signal.SIGCONT)
    tab.wait_until("idle")
    assert result(node, submit_words(lab, node, "--browsers")) == COUNTED


@pytest.fixture
def lan() -> Iterator[str]:
    """An address that is not loopback, on a cable that leads nowhere."""
    links = json.loads(subprocess.check_output(["ip", "-json", "address"]))
    if any(link["addr_info"] for link in links if link["ifname"] != "lo"):
        pytest.fail("this test opens a port to the network, so run it in a closed one, as conftest.py shows")
    steps = """
        link add lan0 type veth peer name lan1
        address add 192.168.77.2/24 dev lan0
        link set lan0 up
        link set lan1 up
    """
    subprocess.run(["ip", "-batch", "-"], input=steps.encode(), check=True)
    yield "192.168.77.2"
    subprocess.run(["ip", "link", "delete", "lan0"], check=True)


def is_listening(host: str, port: int | None) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def test_sharing_opens_the_lan_and_unsharing_voids_the_link(lan: str, lab: Lab, open_tab: Callable[..., Tab]) -> None:
    node = lab.start("host", slots=0)
    assert not is_listening(lan, urlsplit(node.worker).port)

    printed = node.command("dashboard", "--share").stdout.decode()
    link = node.worker
    assert urlsplit(link).hostname == lan
    assert link in printed and "█" in printed
    assert not is_listening(lan, urlsplit(node.dashboard).port)
    tab = open_tab(link)
    assert tab.front().execute_script("return isSecureContext") is False
    assert result(node, submit_words(lab, node, "--browsers")) == COUNTED

    node.command("dashboard", "--unshare")
    tab.wait_until("lost")
    assert not is_listening(lan, urlsplit(link).port)

    node.command("dashboard", "--share")
    assert node.worker != link
    assert refusal(link) == 401
    tab.wait_until("void")


def test_the_port_needs_its_own_token_and_origin(lab: Lab) -> None:
    node = lab.start("host", slots=0)
    link = node.worker
    base = link.split("?")[0]
    for query in ("", "?token=", "?token=wrong", f"?token={node.token}", f"?{urlsplit(link).query[:-1]}"):
        assert request(base + query)[0] == 401
        assert refusal(base + query) == 401
    for origin in ("http://elsewhere.example", "null", node.origin):
        assert request(link, Origin=origin)[0] == 403
        assert refusal(link, origin) == 403
    assert request(link)[0] == 200


def test_a_volunteers_token_gets_browser_tasks_and_nothing_else(lab: Lab) -> None:
    node = lab.start("host", slots=0)
    link = node.worker
    token = parse_qs(urlsplit(link).query)["token"][0]
    private = submit_words(lab, node)
    job = f"/api/jobs/{private}"
    assert private.encode() in request(node.origin + "/api/jobs", Authorization=f"Bearer {node.token}")[1]
    reads = ["/api/jobs", job, f"{job}/result", f"{job}/download", f"{job}/logs", "/metrics"]
    for method, path in [*(("GET", path) for path in reads), ("POST", "/api/jobs"), ("POST", f"{job}/cancel")]:
        for origin, refused in ((node.origin, (401,)), (link.split("/?")[0], (401, 404, 405))):
            status, body = request(f"{origin}{path}?token={token}", method, Authorization=f"Bearer {token}")
            assert status in refused and b"secret" not in body, (method, origin, path)

    with closing(MockTab(link)) as tab:
        for _ in range(3):
            ticket, beat = tab.receive()
            assert ticket == 0 and beat["idle"]
            assert private not in json.dumps(beat)
        node.submit(lab.write("public.js", WORDCOUNT), lab.write("public.txt", "x\n"), "--browsers")
        assert tab.next("load")[1]["load"]["name"].endswith("public.js")
    report = node.json("job", private)
    assert report["state"] in ("queued", "running") and report["attempts"] == []
    assert len(node.json("jobs")) == 2


BAD_REPLIES = {
    "not JSON": ["{"],
    "half a pair": ['{"pairs": ["a"], "done": true}'],
    "an unknown kind": ['{"pairs": [["?"], 1], "done": true}'],
    "null as a key": ['{"pairs": [null, 1], "done": true}'],
    "text under a fold": ['{"pairs": ["a", "1"], "done": true}'],
    "too deep": ['{"pairs": [' + '["l",' * 10_000 + "1" + "]" * 10_000 + ', 1], "done": true}'],
    "too long": [json.dumps({"pairs": ["a" * (17 << 20), 1], "done": True})],
    "endless": ['{"pairs": ["a", 1]' + " " * (4 << 20) + "}"] * 70,
}


def test_a_malformed_or_endless_reply_fails_only_its_attempt(lab: Lab, open_tab: Callable[..., Tab]) -> None:
    node = lab.start("host", slots=0)
    link = node.worker
    for name, replies in BAD_REPLIES.items():
        job = submit_words(lab, node, "--browsers", "--max-attempts", 20)
        with closing(MockTab(link)) as tab:
            ticket, _ = tab.next("map")
            # What came before the fault must not count either.
            tab.socket.send(f'{ticket} {{"pairs": ["wrong", 1], "counts": {{"wrong": 1}}}}')
            with suppress(ConnectionError):
                for reply in replies:
                    tab.socket.send(f"{ticket} {reply}")
            if name != "too long":
                assert tab.next("end") == (ticket, {"end": False}), name
            wait_for(f"the attempt to end on {name}", lambda job=job: states(node, job)[0] != "running")
        assert node.json("job", job)["state"] != "failed", name
        helper = open_tab(link)
        assert result(node, job) == COUNTED, name
        assert "wrong" not in node.json("job", job)["counters"]
        helper.close()
