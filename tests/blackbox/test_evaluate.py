import json

import numpy as np
import pytest
from harness import TINY, TINY_ROBERTA, overflow_at, rewrite_weights
from training import (
    PROGRAMS,
    RECORDS,
    STAGE3,
    TRAINING,
    refusal,
    report,
    tiny_with_predictor,
    write_records,
)

PYTORCH = json.loads((TRAINING / "evaluations.json").read_text())
LABELS = ["Unreachable", "Reach_Func1", "Reach_Func4", "Reach_Other"]
JUDGE = "evaluate", "--model", TINY, "--classifier", STAGE3


@pytest.mark.parametrize("name", ["tiny", "tiny-roberta"])
def test_loss_and_perplexity_are_those_of_pytorch(name, tmp_path):
    model = tiny_with_predictor(tmp_path / "model") if name == "tiny" else TINY_ROBERTA
    figures = report("evaluate", PROGRAMS, "--model", model, "--seed", PYTORCH["seed"])
    expected = PYTORCH[name] | {"programs": 48, "perplexity": np.exp(PYTORCH[name]["loss"])}
    assert figures == pytest.approx(expected, rel=1e-5)


def test_a_classifier_s_figures_follow_from_the_predictions_of_pytorch():
    """Reach_Func4 is never predicted, so its precision is 0 over 0."""
    truths = np.array([LABELS.index(record["label"]) for record in RECORDS])
    predicted = np.array(PYTORCH["stage3"]["predicted"])
    matrix = np.array([np.bincount(predicted[truths == row], minlength=4) for row in range(4)])
    precision = matrix.diagonal() / np.maximum(matrix.sum(0), 1)
    recall = matrix.diagonal() / matrix.sum(1)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-9)
    assert report(*JUDGE, PROGRAMS) == {
        "programs": 48,
        "labels": LABELS,
        "confusion_matrix": matrix.tolist(),
        "accuracy": pytest.approx(np.mean(truths == predicted)),
        "precision": pytest.approx(precision),
        "recall": pytest.approx(recall),
        "macro_f1": pytest.approx(f1.mean()),
        "loss": pytest.approx(PYTORCH["stage3"]["loss"], rel=1e-5),
    }


def test_macro_f1_leaves_out_labels_that_are_neither_true_nor_predicted(tmp_path):
    pairs = zip(RECORDS, PYTORCH["stage3"]["predicted"], strict=True)
    agreeable = [record | {"label": LABELS[label]} for record, label in pairs]
    assert report(*JUDGE, write_records(tmp_path / "all.jsonl", agreeable))["macro_f1"] == 1


def test_class_numbers_stand_for_the_labels_that_group_them(tmp_path):
    records = [{"program": "a()", "label": number} for number in (0, 1, 1, 4, 2, 3, 5)]
    matrix = report(*JUDGE, write_records(tmp_path / "numbers.jsonl", records))["confusion_matrix"]
    assert [sum(row) for row in matrix] == [1, 2, 1, 3]


def test_int8_is_close_but_not_the_same():
    loss = report(*JUDGE, PROGRAMS, "--precision=int8")["loss"]
    assert 1e-5 < abs(loss - PYTORCH["stage3"]["loss"]) < 0.05


@pytest.mark.parametrize("label", ["Other", 6, -1])
def test_an_unknown_label_is_named_with_its_line(tmp_path, label):
    data = write_records(tmp_path / "bad.jsonl", [RECORDS[0], {"program": "a()", "label": label}])
    message = refusal(*JUDGE, data)
    assert f"{data}:2" in message and f'has no label "{label}"' in message


def test_a_model_without_a_head_cannot_be_judged():
    assert "has no head for masked tokens" in refusal("evaluate", PROGRAMS, "--model", TINY)


def test_an_input_without_programs_is_refused(tmp_path):
    assert "empty" in refusal(*JUDGE, write_records(tmp_path / "none.jsonl", []))


def test_a_loss_that_is_not_a_number_is_no_report(tmp_path):
    model = tiny_with_predictor(tmp_path / "model")
    rewrite_weights(model, overflow_at(3))
    assert "computed a NaN" in refusal("evaluate", PROGRAMS, "--model", model)
