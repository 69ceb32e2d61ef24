"""Wires the services together by function calls, and takes each command to its end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from moorage.model import reports
from moorage.model.cluster_state import ClusterState
from moorage.model.commands import Sample
from moorage.model.memory import RELOADS
from moorage.model.principals import Principal
from moorage.model.rows import StoredRows, load_state
from moorage.model.vacancy import is_quick_to_load, is_vacant, rows_of_vacant
from moorage.model.wire import Command, Decision, Refusal, confirmation_of
from moorage.placement.placer import Placer
from moorage.placement.pools import one_too_many
from moorage.request.intake import read_command
from moorage.usage.seats import seats_in
from moorage.usage.stream import Forecaster, commands_of, samples_of
from moorage.validation.validator import Validator

Decide = Callable[[Sequence[Refusal]], Decision | None]
MOST_TRIES = 3
VACANT_POOLS_KEPT = 16
FORGOTTEN_TOGETHER = 64
"""Changes. No store follows this copy, and forgetting after each command costs more."""


def decide_and_validate(
    placer: Placer, validator: Validator, decide: Decide, refusals: Sequence[Refusal] = ()
) -> tuple[Decision | None, list[bytes]]:
    """The decision that held, if one did, and its events. `refusals` are those of earlier tries."""
    while len(refusals) < MOST_TRIES and (decision := decide(refusals)):
        events = validator.replay(decision)
        if not isinstance(events, Refusal):
            return decision, events
        placer.take_back()
        refusals = [*refusals, events]
    return None, []


def confirmations(state: ClusterState) -> list[Command]:
    """What an executor would send once every move under way was done."""
    return [confirmation_of(state.pool, int(number)) for number in state.tables.moves]


class Pool:
    def __init__(
        self, name: str, manual_moves: bool = False, tables: StoredRows | None = None
    ) -> None:
        self.placer = Placer(
            load_state(name, tables) if tables else ClusterState(name), idles=False
        )
        self.validator = Validator(load_state(name, tables) if tables else ClusterState(name))
        self.manual_moves = manual_moves
        self._forecaster = Forecaster()

    def handle(self, command: Command) -> list[bytes]:
        if command.kind == "usage":
            return self._take_usage(command)
        placer, validator, at = self.placer, self.validator, command.at or 0.0
        earlier = self.pass_time(at) if at > placer.state.clock else None
        # Nearly every first try holds, and `_commit` would add a tenth to its cost.
        events = validator.replay(placer.decide(command, at))
        if isinstance(events, Refusal):
            placer.take_back()
            events = self._commit(partial(placer.decide, command, at), [events])
        elif len(validator.state.changes) > FORGOTTEN_TOGETHER:
            validator.state.forget_changes()
        tables = placer.state.tables
        if tables.plan_requests or tables.moves or tables.batches:
            events += self._finish()
        return earlier + events if earlier else events

    def report(
        self, samples: Sequence[Sample], at: float | None = None, by: Principal | None = None
    ) -> list[bytes]:
        """Let time pass until `at`, and play the usage stream."""
        state = self.placer.state
        now = max(state.clock, at or 0.0)
        events = self.pass_time(now) if now > state.clock else []
        news = self._forecaster.take(samples, seats_in(state, samples), now, at, by)
        for command in commands_of(state.pool, news):  # with no news, it still sets the clock
            events += self._commit(partial(self.placer.decide, command, now))
        return events + self._finish()

    def refuse(self, decide: Decide) -> list[bytes]:
        """Announce another's decision, which changes nothing."""
        return self._commit(decide)

    def pass_time(self, until: float) -> list[bytes]:
        """Fire each timer that is due by then, at its own time."""
        events: list[bytes] = []
        while (due := self.placer.due()) is not None and due <= until:
            events += self._commit(partial(self.placer.tick, due)) + self._finish()
            if self.placer.due() == due:
                break
        return events

    def outwait_import(self) -> list[bytes]:
        """What a server would do next, if an import's last `prune` never came."""
        until = self.placer.manager.importing.due()
        return [] if until is None else self.pass_time(float(until))

    def _take_usage(self, command: Command) -> list[bytes]:
        at = command.at or 0.0
        events = self.pass_time(at) if at > self.placer.state.clock else []
        if answer := reports.receipt(command):
            events += self._commit(partial(self.placer.decide, answer, at))
        if reports.is_heard(command):
            events += self.report(samples_of(command), command.at, command.by)
        return events

    def _finish(self) -> list[bytes]:
        """Play the migration and batch services, and the executor unless moves are manual."""
        state = self.placer.state
        moves, plan_requests = state.tables.moves, state.tables.plan_requests
        events: list[bytes] = []
        while True:
            if moves and not self.manual_moves:
                commands = confirmations(state)
            elif plan_requests and state.tables.jobs(plan_requests.name):
                # Imported late: most runs never search, and need not load the planners' kernels.
                from moorage.prediction import answers

                commands = [answers.answer(self.placer.selector, next(iter(plan_requests)))]
            elif batches := state.tables.batches:
                from moorage.batch.answer import answer

                commands = [answer(state, next(iter(batches)))]
            else:
                return events
            for command in commands:
                events += self._commit(partial(self.placer.decide, command, 0.0))

    def _commit(self, decide: Decide, refusals: Sequence[Refusal] = ()) -> list[bytes]:
        _, events = decide_and_validate(self.placer, self.validator, decide, refusals)
        if len((state := self.validator.state).changes) > FORGOTTEN_TOGETHER:
            state.forget_changes()
        return events


class Engine:
    def __init__(self, manual_moves: bool = False) -> None:
        self.pools: dict[str, Pool] = {}
        self._manual_moves = manual_moves
        self._in_use: set[str] = set()
        self._unloaded: dict[str, StoredRows] = {}
        """The few rows of vacant pools."""

    def handle(self, command: Command) -> list[bytes]:
        """The events of a command and of all that it sets off, as JSON."""
        if (name := command.pool) in self._in_use:
            pool = self.pools[name]
            events = pool.handle(command)
            return events if pool.placer.state.nodes else self._note_vacancy(name, events)
        if name not in self.pools:
            self.pools[name] = Pool(name, self._manual_moves, self._unloaded.pop(name, None))
        pool = self.pools[name]
        if refuser := one_too_many(command, len(self._in_use)):
            events = pool.refuse(partial(refuser.decide, command, pool.placer.state.clock))
        else:
            events = pool.handle(command)
        return self._note_vacancy(name, events)

    def _note_vacancy(self, name: str, events: list[bytes]) -> list[bytes]:
        if not is_vacant(self.pools[name].placer.state):
            self._in_use.add(name)
            return events
        self._in_use.discard(name)
        is_crowded = len(self.pools) - len(self._in_use) > VACANT_POOLS_KEPT
        if is_crowded and is_quick_to_load(self.pools[name].placer.state):
            self._unloaded[name] = rows_of_vacant(self.pools.pop(name).validator.state)
            RELOADS.let_go(name)
        return events

    def read(self, record: bytes, line: int) -> list[bytes]:
        return self.handle(read_command(record, (line,)))
