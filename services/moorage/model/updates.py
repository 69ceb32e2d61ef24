"""Whether running work may take on other tags."""

from __future__ import annotations

from collections import Counter

from moorage.model import checker
from moorage.model.changes import Respec
from moorage.model.cluster_state import Books
from moorage.model.entities import Member
from moorage.model.minimums import Stake, broken, left_short


def respec(books: Books, change: Respec) -> str | None:
    """Apply a `Respec`. Returns why it must be undone, if it breaks a rule of someone else."""
    request, spec = books.requests[change.id], books.spec(change.spec)
    old = request.spec
    seats = [seat for member in request.members.values() for seat in (member, member.twin) if seat]
    gained = [tally for tally in spec.feeds if tally not in old.feeds]
    watchers: dict[Member, None] = {}
    for tally in gained + [tally for tally in old.feeds if tally not in spec.feeds]:
        near = {seat.node.domains.get(tally.scope) for seat in seats}
        for domain in tally.watchers if tally.total == 1 else near & tally.watchers.keys():
            watchers |= dict.fromkeys(seat.itself for seat in tally.watchers[domain or ""])
    at_stake = [
        Stake(other, rule, rule.shortfall(other.destination))
        for other in sorted(watchers, key=lambda other: other.generation)
        if other.request is not request
        for rule in other.request.spec.floors
    ]
    books.apply(change)
    for other in broken(at_stake):
        return left_short(other)
    for tally in gained:
        own = Counter(seat.node.domains.get(tally.scope) for seat in seats)
        for (most, _), insisting in sorted(tally.ceilings.items()):
            for domain, count in own.items():
                others = insisting.at.get(domain or "", 0) - count * (insisting in spec.ceilings)
                if domain is not None and others > 0 and tally.at[domain] > most:
                    return checker.crowded(tally, domain, most)
    return None
