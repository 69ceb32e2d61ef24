"""Stops members, and announces the rules of running work that facts from outside have broken."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter

from moorage.model import checker, evictions, homes, lifecycle
from moorage.model.changes import AdvanceMove, Stop
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Node, Spec
from moorage.model.lifecycle import Sequel, StopEvent
from moorage.model.plain_json import Json
from moorage.model.tables import Home, UnconfirmedStop, member_key
from moorage.search.selector import NodeSelector


def stop_members(
    state: ClusterState,
    members: list[Member],
    event: StopEvent,
    details: Json | None = None,
    then: Sequel | None = None,
) -> None:
    """Take members off their nodes, and report the members whose affinity is now unmet."""
    rest = evictions.taken_along(members) if event in ("lost", "evicted") and not then else ()
    relied_on = []
    for member in [*members, *rest] if rest else members:
        for tag_count in member.request.spec.counted_in:
            if tag_count.watchers:
                relied_on.append(member.target or member)
                break
    dependants = checker.dependants(relied_on) if relied_on else None
    for member in members:
        _stop(state, member, event, details, then)
    for member in rest:
        _stop(state, member, "evicted", None, None)
    if dependants:
        report_broken_rules(state, (each for each in dependants if each in each.node.members))


def _stop(
    state: ClusterState, member: Member, event: StopEvent, details: Json | None, then: Sequel | None
) -> None:
    request_id, index = member.request.id, member.index
    if then or state.hosts or state.tables.definitions:
        _leave_behind(state, member, event, then)
    state.stop(Stop(request_id, index, event, details, then))
    if member.target:
        why = f"its allocation was {event}"
        state.apply(AdvanceMove(request_id, index, member.move, "released", why))


def _leave_behind(
    state: ClusterState, member: Member, event: StopEvent, then: Sequel | None
) -> None:
    """Note where a member's storage and definition are, and where it may run for a while yet."""
    tables, spec, node = state.tables, member.request.spec, member.node
    key, facts = member_key(member.request.id, member.index), spec.terms.facts
    if then:
        state.put(tables.homes, key, homes.home_at(node, spec, member.grant))
    elif lifecycle.TRANSITIONS["running", event] == "gone":
        state.put(tables.definitions, key, None)
    elif facts or key in tables.definitions:
        state.put(tables.homes, key, Home(node.id, spec.tenant))
    volumes = facts.volumes if facts else ()
    if event in lifecycle.STILL_RUNS_AFTER and (volumes or then):
        stops = [
            UnconfirmedStop(each.id, member.generation, volumes, event == "forgotten", spec.tenant)
            for each in dict.fromkeys((node, member.destination))
            if (each.facts or (then and each.id in tables.agents)) and not each.down
        ]
        if stops:
            state.put(tables.stopping, key, [*tables.stopping.get(key, ()), *stops])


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
            maximums = (high for (high, _), who in tag_count.maximums.items() if domain in who.at)
            if any(count <= high < count + most for high in maximums):
                for near in selector.nodes_in(tag_count.scope, domain):
                    found |= {m: None for m in near.members if tag_count in m.request.spec.reads}
    return found
