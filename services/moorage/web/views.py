"""Reads a pool's state for people and programs. An unknown id raises KeyError."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from heapq import nsmallest
from typing import TypeVar, cast

import orjson
from msgspec import to_builtins
from msgspec.structs import asdict

from moorage.model import audit, indexes, shares
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints.group import distance
from moorage.model.entities import Member, Node, Request, Spec
from moorage.model.equipment import device_key, read_grant
from moorage.model.nodes import NODE
from moorage.model.settings import CONNECTOR_HEARD
from moorage.placement.stuck import what_is_stuck
from moorage.scheduling.diagnosis import diagnose
from moorage.search import loads
from moorage.search.selector import NodeSelector
from moorage.web import fullness, lifecycle, measured, shapes
from moorage.web.failover import survives
from moorage.web.why import try_place, why
from moorage_schemas.quantities import published

__all__ = [
    "moves", "node", "node_map", "nodes", "request", "requests", "snapshot", "status", "tenants",
    "try_place", "why",
]  # fmt: skip

T = TypeVar("T")
PAGE = 100
USUAL_GROUPINGS = ("rack", "zone")


def status(selector: NodeSelector) -> shapes.Status:
    fences = {name: row.failure for name, row in sorted(selector.state.tables.fences.items())}
    whole = totals(selector) | {"failover": survives(selector), "fences": fences}
    return {**whole, **measured.of_pool(selector.state)}


def totals(selector: NodeSelector) -> shapes.Status:
    state = selector.state
    used: dict[str, int] = {}
    for usage in state.usage.values():
        for name, amount in usage.items():
            used[name] = used.get(name, 0) + amount
    # Every pool with CPU has ECU, but it is worth showing only where work asks for it.
    capacity = {
        n: total for n, total in state.capacity.items() if total and (n != "ecu" or used.get(n))
    }
    moving = len(state.tables.moves)
    settings = asdict(state.settings) | {
        "headroom": to_builtins(state.settings.headroom),
        "default_resources": _shown(state.settings.default_resources),
        "expected_sizes": [
            size | {"resources": _shown(size["resources"])}
            for size in state.settings.expected_sizes
        ],
    }
    return {
        "seq": state.seq,
        "pool": state.pool,
        "nodes": len(state.nodes),
        "open_nodes": sum(each.open for each in state.nodes.values()),
        "running": sum(len(each.members) for each in state.nodes.values()) - moving,
        "waiting": sum(state.waiting.values()),
        "stopped": sum(indexes.size(r.stopped) for r in state.requests.values() if r.stopped),
        "moving": moving,
        "drift": sum(map(len, state.tables.drift.values())),
        "reconciling": audit.awaited_agents(state),
        "unevenness": loads.unevenness(selector.columns),
        "capacity": _shown(capacity),
        "used": _shown({name: used.get(name, 0) for name in capacity}),
        "settings": settings,
        "connector_heard": state.tables.counters.get(CONNECTOR_HEARD),
    }


def nodes(
    selector: NodeSelector,
    after: str | None = None,
    limit: int = PAGE,
    label: str | None = None,
    drift: bool = False,
) -> shapes.Page[shapes.NodeSummary]:
    state, weighed = selector.state, loads.weighed(selector.columns)
    keys: Iterable[str] = state.tables.drift if drift else state.nodes
    if label is not None:
        keys = (key for key in keys if has_label(state.nodes[key], label))
    return _page(
        state, keys, after, limit, lambda key: node_summary(state, state.nodes[key], weighed)
    )


def node(selector: NodeSelector, node_id: str) -> shapes.NodeDetail:
    state = selector.state
    found = state.nodes[node_id]
    devices: list[shapes.Device] = []
    for device in found.fields.get("devices", ()):
        capacity, name = device["capacity"], device["id"]
        used = {what: n - found.unused(device_key(name, what)) for what, n in capacity.items()}
        devices.append(
            {
                "id": name,
                "kind": device["kind"],
                "capacity": _shown(capacity),
                "used": _shown(used),
                "fullness": fullness.rounded(fullness.of_device(found, device)),
            }
        )
    seats = sorted(found.members, key=lambda seat: seat.generation)
    work = [_with_use(state, seat) for seat in seats]
    summary = node_summary(state, found, loads.weighed(selector.columns))
    agent = state.tables.agents.get(node_id)
    return {
        **summary,
        "seq": state.seq,
        "agent": agent.agent if agent else None,
        "heard": agent.heard if agent else None,
        "drain": drain_progress(selector, found),
        "devices": devices,
        "facts": found.fields.get("facts"),
        "work": work,
        "stopped": lifecycle.stopped_on(state, node_id),
        "stopping": [
            each for each in lifecycle.unconfirmed_stops(state) if each["node"] == node_id
        ],
    }


def requests(
    selector: NodeSelector,
    after: str | None = None,
    limit: int = PAGE,
    state: str | None = None,
    tag: str | None = None,
    tenant: str | None = None,
    among: Mapping[str, Request] | None = None,
) -> shapes.Page[shapes.RequestSummary]:
    known = selector.state.requests if among is None else among
    keys = matching(selector.state, known, state, tag, tenant)
    return _page(
        selector.state, keys, after, limit, lambda key: request_summary(selector, known[key])
    )


def matching(
    pool: ClusterState,
    known: Mapping[str, Request],
    state: str | None,
    tag: str | None,
    tenant: str | None,
) -> Iterable[str]:
    keys: Iterable[str] = known
    if state == "waiting":
        keys = (each.id for each in pool.pending if each.id in known)
    elif state == "running":
        keys = (key for key, each in known.items() if each.members)
    elif state == "stopped":
        keys = (key for key, each in known.items() if each.stopped)
    if tag is not None:
        keys = (key for key in keys if tag in known[key].spec.tags)
    if tenant is not None:
        keys = (key for key in keys if known[key].spec.tenant == tenant)
    return keys


def request(selector: NodeSelector, request_id: str) -> shapes.RequestDetail:
    state = selector.state
    found, stops = state.requests[request_id], lifecycle.unconfirmed_stops(state)
    return {
        **request_summary(selector, found),
        "seq": selector.state.seq,
        "rules": found.spec.fields.get("rules", []),
        "rules_in_words": _rules_in_words(found),
        "meta": None if found.meta is None else orjson.loads(found.meta),
        "members": [_with_use(state, member) for _, member in sorted(found.members.items())],
        "on_exit": found.spec.terms.on_exit,
        "evictable": found.spec.evictable,
        "facts": found.spec.fields.get("facts"),
        "failure": lifecycle.last_failure(state, request_id),
        "stopped_members": list(lifecycle.stopped_members(state, found)),
        "stopping": [each for each in stops if each["id"] == request_id],
    }


def tenants(
    selector: NodeSelector, after: str | None = None, limit: int = PAGE
) -> shapes.Page[shapes.Tenant]:
    state = selector.state
    known = shares.standings(state)
    return _page(state, known, after, limit, lambda key: tenant(state, key, known[key]))


def tenant(state: ClusterState, name: str, standing: Mapping[str, object]) -> shapes.Tenant:
    """Its `access` has the terms for members' tokens that are not as they were at first."""
    terms = to_builtins(shares.terms_of(state, name))
    access = {field: value for field, value in terms.items() if field not in standing}
    return cast(shapes.Tenant, {"id": name, **standing, "access": access})


def moves(
    selector: NodeSelector,
    after: str | None = None,
    limit: int = PAGE,
    is_shown: Callable[[shapes.Move], bool] = bool,
) -> shapes.Page[shapes.Move]:
    state = selector.state
    keys = [key.zfill(16) for key in state.tables.moves if is_shown(_move(state, int(key)))]
    return _page(state, keys, after, limit, lambda key: _move(state, int(key)))


def node_map(
    selector: NodeSelector,
    by: str | None = None,
    resource: str | None = None,
    with_use: bool = True,
) -> shapes.NodeMap:
    """Every node in few bytes, grouped by a label: by default the rack or the zone."""
    state, weighed = selector.state, loads.weighed(selector.columns)
    labels = sorted({key for each in state.nodes.values() for key in each.fields.get("labels", ())})
    if by is None:
        by = next((key for key in USUAL_GROUPINGS if key in labels), None)
    groups: dict[str, shapes.MapGroup] = {}
    resources: set[str] = set()
    heats = measured.of_every_node(state) if with_use else {}
    for each in sorted(state.nodes.values(), key=lambda each: each.slot):
        name = (_label(each, by) or "") if by else ""
        if (group := groups.get(name)) is None:
            group = groups[name] = {
                "name": name,
                "ids": [],
                "utilisation": [],
                "fullness": [],
                "fullest": [],
                "states": [],
            }
        group["ids"].append(each.id)
        group["utilisation"].append(_utilisation(each, weighed))
        booked = fullness.shares(each)
        resources.update(booked)
        fullest = resource or max(booked, key=booked.__getitem__, default=None)
        group["fullness"].append(fullness.rounded(booked[fullest]) if fullest in booked else None)
        group["fullest"].append(fullest)
        group["states"].append(node_state(state, each))
        if heats:
            group.setdefault("measured", []).append(measured.fullest_share(heats.get(each.id, {})))
    in_order = [groups[name] for name in sorted(groups, key=lambda name: (len(name), name))]
    return {
        "seq": state.seq,
        "labels": labels,
        "resources": sorted(resources),
        "by": by,
        "groups": in_order,
    }


def snapshot(selector: NodeSelector) -> shapes.Snapshot:
    """All that the events up to its `seq` have left standing."""
    state, weighed = selector.state, loads.weighed(selector.columns)
    everyone = state.requests.values()
    return {
        "seq": state.seq,
        "pool": state.pool,
        "nodes": [node_summary(state, each, weighed) for each in state.nodes.values()],
        "allocations": [
            _allocation(member) for each in everyone for member in each.members.values()
        ],
        "waiting": [
            {"id": each.id, "count": count} for each in everyone if (count := each.unplaced())
        ],
        "stopped": [
            member
            for each in everyone
            if each.stopped
            for member in lifecycle.stopped_members(state, each)
        ],
        "stopping": list(lifecycle.unconfirmed_stops(state)),
        "moves": [_move(state, int(key)) for key in state.tables.moves],
    }


def has_label(each: Node, label: str) -> bool:
    """`label` is KEY=VALUE, or a KEY with any value."""
    name, equals, value = label.partition("=")
    own = _label(each, name)
    return own is not None and (not equals or own == value)


def tags_of(spec: Spec) -> list[str]:
    """Without those that stand for its facts."""
    facts = spec.terms.facts
    return [tag for tag in spec.tags if not (facts and tag in facts.tags())]


def _label(each: Node, name: str) -> str | None:
    """Not from its `domains`, which also hold its facts."""
    return each.id if name == NODE else each.fields.get("labels", {}).get(name)


def _page(
    state: ClusterState,
    keys: Iterable[str],
    after: str | None,
    limit: int,
    show: Callable[[str], T],
) -> shapes.Page[T]:
    chosen = nsmallest(limit + 1, keys if after is None else (key for key in keys if key > after))
    more = len(chosen) > limit > 0
    return {
        "seq": state.seq,
        "items": [*map(show, chosen[:limit])],
        "next": chosen[-2] if more else None,
    }


def _shown(amounts: Mapping[str, int]) -> shapes.Amounts:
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
    return "draining" if each.id in state.tables.drains else "open" if each.open else "cordoned"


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


def _utilisation(each: Node, weighed: list[str]) -> float:
    return round(each.utilisation(weighed) or 0.0, 3)


def node_summary(state: ClusterState, each: Node, weighed: list[str]) -> shapes.NodeSummary:
    imported, ratios = each.fields.get("imported"), each.fields.get("overcommit")
    shown = {
        "id": each.id,
        "state": node_state(state, each),
        "labels": each.fields.get("labels", {}),
        "taints": sorted(each.taints),
        "capacity": _shown(each.limits),
        "used": _shown(each.used()),
        "members": len(each.members),
        "utilisation": _utilisation(each, weighed),
        "drift": lifecycle.drift_on(state, each.id),
        **measured.of_node(state, each),
    }
    if ratios:
        shown["overcommit"] = ratios
    if imported:
        shown["source"] = imported["source"]
    return cast(shapes.NodeSummary, shown)


def _allocation(seat: Member) -> shapes.Allocation:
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


def _with_use(state: ClusterState, seat: Member) -> shapes.Allocation:
    return {**_allocation(seat), **measured.of_member(state, seat)}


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


def _rules_in_words(each: Request) -> list[shapes.RuleStanding]:
    nodes = {member.destination for member in each.members.values()}
    return [
        {"rule": rule.describe(), "soft": soft, "holds": not any(distance(rule, n) for n in nodes)}
        for soft, rules in ((False, each.spec.rules), (True, each.spec.soft_rules))
        for rule in rules
    ]


def _move(state: ClusterState, number: int) -> shapes.Move:
    record = to_builtins(state.tables.moves[str(number)])
    names = ("id", "index", "from", "to", "cause", "state", "since")
    return cast(shapes.Move, {"move": number} | {name: record[name] for name in names})
