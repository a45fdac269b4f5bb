"""finetune and evaluate for classifiers of kind reach."""

import json
import lzma
import random

import numpy as np
import pytest
import reach
from harness import DATA, ROOT, TINY, TINY_ROBERTA, read_tensors
from numpy.testing import assert_allclose
from training import refusal, report, run, write_records

NAMES = [f"{base}${variant}" for base in "abcd" for variant in ("x_1", "x_2", "y")]


def campaign(count):
    """Calls without arguments. a$x_1 reaches `near`, and b$y often reaches `far` too."""
    chance = random.Random(1)
    records = []
    for _ in range(count):
        names = chance.choices(NAMES, k=chance.randint(1, 3))
        far = ["near", "far"] if chance.random() < 0.8 else ["near"]
        functions = [{"a$x_1": ["near"], "b$y": far}.get(name, []) for name in names]
        records.append({"program": "".join(f"{n}()\n" for n in names), "call_functions": functions})
    return records


def reaches(record, function):
    return any(function in functions for functions in record["call_functions"])


def names_in(record):
    return [line[:-2] for line in record["program"].splitlines()]


RECORDS = campaign(200)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("reach") / "campaign.jsonl", RECORDS)


def vectors_of_names(model, folder):
    calls = write_records(folder / "calls.jsonl", [{"program": f"{n}()"} for n in NAMES])
    lines = run("embed", calls, "--model", model).stdout.splitlines()
    return np.array([json.loads(line)["embedding"] for line in lines])


def fitted_logits(path, vectors):
    """Of each of NAMES, at the first step."""
    tensors = read_tensors(path)[0]
    hashes = tensors["reach.features"].tolist()
    weights = dict(zip(hashes, tensors["reach.feature_weight"][:, 0], strict=True))
    logits = [sum(weights.get(f, 0) for f in reach.features_of_name(name)) for name in NAMES]
    dense = vectors @ tensors["reach.weight"][0] if "reach.weight" in tensors else 0
    return np.array(logits) + dense + tensors["reach.bias"][0]


class Adam:
    def __init__(self, start, rate, l1=0, l2=0):
        self.values, self.rate, self.l1, self.l2 = np.float64(start), rate, l1, l2
        self.first = self.second = self.steps = 0

    def update(self, gradient):
        gradient = gradient + self.l2 * self.values
        self.steps += 1
        self.first = 0.9 * self.first + 0.1 * gradient
        self.second = 0.999 * self.second + 0.001 * gradient**2
        rate = self.rate / (np.sqrt(self.second / (1 - 0.999**self.steps)) + 0.1)
        moved = self.values - rate * self.first / (1 - 0.9**self.steps)
        self.values = np.sign(moved) * np.maximum(abs(moved) - rate * self.l1, 0)


def learn(bags, vectors, prior):
    """The logits of NAMES, by the recipe in docs/internals/reach.md. A bag is (names, label)."""
    counts = np.array([[names.count(name) for name in NAMES] for names, _ in bags])
    labels = np.array([label for _, label in bags])
    own = [reach.features_of_name(name) for name in NAMES]
    known = {f for i in np.flatnonzero(counts[labels].sum(0)) for f in own[i]}
    features = np.array([[f in each for f in known] for each in own])
    centred = vectors - vectors.mean(0)
    centred /= np.sqrt((centred**2).sum(1).mean()) or 1
    weights, bias = Adam(np.zeros(len(known)), 0.08, 0.05, 0.5), Adam(-7, 0.08)
    probe = Adam(np.zeros(vectors.shape[1]), 0.5 / np.sqrt(vectors.shape[1]), l2=1)
    share = Adam(0.6, 0.01)

    def logits():
        dense = centred @ probe.values if prior is None else share.values * (prior + 7)
        return features @ weights.values + bias.values + dense

    for iteration in range(100):
        odds = counts * np.exp(logits())
        total = odds.sum(1)
        gradient = (reach.sigmoid(np.log(total)) - labels) @ (odds / total[:, None])
        weights.update(gradient @ features)
        bias.update(gradient.sum())
        if prior is not None:
            share.update(gradient @ (prior + 7))
            share.values = share.values.clip(0, 0.6)
        elif iteration % 4 == 0:
            probe.update(gradient @ centred)
    return logits()


@pytest.mark.parametrize("case", ["features", "call labels", "probe", "row", "mixture"])
def test_the_weights_are_numpys(data, tmp_path, case):
    model, output = reach.model_of_calls(tmp_path / "plain"), tmp_path / "c.safetensors"
    vectors, prior = vectors_of_names(model, tmp_path), None
    if case in ("row", "mixture"):
        # One row knows the answer, and the other is wrong about every call.
        truth = np.where(np.isin(NAMES, ["a$x_1", "b$y"]), 5, -5)
        row = np.linalg.lstsq(vectors, truth, rcond=None)[0]
        names = ["near" if case == "row" else "alike", "other"]
        model = reach.model_of_calls(tmp_path / "headed", (names, [row, -row], [-1, 0]))
        prior = vectors @ row - 1

    bags = [(names_in(record), reaches(record, "near")) for record in RECORDS]
    flags = ["--no-call-labels"]
    if case == "call labels":
        flags = []
        positives = [([n], True) for names, _ in bags for n in names if n in ("a$x_1", "b$y")]
        rests = [[n for n in names if n not in ("a$x_1", "b$y")] for names, _ in bags]
        bags = positives + [(names, False) for names in rests if names]
    if case == "features":
        flags.append("--no-encoder")
        vectors *= 0
    run("finetune", data, "--reach", "near", "--model", model, "-o", output, *flags)
    assert_allclose(fitted_logits(output, vectors), learn(bags, vectors, prior), atol=0.01)


def test_waypoints_label_by_the_deepest_and_evaluate_is_sklearns(data, tmp_path):
    output = tmp_path / "c.safetensors"
    trained = report("finetune", data, "--reach", "near, far", "--model", TINY, "-o", output)
    assert trained["labels"] == ["Unreachable", "Reach_Func1", "Reach_Func2"]
    assert trained["positives"] == sum(reaches(record, "near") for record in RECORDS)
    metadata = read_tensors(output)[1]
    assert json.loads(metadata["targets"]) == ["near", "far"]
    assert json.loads(metadata["metrics"]) == trained["metrics"]

    # Later, one call in five goes the other way, so that no figure is perfect.
    later = campaign(300)[200:]
    for record in later[::5]:
        record["call_functions"][0] = [] if record["call_functions"][0] else ["far"]
    flags = write_records(tmp_path / "later.jsonl", later), "--model", TINY, "--classifier", output
    results = [json.loads(line) for line in run("classify", *flags).stdout.splitlines()]
    labels = np.array([2 if reaches(r, "far") else int(reaches(r, "near")) for r in later])
    chances = np.array([list(result["probabilities"].values()) for result in results])
    skipped = np.array([result["skip"] for result in results])
    judged = report("evaluate", *flags)
    assert judged["average_precision"] == pytest.approx(
        reach.average_precision(labels > 0, chances[:, 1:].sum(1).round(7)), abs=1e-3
    )
    assert judged["loss"] == pytest.approx(-np.log(chances[range(100), labels]).mean())
    assert judged["accuracy"] == pytest.approx((chances.argmax(1) == labels).mean())
    wanted = {"share": skipped.mean(), "recall": 1 - skipped[labels > 0].mean()}
    assert judged["skip"] == pytest.approx(wanted)
    for name, label in [("c$y", 0), ("a$x_1", 1), ("b$y", 2)]:
        alone = [names_in(record) == [name] for record in later]
        assert set(chances[alone].argmax(1)) == {label}

    again = tmp_path / "again.safetensors"
    run("finetune", data, "--reach", "near,far", "--model", TINY, "-o", again)
    assert again.read_bytes() == output.read_bytes()


def test_validation_follows_time(tmp_path):
    """Each parent has two mutants, side by side. A random split would score close to 1."""
    records = [
        {"program": f"call{i // 2}()", "functions": ["f"] * (i // 2 % 5 == 0)} for i in range(400)
    ]
    data, output = write_records(tmp_path / "a.jsonl", records), tmp_path / "c.safetensors"
    flags = "--reach", "f", "--no-encoder", "--model", TINY, "-o", output
    metrics = report("finetune", data, *flags)["metrics"]
    assert (metrics["programs"], metrics["positives"]) == (208, 40)
    assert metrics["average_precision"] < 0.25
    assert metrics["skip"]["recall"] >= 0.9


def test_twenty_positives_of_a_real_campaign_are_enough(tmp_path):
    """The last of them is the last example, so that no validation can come after it."""
    with lzma.open(ROOT / "data/examples/campaign/earlier.jsonl.xz", "rt") as lines:
        records = list(map(json.loads, lines))
    end = [i for i, record in enumerate(records) if reaches(record, "key_lookup")][19] + 1
    early = write_records(tmp_path / "early.jsonl", records[:end])
    late = write_records(tmp_path / "late.jsonl", records[end:])
    flags = "--model", TINY, "--no-encoder", "--no-call-labels", "-o", tmp_path / "c.safetensors"
    assert report("finetune", early, "--reach", "key_lookup", *flags)["metrics"]["positives"] == 10
    judged = report("evaluate", late, "--model", TINY, "--classifier", flags[-1])
    assert judged["positives"] > 100 and judged["average_precision"] > 0.7
    assert judged["skip"]["recall"] >= 0.85 and judged["skip"]["share"] > 0.5


def test_few_positives_get_a_plain_message_and_no_score(tmp_path):
    def attempt(positives, negatives, *more, status=0):
        records = [{"program": "a()", "functions": ["f"]}] * positives
        records += [{"program": "b()", "functions": []}] * negatives
        data = write_records(tmp_path / "a.jsonl", records)
        flags = "--reach", "f", "--model", TINY, "-o", tmp_path / "c.safetensors"
        return run("finetune", data, *flags, *more, status=status)

    assert "too few positives to learn from: 4 of 54" in attempt(4, 50, status=1).stderr
    assert "too few negatives to learn from: 0 of 50" in attempt(50, 0, status=1).stderr
    assert not (tmp_path / "c.safetensors").exists()
    # Sorted by label, any number of them has no order in time.
    for done in attempt(19, 50), attempt(50, 50, "--overwrite"):
        assert "too few examples to measure" in done.stderr
        assert json.loads(done.stdout)["metrics"] is None
    assert "--overwrite replaces it" in attempt(18, 50, status=1).stderr
    attempt(50, 50)  # The same bytes again replace nothing.

    none = write_records(tmp_path / "none.jsonl", [{"program": "b()", "functions": []}])
    judged = report("evaluate", none, "--model", TINY, "--classifier", tmp_path / "c.safetensors")
    assert (judged["average_precision"], judged["skip"]) == (None, {"share": 0, "recall": None})


def test_a_higher_recall_lowers_the_threshold(data, tmp_path):
    flags = "--reach", "far", "--model", TINY, "--no-encoder", "-o", tmp_path / "c.safetensors"
    found = [report("finetune", data, *flags, "--recall", r)["threshold"] for r in (0.5, 0.9, 1)]
    assert found[0] > found[1] > found[2] == 0


@pytest.mark.parametrize(
    ("names", "flags"),
    [([0, 1], ()), (["Unreachable", "Reachable"], ()), (["no", "yes"], ("--labels", "no,yes"))],
)
def test_labelled_rows_train_it_by_default_for_a_model_of_calls(tmp_path, names, flags):
    model, output = reach.model_of_calls(tmp_path / "model"), tmp_path / "c.safetensors"
    rows = [f'"{r["program"]}",{names[reaches(r, "near")]}\n' for r in RECORDS]
    (data := tmp_path / "a.csv").write_text("program,label\n" + "".join(rows))
    trained = report("finetune", data, "--model", model, "-o", output, *flags)
    assert trained["labels"] == list(map(str, names))
    assert report("evaluate", data, "--model", model, "--classifier", output)["accuracy"] == 1
    if flags:
        assert "--labels" in refusal("finetune", data, "--model", model, "-o", output)


def classify(folder, classifier, programs, *flags):
    data = write_records(folder / "asked.jsonl", [{"program": text} for text in programs])
    lines = run("classify", data, "--classifier", classifier, *flags).stdout.splitlines()
    return list(map(json.loads, lines))


def test_call_labels_teach_what_call_functions_do(data, tmp_path):
    records = []
    for record in RECORDS:
        calls = [int("near" in functions) for functions in record["call_functions"]]
        records.append({"program": record["program"], "label": max(calls), "call_labels": calls})
    labelled, flags = write_records(tmp_path / "a.jsonl", records), ("--no-encoder", "-o")
    run("finetune", data, "--reach=near", *flags, tmp_path / "covered")
    run("finetune", labelled, "--kind=reach", *flags, tmp_path / "calls")
    run("finetune", labelled, "--kind=reach", "--no-call-labels", *flags, tmp_path / "whole")
    covered, calls, whole = (fitted_logits(tmp_path / n, 0) for n in ("covered", "calls", "whole"))
    assert np.array_equal(calls, covered) and not np.allclose(calls, whole, atol=0.01)


def test_without_a_model_it_is_scout_and_a_call_that_it_never_saw_runs(data, tmp_path):
    output = tmp_path / "c.safetensors"
    run("finetune", data, "--reach=near", "-o", output)
    metadata = read_tensors(output)[1]
    assert (metadata["base_name"], metadata["features_version"]) == ("scout", "2")
    names = sorted(reach.features_of_name(name)[0] for name in NAMES)
    assert read_tensors(output)[0]["reach.calls"].tolist() == names

    programs = ["c$y()\n", "c$y()\nc$z()\n", "c$y()\nnot a call\n"]
    assert [r["skip"] for r in classify(tmp_path, output, programs)] == [True, False, False]
    later = write_records(tmp_path / "b.jsonl", [{"program": p, "functions": []} for p in programs])
    assert report("evaluate", later, "--classifier", output)["skip"]["share"] == pytest.approx(
        1 / 3
    )


def test_union_tags_count_at_any_depth(tmp_path):
    kinds = [(DATA / f"faults/{name}.syz").read_text() for name in ("bridge", "vxlan")]
    kinds[1] = kinds[1].replace("{0xa}", "{0xb}")
    records = [{"program": kinds[i % 2], "functions": ["f"] * (i % 2)} for i in range(200)]
    data = write_records(tmp_path / "a.jsonl", records)
    trained = report("finetune", data, "--reach=f", "-o", tmp_path / "c")
    assert trained["metrics"]["average_precision"] == 1
    assert [r["label"] for r in classify(tmp_path, tmp_path / "c", kinds)] == trained["labels"]


def test_an_export_gives_no_metrics_and_skips_nothing(tmp_path):
    def exported(record):
        functions = [{"func_name": "near"}] * reaches(record, "near") + [{"func_name": "any"}]
        source = {"file_path": "a.c", "functions": functions}
        return {"program": record["program"], "coverage": [source]}

    data, output = write_records(tmp_path / "a.jsonl", map(exported, RECORDS)), tmp_path / "c"
    trained = report("finetune", data, "--reach=near", "-o", output)
    assert (trained["metrics"], trained["held_out"], trained["threshold"]) == (None, 0, 0)
    results = classify(tmp_path, output, ["c$y()", "b$y()"])
    assert [(r["label"], r["skip"]) for r in results] == [("Unreachable", 0), ("Reachable", 0)]


@pytest.mark.parametrize("misleads", [False, True])
def test_a_guess_at_the_function_counts_only_if_validation_bears_it_out(tmp_path, misleads):
    """The head's one row knows the positives. It may also be sure of a call that comes late."""
    vectors = vectors_of_names(reach.model_of_calls(tmp_path / "plain"), tmp_path)
    beliefs = np.where(np.isin(NAMES, ["a$x_1", "b$y"]), 5, -5)
    beliefs[NAMES.index("d$y")] = 30 if misleads else -5
    row = np.linalg.lstsq(vectors, beliefs, rcond=None)[0]
    model = reach.model_of_calls(tmp_path / "headed", (["alike"], [row], [0]))
    ordered = sorted(campaign(400), key=lambda record: "d$y" in record["program"])
    records = [{"program": r["program"], "label": reaches(r, "near")} for r in ordered]
    data, output = write_records(tmp_path / "a.jsonl", records), tmp_path / "c"
    trained = report("finetune", data, "--model", model, "-o", output)
    assert trained["metrics"]["average_precision"] > 0.99
    assert read_tensors(output)[0]["reach.weight"].any() != misleads


def test_a_target_s_file_and_a_row_s_clone_do_not_hide_the_row(tmp_path):
    rows = np.eye(2, json.loads((TINY_ROBERTA / "config.json").read_text())["hidden_size"])
    model = reach.model_of_calls(tmp_path / "model", (["f.isra.0", "ff"], rows, [-7, -7]))
    source = {"file_path": "net/a.c", "functions": [{"func_name": "f"}]}
    records = [{"program": f"{'ab'[i % 2]}()", "coverage": [source] * (i % 2)} for i in range(20)]
    data = write_records(tmp_path / "a.jsonl", records)
    run("finetune", data, "--reach=a.c:f", "--model", model, "-o", tmp_path / "c")
    assert np.flatnonzero(read_tensors(tmp_path / "c")[0]["reach.weight"]).tolist() == [0]


def test_class_numbers_that_are_no_depths_are_pointed_to_kind_pooled(tmp_path):
    """Class 0 has a call that the others lack, which no sum over calls can express."""
    calls = ["listen(0x1)\nclose(0x1)", "close(0x1)", "close(0x1)\nsync()"]
    records = [{"program": f"dup({i})\n{calls[i % 3]}", "label": i % 3} for i in range(90)]
    data, flags = write_records(tmp_path / "a.jsonl", records), ("--model=scout", "-o")
    log = run("finetune", data, *flags, tmp_path / "reach").stderr
    assert "depths" in log and "--kind pooled" in log
    run("finetune", data, "--kind=pooled", "--layers=0", *flags, tmp_path / "pooled")
    results = classify(tmp_path, tmp_path / "pooled", [record["program"] for record in records])
    assert [result["label"] for result in results] == ["0", "1", "2"] * 30


def test_mistakes_are_named(data, tmp_path):
    def finetune(*flags, status):
        command = "finetune", data, "--model", TINY, "-o", tmp_path / "c.safetensors"
        return run(*command, *flags, status=status).stderr

    assert "near" in finetune("--reach", "naer", status=1).splitlines()[-1]
    assert "name a function with --reach" in finetune(status=1)
    assert "name a function with --reach" in finetune("--kind=reach", status=1)
    for flags, words in [
        (("--reach=near", "--epochs=3"), "--epochs is only for a classifier of --kind pooled"),
        (("--reach=near", "--validation=0.1"), "--validation is only for"),
        (("--reach=near", "--layers=1"), "--layers is only for"),
        (("--reach=near", "--max-tokens=9"), "--max-tokens is only for"),
        (("--reach=near", "--canonical=false"), "--canonical=false is only for"),
        (("--reach=near", "--kind=pooled"), "--reach is only for a classifier of --kind reach"),
        (("--recall=0.9",), "--recall is only for"),
        (("--reach=near,,far",), "--reach: a name is empty"),
        (("--reach=near,near",), "near comes twice"),
    ]:
        assert words in finetune(*flags, status=2)
