"""One node, request, member or move, as every view shows it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

import orjson
from msgspec import to_builtins

from moorage.model import indexes
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints.group import distance
from moorage.model.entities import Member, Node, Request, Spec
from moorage.model.equipment import read_grant
from moorage.model.nodes import NODE
from moorage.placement.stuck import what_is_stuck
from moorage.scheduling.diagnosis import diagnose
from moorage.search.selector import NodeSelector
from moorage.web import lifecycle, measured, shapes
from moorage_schemas.quantities import published


def has_label(each: Node, label: str) -> bool:
    """`label` is KEY=VALUE, or a KEY with any value."""
    name, equals, value = label.partition("=")
    own = label_of(each, name)
    return own is not None and (not equals or own == value)


def tags_of(spec: Spec) -> list[str]:
    """Without those that stand for its facts."""
    facts = spec.terms.facts
    return [tag for tag in spec.tags if not (facts and tag in facts.tags())]


def label_of(each: Node, name: str) -> str | None:
    """Not from its `domains`, which also hold its facts."""
    return each.id if name == NODE else each.fields.get("labels", {}).get(name)


def amounts(amounts: Mapping[str, int]) -> shapes.Amounts:
    """A total past 64 bits is given as a float, which JSON can carry."""
    shown = {name: published(name, amount) for name, amount in sorted(amounts.items())}
    return {name: float(amount) if amount >= 1 << 63 else amount for name, amount in shown.items()}


def node_state(state: ClusterState, each: Node) -> shapes.NodeState:
    if each.down:
        return "down"
    if each.fields.get("silent"):
        return "unreachable"
    if each.fields.get("unverified"):
        return "reconciling"
    if each.fields.get("cordoned"):
        return "draining" if each.id in state.tables.drains else "cordoned"
    return "open" if each.open else "reconciling"  # with the source of an import


def drain_progress(selector: NodeSelector, each: Node) -> shapes.DrainProgress | None:
    """Until moves have been sought, nothing is known to be stuck."""
    tables = selector.state.tables
    if (row := tables.drains.get(each.id)) is None:
        return None
    group = row.group or each.id
    has_plan = any((p.cause, p.subject) == ("drain", group) for p in tables.plans.values())
    stuck = what_is_stuck(selector, each)[1]
    # After a plan that leaves work behind, the next search may find more moves or evictions.
    is_sought = row.stuck is None or row.plan is not None
    if stuck and is_sought and (row.evict or not has_plan):
        return {"planned": False, "blocked": False, "stuck": [], "outlook": None, "plan": None}
    stops = (stop for own in tables.stopping.values() for stop in own if stop.node == each.id)
    is_stopping = not each.fields.get("silent") and any(not stop.forgotten for stop in stops)
    is_busy = has_plan or is_stopping or any(seat.allocation.move for seat in each.members)
    return {
        "planned": True,
        "blocked": bool(stuck) and not is_busy,
        "stuck": stuck,
        "outlook": row.outlook,
        "plan": cast("shapes.DrainPlan | None", row.plan if has_plan else None),
    }


def utilisation(each: Node, weighed: list[str]) -> float:
    return round(each.utilisation(weighed) or 0.0, 3)


def node_summary(state: ClusterState, each: Node, weighed: list[str]) -> shapes.NodeSummary:
    imported, ratios = each.fields.get("imported"), each.fields.get("overcommit")
    shown = {
        "id": each.id,
        "state": node_state(state, each),
        "labels": each.fields.get("labels", {}),
        "taints": sorted(each.taints),
        "capacity": amounts(each.limits),
        "used": amounts(each.used()),
        "members": len(each.members),
        "utilisation": utilisation(each, weighed),
        "drift": lifecycle.drift_on(state, each.id),
        **measured.of_node(state, each),
    }
    if ratios:
        shown["overcommit"] = ratios
    if imported:
        shown["source"] = imported["source"]
    return cast(shapes.NodeSummary, shown)


def allocation(seat: Member) -> shapes.Allocation:
    owner = seat.request
    shown = {
        "id": owner.id,
        "index": seat.index,
        "node": seat.node.id,
        "tenant": owner.spec.tenant,
        "resources": owner.spec.published,
        "generation": seat.generation,
        "incoming": seat.incoming,
        "moving_to": seat.destination.id if seat.move else None,
        **read_grant(seat.grant).shown,
    }
    if owner.meta is not None:
        shown["meta"] = orjson.loads(owner.meta)
    if (facts := owner.spec.terms.facts) and facts.names:
        shown["names"] = list(facts.names)
    if owner.was_adopted:
        shown["was_adopted"] = True
    return cast(shapes.Allocation, shown)


def allocation_with_use(state: ClusterState, seat: Member) -> shapes.Allocation:
    return {**allocation(seat), **measured.of_member(state, seat)}


def request_summary(selector: NodeSelector, each: Request) -> shapes.RequestSummary:
    spec = each.spec
    shown: shapes.RequestSummary = {
        "id": each.id,
        "tenant": spec.tenant,
        "resources": spec.published,
        "count": spec.count,
        "running": len(each.members),
        "waiting": each.unplaced(),
        "stopped": indexes.size(each.stopped),
        "priority": spec.priority,
        "tags": tags_of(spec),
        "since": each.since,
    }
    if spec.terms.source:
        shown["source"] = spec.terms.source
    if uses := measured.of_request(selector.state, each):
        shown["measured"] = uses
    if shown["waiting"]:
        diagnosis = diagnose(selector, each)
        shown["reason"], shown["detail"] = diagnosis.reason, diagnosis.detail
    return shown


def rules_in_words(each: Request) -> list[shapes.RuleStanding]:
    nodes = {member.destination for member in each.members.values()}
    return [
        {"rule": rule.describe(), "soft": soft, "holds": not any(distance(rule, n) for n in nodes)}
        for soft, rules in ((False, each.spec.rules), (True, each.spec.soft_rules))
        for rule in rules
    ]


def move(state: ClusterState, number: int) -> shapes.Move:
    record = to_builtins(state.tables.moves[str(number)])
    names = ("id", "index", "from", "to", "cause", "state", "since")
    return cast(shapes.Move, {"move": number} | {name: record[name] for name in names})
