"""What a member leaves behind when it stops: storage on its node, and a copy that may still run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Request, Spec
from moorage.model.equipment import STORAGE, read_grant, write_grant
from moorage.model.facts import Volume, local_storage_of
from moorage.model.tables import Home, Room, UnconfirmedStop, member_key, member_of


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


def members_at_home_on(state: ClusterState, node_id: str) -> Iterator[tuple[Request, int]]:
    for request_id, index in sorted(map(member_of, state.homes_on.get(node_id, ()))):
        yield state.requests[request_id], index


def kept_for(state: ClusterState, request: Request, node_id: str) -> Room:
    """The storage that its pinned members keep on a node."""
    kept: Counter[str] = Counter()
    for key in state.homes_on.get(node_id, ()):
        request_id, index = member_of(key)
        if request_id == request.id and index in request.pins:
            kept.update(state.tables.homes[key].room)
    return kept


def has_room(state: ClusterState, request: Request, node: Node) -> bool:
    """Whether a member would fit now if no room were held, devices aside."""
    kept = kept_for(state, request, node.id) if request.pins else {}
    return all(n <= node.unused(name) + kept.get(name, 0) for name, n in request.spec.charge(node))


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
    wanted = spec.terms.facts.volumes if spec.terms.facts else ()
    for key, stops in state.tables.stopping.items() if wanted else ():
        for stop in stops:
            for volume in stop.volumes:
                if any(map(volume.clashes_with, wanted)):
                    there = state.nodes[stop.node].domains.get(volume.scope)
                    yield key, stop, volume, volume.storage or there or local_storage_of(stop.node)


def stop_in_the_way_on(state: ClusterState, spec: Spec, node: Node) -> str | None:
    for _, stop, volume, domain in stops_in_the_way(state, spec):
        if node.domains.get(volume.scope) == domain:
            return f"{volume.name} may still be open on {stop.node}"
    return None
