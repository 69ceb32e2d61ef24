"""Lower bounds across several moves: they may lapse in between, and are due again at the end."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from moorage.model import checker
from moorage.model.books import Books
from moorage.model.nodes import Node
from moorage.model.requests import Member
from moorage.model.rules import Rule, scopes


class Stake(NamedTuple):
    member: Member
    rule: Rule
    excused: int
    """How far the rule was from holding already. It may stay so, but no further."""
    crossed: bool = False
    """The member itself has changed domain, which ends any excuse."""


def _matters(member: Member) -> bool:
    """Whether it has a lower bound, or counts towards one."""
    spec = member.request.spec
    return bool(spec.watchful) or any(tally.watchers for tally in spec.feeds)


def stakes(member: Member, to: Node) -> list[Stake]:
    """The rules that moving a member would put at risk. Ask before it moves."""
    spec, source = member.request.spec, member.node
    if not _matters(member):
        return []
    found = [
        Stake(other, rule, checker.shortfall(other, rule))
        for other in checker.watchers_near([member], staying_in=to)
        for rule in other.request.spec.floors
    ]
    for rule in spec.floors:
        crossed = any(source.domains.get(scope) != to.domains.get(scope) for scope in scopes(rule))
        found.append(
            Stake(member, rule, 0 if crossed else checker.shortfall(member, rule), crossed)
        )
    return found


def broken(at_stake: Iterable[Stake]) -> list[Member]:
    """The members that are worse off than they may be at the end of a plan."""
    excused: dict[tuple[Member, Rule], int] = {}
    for member, rule, excuse, crossed in at_stake:
        if crossed or (member, rule) not in excused:
            excused[member, rule] = excuse
    worse = (key[0] for key, excuse in excused.items() if checker.shortfall(*key) > excuse)
    return list(dict.fromkeys(worse))


def moves_to_mend(
    books: Books, at_stake: list[Stake], later: Iterable[Sequence[Any]]
) -> list[Sequence[Any]] | None:
    """The first of these `(id, index, node)` moves, up to where all that is at stake holds again.

    None if they never get there. The books are left as they were.
    """
    mark, at_stake = books.mark(), list(at_stake)
    needed: list[Sequence[Any]] = []
    later = iter(later)
    while unsound := broken(at_stake):
        if (step := next(later, None)) is None:
            break
        request, to = books.requests.get(step[0]), books.nodes.get(step[2])
        member = request.members.get(step[1]) if request else None
        if member and to and _matters(member):
            if member.twin:
                books.apply(("advance", step[0], step[1], member.move, "done", None))
            at_stake += stakes(member, to)
            needed.append(step)
            books.apply(("shift", *step, None))
    books.rewind(mark)
    return None if unsound else needed
