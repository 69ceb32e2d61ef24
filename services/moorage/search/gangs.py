"""Starts several members of one request, so that their minimums hold when all are in."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from itertools import islice

import numpy as np

from moorage.model import checker, indexes
from moorage.model.constraints import Bound, Group, Rule
from moorage.model.entities import Node, Request, Spec
from moorage.model.nodes import NODE
from moorage.search.kernels.compiled import Ints, Mask
from moorage.search.queries import Waive
from moorage.search.selector import EVERYWHERE, NodeSelector

LARGE_GANG, NODES_A_MEMBER = 16, 512
"""For such a gang, in no larger a pool, counting the room is cheaper than a trial that fails."""


def start_members(
    selector: NodeSelector, request: Request, need: int, most: int, waived: int
) -> int:
    """Start from `need` to `most` waiting members, or none. Returns how many."""
    state, spec = selector.state, request.spec
    if need > 1 and indexes.size(request.waiting) < need:
        return 0
    is_large = need >= LARGE_GANG and need * NODES_A_MEMBER >= len(state.nodes)
    if is_large and room_for(selector, spec, waived).sum() < need:
        return 0
    mark, ways = state.mark(), _minimums_to_try(spec)
    for bounds in ways:
        started = _in_bundles(selector, request, bounds, need, most, waived) if bounds else 0
        if started < most:
            started += one_by_one(selector, request, most - started, waived)
        if started >= need and (len(ways) == 1 or _all_met(request, started)):
            return started
        state.rewind(mark)
    return 0


def _minimums_to_try(spec: Spec) -> list[list[Bound]]:
    """Where an `any` offers minimums of its own, each is tried in turn as if it were required."""
    for tag_count in spec.depends_on:
        if tag_count.highest_minimum > 1:
            ways = [minimums := own_minimums(spec)]
            for rule in spec.minimums:
                if isinstance(rule, Group):
                    ways += ([*minimums, leaf] for leaf in _own(rule.leaves()))
            return ways
    return [[]]


def turn_size(request: Request) -> int:
    """The fewest to start at a time. Under a `min` of their own, that is all that can."""
    if not request.spec.minimums:
        return request.need()
    rules = [leaf for rule in request.spec.minimums for leaf in rule.leaves()]
    bundled = any(not rule.is_self_affinity for rule in _own(rules))
    return indexes.size(request.waiting) if bundled else request.need()


def one_by_one(
    selector: NodeSelector, request: Request, most: int, waived: int, allowed: Mask = EVERYWHERE
) -> int:
    most = min(most, indexes.size(request.waiting))
    for started in range(most):
        if (node := selector.find(request.spec, waived, allowed)) is None:
            return started
        selector.start(request, node)
    return most


def room_for(selector: NodeSelector, spec: Spec, waived: int) -> Ints:
    """For each slot, no fewer members than it could take."""
    copies, verdicts, _ = selector.survey(spec, waived | Waive.OWN_MINIMUMS | Waive.SKEW)
    copies[verdicts < 0] = 0
    for rule in spec.rules:
        if isinstance(rule, Bound) and rule.own and rule.tag_count.scope == NODE:
            np.minimum(copies, rule.high, out=copies)
    return copies


def own_minimums(spec: Spec) -> list[Bound]:
    """The minimums that its own members help to meet."""
    if not spec.depends_on:
        return []
    return _own(spec.rules)


def _own(rules: Iterable[Rule]) -> list[Bound]:
    return [rule for rule in rules if isinstance(rule, Bound) and rule.own and rule.low > 1]


def _in_bundles(
    selector: NodeSelector,
    request: Request,
    minimums: list[Bound],
    need: int,
    most: int,
    waived: int,
) -> int:
    """Put into one domain after another as many as its minimums ask for.

    Those left over can then join them one by one.
    """
    self_affinities = [
        rule for rule in minimums if rule.is_self_affinity and not rule.tag_count.total
    ]
    counted = [rule for rule in minimums if not rule.is_self_affinity]
    if self_affinities:
        # The first member decides where all the rest may go, so look for room for all of them.
        whole, mark = indexes.size(request.waiting), selector.state.mark()
        if not counted and most >= whole:
            # The best node's domain usually has it, and then nothing need be counted.
            if one_by_one(selector, request, whole, waived) == whole:
                return whole
            selector.state.rewind(mark)
        for wanted in dict.fromkeys((whole, need)):
            if started := _start_in_one_domain(
                selector, request, self_affinities, counted, need, most, wanted, waived
            ):
                return started
        return 0
    return _bundles(selector, request, counted, most, waived)


def _start_in_one_domain(
    selector: NodeSelector, request: Request, self_affinities: list[Bound], counted: list[Bound],
    need: int, most: int, wanted: int, waived: int,
) -> int:  # fmt: skip
    state, spec = selector.state, request.spec
    mark, room = state.mark(), room_for(selector, spec, waived)
    allowed = _roomy(selector, room, self_affinities, wanted)
    while first := selector.find(spec, waived | Waive.OWN_MINIMUMS, allowed):
        home = allowed
        for rule in self_affinities:
            home = selector.beside(first, rule.tag_count.scope, home)
        started = _bundles(selector, request, counted, most, waived, home)
        started += one_by_one(selector, request, most - started, waived, home)
        if started >= max(need, min(wanted, most)):
            return started
        state.rewind(mark)
        allowed = allowed & ~home
    return 0


def _bundles(
    selector: NodeSelector, request: Request, minimums: list[Bound], most: int, waived: int,
    within: Mask = EVERYWHERE,
) -> int:  # fmt: skip
    """Bring one domain after another up to the minimums. Returns how many members that took."""
    started = 0
    # Under a `spread`, or bounds at two scopes, a domain that failed may succeed after others.
    while minimums and started < most:
        if not (more := _round(selector, request, minimums, most - started, waived, within)):
            break
        started += more
    return started


def _round(
    selector: NodeSelector,
    request: Request,
    minimums: list[Bound],
    most: int,
    waived: int,
    within: Mask,
) -> int:
    """Try each domain once. The pool is surveyed once for all of them."""
    spec, relaxed = request.spec, waived | Waive.OWN_MINIMUMS
    room = room_for(selector, spec, waived)
    lacking = [_lacking(selector, rule) for rule in minimums]
    possible = within.copy() if len(within) else np.ones(len(room), np.bool_)
    for rule, lacks in zip(minimums, lacking, strict=True):
        possible &= (
            selector.domains(rule.tag_count.scope) > 0
        )  # an `any` may allow a node with no label
        possible &= lacks <= _domain_totals(selector, room, rule)
    untried, started = possible.copy(), 0
    while started < most:
        gap = reduce(np.maximum, lacking)
        within_reach = gap <= most - started
        if (first := selector.find(spec, relaxed, untried & within_reach & (gap > 1))) is None:
            break
        size = _bundle(selector, request, minimums, most - started, relaxed, first, possible)
        started += size
        for member in islice(request.newest_first(), size):
            for rule, lacks in zip(minimums, lacking, strict=True):
                lacks[selector.beside(member.node, rule.tag_count.scope)] -= 1
        tried = untried
        for rule in minimums:
            tried = selector.beside(first, rule.tag_count.scope, tried)
        untried &= ~tried
    return started


def _bundle(
    selector: NodeSelector, request: Request, minimums: list[Bound], most: int, waived: int,
    first: Node, possible: Mask,
) -> int:  # fmt: skip
    """Bring one node's domains up to the minimums. Returns how many members that took, or 0."""
    mark, started, before = selector.state.mark(), 0, selector.state.generation
    node: Node | None = first
    while node and started < most:
        selector.start(request, node)
        started += 1
        unmet = [r for r in minimums if r.tag_count.at[first.domains[r.tag_count.scope]] < r.low]
        if not unmet:
            if _all_met(request, started):
                return started
            break
        near = possible
        for rule in unmet:
            near = selector.beside(first, rule.tag_count.scope, near)
        node = selector.find(request.spec, waived, near) or _past_fellows(
            selector, request.spec, waived, near, before
        )
    selector.state.rewind(mark)
    return 0


def _past_fellows(
    selector: NodeSelector, spec: Spec, waived: int, near: Mask, before: int
) -> Node | None:
    """A node where it upsets only an `any` of those in its bundle, which more of them will meet."""
    if not any(isinstance(rule, Group) for rule in spec.minimums):
        return None
    while node := selector.find(spec, waived | Waive.RESIDENTS, near):
        if not checker.objection(spec, node, after=before):
            break
        near = near & ~selector.beside(node, NODE)
    return node


def _all_met(request: Request, latest: int) -> bool:
    members = request.newest_first()
    return not any(checker.unmet(member) for member in islice(members, latest))


def _lacking(selector: NodeSelector, rule: Bound) -> Ints:
    """For each slot, how far its domain is below the minimum."""
    codes, at = selector.domains(rule.tag_count.scope), rule.tag_count.at
    known = np.fromiter(map(selector.columns.code, at), np.int64, len(at))
    counts = np.bincount(known, list(at.values()), codes.max() + 1).astype(np.int64)
    return rule.low - counts[codes]


def _domain_totals(selector: NodeSelector, room: Ints, rule: Bound) -> Ints:
    codes = selector.domains(rule.tag_count.scope)
    return np.bincount(codes, room).astype(np.int64)[codes]


def _roomy(selector: NodeSelector, room: Ints, rules: list[Bound], wanted: int) -> Mask:
    """The slots whose domains could take that many."""
    enough = [_domain_totals(selector, room, rule) >= wanted for rule in rules]
    roomy: Mask = np.logical_and.reduce(enough)
    return roomy
