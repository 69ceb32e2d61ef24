"""How a command is refused, and the look-ups that refuse it."""

from typing import Literal

from moorage.model.changes import Emit
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Request, Spec
from moorage.model.equipment import Amounts, amount_in_words
from moorage.model.plain_json import Json
from moorage.model.teams import TEAM_PARTITION
from moorage.model.terms import too_much_to_announce
from moorage.model.wire import Command, Origin
from moorage_schemas import limits

MOST_OVERFILLED = 100 * limits.MAX_AMOUNT
"""A fact from a host has no other bound, and what a node has free must fit in 64 bits."""

Reason = Literal[
    "invalid", "conflict", "unknown", "no_room", "refused", "forbidden", "expired", "internal"
]


class Rejection(Exception):
    """The command is refused, and all that it did is undone."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


def rejected(
    reason: Reason, detail: str, subject: str = "", origin: Origin = (), **more: object
) -> Emit:
    """The event that tells of it."""
    event: Json = {"type": "rejected", "reason": reason, "detail": detail, **more}
    if origin and origin[0] < 0:
        origin = TEAM_PARTITION, origin[1]
    event |= zip(("line",) if len(origin) == 1 else ("partition", "offset"), origin, strict=False)
    if subject:
        event["id"] = subject
    return Emit(event)


def name_command(state: ClusterState, command: Command) -> None:
    """In its answer, since `accepted` and `rejected` do not say by themselves what happened."""
    for change in state.changes:
        if type(change) is Emit and change.event["type"] in ("accepted", "rejected"):
            if command.kind not in ("plan", "solved", "invalid"):  # which no user sends
                change.event["command"] = command.kind
            return


def known_request(state: ClusterState, request_id: str) -> Request:
    if (request := state.requests.get(request_id)) is None:
        raise Rejection("unknown", f"the pool has no request {request_id!r}")
    return request


def known_node(state: ClusterState, node_id: str) -> Node:
    if (node := state.nodes.get(node_id)) is None:
        raise Rejection("unknown", f"the pool has no node {node_id!r}")
    return node


def require_bounded_events(request: Request, spec: Spec, meta: str | None) -> None:
    """One that was admitted over the limit may still change, if it does not grow."""
    before = request.spec.terms.announced_bytes(request.id, request.meta)
    after = spec.terms.announced_bytes(request.id, meta)
    if after > before:
        require_bounded(after)


def require_bounded(size_bytes: int) -> None:
    if size_bytes > limits.MAX_ANNOUNCED_BYTES:
        raise Rejection("refused", too_much_to_announce(size_bytes))


def require_in_range(node: Node, charge: Amounts) -> None:
    for name, amount in charge:
        if amount - node.free.get(name, 0) > MOST_OVERFILLED:
            most = amount_in_words(name, MOST_OVERFILLED)
            raise Rejection("refused", f"it would overfill {node.id} by more than {most}")
