"""Stands in for the placer of a pool that can take no command."""

from collections.abc import Sequence

from moorage.model.changes import Change
from moorage.model.cluster_state import ClusterState
from moorage.model.wire import Command, Decision, Refusal
from moorage.placement.placer import FROM_SERVICES
from moorage.placement.rejection import Reason, rejected

DAMAGED = "the pool's stored state is damaged, and nothing was changed: see placement's log"


class RejectingPlacer:
    """Rejects every command, so that the other pools of the partition go on."""

    def __init__(self, pool: str, reason: Reason, detail: str) -> None:
        self.state = ClusterState(pool)
        self._reason, self._detail = reason, detail

    def decide(self, command: Command, now: float, refusals: Sequence[Refusal] = ()) -> Decision:
        event = rejected(self._reason, self._detail, command.id, command.origin)
        if command.kind != "invalid":
            event.event["command"] = command.kind
        changes: list[Change] = [] if command.kind in FROM_SERVICES else [event]
        return Decision(command.pool, command.ref, now, changes, by=command.by)

    def due(self) -> None:
        return None

    def tick(self, now: float, refusals: Sequence[Refusal] = ()) -> None:
        return None
