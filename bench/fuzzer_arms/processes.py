"""The processes of an arm: pinned to its core, counted together and stopped together."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

SECONDS_TO_EXIT = 3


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
                start_new_session=True,
            )

    def ticks(self) -> dict[int, int]:
        """Of each process in the session, with those of the children that it has waited for."""
        ticks = {}
        for file in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                fields = file.read_text().rpartition(")")[2].split()
                if int(fields[3]) == self.root.pid:
                    ticks[int(file.parent.name)] = sum(map(int, fields[11:15]))
        return ticks

    def cpu_seconds(self) -> float:
        return sum(self.ticks().values()) / os.sysconf("SC_CLK_TCK")

    def stop(self) -> None:
        self.root.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.root.wait(SECONDS_TO_EXIT)
        for process in self.ticks():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        self.root.wait()
