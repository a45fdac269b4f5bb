"""How well classifiers predict the later programs. Each figure is a mean over the targets."""

import functools
import random
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from baseline import Baseline, Floats, call_names
from campaign import Campaign, Record, labels_of, programs_of
from product import JOBS, answers, own_scout, progress, syzencoder
from report import Row
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import normalize

FEWEST_POSITIVES = 5  # that finetune takes
FEW_POSITIVES = 20
RECALL = 0.9
UNRELATED_CALLS, BLOB_BYTES = 25, 900

TrainingSets = dict[str, Sequence[Record]]  # by target


@dataclass(frozen=True)
class Verdicts:
    chances: Floats
    skips: Sequence[bool] = ()


class Linear:
    """The baseline, with a classifier for each target."""

    def __init__(self, sets: TrainingSets) -> None:
        self.models = {t: Baseline(programs_of(s), labels_of(s, t)) for t, s in sets.items()}

    def classify(self, programs: Sequence[str]) -> dict[str, Verdicts]:
        return {t: Verdicts(model.classify(programs)) for t, model in self.models.items()}

    def top_calls(self, target: str, programs: Sequence[str]) -> list[int]:
        return list(map(self.models[target].top_call, programs))


class Reach:
    """Ours likewise. They learn only whether a whole program reached the target."""

    def __init__(self, sets: TrainingSets, folder: Path, model: str | Path, *flags: str) -> None:
        self.model = "--model", model
        self.files = {target: folder / f"{target}.safetensors" for target in sets}

        def finetune(target: str) -> None:
            lines = (
                {"program": r.program, "functions": [*r.functions & {target}]} for r in sets[target]
            )
            output = "-o", self.files[target]
            syzencoder("finetune", lines, "--reach", target, *self.model, *output, *flags)

        progress(f"training {len(sets)} classifiers: {folder.name}")
        with ThreadPoolExecutor(JOBS) as pool:
            list(pool.map(finetune, sets))

    def classify(self, programs: Sequence[str]) -> dict[str, Verdicts]:
        files = ",".join(map(str, self.files.values()))
        results = answers("classify", programs, *self.model, "--classifiers", files)
        return {
            target: Verdicts(
                np.array([result[target]["probabilities"]["Reachable"] for result in results]),
                [result[target]["skip"] for result in results],
            )
            for target in self.files
        }

    def top_calls(self, target: str, programs: Sequence[str]) -> list[int]:
        results = answers("attribute", programs, *self.model, "--classifier", self.files[target])
        return [max(r["calls"], key=lambda call: call["score"])["index"] for r in results]


@dataclass(frozen=True)
class Trial:
    """Classifiers, and what they say of the later programs."""

    classifiers: Linear | Reach
    verdicts: dict[str, Verdicts]


def up_to_positive(records: Sequence[Record], target: str, number: int) -> Sequence[Record]:
    positives = np.flatnonzero(labels_of(records, target))
    return records[: positives[number - 1] + 1] if len(positives) >= number else records


def unrelated_prefix(negatives: Sequence[Record], rng: random.Random) -> str:
    """Calls of programs that reached no target, with resources of their own, and then a blob."""
    calls: list[str] = []
    while len(calls) < UNRELATED_CALLS:
        renamed = re.sub(r"\br(\d+)\b", rf"r{len(calls) + 1}00\1", rng.choice(negatives).program)
        calls += renamed.splitlines()
    blob = f'&(0x7f0000000000)="{rng.randbytes(BLOB_BYTES).hex()}", {BLOB_BYTES:#x}'
    return "\n".join([*calls[:UNRELATED_CALLS], f"write(0xffffffffffffffff, {blob})\n"])


class Quality:
    def __init__(
        self, campaign: Campaign, targets: list[str], scout: str | Path, folder: Path
    ) -> None:
        self.campaign, self.targets, self.scout, self.folder = campaign, targets, scout, folder
        self.later = programs_of(campaign.later)
        self.labels = {target: np.array(labels_of(campaign.later, target)) for target in targets}
        self.trials: dict[tuple[str, str], Trial] = {}

    def training_sets(self, data: str) -> TrainingSets:
        earlier = self.campaign.earlier
        if data == "few":
            return {t: up_to_positive(earlier, t, FEW_POSITIVES) for t in self.targets}
        records = self.campaign.export if data == "export" else earlier
        enough = [t for t in self.targets if sum(labels_of(records, t)) >= FEWEST_POSITIVES]
        if not enough:
            sys.exit("the export has too few positives for every target")
        return dict.fromkeys(enough, records)

    def train(self, data: str, contender: str) -> Linear | Reach:
        sets, folder = self.training_sets(data), self.folder / f"{data}-{contender}"
        if contender == "baseline":
            return Linear(sets)
        if contender == "no-encoder":
            return Reach(sets, folder, self.scout, "--no-encoder")
        hidden = contender == "hidden"
        return Reach(sets, folder, own_scout(self.campaign, self.targets) if hidden else self.scout)

    def trial(self, data: str, contender: str) -> Trial:
        if (data, contender) not in self.trials:
            classifiers = self.train(data, contender)
            self.trials[data, contender] = Trial(classifiers, classifiers.classify(self.later))
        return self.trials[data, contender]

    def figures(self, measure: Callable[[Trial, str], float], data: str, contender: str) -> Floats:
        trial = self.trial(data, contender)
        figures = np.array([measure(trial, target) for target in trial.verdicts])
        progress(f"{measure.__name__}, {data}, {contender}: {np.round(figures, 2).tolist()}")
        return figures

    def means(
        self, measure: Callable[[Trial, str], float], data: str = "all", scout: str = "scout"
    ) -> tuple[float, float, float]:
        baseline, no_encoder, ours = (
            float(np.nanmean(self.figures(measure, data, contender)))
            for contender in ("baseline", "no-encoder", scout)
        )
        return baseline, no_encoder, ours

    def average_precision(self, trial: Trial, target: str) -> float:
        return float(average_precision_score(self.labels[target], trial.verdicts[target].chances))

    def precision(self) -> Iterator[Row]:
        means = self.means(self.average_precision)
        yield Row("Average precision", "{:.3f}", *means, least=means[0] + 0.02)

    def few(self) -> Iterator[Row]:
        means = self.means(self.average_precision, "few")
        yield Row("… trained up to the 20th positive", "{:.3f}", *means, least=means[0] + 0.1)

    def export(self) -> Iterator[Row]:
        count = len(self.training_sets("export"))
        title = f"… trained on the manager's export alone ({count} targets)"
        yield Row(title, "{:.3f}", *self.means(self.average_precision, "export"))

    def hidden(self) -> Iterator[Row]:
        for data, title in (
            ("all", "Average precision, the targets' files hidden from `scout`"),
            ("few", "… trained up to the 20th positive"),
            ("export", "… trained on the manager's export alone"),
        ):
            yield Row(title, "{:.3f}", *self.means(self.average_precision, data, "hidden"))

    def kept(self, trial: Trial, target: str) -> float:
        return 1 - float(np.mean(trial.verdicts[target].skips, where=self.labels[target]))

    def skipped(self, trial: Trial, target: str) -> float:
        return float(np.mean(trial.verdicts[target].skips))

    def skipped_in_hindsight(self, trial: Trial, target: str) -> float:
        chances = trial.verdicts[target].chances
        threshold = np.quantile(chances[self.labels[target]], 1 - RECALL, method="lower")
        return float(np.mean(chances < threshold))

    def skip(self) -> Iterator[Row]:
        """The baseline has no threshold, so it takes part only in the last."""
        kept = [self.figures(self.kept, "all", c) for c in ("no-encoder", "scout")]
        skipped = [self.figures(self.skipped, "all", c).mean() for c in ("no-encoder", "scout")]
        yield Row("`skip`: positives kept", "{:.1%}", None, kept[0].mean(), kept[1].mean(), 0.85)
        yield Row("… of the worst target", "{:.1%}", None, kept[0].min(), kept[1].min())
        yield Row("`skip`: programs skipped", "{:.1%}", None, skipped[0], skipped[1])
        title = "… with the threshold set in hindsight, at 90% recall"
        yield Row(title, "{:.1%}", *self.means(self.skipped_in_hindsight))

    def top_call_reached(self, trial: Trial, target: str) -> float:
        positives = [record for record in self.campaign.later if target in record.functions]
        tops = trial.classifiers.top_calls(target, programs_of(positives))
        hits = [target in r.call_functions[top] for r, top in zip(positives, tops, strict=True)]
        return float(np.mean(hits))

    def evidence(self) -> Iterator[Row]:
        title = "Positives whose top-ranked call reached the target"
        yield Row(title, "{:.1%}", *self.means(self.top_call_reached), least=0.9)

    def padding(self) -> Iterator[Row]:
        """A detection is a positive with a probability of over a half."""
        rng, earlier = random.Random(0), self.campaign.earlier
        negatives = [record for record in earlier if record.functions.isdisjoint(self.targets)]
        chosen = np.flatnonzero(np.any(list(self.labels.values()), axis=0))
        padded = [unrelated_prefix(negatives, rng) + self.later[i] for i in chosen]
        classify = functools.cache(lambda classifiers: classifiers.classify(padded))

        def surviving(trial: Trial, target: str) -> float:
            detected = ((trial.verdicts[target].chances > 0.5) & self.labels[target])[chosen]
            chances = classify(trial.classifiers)[target].chances[detected]
            return float(np.mean(chances > 0.5)) if detected.any() else np.nan

        title = "Detections that survive 25 unrelated calls and a 900-byte blob"
        yield Row(title, "{:.1%}", *self.means(surviving), least=0.95)

    def neighbours(self) -> Iterator[Row]:
        """Each later program looks among the earlier ones. The baseline is TF-IDF of call names."""
        executions, cut = self.campaign.executions, len(self.campaign.earlier)
        programs = programs_of(executions)
        functions = TfidfVectorizer(analyzer=list).fit_transform(r.functions for r in executions)
        names = TfidfVectorizer(analyzer=call_names).fit(programs[:cut]).transform(programs)
        embedded = answers("embed", programs, "--model", self.scout)
        vectors = normalize(np.array([result["embedding"] for result in embedded], np.float32))

        def shared(similarities: Floats) -> float:
            nearest = np.asarray(similarities.argmax(axis=1)).ravel()
            return float(functions[cut:].multiply(functions[nearest]).sum(axis=1).mean())

        baseline = shared(names[cut:] @ names[:cut].T)
        ours = shared(vectors[cut:] @ vectors[:cut].T)
        title = "Coverage shared with the nearest neighbour (baseline: TF-IDF)"
        yield Row(title, "{:.3f}", baseline, None, ours, least=baseline + 0.07)
