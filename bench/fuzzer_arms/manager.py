"""A running manager, and what can be read from it."""

import contextlib
import json
import re
import shutil
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from configuration import Arm, ArmError, Json, Setup, configuration, read_configuration
from processes import Tree

COUNTER = re.compile(
    r'class="stat_name"[^>]*>([^<]+)</td>\s*<td class="stat_value">\s*(?:<a [^>]*>)?(\d+)'
)
SECONDS_TO_ANSWER = 120


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float  # of the manager, its guest and the arm's daemon
    executions: int
    coverage: int  # PCs of the corpus
    signal: int
    corpus: int
    candidates: int  # that have not run yet
    counters: dict[str, int]  # all of the manager's, by its own names, such as "exec smash"


class Manager:
    def __init__(self, config: Json, trees: list[Tree]) -> None:
        self.config = config
        self.url = f"http://{config['http']}"
        self.trees = trees
        self.started = time.monotonic()

    def get(self, route: str) -> bytes:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.url + route, timeout=SECONDS_TO_ANSWER) as reply:
            return bytes(reply.read())

    def counters(self, route: str) -> dict[str, int]:
        return {name: int(value) for name, value in COUNTER.findall(self.get(route).decode())}

    def sample(self) -> Sample | None:
        """None until the manager runs its first candidate or generated program."""
        for tree in self.trees:
            if tree.root.poll() is not None:
                last_lines = tree.log.read_text(errors="replace").splitlines()[-5:]
                raise ArmError("\n".join([f"{tree.log} ended early:", *last_lines]))
        try:
            counters = self.counters("/")
            if "heap" not in counters:  # Only the expert's page has every counter.
                counters = self.counters("/action?toggle=expert&url=/")
        except OSError:
            return None
        if not counters.get("exec candidate") and not counters.get("exec gen"):
            return None
        return Sample(
            seconds=round(time.monotonic() - self.started, 2),
            cpu_seconds=sum(tree.cpu_seconds() for tree in self.trees),
            # "exec total" would count the check of the machine too.
            executions=sum(
                count
                for name, count in counters.items()
                if name.startswith("exec ") and name not in ("exec total", "exec retries")
            ),
            coverage=counters["coverage"],
            signal=counters["signal"],
            corpus=counters["corpus"],
            candidates=counters["candidates"],
            counters=counters,
        )

    def covered_pcs(self) -> list[int]:
        return [int(line, 16) for line in self.get("/rawcover").split()]


@contextlib.contextmanager
def start_manager(setup: Setup, arm: Arm, folder: Path) -> Iterator[Manager]:
    """Logs go to `folder`, which is also the workdir unless the arm has a whole configuration."""
    folder.mkdir(parents=True, exist_ok=True)
    path = arm.config or folder / "manager.cfg"
    if not arm.config:
        if (folder / "corpus.db").exists():
            raise ArmError(f"{folder} holds an earlier run")
        path.write_text(json.dumps(configuration(setup, arm, folder), indent=2))
    config = read_configuration(path)
    if arm.corpus:
        workdir = Path(config["workdir"])
        workdir.mkdir(parents=True, exist_ok=True)
        if (workdir / "corpus.db").exists():
            raise ArmError(f"{workdir} already has a corpus.db")
        shutil.copyfile(arm.corpus, workdir / "corpus.db")
    program = Path(config["syzkaller"], "bin/syz-manager")
    commands = {"daemon.log": list(arm.daemon), "manager.log": [str(program), f"-config={path}"]}
    with contextlib.ExitStack() as stack:
        trees = []
        for log, command in commands.items():
            if command:
                trees.append(Tree(command, arm.core, arm.environment, folder / log))
                stack.callback(trees[-1].stop)
        yield Manager(config, trees)
