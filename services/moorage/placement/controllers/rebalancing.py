"""`rebalance`, and the automatic balancing that a pool does without being asked."""

from __future__ import annotations

from collections.abc import Container

from msgspec.structs import replace

from moorage.model import commands
from moorage.model.effects import (
    MemberStarted,
    MemberStopped,
    MoveAdvanced,
    NodeChanged,
    SpecChanged,
)
from moorage.model.plan_requests import (
    ForBalance,
    ForConsolidation,
    ForRebalance,
    ForRepair,
    PlanAnswer,
)
from moorage.model.tables import member_key
from moorage.model.usage import goes_by_use
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.controllers.forecasts import REVIEWED
from moorage.placement.controllers.plans import Plans, rehearse
from moorage.placement.controllers.searches import Searches
from moorage.placement.paging import emit_in_parts
from moorage.placement.payoffs import payoff_of
from moorage.placement.plan_reports import figures_of, moves_of, quality_of
from moorage.placement.rejection import rejected
from moorage.scheduling.headroom.guard import guard_of
from moorage.search import loads
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

SEARCHES_FOR_ONE_REBALANCE = 3
BALANCE_EVERY_SECONDS = 60
LEAST_PAUSE_SECONDS, MEMBERS_A_SECOND = 2, 200
"""By use, a smaller pool may search more often: one second for so many members."""
BALANCED_REST_SECONDS = 86_400
"""What automatic balancing has moved by bookings, it leaves alone for this long."""
_GOALS: dict[str, tuple[type[ForRebalance], str]] = {
    "balance": (ForBalance, "unevenness"),
    "consolidate": (ForConsolidation, "nodes_in_use"),
    "repair": (ForRepair, "violations"),
}
"""What each goal asks for, and the figure that its plan must lower."""


class Rebalancing(Controller):
    """Owns `balanced`, and writes the rows of `left`."""

    def __init__(
        self, selector: NodeSelector, watch: Watch, searches: Searches, plans: Plans
    ) -> None:
        super().__init__(selector, watch)
        self._searches, self._plans = searches, plans
        self._moved = self.state.tables.balanced
        self._even_at: tuple[float, ...] = ()
        self._changes_of_use = 0
        tables = self.state.tables
        for kind in MemberStarted, MemberStopped, MoveAdvanced, NodeChanged, SpecChanged:
            watch.on(kind, self._note_change_of_use, when=tables.pressure)
        watch.on_row(tables.pressure, self._note_change_of_use)
        watch.on_row(tables.homes, self._note_change_of_use)
        watch.on_row(tables.holds, self._note_change_of_use)
        watch.on_row(tables.settings, self._on_setting)
        watch.on(MoveAdvanced, self._on_move, when=tables.left)

    def rebalance(self, body: commands.Rebalance, ref: str | None) -> None:
        kind, _ = _GOALS[body.goal]
        self._searches.accept(kind(max_moves=body.max_moves, dry_run=body.dry_run, ref=ref))

    def take_answer(self, asked: ForRebalance, answer: PlanAnswer) -> None:
        state = self.state
        if answer.error and not asked.automatic:
            state.apply(rejected("internal", f"the {asked.cause} search failed: {answer.error}"))
            return
        moves = answer.steps
        if by_use := isinstance(asked, ForBalance) and goes_by_use(state):
            with Sandbox(self.selector) as box:
                steps = rehearse(box, moves)
            moves = [(step.id, step.index, step.to) for step in payoff_of(state, steps).steps]
        before = figures_of(self.selector)
        guard = guard_of(self.selector)
        shortfall = guard.shortfall()
        with Sandbox(self.selector) as box:
            start = box.mark()
            steps = rehearse(box, moves)
            gained = shortfall - guard.shortfall()
            softens = isinstance(asked, ForRepair) and (box.soft_cost(start) < 0 or gained > 0)
            after = figures_of(self.selector) if steps else before
        if 2 * len(steps) < len(answer.steps) and asked.tries < SEARCHES_FOR_ONE_REBALANCE:
            self._searches.ask(replace(asked, tries=asked.tries + 1))
            return
        _, figure = _GOALS[asked.cause]
        is_optional = after["violations"] >= before["violations"]
        helps = after[figure] - softens < before[figure]
        if by_use:
            steps, *unserved = payoff_of(state, steps)
            before, after = before | {"unserved": unserved[0]}, after | {"unserved": unserved[1]}
            helps = bool(steps)
        if not helps or (is_optional and gained < 0):
            steps, after = [], before
        for step in steps if by_use and not asked.dry_run else ():
            key, left = member_key(step.id, step.index), state.tables.left
            state.put(left, key, left.get(key, {}) | {step.source: state.clock})
        if asked.automatic:
            for step in steps:
                state.put(self._moved, member_key(step.id, step.index), state.clock)
        if steps or not asked.automatic:
            fields = {"goal": asked.cause, "dry_run": asked.dry_run, **moves_of(state, steps)}
            fields |= quality_of(state, answer.quality, len(steps) == len(answer.steps))
            fields |= {"before": before, "after": after} | ({"for": asked.ref} if asked.ref else {})
            if not steps:
                fields["seconds"] = 0
            emit_in_parts(state, "planned", fields, "moves", fields.pop("moves"))
        if steps and not asked.dry_run:
            self._plans.begin(asked, steps)

    def due(self) -> float | None:
        if not self.state.settings.auto_balance or self._even_at == self._version():
            return None
        return self.state.tables.counters.get("balance_at", 0)

    def on_timer(self) -> None:
        state, settings, tables = self.state, self.state.settings, self.state.tables
        now = state.clock
        if not settings.auto_balance or tables.counters.get("balance_at", 0) > now:
            return
        for key in sorted(k for k, at in self._moved.items() if now - at > BALANCED_REST_SECONDS):
            state.put(self._moved, key, None)
        budget = settings.balance_moves_per_hour
        budget -= sum(now - at < 3600 for at in self._moved.values())
        may_ask = budget > 0 and not (settings.paused or tables.plan_requests or tables.plans)
        by_use, pause = goes_by_use(state), BALANCE_EVERY_SECONDS
        if by_use and may_ask:
            pause = min(pause, LEAST_PAUSE_SECONDS + len(tables.forecasts) // MEMBERS_A_SECOND)
        state.put(tables.counters, "balance_at", now + pause)
        if not self._is_worth_a_search():
            self._even_at = self._version()
        elif may_ask and by_use:
            self._even_at = self._version()  # if no move pays, none will until that changes
            self._searches.ask(ForBalance(automatic=True, max_moves=budget))
        elif may_ask:
            # Going well below the threshold keeps the next small change from crossing it again.
            until = settings.balance_above / 2
            self._searches.ask(ForBalance(automatic=True, max_moves=budget, until=until))

    def roll_back(self, tables: Container[str]) -> None:
        self._even_at = ()

    def _is_worth_a_search(self) -> bool:
        state = self.state
        if goes_by_use(state):
            price = state.settings.move_price
            return any(sum(row.unserved) > price for row in state.tables.pressure.values())
        return loads.unevenness(self.selector.columns) > state.settings.balance_above

    def _version(self) -> tuple[float, ...]:
        """It changes with anything that could make an even pool uneven."""
        reviewed = self.state.tables.counters.get(REVIEWED, 0)
        if goes_by_use(self.state):  # the columns also count the trials of a search that failed
            return self._changes_of_use, self._searches.revision, reviewed
        self.selector.columns.sync()
        return self.selector.columns.now, self._searches.revision, reviewed

    def _note_change_of_use(self, *_: object) -> None:
        self._changes_of_use += 1

    def _on_move(self, effect: MoveAdvanced) -> None:
        """A move by use that has failed has taken nothing from its node, and earns no rest."""
        state, move = self.state, effect.move
        is_running = state.member(move.id, move.index)  # not if its node went down meanwhile
        if effect.event != "failed" or move.cause != "balance" or not is_running:
            return
        key = member_key(move.id, move.index)
        if move.source in (left := state.tables.left.get(key, {})):
            others = {node: at for node, at in left.items() if node != move.source}
            state.put(state.tables.left, key, others or None)
            state.put(self._moved, key, None)

    def _on_setting(self, name: str, _: object) -> None:
        if not self.state.settings.auto_balance:
            for key in sorted(self._moved):
                self.state.put(self._moved, key, None)
