"""Tells for how long reports have waited in their topic, even if the broker's clock is wrong."""

from math import inf

BACKLOG_SECONDS = 30.0
"""A shorter wait makes no difference to a forecast."""
SPAN_SECONDS, STEADY_SECONDS = 10.0, 2.0


class Backlog:
    """Records seem ever younger while a backlog is read. An age that holds steady is no wait, but
    the difference between two clocks."""

    def __init__(self) -> None:
        self._stamp, self._age = -inf, inf
        self._usual_age = 0.0

    def waited(self, stamp: float, now: float) -> float:
        """Of the next record, which the broker stamped at that time. 0 if it is fresh."""
        age = now - stamp
        if abs(stamp - self._stamp) >= SPAN_SECONDS:
            if abs(age - self._age) < STEADY_SECONDS:
                self._usual_age = age
            self._stamp, self._age = stamp, age
        waited = age - self._usual_age
        return waited if waited > BACKLOG_SECONDS else 0.0
