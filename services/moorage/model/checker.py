"""Judges an arrival by its own rules and the residents'. It knows nothing of the search."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator
from math import inf

from moorage.model.constraints import Bound, Group, Rule, Spread
from moorage.model.constraints.group import distance
from moorage.model.entities import Member, Node, Request, Spec
from moorage.model.room import misfit, oversize
from moorage.model.tag_count import TagCount


def objection(spec: Spec, node: Node, source: Node | None = None, after: float = inf) -> str | None:
    """Why a member may not arrive on a node now, by its own rules or by those of the residents.

    `source` is where it comes from, if it is moving. Minimums are due later, when the whole
    decision or plan is made: see `unmet`. So are the `any` rules of its fellows that started
    `after` that generation.
    """
    if node.taints and (untolerated := node.taints - spec.tolerates):
        return f"it does not tolerate the taint {min(untolerated)} of {node.id}"
    for rule in spec.rules:
        if not rule.admits(node, source):
            return f"on {node.id} it would break its rule {rule.describe()}"
    found, is_watched = [], False
    for tag_count in spec.counted_in:
        for (most, _), residents in tag_count.maximums.items():
            if residents is None:  # every carrier has that maximum, so it was checked above
                continue
            domain = _entered(tag_count, node, source)
            if domain in residents.at and tag_count.at.get(domain, 0) >= most:
                found.append(crowded(tag_count, domain, most))
        if tag_count.watchers:
            is_watched = True
    if is_watched:
        found += _watchers_objections(spec, node, source, after)
    if found:
        return min(found)  # the least, so that it does not depend on load order
    return oversize(spec, node) if node.physical else None


def _watchers_objections(
    spec: Spec, node: Node, source: Node | None, after: float
) -> Iterator[str]:
    if resident := resident_broken_by(spec, node, source, after):
        yield f"on {node.id} it would break a rule of {resident.name_for(spec)}"
    for lone, scope in () if source else lone_carriers(spec):
        if node.domains.get(scope) != lone.node.domains[scope]:
            yield f"it would leave {lone.name_for(spec)} alone in its {scope}, against its rule"


def crowded(tag_count: TagCount, domain: str, most: int) -> str:
    where = f"{tag_count.scope} {domain}"
    return f"work already in {where} allows at most {most} tagged {tag_count.tag} there"


def resident_broken_by(
    spec: Spec, node: Node, source: Node | None = None, after: float = inf
) -> Member | None:
    """The oldest resident whose `any` would be further from holding after this arrival."""
    if not _is_near_nested(spec, node):
        return None
    entered = [(tag_count, _entered(tag_count, node, source)) for tag_count in spec.counted_in]
    # Residents with one spec on the same nodes get the same answer, so check only the oldest.
    oldest: dict[tuple[Spec, Node, Node, bool], Member] = {}
    for seat in at_nested_bounds(entered) | _in_breach(entered):
        theirs, home = seat.request.spec, seat.allocation.node
        if not (theirs is spec and (home is source or seat.generation > after)):
            key = theirs, home, seat.allocation.destination, seat.incoming
            if key not in oldest or seat.generation < oldest[key].generation:
                oldest[key] = seat
    groups = [(seat, rule) for seat in oldest.values() for rule in _groups(seat)]
    if not groups:
        return None
    before = [_distance(*group) for group in groups]
    counted = [(tag_count, tag_count.at, tag_count.total) for tag_count, _ in entered]
    try:
        for tag_count, domain in entered:
            tag_count.total += source is None
            if domain is not None:
                tag_count.at = ChainMap({domain: tag_count.at.get(domain, 0) + 1}, tag_count.at)  # type: ignore[assignment]
        worse = [
            group[0].allocation
            for group, was in zip(groups, before, strict=True)
            if _distance(*group) > was
        ]
    finally:
        for tag_count, at, total in counted:
            tag_count.at, tag_count.total = at, total
    return min(worse, key=lambda member: member.generation, default=None)


def _is_near_nested(spec: Spec, node: Node) -> bool:
    """Whether some resident's `any` could feel an arrival there at all."""
    for tag_count in spec.counted_in:
        if (nested := tag_count.nested) and (
            nested.is_self_affinity or node.domains.get(tag_count.scope) in tag_count.watchers
        ):
            return True
    return False


def _distance(seat: Member, rule: Group) -> int:
    """How far the rule is from holding. On a node that it is leaving, minimums do not count."""
    return rule.overrun(seat.node) if seat.target else rule.shortfall(seat.allocation.destination)


def _groups(seat: Member) -> list[Group]:
    return [rule for rule in seat.request.spec.minimums if isinstance(rule, Group)]


def at_nested_bounds(
    entered: Iterable[tuple[TagCount, str | None]], most: int = 1
) -> dict[Member, None]:
    """The watchers whose `any` might cease to hold if up to `most` came to these domains."""
    found: dict[Member, None] = {}
    for tag_count, domain in entered:
        if (nested := tag_count.nested) is None:
            continue
        if nested.is_self_affinity and tag_count.total == 1:
            for home in tag_count.at:
                found |= tag_count.watchers.get(home, {})
        if domain is not None and domain in tag_count.watchers:
            count = tag_count.at.get(domain, 0)
            if not nested.highs.isdisjoint(range(count, count + most)):
                found |= tag_count.watchers[domain]
    return found


def _in_breach(entered: Iterable[tuple[TagCount, str | None]]) -> dict[Member, None]:
    """The watchers whose `any` does not hold, in those domains that are past one of its bounds."""
    found: dict[Member, None] = {}
    for tag_count, domain in entered:
        if not tag_count.nested or domain is None or domain not in tag_count.watchers:
            continue
        if any(high < tag_count.at.get(domain, 0) for high in tag_count.nested.highs):
            for seat in tag_count.suspects.among(tag_count.watchers[domain]):
                if any(_distance(seat, rule) for rule in _groups(seat)):
                    found[seat] = None
                else:
                    del tag_count.suspects.seats[seat]
    return found


def soft_penalty(spec: Spec, node: Node) -> int:
    """How far soft rules, its own and the residents', would be from holding if it came here.

    A member that is already placed must be taken off its node first.
    """
    total = sum(rule.penalty(node) for rule in spec.soft_rules)
    for tag_count in spec.counted_in:
        if tag_count.soft_bounds and (domain := node.domains.get(tag_count.scope)) is not None:
            count = tag_count.at.get(domain, 0)
            for (bound, _), residents in tag_count.soft_bounds.items():
                if domain in (residents or tag_count).at:
                    total += max(count + 1 - bound, 0) if bound >= 0 else -(count < -bound)
    return total


def move_objection(member: Member, node: Node, grant: str | None) -> str | None:
    """Why a member may not start to move to a node now, minimums aside."""
    spec = member.request.spec
    return move_ban(member, node) or misfit(spec, node, grant) or objection(spec, node, member.node)


def move_ban(member: Member, node: Node) -> str | None:
    if cause := member.request.spec.terms.cannot_migrate:
        return f"{member.name} cannot migrate: {cause}"
    if not member.request.spec.movable:
        return f"{member.name} is not movable"
    if member.target:
        return f"{member.name} is already moving to {member.target.node.id}"
    if node is member.node:
        return f"{member.name} already runs on {node.id}"
    return None if node.open else f"{node.id} takes no new work"


def too_many_moving(request: Request) -> str | None:
    """Why no more of its members may start to move now."""
    most = request.spec.terms.max_moving
    if most and sum(bool(each.move) for each in request.members.values()) >= most:
        return (
            f"{most} of its members {'is' if most == 1 else 'are'} moving, which is its max_moving"
        )
    return None


def unmet(member: Member) -> Rule | None:
    """A rule of a running member that does not hold, or will not once the moves under way end."""
    for rule in member.request.spec.rules:
        if distance(rule, member.destination):
            return rule
    return None


def skew(member: Member) -> Spread | None:
    """A `spread` rule by which its domain is now too full. That is no violation, but is mended."""
    for rule in member.request.spec.rules:
        if isinstance(rule, Spread) and not member.target and rule.is_skewed(member.node):
            return rule
    return None


def lone_carriers(spec: Spec) -> list[tuple[Member, str]]:
    """Members with affinity to their own tag that are its only carriers, each with that scope.

    Their rule holds only while they are alone, so a member of this spec must join their domain.
    """
    found = []
    for tag_count in spec.counted_in:
        if tag_count.total == 1 and tag_count.watchers:
            for domain in tag_count.at:
                for member in tag_count.watchers.get(domain, ()):
                    if _has_self_affinity(member, tag_count) and tag_count.staying(domain):
                        found.append((member, tag_count.scope))
    return found


def watchers_near(seats: Iterable[Member], staying_in: Node | None = None) -> dict[Member, None]:
    """The members whose minimums might not hold if these seats left their domains.

    Domains that contain `staying_in` are not left.
    """
    leaving: dict[tuple[TagCount, str], int] = {}
    for seat in seats:
        for tag_count in seat.request.spec.counted_in:
            domain = _entered(tag_count, seat.node, staying_in)
            if domain is not None and domain in tag_count.watchers:
                leaving[tag_count, domain] = leaving.get((tag_count, domain), 0) + 1
    found: dict[Member, None] = {}
    for (tag_count, domain), gone in leaving.items():
        if tag_count.staying(domain) - gone < tag_count.highest_minimum:
            found |= dict.fromkeys(seat.allocation for seat in tag_count.watchers[domain])
    return found


def dependants(seats: Iterable[Member]) -> dict[Member, None]:
    """The members whose rules hold now, and might not if these seats were vacated."""
    return {member: None for member in watchers_near(seats) if not unmet(member)}


def _has_self_affinity(member: Member, tag_count: TagCount) -> bool:
    for rule in member.request.spec.minimums:
        if isinstance(rule, Bound) and rule.is_self_affinity and rule.tag_count is tag_count:
            return True
    return False


def _entered(tag_count: TagCount, node: Node, other: Node | None) -> str | None:
    """The node's domain, unless the other node shares it."""
    domain = node.domains.get(tag_count.scope)
    return None if other and other.domains.get(tag_count.scope) == domain else domain
