"""Lets a request into the reserved room that it may use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from moorage.model import holds
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request
from moorage.model.tables import Room
from moorage_schemas.limits import MAX_PRIORITY


def lift_for(state: ClusterState, request: Request) -> dict[str, Room]:
    """Delete the holds of its own reservation and of those of lower priority, and return them."""
    table, requests, priority = state.tables.reservations, state.requests, request.spec.priority
    if state.lowest_reserved is None:
        priorities = (requests[each].spec.priority for each in table if each in requests)
        state.lowest_reserved = min(priorities, default=MAX_PRIORITY)
    lifted: dict[str, Room] = {}
    if priority <= state.lowest_reserved and request.id not in table:
        return lifted
    for holder_id, by_node in table.items():
        holder = requests.get(holder_id)
        if holder and (holder is request or holder.spec.priority < priority):
            for node_id in by_node:
                key = holds.reservation_key(holder, node_id)
                if room := state.tables.holds.get(key):
                    lifted[key] = room
                    state.put(state.tables.holds, key, None)
    return lifted


@contextmanager
def lifted_for(state: ClusterState, request: Request) -> Iterator[None]:
    """The same for a while. If nothing changes meanwhile, it leaves no trace."""
    before = state.mark()
    lifted, after = lift_for(state, request), state.mark()
    yield
    if state.mark() == after:
        state.rewind(before)
    else:
        for key, room in lifted.items():
            state.put(state.tables.holds, key, room)
