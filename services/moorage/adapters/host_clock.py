"""This host's clocks."""

import time
from functools import cache
from pathlib import Path

from moorage.messaging.clock import Reading

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# Each counts through a suspend: the first on Linux, the second on macOS.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class HostClock:
    def uptime(self) -> float:
        return time.clock_gettime(_UPTIME)

    def read(self, *other_walls: float) -> Reading:
        return Reading(_boot(), self.uptime(), (time.time(), *other_walls))


@cache
def _boot() -> str:
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else ""
