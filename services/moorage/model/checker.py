"""Judges an arrival by its own rules and the residents'. It knows nothing of the search."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable

from moorage.model.constraints import Bound, Group, Rule, Spread
from moorage.model.constraints.group import distance
from moorage.model.entities import Member, Node, Spec
from moorage.model.room import misfit
from moorage.model.tag_count import Tally


def objection(spec: Spec, node: Node, source: Node | None = None) -> str | None:
    """Why a member may not arrive on a node now, by its own rules or by those of the residents.

    `source` is where it comes from, if it is moving. Lower bounds are due later, when the whole
    decision or plan is made: see `unmet`.
    """
    if node.taints and (untolerated := node.taints - spec.tolerates):
        return f"it does not tolerate the taint {min(untolerated)} of {node.id}"
    for rule in spec.rules:
        if not rule.admits(node, source):
            return f"on {node.id} it would break its rule {rule.describe()}"
    found, nested = [], None
    for tally in spec.feeds:
        if tally.ceilings and (domain := _entered(tally, node, source)) is not None:
            count = tally.at.get(domain, 0)
            for (most, _), insisting in tally.ceilings.items():
                if count >= most and domain in insisting.at:
                    found.append(crowded(tally, domain, most))
        nested = nested or tally.nested
    if nested and (upset := upset_by(spec, node, source)):
        found.append(f"on {node.id} it would break a rule of {upset.name}")
    for founder, scope in () if source else founders(spec):
        if node.domains.get(scope) != founder.node.domains[scope]:
            found.append(f"it would leave {founder.name} alone in its {scope}, against its rule")
    return min(found) if found else None  # the same one, whatever order the state was filled in


def crowded(tally: Tally, domain: str, most: int) -> str:
    return f"work already in {tally.scope} {domain} allows at most {most} tagged {tally.tag} there"


def upset_by(spec: Spec, node: Node, source: Node | None = None) -> Member | None:
    """The oldest resident whose `any` would be further from holding after this arrival."""
    entered = [(tally, _entered(tally, node, source)) for tally in spec.feeds]
    # Residents with one spec on the same nodes fare alike, so the oldest speaks for them.
    oldest: dict[tuple[Spec, Node, Node, bool], Member] = {}
    for seat in wary_of(entered) | _in_breach(entered):
        theirs, home = seat.request.spec, seat.itself.node
        if not (home is source and theirs is spec):
            key = theirs, home, seat.itself.destination, seat.incoming
            if key not in oldest or seat.generation < oldest[key].generation:
                oldest[key] = seat
    groups = [(seat, rule) for seat in oldest.values() for rule in _groups(seat)]
    if not groups:
        return None
    before = [_distance(*group) for group in groups]
    counted = [(tally, tally.at, tally.total) for tally, _ in entered]
    try:
        for tally, domain in entered:
            tally.total += source is None
            if domain is not None:
                tally.at = ChainMap({domain: tally.at.get(domain, 0) + 1}, tally.at)  # type: ignore[assignment]
        worse = [
            group[0].itself
            for group, was in zip(groups, before, strict=True)
            if _distance(*group) > was
        ]
    finally:
        for tally, at, total in counted:
            tally.at, tally.total = at, total
    return min(worse, key=lambda member: member.generation, default=None)


def _distance(seat: Member, rule: Group) -> int:
    """From holding. Where it is moving from, only upper bounds and labels still bind."""
    leaving = seat.twin and not seat.incoming
    return rule.overrun(seat.node) if leaving else rule.shortfall(seat.itself.destination)


def _groups(seat: Member) -> list[Group]:
    return [rule for rule in seat.request.spec.floors if isinstance(rule, Group)]


def wary_of(entered: Iterable[tuple[Tally, str | None]], most: int = 1) -> dict[Member, None]:
    """The watchers whose `any` might cease to hold if up to `most` came to these domains."""
    found: dict[Member, None] = {}
    for tally, domain in entered:
        if (nested := tally.nested) is None:
            continue
        if nested.founding and tally.total == 1:
            for home in tally.at:
                found |= tally.watchers.get(home, {})
        if domain is not None and domain in tally.watchers:
            count = tally.at.get(domain, 0)
            if not nested.highs.isdisjoint(range(count, count + most)):
                found |= tally.watchers[domain]
    return found


def _in_breach(entered: Iterable[tuple[Tally, str | None]]) -> dict[Member, None]:
    """The watchers whose `any` does not hold, in those domains that are past one of its bounds."""
    found: dict[Member, None] = {}
    for tally, domain in entered:
        if not tally.nested or domain is None or domain not in tally.watchers:
            continue
        if any(high < tally.at.get(domain, 0) for high in tally.nested.highs):
            for seat in tally.suspects.among(tally.watchers[domain]):
                if any(_distance(seat, rule) for rule in _groups(seat)):
                    found[seat] = None
                else:
                    del tally.suspects.seats[seat]
    return found


def displeasure(spec: Spec, node: Node) -> int:
    """How far soft rules, its own and the residents', would be from holding if it came here.

    A member that is already placed must be taken off its node first.
    """
    total = sum(rule.penalty(node) for rule in spec.wishes)
    for tally in spec.feeds:
        if tally.wished and (domain := node.domains.get(tally.scope)) is not None:
            count = tally.at.get(domain, 0)
            for (bound, _), wishing in tally.wished.items():
                if domain in wishing.at:
                    total += max(count + 1 - bound, 0) if bound >= 0 else -(count < -bound)
    return total


def move_objection(member: Member, node: Node, grant: str | None) -> str | None:
    """Why a member may not start to move to a node now, lower bounds aside."""
    spec = member.request.spec
    return move_ban(member, node) or misfit(spec, node, grant) or objection(spec, node, member.node)


def move_ban(member: Member, node: Node) -> str | None:
    if not member.request.spec.movable:
        return f"{member.name} is not movable"
    if member.twin:
        return f"{member.name} is already moving to {member.twin.node.id}"
    if node is member.node:
        return f"{member.name} already runs on {node.id}"
    return None if node.open else f"{node.id} takes no new work"


def unmet(member: Member) -> Rule | None:
    """A rule of a running member that does not hold, or will not once the moves under way end."""
    for rule in member.request.spec.rules:
        if distance(rule, member.destination):
            return rule
    return None


def skew(member: Member) -> Spread | None:
    """A `spread` rule by which its domain is now too full. That is no violation, but is mended."""
    for rule in member.request.spec.rules:
        if isinstance(rule, Spread) and not member.twin and rule.is_skewed(member.node):
            return rule
    return None


def founders(spec: Spec) -> list[tuple[Member, str]]:
    """Those whose affinity holds only because they are alone, which a member of this spec would
    end, and the scope at which it must then join them."""
    found = []
    for tally in spec.feeds:
        if tally.watchers and tally.total == 1:
            for domain in filter(tally.staying, tally.at):
                for member in tally.watchers.get(domain, ()):
                    if any(_founds(rule, tally) for rule in member.request.spec.floors):
                        found.append((member, tally.scope))
    return found


def watchers_near(seats: Iterable[Member], staying_in: Node | None = None) -> dict[Member, None]:
    """Those whose lower bounds might not hold if these left their domains.

    Domains that contain `staying_in` are not left.
    """
    leaving: dict[tuple[Tally, str], int] = {}
    for seat in seats:
        for tally in seat.request.spec.feeds:
            domain = _entered(tally, seat.node, staying_in)
            if domain is not None and domain in tally.watchers:
                leaving[tally, domain] = leaving.get((tally, domain), 0) + 1
    found: dict[Member, None] = {}
    for (tally, domain), gone in leaving.items():
        if tally.staying(domain) - gone < tally.highest_floor:
            found |= dict.fromkeys(seat.itself for seat in tally.watchers[domain])
    return found


def dependants(seats: Iterable[Member]) -> dict[Member, None]:
    """Those whose rules hold now, and might not if these left."""
    return {member: None for member in watchers_near(seats) if not unmet(member)}


def _founds(rule: Rule, tally: Tally) -> bool:
    return isinstance(rule, Bound) and rule.founding and rule.tally is tally


def _entered(tally: Tally, node: Node, other: Node | None) -> str | None:
    """The node's domain, unless the other node shares it."""
    domain = node.domains.get(tally.scope)
    return None if other and other.domains.get(tally.scope) == domain else domain
