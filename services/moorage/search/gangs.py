"""Starts several members of one request, so that their lower bounds hold when all are in."""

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
from moorage.search.selector import EVERYWHERE, Finder

LARGE_GANG, NODES_A_MEMBER = 16, 512
"""For such a gang, in no larger a pool, counting the room is cheaper than a trial that fails."""


def start_members(finder: Finder, request: Request, need: int, most: int, waived: int) -> int:
    """Start from `need` to `most` waiting members, or none. Returns how many."""
    books, spec = finder.books, request.spec
    is_large = need >= LARGE_GANG and need * NODES_A_MEMBER >= len(books.nodes)
    if is_large and room_for(finder, spec, waived).sum() < need:
        return 0
    mark, floors = books.mark(), own_floors(spec)
    # Where an `any` offers lower bounds of its own, each is tried in turn as if it were required.
    groups = [rule for rule in spec.floors if isinstance(rule, Group)]
    offered = groups and any(tally.highest_floor > 1 for tally in spec.watchful)
    choices = [[leaf] for rule in groups for leaf in _own(rule.leaves())] if offered else []
    for choice in [[], *choices]:
        bounds = floors + choice
        started = _in_bundles(finder, request, bounds, need, most, waived) if bounds else 0
        started += one_by_one(finder, request, most - started, waived)
        if started >= need and (not choices or _all_met(request, started)):
            return started
        books.rewind(mark)
    return 0


def turn_size(request: Request) -> int:
    """The fewest to start at a time. Under a `min` of their own, that is all that can."""
    rules = [leaf for rule in request.spec.floors for leaf in rule.leaves()]
    bundled = any(not rule.founding for rule in _own(rules))
    return indexes.size(request.waiting) if bundled else request.need()


def one_by_one(
    finder: Finder, request: Request, most: int, waived: int, allowed: Mask = EVERYWHERE
) -> int:
    for started in range(most):
        if (node := finder.find(request.spec, waived, allowed)) is None:
            return started
        finder.start(request, node)
    return most


def room_for(finder: Finder, spec: Spec, waived: int) -> Ints:
    """For each slot, no fewer members than it could take."""
    copies, verdicts, _ = finder.survey(spec, waived | Waive.OWN_FLOORS | Waive.SKEW)
    copies[verdicts < 0] = 0
    for rule in spec.rules:
        if isinstance(rule, Bound) and rule.own and rule.tally.scope == NODE:
            np.minimum(copies, rule.high, out=copies)
    return copies


def own_floors(spec: Spec) -> list[Bound]:
    """The lower bounds that its own members help to meet."""
    if not spec.watchful:
        return []
    return _own(spec.rules)


def _own(rules: Iterable[Rule]) -> list[Bound]:
    return [rule for rule in rules if isinstance(rule, Bound) and rule.own and rule.low > 1]


def _in_bundles(
    finder: Finder, request: Request, floors: list[Bound], need: int, most: int, waived: int
) -> int:
    """Put into one domain after another as many as its lower bounds ask for.

    Those left over can then join them one by one.
    """
    founding = [rule for rule in floors if rule.founding and not rule.tally.total]
    counted = [rule for rule in floors if not rule.founding]
    if founding:
        # The first member decides where all the rest may go, so look for room for all of them.
        whole, mark = indexes.size(request.waiting), finder.books.mark()
        if not counted and most >= whole:
            # The best node's domain usually has it, and then nothing need be counted.
            if one_by_one(finder, request, whole, waived) == whole:
                return whole
            finder.books.rewind(mark)
        for wanted in dict.fromkeys((whole, need)):
            if started := _found(finder, request, founding, counted, need, most, wanted, waived):
                return started
        return 0
    return _bundles(finder, request, counted, most, waived)


def _found(
    finder: Finder, request: Request, founding: list[Bound], counted: list[Bound],
    need: int, most: int, wanted: int, waived: int,
) -> int:  # fmt: skip
    books, spec = finder.books, request.spec
    mark, room = books.mark(), room_for(finder, spec, waived)
    allowed = _roomy(finder, room, founding, wanted)
    while first := finder.find(spec, waived | Waive.OWN_FLOORS, allowed):
        home = allowed
        for rule in founding:
            home = finder.beside(first, rule.tally.scope, home)
        started = _bundles(finder, request, counted, most, waived, home)
        started += one_by_one(finder, request, most - started, waived, home)
        if started >= max(need, min(wanted, most)):
            return started
        books.rewind(mark)
        allowed = allowed & ~home
    return 0


def _bundles(
    finder: Finder, request: Request, floors: list[Bound], most: int, waived: int,
    within: Mask = EVERYWHERE,
) -> int:  # fmt: skip
    """Bring one domain after another up to the lower bounds. Returns how many members that took."""
    started = 0
    # Under a `spread`, or bounds at two scopes, a domain that failed may succeed after others.
    while floors and started < most:
        if not (more := _round(finder, request, floors, most - started, waived, within)):
            break
        started += more
    return started


def _round(
    finder: Finder, request: Request, floors: list[Bound], most: int, waived: int, within: Mask
) -> int:
    """Try each domain once. The pool is surveyed once for all of them."""
    spec, relaxed = request.spec, waived | Waive.OWN_FLOORS
    room = room_for(finder, spec, waived)
    lacking = [_lacking(finder, rule) for rule in floors]
    possible = within.copy() if len(within) else np.ones(len(room), np.bool_)
    for rule, lacks in zip(floors, lacking, strict=True):
        possible &= finder.domains(rule.tally.scope) > 0  # an `any` may allow a node with no label
        possible &= lacks <= _domain_totals(finder, room, rule)
    untried, started = possible.copy(), 0
    while started < most:
        gap = reduce(np.maximum, lacking)
        within_reach = gap <= most - started
        if (first := finder.find(spec, relaxed, untried & within_reach & (gap > 1))) is None:
            break
        size = _bundle(finder, request, floors, most - started, relaxed, first, possible)
        started += size
        for member in islice(reversed(request.members.values()), size):
            for rule, lacks in zip(floors, lacking, strict=True):
                lacks[finder.beside(member.node, rule.tally.scope)] -= 1
        tried = untried
        for rule in floors:
            tried = finder.beside(first, rule.tally.scope, tried)
        untried &= ~tried
    return started


def _bundle(
    finder: Finder, request: Request, floors: list[Bound], most: int, waived: int, first: Node,
    possible: Mask,
) -> int:  # fmt: skip
    """Bring one node's domains up to the lower bounds. Returns how many members that took, or 0."""
    mark, started = finder.books.mark(), 0
    node: Node | None = first
    while node and started < most:
        finder.start(request, node)
        started += 1
        unmet = [r for r in floors if r.tally.at[first.domains[r.tally.scope]] < r.low]
        if not unmet:
            if _all_met(request, started):
                return started
            break
        near = possible
        for rule in unmet:
            near = finder.beside(first, rule.tally.scope, near)
        node = finder.find(request.spec, waived, near)
    finder.books.rewind(mark)
    return 0


def _all_met(request: Request, latest: int) -> bool:
    members = reversed(request.members.values())
    return not any(checker.unmet(member) for member in islice(members, latest))


def _lacking(finder: Finder, rule: Bound) -> Ints:
    """For each slot, how far its domain is below the lower bound."""
    codes, at = finder.domains(rule.tally.scope), rule.tally.at
    known = np.fromiter(map(finder.columns.code, at), np.int64, len(at))
    counts = np.bincount(known, list(at.values()), codes.max() + 1).astype(np.int64)
    return rule.low - counts[codes]


def _domain_totals(finder: Finder, room: Ints, rule: Bound) -> Ints:
    codes = finder.domains(rule.tally.scope)
    return np.bincount(codes, room).astype(np.int64)[codes]


def _roomy(finder: Finder, room: Ints, rules: list[Bound], wanted: int) -> Mask:
    """The slots whose domains could take that many."""
    enough = [_domain_totals(finder, room, rule) >= wanted for rule in rules]
    roomy: Mask = np.logical_and.reduce(enough)
    return roomy
