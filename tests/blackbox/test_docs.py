"""The manual against the programs and the source: its tables, links, messages and length."""

import re
import subprocess
import sys

import pytest
from harness import BUILD, CLASSIFIERS, ROOT, Daemon

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = sorted({*MANUAL, *ROOT.glob("*.md"), *ROOT.glob("docs/internals/*.md")})


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_tables_of_flags_and_settings_are_current():
    script = ROOT / "scripts/make-reference"
    subprocess.run([sys.executable, script, "--check"], env={"BUILD_DIR": str(BUILD)}, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_page_that_the_source_names_exists():
    for folder in "src", "include", "scripts", "bench":
        for source in filter(lambda path: path.is_file(), (ROOT / folder).rglob("*")):
            for name in re.findall(rb"\bdocs/[\w/]+\.md", source.read_bytes()):
                assert (ROOT / name.decode()).exists(), source


def test_every_message_in_troubleshooting_is_in_the_source():
    source = "".join(path.read_text() for path in ROOT.glob("src/**/*.c"))
    source = re.sub(r'"\s+"', "", source).replace('\\"', '"')
    page = (ROOT / "docs/troubleshooting.md").read_text()
    messages = re.findall(r"^\| `(.*?)` \|", page, re.MULTILINE)
    assert len(messages) > 20
    for message in messages:
        assert re.search(r"%[.*\d]*z?[sdu]".join(map(re.escape, message.split("…"))), source), (
            message
        )


def test_the_page_of_metrics_lists_those_that_are_served(tmp_path, tmp_path_factory):
    (tmp_path / "a.safetensors").write_bytes((CLASSIFIERS / "stage1.safetensors").read_bytes())
    with Daemon("--state-dir", tmp_path, "--syzpilot-listen", "127.0.0.1:0") as daemon:
        served = daemon.get("/metrics").body.decode()
        copies = tmp_path_factory.mktemp("replica")
        with Daemon("--follow", daemon.url, "--classifier-dir", copies) as replica:
            served += replica.get("/metrics").body.decode()
    table = "".join(re.findall(r"^\|.*", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE))
    names = re.findall(r"^# TYPE syzencoder_(\w+)", served, re.MULTILINE)
    assert set(names) == set(re.findall(r"`(\w+)`", table))


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 18_000
