"""Chooses the victims whose eviction lets a request start, at the least `Harm`.

A greedy search finds a set at the lowest priority that has one, sparing gangs where it can. A
bounded exhaustive search then looks for a better.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection
from functools import cache

from moorage.migration.algorithms.ejection_chains import ChainSearch
from moorage.migration.algorithms.evictions import Evictions, breaks, preference, with_the_rest
from moorage.migration.algorithms.trials import mask_of
from moorage.migration.goals.make_room import regions
from moorage.model import homes
from moorage.model.entities import Member, Node, Request, Spec
from moorage.model.nodes import NODE
from moorage.model.tenants import against
from moorage.scheduling.pins import could_return, overdrafts, ready_pins, start_member
from moorage.search.kernels.compiled import Mask
from moorage.search.kernels.layout import OPEN
from moorage.search.queries import Waive

NODES_LOOKED_AT = 200
GANGS_TRIED = 8
"""Each as the only one to be broken."""
MOST_AT_ONCE = 1_000
"""So many victims may be tried together where no greedy choice works."""
EXACT_WORK, PRUNING_WORK = 10_000, 300_000
MOST_ENUMERATED = 200
_BY_LEAVING = Waive.RESIDENTS | Waive.MAXIMUMS | Waive.OWN_MINIMUMS


def victims(box: Evictions) -> list[Member]:
    """Who to evict. The rest of a gang that runs `together` goes with them."""
    if not (levels := sorted({spec.priority for spec in box.specs})):
        return []
    if lone := _one_of_the_lowest(box, levels[0]):
        return lone
    everyone = [
        member
        for spec in box.specs
        for request in spec.requests
        for member in request.members.values()
        if box.settled(member)
    ]
    box.work += len(everyone) // 50
    everyone.sort(key=preference)

    @cache
    def any_way(priority: int) -> list[Member] | None:
        box.limit(priority, None)
        if found := _greedy(box, everyone):
            return found
        spare = box.spare(everyone) if len(everyone) <= MOST_AT_ONCE else []
        return _pruned(box, spare) if spare and box.lets_in(spare) else None

    found = any_way(levels[0]) or any_way(levels[-1])
    if found:
        at = bisect_left(levels, True, 0, len(levels) - 1, key=lambda each: bool(any_way(each)))
        found = _sparing_gangs(box, everyone, any_way(levels[at]) or found)
    box.limit(box.harm(found).priority if found else levels[-1], None)
    return _Exhaustive(box, found).best_of(list(filter(box.is_eligible, everyone)))


def _one_of_the_lowest(box: Evictions, priority: int) -> list[Member] | None:
    """The usual answer in a large pool, found without listing all that is evictable."""
    request = box.request
    if request.need() > 1 or request.pins or len(box.state.nodes) <= NODES_LOOKED_AT:
        return None
    box.limit(priority, ())
    leaving = _cheapest(box, _lawful(box), 10)
    is_least = leaving and box.harm(leaving)[:4] == (priority, 0, 1, 0)
    return leaving if leaving and is_least and box.lets_in(leaving) else None


def _sparing_gangs(box: Evictions, everyone: list[Member], found: list[Member]) -> list[Member]:
    """Try to break no gang, and then only one."""
    harm, ways = box.harm(found), [found]
    if harm.gangs:
        box.limit(harm.priority, ())
        if way := _greedy(box, everyone):
            return way
    if harm.gangs > 1:
        sizes = Counter(each.request for each in filter(box.is_eligible, everyone))
        for gang in [each for each, _ in sizes.most_common() if breaks(each, sizes[each])][
            :GANGS_TRIED
        ]:
            box.limit(harm.priority, [gang])
            ways += filter(None, [_greedy(box, everyone)])
    return min(ways, key=box.harm)


def _greedy(box: Evictions, everyone: list[Member]) -> list[Member] | None:
    eligible = list(filter(box.is_offered, everyone))
    hosts = mask_of(box, (member.node for member in eligible))
    ways = (_one_seat_at_a_time(box, each, hosts, eligible) for each in regions(box, box.request))
    return min((_pruned(box, way) for way in ways if way), key=box.harm, default=None)


def _one_seat_at_a_time(
    box: Evictions, region: Mask, hosts: Mask, eligible: list[Member]
) -> list[Member] | None:
    """Free the quota, and then seat each member where that does the least harm."""
    state, selector, request, mark = box.state, box.selector, box.request, box.mark()
    spec, need, waived = request.spec, request.need(), Waive.OWN_MINIMUMS
    chosen = _for_quota(box, eligible)
    pins = [pin for pin in ready_pins(state, request) if could_return(spec, pin[1])]
    pins.sort(key=lambda pin: not homes.has_room(state, request, pin[1]))
    allowed = region & _lawful(box)
    if not (spec.rules or spec.counted_in) or (allowed & hosts).any():
        allowed &= hosts
    for _ in range(need):
        if pins and (not request.waiting or homes.has_room(state, request, pins[0][1])):
            index, home = pins.pop(0)
            homes.give_back_storage(state, request, index)
            where = among = selector.beside(home, NODE)
        elif request.waiting:
            index, where, among = request.waiting[0], region, allowed
        else:
            break
        if not start_member(selector, request, index, where, waived):
            leaving = _cheapest(box, among, NODES_LOOKED_AT // need + 5)
            chosen += box.evict(leaving or [])
            if not (leaving and start_member(selector, request, index, where, waived)):
                break
    box.rewind(mark)
    return chosen if chosen and box.lets_in(chosen) else None


def _lawful(box: Evictions) -> Mask:
    """The open slots that the request could use if others left."""
    verdicts = box.selector.survey(box.request.spec, _BY_LEAVING).verdicts
    lawful: Mask = (verdicts >= 0) & (box.selector.columns.values[OPEN] > 0)
    return lawful


def _cheapest(box: Evictions, among: Mask, most: int) -> list[Member] | None:
    """Who must go for one member to start on one of these nodes."""
    options = ChainSearch(box).options(box.request.spec, among, Waive.OWN_MINIMUMS, most=most)
    ways = ([ejection.member for ejection in ejections] for _, ejections in options)
    return min(
        (way for way in ways if not box.wrongs(way)),
        key=lambda way: box.harm(way)[1:],
        default=None,
    )


def _for_quota(box: Evictions, eligible: list[Member]) -> list[Member]:
    """Evict until the request is within its quotas: one that is enough, or else the largest."""
    state, chosen, left = box.state, list[Member](), eligible
    while box.minds_quota and (over := overdrafts(state, box.request)):
        tenant, resource, short = over[0].tenant, over[0].resource, over[0].enough - over[0].quota
        frees = {
            spec: against(state.capacity, {resource: 0}, dict(spec.usage)).get(resource, 0)
            for spec in box.specs
            if tenant in state.tenants.lineage(spec.tenant)
        }
        left = [each for each in left if each in each.node.members]
        box.work += len(left) // 10
        useful = (each for each in left if frees.get(each.request.spec) and box.movable(each))
        kinds = list({_kind(each): each for each in reversed(list(useful))}.values())[::-1]
        if not kinds:
            break
        chosen += box.evict(
            [min(kinds, key=lambda m: (-min(frees[m.request.spec], short), box.harm([m])[1:]))]
        )
    return chosen


def _pruned(box: Evictions, found: list[Member]) -> list[Member]:
    """Reprieve all that need not go: whole gangs first, and then the most valuable members."""
    requests = Counter(member.request for member in found)
    gangs = [
        [m for m in found if m.request is each] for each, n in requests.items() if breaks(each, n)
    ]
    singles = [[member] for member in sorted(found, key=preference, reverse=True)]
    for spared in [*gangs, *singles]:
        fewer = [member for member in found if member not in spared]
        if 0 < len(fewer) < len(found) and box.work < PRUNING_WORK and box.lets_in(fewer):
            found = fewer
    return found


class _Exhaustive:
    """Tries every set that does less harm than the best so far, as far as its budget goes."""

    def __init__(self, box: Evictions, found: list[Member] | None) -> None:
        self._box, self._stop_at = box, box.work + EXACT_WORK
        self._best, self._harm = found or [], box.harm(found) if found else None
        self._copies = box.selector.survey(box.request.spec).copies
        self._fitting = int(self._copies.sum())

    def best_of(self, eligible: list[Member]) -> list[Member]:
        if self._harm and self._harm[1:4] == (0, 1, 0) and len(eligible) > MOST_ENUMERATED:
            return self._best
        for group in self._groups(eligible):
            if len(group) <= MOST_ENUMERATED and self._may_be_enough(group):
                classes: dict[object, list[Member]] = {}
                for member in group:
                    classes.setdefault((member.node, _kind(member)), []).append(member)
                self._extend(list(classes.values()), 0, 0, [])
        return self._best

    def _groups(self, eligible: list[Member]) -> Collection[list[Member]]:
        """One member needs room on one node only, unless a quota or a wider rule is in its way."""
        box, spec = self._box, self._box.request.spec
        is_local = box.request.need() == 1 and not overdrafts(box.state, box.request)
        if not is_local or any(each.scope != NODE for each in spec.counted_in + spec.reads):
            return [eligible]
        groups: dict[Node, list[Member]] = {member.node: [] for member in self._best}
        for member in eligible:
            groups.setdefault(member.node, []).append(member)
        return groups.values()

    def _extend(
        self, classes: list[list[Member]], first: int, taken: int, chosen: list[Member]
    ) -> None:
        """Add one from a class from `first` on, of which `taken` are chosen already."""
        box = self._box
        for at in range(first, len(classes)):
            used = taken if at == first else 0
            if used == len(classes[at]) or box.work > self._stop_at:
                continue
            more = [*chosen, classes[at][used]]
            box.work += 1 + len(more) // 4
            harm = box.harm(more)
            if (self._harm and harm >= self._harm) or box.wrongs(more):
                continue
            if self._may_be_enough(more) and box.lets_in(more):
                self._best, self._harm = more, harm
            else:
                self._extend(classes, at, used + 1, more)

    def _may_be_enough(self, members: list[Member]) -> bool:
        """By plain amounts alone, which is far quicker than a trial."""
        request, freed = self._box.request, dict[Node, Counter[str]]()
        if request.pins or not request.spec.amounts:
            return True
        for member in with_the_rest(members):
            freed.setdefault(member.node, Counter()).update(dict(member.charge))
        fitting = self._fitting
        for node, room in freed.items():
            copies = (
                (node.free.get(name, 0) + room[name]) // n for name, n in request.spec.amounts
            )
            fitting += max(min(copies), 0) - int(self._copies[node.slot])
        return fitting >= request.need()


def _kind(member: Member) -> tuple[Request | Spec, str | None]:
    """Members of one kind do the same harm, and free the same."""
    request = member.request
    return request if request.spec.count > 1 else request.spec, member.grant
