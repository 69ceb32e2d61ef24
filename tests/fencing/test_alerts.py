"""The alert rules that ship for Prometheus."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from moorage import observe

RULES = Path(__file__).parents[2] / "examples/alerts.yml"


def test_every_metric_that_they_name_exists():
    known = re.findall(r"# TYPE (\w+)", observe.metrics_text().decode())
    assert set(re.findall(r"moorage_\w+", RULES.read_text())) <= set(known)


@pytest.mark.live
def test_promtool_accepts_them_and_they_fire_when_they_should():
    if not shutil.which("promtool"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the package prometheus")
    cases = Path(__file__).with_name("alerts_test.yml")
    for words in ["check", "rules", RULES], ["test", "rules", cases]:
        done = subprocess.run(["promtool", *words], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
