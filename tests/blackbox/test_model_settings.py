"""A setting in a model's folder is honoured or refused by name; and files that change in use."""

import hashlib
import json
import os
import shutil

import pytest
from harness import (
    CLASSIFIERS,
    DATA,
    TINY,
    TINY_ROBERTA,
    Daemon,
    expected_answers,
    pack_tensors,
    read_tensors,
    run_daemon,
    wait_until,
)
from numpy.testing import assert_allclose
from pressure import ADMIN_KEY, PROGRAM, admin_flags, long_programs

SAVED = DATA / "sentence-transformers"
MODULES = json.loads((SAVED / "modules.json").read_text())
DENSE = {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}


@pytest.fixture
def folder(tmp_path):
    """As sentence-transformers saves it, from tests/reference/make_sentence_transformers.py."""
    for source in TINY_ROBERTA, SAVED:
        shutil.copytree(
            source, tmp_path / "model", dirs_exist_ok=True, copy_function=shutil.copyfile
        )
    for part in tmp_path.rglob("*"):
        part.chmod(0o700)
    return tmp_path / "model"


def change(file, settings):
    if isinstance(settings, dict) and file.exists():
        settings = json.loads(file.read_text()) | settings
    file.write_text(json.dumps(settings))


def refusal(folder):
    run = run_daemon("--check-config", "--model", folder)
    assert run.returncode == 1
    return run.stderr


@pytest.mark.parametrize("older", [False, True])
def test_the_vectors_are_those_of_sentence_transformers(folder, older):
    if older:
        change(folder / "tokenizer_config.json", {"model_max_length": int(1e30)})
        change(folder / "sentence_bert_config.json", {"max_seq_length": 16, "do_lower_case": False})
    answers = expected_answers(SAVED)
    with Daemon(model=folder) as daemon:
        assert_allclose(daemon.vectors(answers["programs"]), answers["vectors"], atol=1e-5)
        (more,) = daemon.results("embed", long_programs(1), max_tokens=128)
    assert more["token_count"] == 128


@pytest.mark.parametrize(
    ("file", "settings", "words"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "cls"}, 'pooling_mode "cls"'),
        ("1_Pooling/config.json", {"pooling_mode": ["mean", "max"]}, "pooling_mode"),
        ("1_Pooling/config.json", {"pooling_mode_cls_token": True}, "pooling_mode_cls_token"),
        ("modules.json", [*MODULES[:2], DENSE], "models.Dense is not supported"),
        ("modules.json", MODULES[:1], "a Transformer and a Pooling"),
        ("modules.json", [MODULES[0], MODULES[1] | {"path": "gone"}], "gone/config.json"),
        ("sentence_bert_config.json", {"do_lower_case": True}, "do_lower_case"),
        ("sentence_bert_config.json", {"max_seq_length": 2}, "max_seq_length"),
        ("config_sentence_transformers.json", {"truncate_dim": 8}, "truncate_dim"),
        ("config_sentence_transformers.json", {"similarity_fn_name": "manhattan"}, "manhattan"),
        (
            "config_sentence_transformers.json",
            {"prompts": {"q": "query: "}, "default_prompt_name": "q"},
            "default_prompt_name",
        ),
        ("tokenizer_config.json", {"add_prefix_space": True}, "add_prefix_space"),
        ("tokenizer_config.json", {"truncation_side": "left"}, 'truncation_side "left"'),
        ("tokenizer_config.json", {"split_special_tokens": True}, "split_special_tokens"),
        ("tokenizer_config.json", {"tokenizer_class": "BertTokenizer"}, "BertTokenizer"),
        ("tokenizer_config.json", {"extra_special_tokens": ["sync"]}, '"sync"'),
        (
            "tokenizer_config.json",
            {"added_tokens_decoder": {"0": {"content": "<s>", "rstrip": True}}},
            "rstrip",
        ),
        ("special_tokens_map.json", {"sep_token": {"content": "[SEP]"}}, "sep_token"),
        ("added_tokens.json", {"<new>": 600}, "<new>"),
        ("tokenizer.json", {"truncation": {"direction": "Left"}}, 'direction "Left"'),
        ("config.json", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("config.json", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("adapter_config.json", {"r": 8}, "merge_and_unload"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_is_not_followed_is_named(folder, file, settings, words):
    change(folder / file, settings)
    message = refusal(folder)
    assert file in message and words in message


@pytest.mark.parametrize(
    ("ours", "theirs", "cure"),
    [
        ("model.safetensors", "pytorch_model.bin", "AutoModel"),
        ("tokenizer.json", "vocab.json", "AutoTokenizer"),
    ],
)
def test_older_formats_are_named_with_their_conversion(model_copy, ours, theirs, cure):
    (model_copy / theirs).touch()
    assert run_daemon("--check-config", "--model", model_copy).returncode == 0
    (model_copy / ours).unlink()
    message = refusal(model_copy)
    assert theirs in message and f"{cure}.from_pretrained" in message


def test_shards_load_and_have_one_fingerprint(model_copy, expected, tmp_path):
    tensors, _ = read_tensors(TINY / "model.safetensors")
    places = {name: f"part-{(i + 1) % 2}.safetensors" for i, name in enumerate(tensors)}
    (model_copy / "model.safetensors").unlink()
    change(model_copy / "model.safetensors.index.json", {"weight_map": places})
    digests = b""
    for shard in sorted(set(places.values())):
        file = pack_tensors({name: tensors[name] for name in tensors if places[name] == shard})
        (model_copy / shard).write_bytes(file)
        digests += hashlib.sha256(file).digest()

    head, metadata = read_tensors(CLASSIFIERS / "stage1.safetensors")
    file = pack_tensors(head, metadata | {"base_sha256": hashlib.sha256(digests).hexdigest()})
    first = expected["programs"][0]
    with Daemon(*admin_flags(tmp_path), model=model_copy) as daemon:
        assert_allclose(daemon.vectors(first["text"])[0], first["vector"], atol=1e-5)
        assert daemon.request("PUT", "/v1/classifiers/a", file, ADMIN_KEY).status == 200

    (model_copy / "part-1.safetensors").write_bytes(pack_tensors(tensors))
    assert "two shards hold" in refusal(model_copy)
    (model_copy / "part-1.safetensors").unlink()
    assert "part-1.safetensors: No such file" in refusal(model_copy)


@pytest.mark.threads
def test_weights_may_be_touched_and_other_bytes_show_in_readiness(model_copy, tmp_path):
    weights = model_copy / "model.safetensors"
    original = weights.read_bytes()
    classifier = (CLASSIFIERS / "stage1.safetensors").read_bytes()
    with Daemon(*admin_flags(tmp_path), model=model_copy) as daemon:
        os.utime(weights, (1, 1))
        assert daemon.request("PUT", "/v1/classifiers/a", classifier, ADMIN_KEY).status == 200

        weights.write_bytes(original[:-1] + bytes([original[-1] ^ 1]))
        wait_until(lambda: daemon.get("/readyz").status == 503)
        assert "or restart" in daemon.get("/readyz").error["message"]
        assert daemon.post("/v1/attribute?steps=1", PROGRAM).status == 500

        weights.write_bytes(original)
        os.utime(tmp_path / "classifiers/a.safetensors", (1, 1))
        assert daemon.post("/v1/attribute?steps=1&classifier=a", PROGRAM).status == 200
        wait_until(lambda: daemon.get("/readyz").status == 200)
