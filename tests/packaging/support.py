"""What the packaging tests share."""

import json
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    """The command's standard output. It must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, (
        f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    )
    return done.stdout


def run_example(moorage, folder, **options):
    """The events of the README's example, run in `folder` by the program `moorage`."""
    shutil.copy(ROOT / "examples/first.jsonl", folder)
    output = run(moorage, "run", "first.jsonl", cwd=folder, **options)
    return [json.loads(line) for line in output.splitlines()]
