"""/openapi.json and docs/api.md against what the daemon does, and the serving of the page."""

import json
import re
import shutil

import pytest
from harness import CLASSIFIERS, REACH, ROOT, Daemon

DESCRIPTION = json.loads((ROOT / "data/openapi.json").read_text())
REFERENCE = (ROOT / "docs/api.md").read_text()
OPERATIONS = {
    (method.upper(), path): operation
    for path, item in DESCRIPTION["paths"].items()
    for method, operation in item.items()
}
WITH_FIELDS = [
    route
    for route, operation in OPERATIONS.items()
    if "application/json" in operation.get("requestBody", {}).get("content", {})
]

# For each route, requests that between them bring out every field of its reply.
ONE = {"programs": "sync()"}
WINDOW = {"overflow": "window"}
SAMPLES = {
    "/v1/embed": [ONE, ONE | WINDOW | {"pooling": "calls"}],
    "/v1/tokenize": [ONE],
    "/v1/detokenize": [{"ids": [[7]]}],
    "/v1/classify": [
        ONE | WINDOW | {"classifier": "stage1"},
        ONE | {"classifier": "reach"},
        ONE | {"classifiers": ["reach"], "compact": True},
    ],
    "/v1/attribute": [
        {"programs": "close(0x3)", "classifier": "stage1", "tolerance": 1},
        ONE | {"reference": "getpid()\n" * 9, "max_tokens": 8, "method": "projection"},
    ],
    "/v1/embeddings": [WINDOW | {"input": "sync()"}],
    "/predict": [{"inputs": "close(0x3)", "classifier": "stage1", "max_tokens": 2}],
    "/tokenize": [{"inputs": "sync()"}],
    "/info": [None],
    "/health": [None],
    "/v1/classifiers": [None],
    "/v1/models": [None],
    "/v1/info": [None],
    "/healthz": [None],
    "/readyz": [None],
    "/ping": [None],
}


def resolve(node):
    if "$ref" not in node:
        return node
    *_, section, name = node["$ref"].split("/")
    return DESCRIPTION["components"][section][name]


def json_schema(message):
    return resolve(resolve(message)["content"]["application/json"]["schema"])


def described_fields(schema, prefix=""):
    schema = resolve(schema)
    if "anyOf" in schema:
        for choice in schema["anyOf"]:
            yield from described_fields(choice, prefix)
    if "items" in schema:
        yield from described_fields(schema["items"], prefix)
    for name, member in schema.get("properties", {}).items():
        yield prefix + name
        yield from described_fields(member, f"{prefix}{name}.")


def actual_fields(value, prefix=""):
    if isinstance(value, list):
        for element in value:
            yield from actual_fields(element, prefix)
    elif isinstance(value, dict) and not prefix.endswith("probabilities."):
        for name, member in value.items():
            yield prefix + name
            yield from actual_fields(member, f"{prefix}{name}.")


LEARNT_FIELDS = ["skip_suspended", "newest_metrics"]
LEARNT_FIELDS += described_fields({"$ref": "#/components/schemas/GateMetrics"}, "newest_metrics.")


def assert_fields(message, replies, absent=()):
    actual = {field for reply in replies for field in actual_fields(reply.json)}
    assert actual | set(absent) == set(described_fields(json_schema(message)))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both-kinds")
    for file in (CLASSIFIERS / "stage1.safetensors", REACH):
        shutil.copy(file, folder)
    (folder / "admin").write_text("admin")
    with Daemon("--classifier-dir", folder, "--admin-key-file", folder / "admin") as running:
        yield running


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locked")
    for key in ("user", "admin"):
        (folder / key).write_text(key)
    keys = ("--api-key-file", folder / "user", "--admin-key-file", folder / "admin")
    with Daemon("--classifier-dir", folder, "--state-dir", folder / "state", *keys) as running:
        yield running


@pytest.mark.parametrize(
    ("path", "file", "content_type"),
    [
        ("/", "page.html", "text/html; charset=utf-8"),
        ("/openapi.json", "openapi.json", "application/json"),
        ("/page/style.css", "page/style.css", "text/css; charset=utf-8"),
        *(
            (f"/page/{file.name}", f"page/{file.name}", "text/javascript; charset=utf-8")
            for file in sorted((ROOT / "data/page").glob("*.js"))
        ),
    ],
)
def test_files_are_built_in_and_need_no_key(locked, path, file, content_type):
    reply = locked.get(path)
    assert reply.body == (ROOT / "data" / file).read_bytes()
    assert reply.headers["Content-Type"] == content_type


def test_the_routes_are_the_daemons():
    """No request lists the routes, so this reads their table."""
    table = re.findall(r'"([A-Z]+)", "(/[^"]*)"', (ROOT / "src/routes/router.c").read_text())
    assert sorted(table) == sorted(OPERATIONS)


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_the_keys_are_the_daemons(locked, method, path):
    security = OPERATIONS[method, path].get("security", DESCRIPTION["security"])
    url = path.format(name="absent", version=1)
    assert (locked.request(method, url).status == 401) == bool(security)
    assert (locked.request(method, url, key="user").status == 403) == (
        security == [{"adminKey": []}]
    )


@pytest.mark.parametrize(("method", "path"), WITH_FIELDS)
def test_the_fields_of_requests_are_the_daemons(daemon, method, path):
    def complaint(fields):
        url = path.format(name="stage1", version=1)
        error = daemon.request(method, url, fields, key="admin").error
        return error if isinstance(error, str) else error["message"]

    operation = OPERATIONS[method, path]
    body = json_schema(operation["requestBody"])
    fields = set(complaint({"?": 1}).split("this route takes ")[1].split(", "))
    assert fields == set(body["properties"])

    in_query = {p["name"] for p in map(resolve, operation["parameters"]) if p["in"] == "query"}
    assert in_query == fields - {"parameters", *body.get("required", ["programs", "data", "body"])}

    for name, schema in body["properties"].items():
        if choices := resolve(schema).get("enum"):
            known = re.findall(r'"(\w+)"', complaint({name: "?"}))
            refusals = ("attribution reads", "this route gives only")
            taken = [c for c in known if not complaint({name: c}).startswith(refusals)]
            assert choices == [*taken, None]


@pytest.mark.parametrize("path", SAMPLES)
def test_the_fields_of_replies_are_the_daemons(daemon, path):
    ((method, operation),) = DESCRIPTION["paths"][path].items()
    replies = [daemon.request(method.upper(), path, fields) for fields in SAMPLES[path]]
    # These take a learner, and test_learning_streams.py has them.
    learnt = [f"classifiers.{field}" for field in LEARNT_FIELDS]
    assert_fields(operation["responses"]["200"], replies, learnt * (path == "/v1/classifiers"))


def test_the_fields_of_coverage_are_the_daemons():
    with Daemon(model="scout") as scout:
        reply = scout.request("POST", "/v1/coverage", ONE | WINDOW)
    assert_fields(OPERATIONS["POST", "/v1/coverage"]["responses"]["200"], [reply])


def test_the_fields_of_changes_and_errors_are_the_daemons(locked):
    file = REACH.read_bytes()
    for method, body, status in [("PUT", file, 200), ("DELETE", None, 200), ("DELETE", None, 404)]:
        reply = locked.request(method, "/v1/classifiers/new", body, key="admin")
        message = OPERATIONS[method, "/v1/classifiers/{name}"]["responses"][str(status)]
        assert_fields(message, [reply], LEARNT_FIELDS * (method == "PUT"))


def test_the_errors_are_the_daemons():
    """Some are hard to provoke, so this too reads the table."""
    table = re.findall(r'\{(\d+), "(\w+)", "(\w+)"\}', (ROOT / "src/http/reply.c").read_text())
    described = DESCRIPTION["components"]["schemas"]["Error"]["properties"]["error"]["properties"]
    assert set(described["type"]["enum"]) == {kind for _, kind, _ in table}
    assert set(described["code"]["enum"]) == {code for _, _, code in table}
    for status, kind, code in table:
        assert re.search(rf"^\| {status} \| `{kind}` \| [^|]*`{code}`", REFERENCE, re.MULTILINE)


def test_the_reference_names_every_route_and_our_own_options():
    """The other fields are in the description, which the tests above hold to the daemon."""
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", REFERENCE))))
    others = "Tei", "Embeddings", "Prediction"
    for name, schema in DESCRIPTION["components"]["schemas"].items():
        if name.endswith("Request") and not name.startswith(others):
            assert set(schema["properties"]) <= words
    for path in DESCRIPTION["paths"]:
        assert f"{path.format(name='NAME', version='VERSION')}`" in REFERENCE
