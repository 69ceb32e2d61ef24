"""What agents tell a pool of their members: what has failed, and what really runs."""

from __future__ import annotations

from collections.abc import Iterator

from moorage.model import commands
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Node
from moorage.placement.rejection import Rejection, known_node, known_request


def action_failed(state: ClusterState, request_id: str, body: commands.ActionFailed) -> None:
    about = {"id": request_id, "index": body.index, "node": body.node}
    state.emit("action_failed", **about, action=body.action, detail=body.detail)


def report(state: ClusterState, body: commands.Report) -> None:
    """Announce each difference from the state once, for as long as it lasts."""
    node = known_node(state, body.node)
    state.emit("accepted", node=node.id)
    found = sorted(_differences(state, node, body.running))
    before = state.tables.drift.get(node.id, [])
    announced = set() if body.reconciled else set(before)  # an agent may have no snapshot
    for request_id, index, kind, detail in found:
        if (request_id, index, kind) not in announced:
            about = {"node": node.id, "id": request_id, "index": index}
            if kind == "missing":
                about["generation"] = state.requests[request_id].members[index].generation
            state.emit("drift", kind=kind, **about, detail=detail)
    if (now := [each[:3] for each in found]) != before:
        state.put(state.tables.drift, node.id, now or None)


def running_member(state: ClusterState, request_id: str, index: int, generation: int) -> Member:
    """The member that an agent's report is about."""
    member = known_request(state, request_id).members.get(index)
    if member is None or member.generation != generation:
        what = f"generation {generation} of member {index} of {request_id!r}"
        raise Rejection("unknown", f"{what} is not running")
    if member.target:
        raise Rejection("refused", f"{member.name} is moving; settle move {member.move} first")
    return member


def _differences(
    state: ClusterState, node: Node, running: list[commands.Sighting]
) -> Iterator[tuple[str, int, str, str]]:
    seen = {(each.id, each.index): each.generation for each in running}
    for seat in node.members:
        if not seat.move and (seat.request.id, seat.index) not in seen:
            yield seat.request.id, seat.index, "missing", "it is placed here, but does not run"
    for (request_id, index), generation in seen.items():
        if (member := state.member(request_id, index)) is None:
            yield request_id, index, "unbooked", "it runs here, but was not placed or adopted"
        elif node not in (member.node, member.destination):
            yield request_id, index, "elsewhere", f"it is placed on {member.node.id}"
        elif generation not in (None, member.generation):
            detail = f"generation {generation} runs, but {member.generation} was placed"
            yield request_id, index, "stale", detail
