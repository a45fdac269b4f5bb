"""The PostgreSQL examples in docs/search.md, as they stand, on a server of the test's own."""

# mypy: allow-untyped-decorators
import csv
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE, ROOT, clean_environment

PAGE = (ROOT / "docs/search.md").read_text()
LOAD, SEARCH = re.findall(r"^```bash\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
PACKAGES = "postgresql", "pgvector"


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, timeout=PATIENCE)


def find_postgres(folder: Path) -> Path:
    """The system's programs if they have pgvector, and else conda-forge's."""
    if shutil.which("pg_config"):
        programs, shared = map(Path, output_of("pg_config", "--bindir", "--sharedir").splitlines())
        if (shared / "extension/vector.control").exists() and (programs / "initdb").exists():
            return programs
    if not shutil.which("micromamba"):
        pytest.skip("needs PostgreSQL with pgvector, or micromamba to fetch them")
    create = "create", "--yes", "--override-channels", "--channel=conda-forge"
    command = ["micromamba", *create, f"--prefix={folder}", *PACKAGES]
    fetched = subprocess.run(command, capture_output=True, text=True, timeout=5 * PATIENCE)
    if fetched.returncode:
        pytest.skip(f"micromamba cannot fetch PostgreSQL with pgvector: {fetched.stderr[-300:]}")
    return folder / "bin"


@pytest.fixture
def server() -> Iterator[dict[str, str]]:
    """Gives the variables that lead to it. It listens only on a socket in its own folder."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses root
    with tempfile.TemporaryDirectory() as folder:
        programs = find_postgres(Path(folder, "installed"))
        if user:
            shutil.chown(folder, user)

        def control(*arguments: str) -> None:
            command = [str(programs / "pg_ctl"), "--silent", "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=user, env={}, check=True, timeout=PATIENCE)

        control("init", "--options=--username=test --auth=trust --encoding=UTF8 --no-sync")
        control("start", "--log=log", f"--options=-h '' -k {folder} -F")
        try:
            path = f"{BUILD}:{programs}:{os.environ['PATH']}"
            yield {"PATH": path, "PGHOST": folder, "PGUSER": "test", "PGDATABASE": "postgres"}
        finally:
            control("stop", "--mode=immediate")


def test_it_finds_what_similar_finds(server: dict[str, str], tmp_path: Path) -> None:
    ours = {name: value for name, value in clean_environment().items() if name[:2] != "PG"}

    def run(script: str) -> str:
        command = "bash", "-euc", script
        return subprocess.check_output(
            command, cwd=tmp_path, env=ours | server, text=True, timeout=PATIENCE
        )

    corpus = ROOT / "data/examples/corpus.jsonl"
    (tmp_path / "workdir").mkdir()
    (tmp_path / "repro.syz").write_text(json.loads(corpus.read_text().splitlines()[7])["program"])
    run(f"head -n 100 '{corpus}' | syzencoder cluster - --keep workdir/corpus.db")
    run(LOAD)
    run(f"syzencoder cluster '{corpus}' --keep workdir/corpus.db --overwrite")
    run(LOAD)

    similar = run("syzencoder similar repro.syz vectors.jsonl --top 5")
    expected = [json.loads(line) for line in similar.splitlines()]
    # Without the index the answer is exact. With it, the nearest at least must be right.
    exact = list(csv.DictReader(run(f"PGOPTIONS='-c enable_indexscan=off' {SEARCH}").splitlines()))
    assert [(row["source"], row["id"], float(row["similarity"])) for row in exact] == [
        (line["source"], line["id"], pytest.approx(line["similarity"], abs=1e-5))
        for line in expected
    ]
    indexed = f"PGOPTIONS='-c enable_seqscan=off' {SEARCH}"
    assert next(csv.DictReader(run(indexed).splitlines())) == exact[0]
    assert "Index Scan using nearest" in run(indexed.replace("SELECT", "EXPLAIN SELECT"))
