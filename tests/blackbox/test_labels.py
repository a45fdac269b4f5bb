"""Labels as people write them, and scores that must not flatter, for both kinds of classifier."""

import json
import random
import shutil

import pytest
from harness import TINY, read_tensors
from reach import pack_checked
from training import refusal, report, run, validations, write_records

POOLED = "--kind=pooled", "--layers=0", "--steps=20", "--learning-rate=0.1", "--validate-every=2"
REACH = "--kind=reach", "--no-encoder"


class Work:
    def __init__(self, folder):
        self.data, self.output = folder / "data.jsonl", folder / "c.safetensors"

    def write(self, labels, calls=None):
        """Distinct programs, whose call gives the label away unless `calls` says otherwise."""
        kinds = list(dict.fromkeys(map(repr, labels)))
        calls = calls or ["abcdef"[kinds.index(repr(label)) % 6] * 30 for label in labels]
        pairs = enumerate(zip(calls, labels, strict=True))
        write_records(self.data, [{"program": f"{c}({i})", "label": x} for i, (c, x) in pairs])

    def finetune(self, *flags):
        return "finetune", self.data, "--model", TINY, "-o", self.output, *flags

    def go_on(self, *flags):
        return self.finetune(*POOLED, "--classifier", self.output, *flags)

    def evaluate(self):
        return "evaluate", self.data, "--model", TINY, "--classifier", self.output


@pytest.fixture
def work(tmp_path):
    return Work(tmp_path)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    first = Work(tmp_path_factory.mktemp("good"))
    first.write(["no", "yes"] * 15)
    assert report(*first.finetune(*POOLED))["validation_macro_f1"] == 1
    return first.output


@pytest.fixture
def earlier(work, good):
    shutil.copyfile(good, work.output)
    return good.read_bytes()


def test_a_label_that_cannot_be_held_out_is_not_ignored_and_flatters_nothing(work):
    work.write(["no"] * 30 + ["yes"])
    done = run(*work.finetune(*POOLED))
    result = json.loads(done.stdout)
    assert result["validation_macro_f1"] is result["validation_loss"] is None
    assert result["held_out"] == 3 and 'the label "yes" has too few' in done.stderr
    assert report(*work.evaluate())["confusion_matrix"] == [[30, 0], [0, 1]]


def test_with_nothing_held_out_there_is_no_score(work):
    work.write(["no", "yes"] * 2)
    assert not {"validation_loss", "validation_macro_f1"} & report(*work.finetune(*POOLED)).keys()


def test_a_classifier_that_never_finds_a_label_says_so(work):
    work.write(["no"] * 30 + ["yes"])
    log = run(*work.finetune(*POOLED, "--learning-rate=1e-6")).stderr
    assert "little better than guessing" in log
    judged = run(*work.evaluate())
    assert 'finds none of the programs labelled "yes"' in judged.stderr
    assert json.loads(judged.stdout)["macro_f1"] == pytest.approx(60 / 61 / 2)


@pytest.mark.parametrize("kind", [POOLED, REACH])
@pytest.mark.parametrize("only", [0, 1])
def test_one_label_alone_gets_no_flattering_score(work, kind, only):
    work.write([0, 1] * 10)
    run(*work.finetune(*kind))
    work.write([only] * 5, ["ab"[only] * 30] * 5)
    done = run(*work.evaluate())
    judged = json.loads(done.stdout)
    assert (judged["accuracy"], judged["macro_f1"]) == (1, None)
    assert judged.get("average_precision") is None
    assert f'no program has the label "{1 - only}"' in done.stderr


@pytest.mark.parametrize(
    "alike",
    [
        (1, True),
        (True, "True"),
        (1, "1.0"),
        ("7", "007"),
        ("Idle", "idle"),
        ("no", 0),
        ("Reach_Func1", "reach func1"),
    ],
)
def test_two_spellings_of_a_label_are_refused_by_name(work, alike):
    work.write(["other", *alike])
    first, second = (json.dumps(name).strip('"') for name in alike)
    message = refusal(*work.finetune(*POOLED))
    assert f'{work.data}:3: the labels "{first}" and "{second}"' in message


def test_names_that_only_look_alike_are_kept_apart(work):
    names = ["-1", "1", "12", "1-2", "idle", "idle2", "nan", "not"]
    work.write(names)
    run(*work.finetune(*POOLED))
    assert report(*work.evaluate())["labels"] == names


def test_any_spelling_of_a_depth_is_that_depth(work):
    work.write([0, 1, True] * 10)
    trained = report(*work.finetune(*REACH))
    assert (trained["labels"], trained["positives"]) == (["0", "1"], 20)


@pytest.mark.parametrize("kind", [POOLED, (*REACH, "--labels=busy,idle")])
def test_blanks_are_trimmed_and_every_run_counts_labels_and_conflicts(work, kind):
    spellings = ["idle", "idle ", "\tidle\r", "\u00a0idle", "\ufeffidle\u200b", "idle"]
    labels = spellings + ["busy"] * 7
    # Programs 0 and 1 have both labels. Program 6 comes twice, with the same one.
    numbers = [0, 1, 2, 3, 4, 5, 0, 0, 1, 6, 6, 7, 8]
    records = [{"program": f"a({n})", "label": x} for n, x in zip(numbers, labels, strict=True)]
    write_records(work.data, records)
    for command in work.finetune(*kind), work.evaluate():
        log = run(*command).stderr
        assert 'programs by label: "busy" 7, "idle" 6\n' in log
        assert "2 distinct programs have conflicting labels" in log


def test_a_stored_label_with_blanks_is_still_found(work, earlier):
    tensors, metadata = read_tensors(work.output)
    del metadata["checksum"]
    metadata["labels"] = metadata["labels"].replace('"yes"', '"ye "')
    work.output.write_bytes(pack_checked(tensors, metadata))
    work.write(["no", "ye "] * 2)
    assert report(*work.evaluate())["confusion_matrix"] == [[2, 0], [0, 2]]


def test_a_label_for_each_line_is_refused(work):
    work.write([f"case{i}" for i in range(200)])
    log = run(*work.finetune(*POOLED), status=1).stderr
    assert "200 labels for 200 programs" in log and not work.output.exists()
    assert all(f'"case{i}" 1' in log for i in range(200))


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (["miss", "hit"], 'label "no", and "hit" is new'),
        (["no", "no"], "needs two"),
    ],
)
def test_going_on_with_other_spellings_is_refused(work, earlier, labels, words):
    work.write(labels * 10)
    assert words in refusal(*work.go_on())
    assert work.output.read_bytes() == earlier


@pytest.mark.parametrize("names", [["0", "1", "2"], ["idle", "leak", "hang"]])
def test_a_new_label_is_added_though_an_old_one_is_lacking(work, names):
    work.write(names[:2] * 10)
    run(*work.finetune(*POOLED))
    work.write(names[::2] * 10, ["a" * 30, "c" * 30] * 10)
    done = run(*work.go_on())
    assert f'no program has the label "{names[1]}"' in done.stderr
    assert json.loads(done.stdout)["validation_macro_f1"] == 1
    assert report(*work.evaluate())["labels"] == names


@pytest.mark.parametrize(
    ("names", "later"),
    [([False, True], [0, 1]), (["no", "Yes"], [0, 1]), (["idle", "busy"], ["Idle", "BUSY"])],
)
def test_another_spelling_of_a_classifier_s_label_is_that_label(work, names, later):
    work.write(names * 10)
    run(*work.finetune(*POOLED))
    work.write(later * 10)
    run(*work.go_on())
    assert report(*work.evaluate())["confusion_matrix"] == [[10, 0], [0, 10]]


@pytest.mark.parametrize("names", [["Unreachable", "Reachable"], ["negative", "positive"]])
def test_numbers_are_not_guessed_to_stand_for_names(work, names):
    work.write(names * 5)
    run(*work.finetune(*POOLED))
    work.write([0, 1] * 5)
    assert 'has no label "0"' in refusal(*work.evaluate())
    assert '"0"' in refusal(*work.go_on())


@pytest.mark.parametrize(("pairs", "flags"), [(15, ()), (2, ()), (15, ("--validation=0",))])
def test_a_worse_classifier_never_replaces_the_one_it_started_from(work, earlier, pairs, flags):
    work.write(["no", "yes"] * pairs)
    ruinous = "--layers=all", "--learning-rate=10", "--steps=4"
    assert "did not better" in run(*work.go_on(*ruinous, *flags)).stderr
    assert work.output.read_bytes() == earlier


@pytest.mark.parametrize("kind", [POOLED, REACH])
def test_a_classifier_that_guesses_skips_nothing_and_replaces_no_other(work, kind):
    chance = random.Random(1)
    calls = [letter * 30 for letter in chance.choices("abc", k=400)]
    labels = [int(call[0] == "a") for call in calls]
    work.write(labels, calls)
    assert "guessing" not in run(*work.finetune(*kind)).stderr
    good = work.output.read_bytes()

    chance.shuffle(labels)
    work.write(labels, calls)
    assert "--overwrite replaces it" in refusal(*work.finetune(*kind))
    assert work.output.read_bytes() == good and len(list(work.output.parent.iterdir())) == 2
    done = run(*work.finetune(*kind, "--overwrite"))
    assert "little better than guessing" in done.stderr and work.output.read_bytes() != good
    if kind == REACH:
        nothing = {"share": 0, "recall": 1}
        assert json.loads(done.stdout)["metrics"]["skip"] == nothing
        assert report(*work.evaluate())["skip"] == nothing


def test_going_on_in_place_keeps_the_earlier_classifier_against_a_guess(work):
    """A timer runs it, so it succeeds."""
    calls = [letter * 30 for letter in "ab" * 100]
    work.write(["no", "yes"] * 100, calls)
    run(*work.finetune(*POOLED))
    good = work.output.read_bytes()
    work.write(["yes", "no"] * 100, ["a" * 30] * 200)  # nothing tells them apart
    assert "so the earlier one is kept" in run(*work.go_on("--steps=200")).stderr
    assert work.output.read_bytes() == good


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        (["no", "yes"] * 15, ["--validation=0"]),
        (["no", "yes"] * 4, []),
        (["no"] * 30 + ["yes"] * 4, []),
    ],
)
def test_a_classifier_that_is_judged_on_what_it_learnt_replaces_no_other(
    work, earlier, labels, flags
):
    work.write(labels)
    done = run(*work.finetune(*POOLED, *flags), status=1)
    assert "--overwrite replaces it" in done.stderr and "training for" not in done.stderr
    assert work.output.read_bytes() == earlier
    run(*work.finetune(*POOLED, *flags, "--overwrite"))
    assert work.output.read_bytes() != earlier


def test_rare_labels_that_are_learnt_by_heart_do_not_vouch_for_a_guess(work, earlier):
    rare = [f"rare{i}" for i in range(4)]
    work.write(["no", "yes"] * 100 + rare * 4, ["a" * 30] * 200 + [x * 30 for x in "bcde"] * 4)
    done = run(*work.finetune(*POOLED, "--steps=200"), status=1)
    assert max(f1 for _, f1 in validations(done.stderr).values()) > 0.7
    assert "--overwrite replaces it" in done.stderr and work.output.read_bytes() == earlier


@pytest.mark.parametrize("strays", [[11], [2], [11, 11, 12], ["Reach_Func3"] * 2])
def test_a_stray_depth_is_refused(work, strays):
    work.write([0, 1] * 30 + strays)
    assert f'"{strays[0]}" looks like a slip' in refusal(*work.finetune(*REACH))
    assert not work.output.exists()


def test_depths_may_have_gaps_and_be_rare_once_listed(work):
    work.write([0, 1, 4] * 5)
    assert report(*work.finetune(*REACH))["labels"] == ["0", "1", "2", "3", "4"]
    work.write([0, 1] * 30 + [2])
    assert len(report(*work.finetune(*REACH, "--labels=0,1,2", "--overwrite"))["labels"]) == 3


def test_a_row_without_a_label_is_named_for_a_classifier_of_coverage(work):
    records = [{"program": f"{name}()", "functions": [name]} for name in "ab" * 5]
    write_records(work.data, records)
    run(*work.finetune("--reach=a", "--no-encoder"))
    work.data.write_text("program,label\na(),1\nb(),NA\n")
    assert ':3: it has neither a "label" nor coverage' in refusal(*work.evaluate())


def test_reports_count_the_programs_that_were_cut(work):
    work.write(["no", "yes"] * 3, ["a", "b", "a", "b()\n" * 20 + "b", "a", "b"])
    assert report(*work.finetune(*POOLED, "--max-tokens=12"))["truncated"] == 1
    assert report(*work.evaluate())["truncated"] == 1
