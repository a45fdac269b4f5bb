"""
Programs read in a form. Expected vectors are those of the form's text, written out by hand and sent
as it is, which other tests hold to PyTorch.
"""

import json
import lzma
import re
import shutil

import numpy as np
import pytest
from harness import DATA, ROOT, TINY, TINY_ROBERTA, Daemon
from numpy.testing import assert_allclose
from training import refusal, report, run, write_records

PROGRAM = (
    "r5 = socket(2, 0x1, 0)\nbind(r5, &(0x7f0000000040)={0x2, 0x4E20, 'lo\\x00'}, 020)\nclose(r5)\n"
)
CANONICAL = [
    "socket(0x2, 0x1, 0x0)\n",
    "bind(socket#1, &{0x2, 0x4e20, 'lo\\x00'}, 0x10)\n",
    "close(socket#1)\n",
]
CALLS = [
    "socket(0x2, 0x1, 0x0)",
    "bind(socket(0x2, 0x1, 0x0), &{0x2, 0x4e20, 'lo'}, 0x10)",
    "close(socket(0x2, 0x1, 0x0))",
]


def with_form(folder, form):
    shutil.copytree(TINY_ROBERTA, folder, copy_function=shutil.copyfile)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"syzencoder_form": form}))
    return folder


@pytest.fixture(scope="module")
def calls_model(tmp_path_factory):
    """Its tokenizer puts special tokens around every call."""
    return with_form(tmp_path_factory.mktemp("forms") / "model", "calls-1")


@pytest.fixture(scope="module")
def by_call(calls_model):
    with Daemon(model=calls_model) as running:
        yield running


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_any_model_reads_the_canonical_form(daemon):
    text = "".join(CANONICAL)
    for route, member in [("tokenize", "ids"), ("embed", "embedding")]:
        (result,) = daemon.results(route, PROGRAM, canonical=True)
        assert result[member] == daemon.results(route, text, raw=True)[0][member]
    plain = daemon.post("/v1/tokenize?canonical=1", PROGRAM.encode()).json["results"]
    assert plain == daemon.results("tokenize", PROGRAM, canonical=True)
    (data,) = daemon.post("/v1/embeddings", {"input": PROGRAM, "canonical": True}).json["data"]
    assert_allclose(data["embedding"], daemon.vectors(text, raw=True, normalize=True)[0], atol=1e-6)
    assert daemon.get("/v1/info").json["form"] == "text"


def test_the_canonical_form_is_attributed(daemon):
    text = "".join(CANONICAL)
    (ours,) = daemon.results("attribute", PROGRAM, canonical=True, steps=4)
    (theirs,) = daemon.results("attribute", text, raw=True, steps=4)
    assert [t["score"] for t in ours["tokens"]] == [t["score"] for t in theirs["tokens"]]

    (result,) = daemon.results("attribute", PROGRAM, canonical=True, method="occlusion")
    whole, *rest = daemon.vectors([text, *(text.replace(c, "") for c in CANONICAL)], raw=True)
    losses = [1 - cosine(whole, without) for without in rest]
    assert_allclose([call["score"] for call in result["calls"]], losses, atol=1e-5)


@pytest.mark.parametrize(
    ("route", "fields", "param", "words"),
    [
        ("classify", {"classifier": "stage1", "canonical": True}, "canonical", "the form text"),
        ("embed", {"canonical": True, "raw": True}, "raw", "canonical-1"),
        ("embed", {"canonical": "yes"}, "canonical", "true or false"),
    ],
)
def test_contradictions_are_refused(daemon, route, fields, param, words):
    reply = daemon.post(f"/v1/{route}", {"programs": PROGRAM, **fields})
    assert (reply.status, reply.error["param"]) == (400, param)
    assert words in reply.error["message"]


def test_calls_are_read_apart_and_averaged(by_call, roberta):
    each = np.array(roberta.vectors(CALLS, raw=True))
    assert by_call.get("/v1/info").json["form"] == "calls-1"
    assert_allclose(by_call.vectors(PROGRAM)[0], each.mean(axis=0), atol=1e-5)
    assert_allclose(by_call.vectors(PROGRAM, canonical=False), roberta.vectors(PROGRAM), atol=1e-5)

    (calls,) = by_call.results("embed", PROGRAM, pooling="calls")
    assert_allclose(calls["embeddings"], each, atol=1e-5)

    (tokens,) = by_call.results("embed", PROGRAM, pooling="tokens")
    rows = [r["embeddings"] for r in roberta.results("embed", CALLS, raw=True, pooling="tokens")]
    assert_allclose(tokens["embeddings"], rows[0][:-1] + rows[1][1:-1] + rows[2][1:], atol=1e-5)


def test_every_call_is_read_and_shared(by_call, roberta):
    each = np.array(roberta.vectors(CALLS, raw=True, max_tokens=9))
    long = "r5 = socket(2, 1, 0)\n" * 4095 + "close(r5)\n"
    (result,) = by_call.results("embed", long, max_tokens=9, overflow="error")
    assert_allclose(result["embedding"], (4095 * each[0] + each[2]) / 4096, atol=1e-4)
    assert (result["token_count"], result["truncated"]) == (4096 * 7 + 2, False)
    assert by_call.post("/v1/embed", {"programs": long + "sync()"}).status == 413

    by_call.vectors(PROGRAM)
    before = by_call.metric("cache_misses_total")
    by_call.vectors("sync()\n" + PROGRAM)
    assert by_call.metric("cache_misses_total") == before + 1


def test_calls_read_apart_are_attributed(by_call, roberta):
    each = np.array(roberta.vectors(CALLS, raw=True))
    reference, mean = each[:2].mean(axis=0), each.mean(axis=0)
    fields = {"reference": PROGRAM.replace("close(r5)\n", "")}

    (projected,) = by_call.results("attribute", PROGRAM, **fields)
    shares = each @ reference / 3 / np.linalg.norm(reference) / np.linalg.norm(mean)
    assert_allclose([call["score"] for call in projected["calls"]], shares, atol=1e-5)
    assert projected["score"] == pytest.approx(cosine(mean, reference), abs=1e-5)

    (occluded,) = by_call.results("attribute", PROGRAM, method="occlusion", **fields)
    rest = [cosine(np.delete(each, i, axis=0).mean(axis=0), reference) for i in range(3)]
    losses = cosine(mean, reference) - np.array(rest)
    assert_allclose([call["score"] for call in occluded["calls"]], losses, atol=1e-5)

    (lone,) = by_call.results("attribute", "sync()", method="occlusion")
    assert lone["calls"][0]["score"] == pytest.approx(1 - lone["baseline_score"], abs=1e-5)

    reply = by_call.post("/v1/attribute", {"programs": PROGRAM, "method": "integrated_gradients"})
    assert reply.status == 400
    assert "use projection or occlusion" in reply.error["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["canonical-1", "calls-1"])
def test_offsets_are_in_the_text_as_sent(roberta, by_call, form, encoding):
    server = by_call if form == "calls-1" else roberta
    sent = ("# é\r\n\r\n  " + PROGRAM.replace("\n", " # c\r\n")).encode(encoding)
    (result,) = server.post("/v1/tokenize?canonical=true", sent).json["results"]
    assert result["ids"] == server.results("tokenize", PROGRAM, canonical=True)[0]["ids"]

    codec = "utf-16-le" if encoding == "utf-16" else "utf-8"
    spans = dict.fromkeys(map(tuple, result["offsets"]))
    texts = [sent[start:end].decode(codec) for start, end in spans]
    words = [text for text in texts if re.search(r"\w", text) and "&" not in text]
    assert " ".join(words) == "socket 2 0x1 0 bind r5 0x2 0x4E20 'lo\\x00' 020 close r5"


def test_a_heat_map_shows_the_program_as_sent(calls_model, tmp_path):
    (path := tmp_path / "a.syz").write_text(PROGRAM)
    for flags in [("--model", calls_model), ("--model", TINY, "--canonical", "--steps", 2)]:
        assert PROGRAM in run("attribute", path, "--format", "text", *flags).stdout


def test_arguments_that_do_not_parse_are_warned_of(daemon):
    (result,) = daemon.results("tokenize", "sync()\nread(-1)\n", canonical=True)
    assert result["warnings"] == ["the arguments of 1 call do not parse, starting at offset 7"]


def test_only_behaviour_changes_the_forms_of_a_campaign(roberta, by_call):
    with lzma.open(ROOT / "data/examples/campaign/later.jsonl.xz", "rt") as lines:
        programs = [json.loads(line)["program"] for line in lines][::25]

    def respell(found):
        if found["address"]:
            return "&(0x7f0000123400)"
        if found["resource"]:
            return f"r{int(found['resource']) + 100}"
        return str(int(found[0], 16)) if found["number"] else found[0]

    spelling = re.compile(
        r"""'(?:\\.|[^'])*'|"[^"]*"|(?P<address>&\(0x\w+\))|"""
        r"(?<![\w@$])r(?P<resource>\d+)\b|(?P<number>\b0x\w+)"
    )
    flag = re.compile(r"^((?:r\d+ = )?[\w$]+\()(0x\w+)", re.MULTILINE)
    flagged = [program for program in programs if flag.search(program)]
    assert len(flagged) > 10

    for server in (roberta, by_call):

        def ids(batch, server=server):
            return [r["ids"] for r in server.results("tokenize", list(batch), canonical=True)]

        assert ids(spelling.sub(respell, program) for program in programs) == ids(programs)
        flipped = [flag.sub(lambda m: m[1] + hex(int(m[2], 16) ^ 2), p, count=1) for p in flagged]
        assert all(a != b for a, b in zip(ids(flipped), ids(flagged), strict=True))


def test_every_call_of_the_campaign_parses():
    sample = sorted((ROOT / "data/examples/campaign").glob("*.xz"))
    lines = run("embed", *sample, "--model", TINY, "--canonical", "--max-tokens", 1).stdout
    assert lines.count("\n") > 1000
    assert "do not parse" not in lines


def test_an_unknown_form_is_refused_by_name(tmp_path):
    model = with_form(tmp_path / "model", "calls-9")
    assert '"calls-9" is unknown' in refusal("embed", "-", "--model", model)


@pytest.mark.parametrize("form", ["canonical-1", "calls-1"])
def test_a_classifier_is_served_in_the_form_it_was_trained_on(calls_model, tmp_path, form):
    """The label is in the last call, and training's own pooling must agree with the service's."""
    records = [
        {"program": f"r{i} = a({i})\n" * (1 + i % 3) + f"{name}(r{i})\n", "label": name}
        for i in range(6)
        for name in ("close", "listen")
    ]
    data, output = write_records(tmp_path / "data.jsonl", records), tmp_path / "c.safetensors"
    model = ("--model", calls_model if form == "calls-1" else TINY_ROBERTA)
    recipe = ("--steps=30", "--batch=12", "--learning-rate=0.003", "--validation=0", "--no-dropout")
    run("finetune", data, "-o", output, "--canonical", "--kind=pooled", *model, *recipe)
    assert f'"form":"{form}"'.encode() in output.read_bytes()

    use = ("--classifier", output, *model)
    results = map(json.loads, run("classify", data, *use).stdout.splitlines())
    right = [a["probabilities"][b["label"]] for a, b in zip(results, records, strict=True)]
    assert min(right) > 0.5
    assert report("evaluate", data, *use)["loss"] == pytest.approx(-np.log(right).mean(), abs=1e-5)
    for command, status in [("classify", 2), ("evaluate", 1)]:
        refused = run(command, data, *use, "--canonical=false", status=status)
        assert f"trained on the form {form}" in refused.stderr


def test_saved_vectors_record_their_form(tmp_path):
    (path := tmp_path / "a.syz").write_text(PROGRAM)
    model = ("--model", TINY)
    run("embed", path, "-o", tmp_path / "text.npy", *model)
    header = json.loads((tmp_path / "text.npy.state").read_text().splitlines()[0])
    assert header["settings"]["form"] == "text"
    assert 'form "text", not "canonical-1"' in refusal(
        "similar", path, tmp_path / "text.npy", "--canonical", *model
    )

    stored = DATA / "vectors/version2.npy"
    assert 'form "canonical-1", not "text"' in refusal("similar", path, stored, *model)
    nearest = json.loads(run("similar", path, stored, "--canonical", *model).stdout)
    assert nearest["similarity"] == pytest.approx(1, abs=1e-5)
