"""Vectors against PyTorch's, by every way of computing and asking for them."""

import base64
import itertools
import json
import platform
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import TINY, TINY_ROBERTA, Daemon, expected_answers, run_daemon
from numpy.testing import assert_allclose

CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
needs_bf16 = pytest.mark.skipif("avx512_bf16" not in CPU_FLAGS, reason="needs AVX512-BF16")
VARIANTS = [
    ("--kernels", "portable", "--products", "own", "--threads", 1),
    ("--kernels", "portable", "--products", "onednn", "--threads", 5),
    ("--products", "own", "--threads", 4, "--workers", 2, "--batch-tokens", 3000),
    ("--products", "onednn", "--threads", 2, "--batch-tokens", 1),
]


def texts_and_vectors(answers):
    programs = answers["programs"]
    return [p["text"] for p in programs], np.array([p["vector"] for p in programs])


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize("model", [TINY, TINY_ROBERTA], ids=["bert", "roberta"])
@pytest.mark.parametrize("flags", VARIANTS)
def test_vectors_are_pytorchs(model, flags):
    answers = expected_answers(model)
    texts, vectors = texts_and_vectors(answers)
    with Daemon(*flags, model=model) as daemon:
        limit = daemon.get("/v1/info").json["max_tokens"]
        results = daemon.results("embed", texts, raw=True)
    lengths = [len(program["ids"]) for program in answers["programs"]]
    assert {limit - 1, limit, limit + 1} <= set(lengths)
    assert_allclose([r["embedding"] for r in results], vectors, atol=1e-5)
    assert [r["token_count"] for r in results] == [min(n, limit) for n in lengths]
    assert [r["truncated"] for r in results] == [n > limit for n in lengths]


@pytest.mark.parametrize("flags", VARIANTS)
def test_int8_is_close_and_ignores_its_neighbours(flags, expected):
    texts, vectors = texts_and_vectors(expected)
    with Daemon("--precision", "int8", "--cache-mb", 0, *flags) as daemon:
        together = daemon.vectors(texts, raw=True)
        alone = np.concatenate([daemon.vectors(text, raw=True) for text in texts])
    assert cosines(together, vectors).min() > 0.999
    assert np.abs(together - vectors).max() > 1e-4, "it must really be quantised"
    assert (alone == together).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instruction sets")
@pytest.mark.parametrize("isa", ["SSE41", "AVX2", "AVX2_VNNI", "AVX512_CORE", "ALL"])
def test_onednn_int8_is_exact_on_each_instruction_set(isa, expected):
    texts, _ = texts_and_vectors(expected)
    flags = ("--precision", "int8", "--products")
    with Daemon(*flags, "onednn", env={"ONEDNN_MAX_CPU_ISA": isa}) as theirs:
        actual = theirs.vectors(texts, raw=True)
    with Daemon(*flags, "own") as ours:
        assert cosines(actual, ours.vectors(texts, raw=True)).min() > 0.9995


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instruction sets")
@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_the_widest_kernels_and_the_faster_products_are_the_default(precision):
    needs = {"vnni": "avx512_vnni", "avx512": "avx512bw", "avx2": "avx2", "portable": "sse2"}
    widest = next(name for name, flag in needs.items() if flag in CPU_FLAGS)
    ours = {"f32": ("vnni", "avx512"), "int8": ("vnni", "avx512", "avx2")}[precision]
    without_amx = {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_VNNI" if widest == "vnni" else "AVX2"}
    with Daemon("--precision", precision, env=without_amx) as daemon:
        info = daemon.get("/v1/info").json
    assert (info["kernels"], info["products"]) == (widest, "own" if widest in ours else "onednn")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs oneDNN's x86 kernels")
@pytest.mark.parametrize("precision", ["f32", "int8", pytest.param("bf16", marks=needs_bf16)])
def test_onednn_never_falls_back_to_its_reference_code(precision, tmp_path):
    flags, trace = ("--precision", precision, "--products", "onednn"), tmp_path / "trace"
    with trace.open("w") as out, Daemon(*flags, env={"ONEDNN_VERBOSE": "2"}, stdout=out):
        pass
    products = [
        line for line in trace.read_text().splitlines() if re.search(",(convolution|matmul),", line)
    ]
    assert len(products) > 8 and not [line for line in products if ",ref" in line]


@needs_bf16
@pytest.mark.parametrize("model", [TINY, TINY_ROBERTA], ids=["bert", "roberta"])
def test_bf16_is_close_and_ignores_its_neighbours(model):
    texts, vectors = texts_and_vectors(expected_answers(model))
    with Daemon("--precision", "bf16", "--cache-mb", 0, model=model) as daemon:
        together = daemon.vectors(texts, raw=True)
        alone = np.concatenate([daemon.vectors(text, raw=True) for text in texts])
        info = daemon.get("/v1/info").json
    assert cosines(together, vectors).min() > 0.9999
    assert np.abs(together - vectors).max() > 1e-4, "it must really be rounded"
    assert cosines(together, alone).min() > 0.99999
    assert info["products"] == ("onednn" if "amx" in info["instructions"] else "own")
    assert re.search("bf16|amx", info["instructions"])


@pytest.mark.parametrize("flags", [(), ("--check-config",)])
def test_bf16_is_refused_without_its_instructions(flags):
    done = run_daemon(
        "--model", TINY, "--precision=bf16", *flags, env={"ONEDNN_MAX_CPU_ISA": "AVX2"}
    )
    assert done.returncode == 1 and "AMX or AVX512-BF16" in done.stderr


@needs_bf16
def test_bf16_is_refused_on_our_own_matmul_without_the_widest_kernels():
    done = run_daemon("--model", TINY, "--precision=bf16", "--products=own", "--kernels=avx2")
    assert done.returncode == 1 and "--products own" in done.stderr


@pytest.mark.skipif("avx2" not in CPU_FLAGS, reason="needs AVX2")
@pytest.mark.parametrize("products", ["own", "onednn"])
def test_info_names_the_instructions_in_use(products):
    flags = "--kernels", "avx2" if products == "own" else "auto", "--products", products
    with Daemon(*flags, env={"ONEDNN_MAX_CPU_ISA": "AVX2"}) as daemon:
        assert daemon.get("/v1/info").json["instructions"] == "avx2"


@pytest.mark.threads
def test_company_does_not_change_a_vector(daemon, expected):
    texts, vectors = texts_and_vectors(expected)
    rng = random.Random(1)
    picks = [rng.choices(range(len(texts)), k=rng.randint(1, 6)) for _ in range(24)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda pick: daemon.vectors([texts[i] for i in pick], raw=True), picks)
        for pick, actual in zip(picks, answers, strict=True):
            assert_allclose(actual, vectors[pick], atol=1e-5)


def test_a_plain_body_is_one_program_with_options_in_the_query(daemon, expected):
    first = expected["programs"][0]
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = daemon.post("/v1/embed?normalize=true&max_tokens=9", first["text"], headers=form).json
    cut = np.array(expected["first_cut_to_9"])
    assert_allclose(reply["results"][0].pop("embedding"), cut / np.linalg.norm(cut), atol=1e-5)
    assert reply == {
        "model": str(TINY),
        "results": [{"token_count": 9, "truncated": True, "warnings": []}],
        "usage": {"tokens": 9},
    }


@pytest.mark.parametrize(("word", "meaning"), [("1", True), ("false", False), ("0", False)])
def test_switches_in_the_query(daemon, word, meaning):
    reply = daemon.post(f"/v1/embed?normalize={word}", "sync()")
    assert reply.json["results"] == daemon.results("embed", "sync()", normalize=meaning)


def test_json_is_recognised_without_a_content_type(daemon, expected):
    first = expected["programs"][0]
    body = "\ufeff \r\n" + json.dumps({"programs": first["text"], "pooling": None})
    (result,) = daemon.post("/v1/embed", body).json["results"]
    assert_allclose(result["embedding"], first["vector"], atol=1e-5)


@pytest.mark.parametrize(("fixture", "model"), [("daemon", TINY), ("roberta", TINY_ROBERTA)])
def test_token_and_call_pooling(request, fixture, model):
    daemon, answers = request.getfixturevalue(fixture), expected_answers(model)
    text, states = answers["programs"][0]["text"], np.array(answers["first_states"])
    (tokens,) = daemon.results("embed", text, pooling="tokens", encoding="base64")
    decoded = [np.frombuffer(base64.b64decode(row), "<f4") for row in tokens["embeddings"]]
    assert_allclose(decoded, states, atol=2e-5)

    (calls,) = daemon.results("embed", text, pooling="calls")
    offsets = np.array(daemon.results("tokenize", text)[0]["offsets"])
    assert [call["name"] for call in calls["calls"]] == ["socket$inet_udp", "bind$inet"]
    assert [text[call["start"] : call["end"]] for call in calls["calls"]] == text.splitlines()
    for call, vector in zip(calls["calls"], calls["embeddings"], strict=True):
        starts, ends = offsets.T
        own = (starts >= call["start"]) & (starts <= call["end"]) & (ends > starts)
        assert_allclose(vector, states[own].mean(0), atol=1e-5)


@pytest.mark.parametrize(("fixture", "model"), [("daemon", TINY), ("roberta", TINY_ROBERTA)])
def test_windows_give_the_token_weighted_mean(request, fixture, model):
    daemon, programs = request.getfixturevalue(fixture), expected_answers(model)["programs"]
    parts = [programs[3], programs[0], programs[3]]
    lengths = [len(part["ids"]) for part in parts]
    text = "".join(part["text"] for part in parts)
    options = {"overflow": "window", "max_tokens": max(lengths)}

    (mean,) = daemon.results("embed", text, **options)
    weighted = np.average([part["vector"] for part in parts], axis=0, weights=lengths)
    assert (mean["windows"], mean["truncated"]) == (3, False)
    assert_allclose(mean["embedding"], weighted, atol=1e-5)

    (calls,) = daemon.results("embed", text, pooling="calls", **options)
    apart = daemon.results("embed", [part["text"] for part in parts], pooling="calls")
    joined = list(itertools.chain.from_iterable(result["embeddings"] for result in apart))
    assert_allclose(calls["embeddings"], joined, atol=1e-5)

    (tokens,) = daemon.results("embed", text, pooling="tokens", **options)
    assert len(tokens["embeddings"]) == daemon.results("tokenize", text)[0]["token_count"]


def test_a_call_cut_across_windows_is_pooled_over_all_of_them(daemon, expected):
    text = expected["programs"][3]["text"]
    options = {"overflow": "window", "max_tokens": 16}
    (calls,) = daemon.results("embed", text, pooling="calls", **options)
    (tokens,) = daemon.results("embed", text, pooling="tokens", **options)
    assert calls["windows"] > 2
    assert_allclose(calls["embeddings"], [np.mean(tokens["embeddings"], axis=0)], atol=1e-5)


def test_windows_have_a_cap_and_leave_a_short_program_alone(daemon, expected):
    first, long = expected["programs"][0], expected["programs"][5]
    assert_allclose(daemon.vectors(first["text"], overflow="window")[0], first["vector"], atol=1e-5)
    (result,) = daemon.results("embed", long["text"], overflow="window", max_tokens=32)
    assert (result["windows"], result["truncated"]) == (16, True)


def test_cleaning_gives_the_clean_programs_vector_and_warns_of_stray_lines(daemon, expected):
    first = expected["programs"][0]
    messy = "\ufeff# title\r\n\r\n" + "  " + first["text"].replace("\n", " \r\n\t").rstrip()
    assert_allclose(daemon.vectors(messy)[0], first["vector"], atol=1e-5)
    assert np.abs(daemon.vectors(messy, raw=True)[0] - first["vector"]).max() > 1e-2
    (result,) = daemon.results("embed", first["text"] + "oops\n")
    assert result["warnings"] == ["line 3 is not a call: oops"]


@pytest.mark.parametrize(("fixture", "model"), [("daemon", TINY), ("roberta", TINY_ROBERTA)])
def test_tokenize_gives_the_reference_ids_and_detokenize_the_text(request, fixture, model):
    daemon, programs = request.getfixturevalue(fixture), expected_answers(model)["programs"][:4]
    texts, ids = [p["text"] for p in programs], [p["ids"] for p in programs]
    results = daemon.results("tokenize", texts)
    assert [r["ids"] for r in results] == ids
    vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
    assert [vocabulary[piece] for piece in results[0]["pieces"]] == ids[0]

    reply = daemon.post("/v1/detokenize", {"ids": ids, "skip_special_tokens": True}).json
    assert [r["text"] for r in reply["results"]] == texts
    assert reply["usage"] == {"tokens": sum(map(len, ids))}


def test_tokenize_reads_past_the_models_length_and_maps_offsets_back(daemon, expected):
    long = expected["programs"][5]
    sent = "# é\r\n" + long["text"]
    (result,) = daemon.results("tokenize", sent)
    assert result["ids"] == long["ids"] and len(long["ids"]) > 1024
    assert b"".join(sent.encode()[a:b] for a, b in result["offsets"]).decode() == long["text"]
    (cut,) = daemon.results("tokenize", sent, max_tokens=5)
    assert (cut["ids"], cut["truncated"]) == (long["ids"][:5], True)


def test_nul_and_parts_of_characters(roberta):
    (result,) = roberta.results("tokenize", "a\0€", raw=True)
    ids = result["ids"][1:-1]
    reply = roberta.post("/v1/detokenize", {"ids": [ids, ids[:-1]]}).json
    assert [r["text"] for r in reply["results"]] == ["a\0€", "a\0\ufffd"]
