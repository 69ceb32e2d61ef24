"""Keeps, for each way in which domains could fail, a packing of their work into the other nodes.

It follows the state, trials included. A change has only those losses packed again that it could
have spoilt, which is nearly always just one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from math import comb, inf
from operator import sub

import numpy as np

from moorage.model import holds
from moorage.model.changes import SetNode
from moorage.model.entities import Node, Request, Spec
from moorage.model.reservations import lifted
from moorage.model.settings import Headroom
from moorage.model.tag_count import TagCount
from moorage.scheduling.headroom.exposure import Exposure, Outgrown
from moorage.scheduling.headroom.packing import DOMAIN, FIXED, SHORT, USED, overloading, pack
from moorage.scheduling.headroom.restarting import BEST_FIT, FIRST_FIT, WAYS, start_ruled
from moorage.scheduling.stopping import stop_members
from moorage.search.kernels.compiled import Ints, Mask
from moorage.search.selector import NodeSelector

MOST_COMBINATIONS = 2048
FEW_LOSSES = 64
"""So few are packed afresh each time, as by `node_down`. A quarter as many are rehearsed too."""
TRIES, THOROUGH_TRIES = 4, 32
FEWEST_THOROUGH_WAYS, THOROUGH_RESTARTS = 8, 1024
WORK_OF_A_REHEARSAL = 40
MOST_TO_TOTAL = 256
NO_PICKS: Ints = np.zeros((0, 3), np.int64)


class Unfinished(Exception):
    """The work that was allowed has run out. The next call goes on from there."""


class Reserve:
    """Its methods raise `Outgrown` once the pool needs a new one."""

    def __init__(self, selector: NodeSelector, headroom: Headroom) -> None:
        self._selector, self._state = selector, selector.state
        exposure = self.exposure = Exposure(selector, headroom)
        self._seen, self._log = selector.columns.now, selector.columns.log
        self._stripes, rows = _losses(len(exposure.domains), headroom.failures)
        self.losses: Ints = np.array(rows, np.int64).reshape(len(rows), len(rows[0]) if rows else 1)
        self._losses_of: list[list[int]] = [[] for _ in exposure.domains]
        for loss, (_, *domains) in enumerate(rows):
            for domain in domains:
                self._losses_of[domain].append(loss)
        stripe_of = exposure.places[:, DOMAIN] % self._stripes
        self._open_in = [exposure.is_open & (stripe_of == each) for each in range(self._stripes)]
        sizes = [len(nodes) for nodes in exposure.domains]
        self._starts: Ints = np.cumsum([0, *sizes], dtype=np.int64)
        self._slots = np.array([n.slot for each in exposure.domains for n in each], np.int64)
        slots, width = exposure.room.shape
        self._room = exposure.room[: self._slots.max(initial=0) + 1]
        """Without the spare slots at its end, where each packing would begin its scan."""
        most = min(slots, sum(sorted(sizes)[-headroom.failures :]) * exposure.members.shape[1])
        self._fixed, self._loads = np.zeros((2, len(rows), most, 1 + width), np.int64)
        self._tallies: Ints = np.zeros((len(rows), 4), np.int64)
        self._peaks: Ints = np.zeros((slots, width), np.int64)
        self.is_clear: Mask = np.ones(slots, np.bool_)
        """The slots that no loss has counted on."""
        self._found: Ints = np.zeros(len(rows), np.int64)
        self._unpacked: dict[int, None] = {}
        self._unrehearsed: set[int] = set()
        self._suspects: dict[int, None] = {}
        """Slots that some loss counts on, and that have changed."""
        self._ruled: dict[int, list[tuple[Spec, Node | None]]] = {}
        """By loss, where each ruled member would restart, if anywhere."""
        self._readers: dict[TagCount | int, set[int]] = {}
        """The losses whose ruled members mind a tag count, or the devices of a slot."""
        self._ways: dict[int, int] = {}
        """The losses for which first fit did not do, and what did."""
        self._is_thorough = False
        self.barred: dict[int, list[Request]] = {}
        """By loss, what rules or quotas keep from restarting, whatever room there is."""
        self._work_left = inf

    def failing(self, is_thorough: bool = False, most_work: float = inf) -> Iterator[int]:
        """The losses whose work could not all restart. Change nothing while it yields.

        Packing is greedy, so even a release can spoil it. To say that a pool has lost its headroom
        takes more tries than to refuse a newcomer.
        """
        self._is_thorough = is_thorough
        self.catch_up(most_work)
        for loss in list(self._unpacked):
            if not self._mend(loss):
                self._unpacked = {loss: None} | self._unpacked  # it may well fail again
                yield loss
        room = self.exposure.room
        for slot in list(self._suspects):
            if (self._peaks[slot] > np.maximum(room[slot], 0)).any():
                count = overloading(
                    slot, room, self._loads, self._tallies, self._peaks, self._found
                )
                yield from (each for each in self._found[:count].tolist() if not self._mend(each))
            del self._suspects[slot]

    def shortfall(self, loss: int) -> int:
        """The size of what a failing loss leaves out."""
        return int(self._tallies[loss, SHORT])

    def nodes_of(self, loss: int) -> list[Node]:
        return [node for each in self.losses[loss, 1:] for node in self.exposure.domains[each]]

    def names_of(self, loss: int) -> list[str]:
        return [self.exposure.names[each] for each in self.losses[loss, 1:]]

    def catch_up(self, most_work: float = inf) -> None:
        self._work_left = most_work
        columns, exposure = self._selector.columns, self.exposure
        columns.sync()
        log, stale = columns.log, exposure.to_refresh
        if len(columns.nodes) != len(exposure.nodes):
            raise Outgrown
        if log is self._log and columns.now - self._seen <= len(log):
            for at in range(self._seen, columns.now):
                stale[log.item(at % len(log))] = None
        else:
            stale |= dict.fromkeys(range(len(columns.nodes)))
        self._seen, self._log = columns.now, log
        if stale and len(self.losses) <= FEW_LOSSES:
            self._unpacked |= dict.fromkeys(range(len(self.losses)))
            is_tiny = len(self.losses) <= FEW_LOSSES // 4
            self._unrehearsed |= (self._ruled if is_tiny else self._ways).keys()
        while stale:
            self._spend()
            slot = stale.popitem()[0]
            is_new, specs = exposure.refresh(slot, columns.nodes[slot])
            if not self.is_clear[slot]:
                self._suspects[slot] = None
            if (is_new or specs) and slot in exposure.domain_of:
                for loss in self._losses_of[exposure.domain_of[slot]]:
                    self._unpacked[loss] = None
            if specs and (node := exposure.nodes[slot]):
                self._note_watched(node, specs)

    def _spend(self) -> None:
        """One unit of work is to read a node or to pack a loss."""
        if self._work_left <= 0:
            raise Unfinished
        self._work_left -= 1

    def _note_watched(self, node: Node, specs: set[Spec]) -> None:
        domain = self.exposure.domain_of.get(node.slot)
        spoilt = {*self._readers.pop(node.slot, ()), *self.barred}
        spoilt.update(() if domain is None else self._losses_of[domain])
        for tag_count in {each for spec in specs for each in spec.counted_in + spec.reads}:
            scope, near = tag_count.scope, node.domains.get(tag_count.scope)
            # A maximum can be broken only in the domain that has changed.
            spoilt.update(
                loss
                for loss in self._readers.get(tag_count, ())
                for spec, to in self._ruled.get(loss, ())
                if tag_count in spec.counted_in or tag_count in spec.reads
                if not to or spec.wakes_on_arrivals or to.domains.get(scope) == near
            )
        self._unrehearsed |= spoilt
        self._unpacked |= dict.fromkeys(sorted(spoilt))

    def _mend(self, loss: int) -> bool:
        self._spend()
        holds_up = loss not in self._unrehearsed and self._pack(loss)
        is_ruled = loss in self._unrehearsed or loss in self._ruled
        if not holds_up and is_ruled and not self._lacks_in_total(loss):
            ways = range(self._thorough_ways(loss) if self._is_thorough else BEST_FIT + 1)
            for way in dict.fromkeys([FIRST_FIT, self._ways.get(loss, BEST_FIT), *ways]):
                if holds_up := self._rehearse(loss, way) and self._pack(loss):
                    self._ways[loss] = way
                    if way == FIRST_FIT:
                        del self._ways[loss]
                if holds_up or loss not in self._ruled:
                    break
            (self._unrehearsed.discard if holds_up else self._unrehearsed.add)(loss)
        if holds_up:
            self._unpacked.pop(loss, None)
        else:
            self._unpacked[loss] = None
        return holds_up

    def _thorough_ways(self, loss: int) -> int:
        """All that `node_down` would try, unless so many members make that slow."""
        members = sum(len(self.exposure.watched[node.slot]) for node in self.nodes_of(loss))
        return min(max(THOROUGH_RESTARTS // max(members, 1), FEWEST_THOROUGH_WAYS), WAYS)

    def _lacks_in_total(self, loss: int) -> bool:
        """Then no rehearsal could succeed. With many losses, this would cost more than it saves."""
        if len(self.losses) > MOST_TO_TOTAL or loss in self.barred or loss not in self._ruled:
            return False
        if short := self.exposure.lack_in_total(self.nodes_of(loss)):
            self._tallies[loss, [USED, SHORT]] = 0, short
        return short > 0

    def _pack(self, loss: int) -> bool:
        each = self.exposure
        return pack(
            loss, self.losses, self._stripes, self._starts, self._slots,
            each.members, each.places, each.demands, each.traits, each.masks, self._room,
            each.largest, self._fixed, self._loads, self._tallies, self._peaks, self.is_clear,
            NO_PICKS, 0, THOROUGH_TRIES if self._is_thorough else TRIES,
        )  # fmt: skip

    def _rehearse(self, loss: int, way: int) -> bool:
        """Restart its ruled members on trial, and fix the room that they take."""
        state, exposure, nodes = self._state, self.exposure, self.nodes_of(loss)
        self._ruled.pop(loss, None)
        self.barred.pop(loss, None)
        self._tallies[loss] = 0
        seats = (seat for node in nodes for seat, _, _ in exposure.watched[node.slot])
        members = sorted({seat.allocation for seat in seats}, key=lambda each: each.generation)
        if not any(exposure.kind(each.request.spec).is_ruled for each in members):
            return True
        self._work_left -= WORK_OF_A_REHEARSAL
        allowed, generation = self._open_in[self.losses[loss, 0]].copy(), state.generation
        for node in nodes:
            allowed[node.slot] = False
        lost = Counter(each.request for each in members if each.request.spec.terms.starts_anywhere)
        with state.trial(), lifted(state, filter(holds.is_reservation, list(state.tables.holds))):
            for node in nodes if any(each.spec.wakes_on_arrivals for each in lost) else ():
                state.apply(SetNode(node.id, node.fields | {"down": True}))
            running = {request: len(request.members) for request in lost}
            stop_members(state, members, "lost")
            lost = Counter({each: running[each] - len(each.members) for each in lost})
            stuck, barred = start_ruled(self._selector, exposure, lost, allowed, way)
            started = [
                m for each in lost for m in each.members.values() if m.generation > generation
            ]
            rooms = {each.node.slot: exposure.room_on(each.node) for each in started}
        self._selector.columns.sync()
        self._seen = self._selector.columns.now  # all is as it was
        ruled = self._ruled[loss] = [(each.request.spec, each.node) for each in started]
        ruled += [(each.spec, None) for each in barred]
        for spec, to in ruled:
            for key in (
                *spec.counted_in,
                *spec.reads,
                *([to.slot] if to and spec.equipped else ()),
            ):
                self._readers.setdefault(key, set()).add(loss)
        if barred:
            self.barred[loss] = barred
        for row, (slot, room) in enumerate(rooms.items()):
            taken = map(sub, exposure.room[slot].tolist(), room)
            self._fixed[loss, row] = slot, *(max(each, 0) for each in taken)
        self._tallies[loss, FIXED] = len(rooms)
        self._tallies[loss, SHORT] = sum(max(exposure.size(each.spec), 1) for each in stuck)
        return not stuck


def stripes_of(domains: int, failures: int) -> int:
    """With too many combinations, each domain must fit into each of 2k - 1 stripes alone.

    Any k failures then leave each a stripe of its own, in which no other domain has failed.
    """
    failures = min(failures, domains)
    return 1 if failures < 2 or comb(domains, failures) <= MOST_COMBINATIONS else 2 * failures - 1


def _losses(domains: int, failures: int) -> tuple[int, list[tuple[int, ...]]]:
    """How many stripes the domains form, and each loss as a stripe and the domains that fail."""
    if (stripes := stripes_of(domains, failures)) > 1:
        return stripes, [(stripe, each) for each in range(domains) for stripe in range(stripes)]
    return 1, [(0, *each) for each in combinations(range(domains), min(failures, domains)) if each]
