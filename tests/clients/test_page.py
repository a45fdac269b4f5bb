"""The page at /, in headless Chromium."""

# mypy: allow-untyped-decorators
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from gate import GatedDaemon
from harness import CLASSIFIERS, TINY_ROBERTA, Daemon, pack_tensors, read_tensors, wait_until
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

LONG_PROGRAM = "dup3(r1, 0x25, 0x80000)\n" * 17000
MARKUP = "<img/src=x/onerror=document.title=1></pre><script>document.title=1</script>&amp;"


class Page:
    def __init__(self, browser: webdriver.Chrome) -> None:
        self.browser = browser

    def __getitem__(self, name: str) -> Any:
        return self.browser.find_element("id", name)

    def open(self, daemon: Daemon) -> None:
        self.browser.get(daemon.url)
        wait_until(self["explain"].is_enabled)

    def each(self, selector: str, expression: str = "e.textContent") -> Any:
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return self.browser.execute_script(script, selector)

    def fill(self, **values: str) -> None:
        for name, value in values.items():
            if self[name].tag_name == "select":
                Select(self[name]).select_by_value(value)
            else:
                self.browser.execute_script("arguments[0].value = arguments[1]", self[name], value)

    def press(self, *keys: str) -> None:
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def drop(self, path: Path, onto: str) -> None:
        box = self[onto].rect
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            event = {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "data": data}
            self.browser.execute_cdp_cmd("Input.dispatchDragEvent", event)

    def explain(self, **values: str) -> None:
        self.fill(**values)
        self["explain"].click()
        wait_until(self["explain"].is_enabled)

    def figures(self) -> dict[str, str]:
        return dict(zip(self.each("dt"), self.each("dd"), strict=True))

    def heat(self) -> Any:
        sign = "(e.classList.contains('lowers') ? -1 : 1)"
        return self.each(".token", f"{sign} * e.style.getPropertyValue('--heat')")


@pytest.fixture(scope="module")
def browser() -> Iterator[webdriver.Chrome]:
    options = webdriver.ChromeOptions()
    options.binary_location = str(shutil.which("chromium"))
    # Chromium's sandbox cannot start as root, which is how containers run tests.
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1100,1000"):
        options.add_argument(f"--{flag}")
    # No name resolves, so the browser reaches only the daemon.
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_argument("--no-proxy-server")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(browser: webdriver.Chrome) -> Iterator[Page]:
    """Fails a test in which a script threw, or the content security policy stopped anything."""
    yield Page(browser)
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_a_label_is_explained_as_captum_does(page: Page, daemon: Daemon, expected: Any) -> None:
    text, answers = expected["programs"][2]["text"], expected["classifiers"]["stage3"]
    page.open(daemon)
    page.explain(program=text, target="classifier", classifier="stage3", label="Reach_Other")

    shown = dict(zip(page.each("#classes th"), page.each("#classes td:last-child"), strict=True))
    assert shown == {label: f"{p:.1%}" for label, p in answers["probabilities"][2].items()}
    captum = answers["third_by_label"]["Reach_Other"]
    assert page.figures()["Probability of Reach_Other"] == f"{captum['score']:.4f}"
    largest = max(map(abs, captum["scores"]))
    assert page.heat() == pytest.approx([s / largest for s in captum["scores"]], abs=2e-3)

    sums = dict.fromkeys(range(text.count("\n")), 0.0)
    pieces = page.each(".token")
    for i, score in enumerate(captum["scores"]):
        sums["".join(pieces[:i]).count("\n")] += score
    calls = list(sums.values())
    assert page.each("#calls td:nth-child(3)", "+e.textContent") == pytest.approx(calls, abs=2e-4)
    widths = page.each("#calls .bar div", "e.offsetWidth")
    scale = max(widths) / max(map(abs, calls))
    assert widths == pytest.approx([abs(score) * scale for score in calls], abs=2)


def test_the_other_targets_and_method(page: Page, daemon: Daemon, expected: Any) -> None:
    programs, similarity = expected["programs"], expected["similarity"]
    page.open(daemon)
    page.explain(program=programs[0]["text"], target="reference", reference=programs[3]["text"])
    assert (
        page.figures()["Similarity to the reference"] == f"{similarity['to_fourth']['score']:.4f}"
    )
    page.explain(target="own")
    assert page.figures()["At the baseline"] == f"{similarity['own']['baseline_score']:.4f}"
    assert not page["classes"].is_displayed()

    page.fill(program=programs[2]["text"], method="projection")
    page.explain(target="classifier", classifier="stage1", label="Reachable")
    logit = expected["classifiers"]["stage1"]["third_projected_on_last_label"]["score"]
    assert page.figures()["Logit of Reachable"] == f"{logit:.4f}"


@pytest.mark.parametrize("model", ["daemon", "roberta"])
def test_offsets_count_bytes(page: Page, daemon: Daemon, model: str) -> None:
    comment = "\ufeff# é漢🙂\n"
    text = comment + "open('é漢🙂\u202e')\nsync()\n"
    with Daemon(model=TINY_ROBERTA) as roberta:
        page.open(roberta if model == "roberta" else daemon)
        page.explain(program=text, method="projection")
    assert page.each("#text") == [text]
    assert page.each("#text", "e.innerText.includes('\\ufffd')") == [False]
    coloured = "".join(page.each(".token"))
    assert coloured.startswith("open('") and coloured.endswith("')\nsync()\n")
    assert model != "roberta" or coloured == text.removeprefix(comment)


def test_text_stays_text(page: Page, tmp_path: Path) -> None:
    tensors, metadata = read_tensors(CLASSIFIERS / "stage1.safetensors")
    metadata = {key: value.replace("Unreachable", "<b>x</b>") for key, value in metadata.items()}
    (tmp_path / "odd.safetensors").write_bytes(pack_tensors(tensors, metadata))
    text = f"{MARKUP}\nwrite('{MARKUP}')\n# {MARKUP}"
    with Daemon("--classifier-dir", tmp_path) as daemon:
        page.open(daemon)
        page.explain(program=text, target="classifier", method="projection")
    assert page.each("#text") == [text]
    assert f"line 1 is not a call: {MARKUP[:40]}" in page["warnings"].text
    assert "<b>x</b>" in page["probabilities"].text
    assert page.each("main img, main script, main b") == []
    assert page.browser.title == "syzencoder"


def test_a_long_program_shows_where_it_is_cut(page: Page, daemon: Daemon) -> None:
    page.open(daemon)
    page.explain(program=LONG_PROGRAM, method="projection")
    tokens = page.each(".token")
    assert len(tokens) == 1024
    unread = len(LONG_PROGRAM) - len("".join(tokens))
    assert f"the last {unread:,} of 408,000 bytes" in page.each(".cut", "e.dataset.mark")[0]
    assert "truncated after 1,024 tokens" in page["warnings"].text
    shown = page.each("#text")[0]
    assert LONG_PROGRAM.startswith(shown) and len(shown) < 10000


def test_files_are_dropped_or_opened(page: Page, daemon: Daemon, tmp_path: Path) -> None:
    file = tmp_path / "repro.syz"
    page.open(daemon)
    page.fill(target="reference")
    for area, encoding in [("program", "utf-8-sig"), ("reference", "utf-16")]:
        file.write_bytes("open('é')\r\n".encode(encoding))
        page.drop(file, area)
        assert wait_until(lambda a=area: page[a].get_property("value")) == "open('é')\n"

    file.write_bytes(bytes(5 << 20))
    page["file"].send_keys(str(file))
    assert "repro.syz has 5,242,880 bytes" in wait_until(lambda: page["error"].text)


def test_tokens_are_reached_by_keyboard_and_pointer(page: Page, daemon: Daemon) -> None:
    page.open(daemon)
    page.press(Keys.TAB * 3, "sync()", Keys.TAB * 4, Keys.ENTER)
    wait_until(lambda: page["status"].text.startswith("Done"))
    page.press(Keys.TAB, Keys.END, Keys.HOME, Keys.ARROW_RIGHT)
    first, second = page.each(".token")[:2]
    assert page.each(".chosen") == [second]
    assert f"bytes {len(first)} to {len(first + second)} · score" in page["detail"].text

    page.browser.find_element("class name", "token").click()
    assert page.each(".chosen") == [first]


@pytest.mark.parametrize("by", ["button", "escape"])
def test_cancelling_stops_the_work(page: Page, by: str) -> None:
    with GatedDaemon(holds=["attributions"]) as daemon:
        page.open(daemon)
        page.fill(program=LONG_PROGRAM[:4000])
        page["explain"].click()
        wait_until(lambda: daemon.metric("queue_attributions") == 1)
        assert page["status"].text == "Attributing…" and page["progress"].is_displayed()
        assert page.each(".token")

        page["cancel"].click() if by == "button" else page.press(Keys.ESCAPE)
        wait_until(lambda: daemon.metric("queue_attributions") == 0)
        left = 'requests_total{method="POST",route="/v1/attribute",status="499"}'
        wait_until(lambda: daemon.metric(left))
        assert page["status"].text == "Cancelled." and not page["progress"].is_displayed()
        page.explain(method="projection")
        assert page["status"].text.startswith("Done")


def test_the_key_is_asked_for(page: Page, key_file: Path) -> None:
    with Daemon("--api-key-file", key_file) as daemon:
        page.browser.get(daemon.url)
        wait_until(page["key"].is_displayed)
        page.press("wrong", Keys.ENTER)
        assert "the key is not valid" in wait_until(lambda: page["error"].text)
        page.press(key_file.read_text(), Keys.ENTER)
        wait_until(page["explain"].is_enabled)
        page.explain(program="sync()")
    assert page["status"].text.startswith("Done") and not page["key"].is_displayed()


def test_loading_and_errors_are_shown(page: Page, slow_model: Any) -> None:
    model, finish_loading = slow_model
    with Daemon(model=model, wait=False) as daemon:
        page.browser.get(daemon.url)
        assert "still loading" in wait_until(lambda: page["status"].text)
        finish_loading()
        wait_until(page["explain"].is_enabled)
        page.explain(program="sync()")
        page.explain(program="# nothing")
        assert "the program has no call" in page["error"].text
        assert not page["result"].is_displayed()
    page.explain(program="sync()")
    assert page["error"].text == "The daemon cannot be reached."
