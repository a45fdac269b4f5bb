"""The page at /, in headless Chromium."""

# mypy: allow-untyped-decorators
import json
import lzma
import random
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pytest
from campaigns import Kernel, fuzz, start
from gate import GatedDaemon
from harness import (
    CLASSIFIERS,
    REACH,
    ROOT,
    TINY_ROBERTA,
    Daemon,
    pack_tensors,
    read_tensors,
    wait_until,
    write_certain_classifier,
)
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

    def choose(self, value: str) -> None:
        self.browser.find_element("css selector", f"label:has(> [value={value}])").click()

    def watch(self, daemon: Daemon, name: str) -> None:
        self.browser.get(f"{daemon.url}/#classifiers/{name}")
        wait_until(lambda: self["name"].text == name)

    def figures(self) -> dict[str, str]:
        return dict(self.each("dt", "[e.textContent, e.nextSibling.firstChild.textContent]"))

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
    assert page.each("#calls .call td:nth-child(3)", "+e.textContent") == pytest.approx(
        calls, abs=2e-4
    )
    widths = page.each("#calls .call .bar div", "e.offsetWidth")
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
    page.press(Keys.TAB * 6, "sync()", Keys.TAB * 5, Keys.ENTER)
    wait_until(lambda: page["status"].text.startswith("Done"))
    page.press(Keys.TAB * 2, Keys.END, Keys.HOME, Keys.ARROW_RIGHT)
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


def test_scores_that_miss_get_no_colour_until_a_tolerance(
    page: Page, daemon: Daemon, expected: Any
) -> None:
    fields = {"classifier": "stage3", "label": "Reach_Other"}
    texts = [program["text"] for program in expected["programs"][:5]]
    results = daemon.results("attribute", texts, steps=1, **fields)
    text = next(text for text, result in zip(texts, results, strict=True) if not result["reliable"])
    page.open(daemon)
    page.explain(program=text, target="classifier", steps="1", **fields)
    assert "have not converged" in page["warnings"].text
    assert not any(page.heat()) and not page["call-scores"].is_displayed()

    page["remedy"].click()
    wait_until(page["call-scores"].is_displayed)
    assert abs(float(page.figures()["Delta"])) <= float(page["tolerance"].get_property("value"))
    assert max(map(abs, page.heat())) == 1 and not page["caveats"].is_displayed()


def test_a_score_that_hardly_moved_gets_no_colour(page: Page, tmp_path: Path) -> None:
    write_certain_classifier(tmp_path / "certain.safetensors")
    with Daemon("--classifier-dir", tmp_path) as daemon:
        page.open(daemon)
        page.explain(program="sync()", target="classifier")
        assert "hardly moved" in page["warnings"].text
        assert not any(page.heat()) and not page["legend"].is_displayed()
        page["remedy"].click()
        wait_until(lambda: "Logit of Unreachable" in page.figures())
    assert any(page.heat())


def teach(daemon: Daemon, name: str, examples: list[Any], **fields: Any) -> Any:
    """Returns the classifier's status once it has had its round."""
    path = f"/v1/classifiers/{name}"
    assert daemon.post(f"{path}/examples", {"examples": examples} | fields, key="a").status == 200
    wait_until(lambda: daemon.get(path).json["state"] != "training")
    return daemon.get(path).json


@pytest.fixture(scope="module")
def campaign() -> list[Any]:
    with lzma.open(ROOT / "data/examples/campaign/earlier.jsonl.xz", "rt") as lines:
        return [json.loads(line) for line in islice(lines, 3000)]


@pytest.fixture(scope="module")
def learning(tmp_path_factory: Any, campaign: list[Any]) -> Iterator[Daemon]:
    """Its classifier `pipe` has two versions, and then a rejected one, of random labels."""
    folder = tmp_path_factory.mktemp("learning")
    (folder / "key").write_text("a")
    flags = "--state-dir", folder / "state", "--admin-key-file", folder / "key"
    chance = random.Random(1)
    noise = [{"program": f"close({i})", "label": chance.random() < 0.2} for i in range(400)]
    with Daemon(*flags, model="scout") as daemon:
        for part in campaign[:2000], campaign[2000:]:
            teach(daemon, "pipe", part, reach=["pipe_ioctl"])
        teach(daemon, "pipe", noise)
        yield daemon


PIPE = "getpid()\npipe(&(0x7f0000000000)={<r0=>0xffffffffffffffff})\n"
PIPE += "ioctl$FS_IOC_SETFLAGS(r0, 0x40086602, &(0x7f0000000040)=0x10)\n"


def test_a_reach_classifier_colours_tokens_arguments_and_calls(
    page: Page, learning: Daemon
) -> None:
    (result,) = learning.results("attribute", PIPE, classifier="pipe")
    page.open(learning)
    page.explain(program=PIPE)
    assert page["verdict"].text.startswith("Worth running") and "pipe_ioctl" in page["verdict"].text
    assert not page["steps"].is_displayed() and not page["caveats"].is_displayed()

    def shown() -> dict[str, float]:
        assert page.each("#text") == [PIPE]
        return dict(zip(page.each(".token"), page.heat(), strict=True))

    name, call = "ioctl$FS_IOC_SETFLAGS", result["calls"][2]
    assert {text for text, heat in shown().items() if heat > 0.2} == {name, "r0"}

    page.choose("argument")
    scores = {PIPE[a["start"] : a["end"]]: a["score"] for a in call["arguments"]}
    scores[name] = call["name_score"]
    wanted = {text: score / max(scores.values()) for text, score in scores.items()}
    assert len(wanted) == 4 and {text: shown()[text] for text in wanted} == pytest.approx(wanted)
    assert "arg 0: r0" in page.each("#calls .argument th")

    page.choose("call")
    assert shown() == pytest.approx(dict(zip(PIPE.splitlines(), [0, 0, 1], strict=True)), abs=0.01)

    page.explain(program="getpid()")  # it has failed on the random labels
    assert (
        page["verdict"].text.startswith("Worth running") and "skips nothing" in page["verdict"].text
    )
    page.explain(target="own")
    assert "Similarity to itself" in page.figures() and not page["verdict"].is_displayed()


def test_a_verdict_says_why_an_unlikely_program_runs(
    page: Page, learning: Daemon, tmp_path: Path
) -> None:
    (tmp_path / "pipe.safetensors").write_bytes(learning.get("/v1/classifiers/pipe/file").body)
    with Daemon("--classifier-dir", tmp_path, model="scout") as daemon:
        page.open(daemon)
        page.explain(program="getpid()")
        assert page["verdict"].text.startswith("May be skipped")
        page.explain(program="no_such_call()")
        assert page["verdict"].text.startswith("Worth running")
        assert "never seen" in page["verdict"].text


def test_a_reach_classifier_on_a_model_of_text_cuts_nothing(page: Page, tmp_path: Path) -> None:
    shutil.copy(REACH, tmp_path)
    with Daemon("--classifier-dir", tmp_path) as daemon:
        page.open(daemon)
        page.explain(program=LONG_PROGRAM[:4800], method="projection")
    assert len(page.each("#calls .call")) == 200 and page.each(".cut") == []
    assert "truncated" not in page["warnings"].text


def test_a_classifier_s_view_has_its_status(page: Page, learning: Daemon) -> None:
    status = learning.get("/v1/classifiers/pipe").json
    history = status["history"]
    assert [entry["event"] for entry in history] == ["promoted", "promoted", "rejected"]
    page.watch(learning, "pipe")
    figures = page.figures()
    assert (figures["Version"], figures["Examples"]) == (status["version"], "3,400")
    assert figures["Average precision"] == f"{status['metrics']['average_precision']:.3f}"
    assert figures["Age"].endswith((" s", " min")) and page["state"].text == "idle"
    assert page.each("#top-calls th") == [call["name"] for call in status["top_calls"][:12]] != []

    # The grid's lines give the scale, from 0 to 1.
    bottom, *_, top = page.each("#quality line:not(.cursor)", "+e.getAttribute('y1')")
    for index, name in enumerate(["precision", "recall", "average_precision"]):
        heights = page.each(f"#quality .series-{index} circle", "+e.getAttribute('cy')")
        wanted = [entry["metrics"][name] for entry in history]
        assert [(bottom - y) / (bottom - top) for y in heights] == pytest.approx(wanted)
    assert page.each("#savings polyline", "e.points.length") == [2, 2]
    assert page.each("#savings b")[0] == f"{history[1]['metrics']['skip']['share']:.1%}"
    last = page.browser.find_element("css selector", "#quality .series-2 .rejected")
    ActionChains(page.browser, duration=0).move_to_element(last).perform()
    assert page.each("#quality b")[2] == f"{history[2]['metrics']['average_precision']:.1%}"

    assert page.each("#history p") == [entry["reason"] for entry in reversed(history)]
    page.choose("rejected")
    assert page.each("#history p") == [history[2]["reason"]]

    page["try"].click()
    wait_until(page["program"].is_displayed)
    assert page["classifier"].get_property("value") == "pipe"


def test_the_view_follows_a_classifier_from_its_first_example(
    page: Page, learning: Daemon, campaign: list[Any]
) -> None:
    waiting = teach(learning, "second", campaign[:10], reach=["pipe_ioctl"])
    page.watch(learning, "second")
    assert page.each("#names a") == ["pipe", "second"]
    assert (page["state"].text, page["reason"].text) == ("waiting", waiting["reason"])
    assert not page["charts"].is_displayed() and not page["try"].is_displayed()

    version = teach(learning, "second", campaign[10:2000])["version"]
    wait_until(lambda: page.figures()["Version"] == version and page["charts"].is_displayed())
    learning.request("DELETE", "/v1/classifiers/second", key="a")
    assert "404" in wait_until(lambda: page["error"].text)


def test_a_classifier_that_does_not_learn_and_none_at_all(page: Page, daemon: Daemon) -> None:
    page.watch(daemon, "stage1")
    assert page["purpose"].text == "Labels: Unreachable, Reachable"
    assert "not been measured" in page["basis"].text and not page["past"].is_displayed()
    with Daemon() as empty:
        page.open(empty)
        page["to-classifiers"].click()
        wait_until(page["no-classifiers"].is_displayed)


def test_a_campaign_s_lift_is_drawn(page: Page, tmp_path: Path) -> None:
    with start(tmp_path) as daemon:
        page.open(daemon)
        page["to-campaigns"].click()
        wait_until(page["no-campaigns"].is_displayed)
        fuzz(daemon, Kernel(), 200)
        status = daemon.get("/v1/campaigns/c").json
        wait_until(lambda: f"{status['executions']:,}" in page["campaigns"].text)
        assert f"{status['lift']:.1f}×" in page.each("#campaigns dd")[0]
        bottom, *_, top = page.each("#campaigns line:not(.cursor)", "+e.getAttribute('y1')")
        highest = float(page.each("#campaigns text")[4].rstrip("×"))
        heights = page.each("#campaigns circle", "+e.getAttribute('cy')")
        drawn = [highest * (bottom - y) / (bottom - top) for y in heights]
        assert drawn and drawn == pytest.approx([point["lift"] for point in status["history"]])


def test_nothing_overflows_a_phone(page: Page, learning: Daemon) -> None:
    overflow = "e.scrollWidth - e.clientWidth"
    page.watch(learning, "pipe")
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        wait_until(lambda: page.each("html", overflow) == [0])
        page["try"].click()
        wait_until(page["program"].is_displayed)
        page.explain(program=PIPE)
        assert page["calls"].is_displayed() and page.each("html", overflow) == [0]
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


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
