"""What runs where, and that the package, the README and CI say the same of it."""

import re
import subprocess
import sys
import tomllib

import pytest

from tests.packaging.support import ROOT

# Libraries choose their code by the platform as they load, so only the command line is misled.
ELSEWHERE = """
import sys, types
sys.modules["fcntl"] = None
from moorage.cli import main, platforms
platforms.sys = types.SimpleNamespace(platform=sys.argv.pop(1))
main.main(prog_name="moorage")
"""


def moorage_on(platform, *arguments, cwd):
    command = [sys.executable, "-c", ELSEWHERE, platform, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("platform", "command"),
    [
        *(("win32", each) for each in ("serve", "service all", "agent", "doctor", "recover")),
        *(("win32", each) for each in ("export --data a.db", "restore a.jsonl --data a.db")),
        ("darwin", "agent"),
    ],
)
def test_a_command_that_cannot_run_there_says_so(platform, command, tmp_path):
    done = moorage_on(platform, *command.split(), cwd=tmp_path)
    (sentence,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert f"`moorage {command.split()[0]}`" in sentence
    assert "Linux" in sentence


def test_a_file_of_commands_runs_without_file_locks(tmp_path):
    done = moorage_on("win32", "run", ROOT / "examples" / "first.jsonl", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert '"placed"' in done.stdout


def test_the_pythons_that_are_declared_are_those_that_ci_spans():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    oldest, past = map(
        int, re.fullmatch(r">=3\.(\d+),<3\.(\d+)", project["requires-python"]).groups()
    )
    listed = re.findall(r"Python :: 3\.(\d+)", "\n".join(project["classifiers"]))
    assert [*map(int, listed)] == [*range(oldest, past)]
    assert f"Python 3.{oldest} to 3.{past - 1}" in (ROOT / "README.md").read_text()
    assert f"oldest=3.{oldest} newest=3.{past - 1}" in (ROOT / ".ci" / "run").read_text()
