"""A syz-manager's corpus and coverage routes, on loopback, for a kernel that is made up."""

import json
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha1
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from mock_server import Handler, serving

MAIN_PAGE = b"\n\n<!doctype html>\n<html><title>syzkaller</title></html>\n"
PLAIN = {"Content-Type": "text/plain; charset=utf-8"}
NOT_READY = "coverage is not ready, please try again later after fuzzer started"
TEXT_START = 0xFFFFFFFF81000000


class Frame(NamedTuple):
    """A PC has one for its function, and one for each function that was inlined there."""

    pc: int
    file: str
    function: str
    line: int
    inline: bool = False


def key_of(program: str) -> str:
    return sha1(program.encode()).hexdigest()


def json_lines(records: list[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@dataclass
class Manager:
    """`corpus` gives each program's PCs, or None for one that is only in corpus.db."""

    frames: list[Frame]
    corpus: dict[str, list[int] | None]
    has_export: bool = True
    prefix: str = ""  # of every route, as behind a proxy
    refusal: str | None = None  # what the coverage routes answer with 500
    # By route, what answers in the manager's place. It is given the usual body.
    overrides: dict[str, Callable[[Handler, bytes], object]] = field(default_factory=dict)
    requests: list[Handler] = field(default_factory=list)
    routes: list[str] = field(default_factory=list)

    def database(self) -> bytes:
        data = struct.pack("<IIQ", 0xBADDB, 2, 5)
        for program in self.corpus:
            key, packed = key_of(program).encode(), zlib.compress(program.encode())[2:-4]
            data += struct.pack("<II40sQI", 0xFEE1BAD, 40, key, 0, len(packed)) + packed
        return data

    def record(self, program: str) -> dict[str, Any]:
        pcs = set(self.corpus[program] or [])
        files: dict[str, dict[str, list[dict[str, int]]]] = {}
        for frame in self.frames:
            if frame.pc in pcs:
                block = {"from_line": frame.line, "from_column": 0, "to_line": frame.line}
                blocks = files.setdefault(frame.file, {}).setdefault(frame.function, [])
                blocks.append({"hit_count": 1, **block, "to_column": -1})
        coverage = [
            {"file_path": file, "functions": [{"func_name": f, "blocks": b} for f, b in of.items()]}
            for file, of in files.items()
        ]
        return {"program": program, "coverage": coverage or None}

    def export(self) -> bytes:
        triaged = [program for program, pcs in self.corpus.items() if pcs is not None]
        return json_lines([self.record(program) for program in reversed(triaged)])

    def cover(self) -> bytes:
        return json_lines(
            [
                {"file_path": f.file, "func_name": f.function, "sl": f.line, "sc": 0, "el": f.line}
                | {"ec": -1, "hit_count": 0, "inline": f.inline, "pc": f.pc}
                for f in self.frames
            ]
        )

    def usual(self, route: str, query: dict[str, list[str]]) -> tuple[int, bytes]:
        reports = {"/cover": self.cover} | ({"/coverprogs": self.export} if self.has_export else {})
        if route == "/corpus.db":
            return 200, self.database()
        if route not in (*reports, "/rawcover"):
            return 200, MAIN_PAGE
        if self.refusal:
            return 500, f"{self.refusal}\n".encode()
        if route in reports:
            return 200, reports[route]() if query.get("jsonl") == ["1"] else MAIN_PAGE
        for program, pcs in self.corpus.items():
            if pcs is not None and query.get("input") == [key_of(program)]:
                return 200, "".join(f"{pc:#x}\n" for pc in pcs).encode()
        return 500, b"unknown input hash\n"

    def answer(self, request: Handler) -> None:
        url = urlsplit(request.path)
        if not url.path.startswith(self.prefix + "/"):
            request.reply(404)
            return
        route = url.path.removeprefix(self.prefix)
        self.requests.append(request)
        self.routes.append(route)
        status, body = self.usual(route, parse_qs(url.query))
        if route in self.overrides:
            self.overrides[route](request, body)
        else:
            request.reply(
                status, {"Content-Type": "text/html"} if body == MAIN_PAGE else PLAIN, body
            )

    @contextmanager
    def running(self) -> Iterator[str]:
        """Gives the address of its main page."""
        with serving(self.answer) as port:
            yield f"http://127.0.0.1:{port}{self.prefix}"


def small_manager(**changes: Any) -> Manager:
    """It has an inlined function, namesakes, a clone, and a function that nothing reaches."""
    frames = [
        Frame(0x50, "net/socket.c", "sock_close", 70),
        Frame(0x10, "fs/open.c", "do_open", 10),
        Frame(0x20, "include/linux/file.h", "fd_get", 5, inline=True),
        Frame(0x30, "fs/open.c", "check.isra.0", 31),
        Frame(0x20, "fs/open.c", "do_open", 14),
        Frame(0x40, "net/socket.c", "check", 52),
        Frame(0x60, "net/socket.c", "never_reached", 90),
        Frame(0x18, "fs/open.c", "do_open", 12),
    ]
    corpus = {
        "open(0x0)\n": [0x10],
        "open(0x1)\n": [0x18, 0x10, 0x18],
        "open(0x2)\n": [0x10],
        "r0 = open(0x3)\nread(r0)\n": [0x10, 0x20, 0x30],
        "socket(0x2)\n": [0x40],
        "r0 = socket(0x1)\nclose(r0)\n": [0x40, 0x50],
        "getpid()\n": [],
    }
    return Manager(
        [frame._replace(pc=TEXT_START + frame.pc) for frame in frames],
        {program: [TEXT_START + pc for pc in pcs] for program, pcs in corpus.items()},
        **changes,
    )
