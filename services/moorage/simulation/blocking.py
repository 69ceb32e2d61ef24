"""Which requests of a replay could not start at once, and how long each waited."""

from __future__ import annotations

from dataclasses import dataclass

from moorage.model.wire import Command


@dataclass(slots=True)
class Blocked:
    body: str
    arrived: float
    since: float
    """When its present wait began."""
    seconds: float = 0.0
    delay: float | None = None
    """How late it first started."""
    departure: Command | None = None
    """The release that came before it had started."""
    placed: bool = False
    was_running: bool = False
    """Whether it is adopted work that had to be placed anew."""


class Blocking:
    def __init__(self) -> None:
        self.all: list[Blocked] = []
        self.present: dict[str, Blocked] = {}
        """Those that are still in the pool."""
        self.waiting: dict[str, Blocked] = {}

    def block(self, request_id: str, body: str, arriving: bool, now: float) -> Blocked:
        if (blocked := self.present.get(request_id)) is None:
            # Work that was lost or evicted had started on time.
            blocked = Blocked(body, now, now, delay=None if arriving else 0.0)
            self.present[request_id] = blocked
            self.all.append(blocked)
        blocked.since, blocked.placed = now, False
        self.waiting[request_id] = blocked
        return blocked

    def start(self, request_id: str, now: float) -> tuple[float, Command] | None:
        """Its release and the new time for it, if that was put off."""
        blocked = self._end_wait(request_id, now)
        blocked.placed = True
        if blocked.delay is None:
            blocked.delay = now - blocked.arrived
            if release := blocked.departure:
                return (release.at or 0.0) + blocked.delay, release
        return None

    def forget(self, request_id: str, now: float) -> None:
        if request_id in self.waiting:
            self._end_wait(request_id, now)
        self.present.pop(request_id, None)

    def close(self, now: float) -> dict[str, list[float]]:
        """Ends every wait. By body, how long each request waited."""
        for request_id in list(self.waiting):
            self._end_wait(request_id, now)
        seconds: dict[str, list[float]] = {}
        for blocked in self.all:
            seconds.setdefault(blocked.body, []).append(blocked.seconds)
        return seconds

    def _end_wait(self, request_id: str, now: float) -> Blocked:
        blocked = self.waiting.pop(request_id)
        blocked.seconds += now - blocked.since
        return blocked
