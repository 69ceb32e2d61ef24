"""Reads a pool's state for people and programs. An unknown id raises KeyError."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from heapq import nsmallest
from typing import Literal, TypeVar, cast

import orjson
from msgspec import to_builtins
from msgspec.structs import asdict

from moorage.model import audit, indexes, shares
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request
from moorage.model.equipment import device_key
from moorage.model.plan_requests import ForRoom
from moorage.model.settings import CONNECTOR_HEARD
from moorage.scheduling.reservations import has_plan
from moorage.search import loads
from moorage.search.selector import NodeSelector
from moorage.web import fullness, lifecycle, measured, shapes, summaries
from moorage.web.failover import survives
from moorage.web.why import try_place, why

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
        "default_resources": summaries.amounts(state.settings.default_resources),
        "expected_sizes": [
            size | {"resources": summaries.amounts(size["resources"])}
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
        "capacity": summaries.amounts(capacity),
        "used": summaries.amounts({name: used.get(name, 0) for name in capacity}),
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
        keys = (key for key in keys if summaries.has_label(state.nodes[key], label))
    return _page(
        state,
        keys,
        after,
        limit,
        lambda key: summaries.node_summary(state, state.nodes[key], weighed),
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
                "capacity": summaries.amounts(capacity),
                "used": summaries.amounts(used),
                "fullness": fullness.rounded(fullness.of_device(found, device)),
            }
        )
    seats = sorted(found.members, key=lambda seat: seat.generation)
    work = [summaries.allocation_with_use(state, seat) for seat in seats]
    summary = summaries.node_summary(state, found, loads.weighed(selector.columns))
    agent = state.tables.agents.get(node_id)
    return {
        **summary,
        "seq": state.seq,
        "agent": agent.agent if agent else None,
        "heard": agent.heard if agent else None,
        "drain": summaries.drain_progress(selector, found),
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
        selector.state,
        keys,
        after,
        limit,
        lambda key: summaries.request_summary(selector, known[key]),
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
        **summaries.request_summary(selector, found),
        "seq": selector.state.seq,
        "rules": found.spec.fields.get("rules", []),
        "rules_in_words": summaries.rules_in_words(found),
        "meta": None if found.meta is None else orjson.loads(found.meta),
        "members": [
            summaries.allocation_with_use(state, member)
            for _, member in sorted(found.members.items())
        ],
        "on_exit": found.spec.terms.on_exit,
        "evictable": found.spec.evictable,
        "facts": found.spec.fields.get("facts"),
        "failure": lifecycle.last_failure(state, request_id),
        "stopped_members": list(lifecycle.stopped_members(state, found)),
        "stopping": [each for each in stops if each["id"] == request_id],
        "making_room": _making_room(state, found),
    }


def _making_room(state: ClusterState, each: Request) -> Literal["searching", "moving"] | None:
    if not each.unplaced():
        return None
    if has_plan(state, each):
        return None if state.settings.paused else "moving"
    asked = state.tables.plan_requests.values()
    is_sought = any(isinstance(one, ForRoom) and one.subject == each.id for one in asked)
    return "searching" if is_sought else None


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
    keys = [
        key.zfill(16) for key in state.tables.moves if is_shown(summaries.move(state, int(key)))
    ]
    return _page(state, keys, after, limit, lambda key: summaries.move(state, int(key)))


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
        name = (summaries.label_of(each, by) or "") if by else ""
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
        group["utilisation"].append(summaries.utilisation(each, weighed))
        booked = fullness.shares(each)
        resources.update(booked)
        fullest = resource or max(booked, key=booked.__getitem__, default=None)
        group["fullness"].append(fullness.rounded(booked[fullest]) if fullest in booked else None)
        group["fullest"].append(fullest)
        group["states"].append(summaries.node_state(state, each))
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
        "nodes": [summaries.node_summary(state, each, weighed) for each in state.nodes.values()],
        "allocations": [
            summaries.allocation(member) for each in everyone for member in each.members.values()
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
        "moves": [summaries.move(state, int(key)) for key in state.tables.moves],
    }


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
