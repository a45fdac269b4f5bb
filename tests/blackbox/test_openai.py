"""OpenAI's two routes, on the wire. tests/clients tries them with the official client."""

import base64
from urllib.parse import quote

import numpy as np
import pytest
from harness import TINY_ROBERTA, expected_answers
from numpy.testing import assert_allclose


def embeddings(daemon, value, **fields):
    reply = daemon.post("/v1/embeddings", {"input": value, **fields})
    assert reply.status == 200, reply.body
    return reply.json


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize("form", ["text", "ids"])
def test_a_list_gives_pytorchs_directions_in_order(daemon, expected, form):
    programs = expected["programs"]
    fields = {"model": "any", "user": "me", "raw": True, "overflow": "truncate", "native_ids": True}
    reply = embeddings(daemon, [p[form] for p in programs], **fields)
    vectors = [item["embedding"] for item in reply["data"]]
    assert_allclose(vectors, [unit(p["vector"]) for p in programs], atol=1e-5)
    assert [item["index"] for item in reply["data"]] == list(range(len(programs)))
    assert [item["truncated"] for item in reply["data"]] == [len(p["ids"]) > 1024 for p in programs]
    tokens = sum(min(len(p["ids"]), 1024) for p in programs)
    assert reply["usage"] == {"prompt_tokens": tokens, "total_tokens": tokens}


@pytest.mark.parametrize("form", ["text", "ids"])
def test_one_input_in_base64(daemon, expected, form):
    program = expected["programs"][0]
    fields = {"encoding_format": "base64", "dimensions": 40, "native_ids": True}
    (item,) = embeddings(daemon, program[form], **fields)["data"]
    vector = np.frombuffer(base64.b64decode(item["embedding"], validate=True), "<f4")
    assert_allclose(vector, unit(program["vector"]), atol=1e-5)


def test_ids_that_are_cut_keep_their_closing_marker(roberta):
    too_long = expected_answers(TINY_ROBERTA)["programs"][-1]
    (item,) = embeddings(roberta, too_long["ids"], native_ids=True, overflow="truncate")["data"]
    assert item["truncated"]
    assert_allclose(item["embedding"], unit(too_long["vector"]), atol=1e-5)


def test_the_listed_model_is_the_one_that_answers(daemon):
    name = embeddings(daemon, "sync()", model="another")["model"]
    assert name != "another"
    assert [model["id"] for model in daemon.get("/v1/models").json["data"]] == [name]
    for spelling in name, quote(name, safe=""):
        assert [daemon.get(f"/v1/models/{spelling}").json] == daemon.get("/v1/models").json["data"]
    assert daemon.get("/v1/models/another").status == 404


def test_a_long_program_is_read_whole_or_refused(daemon, expected):
    start = expected["programs"][5]["text"]
    programs = [start + "sync()\n" * 99, start + "getpid()\n" * 99]
    items = embeddings(daemon, programs)["data"]
    windows = daemon.results("embed", programs, overflow="window", normalize=True)
    assert [item["embedding"] for item in items] == [result["embedding"] for result in windows]
    assert items[0]["embedding"] != items[1]["embedding"]
    for too_long in start * 16, expected["programs"][5]["ids"]:
        reply = daemon.post("/v1/embeddings", {"input": too_long, "native_ids": True})
        assert reply.status == 400 and "set overflow to truncate" in reply.error["message"]


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({}, "input", "missing"),
        ({"input": []}, "input", "empty list"),
        ({"input": [[]]}, "input", "no token"),
        ({"input": ["sync()", ""]}, "input", "input[1]: the program has no call"),
        ({"input": [1, 344]}, "input", "from 0 to 343"),
        ({"input": [[5669]]}, "input", "check_embedding_ctx_length=False"),
        ({"input": [[7, 15, 87]]}, "input", "check_embedding_ctx_length=False"),
        ({"input": ["sync()", [7]]}, "input", "native_ids"),
        ({"input": [[1, -1]]}, "input", "from 0 to 343"),
        ({"input": [1, "sync()"]}, "input", "the id at 1"),
        ({"input": "sync()", "dimensions": 8}, "dimensions", "40 dimensions"),
        ({"input": "sync()", "encoding_format": "hex"}, "encoding_format", '"float", "base64"'),
    ],
)
def test_refusals(daemon, fields, param, cause):
    reply = daemon.post("/v1/embeddings", fields)
    assert (reply.status, reply.error["param"]) == (400, param)
    assert cause in reply.error["message"]
