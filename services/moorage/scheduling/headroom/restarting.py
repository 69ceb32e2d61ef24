"""Starts lost members with the real search, evicting what must give way.

`node_down` runs this, and `reserve.py` rehearses it for the members that are ruled.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from random import Random

import numpy as np

from moorage.model import checker, homes, shares
from moorage.model.entities import Member, Node, Request
from moorage.model.reservations import lifted_for
from moorage.model.tag_count import TagCount
from moorage.scheduling.capacity import plainly_fits
from moorage.scheduling.headroom.exposure import Exposure, gives_way
from moorage.scheduling.stopping import stop_members
from moorage.search import coscheduling, gangs
from moorage.search.kernels.compiled import Mask
from moorage.search.queries import Waive
from moorage.search.selector import NodeSelector

FIRST_FIT, BEST_FIT = 0, 1
"""Ways to choose a node. Any higher number is the seed of a random choice."""
WAYS = 48
"""As many as `node_down` tries."""
NODES_TRIED = 16


def start_on(selector: NodeSelector, request: Request, node: Node) -> bool:
    """Start one waiting member there, with as few evictions as that takes."""
    state, spec = selector.state, request.spec
    if plainly_fits(state, spec, node):
        selector.start(request, node)
        return True
    only = np.zeros(len(selector.columns.nodes), np.bool_)
    only[node.slot] = True

    def start_without(victims: list[Member], is_real: bool) -> bool:
        with state.trial() as trial:
            stop_members(state, victims, "evicted")
            homes.give_back_storage(state, request, request.waiting[0])
            with lifted_for(state, request):
                if is_possible := bool(selector.find(spec, 0, only)):
                    selector.start(request, node)
            if is_possible and is_real:
                trial.keep()
        return is_possible

    if start_without([], is_real=True):
        return True
    victims = sorted(
        (
            each
            for each in node.members
            if not each.move and each.request.spec.priority < spec.priority
            if gives_way(state, each.request.spec)
        ),
        key=_worth,
    )
    if not (victims and start_without(victims, is_real=False)):
        return False
    for spared in victims[::-1]:
        fewer = [each for each in victims if each is not spared]
        if start_without(fewer, is_real=False):
            victims = fewer
    return start_without(victims, is_real=True)


def start_ruled(
    selector: NodeSelector, exposure: Exposure, lost: Counter[Request], allowed: Mask, way: int
) -> tuple[list[Request], list[Request]]:
    """Start the ruled ones among the lost, the largest first.

    Returns those that found no room, and those that their rules or quotas bar from every node.
    """
    goals = {request: len(request.members) + count for request, count in lost.items()}
    ruled = [each for each in lost if exposure.kind(each.spec).is_ruled]
    ruled.sort(key=lambda each: (bool(each.spec.minimums), -exposure.size(each.spec), each.order))
    random = Random(way) if way > BEST_FIT else None

    def partners(tag_count: TagCount) -> Iterator[Request]:
        return (each for each in lost if each.waiting and tag_count in each.spec.counted_in)

    def is_owed(request: Request) -> bool:
        return bool(request.waiting) and len(request.members) < goals[request]

    def start_near(request: Request, node: Node | None) -> bool:
        """With its gang or its partners, in that node's domain or else anywhere."""
        scope, most = request.spec.depends_on[0].scope, goals[request] - len(request.members)
        near = selector.beside(node, scope, allowed) if node else allowed
        with lifted_for(selector.state, request), selector.confined_to(near):
            return bool(
                gangs.start_members(selector, request, request.need(), most, 0)
                or coscheduling.start_with_partners(selector, request, partners)
            )

    def evict_near(request: Request, node: Node) -> bool:
        """All that it is owed, in that node's domain."""
        near = selector.beside(node, request.spec.depends_on[0].scope, allowed)
        with selector.state.trial() as trial:
            running = len(request.members)
            while is_owed(request) and _has_quota(selector, request):
                nodes = _choices(selector, exposure, request, near, way, random)
                if not any(start_on(selector, request, each) for each in nodes):
                    return False
            if any(map(checker.unmet, islice(request.members.values(), running, None))):
                return False
            trial.keep()
        return True

    for request in ruled:
        while is_owed(request) and _has_quota(selector, request):
            nodes = partial(_choices, selector, exposure, request, allowed, way, random)
            if request.spec.depends_on:
                has_started = any(start_near(request, each) for each in (*nodes(), None)) or any(
                    evict_near(request, each) for each in nodes()
                )
            else:
                has_started = any(start_on(selector, request, each) for each in nodes())
            if not has_started:
                break
    left = [each for each in ruled if is_owed(each)]
    barred = [each for each in left if _is_barred(selector, each, allowed)]
    return [each for each in left if each not in barred], barred


def _choices(
    selector: NodeSelector, exposure: Exposure, request: Request, allowed: Mask, way: int,
    random: Random | None,
) -> Iterator[Node]:  # fmt: skip
    """Those with room, and then those that evictions might make room on."""
    state, spec, nodes = selector.state, request.spec, exposure.nodes
    if way == FIRST_FIT:  # in a large pool one of the last will do, which saves a scan
        last = (node for node in exposure.last_nodes if allowed[node.slot])
        yield from (node for node in last if plainly_fits(state, spec, node))
    with lifted_for(state, request):
        copies, verdicts, _ = selector.survey(spec, Waive.MINIMUMS)
    slots = np.flatnonzero(allowed & (copies > 0) & (verdicts >= 0))[::-1]
    if way == BEST_FIT:
        slots = slots[np.argsort(copies[slots], kind="stable")]
    crowded = slots[:0]
    if state.evictable:
        crowded = np.flatnonzero(allowed & exposure.could_evict_for(spec))[::-1]
        crowded = crowded[np.argsort(verdicts[crowded] < 0, kind="stable")]
    if random:  # an eviction may leave the free room to a member that can evict nothing
        either = np.union1d(slots, crowded)
        slots = either[random.sample(range(len(either)), min(len(either), NODES_TRIED))]
    yield from filter(None, map(nodes.__getitem__, slots[:NODES_TRIED]))
    yield from filter(None, map(nodes.__getitem__, crowded[: 4 * NODES_TRIED]))


def _is_barred(selector: NodeSelector, request: Request, allowed: Mask) -> bool:
    """More room would not help it. With affinity that is not known: its partner may lack room."""
    if not _has_quota(selector, request):
        return True
    is_lawful = selector.survey(request.spec).verdicts[allowed] >= 0
    return bool(allowed.any() and not is_lawful.any() and not request.spec.minimums)


def _has_quota(selector: NodeSelector, request: Request) -> bool:
    return not selector.state.tables.tenants or shares.quota_room(selector.state, request) > 0


def _worth(member: Member) -> tuple[int, bool, bool, int]:
    """The lowest is the first to be evicted."""
    spec = member.request.spec
    return spec.priority, spec.min_count > 1, not spec.movable, -member.generation
