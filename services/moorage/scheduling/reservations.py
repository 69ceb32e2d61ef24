"""Reserves room as it comes free: for requests past the pool's `patience`, and pinned members.

A reservation is a row in `reservations`, and a hold on each of its nodes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import islice

import numpy as np

from moorage.model import checker, holds, homes, shares
from moorage.model.changes import Stop
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Bound
from moorage.model.effects import (
    MemberResumed,
    MemberStarted,
    MemberStopped,
    NodeChanged,
    SpecChanged,
    WaitingDropped,
)
from moorage.model.entities import Member, Node, Request
from moorage.model.nodes import NODE
from moorage.model.tables import Room
from moorage.model.watch import Watch
from moorage.scheduling.capacity import room_when_empty
from moorage.scheduling.line import WakeOn
from moorage.scheduling.pins import could_return
from moorage.scheduling.queue import Queue
from moorage.search import gangs
from moorage.search.kernels.layout import OPEN
from moorage.search.queries import Waive
from moorage.search.selector import NodeSelector

MOST_HOLDERS = 64
TRIED_AT_ONCE = 8
NODES_THAT_MAY_FAIL = 16
_BY_EMPTYING = Waive.RESIDENTS | Waive.MAXIMUMS | Waive.OWN_MINIMUMS

_Entry = tuple[float, int, str]
"""What it is sorted by, then a request's order and id. It is checked when it is taken."""


def room_of(members: Iterable[Member]) -> dict[str, Room]:
    """What these take, by node."""
    taken: dict[str, Counter[str]] = {}
    for member in members:
        taken.setdefault(member.node.id, Counter()).update(dict(member.charge))
    return {node_id: dict(amounts) for node_id, amounts in taken.items()}


def has_plan(state: ClusterState, request: Request) -> bool:
    """Whether moves are making room for it. They hold that room themselves."""
    plans = state.tables.plans.values()
    return any(plan.cause == "make_room" and plan.subject == request.id for plan in plans)


class Reservations:
    def __init__(self, selector: NodeSelector, watch: Watch, queue: Queue) -> None:
        state = self._state = selector.state
        self._selector, self._queue = selector, queue
        self._table = table = state.tables.reservations
        self._listed = set(queue)
        self._patient: list[_Entry] = [(each.served, each.order, each.id) for each in queue]
        """By when each began to wait, or last had a member start."""
        heapify(self._patient)
        self._overdue: list[_Entry] = []
        """By priority."""
        self._hopeless: dict[Request, None] = {}
        """Those for which nothing could be reserved when it was last tried."""

        watch.on(MemberStarted, lambda effect: self.release(effect.member.request), when=table)
        watch.on(MemberResumed, self._on_resume, when=self._table)
        watch.on(MemberStopped, self._on_stop, when=table)
        watch.on(WaitingDropped, lambda effect: self.release(effect.request), when=table)
        watch.on(SpecChanged, lambda effect: self.release(effect.request), when=table)
        watch.on(NodeChanged, lambda effect: self.release_on(effect.node.id), when=state.pending)
        watch.on_row(state.tables.tenants, self._on_tenant)
        watch.on_row(state.tables.settings, self._on_setting)
        watch.on_row(state.tables.holds, self._on_hold)
        watch.on_row(state.tables.plans, lambda *_: self._reconsider_some())

    def note_waiting(self, request: Request) -> None:
        if request.waiting and request not in self._listed:
            self._listed.add(request)
            heappush(self._patient, (request.served, request.order, request.id))
            if len(self._patient) + len(self._overdue) > 2 * len(self._queue) + 64:
                self._sweep()

    def start_over(self, request: Request) -> None:
        self._listed.discard(request)
        self._hopeless.pop(request, None)
        self.note_waiting(request)

    def reconsider(self, request: Request) -> None:
        if request in self._hopeless:
            del self._hopeless[request]
            heappush(self._overdue, (-request.spec.priority, request.order, request.id))

    def reconsider_all(self) -> None:
        for request in list(self._hopeless):
            self.reconsider(request)

    def held_on(self, nodes: Collection[Node]) -> list[tuple[Request, Node]]:
        """Who has room reserved on each of these nodes."""
        if not (held := {node.id: node for node in nodes if node.held}):
            return []
        return [
            (self._state.requests[holder], held[node_id])
            for holder, room in self._table.items()
            for node_id in room
            if node_id in held
        ]

    def due(self) -> float | None:
        return self._patient[0][0] + self._state.settings.patience if self._patient else None

    def has_work(self) -> bool:
        if (due := self.due()) is not None and due <= self._state.clock:
            return True
        return bool(self._overdue) and self._takes_more(pinned=False)

    def review(self) -> None:
        """Reserve room for those who are overdue, by priority and then age."""
        now, patience = self._state.clock, self._state.settings.patience
        while self._patient and self._patient[0][0] + patience <= now:
            if request := self._waiting(entry := heappop(self._patient)):
                if request.served > entry[0]:
                    heappush(self._patient, (request.served, *entry[1:]))
                else:
                    heappush(self._overdue, (-request.spec.priority, *entry[1:]))
        failed: set[object] = set()
        while self._overdue and self._takes_more(pinned=False) and len(failed) < TRIED_AT_ONCE:
            request = self._waiting(heappop(self._overdue))
            if request is None or request.id in self._table:
                continue
            if request.served + patience > now:
                self.start_over(request)
            elif (request.spec, request.need()) in failed or not self._reserve(request):
                failed.add((request.spec, request.need()))
                self._set_aside(request)

    def reserve_homes(self, request: Request) -> None:
        """Hold the room of an unmovable request's pinned members at once: they have no other."""
        held = self._table.get(request.id)
        if request.waiting if held else not self._takes_more(pinned=True):
            return
        if (room := self._room_at_home(request)) != (held or {}):
            self.release(request)
            self._write(request, room)

    def release(self, holder: Request) -> None:
        """It has started, changed or gone, or a plan now holds its room."""
        if (room := self._table.get(holder.id)) is not None:
            state = self._state
            for node_id in room:
                state.put(state.tables.holds, holds.reservation_key(holder, node_id), None)
            state.put(self._table, holder.id, None)
            self.start_over(holder)

    def release_homes_below(self, priority: int, nodes: Container[str]) -> None:
        """Make way for a resize. What is left of those nodes is reserved again afterwards."""
        for holder, by_node in sorted(self._table.items()):
            request = self._state.requests[holder]
            is_below = not request.waiting and request.spec.priority < priority
            if is_below and any(node_id in nodes for node_id in by_node):
                self.release(request)

    def release_on(self, node_id: str) -> None:
        self._release_each(holder for holder, room in self._table.items() if node_id in room)

    def _release_each(self, holders: Iterable[str]) -> None:
        """Their grounds have changed. They are made anew if they still stand."""
        for holder in sorted(holders):
            self.release(self._state.requests[holder])
        self.reconsider_all()

    def _on_stop(self, effect: MemberStopped) -> None:
        if effect.waits_again and effect.member.request.pins:
            self.release(effect.member.request)  # to be made anew, with this member's node too

    def _on_resume(self, effect: MemberResumed) -> None:
        if effect.index in effect.request.pins:
            self.release(effect.request)

    def _on_tenant(self, tenant: str, _: object) -> None:
        requests = self._state.requests
        self._release_each(each for each in self._table if requests[each].spec.tenant == tenant)

    def _on_setting(self, name: str, _: object) -> None:
        if name == "patience":
            self._release_each(self._table)

    def _on_hold(self, key: str, _: object) -> None:
        if key not in self._state.tables.holds:
            self._reconsider_some()

    def _reconsider_some(self) -> None:
        """One node can serve only a few, so the hopeless take turns to try."""
        for request in list(islice(self._hopeless, TRIED_AT_ONCE)):
            self.reconsider(request)

    def _set_aside(self, request: Request) -> None:
        self._hopeless[request] = None
        if request.spec.minimums and request in self._queue:
            # A partner may come while there is no room, and only then can any be reserved.
            line = self._queue.line_of(request)
            if line.wake_on is WakeOn.ROOM:
                self._queue.park(line, WakeOn.ROOM_OR_RULES)

    def _waiting(self, entry: _Entry) -> Request | None:
        """The entry's request, if it still waits. If not, it is no longer listed."""
        request = self._state.requests.get(entry[2])
        if request is None or request.order != entry[1]:
            return None
        if not request.waiting:
            self._listed.discard(request)
            return None
        return request

    def _sweep(self) -> None:
        self._listed = {each for each in self._listed if each.waiting}
        self._hopeless = {each: None for each in self._hopeless if each in self._listed}
        for entries in self._patient, self._overdue:
            entries[:] = sorted(
                {entry[1]: entry for entry in entries if self._waiting(entry)}.values()
            )

    def _reserve(self, request: Request) -> bool:
        state = self._state
        if has_plan(state, request) or shares.quota_room(state, request) < request.need():
            return False
        with state.trial():
            room = self._room_if_emptied(request)
        self._write(request, room)
        return bool(room)

    def _takes_more(self, pinned: bool) -> bool:
        """Pinned and overdue holders each have a limit of their own."""
        if len(self._table) < MOST_HOLDERS:
            return True
        holders = (self._state.requests.get(each) for each in self._table)
        return sum(bool(each and each.waiting) != pinned for each in holders) < MOST_HOLDERS

    def _room_at_home(self, request: Request) -> dict[str, Room]:
        """What those of its pinned members would take that could start if others made way."""
        state, spec = self._state, request.spec
        if has_plan(state, request) or not shares.quota_room(state, request):
            return {}
        # Two that may not use each other's room would keep each other out for good.
        taken = {
            node_id
            for rival, by_node in self._table.items()
            if state.requests[rival].spec.priority >= spec.priority
            for node_id in by_node
        } - self._table.get(request.id, {}).keys()
        by_home: dict[str, list[int]] = {}
        for index, pin in sorted(request.pins.items()):
            by_home.setdefault(pin.node, []).append(index)
        room: dict[str, Room] = {}
        for node_id, indexes in sorted(by_home.items()):
            node = state.nodes.get(node_id)
            if node and node.open and node_id not in taken and could_return(spec, node):
                with state.trial():
                    kept = Counter(homes.kept_for(state, request, node_id))
                    for index in indexes:
                        homes.give_back_storage(state, request, index)
                    wanted = self._room_on(node, request, indexes)
                room |= {each: dict(Counter(amounts) - kept) for each, amounts in wanted.items()}
        return {node_id: amounts for node_id, amounts in room.items() if amounts}

    def _room_on(self, node: Node, request: Request, indexes: list[int]) -> dict[str, Room]:
        state, selector, spec = self._state, self._selector, request.spec
        if len(request.members) + len(indexes) == 1 and not (spec.rules or spec.equipped):
            return {node.id: dict(spec.amounts)}
        with state.trial():
            for seat in list(node.members):
                is_partner = any(each in spec.depends_on for each in seat.request.spec.counted_in)
                if seat.request is not request and not (is_partner and spec.minimums):
                    state.stop(Stop(seat.request.id, seat.index, "released"))
            for key in [key for key in state.tables.holds if holds.node_of(key) == node.id]:
                state.put(state.tables.holds, key, None)
            for index in indexes:
                if not selector.find(spec, 0, selector.beside(node, NODE)):
                    break
                selector.start(request, node, index)
            return room_of(request.members[each] for each in indexes if each in request.members)

    def _write(self, holder: Request, room: dict[str, Room]) -> None:
        state = self._state
        state.put(self._table, holder.id, room or None)
        for node_id, amounts in room.items():
            state.put(state.tables.holds, holds.reservation_key(holder, node_id), amounts)

    def _room_if_emptied(self, request: Request) -> dict[str, Room]:
        """End the work of one node after another until the request can start. For a trial."""
        state, selector, need = self._state, self._selector, request.need()
        running, failures = len(request.members), 0
        for node in self._candidates(request):
            with state.trial() as trial:
                for seat in [seat for seat in node.members if seat.request is not request]:
                    state.stop(Stop(seat.request.id, seat.index, "released"))
                missing, only = need + running - len(request.members), selector.beside(node, NODE)
                if gangs.one_by_one(selector, request, missing, Waive.OWN_MINIMUMS, only):
                    trial.keep()
                elif (failures := failures + 1) > NODES_THAT_MAY_FAIL:
                    break
            if len(request.members) - running == need:
                members = list(request.members.values())[running:]
                if any(map(checker.unmet, members)):
                    break
                return {node_id: room for node_id, room in room_of(members).items() if room}
        return {}

    def _candidates(self, request: Request) -> Iterator[Node]:
        """Those that could take the most members first, and of those the nearest to being free."""
        selector, spec, need = self._selector, request.spec, request.need()
        columns = selector.columns
        lawful = selector.survey(spec, _BY_EMPTYING).verdicts >= 0
        room = (
            np.minimum(np.floor(room_when_empty(selector, spec)), need)
            * lawful
            * columns.values[OPEN]
        )
        for rule in spec.rules:
            if isinstance(rule, Bound) and rule.own and rule.tag_count.scope == NODE:
                room = np.minimum(room, rule.high)
        for node_id in self._state.held_nodes:
            room[self._state.nodes[node_id].slot] = 0
        for rule in gangs.own_minimums(spec):
            codes = selector.domains(rule.tag_count.scope)
            totals = np.bincount(codes, room)
            if rule.is_self_affinity and not rule.tag_count.total:
                room *= codes == totals.argmax() if rule.tag_count.scope != NODE else room >= need
        if room.sum() < need:
            return
        short = np.zeros(len(room))
        for name, amount in spec.amounts:
            row = columns.resource_row(name)
            short += np.maximum(room * amount - columns.values[row], 0) * columns.weights[row]
        slots = np.flatnonzero(room)
        for slot in slots[np.lexsort((short[slots], -room[slots]))].tolist():
            if node := columns.nodes[slot]:
                yield node
