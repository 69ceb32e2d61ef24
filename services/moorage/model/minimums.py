"""Minimums across several moves: they may lapse in between, and are due again at the end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from moorage.model import checker
from moorage.model.changes import AdvanceMove, Destination, Shift
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Rule
from moorage.model.entities import Member, Node


class Stake(NamedTuple):
    member: Member
    rule: Rule
    excused: int
    """The rule's shortfall before the move. It may stay that large, but may not grow."""
    crossed: bool = False
    """The member itself has changed domain, so its rule must hold in full."""


def _matters(member: Member) -> bool:
    """Whether it has a minimum, or counts towards one."""
    spec = member.request.spec
    return bool(spec.depends_on) or any(tag_count.watchers for tag_count in spec.counted_in)


def stakes(member: Member, to: Node) -> list[Stake]:
    """The rules that moving a member would put at risk. Ask before it moves."""
    spec, source = member.request.spec, member.node
    if not _matters(member):
        return []
    found = [
        Stake(other, rule, rule.shortfall(other.destination))
        for other in checker.watchers_near([member], staying_in=to)
        for rule in other.request.spec.minimums
    ]
    for rule in spec.minimums:
        scopes = {leaf.scope for leaf in rule.leaves()}
        crossed = any(source.domains.get(scope) != to.domains.get(scope) for scope in scopes)
        found.append(
            Stake(member, rule, 0 if crossed else rule.shortfall(member.destination), crossed)
        )
    return found


def broken(at_stake: Iterable[Stake]) -> list[Member]:
    """The members whose minimums fall shorter than is allowed at the end of a plan."""
    excused: dict[tuple[Member, Rule], int] = {}
    for member, rule, excuse, crossed in at_stake:
        if crossed or (member, rule) not in excused:
            excused[member, rule] = excuse
    worse = (m for (m, rule), excuse in excused.items() if rule.shortfall(m.destination) > excuse)
    return list(dict.fromkeys(worse))


def left_short(member: Member) -> str:
    rule = checker.unmet(member) or member.request.spec.minimums[0]
    return f"{member.name} would be left without its rule {rule.describe()}"


def moves_to_mend(
    state: ClusterState, at_stake: list[Stake], later: Iterable[Destination]
) -> list[Destination] | None:
    """The first of these moves, up to where all that is at stake holds again, or else None."""
    at_stake, needed = list(at_stake), []
    with state.trial():
        for request_id, index, node_id in later:
            if not broken(at_stake):
                break
            member, to = state.member(request_id, index), state.nodes.get(node_id)
            if member and to and _matters(member):
                if member.target:
                    state.apply(AdvanceMove(request_id, index, member.move, "done"))
                at_stake += stakes(member, to)
                needed.append((request_id, index, node_id))
                state.apply(Shift(request_id, index, node_id, None))
        return None if broken(at_stake) else needed
