"""What `node_down` does under headroom: restarts all protected work, if a packing is found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from moorage.model import checker, homes, indexes, shares
from moorage.model.effects import MemberStarted
from moorage.model.entities import Node, Request
from moorage.model.reservations import lifted_for
from moorage.model.settings import Headroom
from moorage.scheduling.headroom.exposure import Exposure, is_protected
from moorage.scheduling.headroom.guard import Guard
from moorage.scheduling.headroom.packing import COUNT, PICKED, pack
from moorage.scheduling.headroom.remainder import Remainder, remainder_after
from moorage.scheduling.headroom.restarting import WAYS, start_on, start_ruled
from moorage.search import policy
from moorage.search.kernels.compiled import Mask
from moorage.search.kernels.layout import OPEN
from moorage.search.selector import NodeSelector

MOST_NODES_TO_TEST, WAYS_TO_KEEP_THE_REST = 200, 24
STEPS, MOST_TRIES = 10_000_000, 2000


def restart(
    selector: NodeSelector, headroom: Headroom, failed: list[Node], lost: Counter[Request]
) -> None:
    """If none is found nothing changes, and the queue restarts what it can by priority."""
    state, rest = selector.state, remainder_after(selector, headroom, failed)
    lost = Counter({
        each: min(max(lost[each], each.need()), indexes.size(each.waiting))
        for each in sorted(lost, key=lambda each: (-each.spec.priority, each.order))
        if indexes.size(each.waiting) >= each.need() > 0 and each.waiting
    })  # fmt: skip
    while lost:
        needs = {each: len(each.members) + each.need() for each in lost}
        running = {each: len(each.members) for each in lost}
        with state.trial() as trial:
            _restart_in_order(selector, headroom, lost, rest)
            # Rules or a quota may have stopped a gang halfway.
            broken = [each for each in lost if running[each] < len(each.members) < needs[each]]
            if not broken:
                return trial.keep()
        for each in broken:
            del lost[each]
    return None


def _restart_in_order(
    selector: NodeSelector, headroom: Headroom, lost: Counter[Request], rest: Remainder | None
) -> None:
    """Agents start members in the order of their events, so that is by priority if it can be."""
    state, mark = selector.state, selector.state.mark()
    _restart(selector, headroom, lost, rest)
    started = [each.member for each in state.journal[mark:] if isinstance(each, MemberStarted)]
    in_order = sorted(started, key=lambda each: -each.request.spec.priority)
    if in_order != started:
        state.rewind(mark)
        is_done = all(start_on(selector, each.request, each.node) for each in in_order)
        members = (e.member for e in state.journal[mark:] if isinstance(e, MemberStarted))
        if not is_done or any(map(checker.unmet, members)):
            state.rewind(mark)
            _restart(selector, headroom, lost, rest)


def _restart(
    selector: NodeSelector, headroom: Headroom, lost: Counter[Request], rest: Remainder | None
) -> None:
    """Nodes that fail together may be declared one by one, so leave room for the rest if it can."""
    if not (rest and _leave_room(selector, headroom, lost, rest)):
        any(_ways(selector, headroom, lost, [], is_varied=False))


def _leave_room(
    selector: NodeSelector, headroom: Headroom, lost: Counter[Request], rest: Remainder
) -> bool:
    ways = _ways(selector, headroom, lost, rest.doomed, is_varied=True)
    if len(selector.state.nodes) <= MOST_NODES_TO_TEST:
        guard = Guard(selector)
        return any(rest.holds(guard) for _ in ways)
    # To test each way would take too long here, and the tightest fit leaves the largest holes.
    before = selector.policy
    selector.set_policy(policy.terms(selector.columns, policy="pack", perfect_fit=False))
    is_done = any(ways)
    selector.set_policy(before)
    return is_done


def _ways(
    selector: NodeSelector, headroom: Headroom, lost: Counter[Request], doomed: list[Node],
    is_varied: bool,
) -> Iterator[bool]:  # fmt: skip
    """Yields with all started, in one way after another. A way is undone when the next is asked
    for. None uses the doomed nodes, and a packing leaves room for their work too."""
    state, protected = selector.state, [each for each in lost if is_protected(each.spec)]
    selector.columns.sync()
    mark, allowed = state.mark(), selector.columns.values[OPEN] > 0
    allowed[[node.slot for node in doomed]] = False
    with selector.confined_to(allowed):
        is_done = all(_by_policy(selector, each, lost[each]) for each in protected)
    if is_done:
        yield True
    state.rewind(mark)
    exposure = Exposure(selector, Headroom(headroom.scope, failures=0))  # none is left out now
    is_ruled = any(exposure.kind(each.spec).is_ruled for each in protected)
    before = {each: len(each.members) for each in protected}
    later = [exposure.kind(each.request.spec).shape for node in doomed for each in node.members]
    later = [shape for shape in later if shape >= 0]
    for way in range(WAYS_TO_KEEP_THE_REST if is_varied else WAYS if is_ruled else 1):
        exposure.measure_room()
        stuck, _ = start_ruled(selector, exposure, lost, allowed, way)
        left = {each: lost[each] + before[each] - len(each.members) for each in protected}
        if not stuck and _by_packing(selector, exposure, left, later, allowed, way):
            yield True
        state.rewind(mark)


def _by_policy(selector: NodeSelector, request: Request, count: int) -> bool:
    """Where new work would go, which heeds soft rules and spreads the load of booting."""
    state = selector.state
    for _ in range(count):
        if not shares.quota_room(state, request):
            return False
        index = request.waiting[0]
        homes.give_back_storage(state, request, index)
        with lifted_for(state, request):
            if (node := selector.find(request.spec)) is None:
                return False
            selector.start(request, node)
        if request.spec.depends_on and checker.unmet(request.members[index]):
            return False
    return True


def _by_packing(
    selector: NodeSelector, exposure: Exposure, lost: dict[Request, int], later: list[int],
    allowed: Mask, way: int,
) -> bool:  # fmt: skip
    """`later` are the shapes of work that is packed along with it, and not started."""
    state, by_shape = selector.state, dict[int, list[Request]]()
    for request, count in lost.items():
        if (shape := exposure.kind(request.spec).shape) >= 0:
            by_shape.setdefault(shape, []).extend([request] * count)
    shapes = [shape for shape, requests in by_shape.items() for _ in requests]
    if (picks := _packed(exposure, shapes + later, allowed, way)) is None:
        return False
    steps = [(by_shape[shape].pop(), node) for shape, node in picks if by_shape.get(shape)]
    # The lowest first, or the higher might take free room from those that can evict less.
    steps.sort(key=lambda step: (step[0].spec.priority, step[0].order))
    return all(
        start_on(selector, request, node)
        for request, node in steps
        if request.waiting and shares.quota_room(state, request)
    )


def _packed(
    exposure: Exposure, shapes: list[int], allowed: Mask, way: int
) -> list[tuple[int, Node]] | None:
    """A node for each. They are given to the kernel as the members of one made-up domain."""
    slots, width = exposure.room.shape
    exposure.measure_room()
    places = np.zeros_like(exposure.places)
    places[:, 0], places[0, COUNT] = np.where(allowed, 1, -1), len(shapes)
    fixed, loads = np.zeros((2, 1, slots, 1 + width), np.int64)
    tallies, picks = np.zeros((1, 4), np.int64), np.zeros((len(shapes), 3), np.int64)
    first, tries = np.zeros(1, np.int64), STEPS // (1 + way) // (slots * len(shapes) + 1)
    if not pack(
        0, np.zeros((1, 2), np.int64), 1, np.array([0, 1], np.int64), first,
        np.array([shapes], np.int64), places, exposure.demands, exposure.traits, exposure.masks,
        exposure.room, exposure.largest, fixed, loads, tallies, np.zeros_like(exposure.room),
        np.ones(slots, np.bool_), picks, way, min(max(tries, 8), MOST_TRIES),
    ):  # fmt: skip
        return None
    chosen = picks[: tallies[0, PICKED]].tolist()
    return [
        (shape, node)
        for shape, slot, copies in chosen
        for node in [exposure.nodes[slot]] * copies
        if node
    ]
