"""How well `select` picks later programs, given only the earlier ones' coverage."""

import json
import random
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from baseline import program_features
from campaign import Campaign, programs_of
from product import JOBS, answers, progress
from report import Row
from sklearn.feature_extraction.text import TfidfVectorizer

TOP = 10
FUNCTIONS = 50
FEW = 4


class Choosing:
    def __init__(self, campaign: Campaign, scout: str | Path, scratch: Path) -> None:
        self.campaign, self.scout, self.scratch = campaign, scout, scratch

    def rare_functions(self) -> dict[str, list[int]]:
        """At random, with their earlier programs. Those with the same programs count as one."""
        reaching = defaultdict(list)
        for index, record in enumerate(self.campaign.executions):
            for function in record.functions:
                reaching[function].append(index)
        cut, distinct = len(self.campaign.earlier), {}
        for function, indexes in sorted(reaching.items()):
            earlier = [index for index in indexes if index < cut]
            if 0 < len(earlier) <= FEW and len(earlier) < len(indexes):
                distinct[tuple(indexes)] = function, earlier
        return dict(random.Random(0).sample(list(distinct.values()), min(FUNCTIONS, len(distinct))))

    def hits(self, function: str, picks: Sequence[int]) -> bool:
        return any(function in self.campaign.later[pick].functions for pick in picks)

    def select(self, function: str, known: Path) -> bool:
        flags = f"--for={function}", f"--top={TOP}", f"--coverage={known}", f"--model={self.scout}"
        lines = answers(
            "select", programs_of(self.campaign.later), *flags, "--threads=1", may_fail=True
        )
        return self.hits(function, [int(line["id"].rpartition(":")[2]) - 1 for line in lines])

    def rare(self) -> list[Row]:
        earlier, functions = self.campaign.earlier, self.rare_functions()
        progress(f"selecting for {len(functions)} rare functions")
        vectorizer = TfidfVectorizer(analyzer=program_features, binary=True)
        before = vectorizer.fit_transform(programs_of(earlier))
        after = vectorizer.transform(programs_of(self.campaign.later))
        baseline = np.mean(
            [
                self.hits(f, list(np.argsort(-(after @ before[own].T).toarray().max(axis=1))[:TOP]))
                for f, own in functions.items()
            ]
        )

        by_call, by_program = self.scratch / "calls.jsonl", self.scratch / "programs.jsonl"
        by_call.write_bytes(b"".join(self.campaign.lines[: len(earlier)]))
        records = ({"program": r.program, "functions": sorted(r.functions)} for r in earlier)
        by_program.write_text("".join(json.dumps(record) + "\n" for record in records))
        with ThreadPoolExecutor(JOBS) as pool:
            ours = [
                float(np.mean(list(pool.map(self.select, functions, [known] * len(functions)))))
                for known in (by_call, by_program)
            ]
        titles = "A rare function is reached by one of ten picks", "… without each call's coverage"
        return [
            Row(title, "{:.0%}", float(baseline), None, share, least=float(baseline) + 0.2)
            for title, share in zip(titles, ours, strict=True)
        ]
