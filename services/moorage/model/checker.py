"""What the rules mean. Validation trusts this and nothing else; it knows nothing of the search."""

from __future__ import annotations

from collections.abc import Iterable

from moorage.model.nodes import Node
from moorage.model.requests import Amounts, Member, Spec
from moorage.model.rules import Bound, Label, Rule, describe
from moorage.model.tallies import Tally
from moorage_schemas.quantities import readable


def lack_of_room(charge: Amounts, node: Node) -> str | None:
    free = node.free
    for name, amount in charge:
        if amount > free.get(name, 0):
            left = readable(name, max(free.get(name, 0), 0))
            return f"needs {readable(name, amount)} {name}, and {node.id} has {left} free"
    return None


def objection(spec: Spec, node: Node) -> str | None:
    """Why a member may not arrive on a node now, by its own rules or by those of the residents.

    Lower bounds are due later, when the whole decision is made: see `unmet`.
    """
    for rule in spec.rules:
        if not _holds(rule, node, arriving=True):
            return f"on {node.id} it would break its rule {describe(rule)}"
    found = []
    for tally in spec.feeds:
        if tally.ceilings and (domain := node.domains.get(tally.scope)) is not None:
            count = tally.at.get(domain, 0)
            for (most, _), insisting in tally.ceilings.items():
                if count >= most and domain in insisting.at:
                    found.append(
                        f"work already in {tally.scope} {domain} allows "
                        f"at most {most} tagged {tally.tag} there"
                    )
    for founder, scope in founders(spec):
        if node.domains.get(scope) != founder.node.domains[scope]:
            found.append(f"it would leave {founder.name} alone in its {scope}, against its rule")
    return min(found) if found else None  # the same one, whatever order the books were filled in


def unmet(member: Member) -> Rule | None:
    """A rule of a running member that does not hold."""
    for rule in member.request.spec.rules:
        if not _holds(rule, member.node, arriving=False):
            return rule
    return None


def founders(spec: Spec) -> list[tuple[Member, str]]:
    """Those whose affinity holds only because they are alone, which a member of this spec would
    end, and the scope at which it must then join them."""
    found = []
    for tally in spec.feeds:
        if tally.watchers and tally.total == 1:
            for domain in tally.at:
                for member in tally.watchers.get(domain, ()):
                    if any(_founds(rule, tally) for rule in member.request.spec.rules):
                        found.append((member, tally.scope))
    return found


def _founds(rule: Rule, tally: Tally) -> bool:
    return isinstance(rule, Bound) and rule.founding and rule.tally is tally


def dependants(members: Iterable[Member]) -> dict[Member, None]:
    """Those whose lower bounds hold now, and might not if these members left."""
    found: dict[Member, None] = {}
    leaving: dict[tuple[Tally, str], int] = {}
    for member in members:
        for tally in member.request.spec.feeds:
            domain = member.node.domains.get(tally.scope)
            if domain in tally.watchers:
                leaving[tally, domain] = leaving.get((tally, domain), 0) + 1
    for (tally, domain), gone in leaving.items():
        if tally.at[domain] - gone < tally.highest_floor:
            found |= tally.watchers[domain]
    return {member: None for member in found if not unmet(member)}


def _holds(rule: Rule, node: Node, arriving: bool) -> bool:
    if isinstance(rule, Label):
        return (node.domains.get(rule.key) in rule.values) == rule.wanted
    tally = rule.tally
    if (domain := node.domains.get(tally.scope)) is None:
        return False
    uncounted = rule.own if arriving else 0
    count = tally.at.get(domain, 0) + uncounted
    if rule.founding:
        # Due on arrival, so that a group cannot start in two domains at once.
        return count >= rule.low or tally.total + uncounted == 1
    return count <= rule.high and (arriving or count >= rule.low)
