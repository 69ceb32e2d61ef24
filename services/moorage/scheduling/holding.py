"""Chooses the room to hold for a request: where it would start once certain work had ended."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, product
from math import inf

import numpy as np

from moorage.model import checker, holds, homes
from moorage.model.changes import Stop
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import UNBOUNDED, Bound
from moorage.model.entities import Awaiting, Member, Node, Request, Spec
from moorage.model.nodes import NODE
from moorage.model.reservations import lift_for, may_use
from moorage.model.tables import Room
from moorage.scheduling.capacity import room_when_empty
from moorage.scheduling.pins import could_return, start_at_home, start_fewest
from moorage.search import gangs
from moorage.search.kernels.compiled import Ints
from moorage.search.kernels.layout import OPEN
from moorage.search.queries import Waive
from moorage.search.selector import NodeSelector

DEADLINES_LOOKED_AT, ENDINGS_TRIED = 4_096, 14
SPARE_NODES = 64
"""Emptied beyond those that its room alone needs, in case rules stand in the way."""
_BY_EMPTYING = Waive.RESIDENTS | Waive.MAXIMUMS | Waive.OWN_MINIMUMS

Rooms = dict[str, Room]
"""By node."""


def room_of(members: Iterable[Member]) -> Rooms:
    """What these take."""
    taken: dict[str, Counter[str]] = {}
    for member in members:
        taken.setdefault(member.node.id, Counter()).update(dict(member.charge))
    return {node_id: dict(amounts) for node_id, amounts in taken.items() if amounts}


def room_to_hold(selector: NodeSelector, request: Request) -> Rooms:
    """Nothing, if it could not start whatever ended."""
    if not request.waiting:
        return room_at_home(selector, request)
    if selector.state.deadlines and (room := soonest_known(selector, request, inf)):
        return room
    with selector.state.trial():
        lift_for(selector.state, request)
        slots, least = _nearest_to_free(selector, request)
        own = [node for _, node in _pins_to_hold_for(selector.state, request)]

        def after_emptying(more: int) -> Rooms:
            nodes = filter(None, (selector.columns.nodes[slot] for slot in slots[: least + more]))
            return _room_after(selector, request, _members_of([*own, *nodes]))

        return _first_found(after_emptying, min(len(slots) - least, SPARE_NODES))


def soonest_known(selector: NodeSelector, request: Request, before: float) -> Rooms:
    """The room that work with a `runs_for` is the first to leave for it, before some time."""
    with selector.state.trial():
        lift_for(selector.state, request)
        for leaving in islice(_hopeful_endings(selector, request, before), ENDINGS_TRIED):
            if room := _room_after(selector, request, leaving):
                return room
    return {}


def _hopeful_endings(
    selector: NodeSelector, request: Request, before: float
) -> Iterator[list[Member]]:
    """Ever more of the first members to end, whenever plain amounts say that they might do."""
    state, spec, need = selector.state, request.spec, request.need() - len(request.pins)
    copies, verdicts, _ = selector.survey(spec, _BY_EMPTYING)
    copies[verdicts < 0] = 0
    fitting, tried = int(copies.sum()), 0
    ended: dict[Node, list[Member]] = {}
    free: dict[Node, Counter[str]] = {}
    if fitting >= need:
        yield []
    for count, (end, name, index) in enumerate(state.deadlines[:DEADLINES_LOOKED_AT], 1):
        if end >= before:
            break
        node = (member := state.requests[name].members[index]).node
        ended.setdefault(node, []).append(member)
        if node not in free:
            free[node] = Counter(node.free)
        free[node].update(dict(member.charge))
        now = min((free[node][n] // each for n, each in spec.charge(node) if each), default=need)
        gained = max(now - int(copies[node.slot]), 0) * (node.open and verdicts[node.slot] >= 0)
        copies[node.slot] += gained
        fitting += gained
        # Tags and devices may keep it out for longer, so each failure doubles the step.
        if fitting >= need and (count >= 2 * tried or count == len(state.deadlines)):
            tried = count
            useful = (n for n in ended if copies[n.slot] or spec.reads or spec.counted_in)
            yield [each for node in useful for each in ended[node]]


def room_without(selector: NodeSelector, request: Request, leaving: Iterable[Member]) -> Rooms:
    """Where it would start if these had ended. Its own members and its partners stay."""
    with selector.state.trial():
        lift_for(selector.state, request)
        return _room_after(selector, request, leaving)


def _room_after(selector: NodeSelector, request: Request, leaving: Iterable[Member]) -> Rooms:
    state, running = selector.state, len(request.members)
    with state.trial():
        _end(state, request, leaving)
        start_fewest(selector, request)
        started = list(islice(request.members.values(), running, None))
    return _beyond_storage(state, request, started)


def _first_found(room_after: Callable[[int], Rooms], most: int) -> Rooms:
    """The room after the fewest steps, up to `most`. Each try costs as much as its steps."""
    low = high = 0
    while not (room := room_after(high)):
        if high >= most:
            return {}
        low, high = high + 1, min(2 * high + 1, most)
    fewest = bisect_left(range(high), True, low, key=lambda steps: bool(room_after(steps)))
    return room if fewest == high else room_after(fewest)


def _members_of(nodes: Iterable[Node]) -> list[Member]:
    return list(dict.fromkeys(seat.allocation for node in nodes for seat in node.members))


def _end(state: ClusterState, request: Request, members: Iterable[Member]) -> None:
    needed = {
        leaf.tag_count
        for rule in request.spec.minimums
        for leaf in rule.leaves()
        if isinstance(leaf, Bound) and leaf.low > leaf.own and not leaf.own
    }
    for member in members:
        if member.request is not request and needed.isdisjoint(member.request.spec.counted_in):
            state.stop(Stop(member.request.id, member.index, "released"))


def _pins_to_hold_for(state: ClusterState, request: Request) -> list[tuple[int, Node]]:
    """The index and the node of each pinned member that has no other node, and could return."""
    spec = request.spec
    return [
        (index, node)
        for index, pin in sorted(request.pins.items())
        if pin.awaiting is Awaiting.ROOM or not spec.movable
        if (node := state.nodes.get(pin.node)) and node.open and could_return(spec, node)
    ]


def room_at_home(selector: NodeSelector, request: Request) -> Rooms:
    """What its pinned members would take if all others made way, and enough could then start."""
    state, running, need = selector.state, len(request.members), request.need()
    pins = _pins_to_hold_for(state, request)
    nodes = {node.id: node for _, node in pins}
    with state.trial():
        spec = request.spec
        if running + len(pins) == need == 1 and pins and not (spec.rules or spec.equipped):
            kept = Counter(homes.kept_for(state, request, pins[0][1].id))
            room = dict(Counter(dict(spec.amounts)) - kept)
            return {pins[0][1].id: room} if room else {}
        _end(state, request, _members_of(nodes.values()))
        for key in [key for key in state.tables.holds if holds.node_of(key) in nodes]:
            state.put(state.tables.holds, key, None)
        start_at_home(selector, request, pins, len(pins))
        started = list(islice(request.members.values(), running, None))
        if len(started) < need or any(map(checker.unmet, started)):
            return {}
    return _beyond_storage(state, request, started)


def _beyond_storage(state: ClusterState, request: Request, members: list[Member]) -> Rooms:
    """What these took in a trial, less the storage that they keep on their nodes anyway."""
    rooms = room_of(members)
    for node_id, room in rooms.items() if request.pins and state.tables.homes else ():
        rooms[node_id] = dict(Counter(room) - Counter(homes.kept_for(state, request, node_id)))
    return {node_id: room for node_id, room in rooms.items() if room}


def barred_by_holders(selector: NodeSelector, request: Request) -> list[tuple[Node, str]]:
    """The domains, each as a held node and a scope, where it would keep a holder out by a rule."""
    state, spec, found = selector.state, request.spec, []
    for holder_id, rooms in state.tables.reservations.items():
        holder = state.requests.get(holder_id)
        if holder is None or holder is request:
            continue
        theirs = holder.spec
        maximums = [*_maximums_on(theirs, spec), *_maximums_on(spec, theirs)]
        if not maximums or may_use(state, request, holder):
            continue
        for rule, node in product(maximums, map(state.nodes.__getitem__, rooms)):
            tag_count, most = rule.tag_count, holder.need()
            coming = min(most, max(rule.high, 1)) * (tag_count in theirs.counted_in)
            coming += tag_count in spec.counted_in
            if tag_count.at.get(node.domains.get(rule.scope, ""), 0) + coming > rule.high:
                found.append((node, rule.scope))
    return found


def _maximums_on(spec: Spec, other: Spec) -> Iterator[Bound]:
    for rule in spec.rules:
        if isinstance(rule, Bound) and rule.high < UNBOUNDED and rule.tag_count in other.counted_in:
            yield rule


def _nearest_to_free(selector: NodeSelector, request: Request) -> tuple[Ints, int]:
    """The slots to empty, in order, and how many of them its room needs at the least.

    First are those that nobody holds, then those that take the most members, then the emptiest.
    """
    state, spec, columns = selector.state, request.spec, selector.columns
    need = max(request.need() - len(request.pins), 1)
    lawful = selector.survey(spec, _BY_EMPTYING).verdicts >= 0
    room = np.minimum(np.floor(room_when_empty(selector, spec)), need) * lawful
    room *= columns.values[OPEN]
    for rule in spec.rules:
        if isinstance(rule, Bound) and rule.own and rule.tag_count.scope == NODE:
            room = np.minimum(room, rule.high)
    is_held = np.zeros(len(room), np.bool_)
    for node_id in {node_id for each in state.tables.reservations.values() for node_id in each}:
        is_held[state.nodes[node_id].slot] = True
    for node in filter(None, map(state.nodes.get, state.held_nodes)):  # for those before it
        if any(amount + node.held.get(n, 0) > node.limits.get(n, 0) for n, amount in spec.amounts):
            room[node.slot] = 0
    for rule in gangs.own_minimums(spec):
        codes = selector.domains(rule.tag_count.scope)
        if rule.is_self_affinity and not rule.tag_count.total:
            is_node = rule.tag_count.scope == NODE
            room *= room >= need if is_node else codes == np.bincount(codes, room).argmax()
    if room.sum() < need:
        return np.zeros(0, np.int64), 0
    short = np.zeros(len(room))
    for name, amount in spec.amounts:
        row = columns.resource_row(name)
        short += np.maximum(room * amount - columns.values[row], 0) * columns.weights[row]
    slots = np.flatnonzero(room)
    slots = slots[np.lexsort((short[slots], -room[slots], is_held[slots]))]
    return slots, int(np.searchsorted(np.cumsum(room[slots]), need)) + 1
