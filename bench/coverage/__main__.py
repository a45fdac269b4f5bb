"""Measures reach classifiers on a campaign with kernel coverage, beside a linear baseline.

Everything learns from the first 70% of the executions, and is judged on the rest. The table goes
to standard output, and each target's figures to standard error.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from campaign import Campaign
from choosing import Choosing
from product import own_scout, progress
from quality import FEWEST_POSITIVES, Quality
from report import Row, print_table
from speed import Speed

QUALITY_ROWS = ["precision", "few", "export", "hidden", "skip", "evidence", "padding", "neighbours"]
SPEED_ROWS = ["training", "http"]
ROWS = [*QUALITY_ROWS, "rare", *SPEED_ROWS]
DRAWN_TARGETS = 24


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/reach", description=__doc__)
    parser.add_argument(
        "campaign",
        type=Path,
        help="a folder with executions.jsonl.xz, which has call_functions, and a manager's export "
        "as coverprogs.jsonl.xz. Without a list in targets.json, targets are drawn at random",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=ROWS,
        default=ROWS,
        metavar="ROW",
        help="some of: %(choices)s. The last two are timed, and `hidden` trains a scout, once",
    )
    parser.add_argument(
        "--development",
        action="store_true",
        help="for choosing settings: split the first 70%% again, with other targets than those of "
        "targets.json, and a scout that is trained, once, on the first 49%%",
    )
    parser.add_argument("--model", help="a model in place of scout")
    options = parser.parse_args()
    for name in "executions.jsonl.xz", "coverprogs.jsonl.xz":
        if not (options.campaign / name).is_file():
            parser.error(f"{options.campaign} has no {name}")
    return options


def choose_targets(campaign: Campaign, path: Path, development: bool) -> list[str]:
    targets: list[str] = json.loads(path.read_text()) if path.exists() else []
    if development or not targets:
        targets = campaign.draw_targets(DRAWN_TARGETS, avoid=targets)
    if not targets:
        sys.exit("no function of this campaign is worth predicting")
    for target in targets:
        if campaign.fewest_positives(target) < FEWEST_POSITIVES:
            sys.exit(f"{target} needs {FEWEST_POSITIVES} positives on each side of the split")
    return targets


def main() -> None:
    options = parse_options()
    campaign = Campaign(options.campaign, options.development)
    targets = choose_targets(campaign, options.campaign / "targets.json", options.development)
    progress(f"{len(campaign.earlier)} + {len(campaign.later)} programs; {' '.join(targets)}")
    scout = options.model or (own_scout(campaign) if options.development else "scout")

    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        quality = Quality(campaign, targets, scout, Path(scratch))
        speed = Speed(campaign, targets[0], scout, Path(scratch))
        choosing = Choosing(campaign, scout, Path(scratch))
        for name in ROWS:
            if name in options.only:
                owner = speed if name in SPEED_ROWS else choosing if name == "rare" else quality
                rows += getattr(owner, name)()
    print_table(rows)


if __name__ == "__main__":
    main()
