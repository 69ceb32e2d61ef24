"""The parts of the views that are about work which is stopped, or differs from the records."""

from __future__ import annotations

from collections.abc import Iterator

from moorage.model import homes, indexes
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request
from moorage.model.tables import member_of
from moorage.web import shapes


def stopped_members(state: ClusterState, request: Request) -> Iterator[shapes.StoppedMember]:
    for index in indexes.each(request.stopped):
        home = homes.home_of(state, request, index)
        node = home.node if home else None
        shown: shapes.StoppedMember = {"id": request.id, "index": index, "node": node}
        yield {**shown, "was_adopted": True} if request.was_adopted else shown


def stopped_on(state: ClusterState, node_id: str) -> list[shapes.StoppedMember]:
    return [
        {"id": request.id, "index": index, "node": node_id}
        for request, index in homes.members_at_home_on(state, node_id)
        if request.phase(index) == "stopped"
    ]


def unconfirmed_stops(state: ClusterState) -> Iterator[shapes.UnconfirmedStop]:
    for key, stops in state.tables.stopping.items():
        request_id, index = member_of(key)
        for stop in stops:
            yield {
                "id": request_id,
                "index": index,
                "node": stop.node,
                "generation": stop.generation,
                "forgotten": stop.forgotten,
                "released": stop.released,
                "tenant": stop.tenant,
            }


def drift_on(state: ClusterState, node_id: str) -> list[shapes.Drift]:
    found = state.tables.drift.get(node_id, ())
    return [{"id": request_id, "index": index, "kind": kind} for request_id, index, kind in found]


def last_failure(state: ClusterState, request_id: str) -> shapes.Failure | None:
    row = state.tables.back_offs.get(request_id)
    return {"at": row.at, "detail": row.detail} if row and row.detail else None
