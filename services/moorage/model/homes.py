"""What a member leaves behind when it stops: storage on its node, and a copy that may still run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Request, Spec
from moorage.model.equipment import STORAGE, read_grant, write_grant
from moorage.model.facts import SHARED, Volume
from moorage.model.tables import Home, Room, UnconfirmedStop, member_key


def home_at(node: Node, spec: Spec, grant: str | None) -> Home:
    """It keeps its `disk`, on the node and on devices. A device that it had to itself stays so."""
    claims = read_grant(grant).by_claim.values()
    kept = [given for claim in claims for given in claim if given["resources"].get(STORAGE)]
    stored = [given | {"resources": {STORAGE: given["resources"][STORAGE]}} for given in kept]
    room = {name: amount for name, amount in spec.amounts if name == STORAGE}
    room |= dict(read_grant(write_grant([], stored)).charge)
    return Home(node.id, spec.tenant, room, write_grant([], kept))


def home_of(state: ClusterState, request: Request, index: int) -> Home | None:
    homes = state.tables.homes
    return homes.get(member_key(request.id, index)) if homes else None


def last_node(state: ClusterState, request: Request, index: int) -> str | None:
    """Where a member runs, or last ran if that is known."""
    if member := request.members.get(index):
        return member.node.id
    last = home_of(state, request, index) or request.pins.get(index)
    return last.node if last else None


def nodes_of(state: ClusterState, request: Request) -> list[Node]:
    """The last node of each member. Of one that has been removed, nothing is known."""
    last = {last_node(state, request, index) for index in range(request.spec.count)}
    return [state.nodes.get(each) or Node(each, {"slot": 0}) for each in sorted(filter(None, last))]


def members_at_home_on(state: ClusterState, node_id: str) -> Iterator[tuple[Request, int]]:
    for request_id, own in sorted(state.homes_on.get(node_id, {}).items()):
        yield from ((state.requests[request_id], index) for index in sorted(own))


def kept_for(state: ClusterState, request: Request, node_id: str) -> Room:
    """The storage that its pinned members keep on a node."""
    kept: Counter[str] = Counter()
    for room in _kept_by_pinned(state, request, node_id):
        kept.update(room)
    return kept


def has_room(state: ClusterState, request: Request, node: Node) -> bool:
    """Whether a member would fit now if no room were held, devices aside."""
    kept = next(_kept_by_pinned(state, request, node.id), {}) if request.pins else {}
    return all(n <= node.unused(name) + kept.get(name, 0) for name, n in request.spec.charge(node))


def _kept_by_pinned(state: ClusterState, request: Request, node_id: str) -> Iterator[Room]:
    own = state.homes_on.get(node_id, {}).get(request.id, {})
    few, many = (own, request.pins) if len(own) < len(request.pins) else (request.pins, own)
    return (own[index].room for index in few if index in many)


def give_back_storage(state: ClusterState, request: Request, index: int) -> Home | None:
    """Just before the member starts, which is charged for it anew."""
    if home := home_of(state, request, index):
        state.put(state.tables.homes, member_key(request.id, index), None)
    return home


def abandon_storage(state: ClusterState, request: Request, index: int) -> None:
    if (home := home_of(state, request, index)) and home.room:
        state.put(
            state.tables.homes, member_key(request.id, index), replace(home, room={}, grant=None)
        )


def with_own_disks(grant: str | None, home: Home | None) -> str | None:
    """A fresh grant, but with the devices that hold the member's data."""
    if not (home and home.grant):
        return grant
    fresh = read_grant(grant)
    by_claim = sorted((fresh.by_claim | read_grant(home.grant).by_claim).items())
    return write_grant(fresh.cores, [given for _, claim in by_claim for given in claim])


def stops_in_the_way(
    state: ClusterState, spec: Spec
) -> Iterator[tuple[str, UnconfirmedStop, Volume, str]]:
    """For each copy that may still have one of these volumes open: its `member_key`, its stop,
    the volume, and the domain of the volume's scope in which that counts."""
    for wanted in spec.terms.facts.volumes if spec.terms.facts else ():
        for key in sorted(state.stopping_with.get(wanted.name, ())):
            for stop in state.tables.stopping[key]:
                for volume in filter(wanted.clashes_with, stop.volumes):
                    there = state.nodes[stop.node].domains.get(volume.scope, SHARED)
                    yield key, stop, volume, there


def stop_in_the_way_on(state: ClusterState, spec: Spec, node: Node) -> str | None:
    for _, stop, volume, domain in stops_in_the_way(state, spec):
        if node.domains.get(volume.scope) == domain:
            return f"{volume.name} may still be open on {stop.node}"
    return None
