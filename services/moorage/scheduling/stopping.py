"""Takes members off their nodes, and notes what they leave behind."""

from __future__ import annotations

from moorage.model import checker, evictions, homes, lifecycle
from moorage.model.changes import AdvanceMove, Stop
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member
from moorage.model.facts import in_meta
from moorage.model.lifecycle import Sequel, StopEvent
from moorage.model.plain_json import Json
from moorage.model.tables import Home, UnconfirmedStop, member_key
from moorage.scheduling.violations import report_broken_rules


def stop_members(
    state: ClusterState,
    members: list[Member],
    event: StopEvent,
    details: Json | None = None,
    then: Sequel | None = None,
    reports: bool = True,
) -> None:
    """Take members off their nodes, and report the members whose affinity is now unmet."""
    rest = evictions.taken_along(members) if event in ("lost", "evicted") and not then else ()
    relied_on = []
    for member in [*members, *rest] if rest else members:
        for tag_count in member.request.spec.counted_in:
            if tag_count.watchers:
                relied_on.append(member.target or member)
                break
    dependants = checker.dependants(relied_on) if relied_on and reports else None
    for member in members:
        _stop(state, member, event, details, then)
    for member in rest:
        _stop(state, member, "evicted", None, None, is_taken_along=True)
    if dependants:
        report_broken_rules(state, (each for each in dependants if each in each.node.members))


def _stop(
    state: ClusterState,
    member: Member,
    event: StopEvent,
    details: Json | None,
    then: Sequel | None,
    is_taken_along: bool = False,
) -> None:
    request_id, index = member.request.id, member.index
    if then or event not in ("released", "exited") or state.hosts or state.tables.definitions:
        _leave_behind(state, member, event, then, is_taken_along)
    state.stop(Stop(request_id, index, event, details, then))
    if member.target:
        why = f"its allocation was {event}"
        state.apply(AdvanceMove(request_id, index, member.move, "released", why))


def _leave_behind(
    state: ClusterState, member: Member, event: StopEvent, then: Sequel | None, is_taken_along: bool
) -> None:
    """Note where a member's storage and definition are, and where it may run for a while yet."""
    tables, spec, node = state.tables, member.request.spec, member.node
    key, facts = member_key(member.request.id, member.index), spec.terms.facts
    home = homes.home_at(node, spec, member.grant)
    # An eviction may be for the storage itself. Otherwise what must come back keeps its own.
    is_unwanted = is_taken_along or event in ("lost", "start_failed")
    if then or (is_unwanted and not spec.terms.starts_anywhere and home.room):
        state.put(tables.homes, key, home)
    elif lifecycle.TRANSITIONS["running", event] == "gone":
        state.put(tables.definitions, key, None)
    elif facts or key in tables.definitions or in_meta(member.request.meta).volumes:
        state.put(tables.homes, key, Home(node.id, spec.tenant))
    volumes = facts.volumes if facts else ()
    if event in lifecycle.STILL_RUNS_AFTER and (volumes or then):
        is_forgotten, is_released = event == "forgotten", event == "released" and not then
        stops = [
            UnconfirmedStop(
                each.id, member.generation, volumes, is_forgotten, spec.tenant, is_released
            )
            for each in dict.fromkeys((node, member.destination))
            if (each.facts or (then and each.id in tables.agents)) and not each.down
        ]
        if stops:
            state.put(tables.stopping, key, [*tables.stopping.get(key, ()), *stops])
