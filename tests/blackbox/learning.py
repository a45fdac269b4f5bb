"""A daemon that learns, and a made-up fuzzer for it in which one ioctl reaches the target."""

import random
import sqlite3
from contextlib import closing

from harness import Daemon, wait_until

KEY = "admin"
REACHING = "ioctl$KVM_RUN"
ORDINARY = "close", "dup", "fsync", "syncfs", "fchdir", "listen", "flock"


def examples(count, start=0, every=8):
    """Distinct programs, of which one in `every` is positive. The same `start` gives the same."""
    made = []
    for number in range(start, start + count):
        draw = random.Random(number)
        names = draw.choices(ORDINARY, k=3)
        label = int(bool(every) and number % every == 0)
        if label:
            names[draw.randrange(3)] = REACHING
        # Few distinct calls, so that the encoder has little to do.
        digits = number % 32, number // 32 % 32, number // 1024
        calls = [f"{name}({digit:#x})\n" for name, digit in zip(names, digits, strict=True)]
        made.append({"program": "".join(calls), "label": label})
    return made


def shuffled(batch, seed=0):
    labels = [example["label"] for example in batch]
    random.Random(seed).shuffle(labels)
    return [example | {"label": label} for example, label in zip(batch, labels, strict=True)]


def padded(batch, size=1000):
    return [e | {"program": e["program"] + f"write(0x1, '{'a' * size}')\n"} for e in batch]


def database(folder):
    return closing(sqlite3.connect(folder / "state/learning.db", isolation_level=None))


def learner_flags(folder):
    (folder / "admin.key").write_text(KEY)
    return "--state-dir", folder / "state", "--admin-key-file", folder / "admin.key", "--threads", 2


class Learning:
    """What a test does with a daemon's classifier."""

    def offer(self, batch, name="a", **fields):
        return self.post(f"/v1/classifiers/{name}/examples", {"examples": batch, **fields}, key=KEY)

    def add(self, batch, name="a", **fields):
        reply = self.offer(batch, name, **fields)
        assert reply.status == 200, reply.body
        return reply.json

    def status(self, name="a"):
        reply = self.get(f"/v1/classifiers/{name}")
        assert reply.status == 200, reply.body
        return reply.json

    def settled(self, name="a"):
        return wait_until(lambda: (now := self.status(name))["state"] != "training" and now)

    def learn(self, batch, name="a", **fields):
        self.add(batch, name, **fields)
        return self.settled(name)

    def upload(self, file, name="a"):
        reply = self.request("PUT", f"/v1/classifiers/{name}", file, key=KEY)
        assert reply.status == 200, reply.body
        return reply.json["version"]

    def roll_back(self, name="a"):
        return self.post(f"/v1/classifiers/{name}/rollback", None, key=KEY)

    def delete(self, name="a"):
        return self.request("DELETE", f"/v1/classifiers/{name}", key=KEY)

    def classify(self, batch, name="a"):
        return self.results("classify", [example["program"] for example in batch], classifier=name)

    def is_right(self, batch, name="a"):
        found = [result["label"] != "Unreachable" for result in self.classify(batch, name)]
        return found == [bool(example["label"]) for example in batch]


class Learner(Learning, Daemon):
    def __init__(self, folder, *flags, **options):
        super().__init__(*learner_flags(folder), *flags, **options)


class Replica(Learning, Daemon):
    def __init__(self, folder, port):
        (folder / "replica").mkdir(exist_ok=True)
        follow = "--follow", f"127.0.0.1:{port}", "--follow-seconds", 0.02
        super().__init__("--classifier-dir", folder / "replica", *follow, "--threads", 1)

    def versions(self):
        return {c["name"]: c["version"] for c in self.get("/v1/classifiers").json["classifiers"]}


def events(status):
    return [entry["event"] for entry in status["history"]]
