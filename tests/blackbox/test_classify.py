"""Classifiers: their answers against PyTorch's, their files, and changing them while they serve."""

import hashlib
import json
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import (
    CLASSIFIERS,
    TINY,
    TINY_ROBERTA,
    Daemon,
    pack_tensors,
    read_tensors,
    receive,
    wait_until,
)

STAGES = ["stage1", "stage2", "stage3"]
KEY = "admin-secret"


def file_of(stage):
    return (CLASSIFIERS / f"{stage}.safetensors").read_bytes()


def probabilities(expected, stage, index=0):
    return pytest.approx(expected["classifiers"][stage]["probabilities"][index], abs=1e-5)


class Store(Daemon):
    def __init__(self, tmp_path, *flags, **options):
        self.folder = tmp_path / "classifiers"
        self.folder.mkdir(exist_ok=True)
        (tmp_path / "key").write_text(KEY + "\n")
        flags += ("--classifier-dir", self.folder, "--admin-key-file", tmp_path / "key")
        super().__init__(*flags, **options)

    def put(self, name, contents):
        return self.request("PUT", f"/v1/classifiers/{name}", contents, key=KEY)

    def delete(self, name):
        return self.request("DELETE", f"/v1/classifiers/{name}", key=KEY)

    def names(self):
        return [entry["name"] for entry in self.get("/v1/classifiers").json["classifiers"]]

    def predict(self, name, expected):
        return self.post(f"/predictions/{name}", expected["programs"][0]["text"])


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as running:
        yield running


@pytest.mark.parametrize("stage", STAGES)
def test_probabilities_are_pytorchs(daemon, expected, stage):
    wanted = expected["classifiers"][stage]["probabilities"]
    texts = [program["text"] for program in expected["programs"][: len(wanted)]]
    results = daemon.results("classify", texts, classifier=stage)
    for index, result in enumerate(results):
        assert result["probabilities"] == probabilities(expected, stage, index)
        assert result["label"] == max(wanted[index], key=wanted[index].get)
    assert [result["truncated"] for result in results] == [False] * 5 + [True]


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_torchserves_route_gives_a_flat_object(daemon, expected, method):
    reply = daemon.request(method, "/predictions/stage3", expected["programs"][0]["text"])
    assert reply.json == probabilities(expected, "stage3")
    assert list(reply.json) == ["Unreachable", "Reach_Func1", "Reach_Func4", "Reach_Other"]


def test_int8_classifiers_are_close(expected):
    texts = [program["text"] for program in expected["programs"][:6]]
    with Daemon("--precision", "int8", "--classifier-dir", CLASSIFIERS) as daemon:
        for stage in STAGES:
            results = daemon.results("classify", texts, classifier=stage)
            wanted = expected["classifiers"][stage]["probabilities"]
            for result, reference in zip(results, wanted, strict=True):
                assert result["probabilities"] == pytest.approx(reference, abs=0.03)


def test_a_head_alone_shares_the_bases_cache_and_may_set_a_length(store, expected):
    tensors, metadata = read_tensors(CLASSIFIERS / "stage1.safetensors")
    head = {name: value for name, value in tensors.items() if name.startswith("classifier.")}
    assert (
        store.put("h", pack_tensors(head, metadata | {"max_tokens": "9"})).json["own_layers"] == 0
    )

    store.vectors(expected["programs"][0]["text"], max_tokens=9)
    logits = head["classifier.weight"] @ expected["first_cut_to_9"] + head["classifier.bias"]
    unreachable = 1 / (1 + np.exp(logits[1:].mean() - logits[0]))
    assert store.predict("h", expected).json["Unreachable"] == pytest.approx(unreachable, abs=1e-5)
    assert store.metric("cache_hits_total") == 1


def test_a_classifier_may_replace_the_embeddings_too(tmp_path, model_copy, expected):
    weights, _ = read_tensors(TINY / "model.safetensors")
    tensors, metadata = read_tensors(CLASSIFIERS / "stage2.safetensors")
    embeddings = {name: value for name, value in weights.items() if name.startswith("embeddings.")}
    spoiled = pack_tensors(weights | {name: -value for name, value in embeddings.items()})
    (model_copy / "model.safetensors").write_bytes(spoiled)
    metadata["base_sha256"] = hashlib.sha256(spoiled).hexdigest()
    with Store(tmp_path, model=model_copy) as store:
        assert store.put("whole", pack_tensors(tensors | embeddings, metadata)).status == 200
        assert store.predict("whole", expected).json == probabilities(expected, "stage2")


def test_changes_take_effect_and_survive_a_crash(tmp_path, expected):
    with Store(tmp_path) as store:
        for name, stage in [("b", "stage1"), ("a", "stage1"), ("c", "stage3"), ("b", "stage2")]:
            assert store.put(name, file_of(stage)).status == 200
            assert store.predict(name, expected).json == probabilities(expected, stage)
        assert store.names() == ["a", "b", "c"]
        assert store.delete("a").json == {"name": "a", "deleted": True}
        assert (store.delete("a").status, store.predict("a", expected).status) == (404, 404)
        store.kill()
    with Store(tmp_path) as store:
        assert store.names() == ["b", "c"]
        assert store.predict("b", expected).json == probabilities(expected, "stage2")


def labels(*entries):
    return {"labels": json.dumps([{"name": "a", "classes": [0]}, *entries])}


LAYER_BIAS = "encoder.layer.2.output.dense.bias"
BAD_FILES = [
    ({}, {"format": "pt"}, "not a classifier"),
    ({}, {"format_version": "3"}, "format_version is 3"),
    ({}, {"base_sha256": "0" * 64, "base_name": "other"}, "another base model, other"),
    ({}, {"max_tokens": "1025"}, "max_tokens must be from 1 to 1024"),
    ({}, {"labels": "["}, "labels: invalid JSON"),
    ({}, labels(), "from 2 to 1024 labels"),
    ({}, labels({"name": "a", "classes": [1]}), 'label 1: the name "a" is taken'),
    ({}, labels({"name": "b", "classes": [6]}), "classes must be from 0 to 5"),
    ({}, labels({"name": "b", "classes": []}), "needs from 1 to 6 classes"),
    ({}, labels({"name": "b", "classes": [1], "reduce": "sum"}), '"mean" or "max"'),
    ({}, labels({"name": "b", "classes": [1], "reduse": "max"}), "its only keys are"),
    ({"classifier.bias": None}, {}, "classifier.bias must be there"),
    ({"classifier.weight": np.zeros((6, 41), "f4")}, {}, "has shape [6, 41]"),
    ({LAYER_BIAS: None}, {}, f"{LAYER_BIAS} is missing"),
    ({LAYER_BIAS: np.full(40, np.nan, "f4")}, {}, "holds a NaN"),
    ({"encoder.layer.3.output.dense.bias": np.zeros(40, "f4")}, {}, "1 of its tensors are neither"),
]


def test_a_bad_upload_is_explained_and_leaves_the_old_one_serving(store, expected):
    tensors, metadata = read_tensors(CLASSIFIERS / "stage2.safetensors")
    uploads = [(b"", "no header"), (file_of("stage2")[:-9], "9 bytes are missing")]
    for new_tensors, new_metadata, words in BAD_FILES:
        kept = {name: t for name, t in (tensors | new_tensors).items() if t is not None}
        uploads.append((pack_tensors(kept, metadata | new_metadata), words))

    store.put("reach", file_of("stage1"))
    for contents, words in uploads:
        reply = store.put("reach", contents)
        assert reply.status == 400
        assert reply.error["message"].startswith("reach.safetensors: ")
        assert words in reply.error["message"]
    assert store.predict("reach", expected).json == probabilities(expected, "stage1")
    assert [file.read_bytes() for file in store.folder.iterdir()] == [file_of("stage1")]


@pytest.mark.parametrize("name", ["..%2Fescaped", "%2E%2E", ".hidden", "a%20b", "a%5Cb", "x" * 101])
def test_names_cannot_leave_the_folder(store, name):
    assert store.put(name, file_of("stage1")).status in (400, 404)
    assert store.delete(name).status in (400, 404)
    assert sorted(path.name for path in store.folder.parent.rglob("*")) == ["classifiers", "key"]


def test_changes_need_the_admin_key_and_a_folder(store, daemon, tmp_path):
    path, contents = "/v1/classifiers/stage1", file_of("stage1")
    assert store.request("PUT", path, contents).status == 401
    assert store.request("DELETE", path, key="wrong").status == 401
    assert daemon.request("DELETE", path, key=KEY).status == 403
    with Daemon("--admin-key-file", tmp_path / "key") as folderless:
        reply = folderless.request("PUT", path, contents, key=KEY)
        assert reply.status == 403 and "--classifier-dir" in reply.error["message"]


def test_a_file_for_another_base_is_refused_by_name(expected):
    with Daemon("--classifier-dir", CLASSIFIERS, model=TINY_ROBERTA) as daemon:
        reply = daemon.post("/predictions/stage1", "sync()")
        assert reply.status == 404
        assert "stage1.safetensors: made for another base model, tiny" in reply.error["message"]
        assert "refused the classifier stage2" in daemon.log


def test_sighup_rereads_the_folder(store, expected):
    for name in ("changed", "damaged", "removed", "same"):
        store.put(name, file_of("stage1"))
    (store.folder / "changed.safetensors").write_bytes(file_of("stage2"))
    (store.folder / "damaged.safetensors").write_bytes(b"damaged!!")
    (store.folder / "removed.safetensors").unlink()
    shutil.copyfile(CLASSIFIERS / "stage3.safetensors", store.folder / "new.safetensors")
    stale, fresh = (store.folder / f"x.safetensors.partial-{mark}" for mark in ("aaaaaa", "bbbbbb"))
    stale.touch(), fresh.touch(), os.utime(stale, (0, 0))

    store.process.send_signal(signal.SIGHUP)
    wait_until(lambda: store.names() == ["changed", "damaged", "new", "same"])
    for name, stage in [("changed", "stage2"), ("damaged", "stage1"), ("new", "stage3")]:
        assert store.predict(name, expected).json == probabilities(expected, stage)
    assert store.log.count("serving the classifier same") == 1
    assert (stale.exists(), fresh.exists()) == (False, True)


@pytest.mark.threads
def test_a_request_finishes_on_the_classifier_it_began_with(store, expected):
    store.put("reach", file_of("stage1"))
    fields = {"programs": [expected["programs"][2]["text"]] * 8, "classifier": "reach"}
    client = store.send("/v1/attribute", fields | {"label": "Reachable"})
    wait_until(lambda: store.metric("attribution_slices_total") > 0)
    store.put("reach", file_of("stage2"))
    store.delete("reach")
    wanted = expected["classifiers"]["stage1"]["third_by_label"]["Reachable"]["scores"]
    scores = [token["score"] for token in receive(client).json["results"][-1]["tokens"]]
    assert scores == pytest.approx(wanted, abs=1e-3 * np.abs(wanted).max())


@pytest.mark.threads
@pytest.mark.parametrize("cache_mb", [0, 1])
def test_a_hundred_swaps_under_load_fail_no_request(tmp_path, expected, cache_mb):
    done = threading.Event()

    def keep_asking():
        seen = set()
        while not done.is_set():
            answer = store.predict("reach", expected).json
            seen.add(stage := f"stage{len(answer) - 1}")
            assert answer == probabilities(expected, stage)
        return seen

    def files_open():
        links = Path(f"/proc/{store.process.pid}/fd").iterdir()
        return sum("reach" in os.path.realpath(link) for link in links)

    with Store(tmp_path, "--cache-mb", cache_mb) as store, ThreadPoolExecutor(3) as pool:
        store.put("reach", file_of("stage1"))
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for swap in range(100):
                assert store.put("reach", file_of(STAGES[swap % 3])).status == 200
        finally:
            done.set()
        assert set.union(*(client.result() for client in clients)) == set(STAGES)
        assert files_open() == 1
