"""The command line itself, and `syzencoder ping`."""

import re
import socket
import subprocess

import pytest
from harness import BUILD, PATIENCE, clean_environment
from mock_server import run_cli, serving


def test_every_command_has_help_that_fits_a_terminal():
    overview = run_cli("--help").stdout
    names = re.findall(r"^  ([a-z-]+) ", overview, re.MULTILINE)
    assert {"pull", "ping"} <= set(names)
    for name in names:
        result = run_cli(name, "--help")
        assert result.returncode == 0
        assert result.stdout.startswith(f"Usage: syzencoder {name} ")
        assert max(map(len, (overview + result.stdout).splitlines())) <= 80


def test_version():
    assert re.fullmatch(r"syzencoder \d+\.\d+\.\d+\n", run_cli("--version").stdout)


def test_lost_output_is_a_failure():
    with open("/dev/full", "w") as full:
        result = run_cli("--version", stdout=full)
    assert result.returncode == 1
    assert "No space left" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Usage:"),
        (["push"], "'push' is not a command"),
        (["ping", "unix:a", "--colour"], "unknown flag --colour"),
        (["ping", "unix:a", "--wait", "soon"], "--wait: expected a number"),
        (["ping", "unix:a", "b"], "unexpected argument 'b'"),
        (["ping", "unix:"], "expected HOST:PORT"),
        (["ping", "127.0.0.1:65536"], "expected HOST:PORT"),
        (["ping", ""], "expected HOST:PORT"),
    ],
)
def test_misuse_exits_with_2(arguments, words, tmp_path):
    result = run_cli(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["syzencoder", "finetune", "in", "-o", "out", "--reach", "a", "--reach", "b"],
        ["syzencoder", "submit", "name", "in", "--reach=a", "--reach=b"],
        ["syzencoder", "embed", "in", "-o", "a", "--output", "b"],
        ["syzencoderd", "--check-config", "--cache-mb", "1", "--cache-mb", "2"],
    ],
)
def test_a_flag_that_takes_one_value_comes_once(words, tmp_path):
    result = subprocess.run(
        [BUILD / words[0], *words[1:]],
        cwd=tmp_path,
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode != 0 and "is given twice" in result.stderr


def ping(*arguments, **options):
    return run_cli("ping", *arguments, "--timeout", str(PATIENCE), **options)


def ready(request):
    request.reply(200 if request.path == "/readyz" else 404, body=b"{}")


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1:{}", "0.0.0.0:{}", "*:{}", ":{}"]
    + [f"http://127.0.0.1:{{}}{path}" for path in ("", "/", "/readyz")],
)
def test_ping_takes_each_form_of_address(address):
    with serving(ready) as port:
        result = ping(address.format(port))
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_ping_finds_a_unix_socket_through_the_daemons_variable(tmp_path):
    with serving(ready, path=tmp_path / "socket"):
        result = ping(variables={"SYZENCODER_LISTEN": f"unix:{tmp_path}/socket"})
    assert result.returncode == 0


def test_ping_ignores_a_proxy():
    with serving(lambda request: request.reply(502)) as proxy, serving(ready) as port:
        variables = {"http_proxy": f"http://127.0.0.1:{proxy}"}
        assert ping(f"127.0.0.1:{port}", variables=variables).returncode == 0


def test_ping_waits_only_when_asked():
    statuses = [503, 503, 503, 200]
    with serving(lambda request: request.reply(statuses.pop(0))) as port:
        result = ping(f"127.0.0.1:{port}")
        assert (result.returncode, len(statuses)) == (1, 3)
        assert "HTTP 503" in result.stderr
        assert ping(f"127.0.0.1:{port}", "--wait", str(PATIENCE)).returncode == 0


@pytest.mark.parametrize("listening", [False, True])
def test_ping_gives_up_on_a_closed_or_silent_port(listening):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        result = run_cli("ping", address, "--wait", "0.2", "--timeout", "0.1")
    assert result.returncode == 1
    assert f"no daemon is ready at {address}" in result.stderr
