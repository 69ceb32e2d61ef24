"""The pools' time, which counts the seconds that pass whatever a host's clock is set to.

It starts as Unix time. A worker that takes over goes on from the anchor that the last one left.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import orjson

ANCHOR_SECONDS = 60.0
"""How often the anchor is renewed, so that it knows of a clock that was set meanwhile."""
LEAST_LEAD_SECONDS = 1.0


class Reading(NamedTuple):
    """Every clock that a worker can see, at one instant."""

    boot: str
    """Names this run of the host's kernel. Empty if it is not known."""
    uptime: float
    walls: tuple[float, ...]
    """Unix time by the host, and then by any server that all the workers share."""


def elapsed(then: Reading, now: Reading) -> float:
    if now.boot and now.boot == then.boot and now.uptime >= then.uptime:
        return now.uptime - then.uptime
    # Too little only delays a timer, and too much fires them all.
    spans = (late - early for early, late in zip(then.walls, now.walls, strict=False))
    return min((span for span in spans if span >= 0), default=0.0)


class Clock:
    def __init__(self, anchor: bytes | None, reading: Reading, uptime: Callable[[], float]) -> None:
        self._uptime = uptime
        self.leads: dict[str, float] = {}
        """By how much a pool is ahead, if it was stored or restored with a later time than ours."""
        time = reading.walls[-1]
        with suppress(TypeError, ValueError, LookupError, AttributeError):  # as if there were none
            fields = orjson.loads(anchor or b"")
            time = fields["time"] + elapsed(Reading(*fields["reading"]), reading)
            self.leads = {pool: float(lead) for pool, lead in fields["leads"].items()}
        self._at_boot = time - reading.uptime
        self._anchored = -float("inf")

    def now(self) -> float:
        return self._at_boot + self._uptime()

    def take_in(self, pool: str, stored_time: float) -> None:
        """Have a pool go on from its stored time, rather than stand still until ours is there."""
        if (lead := stored_time - self.now()) > self.leads.get(pool, 0) + LEAST_LEAD_SECONDS:
            self.leads[pool], self._anchored = lead, -float("inf")

    @property
    def needs_anchor(self) -> bool:
        return self._uptime() - self._anchored >= ANCHOR_SECONDS

    def anchor(self, reading: Reading) -> bytes:
        self._anchored, time = reading.uptime, self._at_boot + reading.uptime
        return orjson.dumps({"time": time, "reading": [*reading], "leads": self.leads})
