"""
Classifiers of kind reach, made by hand and held to NumPy. The calls' vectors come from /v1/embed,
which other tests hold to PyTorch.
"""

import hashlib
import json
import shutil

import numpy as np
import pytest
import reach
from harness import CLASSIFIERS, REACH, TINY, Daemon
from numpy.testing import assert_allclose
from reach import MAKER, NAME, VALUE, feature, fnv
from training import refusal, run, write_records

PROGRAM = (
    "# a comment\n"
    "r0 = socket$inet(0x2, 0x1, 0x0)\n"
    "getpid()\n"
    "r1 = dup(r0)\n"
    "listen(r1, 0x5)\n"
    "close(0x3)\n"
)
LABELS = ["Unreachable", "Reach_Func1", "Reach_Func2"]

# A feature, the call and the argument of PROGRAM that have it, and its weight at each step.
FEATURES = [
    (feature(NAME, "listen"), 3, None, [2, 1]),
    (feature(MAKER, "listen", 1, fnv("socket$inet")), 3, 0, [5, 4]),
    (feature(VALUE, "listen", 2, 5), 3, 1, [-1, 3]),
    (feature(VALUE, "close", 1, 3), 4, 0, [3, -2]),
    (feature(NAME, "absent"), None, None, [9, 9]),
]
BIAS = np.float32([-7, -6])
CALIBRATION = np.float32([[0.8, 0.3], [1.1, -0.2]])
BLANK = -12


def tensors_with(weights=None):
    rows = sorted(FEATURES)
    return {
        "reach.features": np.uint64([row[0] for row in rows]),
        "reach.feature_weight": np.float32([row[3] for row in rows]),
        "reach.bias": BIAS,
        "reach.calibration": CALIBRATION,
    } | ({} if weights is None else {"reach.weight": weights})


def sparse_logits():
    logits = np.tile(np.float64(BIAS), (5, 1))
    for _, call, _, weights in FEATURES[:-1]:
        logits[call] += weights
    return logits


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Serves `full`, and `sparse` without the encoder's term. `logits` are PROGRAM's by `full`."""
    folder = tmp_path_factory.mktemp("reach")
    model = reach.model_of_calls(folder / "model")
    width = json.loads((model / "config.json").read_text())["hidden_size"]
    weights = np.float32(np.random.default_rng(0).normal(0, 0.1, (2, width)))
    for name, own in [("full", weights), ("sparse", None), ("twin", -weights)]:
        file = reach.pack_checked(tensors_with(own), reach.describe(model, LABELS))
        (folder / f"{name}.safetensors").write_bytes(file)
    with Daemon("--classifier-dir", folder, "--cache-mb", 0, model=model) as running:
        vectors = np.array(running.results("embed", PROGRAM, pooling="calls")[0]["embeddings"])
        running.logits = sparse_logits() + vectors @ weights.T
        running.folder, running.model = folder, model
        yield running


def test_probabilities_and_skip_are_numpys(server):
    for name, logits in [("full", server.logits), ("sparse", sparse_logits())]:
        wanted = reach.probabilities(logits, CALIBRATION)
        reply = server.post("/v1/classify", {"programs": [PROGRAM, "sync()"], "classifier": name})
        result, idle = reply.json["results"]
        assert_allclose([result["probabilities"][label] for label in LABELS], wanted, atol=1e-6)
        assert result["label"] == LABELS[wanted.argmax()]
        assert 1 - idle["probabilities"]["Unreachable"] < 0.2 < 1 - wanted[0]
        assert (result["skip"], idle["skip"]) == (False, True)
        assert server.post(f"/predictions/{name}", PROGRAM).json == result["probabilities"]

        digest = hashlib.sha256((server.folder / f"{name}.safetensors").read_bytes()).hexdigest()
        assert reply.json["version"] == result["version"] == digest[:16]


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("sync()\nlisten(r1,\n 0x5)\n", "line 2 is not a call"),
        ("sync() # a comment listen(r1, 0x5)", "holds calls"),
        ("sync()\nclose(0x3 0x4)\n", "do not parse"),
    ],
)
def test_a_program_that_was_not_read_whole_is_never_skipped(server, program, cause):
    (result,) = server.results("classify", program, classifier="sparse")
    assert result["probabilities"]["Unreachable"] > 0.8 and not result["skip"]
    for path in "/predict?classifier=sparse", "/embed", "/predictions/sparse":
        reply = server.post(path, {"data" if "predictions" in path else "inputs": program})
        assert reply.status in (400, 422) and cause.encode() in reply.body


def test_version_2_of_the_features_weighs_deep_tags_and_strings(server, tmp_path):
    """Stored classifiers hold these hashes, so they never change."""
    base = reach.mix(NAME, fnv("send"))
    weights = {
        reach.mix(reach.mix(17, base), fnv("vxlan")): 3,
        reach.mix(reach.mix(18, base), fnv("lo")): 2,
    }
    tensors = tensors_with() | {
        "reach.features": np.uint64(sorted(weights)),
        "reach.feature_weight": np.float32([[weights[key]] * 2 for key in sorted(weights)]),
    }
    about = reach.describe(server.model, LABELS, features_version="2")
    (tmp_path / "deep.safetensors").write_bytes(reach.pack_checked(tensors, about))
    with Daemon("--classifier-dir", tmp_path, model=server.model) as daemon:
        program = "send$nl(&AUTO={{[{[@vxlan={'lo'}]}]}})"
        (result,) = daemon.results("classify", program, classifier="deep")
    wanted = reach.probabilities(np.float64([BIAS + 5]), CALIBRATION)
    assert_allclose(list(result["probabilities"].values()), wanted, atol=1e-6)


def test_an_older_pointer_is_the_address_that_it_works_out_to(server):
    old, new = (f"mmap(&({at}/0x1000)=nil, &({at})={{0x2}})" for at in ("0x7f00-0x10", "0x7ef0"))
    for fields in {}, {"canonical": True}:
        first, second = server.results("embed", [old, new], **fields)
        assert first == second


def test_cached_calls_give_the_same_answers(server):
    programs = [PROGRAM, PROGRAM.replace("0x2, 0x1", "0xa, 0x1"), PROGRAM.replace("r0 = ", "")] * 2
    with Daemon("--classifier-dir", server.folder, model=server.model) as cached:
        for fields in {}, {"max_tokens": 5}, {}:
            wanted = server.results("classify", programs, classifier="full", **fields)
            assert cached.results("classify", programs, classifier="full", **fields) == wanted


def test_a_compact_reply_has_the_last_labels_and_skip(server):
    fields = {"programs": [PROGRAM, "sync()"], "classifiers": ["twin", "sparse", "full"]}
    whole = server.post("/v1/classify", fields).json["results"]
    reply = server.post("/v1/classify", fields | {"compact": True}).json
    assert reply["versions"] == [answer["version"] for answer in whole[0].values()]
    assert reply["results"] == [
        {
            "scores": [answer["probabilities"][LABELS[-1]] for answer in result.values()],
            "skip": [answer["skip"] for answer in result.values()],
        }
        | {key: result["full"][key] for key in ("token_count", "truncated", "warnings")}
        for result in whole
    ]


def test_every_call_is_read_however_much_comes_before(server):
    before = f'write(0x1, &AUTO="{"ab" * 50_000}", 0x0)\n' + "sync()\n" * 999
    (result,) = server.results("classify", before + PROGRAM, classifier="sparse")
    wanted = reach.probabilities(
        np.vstack([np.tile(BIAS, (1000, 1)), sparse_logits()]), CALIBRATION
    )
    assert_allclose(list(result["probabilities"].values()), wanted, atol=1e-6)
    assert not result["truncated"]


def test_a_list_of_classifiers_shares_one_pass(server):
    names = ["sparse", "full", "twin"]
    alone = {name: server.results("classify", PROGRAM, classifier=name)[0] for name in names}
    before = server.metric("batch_sequences_total")
    assert server.results("classify", PROGRAM, classifiers=names) == [alone]
    assert server.metric("batch_sequences_total") - before == 5

    (server.folder / "a.syz").write_text(PROGRAM)
    files = ",".join(f"{server.folder}/{name}.safetensors" for name in names)
    done = run("classify", server.folder / "a.syz", "--model", server.model, "--classifiers", files)
    assert json.loads(done.stdout).items() > alone.items()


def test_a_list_may_mix_kinds_and_encoders(tmp_path):
    names = ["stage1", "reach", "stage3", "stage2"]
    for file in [REACH, *CLASSIFIERS.glob("*.safetensors")]:
        shutil.copy(file, tmp_path)
    programs = [PROGRAM, "sync()"]
    with Daemon("--classifier-dir", tmp_path, "--cache-mb", 0) as daemon:
        alone = [daemon.results("classify", programs, classifier=name) for name in names]
        together = daemon.results("classify", programs, classifiers=names)
        by_program = zip(*alone, strict=True)
        assert together == [dict(zip(names, results, strict=True)) for results in by_program]
        assert [("skip" in results[0]) for results in alone] == [False, True, False, False]

        in_query = daemon.post(f"/v1/classify?classifiers={','.join(names)}", PROGRAM)
        assert in_query.json["results"] == together[:1]
        for fields, status, words in [
            ({"classifiers": []}, 400, "from 1 to 64 names"),
            ({"classifiers": ["reach", 1]}, 400, "from 1 to 64 names"),
            ({"classifiers": ["reach", "reach"]}, 400, "comes twice"),
            ({"classifiers": ["reach"], "classifier": "stage1"}, 400, "not both"),
            ({"classifiers": ["reach", "absent"]}, 404, "absent"),
        ]:
            reply = daemon.post("/v1/classify", {"programs": PROGRAM} | fields)
            assert (reply.status, reply.error["param"]) == (status, "classifiers")
            assert words in reply.error["message"]


def integrated_gradients(target, logits):
    """[calls][steps], by central differences at Gauss-Legendre points."""
    nodes, weights = np.polynomial.legendre.leggauss(100)
    path = BLANK + (nodes[:, None, None] + 1) / 2 * (logits - BLANK)
    gains = np.zeros_like(logits)
    for index in np.ndindex(logits.shape):
        nudge = np.zeros_like(logits)
        nudge[index] = 1e-5
        gains[index] = weights / 2 @ (target(path + nudge) - target(path - nudge)) / 2e-5
    return gains


@pytest.mark.parametrize("method", ["auto", "integrated_gradients", "projection"])
@pytest.mark.parametrize("label", range(3))
def test_scores_are_integrated_gradients_and_add_up(server, method, label):
    def target(logits):
        chance = reach.probabilities(logits, CALIBRATION)[..., label]
        return np.log(chance / (1 - chance)) if method == "projection" else chance

    for name, logits in [("full", server.logits), ("sparse", sparse_logits())]:
        fields = {"classifier": name, "method": method, "label": LABELS[label]}
        (result,) = server.results("attribute", PROGRAM, **fields)
        gains = integrated_gradients(target, logits)
        scores = [call["score"] for call in result["calls"]]
        assert_allclose(scores, (gains * (logits - BLANK)).sum(1), atol=2e-5)
        assert result["score"] == pytest.approx(target(logits), abs=1e-5)
        assert result["baseline_score"] == pytest.approx(target(np.full((5, 2), BLANK)))
        gain = result["score"] - result["baseline_score"]
        assert sum(token["score"] for token in result["tokens"]) == pytest.approx(gain, abs=1e-5)

    # Without the encoder's term, an argument has just its features' weights.
    for _, call, argument, weights in FEATURES[1:-1]:
        own = result["calls"][call]["arguments"][argument]
        assert own["score"] == pytest.approx(gains[call] @ weights, abs=2e-5)
    assert [PROGRAM[a["start"] : a["end"]] for a in result["calls"][3]["arguments"]] == [
        "r1",
        "0x5",
    ]


def test_occlusion_leaves_each_call_out(server):
    (result,) = server.results("attribute", PROGRAM, classifier="full", method="occlusion")
    without = np.array([np.delete(server.logits, call, 0) for call in range(5)])
    losses = result["score"] - reach.probabilities(without, CALIBRATION)[:, 2]
    assert result["label"] == "Reach_Func2"
    assert_allclose([call["score"] for call in result["calls"]], losses, atol=1e-6)


def test_enable_syscalls_keeps_positives_whole_and_gives_each_resource_a_maker(server, tmp_path):
    """By syzkaller's descriptions, mount$bpf takes a uid and a gid, and dup any descriptor."""
    file = tmp_path / "known.safetensors"
    about = reach.describe(server.model, LABELS, targets='["g", "fs/a.c:f"]')
    file.write_bytes(reach.pack_checked(tensors_with(), about))
    records = [
        {"program": PROGRAM.replace("close(0x3)\n", ""), "label": "Reach_Func2"},
        {"program": "mkdir(&AUTO='./a')\nmount$bpf(0x0, &AUTO='./a')", "functions": ["f.isra.0"]},
        {"program": "r0 = pipe()\nread(r0)\ngetgid()", "functions": ["g"]},
    ]
    data = write_records(tmp_path / "a.jsonl", records)
    flags = "--model", server.model, "--classifier", file
    ranked = json.loads(run("attribute", data, *flags, "--format", "syscalls").stdout)
    assert [row["name"] for row in ranked] == ["listen"]
    enabled = json.loads(run("attribute", data, *flags, "--format", "enable-syscalls").stdout)
    assert enabled[:6] == ["listen", "socket$inet", "getpid", "dup", "mkdir", "mount$bpf"]
    assert {"getgid", "pipe"} < set(enabled) and {"getuid", "geteuid", "getresuid"} & set(enabled)
    assert "read" not in enabled


def test_any_classifier_scores_arguments(daemon):
    (result,) = daemon.results("attribute", PROGRAM, classifier="stage1", method="projection")
    assert [len(call["arguments"]) for call in result["calls"]] == [3, 0, 1, 2, 1]
    left = result["tokens"]
    for argument in (argument for call in result["calls"] for argument in call["arguments"]):
        own = [t for t in left if t["start"] < argument["end"] and argument["start"] < t["end"]]
        assert own and argument["score"] == pytest.approx(sum(t["score"] for t in own), abs=1e-6)
        left = [token for token in left if token not in own]


def test_a_bad_file_is_explained(server, tmp_path):
    tensors, metadata = tensors_with(), reach.describe(server.model, LABELS)
    good = reach.pack_checked(tensors, metadata)
    files = [
        (good[:-1] + b"\1", "does not match its checksum"),
        (good.replace(b'"0.2"', b'"0.7"'), "does not match its checksum"),
    ]
    for new_tensors, new_metadata, words in [
        ({}, {"kind": "forest"}, "its kind is forest"),
        ({}, {"form": "text"}, "must be calls-1"),
        ({}, {"features_version": "3"}, "features_version is 3"),
        ({}, {"threshold": "1.5"}, "threshold must be a number from 0 to 1"),
        ({}, {"targets": '["f"]'}, "a function for each step"),
        ({}, {"metrics": "{}"}, "metrics: "),
        ({}, {"labels": '["a", "b"]'}, "reach.feature_weight has shape [5, 2]"),
        ({"reach.features": tensors["reach.features"][::-1]}, {}, "must rise"),
        ({"reach.features": np.float32(range(5))}, {}, "of type U64"),
        ({"classifier.bias": BIAS}, {}, "does not use"),
    ]:
        files.append((reach.pack_checked(tensors | new_tensors, metadata | new_metadata), words))
    for contents, words in files:
        (path := tmp_path / "bad.safetensors").write_bytes(contents)
        assert words in refusal("evaluate", "-", "--model", server.model, "--classifier", path)


def test_a_stored_classifier_keeps_its_answers():
    """They were saved beside it when version 2 was new, and pin the features too."""
    stored = REACH.with_name("answers.jsonl")
    done = run("classify", stored, "--model", TINY, "--classifier", REACH)
    for old, new in zip(stored.read_text().splitlines(), done.stdout.splitlines(), strict=True):
        old, new = json.loads(old), json.loads(new)
        assert new["probabilities"] == pytest.approx(old["probabilities"], rel=1e-3)
        assert (new["skip"], new["version"]) == (old["skip"], old["version"])
