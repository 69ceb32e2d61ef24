"""Whether running work may take on other tags."""

from __future__ import annotations

from collections import Counter

from moorage.model import checker
from moorage.model.changes import Respec
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import OTHERS_WORK, Member
from moorage.model.minimums import Stake, broken, left_short


def respec(state: ClusterState, change: Respec) -> str | None:
    """Apply a `Respec`. Returns why it must be undone, if it breaks a rule of someone else."""
    request, spec = state.requests[change.id], state.spec(change.spec)
    old = request.spec
    seats = [
        seat for member in request.members.values() for seat in (member, member.target) if seat
    ]
    gained = [tag_count for tag_count in spec.counted_in if tag_count not in old.counted_in]
    watchers: dict[Member, None] = {}
    for tag_count in gained + [
        tag_count for tag_count in old.counted_in if tag_count not in spec.counted_in
    ]:
        near = {seat.node.domains.get(tag_count.scope) for seat in seats}
        for domain in (
            tag_count.watchers if tag_count.total == 1 else near & tag_count.watchers.keys()
        ):
            watchers |= dict.fromkeys(seat.allocation for seat in tag_count.watchers[domain or ""])
    at_stake = [
        Stake(other, rule, rule.shortfall(other.destination))
        for other in sorted(watchers, key=lambda other: other.generation)
        if other.request is not request
        for rule in other.request.spec.minimums
    ]
    state.apply(change)
    for other in broken(at_stake):
        if other.request.spec.tenant != spec.tenant:
            return f"{OTHERS_WORK} would be left without a rule of its own"
        return left_short(other)
    for tag_count in gained:
        own = Counter(seat.node.domains.get(tag_count.scope) for seat in seats)
        for (most, _), residents in sorted(tag_count.maximums.items()):
            for domain, count in own.items():
                others = (residents or tag_count).at.get(domain or "", 0)
                others -= count * spec.is_among(residents, tag_count)
                if domain is not None and others > 0 and tag_count.at[domain] > most:
                    return checker.crowded(tag_count, domain, most)
    return None
