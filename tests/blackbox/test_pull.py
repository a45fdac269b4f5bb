"""`syzencoder pull` against a mock hub."""

import hashlib
import json
import os
import pty
import random
import resource
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
from harness import TINY, Daemon, run_daemon
from mock_server import PATIENCE, finish, run_cli, serving, start_cli

COMMIT = "c0ffee" + "0" * 34
WEIGHTS = "model.safetensors"
FILES = {
    "config.json": b'{"model_type": "bert"}\n',
    "tokenizer.json": b'{"model": {}}\n',
    "tokenizer_config.json": b"{}\n",
    WEIGHTS: random.Random(1).randbytes(300_000),
}
PART = 100_000


def checksum(name):
    if name == WEIGHTS:
        return hashlib.sha256(FILES[name]).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(FILES[name]) + FILES[name]).hexdigest()


class Hub:
    """Sends the weights from another host, as the real hub does, or acts as a mirror."""

    def __init__(self, home):
        self.home = home
        self.folder = home / "hub/models--org--name"
        self.endpoint = self.storage = None
        self.redirects = True
        self.headers = {}  # replace the usual ones; None leaves one out
        self.faults = []  # each answers one GET of the weights
        self.requests = []
        self.released = threading.Event()

    def answer(self, request):
        self.requests.append((request.command, request.path, request.headers))
        name = request.path.rpartition("/")[2]
        if name not in FILES:
            return request.reply(404, {"X-Error-Code": "EntryNotFound"})
        if request.path.startswith("/storage/"):
            return self.send(request, name, {"ETag": f'"{"e" * 64}"'})
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'W/"{checksum(name)}"'}
        redirect = self.redirects and name == WEIGHTS
        if redirect:
            headers |= {
                "ETag": None,
                "Location": f"{self.storage}/storage/{name}",
                "X-Linked-Etag": f'"{checksum(name)}"',
                "X-Linked-Size": len(FILES[name]),
            }
        headers = {key: value for key, value in (headers | self.headers).items() if value}
        return request.reply(302, headers) if redirect else self.send(request, name, headers)

    def send(self, request, name, headers):
        body = FILES[name]
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        if request.command == "GET" and name == WEIGHTS and self.faults:
            self.faults.pop(0)(request)
        elif start >= len(body):
            request.reply(416, body=b"no such range")
        elif start:
            span = f"bytes {start}-{len(body) - 1}/{len(body)}"
            request.reply(206, {"Content-Range": span}, body[start:])
        else:
            request.reply(200, headers, body)

    def stall(self, request):
        cut_short(request)
        self.released.wait(PATIENCE)

    def start(self, *arguments, variables=None, **options):
        usual = {"HF_ENDPOINT": self.endpoint, "HF_HOME": self.home}
        arguments = arguments or ["org/name"]
        options.setdefault("cwd", self.home.parent)
        return start_cli("pull", *arguments, variables=usual | (variables or {}), **options)

    def pull(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def start_and_stall(self):
        self.faults = [self.stall]
        process = self.start()
        deadline = time.monotonic() + PATIENCE
        while not (self.partial.exists() and self.partial.stat().st_size == PART):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        return process

    @property
    def partial(self):
        return self.folder / f"blobs/{checksum(WEIGHTS)}.syzencoder.incomplete"

    @property
    def ranges(self):
        """What each request for the stored weights asked for."""
        wanted = ("GET", f"/storage/{WEIGHTS}")
        return [headers["Range"] for *line, headers in self.requests if tuple(line) == wanted]


def cut_short(request):
    request.begin(200, {"Content-Length": len(FILES[WEIGHTS])})
    request.wfile.write(FILES[WEIGHTS][:PART])
    request.wfile.flush()
    request.close_connection = True


def sending(status, body=b"sorry"):
    return lambda request: request.reply(status, body=body)


@pytest.fixture
def hub(tmp_path):
    hub = Hub(tmp_path / "home")
    with serving(hub.answer) as port, serving(hub.answer, host="127.0.0.2") as storage_port:
        hub.endpoint = f"http://127.0.0.1:{port}"
        hub.storage = f"http://127.0.0.2:{storage_port}"
        yield hub
        hub.released.set()


def assert_whole(result):
    assert result.returncode == 0, result.stderr
    folder = Path(result.stdout.removesuffix("\n"))
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == FILES
    assert len(list(folder.glob("../../blobs/*"))) == len(FILES)
    return folder


def assert_refused(result, words):
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr.splitlines()[-1]


def assert_not_trusted(hub):
    assert not (hub.folder / "blobs" / checksum(WEIGHTS)).exists()
    for revision in "main", COMMIT:
        result = hub.pull("org/name", "--revision", revision, variables={"HF_HUB_OFFLINE": "1"})
        assert_refused(result, "HF_HUB_OFFLINE")


@pytest.mark.parametrize("redirects", [True, False])
def test_the_cache_has_the_standard_layout_and_is_then_enough(hub, redirects):
    hub.redirects = redirects
    result = hub.pull()
    folder = assert_whole(result)
    assert "warning" not in result.stderr and "\033" not in result.stderr
    assert folder == hub.folder / "snapshots" / COMMIT
    assert (hub.folder / "refs/main").read_text() == COMMIT
    for name in FILES:
        assert os.readlink(folder / name) == f"../../blobs/{checksum(name)}"

    hub.requests.clear()
    assert assert_whole(hub.pull()) == folder
    assert assert_whole(hub.pull("org/name", "--revision", COMMIT)) == folder
    assert not hub.requests


def test_only_the_first_request_names_the_branch(hub):
    hub.redirects = False
    assert_whole(hub.pull("org/name", "--revision", "refs/pr/1"))
    revisions = [path.split("/")[4] for _, path, _ in hub.requests]
    assert (revisions[0], set(revisions[1:])) == ("refs%2Fpr%2F1", {COMMIT})
    assert (hub.folder / "refs/refs/pr/1").read_text() == COMMIT


def test_the_default_model_is_pinned(hub):
    pinned = "6140b0b46c81bb6428458fde5fd800a0e4a0687d"
    assert assert_whole(hub.pull("--")).name == pinned
    assert hub.requests[0][1] == f"/zzra1n/SyzEncoder/resolve/{pinned}/config.json"


@pytest.mark.parametrize(
    ("variables", "root"),
    [
        ({"HF_HUB_CACHE": "~/a", "HUGGINGFACE_HUB_CACHE": "~/old"}, "a"),
        ({"HUGGINGFACE_HUB_CACHE": "~/old"}, "old"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "~/b"}, "b/huggingface/hub"),
        ({"HF_HOME": ""}, ".cache/huggingface/hub"),
    ],
)
def test_the_cache_is_where_the_environment_says(hub, tmp_path, variables, root):
    folder = assert_whole(hub.pull(variables={"HOME": tmp_path, **variables}))
    assert folder.parents[2] == tmp_path / root


def test_the_token_goes_to_the_hub_alone(hub):
    result = hub.pull(variables={"HF_TOKEN": "hf_secret\n"})
    assert_whole(result)
    assert "hf_secret" not in result.stderr
    seen = {("storage" in path, headers["Authorization"]) for _, path, headers in hub.requests}
    assert seen == {(False, "Bearer hf_secret"), (True, None)}


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({}, "Bearer hf_file"),
        ({"HF_TOKEN": "hf_a", "HUGGING_FACE_HUB_TOKEN": "hf_b"}, "Bearer hf_a"),
        ({"HUGGING_FACE_HUB_TOKEN": "hf_b"}, "Bearer hf_b"),
        ({"HF_TOKEN_PATH": "absent"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
    ],
)
def test_the_token_is_found_and_follows_a_redirect_within_the_host(hub, variables, sent):
    def forward(request):
        request.reply(307, {"Location": hub.endpoint + request.path}, b"moved")

    hub.home.mkdir()
    (hub.home / "token").write_text("hf_file\n")
    with serving(forward) as port:
        assert_whole(hub.pull(variables={"HF_ENDPOINT": f"http://127.0.0.1:{port}", **variables}))
    seen = {("storage" in path, headers["Authorization"]) for _, path, headers in hub.requests}
    assert seen == {(False, sent), (True, None)}


def test_the_older_offline_variable_counts(hub):
    assert_refused(
        hub.pull(variables={"TRANSFORMERS_OFFLINE": "1"}), "TRANSFORMERS_OFFLINE forbids"
    )
    assert not hub.requests


@pytest.mark.parametrize(("reset", "wait"), [(8, 9), (9999, 301)])
def test_a_rate_limit_is_waited_out(hub, reset, wait):
    headers = {"ratelimit": f'"resolvers";r=0;t={reset}'}
    hub.faults = [lambda request: request.reply(429, headers)]
    process = hub.start()
    line = next(line for line in process.stderr if "trying again" in line)
    process.terminate()
    finish(process)
    assert line.endswith(f"trying again in {wait} s\n")


def pull_from(hub, files):
    def answer(request):
        name = request.path.split("/", 5)[5]
        request.reply(
            200 if name in files else 404, {"X-Repo-Commit": COMMIT}, files.get(name, b"")
        )

    with serving(answer) as port:
        return hub.pull(variables={"HF_ENDPOINT": f"http://127.0.0.1:{port}"})


def test_shards_and_modules_are_fetched(hub):
    files = {
        name: name.encode() for name in ("config.json", "tokenizer.json", "one", "1_P/config.json")
    }
    files["modules.json"] = json.dumps([{"path": p} for p in ("", "1_P", "2_N", "../..")]).encode()
    files[f"{WEIGHTS}.index.json"] = b'{"weight_map": {"a": "one", "b": "two", "c": "one"}}'
    assert_refused(pull_from(hub, files), "two: not found")
    files["two"] = b"2"
    folder = Path(pull_from(hub, files).stdout.strip())
    assert {name: (folder / name).read_bytes() for name in files} == files
    assert hub.pull(variables={"HF_HUB_OFFLINE": "1"}).stdout.strip() == str(folder)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"vocab.json": b"v"}, "it has vocab.json and no tokenizer.json: convert"),
        ({"tokenizer.json": b"t", "pytorch_model.bin": b"p"}, "AutoModel.from_pretrained"),
        (
            {"tokenizer.json": b"t", f"{WEIGHTS}.index.json": b'{"weight_map": {"a": "../x"}}'},
            "no plain file name",
        ),
    ],
)
def test_a_model_in_another_form_is_named(hub, files, words):
    assert_refused(pull_from(hub, {"config.json": b"c", **files}), words)


@pytest.mark.parametrize("value", [None, "../../" + "a" * 34])
@pytest.mark.parametrize("redirects", [True, False])
def test_missing_or_senseless_headers_are_done_without(hub, value, redirects):
    hub.redirects = redirects
    hub.headers = dict.fromkeys(["X-Repo-Commit", "ETag", "X-Linked-Etag", "X-Linked-Size"], value)
    hub.faults = [cut_short]
    result = hub.pull()
    folder = assert_whole(result)
    assert "no checksum" in result.stderr
    assert folder.parent == hub.folder / "snapshots"
    assert not any(headers["Range"] for *_, headers in hub.requests)
    assert assert_whole(hub.pull(variables={"HF_HUB_OFFLINE": "1"})) == folder


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        ([cut_short], [None, f"bytes={PART}-"]),
        ([cut_short, sending(200, FILES[WEIGHTS])], [None, f"bytes={PART}-"]),
        ([cut_short, sending(206, FILES[WEIGHTS])], [None, f"bytes={PART}-", None]),
        ([sending(408), sending(429), sending(503)], [None] * 4),
    ],
    ids=["dropped", "range ignored", "wrong range", "busy"],
)
def test_passing_faults_are_overcome(hub, faults, ranges):
    hub.faults = list(faults)
    assert_whole(hub.pull())
    assert hub.ranges == ranges


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (sending(200, FILES[WEIGHTS][::-1]), "the checksum is"),
        (sending(200, FILES[WEIGHTS][:-1]), "299999 bytes instead of 300000"),
        (sending(200, FILES[WEIGHTS] + b"!"), "more than the 300000 bytes"),
        (sending(500), "HTTP 500"),
    ],
    ids=["damaged", "short", "long", "broken"],
)
def test_lasting_faults_leave_nothing_trusted(hub, fault, words):
    hub.faults = [fault] * 10
    assert_refused(hub.pull(), words)
    assert_not_trusted(hub)


def test_small_files_are_checked_too(hub):
    hub.headers = {"ETag": f'"{"1" * 40}"'}
    assert_refused(hub.pull(), f"config.json: the checksum is {checksum('config.json')}")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_download_is_resumed(hub, number):
    process = hub.start_and_stall()
    process.send_signal(number)
    result = finish(process)
    assert result.returncode == -number
    assert ("interrupted" in result.stderr) == (number != signal.SIGKILL)
    assert_not_trusted(hub)
    assert_whole(hub.pull())
    assert hub.ranges == [None, f"bytes={PART}-"]


def test_a_broken_pipe_does_not_end_a_download(hub):
    process = hub.start_and_stall()
    process.send_signal(signal.SIGPIPE)
    hub.released.set()
    assert_whole(finish(process))


def test_a_full_disk_is_reported_and_then_resumed(hub):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (PART, PART))

    assert_refused(hub.pull(preexec_fn=limit_file_size), f"cannot write {hub.partial}")
    assert_not_trusted(hub)
    assert_whole(hub.pull())
    assert hub.ranges == [None, f"bytes={PART}-"]


@pytest.mark.parametrize(
    ("left", "ranges"),
    [
        (FILES[WEIGHTS], ["bytes=300000-"]),
        (bytes(PART), [f"bytes={PART}-", None]),
        (bytes(400_000), ["bytes=400000-", None]),
    ],
    ids=["whole", "zeros", "too long"],
)
def test_what_a_power_cut_left_is_checked(hub, left, ranges):
    hub.partial.parent.mkdir(parents=True)
    hub.partial.write_bytes(left)
    assert_whole(hub.pull())
    assert hub.ranges == ranges


@pytest.mark.parametrize("damaged", [False, True])
def test_a_blob_is_linked_again_only_if_sound(hub, damaged):
    link = assert_whole(hub.pull()) / WEIGHTS
    if damaged:
        link.write_bytes(FILES[WEIGHTS][::-1])
    link.unlink()
    assert_whole(hub.pull())
    assert len(hub.ranges) == 1 + damaged


def test_processes_share_one_download(hub):
    first = hub.start_and_stall()
    patient, impatient = hub.start(), hub.start()
    for process in patient, impatient:
        assert "waiting for another process" in process.stderr.readline()
    impatient.terminate()
    assert "interrupted" in finish(impatient).stderr
    hub.released.set()
    assert assert_whole(finish(first)) == assert_whole(finish(patient))
    assert hub.ranges == [None, f"bytes={PART}-"]


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (401, "", "check the name"),
        (401, "GatedRepo", "gated model needs HF_TOKEN"),
        (403, "", "refuses access (HTTP 403)"),
        (404, "RevisionNotFound", "no revision 'main'"),
        (404, "EntryNotFound", "config.json: the model has no such file"),
    ],
)
def test_refusals_are_explained(hub, status, code, words):
    with serving(lambda request: request.reply(status, {"X-Error-Code": code})) as port:
        result = hub.pull(variables={"HF_ENDPOINT": f"http://127.0.0.1:{port}/"})
    assert_refused(result, words)
    assert "trying again" not in result.stderr
    assert not hub.folder.exists()


@pytest.mark.parametrize(
    ("status", "code", "cure"),
    [(401, "", "refuses the token in HF_TOKEN"), (403, "GatedRepo", "accept its terms")],
)
def test_a_refused_token_gets_the_hubs_words_and_the_cure(hub, status, code, cure):
    headers = {"X-Error-Code": code, "X-Error-Message": "Its own words: here."}
    with serving(lambda request: request.reply(status, headers)) as port:
        result = hub.pull(variables={"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_TOKEN": "hf_a"})
    assert_refused(result, '"Its own words: here."')
    assert_refused(result, cure)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        *(
            ([name], "cannot be opened as a folder: No such file")
            for name in ("./absent", "/absent", "~/absent", "a/b/c", "absent/", "a/..", "a--b", "")
        ),
        (["notes.txt"], "is a file"),
        (["https://hub.invalid/org/name"], "is a URL"),
        (["org/name", "--revision", "../x"], "not a branch, tag or commit"),
    ],
)
def test_what_is_no_name_never_reaches_the_hub(hub, tmp_path, arguments, words):
    (tmp_path / "notes.txt").touch()
    assert_refused(hub.pull(*arguments), words)
    assert not hub.requests


def test_the_default_model_names_the_bundled_one_when_it_cannot_be_had(hub):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": hub.home}
    assert_refused(
        run_cli("embed", "-", variables=offline, stdin=subprocess.DEVNULL), "--model scout"
    )
    run = run_daemon("--listen", "127.0.0.1:0", env={name: str(v) for name, v in offline.items()})
    assert run.returncode == 1 and "--model scout" in run.stderr
    assert "scout" not in hub.pull(variables=offline).stderr


@pytest.mark.parametrize("password", ["s3cret", "s3cret/s3cret@s3cret", "s3cret s3cret" * 30])
def test_no_password_in_a_url_is_shown(hub, tmp_path, password):
    with serving(lambda request: request.reply(400)) as port:
        address = f"user:{password}@127.0.0.1:{port}"
        runs = [hub.pull(variables={"HF_ENDPOINT": f"http://{address}"})]
        runs.append(hub.pull(f"http://{address}/org/name"))
        for url in f"http://{address}", f"odd://{address}", address:
            runs.append(run_cli("ping", url))
            process = hub.start(variables={"http_proxy": url})
            lines = process.stderr.readline() + process.stderr.readline()
            process.terminate()
            finish(process)
            assert "config.json" in lines and "s3cret" not in lines
            follow = "--model", TINY, "--classifier-dir", tmp_path, "--follow", url
            runs.append(run_daemon(*follow, "--check-config"))
        assert [run.stderr for run in runs if "s3cret" in run.stderr] == []
        with Daemon("--classifier-dir", tmp_path, "--follow", f"http://{address}") as replica:
            replica.wait_for_log(f"cannot follow 127.0.0.1:{port}")
            assert "s3cret" not in replica.log


def test_the_log_hides_the_password_of_any_url():
    with Daemon() as daemon:
        with socket.create_connection(("127.0.0.1", daemon.port)) as client:
            client.sendall(b"GET http://user:s3cret@localhost/x HTTP/1.0\r\n\r\n")
            daemon.wait_for_log("GET http://localhost/x 404")
        assert "s3cret" not in daemon.log


def test_a_token_cannot_add_a_header(hub):
    assert_refused(hub.pull(variables={"HF_TOKEN": "a\r\nX: b"}), "HF_TOKEN holds a character")
    assert not hub.requests


def test_a_file_that_nothing_vouches_for_is_refused(hub):
    def answer(request):
        request.begin(200, {"Connection": "close"})
        request.wfile.write(b"perhaps cut short" if request.command == "GET" else b"")

    with serving(answer) as port:
        result = hub.pull(variables={"HF_ENDPOINT": f"http://127.0.0.1:{port}"})
    assert_refused(result, "neither a checksum nor a length")


def test_a_folder_is_taken_as_it_is(hub, tmp_path):
    (tmp_path / "org/name").mkdir(parents=True)
    assert hub.pull().stdout == "org/name\n"
    assert not hub.requests


def test_a_terminal_gets_a_bar(hub):
    screen, terminal = pty.openpty()
    assert_whole(hub.pull(stderr=terminal))
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as stream:
        while chunk := stream.read(4096):
            shown += chunk
    assert b"\rmodel.safetensors [########################] 100% of 0.3 MB" in shown


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_certificates_are_checked_against_the_named_bundle(hub, tmp_path):
    hub.redirects = False
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -keyout key -out bundle"
    address = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(make.split() + address, cwd=tmp_path, check=True, capture_output=True)
    both = tmp_path / "both"
    both.write_text((tmp_path / "key").read_text() + (tmp_path / "bundle").read_text())
    with serving(hub.answer, certificate=both) as port:
        hub.endpoint = f"https://127.0.0.1:{port}"
        assert_refused(hub.pull(), "certificate")
        for name in "CURL_CA_BUNDLE", "SSL_CERT_FILE":
            assert_whole(hub.pull(variables={name: "bundle", "HF_HOME": tmp_path / name}))
