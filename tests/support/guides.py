"""Follows a page of the manual, as its reader would.

In a `console` block, each `$ ` line is a command, and the lines below it are part of what it
prints. There a line of `...` stands for any lines, and `…` for any text within a line. A command
must succeed, unless it ends with a comment such as `# exits 3`. `export` and `unset` work.

Any other block that begins with `# NAME.EXT` or `#!` and then `# NAME` is a file to save.
"""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

from moorage.cli.main import main

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
STEP = re.compile(r"^\$ (.*<<'END'\n(?:.*\n)*?END|(?:.*\\\n)*.+)\n((?:(?!\$ ).*\n)*)", re.M)
FILE = re.compile(r"#!.*\n# ([\w.-]+)$|# ([\w-]+\.\w+)$", re.M)
PATIENCE_S = 90


class Step(NamedTuple):
    line: str
    shown: str

    @property
    def status(self) -> int:
        stated = re.search(r"# .*exits (\d+)", self.line)
        return int(stated[1]) if stated else 0

    def is_shown_in(self, printed: str) -> bool:
        pattern = "".join(
            r"(?:.*\n)*?" if line.strip() == "..." else re.escape(line).replace("…", ".*") + " *\n"
            for line in self.shown.splitlines()
        )
        return bool(re.search(f"^{pattern}", printed + "\n", re.M))


class Guide:
    """The commands of `page`, to be run in `folder`, which gets its files and `examples`."""

    def __init__(self, page: str, folder: Path, **variables: str) -> None:
        self.folder = folder
        programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables = {"PATH": programs, "PYTHONUTF8": "1", **variables}
        self.steps: list[Step] = []
        (folder / "examples").symlink_to(ROOT / "examples")
        for language, text in BLOCK.findall((ROOT / page).read_text("utf-8")):
            if language == "console":
                self.steps += map(Step._make, STEP.findall(text))
            elif named := FILE.match(text):
                file = folder / (named[1] or named[2])
                file.write_text(text, "utf-8")
                file.chmod(0o700 if named[1] else 0o600)
        assert self.steps, page

    def follow(self, until: str | None = None) -> None:
        """Runs the remaining commands, or those before the next that begins with `until`."""
        assert until is None or any(step.line.startswith(until) for step in self.steps), until
        while self.steps and not (until and self.steps[0].line.startswith(until)):
            self.take_step()

    def take_step(self, patiently: bool = False) -> str:
        """Runs the next command; `patiently`, again and again until it prints what is shown."""
        step = self.steps.pop(0)
        deadline = time.monotonic() + PATIENCE_S * patiently
        while True:
            status, printed = self.run(step.line)
            if status == step.status and step.is_shown_in(printed):
                return printed
            if time.monotonic() >= deadline:
                raise AssertionError(f"$ {step.line}\n{printed}(status {status})\n\n{step.shown}")
            time.sleep(0.1)

    def run(self, line: str) -> tuple[int, str]:
        """A plain `moorage` command runs in this process, which is quicker. Bash runs the rest."""
        line = line.replace("\\\n", "").removeprefix("uv run ")
        if exported := re.fullmatch(r"export (\w+)=(.+)", line):
            status, value = self._in_bash(
                f'value={exported[2]}\nstatus=$?; printf %s "$value"; exit $status'
            )
            self.variables[exported[1]] = value
            return status, ""
        if line.startswith("unset "):
            del self.variables[line.split()[1]]
            return 0, ""
        if line.startswith("moorage ") and not re.search(r"[|<>$;&*]", re.sub("'.*?'", "", line)):
            with chdir(self.folder):
                words = shlex.split(line, comments=True)[1:]
                result = CliRunner().invoke(main, words, env=self.variables, catch_exceptions=False)
            return result.exit_code, result.output
        return self._in_bash(f"exec 2>&1; {line}")

    def _in_bash(self, script: str) -> tuple[int, str]:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", script],
            cwd=self.folder,
            env=os.environ | self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            timeout=PATIENCE_S,
        )
        return done.returncode, done.stdout
