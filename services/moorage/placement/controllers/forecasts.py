"""Keeps the forecasts that the usage stream sends, and from them the pressure on each node."""

from __future__ import annotations

from collections.abc import Container, Iterable
from math import sqrt

from msgspec.structs import replace

from moorage.model import commands
from moorage.model.cluster_state import ClusterState
from moorage.model.effects import MemberStopped, MoveAdvanced, MoveStarted, NodeChanged, SpecChanged
from moorage.model.entities import Node
from moorage.model.forecasts import MEASURED, Forecast, Pressure, booking, no_longer_fits, share_key
from moorage.model.tables import member_key
from moorage.model.usage import goes_by_use, physical, usual_share
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.search.demand import AHEAD, CEILING, NOW, UNITS, VARIANCE, Demand, cautious_share
from moorage.search.selector import NodeSelector

REVIEW_SECONDS = 600
REVIEWED = "use_reviewed"
FORGET_SECONDS = 86_400
"""A pool in which no report has held for this long goes back to its bookings."""
NO_RETURN_SECONDS = 86_400
ENOUGH_DRIFT = 0.01
"""Of a node's capacity. Until its members' forecasts have changed by that, its row stands."""


class Forecasts(Controller):
    """Owns `forecasts` and `pressure`, and removes the rows of `left`."""

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        rows = self._rows = self.state.tables.forecasts
        self._drift: dict[str, float] = {}
        self._stale: dict[str, None] = {}
        """The nodes whose pressure must be worked out again."""
        self._reviewed_rows = len(rows)
        self._wants_review = False
        watch.on(MemberStopped, self._on_stop, when=rows)
        watch.on(SpecChanged, self._on_spec, when=rows)
        watch.on(MoveStarted, self._on_move, when=rows)
        watch.on(MoveAdvanced, self._on_move, when=rows)
        watch.on(NodeChanged, self._on_node, when=rows)
        watch.on_row(self.state.tables.settings, self._on_setting)

    def take(self, body: commands.Forecasts) -> None:
        state, rows = self.state, self._rows
        for request_id, index, generation, forecast in body.rows:
            member = state.member(request_id, index)
            if member and member.generation == generation:
                self._write(member_key(request_id, index), forecast, member.destination)
        unshared = (name for name in MEASURED if usual_share(state, name) is None)
        is_news = any(row[3].of(name) for name in unshared for row in body.rows)
        self._wants_review |= is_news or len(rows) > 1.5 * self._reviewed_rows
        self.has_work = True

    def reconcile(self) -> None:
        state = self.state
        if self._wants_review or not self._rows:
            self._review()
        elif self._stale:
            self._weigh(Demand(state, filter(None, map(state.nodes.get, self._stale))))
        self._stale, self._wants_review, self.has_work = {}, False, False

    def due(self) -> float | None:
        return self.state.tables.counters.get(REVIEWED, 0) + REVIEW_SECONDS if self._rows else None

    def on_timer(self) -> None:
        if (due := self.due()) is not None and due <= self.state.clock:
            self._review()

    def roll_back(self, tables: Container[str]) -> None:
        self._drift, self._stale, self._wants_review, self.has_work = {}, {}, False, False

    def _review(self) -> None:
        """Look at the whole pool: estimates run out, and the usual share changes, unannounced."""
        state, tables, now = self.state, self.state.tables, self.state.clock
        estimates = (each for row in self._rows.values() for each in (row.cpu, row.memory))
        if not any(each and each.until > now - FORGET_SECONDS for each in estimates):
            return self._forget()
        for key, left in sorted(tables.left.items()):
            recent = {node: at for node, at in left.items() if now - at <= NO_RETURN_SECONDS}
            if recent != left:
                state.put(tables.left, key, recent or None)
        demand = Demand(state, state.nodes.values())
        if self._learn_shares(demand):
            demand = Demand(state, state.nodes.values())
        state.put(tables.counters, REVIEWED, now)
        self._reviewed_rows = len(self._rows)
        return self._weigh(demand)

    def _forget(self) -> None:
        state, tables = self.state, self.state.tables
        for table in self._rows, tables.pressure, tables.left:
            for key in sorted(table):
                state.put(tables.by_name[table.name], key, None)
        for key in REVIEWED, *map(share_key, MEASURED):
            state.put(tables.counters, key, None)
        self._drift, self._reviewed_rows = {}, 0

    def _learn_shares(self, demand: Demand) -> bool:
        """How much of its booking a member usually uses. Returns whether that has changed."""
        state, has_changed = self.state, False
        for column, resource in enumerate(MEASURED):
            known, share = demand.is_known[:, column], None
            if known.any():
                booked = demand.booked[known, column].sum()
                used = demand.likely[known, column, NOW].sum()
                share = round(min(float(used / booked), 1.0), 2) if booked else 1.0
            if share != usual_share(state, resource):
                state.put(state.tables.counters, share_key(resource), share)
                has_changed = True
        return has_changed

    def _weigh(self, demand: Demand) -> None:
        state, table = self.state, self.state.tables.pressure
        figures = demand.cautious_on.tolist(), demand.unserved().round(3).tolist()
        for node, terms, (cores, gib) in zip(demand.nodes, *figures, strict=True):
            cpu, memory = (_floor(state, node, *each) for each in zip(MEASURED, terms, strict=True))
            row = Pressure((cores, gib), (cpu, memory)) if goes_by_use(state) else Pressure()
            if row != table.get(node.id, Pressure()):
                state.put(table, node.id, None if row == Pressure() else row)
            self._drift.pop(node.id, None)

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
        if key in self._rows:
            self._write(key, None, member.node)

    def _on_spec(self, effect: SpecChanged) -> None:
        before, after = effect.before.terms, effect.request.spec.terms
        for member in effect.request.members.values() if before.usage != after.usage else ():
            key, host = member_key(member.request.id, member.index), member.node.fields
            if forecast := self._rows.get(key):
                for name in MEASURED:
                    sizes = booking(before, host, name), booking(after, host, name)
                    if (estimate := forecast.of(name)) and no_longer_fits(estimate.peak, *sizes):
                        forecast = replace(forecast, **{name: None})
                self._write(key, None if forecast == Forecast() else forecast, member.node)
                self._look_again([member.node.id])

    def _on_move(self, effect: MoveStarted | MoveAdvanced) -> None:
        self._look_again([effect.move.source, effect.move.to])

    def _on_node(self, effect: NodeChanged) -> None:
        if effect.node.id in self.state.nodes:
            self._look_again([effect.node.id])
        else:
            self.state.put(self.state.tables.pressure, effect.node.id, None)
            self._drift.pop(effect.node.id, None)

    def _on_setting(self, name: str, _: object) -> None:
        if name == "balance_by" and self._rows:
            self._wants_review = self.has_work = True


def _floor(state: ClusterState, node: Node, resource: str, demand: list[float]) -> int:
    """What it would have left to book, once new work had brought it within a deviation of full."""
    share, unit = usual_share(state, resource), UNITS.item(MEASURED.index(resource))
    if share is None or not (has := physical(node, resource) / unit):
        return 0
    high = max(demand[NOW], demand[AHEAD]) + sqrt(max(demand[VARIANCE], 0))
    spare = (has - high) / cautious_share(share)
    if demand[CEILING] <= has:
        spare = max(spare, has - demand[CEILING])
    step = max(1, int(ENOUGH_DRIFT * has * unit))
    return max(0, round((node.unused(resource) - spare * unit) / step) * step)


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
