"""Announces the rules of running work that facts from outside have broken."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter

from moorage.model import checker
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Node, Spec
from moorage.search.selector import NodeSelector


def report_broken_rules(state: ClusterState, members: Iterable[Member]) -> None:
    for member in sorted(members, key=attrgetter("generation")):
        if rule := checker.unmet(member):
            report_violation(state, member, f"its rule {rule.describe()} does not hold")


def report_violation(state: ClusterState, member: Member, what: str) -> None:
    detail = f"{member.name} runs on {member.node.id}, where {what}"
    state.emit("violation", id=member.request.id, index=member.index, detail=detail)


def at_risk_from(
    selector: NodeSelector, specs: Iterable[Spec], node: Node, most: int
) -> dict[Member, None]:
    """The members whose rules might break if up to `most` of these specs came to a node."""
    found: dict[Member, None] = {}
    for spec in specs:
        found |= dict.fromkeys(lone for lone, _ in checker.lone_carriers(spec))
        entered = [(tag_count, node.domains.get(tag_count.scope)) for tag_count in spec.counted_in]
        found |= dict.fromkeys(seat.allocation for seat in checker.at_nested_bounds(entered, most))
        for tag_count, domain in entered:
            if domain is None:
                continue
            count = tag_count.at.get(domain, 0)
            maximums = (
                high
                for (high, _), who in tag_count.maximums.items()
                if domain in (who or tag_count).at
            )
            if any(count <= high < count + most for high in maximums):
                for near in selector.nodes_in(tag_count.scope, domain):
                    found |= {m: None for m in near.members if tag_count in m.request.spec.reads}
    return found
