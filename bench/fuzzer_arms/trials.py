"""The programs and targets on which `focus` is tried, from a campaign that is split by time."""

import hashlib
import json
import lzma
import random
import re
import struct
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from configuration import Json
from guest import UNINSTRUMENTED

TRAINING_PERCENT = 70  # which scout has seen
COLD_PROGRAMS = 5000
RARE = 0.001  # of the campaign's programs

# Of a corpus.db of today's version, whose programs a manager neither minimises nor smashes.
HEADER = struct.pack("<IIQ", 0xBADDB, 2, 5)


@dataclass(frozen=True)
class Trial:
    programs: Sequence[str]  # for both arms to start from
    known: Sequence[Json]  # the coverage that `focus` is given
    targets: Sequence[str]  # in random order


def read_lines(path: Path) -> list[Json]:
    with lzma.open(path) as file:
        return [json.loads(line) for line in file]


def functions_of(record: Json) -> set[str]:
    if "call_functions" in record:
        return {name.partition(".")[0] for call in record["call_functions"] for name in call}
    return {f["func_name"] for source in record["coverage"] for f in source["functions"]}


def count_functions(records: Sequence[Json]) -> Counter[str]:
    return Counter(name for record in records for name in functions_of(record))


def call_names(program: str) -> list[str]:
    return re.findall(r"(?m)^(?:r\d+ = )?([\w$]+)\(", program)


def write_corpus(programs: Collection[str], path: Path) -> None:
    parts = [HEADER]
    for text in map(str.encode, programs):
        key, packed = hashlib.sha1(text).hexdigest().encode(), zlib.compress(text, wbits=-15)
        parts += [struct.pack("<II40sQI", 0xFEE1BAD, len(key), key, 0, len(packed)), packed]
    path.write_bytes(b"".join(parts))


class Campaign:
    def __init__(self, folder: Path, symbols: Collection[str]) -> None:
        self.executions = read_lines(folder / "executions.jsonl.xz")
        self.export = read_lines(folder / "coverprogs.jsonl.xz")
        self.cut = len(self.executions) * TRAINING_PERCENT // 100

        places: dict[str, set[str]] = {}
        for source in (source for record in self.export for source in record["coverage"]):
            path = source["file_path"]
            if path.endswith(".c") and path.rpartition("/")[0] not in UNINSTRUMENTED:
                for function in source["functions"]:
                    places.setdefault(function["func_name"], set()).add(path)
        # Only a function with a symbol and no namesake can be watched.
        self.files = {f: min(own) for f, own in places.items() if len(own) == 1 and f in symbols}

    def draw(self, functions: Collection[str], seed: int) -> list[str]:
        """One for each file, since a file's functions are often reached together."""
        eligible = sorted(self.files.keys() & functions)
        by_file: dict[str, str] = {}
        for function in random.Random(seed).sample(eligible, len(eligible)):
            by_file.setdefault(self.files[function], function)
        return list(by_file.values())

    def cold(self, seed: int) -> Trial:
        """Rare functions that both sides reach, but for the programs that scout has seen."""
        known, later = self.executions[:-COLD_PROGRAMS], self.executions[-COLD_PROGRAMS:]
        before, after = count_functions(known), count_functions(later)
        seen = count_functions(self.executions[len(known) : self.cut])
        most = RARE * len(self.executions)
        rare = [f for f in after if before[f] and not seen[f] and before[f] + after[f] <= most]
        return Trial([record["program"] for record in later], known, self.draw(rare, seed))

    def unreached(self, seed: int) -> Trial:
        """Functions that the campaign reached late, and its corpus without their programs."""
        earlier = self.executions[: self.cut]
        late = count_functions(self.executions).keys() - count_functions(earlier).keys()
        corpus = [record for record in self.export if not functions_of(record) & late]
        reached = {self.files.get(function) for function in count_functions(corpus)}
        targets = self.draw([f for f in late & self.files.keys() if self.files[f] in reached], seed)
        return Trial([record["program"] for record in corpus], [*earlier, *corpus], targets)

    def touching(self, programs: Sequence[str], file: str) -> list[str]:
        """The programs with a kind of call that ever reached the file."""
        inside = {function for function, own in self.files.items() if own == file}
        names = {
            name
            for record in self.executions
            for name, reached in zip(
                call_names(record["program"]), record["call_functions"], strict=True
            )
            if not inside.isdisjoint(reached)
        }
        for record in self.export:
            if any(source["file_path"] == file for source in record["coverage"]):
                names.add(call_names(record["program"])[-1])
        return [program for program in programs if not names.isdisjoint(call_names(program))]
