"""Finds what keeps a request from starting. `obstacles.py` has the words."""

from __future__ import annotations

from typing import assert_never

import numpy as np

from moorage.model import audit, checker, homes, indexes, shares
from moorage.model.constraints import Bound, Label
from moorage.model.entities import Awaiting, Node, Pin, Request, Spec
from moorage.model.equipment import SEPARATOR
from moorage.model.holds import node_of
from moorage.model.reservations import lift_for, lifted, lifted_for
from moorage.model.room import could_hold, misfit, oversize
from moorage.model.tables import member_of
from moorage.scheduling import capacity
from moorage.scheduling.headroom.guard import guard_of
from moorage.scheduling.holding import barred_by_holders
from moorage.scheduling.obstacles import (
    AwaitingStop,
    BackingOff,
    Diagnosis,
    Forbidden,
    ImportUnderWay,
    MovesPaused,
    NoOpenNode,
    NoSuchDevice,
    Obstacle,
    OverQuota,
    PinnedTo,
    Reason,
    RestStopped,
    RoomHeld,
    Scattered,
    ShortInTotal,
    ShortOnEachNode,
    TooFewDomains,
    TooLarge,
    Unreconciled,
    VolumeHeld,
    needs,
)
from moorage.scheduling.pins import overdrafts, start_fewest
from moorage.scheduling.reservations import has_plan
from moorage.search.gangs import one_by_one
from moorage.search.kernels.compiled import Mask
from moorage.search.kernels.layout import OPEN
from moorage.search.queries import Waive
from moorage.search.selector import NodeSelector, Survey

CAUSES_NAMED = 3
NODES_PROBED = 8


def diagnose(selector: NodeSelector, request: Request) -> Diagnosis:
    """All that keeps the fewest members that could start next from starting."""
    if 0 < request.unplaced() < request.need():
        return Diagnosis(request.spec, request.need(), [RestStopped(request.unplaced())])
    if indexes.size(request.waiting) < request.need():
        return diagnose_pinned(selector, request, set(request.pins.values()))
    state, spec, need = selector.state, request.spec, request.need()
    quota = _quota(selector, request, need) or _quota_of_partners(selector, request)
    if state.tables.is_half_imported:  # what room there is will be known only afterwards
        return Diagnosis(spec, need, [quota or ImportUnderWay()])
    with lifted_for(state, request):
        room = _room(selector, spec, need)
        rules = _rules_besides(selector, spec) if room else _rules(selector, request, need)
        if state.tables.holds and (held := _held(selector, spec, need)):
            room, rules = held, None
    is_hopeless = isinstance(room, (TooLarge, NoSuchDevice))
    found = (room, quota, rules) if is_hopeless else (quota, room, rules)
    obstacles = [each for each in found if each] + _paused(selector, request)
    if not obstacles and (bars := barred_by_holders(selector, request)):
        obstacles = [RoomHeld(list(dict.fromkeys(node.id for node, _ in bars)))]
    if spec.terms.facts and (volume := _volume_held(selector, request, None)):
        obstacles = [volume, *(each for each in obstacles if not isinstance(each, Forbidden))]
    if state.tables.agents and isinstance(room, NoOpenNode):
        obstacles = _unreconciled(selector) or obstacles
    obstacles = obstacles or _headroom(selector, request)
    return Diagnosis(spec, need, obstacles or [Forbidden(0, [], [])])


def diagnose_pinned(selector: NodeSelector, request: Request, pins: set[Pin]) -> Diagnosis:
    obstacles: list[Obstacle] = []
    for awaiting in Awaiting.BACK_OFF, Awaiting.STOP, Awaiting.ROOM:
        if nodes := sorted(pin.node for pin in pins if pin.awaiting is awaiting):
            obstacles.append(_awaited(selector, request, awaiting, nodes))
    first = min(index for index, pin in request.pins.items() if pin in pins)
    over = overdrafts(selector.state, request)
    quota = OverQuota(over) if over else None
    home = selector.state.nodes.get(request.pins[first].node)
    if isinstance(obstacles[0], PinnedTo) and home:
        volume = _volume_held(selector, request, home)
        obstacles[:0] = [volume] if volume else []
    if quota:
        has_room = isinstance(obstacles[0], PinnedTo) and obstacles[0].objection is None
        obstacles.insert(0 if has_room else len(obstacles), quota)
    elif isinstance(obstacles[0], PinnedTo) and obstacles[0].objection is None:
        obstacles = _headroom(selector, request) or obstacles
    return Diagnosis(request.spec, 1, obstacles + _paused(selector, request))


def forbidden(selector: NodeSelector, spec: Spec, survey: Survey, among: Mask) -> Forbidden:
    """Which rules rule out these slots."""
    verdicts = survey.verdicts[among]
    counts = np.bincount(~verdicts[verdicts < 0])
    worst = [int(n) for n in np.argsort(-counts, kind="stable")[:CAUSES_NAMED] if counts[n]]
    further: list[str] = []
    if worst and len(spec.rules) > 1:
        # The scan stops at a node's first failed rule, so one node is asked about the rest.
        node = selector.columns.nodes[int((among & (survey.verdicts == ~worst[0])).argmax())]
        named = [survey.query.causes[number] for number in worst]
        failed = [r for r in spec.rules if node and r not in named and not r.admits(node, None)]
        further = [f"its rule {rule.describe()}" for rule in failed[:CAUSES_NAMED]]
    causes = [(survey.query.cause(number), int(counts[number])) for number in worst]
    return Forbidden(len(verdicts), causes, further)


def _awaited(
    selector: NodeSelector, request: Request, awaiting: Awaiting, nodes: list[str]
) -> Obstacle:
    match awaiting:
        case Awaiting.BACK_OFF:
            row = selector.state.tables.back_offs.get(request.id)
            return BackingOff(nodes[0], *((row.detail, row.has_exited) if row else ()))
        case Awaiting.STOP:
            return AwaitingStop(nodes[0])
        case Awaiting.ROOM:
            facts = request.spec.terms.facts
            tie = (facts.tie or facts.starts_only_here) if facts else None
            if not tie and request.spec.movable:
                is_kept = homes.kept_for(selector.state, request, nodes[0])
                tie = (
                    "local storage" if is_kept else "a definition that may have been started there"
                )
            # A gang that must start whole may be kept out by any one of its nodes.
            found = (
                _objection_at_home(selector, request, each) for each in nodes[: request.need()]
            )
            objection, reason = next((each for each in found if each[0]), (None, "capacity"))
            return PinnedTo(nodes, objection, reason, tie)
        case _:
            assert_never(awaiting)


def _objection_at_home(
    selector: NodeSelector, request: Request, node_id: str
) -> tuple[str | None, Reason]:
    spec, node = request.spec, selector.state.nodes.get(node_id)
    if node is None:
        return "the pool has no such node now", "capacity"
    if not node.open:
        condition = "unreachable" if node.fields.get("silent") else "cordoned"
        if not (node.down or node.fields.get("silent") or node.fields.get("cordoned")):
            condition = "closed until every agent has said what runs"
            if node.fields.get("importing"):
                condition = "closed until its import ends"
        return f"{node_id} is {'down' if node.down else condition}", "capacity"
    if not could_hold(spec, node):
        return f"it needs {needs(spec)}, which {node_id} could not hold even when empty", "capacity"
    state = selector.state

    def misfit_now() -> str | None:
        return misfit(spec, node, homes.with_own_disks(selector.grant(spec, node), home))

    with state.trial(), lifted_for(state, request):
        index = min(index for index, pin in request.pins.items() if pin.node == node_id)
        home = homes.give_back_storage(state, request, index)
        lack = misfit_now()
        with lifted(state, [key for key in state.tables.holds if node_of(key) == node_id]):
            is_held = not misfit_now()
    if objection := checker.objection(spec, node):
        return objection, "rules"
    if lack and is_held:
        return "its room is held for another request or a plan of moves", "reserved"
    if lack:
        return f"it {lack}" if lack.startswith("needs") else lack, "capacity"
    unmet = next((rule for rule in spec.minimums if rule.penalty(node)), None)
    return (f"its rule {unmet.describe()} would not hold", "rules") if unmet else (None, "capacity")


def _volume_held(selector: NodeSelector, request: Request, only: Node | None) -> VolumeHeld | None:
    """Another has one of its volumes, on every node that it could have it from."""
    state, spec = selector.state, request.spec
    if not spec.terms.facts:
        return None
    held: dict[tuple[str, str], VolumeHeld] = {}
    for key, stop, volume, domain in homes.stops_in_the_way(state, spec):
        held[volume.scope, domain] = VolumeHeld(
            volume.name, member_of(key)[0], stop.node, True, stop.tenant
        )
    for volume in spec.terms.facts.volumes:
        for other in state.tag_counts.carriers_of_any([volume.name]):
            if other.terms.facts and any(map(volume.clashes_with, other.terms.facts.volumes)):
                for each in (m for r in other.requests for m in r.members.values()):
                    domain = each.node.domains.get(volume.scope, "")
                    found = VolumeHeld(
                        volume.name, each.request.id, each.node.id, False, other.tenant
                    )
                    held[volume.scope, domain] = found
    if not held:
        return None
    able = [node for node in ([only] if only else state.nodes.values()) if node.open]
    able = [node for node in able if node.facts and not any(node.facts.lacks(spec.terms.facts))]
    causes = [[c for (s, d), c in held.items() if node.domains.get(s) == d] for node in able]
    return min(causes[0], key=str) if causes and all(causes) else None


def _headroom(selector: NodeSelector, request: Request) -> list[Obstacle]:
    state = selector.state
    if not state.settings.headroom or request.id in state.tables.restarts:
        return []
    with state.trial():
        lift_for(state, request)
        objection = start_fewest(selector, request) and guard_of(selector).objection([request.spec])
    return [objection] if objection else []


def _unreconciled(selector: NodeSelector) -> list[Obstacle]:
    awaited = audit.awaited_agents(selector.state)
    return [Unreconciled(awaited)] if awaited else []


def _paused(selector: NodeSelector, request: Request) -> list[Obstacle]:
    state = selector.state
    return [MovesPaused()] if state.settings.paused and has_plan(state, request) else []


def _quota_of_partners(selector: NodeSelector, request: Request) -> OverQuota | None:
    """It is within its quota alone, but not with the waiting partners that it needs."""
    state, spec = selector.state, request.spec
    if not (spec.minimums and state.tables.tenants):
        return None
    group = {request: None}
    for tag_count in spec.depends_on:
        carriers = (each for each in state.tag_counts.carriers_of(tag_count) if each.minimums)
        waiting = (r for each in carriers for r in each.requests if r.waiting)
        if not tag_count.total and (first := min(waiting, key=lambda r: r.order, default=None)):
            group[first] = None
    overdrafts = shares.overdrafts_to_start_together(state, group) if len(group) > 1 else []
    return OverQuota(overdrafts) if overdrafts else None


def _quota(selector: NodeSelector, request: Request, need: int) -> OverQuota | None:
    state = selector.state
    overdrafts = state.tables.tenants and shares.overdrafts_to_start(state, request, need)
    return OverQuota(overdrafts) if overdrafts else None


def _room(selector: NodeSelector, spec: Spec, need: int) -> Obstacle | None:
    columns = selector.columns
    if not (open_nodes := columns.open_nodes()):
        return NoOpenNode()
    free = {name: columns.free(name) for name, _ in spec.amounts}
    scarce = [name for name, each in spec.amounts if each > free[name].most]
    fitting = 0 if scarce else int(selector.survey(spec).copies.sum())
    if fitting >= need:
        return None
    equipment = capacity.lack_of_equipment(selector, spec, need) if spec.equipped else None
    if isinstance(equipment, NoSuchDevice):
        return equipment
    if not fitting and capacity.is_too_large(selector, spec):
        named = dict(spec.amounts) if columns.too_small_for(spec) else scarce
        largest = {name: capacity.largest_limit(selector, name) for name in named}
        return TooLarge({n: largest[n] for n, each in spec.amounts if largest.get(n, each) < each})
    if equipment:
        return equipment
    if short := [name for name, each in spec.amounts if each * need > free[name].total]:
        return ShortInTotal({name: free[name].total for name in short}, open_nodes)
    if scarce:
        most = {name: free[name].most for name in scarce}
        return ShortOnEachNode(most, {name: free[name].total for name in scarce})
    roomy = {
        name: int((capacity.free_on_open_nodes(selector, name) >= amount).sum())
        for name, amount in spec.amounts
    }
    return Scattered(fitting, roomy)


def _rules(selector: NodeSelector, request: Request, need: int) -> Obstacle | None:
    """There is room. Go as far as the members can, and see what stops the next."""
    spec = request.spec
    if too_few := _too_few_domains(selector, spec, need):
        return too_few
    with selector.state.trial():
        started = one_by_one(selector, request, need - 1, 0)
        survey = selector.survey(spec)
        found = forbidden(selector, spec, survey, survey.copies > 0)
        is_stopped = selector.find(spec) is None
    if is_stopped and not found.causes and found.nodes:
        found.causes = [("a rule of running work", found.nodes)]
    found.started = started
    return found if is_stopped else None


def _rules_besides(selector: NodeSelector, spec: Spec) -> Forbidden | None:
    """Room is short. Say so too if the rules allow no open node, whatever room it had."""
    if not (spec.rules or selector.columns.taints):
        return None
    if any(node and _plainly_allows(node, spec) for node in selector.columns.nodes[:NODES_PROBED]):
        return None
    survey = selector.survey(spec, Waive.RESIDENTS | Waive.MAXIMUMS | Waive.OWN_MINIMUMS)
    is_open = selector.columns.values[OPEN] > 0
    if not is_open.any() or (survey.verdicts[is_open] >= 0).any():
        return None
    found = forbidden(selector, spec, survey, is_open)
    found.have_room = False
    return found


def _plainly_allows(node: Node, spec: Spec) -> bool:
    """Whatever runs there. One such node saves a reading of them all."""
    if not node.open or node.taints - spec.tolerates or oversize(spec, node):
        return False
    for rule in spec.rules:
        is_maximum = isinstance(rule, Bound) and not rule.low and rule.scope in node.domains
        if not (is_maximum or (isinstance(rule, Label) and rule.admits(node))):
            return False
    return True


def _too_few_domains(selector: NodeSelector, spec: Spec, need: int) -> TooFewDomains | None:
    """The gang is larger than its own maximum count allows, even in an empty pool."""
    for rule in spec.rules:
        if isinstance(rule, Bound) and rule.own and rule.high < need:
            codes = selector.domains(rule.tag_count.scope)[selector.columns.values[OPEN] > 0]
            if (domains := int(np.count_nonzero(np.unique(codes)))) * rule.high < need:
                return TooFewDomains(rule.describe(), rule.tag_count.scope, rule.high, domains)
    return None


def _held(selector: NodeSelector, spec: Spec, need: int) -> RoomHeld | None:
    """It could start but for room that is held for others."""
    nodes = [selector.state.nodes[node_id] for node_id in selector.state.held_nodes]
    for name, amount in spec.amounts:
        nodes = [node for node in nodes if node.unused(name) >= amount]
    if not nodes:
        return None
    survey = selector.survey(spec)
    fitting, gained, where = int(survey.copies[survey.verdicts >= 0].sum()), 0, []
    for node in sorted(nodes, key=lambda node: node.slot):
        if not node.open or survey.verdicts[node.slot] < 0:
            continue
        copies = min([node.unused(name) // each for name, each in spec.charge(node)], default=0)
        if spec.claims and not any(SEPARATOR in name for name in node.held):
            copies = min(copies, int(bool(selector.grant(spec, node))))
        if (more := copies - int(survey.copies[node.slot])) > 0:
            gained += more
            where.append(node.id)
            if fitting + gained >= need > fitting:
                return RoomHeld(where)
    return None
