"""Finds the fewest evictable members of lower priority whose end lets a request start."""

from __future__ import annotations

from itertools import combinations

from moorage.migration.algorithms.ejection_chains import ChainSearch
from moorage.migration.algorithms.trials import mask_of
from moorage.migration.goals.make_room import RoomFor, regions
from moorage.model.changes import Stop
from moorage.model.entities import Member, Node, Request
from moorage.search.kernels.compiled import Mask
from moorage.search.queries import Waive
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

NODES_LOOKED_AT = 200
EXACT_WORK = 30_000


class Evictions(Sandbox):
    """A sandbox in which those who may be made to leave are the ones that may be evicted."""

    def __init__(self, selector: NodeSelector, request: Request) -> None:
        super().__init__(selector)
        self.request = request
        self.targets[:] = False
        """Nobody is moved."""

    def movable(self, member: Member) -> bool:
        return self.request.spec.may_evict(member.request.spec) and self.settled(member)

    def effort(self, member: Member) -> float:
        """The same for all, but for a trace that spares the higher priorities."""
        return 1 + member.request.spec.priority * 1e-12

    def evict(self, members: list[Member]) -> None:
        self.work += len(members)
        for member in members:
            self.state.stop(Stop(member.request.id, member.index, "released"))

    def lets_in(self, members: list[Member]) -> bool:
        mark = self.mark()
        self.evict(members)
        started = RoomFor(self, self.request).seat()
        self.rewind(mark)
        return started


def victims(box: Evictions) -> list[Member]:
    spec = box.request.spec
    if lone := _one_of_the_lowest(box):
        return lone
    eligible = [
        member
        for other in box.state.evictable
        if spec.may_evict(other)
        for request in other.requests.values()
        for member in request.members.values()
        if box.movable(member)
    ]
    box.work += len(eligible) // 50
    eligible.sort(key=lambda member: (member.request.spec.priority, -member.generation))
    if not eligible:
        return []
    hosts = mask_of(box, (member.node for member in eligible))
    ways = [_by_node(box, allowed, hosts) for allowed in regions(box, box.request)]
    found = min((way for way in ways if way), key=len, default=None)
    if found is None and len(eligible) <= 1000 and box.lets_in(eligible):
        found = eligible
    if not found:
        return []
    for member in sorted(found, key=lambda member: -member.request.spec.priority):
        if (
            len(found) > 1
            and box.work < 10 * EXACT_WORK
            and box.lets_in(fewer := [m for m in found if m is not member])
        ):
            found = fewer
    return _fewer(box, eligible, found) if len(found) > 1 else found


def _one_of_the_lowest(box: Evictions) -> list[Member] | None:
    """The usual answer, which none could better, found without listing all that is evictable."""
    request = box.request
    if request.need() > 1:
        return None
    lowest = min((spec.priority for spec in box.state.evictable if spec.requests), default=None)
    (anywhere,) = regions(box, request)
    for _, ejections in ChainSearch(box).options(request.spec, anywhere, Waive.OWN_MINIMUMS)[:1]:
        leaving = [ejection.member for ejection in ejections]
        if [each.request.spec.priority for each in leaving] == [lowest] and box.lets_in(leaving):
            return leaving
    return None


def _by_node(box: Evictions, allowed: Mask, hosts: Mask) -> list[Member] | None:
    """Seat the members one at a time, each where it costs the fewest."""
    request, mark, chosen = box.request, box.mark(), []
    waived, chooser = Waive.OWN_MINIMUMS, ChainSearch(box)
    wide = bool(request.spec.rules or request.spec.counted_in)
    for _ in range(request.need()):
        if (node := box.selector.find(request.spec, waived, allowed)) is None:
            among = allowed if wide and not (allowed & hosts).any() else allowed & hosts
            most = NODES_LOOKED_AT // request.need() + 5
            if options := chooser.options(request.spec, among, waived, most=most):
                leaving = [ejection.member for ejection in options[0][1]]
                box.evict(leaving)
                chosen += leaving
                node = box.selector.find(request.spec, waived, allowed)
        if node is None:
            break
        box.selector.start(request, node)
    box.rewind(mark)
    return chosen if chosen and box.lets_in(chosen) else None


def _fewer(box: Evictions, eligible: list[Member], found: list[Member]) -> list[Member]:
    """Try every smaller set, as far as the budget goes. One member needs room on one node only."""
    request = box.request
    apart = request.need() == 1 and all(
        t.scope == "node" for t in request.spec.counted_in + request.spec.reads
    )
    groups: dict[Node | None, list[Member]] = {
        member.node if apart else None: [] for member in found
    }
    for member in eligible:
        groups.setdefault(member.node if apart else None, []).append(member)
    stop_at = box.work + EXACT_WORK
    for size in range(1, len(found)):
        for members in groups.values():
            tried = set()
            for chosen in combinations(members, size):
                box.work += 1
                if box.work > stop_at:
                    return found
                alike = tuple(
                    sorted((m.node.slot, m.request.spec.text, m.grant or "") for m in chosen)
                )
                if alike not in tried and box.lets_in(list(chosen)):
                    return list(chosen)
                tried.add(alike)
    return found
