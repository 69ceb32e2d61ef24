"""How a command is refused, and the look-ups that refuse it."""

from typing import Literal

from moorage.model.changes import Emit
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Request
from moorage.model.plain_json import Json
from moorage.model.wire import Origin

Reason = Literal["invalid", "conflict", "unknown", "no_room", "refused", "expired", "internal"]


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
    event |= zip(("line",) if len(origin) == 1 else ("partition", "offset"), origin, strict=False)
    if subject:
        event["id"] = subject
    return Emit(event)


def known_request(state: ClusterState, request_id: str) -> Request:
    if (request := state.requests.get(request_id)) is None:
        raise Rejection("unknown", f"no request {request_id!r} is running or waiting")
    return request


def known_node(state: ClusterState, node_id: str) -> Node:
    if (node := state.nodes.get(node_id)) is None:
        raise Rejection("unknown", f"the pool has no node {node_id!r}")
    return node
