"""Reserves what comes free: for requests past the pool's `patience`, and for pinned members.

A row in `overdue` holds a request's quota. Room is a row in `reservations`, with a hold on each of
its nodes. `holding.py` chooses the room, and `model/reservations.py` says who else may use it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import partial
from math import inf

from moorage.model import holds
from moorage.model.cluster_state import ClusterState
from moorage.model.effects import (
    MemberResumed,
    MemberStarted,
    MemberStopped,
    NodeChanged,
    SpecChanged,
    WaitingDropped,
)
from moorage.model.entities import Member, Node, Request
from moorage.model.reservations import earliest_start, free_at, own_holds, standing
from moorage.model.tables import Overdue, Room
from moorage.model.watch import Watch
from moorage.scheduling.holding import (
    Rooms,
    room_at_home,
    room_to_hold,
    room_without,
    soonest_known,
)
from moorage.scheduling.line import WakeOn
from moorage.scheduling.patience import Patience
from moorage.scheduling.pins import overdrafts
from moorage.scheduling.queue import Queue
from moorage.search.selector import NodeSelector

FEWEST_HOLDERS, MOST_HOLDERS = 8, 64
"""Of the overdue, one for each node, within these. There may be as many again of the others."""
TRIED_AT_ONCE = 8


def has_plan(state: ClusterState, request: Request) -> bool:
    """Whether moves are making room for it. They hold that room themselves."""
    plans = state.tables.plans.values()
    return any(plan.cause == "make_room" and plan.subject == request.id for plan in plans)


class Reservations:
    def __init__(
        self,
        selector: NodeSelector,
        watch: Watch,
        queue: Queue,
        lacks_headroom: Callable[[Request], bool],
    ) -> None:
        """Held room cannot help what waits for headroom, and would shut evictable work out."""
        self._lacks_headroom = lacks_headroom
        state = self._state = selector.state
        self._selector, self._queue = selector, queue
        self._rooms, self._overdue = state.tables.reservations, state.tables.overdue
        self.patience = Patience(state, state.pending)
        self._unsettled = set(self._overdue)
        """Holders that may have come within their quota, or lost it or their room."""
        self._vacated: dict[Node, bool] = {}
        """Where work has ended since the last review, and whether any did so unforeseen."""
        self._turned_over: dict[str, dict[Node, None]] = {}
        """By holder, the nodes that would have had room for a member, had it been held there."""

        waits = state.pending
        for table in self._rooms, self._overdue:
            watch.on(MemberStarted, lambda effect: self.release(effect.member.request), when=table)
            watch.on(WaitingDropped, lambda effect: self.release(effect.request), when=table)
            watch.on(SpecChanged, lambda effect: self.release(effect.request), when=table)
        watch.on(MemberResumed, self._on_resume, when=waits)
        watch.on(MemberStopped, self._on_stop, when=waits)
        watch.on(NodeChanged, self._on_node, when=waits)
        watch.on_row(state.tables.tenants, self._on_tenant)
        watch.on_row(state.tables.settings, self._on_setting)
        watch.on_row(state.tables.holds, self._on_hold)
        watch.on_row(state.tables.plans, self._on_plan)

    def held_on(self, nodes: Collection[Node]) -> list[tuple[Request, Node]]:
        """Who has room reserved on each of these nodes."""
        if not (self._rooms and (held := {node.id: node for node in nodes if node.held})):
            return []
        return [
            (self._state.requests[holder], held[node_id])
            for holder, room in self._rooms.items()
            for node_id in room
            if node_id in held
        ]

    def holders(self) -> list[Request]:
        """The overdue for which something is held."""
        return list(map(self._state.requests.__getitem__, self._overdue))

    def reconsider(self, request: Request) -> None:
        """It has had a turn, and did not start."""
        if request.id in self._overdue:
            self._unsettled.add(request.id)
        else:
            self.patience.reconsider(request)

    def roll_back(self, requests: Iterable[Request]) -> None:
        self._unsettled, self._vacated, self._turned_over = set(), {}, {}
        for request in requests:
            self.patience.start_over(request)
        self.patience.reconsider_first()

    def has_work(self) -> bool:
        if self.patience.has_news or self._unsettled or self._vacated:
            return True
        return (due := self.patience.due()) is not None and due <= self._state.clock

    def review(self) -> None:
        """Keep what is held in step with the pool, and reserve more for those who are overdue."""
        state, patience = self._state, self.patience
        unsettled, self._unsettled = self._unsettled, set()
        vacated, self._vacated = self._vacated, {}
        before = {node.id: Counter[str]() for node in vacated}
        for holder in sorted(self.holders(), key=partial(standing, state)):
            if holder.id in unsettled:
                self._settle(holder)
            if vacated and holder.waiting and holder.id in self._rooms:
                self._follow_departures(holder, vacated, before)
            for node_id in before.keys() & self._rooms.get(holder.id, {}).keys():
                before[node_id].update(self._rooms[holder.id][node_id])
        failed: set[object] = set()
        tries = TRIED_AT_ONCE
        while tries and (request := patience.first_overdue()) and self._has_place_for(request):
            patience.take()
            if request.id in self._overdue:
                continue
            kind = request.spec, request.need(), request if request.pins else None
            if kind not in failed and self._has_a_claim(request):
                if self._reserve(request):
                    continue
                tries -= 1
            failed.add(kind)
            self._set_aside(request)
        patience.has_news = not tries

    def reserve_homes(self, request: Request) -> None:
        """Hold the room of an unmovable request's pinned members at once: they have no other."""
        self.reconsider(request)
        if request.waiting and request.id in self._overdue:
            return  # what it holds is for those that may start anywhere too
        others = self._rooms.keys() - self._overdue.keys()
        if request.id in self._rooms or len(others) < MOST_HOLDERS:
            is_wanted = self._may_hold_room(request)
            self._write(request, room_at_home(self._selector, request) if is_wanted else {})

    def release(self, holder: Request) -> None:
        """It has started, changed or gone."""
        if holder.id in self._rooms or holder.id in self._overdue:
            self._write(holder, {})
            self._state.put(self._overdue, holder.id, None)
            self._turned_over.pop(holder.id, None)
            self.patience.start_over(holder)
            self.patience.reconsider_first(TRIED_AT_ONCE)

    def make_way_for_plan(self, request: Request, node_ids: Iterable[str]) -> None:
        """The plan holds the request's room from now on, and its moves may use no other's."""
        self._write(request, {})
        self._give_up_room(self._holders_on(set(node_ids)))

    def _has_a_claim(self, request: Request) -> bool:
        """Not if it is behind another for its quota, or too large for it. One that waits only
        for its own nodes has their room already."""
        state = self._state
        over, own = overdrafts(state, request), standing(state, request)
        if any(each.wanted > each.quota for each in over):
            return False
        for holder in self.holders() if over else ():
            lineage = state.tenants.lineage(holder.spec.tenant)
            if any(each.tenant in lineage for each in over) and standing(state, holder) < own:
                return False
        return bool(over or request.waiting) and not self._lacks_headroom(request)

    def _reserve(self, request: Request) -> bool:
        """Hold its quota, and its room too once the quota would let it start."""
        if not (room := room_to_hold(self._selector, request)):
            return False
        if self._is_full():
            self.release(max(self.holders(), key=partial(standing, self._state)))
        self._hold(request, room if self._may_hold_room(request) else {})
        return True

    def _is_full(self) -> bool:
        return len(self._overdue) >= min(max(len(self._state.nodes), FEWEST_HOLDERS), MOST_HOLDERS)

    def _has_place_for(self, request: Request) -> bool:
        if not self._is_full():
            return True
        own = standing(self._state, request)
        return any(own < standing(self._state, each) for each in self.holders())

    def _may_hold_room(self, request: Request) -> bool:
        is_held_up = self._lacks_headroom(request) or overdrafts(self._state, request)
        return not (is_held_up or has_plan(self._state, request))

    def _settle(self, holder: Request) -> None:
        if self._lacks_headroom(holder):
            self.release(holder)
        elif not self._may_hold_room(holder):
            self._write(holder, {})
        elif holder.id not in self._rooms:
            if room := room_to_hold(self._selector, holder):
                self._hold(holder, room)
            else:
                self.release(holder)

    def _follow_departures(
        self, holder: Request, vacated: dict[Node, bool], before: dict[str, Counter[str]]
    ) -> None:
        """Move its room to where it is known to be free sooner, or would have been free by now.

        `before` is what those before it hold on the vacated nodes.
        """
        held, charge = self._rooms[holder.id], holder.spec.charge
        wanted: dict[Node, Room] = {
            node: {name: n + before[node.id][name] for name, n in charge(node)}
            for node in vacated
            if node.open and node.id not in held
        }
        state = self._state
        known = earliest_start(state, holder, inf) if state.deadlines else inf
        # From work with no known end, it turns only to what is no further off than it has waited.
        limit = known if known < inf else 2 * state.clock - holder.served
        times = (free_at(node, wanted[node], holder, inf) for node in wanted if vacated[node])
        is_sooner = state.deadlines and any(time < limit for time in times)
        room = soonest_known(self._selector, holder, limit) if is_sooner else {}
        if (room := room or self._where_work_ends(holder, wanted, known)) and room != held:
            self._hold(holder, room)

    def _where_work_ends(self, holder: Request, wanted: dict[Node, Room], known: float) -> Rooms:
        """Where it would have started by now, had its room been held there.

        That may yet prove slower. So it moves only when its wait has doubled, and in the end
        stays in one place for longer than any job that ends.
        """
        state, row = self._state, self._overdue[holder.id]
        found = [
            node for node, room in wanted.items() if _fits_without(_newer(node, row), node, room)
        ]
        if not found:
            return {}
        nodes = self._turned_over.setdefault(holder.id, {})
        nodes |= dict.fromkeys(found)
        tenure = state.clock - row.since
        if tenure < row.since - holder.served or known <= state.clock + tenure:
            return {}
        places = [*nodes, *map(state.nodes.__getitem__, self._rooms[holder.id])]
        leaving = dict.fromkeys(each for node in places for each in _newer(node, row))
        return room_without(self._selector, holder, leaving)

    def _hold(self, holder: Request, room: Rooms) -> None:
        state = self._state
        row = Overdue(holder.spec.tenant, state.clock, state.generation)
        state.put(self._overdue, holder.id, row)
        self._turned_over.pop(holder.id, None)
        self._write(holder, room)

    def _write(self, holder: Request, room: Rooms) -> None:
        state = self._state
        if room != self._rooms.get(holder.id, {}):
            for key in own_holds(state, holder):
                state.put(state.tables.holds, key, None)
            state.put(self._rooms, holder.id, room or None)
            for node_id, amounts in room.items():
                state.put(state.tables.holds, holds.reservation_key(holder, node_id), amounts)

    def _holders_on(self, node_ids: set[str]) -> list[str]:
        return [holder for holder, room in self._rooms.items() if not node_ids.isdisjoint(room)]

    def _give_up_room(self, holder_ids: Iterable[str]) -> None:
        """Its grounds have changed. It is chosen anew if they still stand."""
        for holder_id in sorted(holder_ids):
            self._write(self._state.requests[holder_id], {})
            self._unsettled.add(holder_id)
        self.patience.reconsider_first()

    def _set_aside(self, request: Request) -> None:
        self.patience.set_aside(request)
        if request.spec.minimums and request in self._queue:
            # A partner may come while there is no room, and only then can any be reserved.
            line = self._queue.line_of(request)
            if line.wake_on is WakeOn.ROOM:
                self._queue.park(line, WakeOn.ROOM_OR_RULES)

    def _on_stop(self, effect: MemberStopped) -> None:
        request = effect.member.request
        if effect.waits_again or not request.members:
            self.release(request)  # to be made anew, for the members that must start now
        if self._overdue:
            node, is_unforeseen = (
                effect.member.node,
                not 0 < effect.member.ends <= self._state.clock,
            )
            self._vacated[node] = is_unforeseen or self._vacated.get(node, False)

    def _on_resume(self, effect: MemberResumed) -> None:
        if effect.index in effect.request.pins or not effect.request.members:
            self.release(effect.request)

    def _on_node(self, effect: NodeChanged) -> None:
        if not effect.is_import_mark:
            self._give_up_room(self._holders_on({effect.node.id}))

    def _on_tenant(self, tenant: str, _: object) -> None:
        lineage, requests = self._state.tenants.lineage, self._state.requests
        for holder in map(requests.__getitem__, sorted({*self._rooms, *self._overdue})):
            if tenant in lineage(holder.spec.tenant):
                self.release(holder)
        self.patience.reconsider_first()

    def _on_setting(self, name: str, _: object) -> None:
        if name == "patience":
            for holder_id in sorted({*self._rooms, *self._overdue}):
                self.release(self._state.requests[holder_id])
            self.patience.reconsider_first()

    def _on_hold(self, key: str, _: object) -> None:
        if key not in self._state.tables.holds:
            # One node can serve only a few, so those that were set aside take turns to try.
            self.patience.reconsider_first(TRIED_AT_ONCE)

    def _on_plan(self, *_: object) -> None:
        self._unsettled.update(self._overdue)
        self.patience.reconsider_first(TRIED_AT_ONCE)


def _newer(node: Node, row: Overdue) -> list[Member]:
    """Those that would not have started there if its room had been held."""
    return [seat.allocation for seat in node.members if seat.generation > row.generation]


def _fits_without(leaving: list[Member], node: Node, room: Room) -> bool:
    short = {name: amount - node.unused(name) for name, amount in room.items()}
    for member in leaving:
        for name, amount in member.charge:
            if name in short:
                short[name] -= amount
    return all(amount <= 0 for amount in short.values())
