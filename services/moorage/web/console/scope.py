"""The part of a pool that one reader may see. `restricted.py` makes those of the lesser roles."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import orjson

from moorage.model import indexes
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Request
from moorage.web.console.shapes import Whereabouts
from moorage.web.lifecycle import stopped_members

NODES_NAMED = 3


class Scope(NamedTuple):
    requests: Mapping[str, Request]
    is_whole: bool = True
    shows: Callable[[Mapping[str, Any]], bool] = bool
    """Of a member or a move, as a view has it."""
    of_node: Callable[[Mapping[str, Any]], Any] = dict
    """What is left of a node's summary."""
    members_on: Callable[[Node], int] = lambda node: len(node.members)

    def nodes_of(self, state: ClusterState, request: Request) -> list[str]:
        """Where its members run, or last did."""
        members = (member.node.id for _, member in sorted(request.members.items()))
        homes = (each["node"] for each in stopped_members(state, request))
        names = filter(None, dict.fromkeys((*members, *homes)))
        return [name for name in names if self.shows({"id": request.id, "node": name})]

    def whereabouts(self, state: ClusterState, request: Request) -> Whereabouts:
        nodes, names = self.nodes_of(state, request), [*other_names(request)]
        return {"nodes": nodes[:NODES_NAMED], "node_count": len(nodes), "names": names}


def other_names(request: Request) -> tuple[str, ...]:
    """What its hypervisor calls it: an agent reports that, and an import keeps it in `meta`."""
    if (facts := request.spec.terms.facts) and facts.names:
        return facts.names
    name = request.meta and orjson.loads(request.meta).get("name")
    return (name,) if isinstance(name, str) and name not in request.id else ()


def phases_of(request: Request) -> dict[str, int]:
    stopped = indexes.size(request.stopped)
    return {"running": len(request.members), "waiting": request.unplaced(), "stopped": stopped}
