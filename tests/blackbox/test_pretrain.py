import json
import re
import shutil
import signal

import numpy as np
import pytest
from harness import TINY, TINY_ROBERTA, Daemon, pack_tensors, read_tensors
from mock_server import run_cli
from training import (
    LONG_RUN,
    PROGRAMS,
    RECORDS,
    STORED,
    STORED_VERSIONS,
    assert_close_tensors,
    assert_steps_as_in_pytorch,
    files_in,
    refusal,
    report,
    run,
    stop_at,
    tiny_with_predictor,
    validations,
    waiting_for_input,
    write_records,
)

CONTINUED = "pretrain", PROGRAMS, "--model", TINY_ROBERTA, *LONG_RUN
BRIEFLY = "--steps=3", "--batch=2", "--learning-rate=1e-3", "--max-tokens=16", "--validate-every=3"
SHAPE = "--layers=1", "--hidden=16", "--heads=2", "--intermediate=8"
NEW = "pretrain", PROGRAMS, "--tokenizer", TINY, *SHAPE, *BRIEFLY
MODEL_FILES = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(*CONTINUED, "-o", folder)
    return folder


@pytest.fixture(scope="module")
def _killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    stop_at(40, signal.SIGKILL, *CONTINUED, "-o", folder)
    return folder


@pytest.fixture
def killed(_killed, tmp_path):
    """What a kill left of the same run as `unbroken`."""
    return shutil.copytree(_killed, tmp_path / "killed")


@pytest.mark.parametrize("name", ["tiny", "tiny-roberta"])
def test_twenty_steps_agree_with_pytorch(name, tmp_path):
    model = tiny_with_predictor(tmp_path / "model") if name == "tiny" else TINY_ROBERTA
    arguments = "pretrain", PROGRAMS, "--model", model, "-o", tmp_path / "out"
    assert not assert_steps_as_in_pytorch(name, arguments, tmp_path / "out/model.safetensors")


def test_the_seed_decides_a_new_model(tmp_path):
    for name, seed in ("first", 1), ("again", 1), ("other", 2):
        run(*NEW, "--seed", seed, "-o", tmp_path / name)
    assert files_in(tmp_path / "first") == files_in(tmp_path / "again")
    first, other = (read_tensors(tmp_path / n / "model.safetensors")[0] for n in ("first", "other"))
    assert not any(np.array_equal(first[name], other[name]) for name in first if "dense.w" in name)


def test_a_tokenizer_is_named_by_its_file_or_folder(tmp_path):
    run(*NEW, "-o", tmp_path / "folder")
    run(*NEW, "--tokenizer", TINY / "tokenizer.json", "-o", tmp_path / "file")
    assert files_in(tmp_path / "file") == files_in(tmp_path / "folder")
    assert "absent.json" in refusal(*NEW, "--tokenizer", "absent.json", "-o", tmp_path / "none")


def test_warnings_name_the_first_program_and_count_all(tmp_path):
    records = [{"program": text} for text in ("a()", "b()\nnot a call", "c()\nnor this")]
    data = write_records(tmp_path / "programs.jsonl", records)
    log = run("pretrain", data, *NEW[2:], "-o", tmp_path / "out").stderr
    assert f"{data}:2: line 2 is not a call" in log and "2 programs have warnings" in log


def test_a_new_model_learns_and_is_served(tmp_path):
    shutil.copy(TINY / "tokenizer.json", tmp_path)
    recipe = "--steps=40", "--batch=4", "--learning-rate=0.01", "--max-tokens=8"
    log = run("pretrain", PROGRAMS, *SHAPE, *recipe, "--log-level=debug", "-o", tmp_path).stderr
    losses = [float(loss) for loss in re.findall(r"step \d+: loss (\S+)", log)]
    assert np.mean(losses[-10:]) < np.mean(losses[:10])
    assert files_in(tmp_path).keys() == MODEL_FILES
    with Daemon(model=tmp_path) as daemon:
        assert daemon.vectors("sync()").shape == (1, 16)


def test_the_heads_divide_any_width(tmp_path):
    run("pretrain", PROGRAMS, "--tokenizer", TINY, "--hidden=100", *BRIEFLY, "-o", tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["num_attention_heads"] == 2


@pytest.mark.threads
def test_threads_repeat_themselves_and_agree_with_one(tmp_path):
    recipe = "--steps=3", "--batch=8", "--learning-rate=1e-3", "--validate-every=3"
    for name, threads in ("one", 1), ("three", 3), ("again", 3):
        arguments = "--model", TINY_ROBERTA, "--threads", threads, "-o", tmp_path / name
        run("pretrain", PROGRAMS, *recipe, *arguments)
    assert files_in(tmp_path / "three") == files_in(tmp_path / "again")
    assert_close_tensors(tmp_path / "three/model.safetensors", tmp_path / "one/model.safetensors")


def test_a_missing_head_is_made_and_dropout_follows_the_config(model_copy, tmp_path):
    def first_loss(*flags):
        arguments = "pretrain", PROGRAMS, "--model", model_copy, *BRIEFLY, "--overwrite", *flags
        log = run(*arguments, "--log-level=debug", "-o", tmp_path / "out").stderr
        assert "so it gets a new one" in log
        return re.search(r"step 1: loss (\S+)", log)[1]

    config = json.loads((TINY / "config.json").read_text())
    losses = []
    for hidden, attention in (0, 0), (0.1, 0), (0, 0.1):
        rates = {"hidden_dropout_prob": hidden, "attention_probs_dropout_prob": attention}
        (model_copy / "config.json").write_text(json.dumps(config | rates))
        losses.append(first_loss())
    assert len(set(losses)) == 3 and first_loss("--no-dropout") == losses[0]


@pytest.mark.parametrize("rate", [1, -0.1, "0.1", True])
@pytest.mark.parametrize("key", ["hidden_dropout_prob", "attention_probs_dropout_prob"])
def test_a_bad_rate_of_dropout_is_refused(model_copy, tmp_path, key, rate):
    config = json.loads((TINY / "config.json").read_text())
    (model_copy / "config.json").write_text(json.dumps(config | {key: rate}))
    arguments = "pretrain", PROGRAMS, "--model", model_copy, *BRIEFLY, "-o", tmp_path / "out"
    assert "rates of dropout must be numbers" in refusal(*arguments)
    assert not files_in(tmp_path / "out")


def test_the_best_weights_are_kept_and_not_the_last(tmp_path):
    """Of two programs, one is held out. Learning the other by heart soon makes it worse."""
    texts = "abcdefghijklmnopqrstuvwxyz()", "ABCDEFGHIJKLMNOPQRSTUVWXYZ()"
    both = write_records(tmp_path / "both.jsonl", [{"program": text} for text in texts * 3])
    recipe = "--steps=40", "--batch=3", "--learning-rate=0.03", "--validate-every=8"
    done = run("pretrain", both, "--model", TINY_ROBERTA, *recipe, "-o", tmp_path / "out")
    result, seen = json.loads(done.stdout), validations(done.stderr)
    assert list(seen) == [8, 16, 24, 32, 40] and result["held_out"] == 3
    assert result["best_step"] == min(seen, key=seen.get) < 40

    alone = (write_records(tmp_path / "one.jsonl", [{"program": text}]) for text in texts)
    losses = [report("evaluate", path, "--model", tmp_path / "out")["loss"] for path in alone]
    assert pytest.approx(result["validation_loss"], abs=1e-5) in losses


def test_a_killed_run_resumes_to_the_same_bytes(killed, unbroken):
    assert files_in(killed).keys() >= MODEL_FILES, "the best so far can be used meanwhile"
    assert re.search("resuming from step [369]0 of 120", run(*CONTINUED, "-o", killed).stderr)
    assert files_in(killed) == files_in(unbroken)


def test_an_interrupted_run_loses_no_step(unbroken, tmp_path):
    log = stop_at(40, signal.SIGINT, *CONTINUED, "-o", tmp_path)
    step = int(re.search(r"stopped after step (\d+)", log)[1])
    assert step >= 40 and f"resuming from step {step} " in run(*CONTINUED, "-o", tmp_path).stderr
    assert files_in(tmp_path) == files_in(unbroken)


def test_a_finished_run_is_not_done_again(unbroken):
    assert "already holds the result of this run" in run(*CONTINUED, "-o", unbroken).stderr


def test_an_unfinished_model_is_not_taken_for_the_result(killed):
    (killed / "pretrain.checkpoint").unlink()
    assert "already holds another model" in refusal(*CONTINUED, "-o", killed)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (["--seed=1"], "--seed"),
        (["--learning-rate=0.002"], "--learning-rate"),
        (["--no-dropout"], "--no-dropout"),
        (["--max-tokens=9"], "--max-tokens"),
        (["--steps=121"], "--steps"),
        ([PROGRAMS, "--batch=3"], "--batch"),
        ([PROGRAMS], "programs"),
    ],
)
def test_the_checkpoint_of_another_run_is_refused_and_kept(killed, change, words):
    (killed / "pretrain.checkpoint.partial-abcdef").write_text("as a kill in a save leaves it")
    before = files_in(killed)
    message = refusal(*CONTINUED, *change, "-o", killed)
    assert f"differs in its {words}" in message and "--overwrite" in message
    assert files_in(killed) == before


def test_a_folder_is_locked_before_the_input_is_read(tmp_path):
    with waiting_for_input("pretrain", *NEW[2:], "-o", tmp_path / "out"):
        (tmp_path / "link").symlink_to("out")
        assert "another run is using" in refusal(*NEW, "-o", tmp_path / "link")
        other = run_cli("train-tokenizer", PROGRAMS, "-o", tmp_path / "out")
        assert other.returncode == 1 and "another run is using" in other.stderr
    run(*NEW, "-o", tmp_path / "out")


@pytest.mark.parametrize("asked_of", ["train-tokenizer", "pretrain"])
def test_the_canonical_form_is_trained_on_and_recorded(tmp_path, asked_of):
    """The two files differ only in an address and a result's name."""
    for name, number in ("one", 0), ("other", 64):
        text = f"r{number} = open(&(0x7f00000000{number:02x})='a')\nclose(r{number})\n"
        data = write_records(tmp_path / "data.jsonl", [{"program": text}] * 2)
        if asked_of == "pretrain":
            flags = "--tokenizer", TINY, "--canonical"
        else:
            flags = ()
            run_cli("train-tokenizer", data, "--canonical", "-o", tmp_path / name)
        run("pretrain", data, *flags, *SHAPE, *BRIEFLY, "-o", tmp_path / name)
    assert files_in(tmp_path / "one") == files_in(tmp_path / "other")
    for form, flags in ("canonical-1", ()), ("text", ("--canonical=false",)):
        run("pretrain", data, "--model", tmp_path / "one", *flags, *BRIEFLY, "-o", tmp_path / form)
        assert json.loads((tmp_path / form / "config.json").read_text())["syzencoder_form"] == form


def cut_short(tensors, metadata):
    return pack_tensors(tensors, metadata)[:-4]


def with_metadata(**changes):
    """As version 1 has it, where no checksum finds the damage first."""
    first = {"format_version": "1", "checksum": None}
    return lambda tensors, metadata: pack_tensors(
        tensors, {key: text for key, text in (metadata | first | changes).items() if text}
    )


def with_a_nan(tensors, metadata):
    tensors["squares/lm_head.bias"][0] = np.nan
    return with_metadata()(tensors, metadata)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (cut_short, "pretrain.checkpoint"),
        (with_a_nan, "squares/lm_head.bias"),
        (with_metadata(format_version="2"), "has no checksum"),
        (with_metadata(format_version="3"), "is 3, and the newest that this release reads is 2"),
        (with_metadata(format="pt"), "not a checkpoint"),
        (with_metadata(run="{"), "run: invalid JSON"),
        (with_metadata(standing='{"step": -1}'), "standing is malformed"),
    ],
)
def test_a_damaged_checkpoint_is_refused(killed, damage, words):
    checkpoint = killed / "pretrain.checkpoint"
    checkpoint.write_bytes(damage(*read_tensors(checkpoint)))
    message = refusal(*CONTINUED, "-o", killed)
    assert "cannot resume" in message and words in message


@pytest.mark.parametrize("part", ["weights", "step"])
def test_one_flipped_bit_in_a_checkpoint_is_found(killed, part):
    checkpoint = killed / "pretrain.checkpoint"
    raw = bytearray(checkpoint.read_bytes())
    raw[-4 if part == "weights" else re.search(rb'"step\\":(\d)', raw).start(1)] ^= 1
    checkpoint.write_bytes(raw)
    assert "does not match its checksum" in refusal(*CONTINUED, "-o", killed)


def test_overwrite_starts_again(killed, tmp_path):
    run(*NEW, "--overwrite", "-o", killed)
    run(*NEW, "-o", tmp_path / "clean")
    assert files_in(killed) == files_in(tmp_path / "clean")


@pytest.mark.parametrize("stored", STORED_VERSIONS)
def test_a_stored_checkpoint_resumes(tmp_path, stored):
    arguments = "pretrain", PROGRAMS, "--model", STORED / "model", *LONG_RUN
    shutil.copy(stored / "pretrain.checkpoint", tmp_path)
    assert "resuming from step" in run(*arguments, "-o", tmp_path).stderr
    run(*arguments, "-o", tmp_path / "unbroken")
    assert_close_tensors(tmp_path / "model.safetensors", tmp_path / "unbroken/model.safetensors")


@pytest.mark.parametrize("name", sorted(MODEL_FILES))
def test_no_file_is_replaced_by_a_slip(tmp_path, name):
    (tmp_path / name).write_text("{}")
    assert "already holds another" in refusal(*NEW, "-o", tmp_path)
    assert files_in(tmp_path) == {name: b"{}"}


def test_the_model_to_start_from_is_never_replaced(model_copy, tmp_path):
    (tmp_path / "link").symlink_to(model_copy)
    arguments = "pretrain", PROGRAMS, "--model", model_copy, *BRIEFLY, "--overwrite"
    assert "holds the model to start from" in refusal(*arguments, "-o", tmp_path / "link")
    assert files_in(model_copy) == files_in(TINY)


@pytest.mark.parametrize("line", ["{", '{"text": "a()"}', '{"program": "# no call"}'])
def test_a_bad_line_is_named_before_anything_is_written(tmp_path, line):
    path = write_records(tmp_path / "bad.jsonl", RECORDS[:2])
    path.write_text(f"{path.read_text()}{line}\n")
    assert f"{path}:3" in refusal(*NEW, path, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_model_opens_whose_mask_is_only_in_the_vocabulary(tmp_path):
    tokenizer = json.loads((TINY / "tokenizer.json").read_text())
    mask = tokenizer["added_tokens"].pop()
    assert mask["content"] == "<mask>"
    tokenizer["model"]["vocab"]["<mask>"] = mask["id"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    run("pretrain", PROGRAMS, *SHAPE, *BRIEFLY, "-o", tmp_path)
    assert report("evaluate", PROGRAMS, "--model", tmp_path)["programs"] == len(RECORDS)
    (tmp_path / "tokenizer_config.json").write_text('{"mask_token": "[MASK]"}')
    assert "does not add" in refusal("evaluate", PROGRAMS, "--model", tmp_path)


def test_a_tokenizer_needs_a_mask(tmp_path):
    text = (TINY / "tokenizer.json").read_text().replace("<mask>", "<other>")
    (tmp_path / "tokenizer.json").write_text(text)
    assert "no <mask> token" in refusal("pretrain", PROGRAMS, *BRIEFLY, "-o", tmp_path)


def test_divergence_is_reported_and_nothing_is_published(tmp_path):
    wild = "--learning-rate=10", "--weight-decay=10", "--validation=0"
    assert "training diverged at step" in refusal(*CONTINUED, *wild, "-o", tmp_path)
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--model", TINY, "--hidden=8"], 2, "keeps its own tokenizer and shape"),
        (["--objective=coverage", "--canonical=false"], 2, "never as text"),
        (["--model", TINY_ROBERTA, "--max-tokens=129"], 1, "reads at most 128"),
        (["--tokenizer", TINY, "--hidden=10", "--heads=3"], 1, "num_attention_heads"),
    ],
)
def test_bad_flags_are_named(tmp_path, flags, status, words):
    assert words in run("pretrain", PROGRAMS, *flags, "-o", tmp_path, status=status).stderr
