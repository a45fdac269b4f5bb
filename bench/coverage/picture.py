"""Draws docs/precision-recall.png, of the tutorial's two classifiers on the sample's later part."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from baseline import Baseline, Floats
from campaign import labels_of, lines_of, programs_of, read_execution
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from product import ROOT, answers, syzencoder
from sklearn.metrics import average_precision_score, precision_recall_curve

SAMPLE = ROOT / "data/examples/campaign"
TARGET = "__fs_parse"


def classify(training: Path, programs: list[str]) -> tuple[Floats, Any]:
    """The programs' chances, and whether each is to be run."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "classifier.safetensors")
        records = map(json.loads, lines_of(training))
        syzencoder("finetune", records, "--reach", TARGET, "--model=scout", "-o", file)
        results = answers("classify", programs, "--classifier", file)
    chances = np.array([result["probabilities"]["Reachable"] for result in results])
    return chances, np.array([not result["skip"] for result in results])


def draw_curve(axes: Any, name: str, labels: Any, chances: Floats, **style: Any) -> None:
    precision, recall, _ = precision_recall_curve(labels, chances)
    legend = f"{name}: average precision {average_precision_score(labels, chances):.2f}"
    axes.step(recall, precision, where="post", label=legend, **style)


def main() -> None:
    earlier = list(map(read_execution, lines_of(SAMPLE / "earlier.jsonl.xz")))
    later = list(map(read_execution, lines_of(SAMPLE / "later.jsonl.xz")))
    programs, labels = programs_of(later), np.array(labels_of(later, TARGET))
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.subplots()

    for name, file, colour in (
        ("scout, from executions", "earlier.jsonl.xz", "#0b5cad"),
        ("scout, from the export", "coverprogs.jsonl.xz", "#d9730d"),
    ):
        chances, run = classify(SAMPLE / file, programs)
        draw_curve(axes, name, labels, chances, color=colour, linewidth=2)
        if run.all():
            continue
        point = run[labels].mean(), labels[run].mean()
        axes.plot(*point, "o", color=colour, clip_on=False, zorder=3)
        note = f"skips {1 - run.mean():.0%}, keeps {point[0]:.0%}"
        axes.annotate(note, point, (-14, -26), textcoords="offset points", ha="right", color=colour)
    chances = Baseline(programs_of(earlier), labels_of(earlier, TARGET)).classify(programs)
    draw_curve(axes, "linear baseline, from executions", labels, chances, color="#777", zorder=1)

    title = f"{TARGET}: {labels.sum()} of {len(labels):,} later programs reach it"
    axes.set(title=title, xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.02))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", frameon=False)
    figure.savefig(ROOT / "docs/precision-recall.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
