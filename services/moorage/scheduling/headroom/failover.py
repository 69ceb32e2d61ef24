"""What `node_down` does under headroom: restarts all protected work, if a packing is found."""

from __future__ import annotations

from collections import Counter

import numpy as np

from moorage.model import checker, homes, indexes, shares
from moorage.model.effects import MemberStarted
from moorage.model.entities import Node, Request
from moorage.model.reservations import lifted_for
from moorage.model.settings import Headroom
from moorage.scheduling.headroom.exposure import Exposure, is_protected
from moorage.scheduling.headroom.packing import COUNT, PICKED, pack
from moorage.scheduling.headroom.restarting import start_on, start_ruled
from moorage.search.selector import NodeSelector

WAYS = 48
"""Of placing the ruled members. The promise was made with one of the first few."""
STEPS, MOST_TRIES = 10_000_000, 2000


def restart(selector: NodeSelector, headroom: Headroom, lost: Counter[Request]) -> None:
    """If none is found nothing changes, and the queue restarts what it can by priority."""
    state = selector.state
    lost = Counter({
        each: min(max(lost[each], each.need()), indexes.size(each.waiting))
        for each in sorted(lost, key=lambda each: (-each.spec.priority, each.order))
        if indexes.size(each.waiting) >= each.need() > 0 and each.waiting
    })  # fmt: skip
    while lost:
        needs = {each: len(each.members) + each.need() for each in lost}
        running = {each: len(each.members) for each in lost}
        with state.trial() as trial:
            _restart_in_order(selector, headroom, lost)
            # Rules or a quota may have stopped a gang halfway.
            broken = [each for each in lost if running[each] < len(each.members) < needs[each]]
            if not broken:
                return trial.keep()
        for each in broken:
            del lost[each]
    return None


def _restart_in_order(selector: NodeSelector, headroom: Headroom, lost: Counter[Request]) -> None:
    """Agents start members in the order of their events, so that is by priority if it can be."""
    state, mark = selector.state, selector.state.mark()
    _restart(selector, headroom, lost)
    started = [each.member for each in state.journal[mark:] if isinstance(each, MemberStarted)]
    in_order = sorted(started, key=lambda each: -each.request.spec.priority)
    if in_order != started:
        state.rewind(mark)
        is_done = all(start_on(selector, each.request, each.node) for each in in_order)
        members = (e.member for e in state.journal[mark:] if isinstance(e, MemberStarted))
        if not is_done or any(map(checker.unmet, members)):
            state.rewind(mark)
            _restart(selector, headroom, lost)


def _restart(selector: NodeSelector, headroom: Headroom, lost: Counter[Request]) -> None:
    protected = [each for each in lost if is_protected(each.spec)]
    with selector.state.trial() as trial:
        if all(_by_policy(selector, each, lost[each]) for each in protected):
            return trial.keep()
    exposure = Exposure(selector, Headroom(headroom.scope, failures=0))  # none is left out now
    is_ruled = any(exposure.kind(each.spec).is_ruled for each in protected)
    before = {each: len(each.members) for each in protected}
    for way in range(WAYS if is_ruled else 1):
        exposure.measure_room()
        with selector.state.trial() as trial:
            stuck, _ = start_ruled(selector, exposure, lost, exposure.is_open, way)
            left = {each: lost[each] + before[each] - len(each.members) for each in protected}
            if not stuck and _by_packing(selector, exposure, left, STEPS // (1 + way)):
                return trial.keep()
    return None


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
    selector: NodeSelector, exposure: Exposure, lost: dict[Request, int], effort: int
) -> bool:
    state, by_shape = selector.state, dict[int, list[Request]]()
    for request, count in lost.items():
        if (shape := exposure.kind(request.spec).shape) >= 0:
            by_shape.setdefault(shape, []).extend([request] * count)
    shapes = [shape for shape, requests in by_shape.items() for _ in requests]
    if (picks := _packed(exposure, shapes, effort)) is None:
        return False
    steps = [(by_shape[shape].pop(), node) for shape, node in picks]
    # The lowest first, or the higher might take free room from those that can evict less.
    steps.sort(key=lambda step: (step[0].spec.priority, step[0].order))
    return all(
        start_on(selector, request, node)
        for request, node in steps
        if request.waiting and shares.quota_room(state, request)
    )


def _packed(exposure: Exposure, shapes: list[int], effort: int) -> list[tuple[int, Node]] | None:
    """A node for each. They are given to the kernel as the members of one made-up domain."""
    slots, width = exposure.room.shape
    exposure.measure_room()
    places = np.zeros_like(exposure.places)
    places[:, 0], places[0, COUNT] = np.where(exposure.is_open, 1, -1), len(shapes)
    fixed, loads = np.zeros((2, 1, slots, 1 + width), np.int64)
    tallies, picks = np.zeros((1, 4), np.int64), np.zeros((len(shapes), 3), np.int64)
    first, tries = np.zeros(1, np.int64), effort // (slots * len(shapes) + 1)
    if not pack(
        0, np.zeros((1, 2), np.int64), 1, np.array([0, 1], np.int64), first,
        np.array([shapes], np.int64), places, exposure.demands, exposure.traits, exposure.masks,
        exposure.room, exposure.largest, fixed, loads, tallies, np.zeros_like(exposure.room),
        np.ones(slots, np.bool_), picks, min(max(tries, 8), MOST_TRIES),
    ):  # fmt: skip
        return None
    chosen = picks[: tallies[0, PICKED]].tolist()
    return [
        (shape, node)
        for shape, slot, copies in chosen
        for node in [exposure.nodes[slot]] * copies
        if node
    ]
