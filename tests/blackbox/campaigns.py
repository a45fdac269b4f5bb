"""A made-up kernel whose finds are known, and a fuzzer that obeys a campaign."""

import random

from harness import Daemon

KEY = "admin"
CALLS = ["ioctl$A", "ioctl$B", "ioctl$C", "ioctl$D", "ioctl$E"]


class Kernel:
    """Only one call ever finds new code, for half of its values."""

    def __init__(self, fertile="ioctl$A"):
        self.fertile, self.random = fertile, random.Random(1)

    def draw(self, count, calls=CALLS):
        values = (self.random.getrandbits(40) for _ in range(count))
        return [f"{self.random.choice(calls)}({value:#x})\n" for value in values]

    def run(self, program):
        found = program.startswith(f"{self.fertile}(") and self.random.random() < 0.5
        return {"program": program, "new": [3 * found], "errno": [0]}


def start(folder, *flags):
    (folder / "key").write_text(KEY)
    return Daemon("--state-dir", folder / "state", "--admin-key-file", folder / "key", *flags)


def learn(daemon, executions, name="c"):
    return daemon.post(f"/v1/campaigns/{name}/executions", {"executions": executions}, key=KEY)


def choose(daemon, programs, **fields):
    return daemon.results("campaigns/c/choose", programs, **fields)


def status(daemon):
    return daemon.get("/v1/campaigns/c").json


def fuzz(daemon, kernel, rounds, **fields):
    executions = []
    for _ in range(rounds):
        programs = kernel.draw(100)
        results = choose(daemon, programs, **fields)
        batch = [kernel.run(p) for p, said in zip(programs, results, strict=True) if said["run"]]
        assert not batch or learn(daemon, batch).json == {"accepted": len(batch)}
        executions += batch
    return executions
