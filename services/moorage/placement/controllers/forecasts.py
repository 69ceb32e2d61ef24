"""Keeps the forecasts that the usage stream sends, and from them the pressure on each node."""

from __future__ import annotations

from collections.abc import Container, Iterable

import numpy as np
from msgspec.structs import replace

from moorage.model import commands
from moorage.model.effects import MemberStopped, MoveAdvanced, MoveStarted, NodeChanged, SpecChanged
from moorage.model.entities import Member, Node
from moorage.model.forecasts import MEASURED, Forecast, Pressure, booking, no_longer_fits, share_key
from moorage.model.tables import member_key
from moorage.model.usage import TOO_FEW_MEASURED, goes_by_use, is_measured, physical, usual_share
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.pressure import ENOUGH_DRIFT, Weighed, weigh
from moorage.search.demand import (
    NOW,
    Array,
    Demand,
)
from moorage.search.selector import NodeSelector

REVIEW_SECONDS = 600
MEMBERS_OF_A_SLICE, SLICE_SECONDS = 2000, 1
"""Commands wait while nodes are weighed, so the review of a large pool is spread out."""
REVIEWED = "use_reviewed"
FORGET_SECONDS = 86_400
"""A pool in which no report has held for this long goes back to its bookings."""
MEASURED_TO_BEGIN, MEASURED_TO_GO_ON = 1 / 2, 1 / 4
"""A pool goes by use with more than these shares of its members measured. They differ so that a
burst of new work does not switch it back."""
NO_RETURN_SECONDS = 86_400
_NONE = Pressure()


class Forecasts(Controller):
    """Owns `forecasts` and `pressure`, and removes the rows of `left`."""

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        rows = self._rows = self.state.tables.forecasts
        self._drift: dict[str, float] = {}
        self._stale: dict[str, None] = {}
        """The nodes whose pressure must be worked out again."""
        self._weighed: dict[str, Weighed] = {}
        self._unreviewed: list[str] = []
        """The nodes that the review under way has yet to reach."""
        self._totals = _no_totals()
        self._slice_at = 0.0
        self._reviewed_rows = len(rows)
        self._wants_review = False
        watch.on(MemberStopped, self._on_stop, when=rows)
        watch.on(SpecChanged, self._on_spec, when=rows)
        watch.on(MoveStarted, self._on_move, when=rows)
        watch.on(MoveAdvanced, self._on_advance, when=rows)
        watch.on(NodeChanged, self._on_node, when=rows)
        watch.on_row(self.state.tables.settings, self._on_setting)

    def take(self, body: commands.Forecasts) -> None:
        state, rows = self.state, self._rows
        for request_id, index, generation, forecast in body.rows:
            member = state.member(request_id, index)
            if member and member.generation == generation:
                self._write(member_key(request_id, index), forecast, member.destination)
                if member.move:  # its source was weighed with another forecast
                    self._weighed.pop(member.node.id, None)
        unshared = (name for name in MEASURED if usual_share(state, name) is None)
        is_news = any(f.of(name) for name in unshared for *_, f in body.rows if not f.is_claimed)
        self._wants_review |= is_news or len(rows) > 1.5 * self._reviewed_rows
        self.has_work = True

    def reconcile(self) -> None:
        state = self.state
        if self._wants_review or not self._rows:
            self._review_at_once()
        elif self._stale:
            self._weigh(Demand(state, filter(None, map(state.nodes.get, self._stale))))
        self._stale, self._wants_review, self.has_work = {}, False, False

    def due(self) -> float | None:
        if not self._rows:
            return None
        if self._unreviewed:
            return self._slice_at + SLICE_SECONDS
        return self.state.tables.counters.get(REVIEWED, 0) + REVIEW_SECONDS

    def on_timer(self) -> None:
        """Look at the whole pool: estimates run out, and the usual share changes, unannounced."""
        state = self.state
        if (due := self.due()) is None or due > state.clock:
            return
        if not self._unreviewed and len(self._rows) <= MEMBERS_OF_A_SLICE:
            self._review_at_once()
        elif self._unreviewed or self._begin_review():
            self._review_a_slice()

    def roll_back(self, tables: Container[str]) -> None:
        self._drift, self._stale, self._wants_review, self.has_work = {}, {}, False, False
        self._weighed = {}

    def _review_at_once(self) -> None:
        if self._begin_review():
            demand = Demand(self.state, self.state.nodes.values())
            if self._end_review(_totals(demand)):
                demand = Demand(self.state, demand.nodes)
            self._weigh(demand)

    def _review_a_slice(self) -> None:
        state, nodes, size = self.state, [], 0
        while self._unreviewed and size < MEMBERS_OF_A_SLICE:
            if node := state.nodes.get(self._unreviewed.pop()):
                nodes.append(node)
                size += 1 + len(node.members)
        demand = Demand(state, nodes)
        self._weigh(demand)
        self._totals, self._slice_at = self._totals + _totals(demand), state.clock
        if not self._unreviewed and self._end_review(self._totals):
            self._begin_review()  # every floor depends on the shares

    def _begin_review(self) -> bool:
        """False if there is nothing left to review."""
        state, left, now = self.state, self.state.tables.left, self.state.clock
        estimates = (each for row in self._rows.values() for each in (row.cpu, row.memory))
        if not any(each and each.until > now - FORGET_SECONDS for each in estimates):
            self._forget()
            return False
        for key, times in sorted(left.items()):
            recent = {node: at for node, at in times.items() if now - at <= NO_RETURN_SECONDS}
            if recent != times:
                state.put(left, key, recent or None)
        self._unreviewed, self._totals = [*state.nodes], _no_totals()
        return True

    def _end_review(self, totals: Array) -> bool:
        """Learn how much of its booking a member usually uses. Returns whether that has changed."""
        state, counters = self.state, self.state.tables.counters
        least = MEASURED_TO_GO_ON if is_measured(state) else MEASURED_TO_BEGIN
        running = sum(len(node.members) for node in state.nodes.values()) - len(state.tables.moves)
        are_too_few = float(totals[:, 0].max()) <= least * running
        if has_changed := are_too_few != (TOO_FEW_MEASURED in counters):
            state.put(counters, TOO_FEW_MEASURED, 1 if are_too_few else None)
        for resource, (members, used, booked) in zip(MEASURED, totals.tolist(), strict=True):
            share = (round(min(used / booked, 1.0), 2) if booked else 1.0) if members else None
            if share != usual_share(state, resource):
                state.put(state.tables.counters, share_key(resource), share)
                has_changed = True
        state.put(state.tables.counters, REVIEWED, state.clock)
        self._unreviewed, self._reviewed_rows = [], len(self._rows)
        return has_changed

    def _forget(self) -> None:
        state, tables = self.state, self.state.tables
        for table in self._rows, tables.pressure, tables.left:
            for key in sorted(table):
                state.put(tables.by_name[table.name], key, None)
        for key in REVIEWED, TOO_FEW_MEASURED, *map(share_key, MEASURED):
            state.put(tables.counters, key, None)
        self._drift, self._weighed, self._unreviewed, self._reviewed_rows = {}, {}, [], 0

    def _weigh(self, demand: Demand) -> None:
        by_use = goes_by_use(self.state)
        for node, weighed in zip(demand.nodes, weigh(demand), strict=True):
            self._press(node, weighed.pressure(self.state) if by_use else _NONE)
            self._drift.pop(node.id, None)
            if by_use and not node.moving:  # a mover is booked on two nodes, and counted on one
                self._weighed[node.id] = weighed
            else:
                self._weighed.pop(node.id, None)

    def _press(self, node: Node, row: Pressure) -> None:
        table = self.state.tables.pressure
        if row != table.get(node.id, _NONE):
            self.state.put(table, node.id, None if row == _NONE else row)

    def _write(self, key: str, forecast: Forecast | None, node: Node) -> None:
        drift = self._drift.get(node.id, 0.0) + _change(self._rows.get(key), forecast, node)
        self._drift[node.id] = drift
        self.state.put(self._rows, key, forecast)
        if drift > ENOUGH_DRIFT or not self._rows:
            self._look_again([node.id])

    def _look_again(self, node_ids: Iterable[str]) -> None:
        self._stale |= dict.fromkeys(node_ids)
        self.has_work = True

    def _on_stop(self, effect: MemberStopped) -> None:
        member = effect.member
        key, left = member_key(member.request.id, member.index), self.state.tables.left
        if key in left:
            self.state.put(left, key, None)
        if forecast := self._rows.get(key):
            self.state.put(self._rows, key, None)
            self._count(member.node.id, member, -1, forecast if self._rows else None)

    def _count(self, node_id: str, member: Member, step: int, forecast: Forecast | None) -> None:
        """A member has come to a node, or with a step of -1 left it."""
        state, node = self.state, self.state.nodes.get(node_id)
        weighed = None if node_id in self._stale else self._weighed.get(node_id)
        spec = member.request.spec
        if node and forecast and weighed and weighed.count(state, node, spec, forecast, step):
            self._press(node, weighed.pressure(state))
        else:
            self._look_again([node_id])

    def _forecast_of(self, member: Member) -> Forecast | None:
        return self._rows.get(member_key(member.request.id, member.index))

    def _on_spec(self, effect: SpecChanged) -> None:
        before, after = effect.before.terms, effect.request.spec.terms
        for member in effect.request.members.values() if before.usage != after.usage else ():
            key, host = member_key(member.request.id, member.index), member.node.fields
            if forecast := self._rows.get(key):
                for name in MEASURED:
                    sizes = booking(before, host, name), booking(after, host, name)
                    if (estimate := forecast.of(name)) and no_longer_fits(estimate.peak, *sizes):
                        forecast = replace(forecast, **{name: None})
                self._write(key, forecast if forecast.cpu or forecast.memory else None, member.node)
                self._look_again([member.node.id, member.destination.id])

    def _on_move(self, effect: MoveStarted) -> None:
        """From now on the member counts at its destination. The source's row stands until it
        has left."""
        self._count(effect.move.to, effect.member, 1, self._forecast_of(effect.member))

    def _on_advance(self, effect: MoveAdvanced) -> None:
        move = effect.move
        if effect.has_ended:
            member = self.state.member(move.id, move.index)
            if member and member.node.id == move.to:
                self._count(move.source, member, -1, self._forecast_of(member))
            else:
                self._look_again([move.source, move.to])

    def _on_node(self, effect: NodeChanged) -> None:
        if effect.node.id in self.state.nodes:
            self._look_again([effect.node.id])
        else:
            self.state.put(self.state.tables.pressure, effect.node.id, None)
            self._drift.pop(effect.node.id, None)
            self._weighed.pop(effect.node.id, None)

    def _on_setting(self, name: str, _: object) -> None:
        if name == "balance_by" and self._rows:
            self._wants_review = self.has_work = True


def _totals(demand: Demand) -> Array:
    """By resource: how many members are measured, what they use, and what they book."""
    counts = demand.is_known & ~demand.is_claimed[:, None]
    parts = counts, demand.likely[..., NOW] * counts, demand.booked * counts
    return np.stack([each.sum(axis=0) for each in parts], axis=-1)


def _no_totals() -> Array:
    return np.zeros((len(MEASURED), 3))


def _change(before: Forecast | None, after: Forecast | None, node: Node) -> float:
    """As a share of the node. An estimate that is new, or has run out, counts for all of it."""
    total = 0.0
    for name in MEASURED:
        old, new = (each.of(name) if each else None for each in (before, after))
        if old and new:
            gaps = old.mean - new.mean, old.ahead - new.ahead, old.deviation - new.deviation
            total += max(map(abs, gaps)) / max(physical(node, name), 1) + (old.until < new.at)
        elif old or new:
            total += 1
    return total
