"""Members that can run on one node only, and which of them a change may have let in."""

from __future__ import annotations

from collections.abc import Iterable

from moorage.model import homes, shares
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Label
from moorage.model.entities import Awaiting, Node, Pin, Request, Spec

Pinned = tuple[Request, int]


def first_pin(state: ClusterState, request: Request) -> tuple[int, Node] | None:
    """The index and the node of its first member that waits for room on an open node."""
    for index, pin in sorted(request.pins.items()):
        if pin.awaiting is Awaiting.ROOM and (node := state.nodes.get(pin.node)) and node.open:
            return index, node
    return None


def could_return(spec: Spec, node: Node) -> bool:
    """Whether the node would take it if it were empty, tag rules aside."""
    fits = all(amount <= node.limits.get(name, 0) for name, amount in spec.charge(node))
    labelled = all(rule.admits(node) for rule in spec.rules if isinstance(rule, Label))
    return fits and labelled and node.taints <= spec.tolerates


def has_room(state: ClusterState, request: Request, node: Node) -> bool:
    """Whether a pinned member would fit now if no room were held, devices aside."""
    kept, charge = homes.kept_for(state, request, node.id), request.spec.charge(node)
    return all(amount <= node.unused(name) + kept.get(name, 0) for name, amount in charge)


class Pins:
    """Only a change on its node can help a pinned member, unless a quota or a tag holds it back."""

    def __init__(self, state: ClusterState, at_rest: bool) -> None:
        self._state = state
        self.due: dict[str, None] = {}
        """The nodes whose pinned members are to be tried again."""
        self._over_quota: dict[str, dict[str, None]] = {}
        self._ruled: dict[str, None] = {}
        for request in state.pending:
            if at_rest:
                self.park(request, request.pins.values())
            else:
                self.due |= dict.fromkeys(pin.node for pin in request.pins.values())

    def take_due(self) -> list[Pinned]:
        """Those on open nodes that may be tried, or must have room held: the first one last."""
        state, due, self.due = self._state, self.due, {}
        found = [
            each
            for node_id in due
            if (node := state.nodes.get(node_id)) and node.open
            for awaiting in (Awaiting.ROOM, Awaiting.STOP)
            for each in state.pinned.get(Pin(node_id, awaiting), ())
            if awaiting is Awaiting.ROOM or not each[0].spec.movable
        ]
        return sorted(found, key=lambda each: (each[0].spec.priority, -each[0].order, -each[1]))

    def park(self, request: Request, pins: Iterable[Pin]) -> None:
        """Note what, other than a change on their nodes, could let these start."""
        state, spec = self._state, request.spec
        for pin in pins:
            node = state.nodes.get(pin.node)
            if not (node and node.open):
                continue
            if not shares.quota_room(state, request):
                self._over_quota.setdefault(spec.tenant, {})[pin.node] = None
            elif (spec.rules or spec.counted_in) and has_room(state, request, node):
                self._ruled[pin.node] = None

    def note_quota(self, tenant: str) -> None:
        self.due |= self._over_quota.pop(tenant, {})

    def note_tags(self) -> None:
        self.due |= self._ruled
        self._ruled = {}
