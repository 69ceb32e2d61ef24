"""Who may use what is reserved for another: those who stand before it, and those who end in time.

All waiting requests stand in one order, so no two holders can keep each other out.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from math import inf

from moorage.model import holds
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Request
from moorage.model.evictions import claim_of, guarantors
from moorage.model.homes import has_room
from moorage.model.tables import Room

Standing = tuple[bool, int, int, float, int]


def standing(state: ClusterState, request: Request) -> Standing:
    """The lower is before: within guarantees, then by priority, then by the length of its wait.

    Under headroom a restart is before them all: its room was promised.
    Of equals, one that can only return to its own nodes is first, and one that runs is last.
    """
    seniority = _seniority(request)
    owed = guarantors(state, claim_of(state, request)) if state.tenants.guarantees else []
    # Or a tenant's small requests would overtake its large one for ever.
    for holder in map(state.requests.get, state.tables.overdue if owed else ()):
        if holder and _seniority(holder) < seniority:
            lineage = state.tenants.lineage(holder.spec.tenant)
            within = guarantors(state, claim_of(state, holder))
            owed = [each for each in owed if each not in lineage or each in within]
    is_promised = request.id in state.tables.restarts and not request.spec.evictable
    return not (is_promised and request.spec.movable), -len(owed), *seniority


def _seniority(request: Request) -> tuple[int, float, int]:
    since = request.served if request.waiting else -inf if request.pins else inf
    return -request.spec.priority, since, request.order


def urgency(state: ClusterState, request: Request) -> tuple[int, int]:
    """The part of a turn in the queue that comes before shares and age. The higher goes first."""
    owed = guarantors(state, claim_of(state, request)) if state.tenants.guarantees else ()
    return len(owed), request.spec.priority


def earliest_start(state: ClusterState, holder: Request, untimed: float = 0) -> float:
    """When its reserved room is free, if work with no `runs_for` ends at the time `untimed`."""
    rooms = state.tables.reservations.get(holder.id, {}).items()
    times = (free_at(state.nodes[node_id], room, holder, untimed) for node_id, room in rooms)
    return max([state.clock, *times])


def free_at(node: Node, room: Room, holder: Request, untimed: float) -> float:
    """The same for some room on one node. A member that is moving may leave at any moment."""
    short, time = {name: amount - node.unused(name) for name, amount in room.items()}, 0.0
    others = (seat for seat in node.members if seat.request is not holder)
    ends = [(untimed if seat.move else seat.ends or untimed, seat.charge) for seat in others]
    for end, charge in sorted(ends):
        if max(short.values(), default=0) <= 0:
            break
        time = end
        for name, amount in charge:
            if name in short:
                short[name] -= amount
    return time if max(short.values(), default=0) <= 0 else untimed


def ends_by(state: ClusterState, request: Request, time: float) -> bool:
    """Whether a member that started now would."""
    return bool(request.spec.runs_for and state.clock + request.spec.runs_for <= time)


def may_use(state: ClusterState, request: Request, holder: Request) -> bool:
    """Whether it may start in the holder's room."""
    is_before = standing(state, request) <= standing(state, holder)
    return is_before or may_backfill(state, request, holder)


def may_backfill(state: ClusterState, request: Request, holder: Request) -> bool:
    return bool(request.spec.runs_for) and ends_by(state, request, earliest_start(state, holder))


def own_holds(state: ClusterState, holder: Request) -> list[str]:
    room = state.tables.reservations.get(holder.id, ())
    return [holds.reservation_key(holder, node_id) for node_id in room]


def others_holds(
    state: ClusterState,
    request: Request,
    nodes: Container[str] | None = None,
    backfills: bool = True,
) -> tuple[list[str], list[str]]:
    """The holds, on these nodes or all, of those behind it, and those that it may backfill."""
    own, behind, backfilled = standing(state, request), list[str](), list[str]()
    for holder_id, room in state.tables.reservations.items():
        holder = state.requests.get(holder_id)
        if holder is None or holder is request:
            continue
        keys = [holds.reservation_key(holder, n) for n in room if nodes is None or n in nodes]
        if keys and own < standing(state, holder):
            behind += keys
        elif keys and backfills and may_backfill(state, request, holder):
            backfilled += keys
    return sorted(behind), sorted(backfilled)


def held_nodes_with_room(state: ClusterState, request: Request) -> set[str]:
    nodes = map(state.nodes.get, state.held_nodes)
    return {node.id for node in nodes if node and has_room(state, request, node)}


def lift_for(state: ClusterState, request: Request) -> bool:
    """For a trial of moves or evictions, which may not backfill. Returns whether any were held."""
    keys = own_holds(state, request) + others_holds(state, request, backfills=False)[0]
    for key in keys:
        state.put(state.tables.holds, key, None)
    return bool(keys)


def lifted_for(state: ClusterState, request: Request) -> AbstractContextManager[None]:
    """Delete for a while every hold that it may use."""
    if not state.tables.reservations:
        return nullcontext()
    behind, backfilled = others_holds(state, request)
    return lifted(state, own_holds(state, request) + behind + backfilled)


@contextmanager
def lifted(state: ClusterState, keys: Iterable[str]) -> Iterator[None]:
    """Delete holds for a while. If nothing changes meanwhile, it leaves no trace."""
    table, before = state.tables.holds, state.mark()
    rooms = {key: table[key] for key in keys if key in table}
    for key in rooms:
        state.put(table, key, None)
    after = state.mark()
    yield
    if state.mark() == after:
        state.rewind(before)
    else:
        for key, room in rooms.items():
            state.put(table, key, room)
