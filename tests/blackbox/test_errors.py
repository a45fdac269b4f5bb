"""Bad requests get a status, the field at fault and a message that names the cause."""

import pytest

OK = "sync()\n"


def fields(**extra):
    return {"programs": OK, **extra}


BAD_REQUESTS = [
    ("/v1/embed", "", None, "the body is empty"),
    ("/v1/embed", '{"programs": ', None, "invalid JSON at column 13"),
    ("/v1/embed", '{\n"programs": ]', None, "invalid JSON at line 2, column 13"),
    ("/v1/embed", b'{"programs": "\xff"}', None, "invalid JSON"),
    ("/v1/embed", '{"programs": "a()", "programs": "b()"}', None, "duplicate"),
    ("/v1/embed", {}, "programs", "programs is missing"),
    (
        "/v1/embed",
        {"program": OK},
        "program",
        'unknown field "program"; this route takes programs,',
    ),
    ("/v1/embed", {"programs": []}, "programs", "empty list"),
    ("/v1/embed", {"programs": 7}, "programs", "must be a string"),
    ("/v1/embed", {"programs": [OK, [OK]]}, "programs", "programs[1]: a program must be a string"),
    ("/v1/embed", {"programs": [OK, OK, "# only this"]}, "programs", "programs[2]: "),
    ("/v1/embed", {"programs": "", "raw": True}, "programs", "no token"),
    ("/v1/embed", fields(pooling="cls"), "pooling", '"mean", "calls", "tokens"'),
    ("/v1/embed", fields(pooling="mean\0"), "pooling", "must be one of"),
    ("/v1/embed", fields(normalize=1), "normalize", "true or false"),
    ("/v1/embed", fields(max_tokens=0), "max_tokens", "whole number from 1"),
    ("/v1/embed", fields(max_tokens=1.5), "max_tokens", "whole number"),
    ("/v1/embed", fields(max_tokens=1025), "max_tokens", "at most 1024"),
    ("/v1/embed", fields(max_tokens=1, overflow="error"), "programs", "more than 1 tokens"),
    ("/v1/embed", fields(steps=5), "steps", "unknown field"),
    ("/v1/embed?polling=mean", OK, "polling", "unknown field"),
    ("/v1/embed?%ff=1", OK, "\ufffd", "unknown field"),
    ("/v1/embed?raw=yes", OK, "raw", "true or false"),
    ("/v1/embed?max_tokens=nan", OK, "max_tokens", "whole number"),
    ("/v1/embed?raw=true&raw=true", OK, "raw", "given twice"),
    ("/v1/embed?raw=true", fields(raw=True), "raw", "given twice"),
    ("/v1/embed?programs=a()", OK, "programs", "belongs in the body"),
    ("/v1/detokenize", "[[1]]", None, "must be a JSON object"),
    ("/v1/detokenize", {"ids": [[1], [2, -1]]}, "ids", "ids[1]: the id at 1 is not"),
    ("/v1/detokenize", {"ids": [[340]]}, "ids", "from 0 to 339"),
    ("/v1/detokenize", {"ids": "1"}, "ids", "list of token ids"),
    ("/v1/classify", fields(), "classifier", "classifier is missing"),
    ("/v1/classify", fields(classifier="stage1\0"), "classifier", "a classifier's name is"),
    ("/predictions/stage1", {"programs": [OK, OK]}, "programs", "takes one program"),
    ("/v1/attribute", fields(label="Reachable"), "label", "needs a classifier"),
    ("/v1/attribute", fields(classifier="stage1", label="x"), "label", 'no label "x"'),
    ("/v1/attribute", fields(classifier="stage1", reference=OK), "reference", "not both"),
    ("/v1/attribute", fields(reference="words"), "reference", "reference: "),
    ("/v1/attribute", fields(steps=801), "steps", "at most 800"),
    ("/v1/attribute", fields(tolerance=0), "tolerance", "above 0"),
    ("/v1/attribute", fields(overflow="window"), "overflow", "one window"),
]


@pytest.mark.parametrize(("path", "body", "param", "words"), BAD_REQUESTS)
def test_bad_request(daemon, path, body, param, words):
    reply = daemon.post(path, body)
    assert (reply.status, reply.error["param"]) == (400, param)
    assert words in reply.error["message"]
    assert reply.error.keys() == {"message", "type", "param", "code"}


def test_what_is_not_there(daemon):
    assert daemon.get("/v2/embed").status == 404
    assert daemon.get("/v1/embed").status == 405
    reply = daemon.post("/v1/classify", fields(classifier="absent"))
    assert (reply.status, reply.error["message"]) == (404, "there is no classifier named absent")


def test_max_tokens_must_leave_room_for_the_special_tokens(roberta):
    assert "at least 3" in roberta.post("/v1/embed", fields(max_tokens=2)).error["message"]


def test_a_form_is_not_taken_for_a_program(daemon):
    form = '--b\r\nContent-Disposition: form-data; name="data"\r\n\r\nsync()\r\n--b--\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    reply = daemon.post("/v1/embed", form, headers=headers)
    assert reply.status == 400 and "forms are not read" in reply.error["message"]
