"""The manual's kcat lines, run as written."""

import json
import os
import re
import subprocess
from pathlib import Path

from tests.stack import require

MANUAL = (Path(__file__).parents[2] / "docs/messages.md").read_text("utf-8")


def test_kcat_places_a_request_and_reads_its_event(shared_stack):
    require("kcat", "kcat")
    section = MANUAL.partition("## With kcat")[2]
    script, shown = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    printed = subprocess.check_output(
        ["bash", "-ec", script], env=os.environ | shared_stack.environment, timeout=90
    )
    event = json.loads(printed)
    assert event == json.loads(shown) | {"at": event["at"]}
