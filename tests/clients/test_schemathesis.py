"""schemathesis makes requests from /openapi.json, and holds the replies to it."""

# mypy: allow-untyped-decorators
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from harness import CLASSIFIERS, PATIENCE, REACH, Daemon, distinct_programs, wait_until

# A schema cannot say "is a syzkaller program" or "is a classifier file", so the daemon rightly
# refuses many a request that fits it. Every other check is on.
CANNOT_APPLY = "positive_data_acceptance"


@pytest.fixture
def daemon(tmp_path: Path, key_file: Path) -> Iterator[Daemon]:
    folder = tmp_path / "classifiers"
    folder.mkdir()
    shutil.copyfile(CLASSIFIERS / "stage3.safetensors", folder / "stage3.safetensors")
    keys = ("--api-key-file", key_file.with_name("user"), "--admin-key-file", key_file)
    key_file.with_name("user").write_text("another")
    # A tolerance near zero uses up every step that is allowed.
    limits = ("--threads", 1, "--max-steps", 8)
    folders = ("--classifier-dir", folder, "--state-dir", tmp_path / "state")
    with Daemon(*folders, *limits, *keys) as running:
        yield running


def schemathesis(daemon: Daemon, key_file: Path, schema: str, *flags: str) -> None:
    command = [
        *(str(Path(sys.executable).with_name("schemathesis")), "run", schema, "--url", daemon.url),
        *("--header", f"Authorization: Bearer {key_file.read_text()}"),
        *("--checks", "all", "--exclude-checks", CANNOT_APPLY),
        *("--generation-deterministic", "--request-timeout", str(PATIENCE), "--no-color", *flags),
    ]
    subprocess.run(command, cwd=key_file.parent, check=True)


def teach(daemon: Daemon, key: str, name: str) -> None:
    """Gives a classifier a round, and a version to roll back to."""
    examples = [
        {"program": text + "sync()\n" * (i % 4 == 0), "label": int(i % 4 == 0)}
        for i, text in enumerate(distinct_programs(100))
    ]
    path = f"/v1/classifiers/{name}"
    assert daemon.post(f"{path}/examples", {"examples": examples}, key=key).status == 200
    wait_until(lambda: daemon.get(path, key=key).json["state"] == "idle")
    assert daemon.request("PUT", path, REACH.read_bytes(), key=key).status == 200


def test_the_description_as_served(daemon: Daemon, key_file: Path) -> None:
    schemathesis(daemon, key_file, f"{daemon.url}/openapi.json", "--max-examples", "25")


def test_the_description_narrowed_to_real_values(
    daemon: Daemon, key_file: Path, expected: Any
) -> None:
    """Random text seldom gets past the first check, and so leaves the results untried."""
    description = daemon.get("/openapi.json").json
    components = description["components"]
    real = {
        "Program": [expected["programs"][0]["text"], "sync()", "# é\r\nclose(r0)\n🙂\n"],
        "ClassifierOption": ["stage3"],
        "LabelOption": [None, "Reach_Other"],
        "ReferenceOption": [None, "sync()"],
        "MaxTokensOption": [None, 1, 4, 1024],
        "StepsOption": [1, 3],
        "DimensionsOption": [None, 40],
        "ReachOption": [None],
        "NativeIdsOption": [True],
        "Depth": [0, 1],
        "Execution": [{"program": "sync()", "new": [3], "errno": [0]}],
    }
    for name, values in real.items():
        components["schemas"][name]["enum"] = values
    components["schemas"]["TokenId"]["maximum"] = 343  # the last of the tiny vocabulary
    components["parameters"]["name"]["schema"]["enum"] = ["learnt"]
    for name in "TeiEmbedRequest", "TeiEmbedAllRequest":  # most of their inputs are token ids
        components["schemas"][name]["required"].append("native_ids")
    example = components["schemas"]["Example"]
    example["required"] = ["program", "label"]
    example["properties"] = {name: example["properties"][name] for name in example["required"]}
    teach(daemon, key_file.read_text(), "learnt")
    started = {"executions": real["Execution"]}
    daemon.post("/v1/campaigns/learnt/executions", started, key=key_file.read_text())
    posts = {path: item["post"] for path, item in description["paths"].items() if "post" in item}
    del posts["/v1/coverage"]  # the tiny model has no coverage head
    gets = ["/v1/classifiers/{name}", "/v1/classifiers/{name}/file", "/v1/campaigns/{name}"]
    # An option that is in the query as well as in the body is refused.
    for post in posts.values():
        post["parameters"] = [
            p for p in post["parameters"] if p["$ref"].endswith(("/name", "/version"))
        ]
    description["paths"] = {path: {"post": post} for path, post in posts.items()} | {
        path: {"get": description["paths"][path]["get"]} for path in gets
    }
    narrowed = key_file.with_name("narrowed.json")
    narrowed.write_text(json.dumps(description))

    flags = ("--mode", "positive", "--phases", "fuzzing")
    schemathesis(daemon, key_file, str(narrowed), *flags, "--max-examples", "40")
    metrics = daemon.get("/metrics", key=key_file.read_text()).body.decode()
    for path in description["paths"]:
        assert f'route="{path}",status="200"' in metrics
