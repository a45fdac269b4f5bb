"""What --for stands for. git makes the patches, and Python's email package the mails."""

import gzip
import json
import subprocess
from email.message import EmailMessage
from email.policy import SMTP
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE, TINY, clean_environment
from mock_server import run_cli
from test_allocation import Plan

FILES = {
    "net/sctp/socket.c": ["sctp_bind", "sctp_cold", "sctp_close", "probe"],
    "net/socket.c": ["sock_bind", "probe"],
    "kernel/signal.c": ["send_signal"],
    "arch/x86/kernel/signal.c": ["setup_frame"],
}
SCTP = {f"net/sctp/socket.c:{name}" for name in FILES["net/sctp/socket.c"]}
REACHED = SCTP - {"net/sctp/socket.c:sctp_cold"}
CRASH = """BUG: KASAN: use-after-free in probe+0x1/0x2 net/socket.c:30
Call Trace:
 kasan_report+0x1/0x2 mm/kasan/report.c:6
 probe+0x1/0x2 /build/kernel/net/socket.c:30
 sock_bind.cold+0x1/0x2
 do_syscall_64+0x1/0x2
"""


def definition(name):
    """Twenty lines, of which the brace is the second and the last statement the 18th."""
    body = "".join(f"\t{name}_{step} = a;\n" for step in range(16))
    return f"static int {name}(int a)\n{{\n{body}}}\n\n"


def listed(name, index, hits=1):
    lines = 20 * index + 2, 20 * index + 12
    blocks = [{"from_line": line, "to_line": line, "hit_count": hits} for line in lines]
    return {"func_name": name, "blocks": blocks}


def write_coverage(path, files):
    coverage = [{"file_path": file, "functions": list_} for file, list_ in files.items()]
    Path(path).write_text(json.dumps({"program": "a()\n", "coverage": coverage}) + "\n")


def git(*arguments):
    command = "git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments
    env = clean_environment({"GIT_CONFIG_GLOBAL": "/dev/null"})
    return subprocess.run(command, cwd="linux", env=env, capture_output=True, check=True).stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file, names in {**FILES, "Kbuild": [], "MAINTAINERS": []}.items():
        Path("linux", file).parent.mkdir(parents=True, exist_ok=True)
        Path("linux", file).write_text("".join(map(definition, names)))
    reached = {
        file: [listed(name, i) for i, name in enumerate(names) if name != "sctp_cold"]
        for file, names in FILES.items()
    }
    reached["include/linux/err.h"] = [listed("sock_bind", 0)]
    write_coverage("known", reached)
    Path("names").write_text('{"program": "a()", "functions": ["probe", "__x64_sys_bind"]}\n')


@pytest.fixture
def repository():
    git("init")
    commit()


def commit():
    git("add", "-A")
    git("commit", "-m", "Mend it")


def edit(file, old, new):
    path = Path("linux", file)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def ask(*whats, inputs=("known",), **options):
    result = run_cli("targets", *inputs, *(f"--for={what}" for what in whats), **options)
    assert result.returncode == 0, result.stderr
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    found = {f"{line['file']}:{line['function']}": line for line in lines}
    assert len(found) == len(lines)
    return found, result.stderr


@pytest.mark.parametrize(
    ("what", "expected"),
    [
        ("sock_bind", {"net/socket.c:sock_bind"}),
        (" sock_bind() ", {"net/socket.c:sock_bind"}),
        ("sock_bind.isra.0+0x1a/0x90", {"net/socket.c:sock_bind"}),
        ("probe+0x1a/0x90 net/socket.c:30", {"net/socket.c:probe"}),
        ("probe", {"net/socket.c:probe", "net/sctp/socket.c:probe"}),
        ("sctp/socket.c:probe", {"net/sctp/socket.c:probe"}),
        ("/src/net/net/socket.c:probe", {"net/socket.c:probe"}),
        ("unheard_of", {"None:unheard_of"}),
        ("./net/socket.c:25", {"net/socket.c:probe"}),
        ("net/socket.c:25:7", {"net/socket.c:probe"}),
        ("net/socket.c:5-25", {"net/socket.c:sock_bind", "net/socket.c:probe"}),
        ("net/sctp/socket.c:30", {"net/sctp/socket.c:None"}),
        ("linux/net/sctp/socket.c:30", {"net/sctp/socket.c:sctp_cold"}),
        ("net/sctp/socket.c", REACHED),
        ("linux/net/sctp/socket.c", SCTP),
        ("kernel/signal.c", {"kernel/signal.c:send_signal"}),
        ("/src/linux/arch/arm64/kernel/signal.c", {"arch/arm64/kernel/signal.c:None"}),
        ("include/linux/err.h", {"include/linux/err.h:None"}),
        ("net/sctp", REACHED),
        ("sctp/", REACHED),
        ("kernel", {"kernel/signal.c:send_signal"}),
        ("linux/net/sctp", REACHED),
        ("/src/kernel/net/*/s*.c", REACHED),
        ("arch/**.c", {"arch/x86/kernel/signal.c:setup_frame"}),
        ("*_bind", {"net/socket.c:sock_bind", "net/sctp/socket.c:sctp_bind"}),
    ],
)
def test_a_form_names_its_functions(what, expected):
    assert set(ask(what, what)[0]) == expected


@pytest.mark.parametrize("what", ["linux/net/sctp", "linux/net/*/*.c"])
def test_the_source_stands_in_for_coverage_without_files(what):
    found, _ = ask(what, inputs=["names"])
    assert set(found) == SCTP
    assert found["net/sctp/socket.c:probe"]["programs"] == 1


def test_a_namesake_is_not_taken_for_the_function():
    found, log = ask("fs/open.c:probe", "sock_bnid")
    assert [line["programs"] for line in found.values()] == [0, 0]
    assert "only in other files" in log
    assert "near spellings: sock_bind" in log


def test_a_function_with_no_hit_is_known_and_not_reached():
    write_coverage("in", {"a.c": [listed("f", 0), listed("g", 1, 0)], "b.c": [listed("f", 0, 0)]})
    found, _ = ask("a.c:25", "f", inputs=["in"])
    assert {k: v["programs"] for k, v in found.items()} == {"a.c:g": 0, "a.c:f": 1, "b.c:f": 0}
    assert json.loads(run_cli("targets", "in").stdout)["function"] == "f"


def test_a_stray_block_does_not_stretch_a_function():
    stretched = listed("last", 5)
    stretched["blocks"].append({"from_line": 1})
    write_coverage("in", {"a.c": [listed("f", 1), stretched]})
    assert set(ask("a.c:25", "a.c:60", inputs=["in"])[0]) == {"a.c:f", "a.c:None"}


@pytest.mark.parametrize(
    ("what", "known", "words"),
    [
        ("fix.patch", "absent", "fix.patch: there is no such file"),
        ("a,b", "absent", "it is not FUNCTION"),
        ("a.c:0", "absent", "with lines from 1"),
        ("names", "absent", "neither a unified diff nor a stack"),
        ("net/scpt", "known", "a near spelling: net/sctp"),
        ("net/sctp", "names", "no coverage with files"),
        ("socket.c:5", "known", "may be net/socket.c or net/sctp/socket.c"),
    ],
)
def test_a_form_that_names_nothing_says_why(what, known, words):
    result = run_cli("targets", known, "--for", what)
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


def mailed(patch, encoding, attached=False):
    mail = EmailMessage(SMTP)
    mail["Subject"] = "[PATCH] Mend it"
    if attached:
        mail.set_content("See the patch.", cte="quoted-printable")
        mail.add_attachment(patch.replace(b"\n", b"\r\n"), "text", "x-patch", cte=encoding)
    else:
        mail.set_content(patch.decode(), cte=encoding)
    return b"From a@example.com Sat Jan  2 10:00:00 2027\r\n" + mail.as_bytes()


PACKINGS = {
    "mbox": b"".join,
    "gzip": lambda series: gzip.compress(b"".join(series)),
    "utf-16": lambda series: b"".join(series).decode().replace("\n", "\r\n").encode("utf-16"),
    "mixed": lambda s: mailed(s[0], "quoted-printable") + mailed(s[1], "base64"),
    "plain last": lambda s: mailed(s[0], "quoted-printable") + mailed(s[1], "8bit"),
    "attached": lambda s: mailed(s[0], "quoted-printable", True) + mailed(s[1], "base64", True),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.usefixtures("repository")
def test_a_series_names_what_it_changes(packing):
    edit("net/sctp/socket.c", "sctp_cold_0 = a;", "sctp_cold_0 =10 + " + "a + " * 30 + "a;")
    edit("net/sctp/socket.c", "probe(int a)", "probe(long a)")
    edit("kernel/signal.c", "send_signal_9", "changed")
    Path("linux/Kbuild").write_text("f(a)\n{\n}\n")
    Path("linux/net/a.h").write_text("#define A 1\n")
    commit()
    edit("net/sctp/socket.c", "static int probe", definition("fresh") + "static int probe")
    Path("linux/net/new.c").write_text("SYSCALL_DEFINE1(new, int, a)\n{\n}\n")
    git("rm", "kernel/signal.c")
    git("mv", "net/socket.c", "net/moved.c")
    edit("net/moved.c", "probe_9", "changed")
    commit()
    series = [git("format-patch", "--stdout", "-1", name) for name in ("HEAD^", "HEAD")]
    Path("series").write_bytes(PACKINGS[packing](series))
    with open("series") as stdin:
        found, log = ask("-", stdin=stdin)
    assert {name: (line["programs"], line["removed"]) for name, line in found.items()} == {
        "net/sctp/socket.c:sctp_cold": (0, False),
        "net/sctp/socket.c:probe": (1, False),
        "net/sctp/socket.c:fresh": (0, False),
        "net/a.h:None": (0, False),
        "net/new.c:__do_sys_new": (0, False),
        "net/socket.c:probe": (1, False),
        "kernel/signal.c:send_signal": (1, True),
    }
    assert "Kbuild names no function: it is not C" in log
    assert "net/a.h names no function" in log


def test_a_plain_diff_goes_by_lines():
    Path("socket.c.orig").write_text(Path("linux/net/sctp/socket.c").read_text())
    edit("net/sctp/socket.c", "sctp_close_8", "changed")
    edit("net/sctp/socket.c", "sctp_cold_8", "changed")
    command = "diff", "-u", "--label", "old/net/sctp/socket.c", "socket.c.orig"
    done = subprocess.run([*command, "linux/net/sctp/socket.c"], capture_output=True)
    Path("patch").write_bytes(done.stdout)
    found, log = ask("patch")
    assert set(found) == {"net/sctp/socket.c:sctp_close"}
    assert "does not tell which function has line 28" in log


def test_a_system_call_is_found_under_its_wrapper():
    Path("p").write_text("--- a.c\n+++ a.c\n@@ -1,0 +2 @@ SYSCALL_DEFINE1(bind, int, a)\n+\ta;\n")
    assert ask("p", inputs=["names"])[0]["a.c:__x64_sys_bind"]["programs"] == 1


@pytest.mark.usefixtures("repository")
def test_a_patch_without_c_is_refused():
    Path("linux/Kbuild").write_text("obj-y += a.o\n")
    Path("patch").write_bytes(git("diff"))
    result = run_cli("targets", "--for", "patch")
    assert result.returncode == 1
    assert "it changes no C file" in result.stderr


@pytest.mark.parametrize("name", ["report0", "report7", "repro.report", "log3"])
def test_a_crash_folder_gives_its_stack(name):
    Path("crash").mkdir()
    Path("crash/description").write_text("KASAN: use-after-free Read in probe\n")
    Path("crash/log0").write_text("executing program 0:\na()\n")
    Path("crash", name).write_text(CRASH)
    assert list(ask("crash")[0]) == ["net/socket.c:probe", "net/socket.c:sock_bind"]


def test_the_output_does_not_replace_a_report():
    Path("report").write_text(CRASH)
    assert run_cli("targets", "--for", "report", "-o", "report", "--overwrite").returncode == 1
    assert Path("report").read_text() == CRASH


@pytest.mark.parametrize("reach", ["./net/socket.c:probe()", "/src/net/socket.c:probe+0x1a/0x90"])
def test_reach_takes_the_same_spellings(reach):
    records = []
    for file, calls in ("net/socket.c", "a"), ("net/sctp/socket.c", "bc"):
        coverage = [{"file_path": file, "functions": [{"func_name": "probe"}]}]
        for call in calls:
            records += [{"program": f"{call}({i})", "coverage": coverage} for i in range(20)]
    Path("in").write_text("".join(json.dumps(record) + "\n" for record in records))
    result = run_cli("finetune", "in", "--model", TINY, "--no-encoder", "-o", "o", "--reach", reach)
    assert result.returncode == 0, result.stderr
    assert '"Unreachable" 40, "Reachable" 20' in result.stderr


def test_targets_fail_cleanly_at_each_allocation(tmp_path):
    plan = Plan(tmp_path / "plan")
    Path("crash").mkdir()
    Path("crash/report0").write_text(CRASH)
    patch = b"--- a/net/a.c\n+++ b/net/socket.c\n@@ -5,0 +6 @@ int f(void)\n+\ta;\n"
    Path("mail").write_bytes(mailed(patch, "base64"))
    Path("linux/fs").mkdir()
    Path("linux/fs/a.c").write_text(definition("f"))
    whats = "crash", "mail", "sock_bnid", "net/socket.c:5", "linux/kernel/signal.c:5", "linux/fs"

    def attempt():
        command = BUILD / "tests/unit/failing_cli", "targets", "known"
        options = {"env": clean_environment(plan.env), "timeout": PATIENCE, "text": True}
        flags = [f"--for={what}" for what in whats]
        return subprocess.run([*command, *flags], capture_output=True, **options)

    usual = attempt()
    assert usual.returncode == 0, usual.stderr
    for first in range(plan.disarm()):
        plan.arm(first, 1)
        done = attempt()
        failed = done.returncode in (1, 2) and "memory" in done.stderr
        assert "Sanitizer" not in done.stderr, f"allocation {first}: {done.stderr}"
        assert failed or (done.returncode, done.stdout) == (0, usual.stdout), done.stderr
