"""Stands in for the placer of a pool whose stored rows cannot be loaded."""

from collections.abc import Sequence

from moorage.model.books import Books
from moorage.model.wire import Change, Command, Decision, Refusal

DETAIL = "the pool's stored state is damaged, and nothing was changed: see placement's log"


class DamagedPlacer:
    """Rejects every command, so that the other pools of the partition go on."""

    def __init__(self, pool: str) -> None:
        self.books = Books(pool)

    def decide(self, command: Command, now: float, refusals: Sequence[Refusal] = ()) -> Decision:
        _, pool, subject, _, _, ref, _, _, origin = command
        event: dict[str, object] = {"type": "rejected", "reason": "internal", "detail": DETAIL}
        event |= zip(("partition", "offset"), origin, strict=False)
        if subject:
            event["id"] = subject
        changes: list[Change] = [("say", event)] if origin else []  # no one awaits a planner's
        return pool, ref, now, changes

    def due(self) -> None:
        return None

    def tick(self, now: float, refusals: Sequence[Refusal] = ()) -> None:
        return None
