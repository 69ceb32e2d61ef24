"""What a fresh interpreter shows: who imports whom, and that string hashes decide nothing."""

import os
import subprocess
import sys
from pathlib import Path


def python(*arguments, **environment):
    return subprocess.check_output(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        text=True,
    )


def test_validation_imports_nothing_from_the_search():
    loaded = python("-c", "import sys, moorage.validation.service; print(*sys.modules)").split()
    assert "moorage.model.checker" in loaded
    assert not [name for name in loaded if name.startswith(("moorage.search", "moorage.placement"))]


def test_a_seed_gives_the_same_events_in_any_process():
    def digests(hash_seed):
        report = python("-m", "tests.faults", "3", PYTHONHASHSEED=hash_seed)
        return [line for line in report.splitlines() if "digest" in line]

    assert digests("1") == digests("2") != []
