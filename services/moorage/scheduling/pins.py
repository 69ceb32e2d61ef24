"""Members that can run on one node only, and which of them a change may have let in."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from moorage.model import checker, homes, indexes, room, shares
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Label
from moorage.model.entities import Awaiting, Node, Pin, Request, Spec
from moorage.model.nodes import NODE
from moorage.model.reservations import urgency
from moorage.search import gangs
from moorage.search.kernels.compiled import Mask
from moorage.search.queries import Waive
from moorage.search.selector import NodeSelector

Pinned = tuple[Request, int]


def ready_pins(state: ClusterState, request: Request) -> list[tuple[int, Node]]:
    """The index and the node of each member that waits only for room on an open node."""
    return [
        (index, node)
        for index, pin in sorted(request.pins.items())
        if pin.awaiting is Awaiting.ROOM and (node := state.nodes.get(pin.node)) and node.open
    ]


def first_pin(state: ClusterState, request: Request) -> tuple[int, Node] | None:
    """The first of those. Of a gang that must start whole, the first that lacks room."""
    pins = ready_pins(state, request)
    if request.need() > 1:
        pins.sort(key=lambda pin: homes.has_room(state, request, pin[1]))
    return pins[0] if pins else None


def is_ready(state: ClusterState, request: Request) -> bool:
    """Whether enough of its members wait for nothing but room."""
    pins = ready_pins(state, request) if request.pins else ()
    able = sum(could_return(request.spec, node) for _, node in pins)
    return indexes.size(request.waiting) + able >= request.need()


def could_return(spec: Spec, node: Node) -> bool:
    """Whether the node would take it if it were empty, tag rules aside."""
    labelled = all(rule.admits(node) for rule in spec.rules if isinstance(rule, Label))
    return room.could_hold(spec, node) and labelled and node.taints <= spec.tolerates


def overdrafts(state: ClusterState, request: Request) -> list[shares.Overdraft]:
    """To start the fewest that can. The storage that pinned members keep is counted once."""
    if not state.tables.tenants:
        return []
    need = request.need()
    if not (request.pins and state.tables.homes):
        return shares.overdrafts_to_start(state, request, need)
    with state.trial():
        for index in sorted(request.pins)[:need]:
            homes.give_back_storage(state, request, index)
        return shares.overdrafts_to_start(state, request, need)


def start_member(
    selector: NodeSelector, request: Request, index: int, allowed: Mask, waived: int = 0
) -> bool:
    """Start one that has run before, with the storage that it kept. Quotas are the caller's."""
    state, spec = selector.state, request.spec
    with state.trial() as trial:
        home = homes.give_back_storage(state, request, index)
        if (node := selector.find(spec, waived, allowed)) is None:
            return False
        if home and home.grant:
            grant = homes.with_own_disks(selector.grant(spec, node), home)
            if room.misfit(spec, node, grant):
                return False
        selector.start(request, node, index, home)
        trial.keep()
    return True


def start_at_home(
    selector: NodeSelector, request: Request, pins: Iterable[tuple[int, Node]], most: int
) -> int:
    """Start up to `most` pinned members, each on its node. Their own minimums are not checked."""
    started = 0
    for index, node in pins:
        if started < most and homes.has_room(selector.state, request, node):
            there = selector.beside(node, NODE)
            started += start_member(selector, request, index, there, Waive.OWN_MINIMUMS)
    return started


def start_fewest(selector: NodeSelector, request: Request) -> int:
    """Start as many as must start together, pinned or not, or else none. Returns how many."""
    state, need, running = selector.state, request.need(), len(request.members)
    if not request.pins:
        return gangs.start_members(selector, request, need, need, 0)
    with state.trial() as trial:
        started = start_at_home(selector, request, ready_pins(state, request), need)
        started += gangs.one_by_one(selector, request, need - started, Waive.OWN_MINIMUMS)
        if started < need or any(
            map(checker.unmet, islice(request.members.values(), running, None))
        ):
            return 0
        trial.keep()
    return need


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
        return sorted(found, key=lambda each: (urgency(state, each[0]), -each[0].order, -each[1]))

    def park(self, request: Request, pins: Iterable[Pin]) -> None:
        """Note what, other than a change on their nodes, could let these start."""
        state, spec = self._state, request.spec
        is_over_quota = request.pins and overdrafts(state, request)
        for pin in pins:
            node = state.nodes.get(pin.node)
            if not (node and node.open):
                continue
            if is_over_quota:
                self._over_quota.setdefault(spec.tenant, {})[pin.node] = None
            elif (spec.rules or spec.counted_in) and homes.has_room(state, request, node):
                self._ruled[pin.node] = None

    def note_quota(self, tenant: str | None) -> None:
        """That of a tenant's whole tree may have room, or with None that of any."""
        for each in self._state.tenants.relatives(tenant, self._over_quota):
            self.due |= self._over_quota.pop(each)

    def note_tags(self) -> None:
        self.due |= self._ruled
        self._ruled = {}
