"""Bodies in gzip, and the forms that TorchServe's clients send."""

import gzip
import json
from urllib.parse import urlencode

import pytest
from pressure import MIB, long_programs

PROGRAM = "r0 = open(&(0x7f0000000000)='./a+b%41\\x00', 0x0, 0x0)\nclose(r0)\n"
PACKED = gzip.compress(PROGRAM.encode())
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}
URLENCODED = {"Content-Type": "application/x-www-form-urlencoded"}
PREDICT = "/predictions/stage3"


def multipart(**fields):
    head = '--b\r\nContent-Disposition: form-data; filename="x"; name="{}"\r\n\r\n{}\r\n'
    return "".join(head.format(*field) for field in fields.items()) + "--b--\r\n"


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        (PREDICT + "/1.0", PROGRAM, {}),
        (PREDICT, PROGRAM, URLENCODED),
        (PREDICT, {"data": PROGRAM}, {}),
        (PREDICT, {"body": PROGRAM}, {}),
        (PREDICT, urlencode({"data": PROGRAM}), URLENCODED),
        (PREDICT, urlencode({"body": PROGRAM, "raw": "true"}), URLENCODED),
        (PREDICT, multipart(raw="1", data=PROGRAM), MULTIPART),
        (PREDICT, "preamble\r\n" + multipart(body=PROGRAM), MULTIPART),
        (PREDICT, PROGRAM, {"Content-Encoding": "identity"}),
        (PREDICT + "?raw=1", PACKED, {"Content-Encoding": "gzip"}),
        (PREDICT, gzip.compress(b"# first\n") + PACKED, {"Content-Encoding": "X-Gzip"}),
        (
            PREDICT,
            gzip.compress(json.dumps({"data": PROGRAM}).encode()),
            {"Content-Encoding": "gzip"},
        ),
    ],
    ids=lambda _: "",
)
def test_every_wrapping_gives_the_same_answer(daemon, path, body, headers):
    (result,) = daemon.results("classify", PROGRAM, classifier="stage3")
    reply = daemon.post(path, body, headers=headers)
    assert (reply.json, reply.headers["X-Truncated"]) == (result["probabilities"], None)


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (PACKED, {"Content-Encoding": "br"}, 415, "'br' is not supported"),
        (PACKED, {"Content-Encoding": "gzip, gzip"}, 415, "one layer"),
        (PACKED[:-1], {"Content-Encoding": "gzip"}, 400, "cut short"),
        (PACKED + b"more", {"Content-Encoding": "gzip"}, 400, "not valid gzip"),
        (gzip.compress(bytes(MIB)) * 17, {"Content-Encoding": "gzip"}, 413, "decoded body"),
        ({"data": PROGRAM, "body": PROGRAM}, {}, 400, "a second time"),
        ("data=" + PROGRAM, URLENCODED, 400, "unknown field"),
        (multipart(data=PROGRAM)[:-9], MULTIPART, 400, "cut short"),
        (multipart(file=PROGRAM), MULTIPART, 400, 'unknown field "file"'),
        (PROGRAM, MULTIPART, 400, "no boundary"),
    ],
    ids=lambda _: "",
)
def test_a_bad_wrapping_is_named(daemon, body, headers, status, words):
    reply = daemon.post(PREDICT, body, headers=headers)
    assert reply.status == status and words in reply.error["message"]


def test_a_prediction_that_was_cut_says_so(daemon):
    assert daemon.post(PREDICT, long_programs(1)[0]).headers["X-Truncated"] == "true"


def test_ping_is_torchserves(daemon):
    assert daemon.get("/ping").json == {"status": "Healthy"}
