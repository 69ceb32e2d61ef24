"""What a member or an agent sees of a pool: its own work, and how full the nodes are.

A view that has no entry here is closed to them, and a field that is not listed here is left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import orjson
from msgspec.structs import replace

from moorage.model import indexes, shares
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Request
from moorage.model.homes import members_at_home_on
from moorage.model.plain_json import Json
from moorage.model.principals import Principal
from moorage.model.wire import Command
from moorage.placement.authorisation import authorise
from moorage.placement.rejection import Rejection
from moorage.request.intake import read_command
from moorage.search.selector import NodeSelector
from moorage.web import top, views
from moorage.web.console import attention, previews, search, tables
from moorage.web.console.scope import Scope
from moorage_schemas.commands.tokens import ACCESS_POOL

View = Callable[..., Any]

_OF_A_POOL = "seq", "pool", "nodes", "open_nodes", "unevenness", "capacity", "used", "settings"
_OF_A_NODE = "seq", "id", "state", "labels", "taints", "capacity", "used", "utilisation", "devices"
_FOR_AN_OPERATOR = frozenset({"node", "uncordon", "heartbeat", "node_down", "tenant", "configure"})
"""Fixes that a member may hear of but not send. They name no request."""


class Forbidden(Exception):
    """The message is one sentence for a person."""


def as_seen_by(reader: Principal, pool: str, view: View) -> View:
    """The view as this reader may have it. Raises Forbidden."""
    require_pool(reader, pool)
    if view in _SCOPED:
        return lambda selector, *subject: view(selector, _scope(reader, selector.state), *subject)
    if reader.sees_all:
        return view
    if (own := _OWN_VIEWS[reader.role].get(view)) is None:
        raise Forbidden(f"That is not open to the role {reader.role}.")
    return partial(own, reader)


def require_pool(reader: Principal, pool: str) -> None:
    if not reader.may_use(pool):
        if pool == ACCESS_POOL:
            raise Forbidden("Only an admin of every pool may see the tokens.")
        raise Forbidden(f"The token {reader.name!r} is not for the pool {pool!r}.")


def tenant_for(reader: Principal, asked: str | None) -> str | None:
    """Whose trends this reader is shown, or None for the whole pool's. Raises Forbidden."""
    if reader.role == "agent":
        raise Forbidden("That is not open to the role agent.")
    return asked if reader.sees_all else _own_tenant(reader, asked)


def _scope(reader: Principal, state: ClusterState) -> Scope:
    if reader.sees_all:
        return Scope(state.requests)
    return Scope(
        _own(reader, state),
        is_whole=False,
        shows=partial(_is_own, reader, state),
        of_node=partial(_node_summary, reader, state),
        members_on=partial(_members_on, reader),
    )


def _members_on(reader: Principal, node: Node) -> int:
    if node.id == reader.node:
        return len(node.members)
    return sum(seat.request.spec.tenant == reader.tenant for seat in node.members)


def _own(reader: Principal, state: ClusterState) -> dict[str, Request]:
    """An agent's own requests are those that run on its node, or last did."""
    if reader.role == "member":
        specs = (spec for spec in state.specs.values() if spec.tenant == reader.tenant)
        return {each.id: each for spec in specs for each in spec.requests}
    node = state.nodes.get(reader.node or "")
    here = [seat.request for seat in node.members] if node else []
    here += [request for request, _ in members_at_home_on(state, reader.node or "")]
    return {each.id: each for each in here}


def _is_own(reader: Principal, state: ClusterState, entry: Mapping[str, Any]) -> bool:
    """Of a member, a move or a difference, as a view shows it."""
    if reader.role == "agent":
        return reader.node in map(entry.get, ("node", "moving_to", "from", "to"))
    if entry.get("tenant"):  # its id may have passed to another since
        return bool(entry["tenant"] == reader.tenant)
    request = state.requests.get(entry["id"])
    return request is not None and request.spec.tenant == reader.tenant


def _only_own(reader: Principal, state: ClusterState, entries: Iterable[Any]) -> list[Any]:
    return [each for each in entries if _is_own(reader, state, each)]


def _require_own(reader: Principal, state: ClusterState, request_id: str) -> None:
    """Another's request is as good as none."""
    request = state.requests[request_id]
    is_own = request.spec.tenant == reader.tenant
    if not (is_own if reader.role == "member" else request_id in _own(reader, state)):
        raise KeyError(request_id)


def _status(reader: Principal, selector: NodeSelector) -> Json:
    state, whole = selector.state, views.totals(selector)
    own = _own(reader, state).values()
    return _some_of(whole, _OF_A_POOL) | {
        "running": sum(len(each.members) for each in own),
        "waiting": sum(each.unplaced() for each in own),
        "stopped": sum(indexes.size(each.stopped) for each in own),
        "moving": sum(bool(member.move) for each in own for member in each.members.values()),
        "drift": 0,
        "reconciling": whole["reconciling"],
    }


def _node_summary(reader: Principal, state: ClusterState, whole: Mapping[str, Any]) -> Json:
    if whole["id"] == reader.node:
        return dict(whole)
    count = _members_on(reader, state.nodes[whole["id"]])
    return _some_of(whole, _OF_A_NODE) | {"members": count, "drift": []}


def _nodes(reader: Principal, selector: NodeSelector, drift: bool = False, **query: Any) -> Json:
    page = views.nodes(selector, **query)
    shown = [_node_summary(reader, selector.state, each) for each in page["items"]]
    return {**page, "items": [each for each in shown if each["drift"] or not drift]}


def _node(reader: Principal, selector: NodeSelector, node_id: str) -> Json:
    state, whole = selector.state, views.node(selector, node_id)
    if node_id == reader.node:
        return {**whole, "drain": None}  # which names what is in the way on other nodes
    lists: Mapping[str, Any] = whole
    own = {name: _only_own(reader, state, lists[name]) for name in ("work", "stopped", "stopping")}
    return (
        _node_summary(reader, state, whole)
        | own
        | dict.fromkeys(("heard", "drain"))
        # Only whether it has them, which says if a driver's word is to be waited for.
        | {"agent": whole["agent"] and "", "facts": None if whole["facts"] is None else {}}
    )


def _requests(reader: Principal, selector: NodeSelector, **query: Any) -> object:
    return views.requests(selector, **query, among=_own(reader, selector.state))


def _request(reader: Principal, selector: NodeSelector, request_id: str) -> Json:
    state = selector.state
    _require_own(reader, state, request_id)
    whole: Mapping[str, Any] = views.request(selector, request_id)
    lists = "members", "stopped_members", "stopping"
    return {**whole, **{name: _only_own(reader, state, whole[name]) for name in lists}}


def _tenants(reader: Principal, selector: NodeSelector, **_: Any) -> Json:
    standing = shares.standing(selector.state, reader.tenant or "")
    items = [views.tenant(selector.state, reader.tenant or "", standing)] if standing else []
    return {"seq": selector.state.seq, "items": items, "next": None}


def _tenant_table(
    reader: Principal, selector: NodeSelector, window: tables.Window, sort: tables.TenantSort = "id"
) -> object:
    return tables.tenants(selector, window, sort, among=[reader.tenant or ""])


def _node_map(
    _: Principal, selector: NodeSelector, by: str | None = None, resource: str | None = None
) -> object:
    return views.node_map(selector, by, resource, with_use=False)


def _moves(reader: Principal, selector: NodeSelector, **query: Any) -> object:
    return views.moves(selector, **query, is_shown=partial(_is_own, reader, selector.state))


def _snapshot(reader: Principal, selector: NodeSelector) -> Json:
    state = selector.state
    whole: Mapping[str, Any] = views.snapshot(selector)
    lists = "allocations", "waiting", "stopped", "stopping", "moves"
    return _some_of(whole, ("seq", "pool")) | {
        "nodes": [_node_summary(reader, state, each) for each in whole["nodes"]],
        **{name: _only_own(reader, state, whole[name]) for name in lists},
    }


def _top(
    reader: Principal,
    selector: NodeSelector,
    by: str = "cpu",
    tenant: str | None = None,
    **query: Any,
) -> object:
    """A node's use is left out, since it tells when another tenant is busy."""
    return top.top(selector, by, **query, tenant=_own_tenant(reader, tenant), with_nodes=False)


def _oversized(
    reader: Principal, selector: NodeSelector, tenant: str | None = None, **query: Any
) -> object:
    return top.oversized(selector, **query, tenant=_own_tenant(reader, tenant))


def _own_tenant(reader: Principal, asked: str | None) -> str:
    """No tenant has the empty name, so to ask for another's finds nothing."""
    return (reader.tenant or "") if asked in (None, reader.tenant) else ""


def _why(reader: Principal, selector: NodeSelector, request_id: str) -> Json:
    _require_own(reader, selector.state, request_id)
    return _with_own_advice(reader, selector.state, request_id, views.why(selector, request_id))


def _try_place(
    reader: Principal, selector: NodeSelector, command: Command, solves: bool = True
) -> Json:
    state = selector.state
    whole: Mapping[str, Any] = views.try_place(selector, replace(command, by=reader), solves)
    others = {name: _only_own(reader, state, whole[name]) for name in ("moves", "evictions")}
    return _with_own_advice(reader, state, command.id, whole) | others


def _preview(
    reader: Principal, selector: NodeSelector, _: Principal, *rest: Any, **how: Any
) -> object:
    """It shows only what its sender may see."""
    return previews.preview(selector, reader, *rest, **how)


def _with_own_advice(
    reader: Principal, state: ClusterState, request_id: str, whole: Mapping[str, Any]
) -> Json:
    """A fix that only an operator may send becomes a hint, without its commands."""

    def may_send(command: Json) -> bool:
        try:
            authorise(state, replace(read_command(orjson.dumps(command), ()), by=reader))
        except Rejection:
            return False
        return True

    def may_hear_of(command: Json) -> bool:
        return command["type"] in _FOR_AN_OPERATOR or command.get("id") == request_id

    own: Json = {"fixes": [], "hints": []}
    for kind in own:
        for fix in whole[kind]:
            if all(map(may_send, fix["commands"])):
                own[kind].append(fix)
            elif all(may_hear_of(each) or may_send(each) for each in fix["commands"]):
                own["hints"].append(
                    {"detail": f"An operator could: {fix['detail']}", "commands": []}
                )
    return {**whole, **own, "remedies": [fix["detail"] for fix in own["fixes"]]}


def _some_of(whole: Mapping[str, Any], names: Iterable[str]) -> Json:
    return {name: whole[name] for name in names if name in whole}


_SCOPED = tables.nodes, tables.requests, search.search, attention.attention
"""These take a `Scope`, and look no further."""
_EITHER: dict[View, View] = {
    views.status: _status,
    views.nodes: _nodes,
    views.node: _node,
    views.requests: _requests,
    views.request: _request,
    views.moves: _moves,
    views.snapshot: _snapshot,
    views.node_map: _node_map,
}
_OWN_VIEWS: dict[str, dict[View, View]] = {
    "member": _EITHER
    | {
        views.tenants: _tenants,
        views.why: _why,
        views.try_place: _try_place,
        top.top: _top,
        tables.tenants: _tenant_table,
        previews.preview: _preview,
        top.oversized: _oversized,
    },
    "agent": _EITHER,
}
