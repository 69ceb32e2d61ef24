"""The scheduling cycle: the only way in which a waiting member starts.

`try_start` gives one request its turn, with its quota, reservations, gang and partners.
`run_queue` gives turns in fair order to all whom the latest changes may have let in.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import islice, repeat

import numpy as np

from moorage.model import homes, shares
from moorage.model.entities import Awaiting, Node, Pin, Request
from moorage.model.nodes import NODE
from moorage.model.reservations import (
    held_nodes_with_room,
    lifted,
    others_holds,
    own_holds,
    urgency,
)
from moorage.model.tag_count import TagCount
from moorage.model.watch import Watch
from moorage.scheduling import capacity
from moorage.scheduling.holding import barred_by_holders
from moorage.scheduling.line import Line, WakeOn
from moorage.scheduling.pins import Pinned, first_pin, overdrafts, start_fewest, start_member
from moorage.scheduling.waking import Waking
from moorage.search import coscheduling, gangs
from moorage.search.kernels.compiled import Mask
from moorage.search.selector import NodeSelector

PARTNERS_OF_A_LINE = 4


class Scheduler(Waking):
    def __init__(self, selector: NodeSelector, watch: Watch, at_rest: bool = False) -> None:
        super().__init__(selector, watch, at_rest)
        self.waived = 0
        """The checks that are left to validation."""
        self.on_pin_blocked: list[Callable[[Request], None]] = []
        """Told when a pinned member has been tried on its node, and did not start."""
        self.on_wait: list[Callable[[Request], None]] = [self.reservations.patience.note_waiting]
        """Told when a request begins to wait, or is left waiting with other members than before."""

    def try_start(self, request: Request, most: int, only: Node | None = None) -> int:
        """Start as many waiting members as can be, up to `most`. Returns how many did.

        Where none does, nothing is changed, and `diagnosis.diagnose` says why. `only` saves a
        search, if the caller knows that no other node has room for a member.
        """
        if self._state.settings.headroom:
            return self.admission.admit(request, most, partial(self._try_start, request))
        return self._try_start(request, most, only)

    def _try_start(self, request: Request, most: int, only: Node | None = None) -> int:
        state = self._state
        if request.pins and (need := request.need()) > 1:
            if overdrafts(state, request):
                return 0
            return self._let_in(request, need, lambda *_: start_fewest(self.selector, request))
        if state.tables.tenants:
            most = min(most, shares.quota_room(state, request))
            if most < request.need():
                return 0
        if not state.tables.reservations:
            return self._start(request, most, only=only)
        return self._let_in(request, most, partial(self._start, request))

    def give_turn(self, request: Request, only: Node | None = None) -> bool:
        """Shares are reckoned anew after each start, so no more start than must go together."""
        if request.waiting or request.need() > 1:
            return self.try_start(request, gangs.turn_size(request), only) > 0
        pin = first_pin(self._state, request)
        return bool(pin and self._try_pinned(request, *pin))

    def try_start_member(self, request: Request, index: int, allowed: Mask) -> bool:
        """Start one member that has run before, on one of the allowed nodes, if it may go alone."""
        state = self._state
        with state.trial():
            homes.give_back_storage(state, request, index)
            if request.need() > 1 or not shares.quota_room(state, request):
                return False
        start = partial(start_member, self.selector, request, index, allowed)
        let_in = partial(self._let_in, request, start=lambda *_: start())
        return (
            self.admission.admit(request, 1, let_in) if state.settings.headroom else let_in(1)
        ) > 0

    def enqueue(self, request: Request) -> None:
        """Let a request wait that has just had its turn."""
        self._catch_up()
        self.queue.add(request, self._wake_on)
        for listener in self.on_wait:
            listener(request)

    def run_queue(self) -> None:
        """One round. If it leaves `has_work` set, it has itself made room for another."""
        queue = self.queue
        self._catch_up()
        self.has_work = False
        freed, self._freed = self._freed, {}
        if freed:
            self._retry_for_headroom()
        evictable = self._start_pinned_that_stay() if self._pins.due else []
        held = self.reservations.held_on(freed)
        if hopeful := self._hopeful_holders(freed):
            queue.activate(list(map(queue.line_of, hopeful)))
        while queue.lines and (line := queue.next(freed, held)):
            if evictable and self._is_due(evictable, line):
                self._start_pinned(evictable, before=line)
                held = self.reservations.held_on(freed)
                continue
            tried = {line.first(): None}
            if hopeful or self._state.tables.restarts:
                # The one for which room is held may not be the oldest that asks alike.
                holders = [holder for holder in hopeful if holder.order in line.requests]
                tried |= dict.fromkeys(holders + self._restarts_in(line))
            is_one_place = len(freed) == 1 and line.wake_on is WakeOn.ROOM and not self._freed
            only = next(iter(freed)) if is_one_place else None
            if any(map(self.give_turn, tried, repeat(only))):
                self._catch_up()
                freed |= self._freed
                held = self.reservations.held_on(freed) if held else held
            else:
                for request in tried:
                    self.reservations.reconsider(request)
                queue.pass_over(line, self._wake_on(line))
        queue.end_round()
        is_unsettled = bool(evictable) and self._start_pinned(evictable)
        self.has_work = is_unsettled or bool(self._freed or self._pins.due)

    def serve_newcomers(self) -> None:
        """While the queue is paused: what has only just begun to wait is tried, as new work is."""
        for request in sorted(self._left_waiting, key=partial(urgency, self._state), reverse=True):
            if request.waiting and request.id in self._state.tables.restarts:
                continue  # one by one, restarts might spoil the packing that headroom has kept
            while request.unplaced() and self.give_turn(request):
                self._catch_up()
        self._tell_left_waiting()

    def tell_again(self, requests: list[Request]) -> None:
        """Those that still wait after the next rounds."""
        self._left_waiting |= dict.fromkeys(each for each in requests if each.unplaced())

    def settle(self) -> None:
        """After the last round: tell who is left waiting, and reserve room for the overdue."""
        if self._left_waiting:
            self._tell_left_waiting()
        if self.reservations.has_work():
            self.reservations.review()

    def _tell_left_waiting(self) -> None:
        left_waiting, self._left_waiting = self._left_waiting, {}
        for request in left_waiting:
            if request.unplaced():
                self.enqueue(request)

    def roll_back(self, requests: Collection[Request]) -> None:
        """Follow the state back to a point of rest. Only these requests have changed since."""
        self._freed, self._left_waiting, self.has_work = {}, {}, False
        self._started.clear()
        self._eased.clear()
        self.admission.forget_refusals()
        self._pins.due.clear()
        for request in requests:
            self.queue.update(request)
            self._pins.park(request, request.pins.values())
        self.reservations.roll_back(requests)
        self.queue.park_touched(self._guess)

    def _retry_for_headroom(self) -> None:
        for spec in self.admission.take_short():
            self.queue.activate(list(self.queue.lines_of(spec)))
            pins = (pin for each in spec.requests for pin in each.pins.values())
            self._pins.due |= dict.fromkeys(pin.node for pin in pins)

    def _restarts_in(self, line: Line) -> list[Request]:
        """The first that may use the headroom, which older ones that ask alike may not."""
        owed = map(self._state.requests.__getitem__, self._state.tables.restarts)
        return [*islice((each for each in owed if each.order in line.requests), 1)]

    def _hopeful_holders(self, freed: Collection[Node]) -> list[Request]:
        """The holders in the queue for which room or quota may have come free, held or not."""
        state, tables = self._state, self._state.tables
        if not (tables.overdue or tables.reservations):
            self._eased.clear()
            return []
        eased, self._eased = self._eased, set()
        tenants = {row.tenant for row in tables.overdue.values()}
        tenants = {each for tenant in eased for each in state.tenants.relatives(tenant, tenants)}
        held = [node for node in freed if node.held]
        return [
            holder
            for holder in map(
                state.requests.__getitem__, sorted({*tables.overdue, *tables.reservations})
            )
            if holder in self.queue
            if any(homes.has_room(state, holder, node) for node in held)
            or (holder.spec.tenant in tenants and holder.id not in tables.reservations)
        ]

    def _let_in(self, request: Request, most: int, start: Callable[[int, bool], int]) -> int:
        """Start it in room that is free or its own, and failing that in room held for others.

        `start` takes the most to start, and whether partners may come along.
        """
        state = self._state
        with lifted(state, own := own_holds(state, request)), self._clear_of_holders(request):
            started = start(most, True)
        if started == most or not state.tables.reservations:
            return started
        usable = None if request.spec.minimums else held_nodes_with_room(state, request)
        behind, backfilled = others_holds(state, request, usable) if usable != set() else ([], [])
        if behind or backfilled:
            with lifted(state, own + behind + backfilled), self._clear_of_holders(request):
                started += start(most - started, not backfilled)
        return started

    def _clear_of_holders(self, request: Request) -> AbstractContextManager[None]:
        spec, selector = request.spec, self.selector
        if not (spec.rules or spec.counted_in) or not (
            bars := barred_by_holders(selector, request)
        ):
            return nullcontext()
        self._barred[spec] = None
        return selector.confined_to(
            ~np.logical_or.reduce([selector.beside(*each) for each in bars])
        )

    def _start(
        self, request: Request, most: int, with_partners: bool = True, only: Node | None = None
    ) -> int:
        selector, spec, queue = self.selector, request.spec, self.queue
        # While others wait the pool is often full, and this is quicker to learn than by a search.
        if queue.lines and request not in queue and capacity.fits_nowhere(selector, spec):
            return 0
        if only and most == 1 and capacity.plainly_fits(self._state, spec, only):
            selector.start(request, only)
            return 1
        if most > 1 or spec.depends_on:
            started = gangs.start_members(selector, request, request.need(), most, self.waived)
        elif node := selector.find(spec, self.waived):
            selector.start(request, node)
            started = 1
        else:
            started = 0
        if started < most and spec.minimums and queue.lines and with_partners:
            started += self._start_with_partners(request, most - started)
        return started

    def _start_with_partners(self, request: Request, most: int) -> int:
        running = len(request.members)
        coscheduling.start_with_partners(self.selector, request, self._partners)
        started = len(request.members) - running
        return started + (self._start(request, most - started) if 0 < started < most else 0)

    def _partners(self, tag_count: TagCount) -> Iterator[Request]:
        """Waiting requests that carry a tag. One with no affinity starts in its own turn."""
        specs = [spec for spec in self._state.tag_counts.carriers_of(tag_count) if spec.minimums]
        lines = [line for spec in specs for line in self.queue.lines_of(spec)]
        for line in sorted(lines, key=self.queue.rank):
            yield from (each for each in line.oldest(PARTNERS_OF_A_LINE) if each.waiting)

    def _start_pinned_that_stay(self) -> list[Pinned]:
        """What can run on one node only has the first call on it, unless it could be evicted again.

        Returns those that could.
        """
        pinned = self._pins.take_due()
        evictable = [each for each in pinned if each[0].spec.evictable]
        self._start_pinned([each for each in pinned if not each[0].spec.evictable])
        return evictable

    def _is_due(self, pinned: list[Pinned], before: Line | None) -> bool:
        """Whether the last of these goes before a line."""
        if not (before and before.requests):
            return before is None
        return urgency(self._state, pinned[-1][0]) >= urgency(self._state, before.first())

    def _start_pinned(self, pinned: list[Pinned], before: Line | None = None) -> bool:
        """Take members off the end of the list, and start each or hold its room."""
        state, has_started = self._state, False
        blocked: dict[Request, list[Pin]] = {}
        while pinned and self._is_due(pinned, before):
            request, index = pinned.pop()
            if (pin := request.pins.get(index)) is None:
                continue
            node = state.nodes[pin.node]
            is_tried = request in blocked and request.need() > 1  # a gang is tried whole
            if (
                pin.awaiting is Awaiting.ROOM
                and not is_tried
                and self._try_pinned(request, index, node)
            ):
                has_started = True
                self._catch_up()
            else:
                if request not in blocked:
                    self.reservations.reserve_homes(request)
                blocked.setdefault(request, []).append(pin)
        for request, pins in blocked.items():
            if has_started:  # a start ends its request's reservation
                self.reservations.reserve_homes(request)
            self._pins.park(request, pins)
            for listener in self.on_pin_blocked:
                listener(request)
        if has_started:  # one that was tried earlier may need its tag
            self._pins.note_tags()
        return has_started

    def _try_pinned(self, request: Request, index: int, node: Node) -> bool:
        if request.need() > 1:
            return self.give_turn(request)
        if not homes.has_room(self._state, request, node):
            return False
        return self.try_start_member(request, index, self.selector.beside(node, NODE))
