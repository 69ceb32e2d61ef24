"""One search over requests, nodes, tags, tenants and labels."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from heapq import nsmallest
from typing import Any, cast

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request
from moorage.search.selector import NodeSelector
from moorage.web import summaries
from moorage.web.console.scope import Scope, other_names, phases_of
from moorage.web.console.shapes import Found, Hit

_MEMBER = re.compile(r"(.+)\[\d+\]")
_Match = tuple[int, int, str]
"""How well it matches (whole, at the start, anywhere), its length, and what was found."""


def search(selector: NodeSelector, scope: Scope, text: str, limit: int) -> Found:
    """A request is also found by a member's name, such as `web[3]`, and by its guest's."""
    state, text = selector.state, text.strip().casefold()
    specs = Counter(each.spec for each in scope.requests.values())
    tags, tenants = Counter[str](), Counter[str]()
    for spec, count in specs.items():
        tenants[spec.tenant] += count
        for tag in summaries.tags_of(spec):
            tags[tag] += count
    if scope.is_whole:
        tenants.update(dict.fromkeys(state.tables.tenants, 0))
    pairs = Counter(p for n in state.nodes.values() for p in n.fields.get("labels", {}).items())
    labels = {f"{key}={value}": count for (key, value), count in pairs.items()}

    def node(name: str) -> Hit:
        found = state.nodes[name]
        return {
            "id": name,
            "count": scope.members_on(found),
            "state": summaries.node_state(state, found),
        }

    kinds: dict[str, tuple[list[_Match], Callable[[str], Hit]]] = {
        "request": (
            _requests(scope, text),
            lambda name: _request(state, scope, scope.requests[name]),
        ),
        "node": (_matches(state.nodes, text), node),
        "tag": (_matches(tags, text), lambda name: {"id": name, "count": tags[name]}),
        "tenant": (_matches(tenants, text), lambda name: {"id": name, "count": tenants[name]}),
        "label": (_matches(labels, text), lambda name: {"id": name, "count": labels[name]}),
    }
    ranked: list[tuple[int, Any]] = []
    for kind, (matches, show) in kinds.items():
        if best := nsmallest(limit, matches):
            items = [show(name) for _, _, name in best]
            ranked.append((best[0][0], {"kind": kind, "total": len(matches), "items": items}))
    ranked.sort(key=lambda each: each[0])
    return {"seq": state.seq, "groups": [group for _, group in ranked]}


def _matches(names: Iterable[str], text: str) -> list[_Match]:
    return [
        (0 if folded == text else 1 if folded.startswith(text) else 2, len(name), name)
        for name in names
        if text in (folded := name.casefold())
    ]


def _requests(scope: Scope, text: str) -> list[_Match]:
    found = _matches(scope.requests, text)
    if not found and (member := _MEMBER.fullmatch(text)):
        found = _matches(scope.requests, member[1])
    best = {match[2]: match for match in found}
    for key, request in scope.requests.items():
        if (names := other_names(request)) and (by_name := _matches(names, text)):
            match = *min(by_name)[:2], key
            best[key] = min(match, best.get(key, match))
    return [*best.values()]


def _request(state: ClusterState, scope: Scope, request: Request) -> Hit:
    phases = phases_of(request)
    hit = {
        "id": request.id,
        "count": sum(phases.values()),
        "state": next((name for name in ("waiting", "running") if phases[name]), "stopped"),
        "tenant": request.spec.tenant,
        **scope.whereabouts(state, request),
    }
    return cast(Hit, hit)
