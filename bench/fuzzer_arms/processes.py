"""The processes of an arm: pinned to its core, counted together and stopped together."""

import contextlib
import os
import signal
import subprocess
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path


class Tree:
    """A command and all that it starts."""

    def __init__(
        self, command: Sequence[str | Path], core: int, environment: Mapping[str, str], log: Path
    ) -> None:
        # It dies with us even if we are killed, and a manager's guests die with it in the same way.
        prefix = ["setpriv", "--pdeathsig", "KILL", "taskset", "--cpu-list", str(core)]
        self.log = log
        with log.open("wb") as output:
            self.root = subprocess.Popen(
                [*prefix, *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **environment},
            )

    def ticks(self) -> dict[int, int]:
        """Of each process in the tree, with those of the children that it has waited for."""
        ticks, children = {}, defaultdict(list)
        for file in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                process, fields = int(file.parent.name), file.read_text().rpartition(")")[2].split()
                children[int(fields[1])].append(process)
                ticks[process] = sum(map(int, fields[11:15]))
        tree = [self.root.pid] if self.root.poll() is None else []
        for process in tree:
            tree += children[process]
        return {process: ticks[process] for process in tree}

    def cpu_seconds(self) -> float:
        return sum(self.ticks().values()) / os.sysconf("SC_CLK_TCK")

    def stop(self) -> None:
        """A manager needs no warning: it saves each program of its corpus as it finds it."""
        for process in self.ticks():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        self.root.wait()
