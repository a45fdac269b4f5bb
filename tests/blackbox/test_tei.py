"""Text Embeddings Inference's routes, against PyTorch's answers."""

import shutil

import numpy as np
import pytest
from gate import GatedDaemon
from harness import (
    CLASSIFIERS,
    TINY_ROBERTA,
    Daemon,
    distinct_programs,
    expected_answers,
    overflow_at,
    rewrite_weights,
)


def answer(daemon, path, inputs, cut=False, **fields):
    reply = daemon.post(path, {"inputs": inputs, **fields})
    assert reply.status == 200, reply.body
    assert reply.headers["X-Truncated"] == ("true" if cut else None)
    return reply.json


def assert_error(reply, status, kind, words):
    assert list(reply.json) == ["error", "error_type"]
    assert (reply.status, reply.json["error_type"]) == (status, kind)
    assert words in reply.error


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.fixture
def texts(expected):
    return [program["text"] for program in expected["programs"][:3]]


@pytest.fixture
def vectors(expected):
    return np.array([program["vector"] for program in expected["programs"][:3]])


@pytest.mark.parametrize("path", ["/embed", "/"])
def test_embed(daemon, expected, texts, vectors, path):
    ids = expected["programs"][0]["ids"]
    for inputs, count in [(texts[0], 1), (ids, 1), ([ids, *texts[1:]], 3)]:
        got = answer(daemon, path, inputs, native_ids=True)
        np.testing.assert_allclose(got, unit(vectors[:count]), atol=1e-5)
    assert_error(daemon.post(path, {"inputs": [ids]}), 400, "Validation", "native_ids")
    for fields in ({"normalize": False}, {"normalize": None, "parameters": {"normalize": False}}):
        np.testing.assert_allclose(answer(daemon, path, texts, **fields), vectors, atol=1e-4)


def test_embed_all(daemon, expected, texts, vectors):
    first, second = answer(daemon, "/embed_all", texts[:2])
    np.testing.assert_allclose(first, expected["first_states"], atol=1e-4)
    np.testing.assert_allclose(np.mean(second, 0), vectors[1], atol=1e-4)


@pytest.mark.parametrize("path", ["/similarity", "/"])
def test_similarity(daemon, texts, vectors, path):
    cosines = answer(daemon, path, {"source_sentence": texts[1], "sentences": texts}, parameters={})
    np.testing.assert_allclose(cosines, unit(vectors) @ unit(vectors[1]), atol=1e-5)


@pytest.mark.parametrize("path", ["/predict?classifier=stage3", "/?classifier=stage3"])
def test_predict(daemon, expected, texts, path):
    def ranked(index, scale=float):
        scores = expected["classifiers"]["stage3"]["probabilities"][index]
        return [
            {"label": label, "score": pytest.approx(scale(scores[label]), abs=1e-3)}
            for label in sorted(scores, key=scores.get, reverse=True)
        ]

    assert answer(daemon, path, texts[0]) == answer(daemon, path, texts[:1]) == ranked(0)
    assert answer(daemon, path, texts[0], raw_scores=True) == ranked(0, np.log)
    assert answer(daemon, path, [texts[:1]], parameters={"top_k": 2}) == [ranked(0)[:2]]
    batch = [texts[1:2], [expected["programs"][5]["text"]]]
    cut = [score | {"truncated": True} for score in ranked(5)]
    assert answer(daemon, path, batch, cut=True) == [ranked(1), cut]


def test_a_lone_classifier_needs_no_name(tmp_path, roberta):
    assert_error(roberta.post("/predict", {"inputs": "sync()"}), 404, "Validation", "no classifier")
    shutil.copy(CLASSIFIERS / "stage1.safetensors", tmp_path)
    with Daemon("--classifier-dir", tmp_path) as daemon:
        scores = answer(daemon, "/predict", "sync()")
    assert {score["label"] for score in scores} == {"Reachable", "Unreachable"}


def test_tokenize_and_decode(roberta):
    program = expected_answers(TINY_ROBERTA)["programs"][0]
    text = "# é\n" + program["text"]
    (tokens,) = answer(roberta, "/tokenize", text)
    first, *own, last = tokens
    assert [token["id"] for token in tokens] == program["ids"]
    assert first == {"id": first["id"], "text": "<s>", "special": True, "start": None, "stop": None}
    assert last["special"] and not any(token["special"] for token in own)
    assert [text.encode()[t["start"] : t["stop"]].decode() for t in own] == [t["text"] for t in own]
    assert answer(roberta, "/tokenize", [text] * 2, add_special_tokens=False) == [own] * 2

    assert roberta.post("/decode", {"ids": program["ids"]}).json == [program["text"]]
    whole = roberta.post("/decode", {"ids": [program["ids"]] * 2, "skip_special_tokens": False})
    assert whole.json == [f"<s>{program['text']}</s>"] * 2


def test_a_cut_shows_or_is_refused(daemon, expected):
    long = expected["programs"][5]
    vectors = answer(daemon, "/embed", long["text"], cut=True, normalize=False, truncate=True)
    np.testing.assert_allclose(vectors, [long["vector"]], atol=1e-4)
    answer(daemon, "/embed", long["text"], truncate=False, overflow="window")

    for path, make in [
        ("/embed", lambda text: ["sync()", text]),
        ("/embed", lambda text: [7] * len(text)),
        ("/embed_all", str),
        ("/predict?classifier=stage1", str),
        ("/similarity", lambda text: {"source_sentence": text, "sentences": ["sync()"]}),
        ("/similarity", lambda text: {"source_sentence": "sync()", "sentences": [text]}),
    ]:
        inputs = make("sync()\n" * 9)
        path += "?native_ids=true" if path == "/embed" else ""
        answer(daemon, path, inputs, cut=True, max_tokens=9)
        for wish in ({"truncate": False}, {"truncation_direction": "Left"}):
            answer(daemon, path, make("sync()"), max_tokens=9, **wish)
            reply = daemon.post(path, {"inputs": inputs, "max_tokens": 9, "parameters": wish})
            assert_error(reply, 422, "Validation", "does not fit in 9 tokens")


def test_programs_that_only_start_alike_are_told_apart(daemon, expected):
    start = expected["programs"][5]["text"]
    inputs = {
        "source_sentence": start + "sync()\n" * 300,
        "sentences": [start + "pipe(0x1)\n" * 300],
    }
    assert answer(daemon, "/similarity", inputs)[0] < 0.999
    assert answer(daemon, "/similarity", inputs, cut=True, truncate=True) == [pytest.approx(1)]
    reply = daemon.post("/embed", {"inputs": start * 16})
    assert_error(reply, 422, "Validation", "set overflow to truncate")


def test_the_longest_input_of_a_model_of_calls_is_a_whole_programs():
    with Daemon(model="scout") as daemon:
        longest = daemon.get("/info").json["max_input_length"]
        (result,) = daemon.results("embed", f"f({', '.join(['0x1'] * 40)})\n" * 4096)
        assert (result["token_count"], result["truncated"]) == (longest, False)


ONE = {"inputs": "sync()"}


@pytest.mark.parametrize(
    ("path", "body", "status", "kind", "words"),
    [
        ("/embed", "{", 400, "Validation", "JSON"),
        ("/embed", {"inputs": []}, 400, "Empty", "empty"),
        ("/tokenize", {"inputs": ["sync()", ""]}, 400, "Empty", "empty"),
        ("/decode", {"ids": []}, 400, "Empty", "empty"),
        ("/embed", {}, 422, "Validation", "inputs is missing"),
        ("/embed", {"inputs": ["sync()", "hello"]}, 422, "Validation", "inputs[1]"),
        ("/embed", {"inputs": ["sync()"] * 2049}, 413, "Validation", "--max-programs"),
        ("/embed", ONE | {"dimensions": 8}, 422, "Validation", "40 dimensions"),
        ("/embed", ONE | {"prompt_name": "query"}, 422, "Validation", "no prompts"),
        ("/embed", ONE | {"encoding_format": "base64"}, 422, "Validation", "only floats"),
        ("/embed", ONE | {"parameters": ONE}, 422, "Validation", "unknown field"),
        ("/embed", ONE | {"parameters": []}, 422, "Validation", "an object"),
        ("/embed?raw=1", ONE | {"parameters": {"raw": True}}, 422, "Validation", "twice"),
        ("/similarity", ONE, 422, "Validation", "source_sentence"),
        ("/predict", ONE, 422, "Validation", "there are 3 classifiers"),
        ("/predict", ONE | {"classifier": "absent"}, 404, "Validation", "absent"),
        ("/predict?classifier=stage1", {"inputs": ["a()", "b()"]}, 422, "Validation", "no pairs"),
        ("/", ONE | {"raw_scores": True}, 422, "Validation", "different tasks"),
        ("/decode", {"ids": [10**6]}, 422, "Validation", "the id at 0"),
    ],
)
def test_refusals(daemon, path, body, status, kind, words):
    assert_error(daemon.post(path, body), status, kind, words)


def test_info_and_the_reply_limit():
    limits = ("--max-connections", 7, "--max-programs", 9, "--batch-tokens", 2048)
    with Daemon(*limits, "--max-reply-bytes", 65536) as daemon:
        info = daemon.get("/info").json
        replies = [daemon.post("/tokenize", {"inputs": "sync()\n" * n}) for n in range(50, 400, 25)]
    assert {reply.status for reply in replies} == {200, 413}
    assert max(len(reply.body) for reply in replies) <= 65536
    wanted = {
        "model_dtype": "float32",
        "max_input_length": 1024,
        "max_concurrent_requests": 7,
        "max_client_batch_size": 9,
        "max_batch_tokens": 2048,
    }
    assert {name: info[name] for name in wanted} == wanted


def test_a_full_queue():
    with GatedDaemon("--threads", 1, "--queue-tokens", 1024) as daemon:
        with daemon.enqueue(distinct_programs(4, calls=30)):
            reply = daemon.post("/embed", {"inputs": distinct_programs(4, calls=30, start=9)})
        assert_error(reply, 429, "Overloaded", "queue")
        assert reply.headers["Retry-After"]


def test_our_own_failure(model_copy):
    rewrite_weights(model_copy, overflow_at(100))
    with Daemon(model=model_copy) as daemon:
        assert_error(daemon.post("/embed", {"inputs": "sync()\n" * 99}), 424, "Backend", "")
        daemon.wait_for_log(r"error request .* /embed 424")
