"""A running manager as an input."""

import base64
import json
import os
import pty
import shutil
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from harness import TINY, wait_until
from learning import Learner
from mock_manager import MAIN_PAGE, NOT_READY, PLAIN, Manager, key_of, small_manager
from mock_server import PATIENCE, Handler, finish, run_cli, serving, start_cli
from saved import lines_of, read_corpus, refusal

MODEL = "--model", TINY
REACHED = {
    "do_open": 4,
    "net/socket.c:check": 2,
    "fs/open.c:check": 1,
    "fd_get": 1,
    "sock_close": 1,
}
COVERAGE_ROUTES = [(True, "/coverprogs"), (False, "/cover"), (False, "/rawcover")]


@pytest.fixture(params=[True, False], ids=["with coverprogs", "without"])
def manager(request: pytest.FixtureRequest) -> Manager:
    return small_manager(has_export=request.param)


@pytest.fixture
def address(manager: Manager) -> Iterator[str]:
    with manager.running() as running:
        yield running


def counts(output: str) -> dict[str, int]:
    return {line["function"]: line["programs"] for line in map(json.loads, output.splitlines())}


def cut_off(declares_size: bool) -> Callable[[Handler, bytes], None]:
    def answer(request: Handler, body: bytes) -> None:
        request.begin(200, {"Content-Length": len(body)} if declares_size else {})
        request.wfile.write(body[:-3])
        request.close_connection = True

    return answer


def test_a_command_without_coverage_reads_only_the_database(
    manager: Manager, address: str, tmp_path: Path
) -> None:
    (tmp_path / "corpus.db").write_bytes(manager.database())
    for command in "tokenize", "embed":
        from_file = lines_of(command, tmp_path / "corpus.db", *MODEL)
        assert lines_of(command, address, *MODEL) == [x | {"source": address} for x in from_file]
    assert manager.routes == ["/corpus.db"] * 2


def test_functions_are_counted_with_their_files(manager: Manager, address: str) -> None:
    result = run_cli("targets", address)
    assert (result.returncode, counts(result.stdout)) == (0, REACHED), result.stderr
    assert "warning" not in result.stderr
    assert ("/rawcover" in manager.routes) != manager.has_export
    assert manager.routes.count("/cover") == (not manager.has_export)


def test_blocks_and_ids_are_those_of_the_database_and_export(
    manager: Manager, address: str, tmp_path: Path
) -> None:
    """The three plain opens are one cluster, and only one of them reaches line 12."""
    kept = tmp_path / "kept.db"
    kept.write_bytes(b"")
    options = "--threshold=-1", "--keep", kept, "--overwrite", "--format=json"
    lines = lines_of("cluster", address, *options, *MODEL)
    assert {line["id"] for line in lines} == set(map(key_of, manager.corpus))
    assert "open(0x1)\n" in read_corpus(kept)[1]
    assert len(read_corpus(kept)[1]) < len(manager.corpus)


def test_a_line_that_nothing_reached_is_a_target(address: str) -> None:
    (line,) = lines_of("targets", address, "--for", "net/socket.c:90")
    assert (line["function"], line["programs"]) == ("never_reached", 0)


def test_submit_labels_by_its_coverage(address: str, tmp_path: Path) -> None:
    with Learner(tmp_path) as daemon:
        flags = "--server", daemon.url, "--admin-key-file", tmp_path / "admin.key"
        (counted,) = lines_of("submit", "new", address, "--reach=net/socket.c:check", *flags)
    assert (counted["accepted"], counted["positives"]) == (7, 2)


def test_an_untriaged_program_is_left_out_only_where_coverage_is_needed(
    manager: Manager, address: str
) -> None:
    manager.corpus = {"sync()\n": None} | manager.corpus
    result = run_cli("targets", address)
    assert (result.returncode, counts(result.stdout)) == (0, REACHED)
    assert "no coverage for 1 of its 8 programs, which are left out" in result.stderr
    assert len(lines_of("cluster", address, "--format=json", *MODEL)) == 8


def test_a_manager_without_coverage_serves_where_that_is_optional(
    manager: Manager, address: str
) -> None:
    manager.refusal = "coverage is not enabled"
    assert manager.refusal in refusal("targets", address)
    assert len(lines_of("cluster", address, "--format=json", *MODEL)) == len(manager.corpus)


def test_what_the_export_lacks_is_asked_for_singly() -> None:
    """A large corpus is exported without its disk images, and a proxy may drop the last lines."""
    manager = small_manager()
    manager.corpus['mount(&(0x7f0000000000)="$eJwDAAAAAAE=")\n'] = manager.corpus["socket(0x2)\n"]

    def spoil(request: Handler, body: bytes) -> None:
        lines = body.replace(b"$eJwDAAAAAAE=", b"<<IMAGE>>").splitlines(keepends=True)
        request.reply(200, PLAIN, b"".join(lines[:-2]))

    manager.overrides["/coverprogs"] = spoil
    with manager.running() as address:
        assert counts(run_cli("targets", address).stdout) == REACHED | {"net/socket.c:check": 3}
        assert manager.routes.count("/rawcover") == 3
        lines = lines_of("cluster", address, "--format=json", *MODEL)
    assert sorted(line["id"] for line in lines) == sorted(map(key_of, manager.corpus))


def test_programs_are_asked_for_several_at_once() -> None:
    manager, together = small_manager(has_export=False), threading.Barrier(2, timeout=PATIENCE)
    del manager.corpus["getpid()\n"]

    def in_pairs(request: Handler, body: bytes) -> None:
        together.wait()
        request.reply(200, PLAIN, body)

    manager.overrides["/rawcover"] = in_pairs
    with manager.running() as address:
        assert counts(run_cli("targets", address).stdout) == REACHED


def test_pcs_without_a_frame_are_reported() -> None:
    manager = small_manager(has_export=False)
    manager.corpus["getpid()\n"] = [0x1234]
    with manager.running() as address:
        assert "names no function for 1 of the 12 PCs" in run_cli("targets", address).stderr


@pytest.mark.parametrize("prefix", ["", "/fuzzers/net"])
def test_an_address_may_be_copied_from_any_page(prefix: str) -> None:
    with small_manager(prefix=prefix).running() as address:
        pages = "/", "/#log", "?x=/1", "/cover?call=open#f", "/corpus/", "/corpus.db", "/crash?id=1"
        lines = lines_of("tokenize", *(address + page for page in pages), *MODEL)
    assert [line["source"] for line in lines] == [address] * 7 * len(pages)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_checks_the_certificate(tmp_path: Path) -> None:
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=proxy -keyout key -out bundle"
    name = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(make.split() + name, cwd=tmp_path, check=True, capture_output=True)
    both = tmp_path / "both"
    both.write_text((tmp_path / "key").read_text() + (tmp_path / "bundle").read_text())
    with serving(small_manager().answer, certificate=both) as port:
        address, trusted = f"https://127.0.0.1:{port}", {"SSL_CERT_FILE": tmp_path / "bundle"}
        assert "certificate" in refusal("targets", address)
        assert counts(run_cli("targets", address, variables=trusted).stdout) == REACHED


def test_a_password_is_sent_and_never_shown(tmp_path: Path) -> None:
    manager, out = small_manager(), tmp_path / "out.jsonl"
    with manager.running() as address:

        def run(password: str, status: int) -> str:
            secret = address.replace("//", f"//me:{password}@")
            result = run_cli("embed", secret, "-o", out, "--overwrite", *MODEL)
            assert result.returncode == status, result.stderr
            assert "ecret" not in result.stderr + "".join(f.read_text() for f in tmp_path.iterdir())
            return str(result.stderr)

        run("s%2Fecret", 0)
        sent = manager.requests[0].headers["Authorization"]
        assert base64.b64decode(sent.removeprefix("Basic ")) == b"me:s/ecret"
        for password in "1/secret", "1@secret", "1#secret", "1?secret":
            assert "%2F" in run(password, 1)
        assert len(manager.requests) == 1
        run("a secret ", 1)
        manager.overrides["/corpus.db"] = lambda request, _: request.reply(401)
        assert "USER:PASSWORD@" in run("secret", 1)


def test_a_manager_that_is_starting_says_so(manager: Manager, address: str) -> None:
    manager.refusal = NOT_READY
    assert NOT_READY in refusal("targets", address)
    assert NOT_READY in refusal("cluster", address, *MODEL)


def test_an_absent_manager_is_named() -> None:
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        assert f"{address}: no manager answers" in refusal("targets", address)
    assert "no host" in refusal("targets", "http://")


@pytest.mark.parametrize(
    ("status", "headers", "body", "words"),
    [
        (200, {}, MAIN_PAGE, "no syz-manager"),
        (200, {}, b"", "no syz-manager"),
        (200, {}, b"open(0x0)\n", "no syz-manager"),
        (404, {}, b"", "no syz-manager"),
        (302, {"Location": "/login"}, b"", "redirects to"),
        (502, {"Content-Type": "text/html"}, MAIN_PAGE, "HTTP 502"),
    ],
)
def test_another_server_is_refused(
    status: int, headers: dict[str, str], body: bytes, words: str
) -> None:
    with serving(lambda request: request.reply(status, headers, body)) as port:
        assert words in refusal("tokenize", f"http://127.0.0.1:{port}", *MODEL)


@pytest.mark.parametrize(("has_export", "route"), [(True, "/corpus.db"), *COVERAGE_ROUTES])
@pytest.mark.parametrize("declares_size", [True, False])
def test_a_reply_that_is_cut_off_fails(has_export: bool, route: str, declares_size: bool) -> None:
    manager = small_manager(has_export=has_export, overrides={route: cut_off(declares_size)})
    with manager.running() as address:
        message = refusal("targets", address).splitlines()[-1]
    assert f"{route} was cut off" in message if declares_size else route in message


@pytest.mark.parametrize(("has_export", "route"), COVERAGE_ROUTES)
@pytest.mark.parametrize("line", [b"{}\n", b'{"pc": "\n', b"failed to generate coverage\n"])
def test_a_report_with_a_bad_line_fails(has_export: bool, route: str, line: bytes) -> None:
    manager = small_manager(has_export=has_export)
    manager.overrides[route] = lambda request, body: request.reply(200, PLAIN, body + line)
    with manager.running() as address:
        assert route in refusal("targets", address)


@pytest.mark.parametrize(("has_export", "route"), [(True, "/corpus.db"), *COVERAGE_ROUTES])
def test_ctrl_c_ends_the_wait(has_export: bool, route: str) -> None:
    manager, released = small_manager(has_export=has_export), threading.Event()
    manager.overrides[route] = lambda *_: released.wait()
    with manager.running() as address:
        process = start_cli("cluster", address, *MODEL)
        try:
            wait_until(lambda: route in manager.routes)
            process.send_signal(signal.SIGINT)
            result = finish(process)
        finally:
            released.set()
    assert (result.returncode, result.stdout) == (-signal.SIGINT, "")


def test_a_terminal_shows_what_is_waited_for() -> None:
    manager, seen = small_manager(), threading.Event()
    ours, theirs = pty.openpty()

    def once_seen(request: Handler, body: bytes) -> None:
        seen.wait(PATIENCE)
        request.reply(200, PLAIN, body)

    manager.overrides["/coverprogs"] = once_seen
    with manager.running() as address, open(ours, "rb", buffering=0) as terminal:
        process = start_cli("targets", address, stderr=theirs)
        os.close(theirs)
        shown = b""
        while f"{address}: waiting for /coverprogs".encode() not in shown:
            shown += terminal.read(4096)
        seen.set()
        assert counts(finish(process).stdout) == REACHED


def test_saved_vectors_follow_the_corpus(tmp_path: Path) -> None:
    manager, out = small_manager(), tmp_path / "v.jsonl"

    def embed(address: str, *flags: str, status: int = 0) -> list[str]:
        lines_of("embed", address, "-o", out, *flags, *MODEL, status=status)
        return [json.loads(line)["id"] for line in out.read_text().splitlines()]

    with manager.running() as address:
        first = embed(address)
        del manager.corpus["open(0x0)\n"]
        manager.corpus["sync()\n"] = None
        grown = [*first, key_of("sync()\n")]
        assert embed(address + "/stats") == grown

        manager.overrides["/corpus.db"] = cut_off(declares_size=False)
        assert embed(address, "--update", status=1) == grown
        assert embed(address, "--overwrite", status=1) == grown
        manager.overrides.clear()
        assert embed(address, "--update") == list(map(key_of, manager.corpus))

        lines_of("cluster", out, "--threshold=1", "--keep", tmp_path / "kept.db", "--format=json")
    assert "sync()\n" in read_corpus(tmp_path / "kept.db")[1]
    assert set(manager.routes) == {"/corpus.db"}
