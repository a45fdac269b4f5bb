"""What `make install` puts in place: units, configuration, manual pages and completion."""

import os
import re
import subprocess
from pathlib import Path

from harness import BUILD, ROOT, clean_environment

SHIPPED_CONFIG = ROOT / "conf/syzencoderd.conf"


def run(*command: str | Path) -> str:
    """Gives the output of a command that must succeed with no complaint."""
    env = clean_environment({"LC_ALL": "C.UTF-8", "MANWIDTH": "2000", "MAKEFLAGS": ""})
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


def make(target: str, prefix: Path) -> None:
    run("make", "--silent", "-C", BUILD, target, f"prefix={prefix}", f"sysconfdir={prefix}/etc")


def files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if not path.is_dir()]


def help_of(program: str, *command: str) -> str:
    return run(BUILD / program, *command, "--help")


def flags_in(text: str) -> list[str]:
    flags = re.findall(r"^ +(?:-., )?(--[a-z-]+)(?: [^ ]+)?(?:  |$)", text, re.MULTILINE)
    assert "--help" in flags
    return flags


def commands() -> list[str]:
    names = re.findall(r"^  ([a-z-]+) ", help_of("syzencoder"), re.MULTILINE)
    assert "ping" in names
    return names


def words(text: str) -> str:
    return " ".join(text.split())


def manual(page: str) -> str:
    return words(run("man", "--warnings", "--local-file", BUILD / page))


def complete(program: str, *typed: str) -> list[str]:
    script = """
        source "$0"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _syzencoder "$1" "${@: -1}" "${@: -2:1}"
        echo "${COMPREPLY[@]}"
    """
    return run("bash", "-c", script, ROOT / "conf/completion.bash", BUILD / program, *typed).split()


def test_the_shipped_configuration_is_the_printed_one() -> None:
    printed = run(BUILD / "syzencoderd", "--print-config")
    assert SHIPPED_CONFIG.read_text() == printed, "run syzencoderd --print-config into it again"


def test_everything_has_the_programs_version() -> None:
    _, version = run(BUILD / "syzencoder", "--version").split()
    for file, pattern in {
        "CHANGELOG.md": r"^## (\d.*)",
        "clients/python/pyproject.toml": r'^version = "(.*)"',
        "debian/changelog": r"^syzencoder \((.*)\)",
    }.items():
        assert re.findall(pattern, (ROOT / file).read_text(), re.MULTILINE)[0] == version, file


def test_uninstall_removes_what_install_added(tmp_path: Path) -> None:
    make("install", tmp_path)
    assert (tmp_path / "etc/syzencoderd.conf").read_text() == SHIPPED_CONFIG.read_text()
    assert (tmp_path / "share/bash-completion/completions/syzencoderd").is_file()
    assert len(files_under(tmp_path / "share/man")) == 3
    for page in "README.md", "docs/tutorial.md", "docs/page.png", "docs/internals/formats.md":
        assert (tmp_path / "share/doc/syzencoder" / page).read_bytes() == (ROOT / page).read_bytes()
    for model in "mini", "scout":
        found = run(tmp_path / "bin/syzencoder", "pull", model)
        assert found == f"{tmp_path}/share/syzencoder/{model}\n"
    make("uninstall", tmp_path)
    assert files_under(tmp_path) == []


def test_an_edited_configuration_is_kept(tmp_path: Path) -> None:
    config = tmp_path / "etc/syzencoderd.conf"
    make("install", tmp_path)
    config.write_text("threads = 1\n")
    make("install", tmp_path)
    make("uninstall", tmp_path)
    assert config.read_text() == "threads = 1\n"


def test_systemd_accepts_the_units_and_finds_them_safe(tmp_path: Path) -> None:
    make("install", tmp_path)
    units = tmp_path / "lib/systemd/system"
    service = units / "syzencoderd.service"
    assert f"ExecStart={tmp_path}/bin/syzencoderd\n" in service.read_text()
    assert os.access(tmp_path / "bin/syzencoderd", os.X_OK)
    run("env", f"MANPATH={tmp_path}/share/man", "systemd-analyze", "verify", *units.iterdir())

    report = run("systemd-analyze", "security", "--offline=true", service)
    (exposure,) = re.findall(r"Overall exposure level for \S+ ([\d.]+)", report)
    assert float(exposure) < 2.5


def test_the_unit_overrides_no_setting() -> None:
    unit = (ROOT / "systemd/syzencoderd.service").read_text()
    assert not re.search(r"^(ExecStart=.* |Environment.*SYZENCODER_)", unit, re.MULTILINE)


def test_the_manual_says_all_that_the_help_says() -> None:
    _, _, flags = help_of("syzencoderd").partition("\n\nModel:")
    pages = {"syzencoderd.8": [flags], "syzencoder.1": []}
    pages["syzencoder.1"] += [help_of("syzencoder", name) for name in commands()]
    for page, texts in pages.items():
        rendered = manual(page)
        for text in texts:
            assert "--help" in text
            assert (
                words(re.sub(r"^Usage:|(?<=\n\n)([A-Z][A-Za-z ]*):$", r"\1", text, flags=re.M))
                in rendered
            )


def test_the_manual_has_every_key_with_its_default_and_meaning() -> None:
    rendered = manual("syzencoderd.conf.5")
    keys = re.findall(r"\n\n((?:# .*\n)+)#(.*)", SHIPPED_CONFIG.read_text())
    assert len(keys) == SHIPPED_CONFIG.read_text().count(" =")
    for meaning, key in keys:
        assert words(key + re.sub(r"(?m)^#", "", meaning)) in rendered


def test_completion_offers_every_command_and_flag() -> None:
    assert complete("syzencoderd", "-") == flags_in(help_of("syzencoderd"))
    assert complete("syzencoder", "") == commands()
    assert complete("syzencoder", "--v") == ["--version"]
    for name in commands():
        assert complete("syzencoder", name, "-") == flags_in(help_of("syzencoder", name))


def test_completion_offers_choices_and_leaves_the_rest_to_file_names() -> None:
    assert complete("syzencoderd", "--precision", "") == ["f32", "int8", "bf16"]
    assert complete("syzencoderd", "--precision", "=", "i") == ["int8"]
    assert complete("syzencoder", "ping", "--log-level", "") == [
        "error",
        "warning",
        "info",
        "debug",
    ]
    assert complete("syzencoderd", "--model", "") == []
    assert complete("syzencoder", "pull", "") == []
