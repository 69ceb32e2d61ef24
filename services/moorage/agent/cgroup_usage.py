"""What the processes in a cgroup v2 use."""

import re
import time
from contextlib import suppress
from pathlib import Path

from moorage.agent.ports import Reading


def read_group(group: Path) -> Reading | None:
    """None if it is gone or empty: a driver need not put its work inside."""
    try:
        run = group.stat().st_ino
    except FileNotFoundError:
        return None
    if not _figure(group / "cgroup.events", "populated "):
        return None
    at, ran = time.monotonic(), _figure(group / "cpu.stat", "usage_usec ")
    # The time in which at least one of its threads waited, so several at once count as one.
    waited = _figure(group / "cpu.pressure", "some .* total=") or 0
    if (memory := _figure(group / "memory.current", "")) is not None:
        # The kernel takes back cached files that nobody reads, at no cost to the work.
        memory = max(memory - (_figure(group / "memory.stat", "inactive_file ") or 0), 0)
    return Reading(at, None if ran is None else ran / 1e6, waited / 1e6, memory, run)


def _figure(file: Path, prefix: str) -> int | None:
    """A file is missing or unreadable where its controller, or pressure accounting, is off."""
    with suppress(OSError):
        if found := re.search(rf"^{prefix}(\d+)$", file.read_text(), re.MULTILINE):
            return int(found[1])
    return None
