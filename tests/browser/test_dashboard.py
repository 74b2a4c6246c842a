"""The dashboard, as a user meets it in Chromium, and the HTTP API behind it."""

import http.client
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from conftest import Lab, Node, open_chromium, wait_for
from selenium.webdriver import Chrome, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.select import Select

COPY = "export function map(n, line, emit) { emit(line); }"
ENDLESS = "export function map() { for (;;); }"
#: A form's field: its name, its content and, for an upload, its file name.
Field = tuple[str, str] | tuple[str, str, str]


class Page:
    """The dashboard in a tab."""

    def __init__(self, browser: Chrome, folder: Path) -> None:
        self.browser = browser
        self.downloads = folder / "downloads"

    def open(self, node: Node, route: str = "") -> None:
        self.browser.get(f"{node.dashboard}#/{route}")

    def find(self, selector: str) -> WebElement:
        return wait_for(selector, lambda: self.browser.find_element(By.CSS_SELECTOR, selector))

    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        return self.browser.execute_script(script, selector)

    def shows(self, selector: str, text: str) -> None:
        wait_for(f"{text!r} in {selector}", lambda: any(text in found for found in self.texts(selector)))

    def press(self, label: str, within: str = "main") -> None:
        def click() -> bool:
            scope = self.browser.find_element(By.CSS_SELECTOR, within)
            scope.find_element(By.XPATH, f".//*[self::button or self::a][.='{label}']").click()
            return True

        wait_for(f"{label} in {within}", click)

    def write(self, script: str) -> None:
        editor = self.find("#script")
        wait_for("a script to replace", lambda: editor.get_property("value"))
        editor.send_keys(Keys.CONTROL, "a")
        editor.send_keys(script)

    def choose(self, picker: str, *files: Path) -> None:
        self.find(picker).send_keys("\n".join(map(str, files)))

    def rows(self) -> list[tuple[str, str]]:
        """The result's keys and values."""
        script = "return [...document.querySelectorAll('#result tbody tr')].map((row) => [...row.cells])"
        script += ".map((cells) => cells.map((cell) => cell.textContent))"
        return [(key, value) for key, value, *_ in self.browser.execute_script(script)]

    def download(self) -> bytes:
        self.press("Download")
        saved = wait_for("a download", lambda: [path for path in self.downloads.glob("[!.]*") if is_saved(path)])
        content = saved[0].read_bytes()
        saved[0].unlink()
        return content

    def caret(self) -> tuple[str, int]:
        """The id of what has the focus, and the line of its caret."""
        active = self.browser.switch_to.active_element
        before = active.get_property("value")[: active.get_property("selectionStart")]
        return active.get_attribute("id"), before.count("\n") + 1


def is_saved(path: Path) -> bool:
    return not list(path.parent.glob("*.crdownload")) and path.exists() and path.stat().st_size > 0


@pytest.fixture(scope="module")
def shared_page(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Page]:
    folder = tmp_path_factory.mktemp("chromium")
    with open_chromium(folder) as browser:
        yield Page(browser, folder)


@pytest.fixture
def page(shared_page: Page) -> Iterator[Page]:
    """Fails a test in which a script threw, or broke the page's content security policy."""
    yield shared_page
    print(shared_page.texts("body"))  # Shown by pytest if the test failed.
    shared_page.browser.get("about:blank")
    shared_page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    log = shared_page.browser.get_log("browser")
    assert [entry for entry in log if entry["level"] == "SEVERE" and entry["source"] != "network"] == []


@pytest.fixture
def node(lab: Lab) -> Node:
    return lab.start("a")


class Client:
    """Plain HTTP to a dashboard."""

    def __init__(self, node: Node) -> None:
        self.origin, self.token = node.origin, node.token
        self.authorized = {"Authorization": f"Bearer {self.token}"}

    def send(
        self, method: str, path: str, headers: dict[str, str] | None = None, form: list[Field] | None = None
    ) -> tuple[int, str]:
        """Sends the token unless `headers` are given."""
        headers, body = dict(self.authorized if headers is None else headers), None
        if form is not None:
            headers["Content-Type"] = "multipart/form-data; boundary=frontier"
            body = ("".join(encode(*field) for field in form) + "--frontier--\r\n").encode()
        connection = http.client.HTTPConnection(urlsplit(self.origin).netloc, timeout=30)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def submit(self, *form: Field) -> tuple[int, str]:
        return self.send("POST", "/api/jobs", form=list(form))

    def run(self, *form: Field) -> str:
        """Returns the job's id."""
        status, body = self.submit(*form)
        assert status == 200, body
        return json.loads(body)["id"]


def encode(name: str, content: str, file: str | None = None) -> str:
    upload = "" if file is None else f'; filename="{file}"'
    return f'--frontier\r\nContent-Disposition: form-data; name="{name}"{upload}\r\n\r\n{content}\r\n'


def numbered(lines: int) -> str:
    return "".join(f"{n:04}\n" for n in range(lines))


def test_a_job_is_written_run_and_downloaded_in_the_browser(lab: Lab, node: Node, page: Page) -> None:
    texts = ["the cat and the hat\n" * 50, "a café and a cat\nthe end\n"]
    page.open(node)
    page.press("New job", "nav")
    page.write(
        "export function map(n, line, emit, task) {\n"
        "const dull = task.sideFile('dull.txt').split('\\n');\n"
        "for (const word of line.split(' ')) if (!dull.includes(word)) emit(word, Number(task.params.weight));\n"
        "task.count('lines seen');\n"
        "}\n"
        "export const combine = 'sum';"
    )
    page.choose("#inputs", *(lab.write(f"{n}.txt", text) for n, text in enumerate(texts)))
    page.choose("#sideFiles", lab.write("dull.txt", "a\nand\n"))
    page.press("Add")
    page.browser.switch_to.active_element.send_keys("weight", Keys.TAB, "2")
    page.press("Run job")

    counts = Counter(word for word in "".join(texts).split() if word not in ("a", "and"))
    expected = [(word, str(2 * n)) for word, n in sorted(counts.items())]
    page.shows("#title", "done")
    assert wait_for("the result", page.rows) == expected
    assert page.download().decode() == "".join(f"{word}\t{n}\n" for word, n in expected)
    page.shows("#counters tr", "lines seen52")

    widths = [bar.rect["width"] for bar in page.browser.find_elements(By.CSS_SELECTOR, "#result .plot div")]
    by_word = dict(zip(sorted(counts), widths, strict=True))
    assert by_word["hat"] / by_word["the"] == pytest.approx(counts["hat"] / counts["the"], abs=0.01)

    page.find(".timeline").send_keys(Keys.HOME, Keys.END)
    page.shows(".readout", "reduce-0 on a")


def test_a_built_in_job_runs_on_dropped_files(node: Node, page: Page) -> None:
    page.open(node, "new")
    page.find("[value=grep]").click()
    page.find("#pattern").send_keys("^b")
    page.press("Run job")
    page.shows("[role=alert]", "at least one input file")

    drop = """
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["apple\\nbean\\ncorn\\nbeet\\n"], "food.txt"));
        arguments[0].dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    """
    page.browser.execute_script(drop, page.find("#input .drop"))
    page.shows("#input li", "food.txt")
    page.find("#pattern").send_keys(Keys.CONTROL, Keys.ENTER)
    assert wait_for("the result", lambda: page.texts("#result td")) == ["bean", "beet"]


def test_an_example_runs_as_it_is_and_a_draft_outlives_a_reload(lab: Lab, node: Node, page: Page) -> None:
    page.open(node, "new")
    page.write(COPY)
    page.browser.refresh()
    assert page.find("#script").get_property("value") == COPY

    page.shows("#example", "wordcount.js")
    Select(page.find("#example")).select_by_visible_text("wordcount.js")
    page.browser.switch_to.alert.accept()
    page.choose("#inputs", lab.write("words", "b a b\n"))
    page.press("Run job")
    assert wait_for("the result", page.rows) == [("a", "1"), ("b", "2")]


def test_options_reach_the_job(lab: Lab, node: Node, page: Page) -> None:
    page.open(node, "new")
    page.write("export function map(n, row, emit) { emit(row.town, Number(row.sold)); } export const reduce = 'sum';")
    page.choose("#inputs", lab.write("sales", "Sales\ntown\tsold\nÅre\t1\nBern\t2\nbad\nÅre\t4\n".encode("cp1252")))
    page.find("#csv").click()
    page.find("#sorted").click()
    Select(page.find("#delimiter")).select_by_visible_text("Tab")
    for option, value in {"encoding": "windows-1252", "skip-lines": 1, "skip-bad-records": 1, "reducers": 2}.items():
        page.find(f"#{option}").send_keys(str(value))
    page.press("Run job")
    assert wait_for("the result", page.rows) == [("Bern", "2"), ("Åre", "5")]
    assert page.texts("#reduces") == ["2 of 2"]

    page.press("New job", "nav")
    Select(page.find("#browsers")).select_by_value("only")
    page.press("Run job")
    page.shows(".phases .notice", "browser")


def test_errors_point_to_their_line(lab: Lab, node: Node, page: Page) -> None:
    page.open(node, "new")
    page.write("export function map() {\nconst fine = 1;\nlet = ;\n}")
    page.choose("#inputs", lab.write("sales.txt", "good\nbad\n"))
    page.press("Run job")
    page.shows("[role=alert]", "job.js:3")
    assert page.texts(".editor .wrong") == ["let = ;"]
    assert page.caret() == ("script", 3)
    assert node.json("jobs") == []

    throw = "if (line === 'bad') throw new RangeError('not good');"
    script = f"export function map(n, line, emit) {{\n{throw}\nemit(line);\n}}"
    page.write(script)
    page.press("Run job")
    page.shows("#title", "failed")
    page.shows("[role=alert]", "sales.txt:2: RangeError: not good")
    assert page.texts(".excerpt .wrong") == [throw]
    assert len(page.texts(".attempt.failed")) == len(page.texts("#attempts .badge.failed")) == 4

    page.press("Edit line 2")
    page.shows(".editor .wrong", throw)
    assert page.caret() == ("script", 2)
    assert page.find("#script").get_property("value") == script
    page.shows("#input li", "sales.txt")


def test_cancel_stops_a_job_and_refreshes_keep_the_focus(lab: Lab, node: Node, page: Page) -> None:
    lab.write("endless.js", ENDLESS)
    job = node.submit("endless.js", lab.write("input", "x\n"))
    page.open(node, "jobs")
    link = page.find(f"a[href='#/jobs/{job}']")
    page.browser.execute_script("arguments[0].focus()", link)
    node.submit("sort", "input")
    page.shows("#jobs tbody tr:first-child", "sort")
    assert page.browser.switch_to.active_element == link

    link.send_keys(Keys.ENTER)
    page.press("Cancel job")
    page.browser.switch_to.alert.accept()
    page.shows("#title", "cancelled")
    assert node.json("job", job)["state"] == "cancelled"
    page.press("Remove")
    page.browser.switch_to.alert.accept()
    page.shows("#jobs tbody tr:last-child", "sort")
    page.open(node, f"jobs/{job}")
    page.shows("h1", "No such job")


def test_results_and_logs_come_in_pages(lab: Lab, node: Node, page: Page) -> None:
    script = "export function map(n, line, emit) { if (n % 10 == 1) console.log('from', line); emit(line, n); }"
    lab.write("job.js", script + "export const reduce = 'sum';")
    job = node.submit("job.js", lab.write("input", numbered(250)), "--split-lines", 10, "--reducers", 3)
    expected = [tuple(line.split("\t")) for line in node.command("result", job).stdout.decode().splitlines()]
    assert len(expected) == 250

    page.open(node, f"jobs/{job}")
    pages = [wait_for("the first page", page.rows)]
    while page.texts("#result button:not([aria-disabled])")[-1] == "Next":
        page.press("Next", "#result")
        pages.append(wait_for("the next page", lambda: page.rows() != pages[-1] and page.rows()))
    assert [row for rows in pages for row in rows] == expected
    assert max(map(len, pages)) <= 100
    page.press("Previous", "#result")
    wait_for("the page before", lambda: page.rows() == pages[-2])

    page.shows("#logs", "1 to 20 of 25")
    logs = page.texts("#logs pre")
    page.press("Next", "#logs")
    page.shows("#logs", "21 to 25 of 25")
    assert sorted(logs + page.texts("#logs pre")) == [f"from {n:04}\n" for n in range(0, 250, 10)]


def test_the_list_of_jobs_comes_in_pages(lab: Lab, page: Page) -> None:
    node = lab.start("a", slots=0)
    client = Client(node)
    newest_first = [f"#/jobs/{client.run(('job', 'sort'), ('input', 'x', 'x'))}" for _ in range(103)][::-1]

    def links() -> list[str]:
        return page.browser.execute_script("return [...document.querySelectorAll('#jobs a')].map((a) => a.hash)")

    page.open(node, "jobs")
    assert wait_for("the first page", links) == newest_first[:100]
    page.press("Next")
    page.shows("#jobs", "101 to 103 of 103")
    assert links() == newest_first[100:]


def test_a_job_of_many_tasks_is_drawn_from_a_bounded_number(lab: Lab, node: Node, page: Page) -> None:
    job = node.submit("grep", "-p", "pattern=0000", lab.write("input", numbered(1100)), "--split-lines", 1)
    node.command("wait", job)
    page.open(node, f"jobs/{job}")
    page.shows("#timeline", "of 1,100 attempts")
    assert page.texts("#maps") == ["1,100 of 1,100"]
    assert 0 < len(page.texts(".attempt")) <= 1000
    assert len(page.texts(".density")) == 1


def test_a_page_on_a_follower_keeps_updating_through_a_leader_kill(lab: Lab, page: Page) -> None:
    nodes = lab.cluster("a", "b", "c")
    leader = lab.nodes[nodes[0].json("status")["leader"]]
    follower = next(node for node in nodes if node is not leader)
    # Six tasks end at once. The rest wait for the test, so that the job is sure to span the kill.
    gate = lab.folder / "gate"
    mapper = f"read n; [ $n -lt 6 ] || until [ -e {gate} ]; do sleep 0.05; done; echo $n"
    job = follower.submit("shell", lab.write("input", numbered(30)), "--split-lines", 1, "--mapper", mapper)

    page.open(follower, f"jobs/{job}")
    page.shows(".lane:has(.unfinished) .lane-name", leader.name)
    page.browser.execute_script("window.isSameLoad = true")
    leader.kill()
    page.shows(".mark.lost", f"{leader.name} lost")
    page.shows(".lane:has(.attempt.lost) .lane-name", leader.name)
    successor = follower.json("status")["leader"]
    assert successor != leader.name
    page.shows(".mark.elected", f"{successor} elected")

    gate.touch()
    page.shows("#title", "done")
    assert page.texts("#maps") == ["30 of 30"]
    page.press("Cluster", "nav")
    page.shows("[data-figure=Leader] .value", successor)
    assert page.texts("#nodes tr:has(.badge.down) strong") == [leader.name]
    page.shows("#events li", f"{leader.name} was lost")
    assert page.browser.execute_script("return window.isSameLoad")


def test_a_page_says_when_its_node_is_gone_and_carries_on(lab: Lab, node: Node, page: Page) -> None:
    address = urlsplit(node.origin).netloc
    page.open(node, "jobs")
    page.shows("#jobs", "No jobs yet")
    node.kill()
    page.shows("#trouble", "does not answer")
    lab.start("a", http=address).submit("sort", lab.write("input", "x\n"))
    page.shows("#jobs tbody", "sort")
    assert page.texts("#trouble") == [""]


def test_the_cluster_page_shows_usage_and_lends_the_browser(node: Node, page: Page) -> None:
    page.open(node)
    page.shows("#nodes .badge", "leader")
    for column, text in [("Load", "core"), ("Memory", "iB of"), ("Disk", "free")]:
        page.shows(f"#nodes [data-label={column}]", text)

    dashboard = page.browser.current_window_handle
    page.press("Lend this browser")
    (volunteer,) = wait_for("a new tab", lambda: set(page.browser.window_handles) - {dashboard})
    page.browser.switch_to.window(dashboard)  # It polls only while it is in front.
    page.shows("[data-figure=Volunteers] .value", "1")
    assert page.texts("#volunteers [data-label=Through]") == ["a"]
    page.browser.switch_to.window(volunteer)
    assert page.browser.execute_script("return opener") is None
    page.browser.close()
    page.browser.switch_to.window(dashboard)
    page.shows("#volunteers", "No browser is lending")


def test_markup_shows_as_text_and_fits_a_phone(lab: Lab, page: Page) -> None:
    name, file, key, log = (f"<img src=x id={what}>" for what in ("node", "file", "key", "log"))
    node = lab.start(name)

    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)

    def is_harmless() -> bool:
        fits = page.browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
        return fits and page.texts("img") == []

    page.open(node)
    for place in ("#serving", "#nodes strong", "[data-figure=Leader]", "#events"):
        page.shows(place, name)
    assert is_harmless()

    page.press("New job", "nav")
    body = f"console.log('{log}'); task.count(line); emit(line, task.file.repeat(20));"
    page.write(f"export function map(n, line, emit, task) {{ {body} }}")
    page.choose("#inputs", lab.write(file, key))
    page.shows("#input li", file)
    assert is_harmless()

    page.press("Run job")
    assert wait_for("the result", page.rows) == [(key, file * 20)]
    for place, text in [("#logs pre", log), ("#logs h3", name), ("#counters", key), (".lane-name", name)]:
        page.shows(place, text)
    assert is_harmless()

    lab.write(f"{key}.js", "export function map(n, line) { throw new Error(line); }")
    job = node.submit(f"{key}.js", file, "--max-attempts", 1)
    page.press("Jobs", "nav")
    page.shows("#jobs a", f"{key}.js")
    assert is_harmless()
    page.find(f"a[href='#/jobs/{job}']").click()
    page.shows("[role=alert]", f"{file}:1: Error: {key}")
    assert is_harmless()


def test_nothing_is_read_or_changed_without_the_token_and_the_origin(lab: Lab, node: Node) -> None:
    client = Client(node)
    done = client.run(("script", COPY), ("input", "confidential\n", "input"))
    node.command("wait", done)
    running = client.run(("script", ENDLESS), ("input", "x\n", "input"))
    reads = ["/", "/metrics", "/api/cluster", "/api/jobs", "/api/examples"]
    reads += [f"/api/jobs/{done}{rest}" for rest in ("", "/logs", "/result", "/download")]
    requests: list[tuple[str, str, list[Field] | None]] = [("GET", path, None) for path in reads]
    requests += [("POST", f"/api/jobs/{running}/cancel", None)]
    requests += [("POST", "/api/jobs", [("job", "sort"), ("input", "x\n", "input")])]

    worker = urlsplit(node.worker)
    volunteer = parse_qs(worker.query or worker.fragment)["token"][0]
    wrong = ["", "0" * len(client.token), client.token[:-1], client.token + "0", volunteer]
    foreign = ["http://example.invalid", "null", f"http://{worker.netloc}", client.origin + ".example.invalid"]
    callers = [(401, "", {})]
    callers += [(401, f"?token={token}", {}) for token in wrong]
    callers += [(401, "", {"Authorization": f"Bearer {token}"}) for token in wrong]
    callers += [(403, "", {**client.authorized, "Origin": origin}) for origin in foreign]
    for expected, query, headers in callers:
        for method, path, form in requests:
            status, body = client.send(method, path + query, headers, form)
            assert status == expected, (method, path, query, headers)
            assert not any(secret in body for secret in ("confidential", done, client.token))

    assert [(job["id"], job["end"] is None) for job in node.json("jobs")] == [(done, False), (running, True)]
    # The same requests do work for the right caller.
    for method, path, form in requests:
        status, body = client.send(method, f"{path}?token={client.token}", {"Origin": client.origin}, form)
        assert status == 200, (path, body)
    assert node.json("job", running)["state"] == "cancelled"


def test_no_request_starts_a_shell_or_rust_job(lab: Lab, node: Node) -> None:
    client, witness = Client(node), lab.folder / "ran"
    command = f"touch {witness}"
    program = lab.write("program", f"#!/bin/sh\n{command}\n")
    program.chmod(0o755)
    forms: list[list[Field]] = [
        [("job", "shell"), ("mapper", command)],
        [("job", "shell"), ("each", command)],
        [("job", "shell")],
        [("job", "streaming")],
        [("job", str(program))],
        [("job", str(lab.write("job.js", COPY)))],
        [("job", "./program"), ("file", program.read_text(), "program")],
        [("job", program.read_text(), "program")],
        [("script", program.read_text(), "program")],
        [("job", "sort"), ("mapper", command)],
    ]
    for form in forms:
        status, body = client.submit(*form, ("input", "x\n", "input"))
        assert status == 400, (form, body)
    assert node.json("jobs") == []
    assert not witness.exists()


def test_a_file_name_is_never_a_path_on_the_node(lab: Lab, node: Node) -> None:
    client, kept = Client(node), lab.write("kept", "private\n")
    names = [str(kept), "../" * 12 + str(kept), *("../" * depth + "escaped" for depth in range(1, 4))]
    for name in names:
        for form in ([("input", "sent\n", name)], [("input", "sent\n", "input"), ("file", "side\n", name)]):
            status, body = client.submit(("script", COPY), *form)
            assert status in (200, 400), body
            if status == 200:
                assert node.command("result", json.loads(body)["id"]).stdout == b"sent\n"
    assert kept.read_text() == "private\n"
    assert list(lab.folder.rglob("escaped")) == []

    # With no file name, the field's text must not be taken for one.
    assert client.submit(("job", "sort"), ("input", str(kept)))[0] == 400
    assert client.send("GET", "/assets/style.css", {})[0] == 200
    for path in ("../" * 12 + str(kept), "..%2F" * 12 + str(kept).replace("/", "%2F"), str(kept)):
        status, body = client.send("GET", f"/assets/{path}", {})
        assert status in (400, 401, 404) and "private" not in body


def test_metrics_are_prometheus_text(lab: Lab) -> None:
    node = lab.start('a"b')
    node.command("wait", node.submit("sort", lab.write("input", "x\n")))
    status, text = Client(node).send("GET", "/metrics")
    assert status == 200

    label = r'\w+="(?:[^"\\]|\\[\\"n])*"'
    samples = {}
    for line in text.splitlines():
        if not line.startswith("#"):
            sample = re.fullmatch(rf"((\w+)(?:\{{{label}(?:,{label})*\}})?) (\S+)", line)
            assert sample and f"# TYPE {sample[2]} " in text, line
            samples[sample[1]] = float(sample[3])
    assert samples['mr_jobs{state="done"}'] == 1
