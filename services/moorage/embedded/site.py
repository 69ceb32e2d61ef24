"""The pools of `moorage serve` in real time, kept in step with their data file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from moorage import observe
from moorage.embedded.data_file import DataFile, Update
from moorage.embedded.engine import Decide, confirmations, decide_and_validate
from moorage.messaging.clock import Clock
from moorage.model import reports
from moorage.model.memory import RELOADS
from moorage.model.rows import StoredRows, load_state, take_changed_rows, take_state
from moorage.model.tables import ASKING_TABLES
from moorage.model.vacancy import is_quick_to_load, is_vacant, needs_no_rows
from moorage.model.wire import Command, Decision, Refusal, encode
from moorage.placement.partition import IDLE_TIMER_SECONDS
from moorage.placement.placer import Placer
from moorage.placement.pools import one_too_many
from moorage.search.selector import NodeSelector
from moorage.usage.seats import seats_in
from moorage.usage.stream import Forecaster, commands_of, live_time, samples_of
from moorage.validation.validator import Validator

BACKLOG_BYTES = 16 * 2**20
"""A search's copy of the state that falls further behind than this is loaded afresh."""


class LivePool:
    def __init__(self, name: str, tables: StoredRows) -> None:
        self.placer = Placer(load_state(name, tables))
        self.validator = Validator(take_state(name, tables))
        observe.WATCHED.add(self.placer.state)
        self.backlogs: dict[str, bytearray] = {}
        """By asking table, the decisions that its copy of the state lacks, as JSON Lines."""
        self._decisions: list[Decision] = []
        self._events: list[bytes] = []
        self._forecaster = Forecaster()

    def decide(self, decide: Decide) -> list[bytes]:
        def counted(refusals: Sequence[Refusal]) -> Decision | None:
            if refusals:
                observe.note_refusal()
            return decide(refusals)

        decision, events = decide_and_validate(self.placer, self.validator, counted)
        if decision and self.backlogs:
            self._decisions.append(decision)
        self.placer.state.seq = self.validator.state.seq  # for the views
        if self.validator.state.seq:
            self._events += events
        return events

    def report(self, report: Command, now: float, lead: float) -> None:
        """Play the usage stream."""
        samples, at = samples_of(report), live_time(report.at, now, lead)
        seats = seats_in(self.placer.state, samples)
        news = self._forecaster.take(samples, seats, now, at, report.by)
        for command in commands_of(report.pool, news) if news else ():
            self.decide(partial(self.placer.decide, command, now))

    def take_update(self) -> Update | None:
        state, events, self._events = self.validator.state, self._events, []
        if self._decisions:
            line = encode(self._decisions) + b"\n"
            self._decisions = []
            for table, backlog in list(self.backlogs.items()):
                backlog += line
                if len(backlog) > BACKLOG_BYTES:
                    del self.backlogs[table]
        if not (state.changes or events) or needs_no_rows(state):
            return None
        return Update(take_changed_rows(state), events, state.seq)


class Site:
    """For one thread at a time. Between calls, the state holds just what is committed."""

    def __init__(
        self, file: DataFile, confirm_moves: bool = False, clock: Clock | None = None
    ) -> None:
        """`clock` gives a lead to any pool whose stored time is ahead of it."""
        self.file, self._clock, self._confirm_moves = file, clock, confirm_moves
        self._leads = clock.leads if clock else {}
        self.pools: dict[str, LivePool] = {}
        self.asking: dict[str, dict[str, None]] = {table: {} for table in ASKING_TABLES}
        """The pools that wait for a search, in the order of their turns."""
        self._in_use: set[str] = set()
        """The others are vacant, and mostly in the file alone."""
        self._timers: dict[str, float] = {}
        for name in file.pools():
            self._pool(name)
            self._note(name)
            if name in self._in_use:
                self._timers[name] = 0

    def due(self) -> float | None:
        return min(self._timers.values(), default=None)

    def selector(self, name: str) -> NodeSelector:
        if name in self._in_use or name in self.pools:
            return self._pool(name).placer.selector
        return NodeSelector(take_state(name, self.file.tables(name)))

    def seq(self, name: str) -> int:
        if name in self._in_use or name in self.pools:
            return self._pool(name).validator.state.seq
        return int(self.file.tables(name).get("pool", {}).get(b"seq", 0))

    def names(self) -> list[str]:
        return sorted(self._in_use)

    def step(
        self, commands: Iterable[Command], now: float
    ) -> tuple[list[bytes | None], dict[str, Update]]:
        """Fire the timers, decide the commands and commit. Returns each one's first event."""
        leads = self._leads
        touched = {name for name, due in self._timers.items() if due <= now}
        answers: list[bytes | None] = []
        in_use = self._in_use
        try:
            for name in touched:
                pool = self._pool(name)
                pool.decide(partial(pool.placer.tick, now + leads.get(name, 0)))
            for command in commands:
                touched.add(name := command.pool)
                pool, was_vacant = self._pool(name), name not in in_use
                if command.kind == "usage":
                    lead = leads.get(name, 0)
                    if reports.is_heard(command):
                        pool.report(command, now + lead, lead)
                    if (receipt := reports.receipt(command)) is None:
                        seq = pool.validator.state.seq
                        answers.append(reports.acknowledgement(name, seq, now + lead))
                        continue
                    command = receipt
                placer = (one_too_many(command, len(in_use)) if was_vacant else None) or pool.placer
                events = pool.decide(partial(placer.decide, command, now + leads.get(name, 0)))
                answers.append(events[0] if events else None)
                if was_vacant or not pool.placer.state.nodes:
                    self._note_vacancy(name)
            for name in touched if self._confirm_moves else ():
                pool = self._pool(name)
                # A connector reports what its cluster did, and nobody may answer for it.
                while not pool.placer.state.settings.connector and (
                    done := confirmations(pool.placer.state)
                ):
                    for command in done:
                        pool.decide(partial(pool.placer.decide, command, now + leads.get(name, 0)))
            updates = {name: new for name in touched if (new := self.pools[name].take_update())}
            self.file.commit(updates)
        except Exception:
            # These states have run ahead of the file. Each is loaded again when it is next needed.
            for name in touched:
                self.pools.pop(name, None)
                in_use.add(name)  # until its timer has looked
                self._timers[name] = now + IDLE_TIMER_SECONDS
            raise
        for update in updates.values():
            observe.note_events(update.events)
        for name in touched:
            self._note(name)
            if name not in updates and self._timers.get(name, float("inf")) <= now:
                self._timers[name] = now + IDLE_TIMER_SECONDS
        return answers, updates

    def next_asker(self, table: str) -> str | None:
        return next(iter(self.asking[table]), None)

    def catch_up(self, name: str, table: str, has_copy: bool) -> StoredRows | bytearray:
        """For a search's copy of the state: the decisions that it lacks, or else all the rows."""
        backlogs = self._pool(name).backlogs
        backlog = backlogs.get(table) if has_copy else None
        news = self.file.tables(name) if backlog is None else backlog
        backlogs[table] = bytearray()
        self.asking[table].pop(name, None)  # to the back of the line
        self._note_asks(name)
        return news

    def _pool(self, name: str) -> LivePool:
        if (pool := self.pools.get(name)) is None:
            pool = self.pools[name] = LivePool(name, self.file.tables(name))
            if self._clock:
                self._clock.take_in(name, pool.placer.state.clock)
        return pool

    def _note(self, name: str) -> None:
        self._note_asks(name)
        if (due := self.pools[name].placer.due()) is None:
            self._timers.pop(name, None)
        else:
            self._timers[name] = due - self._leads.get(name, 0)
        self._note_vacancy(name)
        if name not in self._in_use and is_quick_to_load(self.pools[name].placer.state):
            del self.pools[name]
            observe.WATCHED.remove(name)
            RELOADS.let_go(name)

    def _note_vacancy(self, name: str) -> None:
        if is_vacant(self.pools[name].placer.state):
            self._in_use.discard(name)
        else:
            self._in_use.add(name)

    def _note_asks(self, name: str) -> None:
        for table, pools in self.asking.items():
            if self.pools[name].placer.state.tables.jobs(table):
                pools[name] = None
            else:
                pools.pop(name, None)
