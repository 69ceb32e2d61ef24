"""The commands that add, describe, close, fail and remove nodes."""

from __future__ import annotations

from operator import attrgetter
from typing import cast

from moorage.model import audit, checker, commands, homes
from moorage.model.changes import AdvanceMove, SetNode
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Node, Request
from moorage.model.equipment import SEAT, SEPARATOR, read_grant
from moorage.model.nodes import NodeFields
from moorage.model.plain_json import Json
from moorage.placement.rejection import Rejection, known_node
from moorage.scheduling.obstacles import some_of
from moorage.scheduling.stopping import stop_members
from moorage.scheduling.violations import at_risk_from, report_broken_rules, report_violation
from moorage.search.kernels.layout import SLOTS
from moorage.search.selector import NodeSelector
from moorage_schemas.quantities import readable

_AGE = attrgetter("generation")


def describe(selector: NodeSelector, node_id: str, body: commands.DescribeNode) -> None:
    state, fields = selector.state, body.fields
    keep = fields.pop("keep", False)
    state.emit("accepted", id=node_id)
    if node := state.nodes.get(node_id):
        if keep:
            fields = _filled_in(dict(node.fields), fields)
        else:
            back = {"down": False, "cordoned": True} if node.down else {}
            fields = {**node.fields, **fields, **back}
        _describe_anew(selector, node, cast(NodeFields, fields))
    else:
        fields["slot"] = slot_for(state, node_id, fields)
        state.apply(SetNode(node_id, cast(NodeFields, fields)))


def slot_for(state: ClusterState, node_id: str, fields: Json) -> int:
    """Of a new node. Raises Rejection if it cannot be added."""
    if "capacity" not in fields:
        raise Rejection("invalid", f"capacity: required, because the pool has no node {node_id!r}")
    if len(state.nodes) > SLOTS:
        raise Rejection("refused", f"a pool holds at most {SLOTS + 1:,} nodes")
    return state.spare_slot()


def set_cordoned(state: ClusterState, node_id: str, is_cordoned: bool) -> None:
    node = known_node(state, node_id)
    state.emit("accepted", node=node_id)
    state.apply(SetNode(node_id, node.fields | {"cordoned": is_cordoned}))


def remove(state: ClusterState, node_id: str) -> None:
    if cause := what_keeps(state, known_node(state, node_id)):
        raise Rejection("refused", cause)
    for request, index in list(homes.members_at_home_on(state, node_id)):
        homes.abandon_storage(state, request, index)
    state.emit("accepted", node=node_id)
    state.apply(SetNode(node_id, None))


def what_keeps(state: ClusterState, node: Node) -> str | None:
    """Why a node cannot be removed."""
    if node.members:
        names = some_of(sorted(member.name for member in node.members))
        return f"{node.id} is not empty: it runs {names}"
    if unbooked := audit.unbooked_work(state, node):
        return f"{some_of(unbooked)}; if {node.id} is off, send node_down first"
    at_home = homes.members_at_home_on(state, node.id)
    if tied := sorted({each.id for each, index in at_home if _is_kept_there(state, each, index)}):
        return f"{node.id} keeps the storage of {some_of(tied)}; release or forget that first"
    return None


def _is_kept_there(state: ClusterState, request: Request, index: int) -> bool:
    home, facts = homes.home_of(state, request, index), request.spec.terms.facts
    is_tied = (home and home.room) or (facts and (facts.tie or facts.starts_only_here))
    return bool(is_tied) and request.phase(index) == "stopped"


def fail(state: ClusterState, named: str | list[str]) -> None:
    """The nodes are down and fenced. What was moving to or from them may run at its other end."""
    names = [named] if isinstance(named, str) else dict.fromkeys(named)
    nodes = [known_node(state, name) for name in names]
    state.emit("accepted", **({"node": named} if isinstance(named, str) else {"nodes": [*names]}))
    is_restored = state.tables.counters.get(audit.RECONCILING) == audit.RESTORED
    unverified = set(audit.awaited_agents(state) if is_restored else ())
    for node in nodes:
        state.apply(SetNode(node.id, node.fields | {"down": True}))
        state.put(state.tables.drift, node.id, None)
    members = sorted({seat.allocation for node in nodes for seat in node.members}, key=_AGE)
    for member in members:
        if member.target:
            why = "one of its nodes is down"
            state.apply(AdvanceMove(member.request.id, member.index, member.move, "node_down", why))
    # What may run on another node already, or may have been released since, is not restarted.
    drift = (each for found in state.tables.drift.values() for each in found)
    elsewhere = {(request_id, index) for request_id, index, kind in drift if kind == "elsewhere"}
    sure: list[Member] = []
    unsure: list[Member] = []
    for member in members:
        is_unsure = member.node.id in unverified or (member.request.id, member.index) in elsewhere
        if not member.target:
            (unsure if is_unsure else sure).append(member)
    stop_members(state, unsure, "lost", then="stop")
    stop_members(state, sure, "lost")


def _filled_in(known: Json, offered: Json) -> Json:
    merged = offered | known | {name: offered[name] for name in offered.keys() & {"facts"}}
    for name in offered.keys() & known.keys() & {"capacity", "labels", "overcommit"}:
        merged[name] = offered[name] | known[name]
    return merged


def _describe_anew(selector: NodeSelector, node: Node, fields: NodeFields) -> None:
    """New labels or less capacity may break what held: that is reported, and nothing stops."""
    state, at_risk = selector.state, {}
    if fields.get("labels") != node.fields.get("labels"):
        specs = dict.fromkeys(member.request.spec for member in node.members)
        at_risk = dict.fromkeys(seat.allocation for seat in node.members)
        at_risk |= checker.dependants(node.members)
        at_risk |= at_risk_from(selector, specs, Node(node.id, fields), len(node.members))
    sound = [member for member in at_risk if not checker.unmet(member)]
    overfill_before, cores_before = audit.overfill(node), node.whole_cores
    state.apply(SetNode(node.id, fields))
    for name, amount in audit.overfill(node).items():
        if amount > overfill_before.get(name, 0):
            _report_overfill(state, node, name, amount)
    if node.whole_cores < cores_before and max(node.cores, default=-1) >= node.whole_cores:
        for member in sorted(node.members, key=_AGE):
            if max(read_grant(member.grant).cores, default=-1) >= node.whole_cores:
                report_violation(state, member, f"only {node.whole_cores} cores are left")
    report_broken_rules(state, sound)


def _report_overfill(state: ClusterState, node: Node, key: str, amount: int) -> None:
    device, _, resource = key.rpartition(SEPARATOR)
    if not device or device in node.devices:
        where = f" on {device}" if device else ""
        what = f"{resource}{where} is overfilled by {readable(resource, amount)}"
    elif resource == SEAT:  # said once, and not for each of the device's resources
        what = f"its device {device} is gone"
    else:
        return
    for member in sorted(node.members, key=_AGE):
        if key in dict(member.charge):
            report_violation(state, member, what)
