"""Stands in for the placer of a pool that can take no command."""

from collections.abc import Sequence

from moorage.model.books import Books
from moorage.model.wire import Change, Command, Decision, Refusal

DAMAGED = "the pool's stored state is damaged, and nothing was changed: see placement's log"


class RejectingPlacer:
    """Rejects every command, so that the other pools of the partition go on."""

    def __init__(self, pool: str, reason: str, detail: str) -> None:
        self.books = Books(pool)
        self._event = {"type": "rejected", "reason": reason, "detail": detail}

    def decide(self, command: Command, now: float, refusals: Sequence[Refusal] = ()) -> Decision:
        kind, pool, subject, _, _, ref, _, _, origin = command
        names = ("line",) if len(origin) == 1 else ("partition", "offset")
        event: dict[str, object] = {**self._event, **dict(zip(names, origin, strict=False))}
        if subject:
            event["id"] = subject
        changes: list[Change] = [] if kind in ("plan", "solved") else [("say", event)]
        return pool, ref, now, changes

    def due(self) -> None:
        return None

    def tick(self, now: float, refusals: Sequence[Refusal] = ()) -> None:
        return None
