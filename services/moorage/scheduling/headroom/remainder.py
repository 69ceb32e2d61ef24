"""What is left of the promise when only some of the promised nodes are down so far."""

from __future__ import annotations

from typing import NamedTuple

from moorage.model.entities import Node
from moorage.model.nodes import NODE
from moorage.model.settings import Headroom
from moorage.scheduling.headroom.guard import Guard
from moorage.scheduling.headroom.reserve import Reserve
from moorage.search.selector import NodeSelector


class Remainder(NamedTuple):
    headroom: Headroom
    """The domains that may yet fail, those that have begun to included."""
    begun: set[str]
    doomed: list[Node]
    """The nodes of those that are not down yet."""

    def holds(self, guard: Guard) -> bool:
        def is_kept(reserve: Reserve) -> bool:
            return not any(self.begun <= set(reserve.names_of(n)) for n in reserve.failing())

        return guard.ask(is_kept, self.headroom)


def remainder_after(
    selector: NodeSelector, headroom: Headroom, failed: list[Node]
) -> Remainder | None:
    scope = headroom.scope
    names = {node.domains[scope] for node in failed if scope in node.domains}
    near = (node for name in sorted(names) for node in selector.nodes_in(scope, name))
    doomed = [] if scope == NODE else [node for node in near if not node.down]
    begun = {node.domains[scope] for node in doomed}
    left = headroom.failures - len(names) - sum(scope not in node.domains for node in failed)
    if left < 0 or not (left or begun):
        return None
    return Remainder(Headroom(scope, left + len(begun)), begun, doomed)
