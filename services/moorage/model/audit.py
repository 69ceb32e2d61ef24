"""Finds what is amiss in the state: facts from outside can break rules and overfill nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from moorage.model import checker
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Rule, Spread
from moorage.model.constraints.group import distance
from moorage.model.entities import Member, Node, Spec
from moorage.model.tables import member_of


def rule_breakers(state: ClusterState) -> list[Member]:
    """The running members whose rules do not hold, the latest first."""
    return _faulty((spec for spec in state.specs.values() if spec.rules), checker.unmet)


def skewed(state: ClusterState) -> list[Member]:
    """Those in a domain that is fuller than their `spread` allows, the latest first."""
    return _faulty((spec for spec in state.specs.values() if spec.wakes_on_arrivals), checker.skew)


def _faulty(specs: Iterable[Spec], fault: Callable[[Member], object]) -> list[Member]:
    found = [
        member
        for spec in specs
        for request in spec.requests
        for member in request.members.values()
        if fault(member)
    ]
    return sorted(found, key=lambda member: -member.generation)


def overfill(node: Node) -> dict[str, int]:
    return {
        name: -node.unused(name)
        for name, free in node.free.items()
        if free < 0 and node.unused(name) < 0
    }


def overfilled(state: ClusterState) -> list[Node]:
    return [node for node in state.nodes.values() if overfill(node)]


RECONCILING = "reconciling"
"""While agents reconcile, this counter says why: `LOST_LEDGER` or `RESTORED`."""
LOST_LEDGER, RESTORED = 1, 2


def awaited_agents(state: ClusterState) -> list[str]:
    """The nodes whose agents have yet to reconcile. After a restore, silent ones count too."""
    if not (cause := state.tables.counters.get(RECONCILING)):
        return []
    nodes = (state.nodes.get(n) for n, row in state.tables.agents.items() if not row.has_reconciled)
    return sorted(
        node.id
        for node in nodes
        if node and not node.down and (cause == RESTORED or not node.fields.get("silent"))
    )


def unbooked_work(state: ClusterState, node: Node) -> list[str]:
    """In words, what may run on a node apart from its members."""
    if node.down:
        return []
    tables = state.tables
    found = [
        f"{request_id} runs there, but is not booked there"
        for request_id, _, kind in tables.drift.get(node.id, ())
        if kind in ("unbooked", "elsewhere")
    ]
    found += sorted(
        f"{member_of(key)[0]} has yet to be confirmed stopped"
        for key, stops in tables.stopping.items()
        if any(stop.node == node.id for stop in stops)
    )
    if node.id in awaited_agents(state):
        found.append("its agent has yet to say what runs there")
    return found


def faults(state: ClusterState) -> int:
    return len(rule_breakers(state)) + len(overfilled(state)) + len(skewed(state))


def soft_distances(state: ClusterState) -> dict[Member, int]:
    """For each member with a soft rule that does not hold, how far they are from holding."""
    found = {}
    for spec in state.specs.values():
        for request in spec.requests if spec.soft_rules else ():
            for member in request.members.values():
                if far := sum(_soft_distance(rule, member.destination) for rule in spec.soft_rules):
                    found[member] = far
    return found


def _soft_distance(rule: Rule, node: Node) -> int:
    return distance(rule, node) + (isinstance(rule, Spread) and rule.is_skewed(node))
