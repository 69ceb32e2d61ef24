"""Nodes, requests and tenants: filtered, sorted, and cut to a page. Ties go by id."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from heapq import nlargest, nsmallest
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeVar, cast

from moorage.model import checker, heat, shares, usage
from moorage.model.entities import Node, Request
from moorage.model.forecasts import MEASURED
from moorage.model.reservations import urgency
from moorage.search import loads
from moorage.search.selector import NodeSelector
from moorage.web import fullness, shapes, summaries, views
from moorage.web.console.scope import Scope, other_names
from moorage.web.console.shapes import Destination, NodeRow, NodeTable, RequestRow, Table

T = TypeVar("T")
NodeSort = Literal["id", "state", "members", "booked", "used"]
RequestSort = Literal["id", "tenant", "members", "priority", "size", "used", "urgency"]
TenantSort = Literal["id", "share", "waiting", "weight"]

_NUMBER = re.compile(r"[0-9]+")
"""Padded in a node's id, so that n2 comes before n10."""
_HEALTH = "open", "cordoned", "draining", "reconciling", "unreachable", "down"


class Window(NamedTuple):
    descending: bool = False
    offset: int = 0
    limit: int = views.PAGE
    text: str = ""
    """Only the rows that hold it, in any case."""

    def of(self, rows: list[T], key: Callable[[T], Any], name: Callable[[T], str]) -> list[T]:
        rows.sort(key=name)
        choose = nlargest if self.descending else nsmallest
        return choose(self.offset + self.limit, rows, key=key)[self.offset :]


def nodes(
    selector: NodeSelector,
    scope: Scope,
    window: Window,
    sort: NodeSort = "id",
    resource: str | None = None,
    state: shapes.NodeState | None = None,
    label: str | None = None,
) -> NodeTable:
    """`booked` and `used` are of `resource`, or else of each node's fullest."""
    pool, weighed = selector.state, loads.weighed(selector.columns)
    full = {each.id: fullness.shares(each) for each in pool.nodes.values()}
    rows = list(pool.nodes.values())
    if state:
        rows = [each for each in rows if summaries.node_state(pool, each) == state]
    if label is not None:
        rows = [each for each in rows if summaries.has_label(each, label)]
    if text := window.text.casefold():
        rows = [each for each in rows if _holds(_words(each), text)]

    def used(node: Node) -> float:
        heats = {} if node.down else heat.heat_of(pool, node)
        return max((h.share for name, h in heats.items() if resource in (None, name)), default=-1)

    def row(node: Node) -> NodeRow:
        summary = scope.of_node(summaries.node_summary(pool, node, weighed))
        shown = {name: fullness.rounded(share) for name, share in full[node.id].items()}
        return cast(NodeRow, summary | {"fullness": shown})

    keys: dict[NodeSort, Callable[[Node], Any]] = {
        "id": lambda node: _NUMBER.sub(lambda digits: digits[0].zfill(20), node.id),
        "state": lambda node: _HEALTH.index(summaries.node_state(pool, node)),
        "members": scope.members_on,
        "booked": lambda node: (
            full[node.id].get(resource, -1) if resource else max(full[node.id].values(), default=0)
        ),
        "used": used if scope.is_whole else attrgetter("id"),
    }
    return {
        "seq": pool.seq,
        "total": len(rows),
        "items": [*map(row, window.of(rows, keys[sort], attrgetter("id")))],
        "resources": sorted(set().union(*full.values())),
    }


def _holds(words: Iterable[str], text: str) -> bool:
    return text in "\n".join(words).casefold()


def _words(node: Node) -> list[str]:
    labels = (f"{key}={value}" for key, value in node.fields.get("labels", {}).items())
    return [node.id, *labels, *node.taints]


def requests(
    selector: NodeSelector,
    scope: Scope,
    window: Window,
    sort: RequestSort = "id",
    resource: str | None = None,
    state: str | None = None,
    tag: str | None = None,
    tenant: str | None = None,
) -> Table[RequestRow]:
    """`size` and `used` are of all its members. By `urgency`, the first in the queue is highest."""
    pool, resource = selector.state, resource or "cpu"
    rows = [scope.requests[key] for key in views.matching(pool, scope.requests, state, tag, tenant)]
    if text := window.text.casefold():
        in_spec = cache(lambda spec: _holds((spec.tenant, *summaries.tags_of(spec)), text))
        rows = [r for r in rows if in_spec(r.spec) or _holds((r.id, *other_names(r)), text)]
    standing = cache(lambda name: [-share for share in shares.weighted_shares(pool, name)] + [1])

    def turn(request: Request) -> tuple[object, ...]:
        if request not in pool.pending:
            return ()
        return urgency(pool, request), standing(request.spec.tenant), -request.order

    def used(request: Request) -> int:
        members = request.members.values() if resource in MEASURED else ()
        return sum(e.mean for m in members if (e := usage.current_estimate(pool, m, resource)))

    def row(request: Request) -> RequestRow:
        return {**summaries.request_summary(selector, request), **scope.whereabouts(pool, request)}

    keys: dict[RequestSort, Callable[[Request], Any]] = {
        "id": attrgetter("id"),
        "tenant": attrgetter("spec.tenant"),
        "members": attrgetter("spec.count"),
        "priority": attrgetter("spec.priority"),
        "size": lambda each: each.spec.published.get(resource, 0) * each.spec.count,
        "used": used,
        "urgency": turn,
    }
    page = window.of(rows, keys[sort], attrgetter("id"))
    return {"seq": pool.seq, "total": len(rows), "items": [*map(row, page)]}


def tenants(
    selector: NodeSelector,
    window: Window,
    sort: TenantSort = "id",
    among: Iterable[str] | None = None,
) -> Table[shapes.Tenant]:
    state, text = selector.state, window.text.casefold()
    known: Mapping[str, Any] = (
        shares.standings(state)
        if among is None
        else {name: each for name in among if (each := shares.standing(state, name))}
    )
    rows = [name for name in known if text in name.casefold()]
    page = window.of(rows, lambda name: known[name].get(sort, name), str)
    items = [views.tenant(state, name, known[name]) for name in page]
    return {"seq": state.seq, "total": len(rows), "items": items}


def destinations(
    selector: NodeSelector, request_id: str, index: int, limit: int
) -> Table[Destination]:
    """The nodes that have room for a member and that rules allow, the emptiest first."""
    state = selector.state
    member = state.requests[request_id].members[index]
    spec, nodes = member.request.spec, state.nodes.values()
    rows = [n for n in nodes if not checker.move_objection(member, n, selector.grant(spec, n))]
    page = Window(limit=limit).of(rows, fullness.fullest, attrgetter("id"))
    items: list[Destination] = [
        {"id": node.id, "fullness": fullness.rounded(fullness.fullest(node))} for node in page
    ]
    return {"seq": state.seq, "total": len(rows), "items": items}
