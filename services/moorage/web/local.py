"""The backend of `moorage serve`: every service in this process, on one SQLite file.

One thread decides, commits and reads, so the event loop stays free and a view sees only commits.
"""

from __future__ import annotations

import asyncio
import logging
import sqlite3
import sys
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import chain, islice
from math import inf
from pathlib import Path
from typing import NamedTuple, TypeVar

from moorage import observe
from moorage.adapters.host_clock import HostClock
from moorage.adapters.ports import aside, off_loop
from moorage.embedded.data_file import DataFile, Update
from moorage.embedded.searcher import Searcher
from moorage.embedded.site import Site
from moorage.history import trends
from moorage.history.catalog import DEFAULT_SIZE_BYTES
from moorage.history.search import Query
from moorage.history.segments import Unreadable
from moorage.messaging.clock import ANCHOR_SECONDS, Clock
from moorage.model.memory import tune_collector
from moorage.model.principals import Principal, Token
from moorage.model.rows import StoredRows
from moorage.model.tables import ASKING_TABLES
from moorage.model.wire import Command
from moorage.request.intake import read_command
from moorage.search.selector import NodeSelector
from moorage.web.backend import Down, Gone
from moorage.web.tokens import by_digest
from moorage_schemas.commands.tokens import ACCESS_POOL

T = TypeVar("T")
COMMANDS_IN_A_COMMIT = 2000
"""A commit takes no further submission once it holds this many."""
RETRY_SECONDS = 1.0
SWITCH_SECONDS = 0.0001
"""Each kernel call and SQLite row gives up the GIL, and waits this long for it during a search."""

log = logging.getLogger(__name__)


class Submission(NamedTuple):
    commands: Iterable[Command]
    size: int
    answers: asyncio.Future[list[bytes | None] | Down]


class LocalBackend:
    def __init__(self, site: Site, clock: Clock) -> None:
        self._site, self._clock = site, clock
        self._submissions: deque[Submission] = deque()
        self._arrived = asyncio.Event()
        self._committed = asyncio.Event()
        """Set at the next commit, and then replaced."""
        self._is_writable = True
        self._tokens = by_digest(site.selector(ACCESS_POOL).state)
        """A copy, so that looking one up never waits for the thread that decides."""

    async def submit(self, records: Sequence[bytes], by: Principal) -> list[bytes]:
        observe.note_commands(len(records))
        arrival = time.monotonic()
        commands = (read_command(record, (), by=by) for record in records)
        answers = [each for each in await self._decide(commands, len(records)) if each]
        if len(answers) < len(records):
            raise Down("Validation refused every answer to a command; see the server's log.")
        observe.note_latency(time.monotonic() - arrival, len(records))
        return answers

    async def tokens(self) -> Mapping[str, Token]:
        return self._tokens

    async def pools(self) -> list[str]:
        return await off_loop(self._site.names)

    async def rows(self, pool: str) -> StoredRows:
        return await off_loop(partial(self._site.file.tables, pool))

    async def view(self, pool: str, read: Callable[[NodeSelector], T]) -> T:
        return await off_loop(lambda: read(self._site.selector(pool)))

    async def events(self, pool: str, after: int | None) -> AsyncGenerator[list[bytes]]:
        """Each subscriber reads the file at its own pace, so nothing piles up for a slow one."""
        seq = await off_loop(partial(self._site.seq, pool)) if after is None else after
        is_first = True
        while True:
            committed = self._committed
            before = seq
            events, seq = await off_loop(partial(self._read_events, pool, seq))
            if events or is_first:
                yield events
            is_first = False
            if seq == before:
                await committed.wait()

    async def history(self, pool: str, query: Query) -> bytes:
        site = self._site
        try:
            return await off_loop(lambda: site.file.history.search(pool, query, site.seq(pool)))
        except Unreadable as error:
            raise Down(str(error)) from None
        except sqlite3.Error as error:
            raise Down(f"History cannot be written ({error}); check the server's disk.") from None

    async def trends(self, pool: str, span: trends.SpanName) -> list[bytes]:
        return await off_loop(partial(self._site.file.trends.steps, pool, span))

    async def seq(self, pool: str) -> int:
        return await off_loop(partial(self._site.seq, pool))

    async def ready(self) -> bool:
        return self._is_writable

    async def keep_deciding(self) -> None:
        while True:
            due = await off_loop(self._site.due)
            if not self._submissions:
                self._arrived.clear()
                wait = inf if due is None else due - self._clock.now()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(wait, ANCHOR_SECONDS)):
                        await self._arrived.wait()
            taken, size = [], 0
            while self._submissions and size < COMMANDS_IN_A_COMMIT:
                taken.append(self._submissions.popleft())
                size += taken[-1].size
            await self._commit(taken)

    async def keep_searching(self, searcher: Searcher) -> None:
        site, table = self._site, searcher.table
        try:
            while True:
                committed = self._committed
                if not site.asking[table] or not (
                    pool := await off_loop(partial(site.next_asker, table))
                ):
                    await committed.wait()
                    continue
                try:
                    has_copy = pool in searcher.copies
                    news = await off_loop(partial(site.catch_up, pool, table, has_copy))
                    if command := await aside(partial(searcher.answer, pool, news)):
                        await self._decide([command], 1)
                except Exception:  # one pool's trouble must not stop the others
                    log.exception("A search failed in pool %r.", pool)
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            searcher.is_abandoned = True

    async def keep_sampling(self) -> None:
        while True:
            await asyncio.sleep(trends.SAMPLE_SECONDS)
            try:
                await off_loop(self._sample)
            except sqlite3.Error as error:
                log.warning("The trends have a gap, since the data file said: %s.", error)

    def _sample(self) -> None:
        site, now = self._site, time.time()
        states = (site.selector(pool).state for pool in site.names())
        site.file.trends.record({s.pool: trends.for_storing(s, now) for s in states if s.nodes})
        site.file.trends.drop_removed_pools()

    async def _decide(self, commands: Iterable[Command], size: int) -> list[bytes | None]:
        submission = Submission(commands, size, asyncio.get_running_loop().create_future())
        self._submissions.append(submission)
        self._arrived.set()
        if isinstance(answers := await asyncio.shield(submission.answers), Down):
            raise answers
        return answers

    async def _commit(self, taken: list[Submission]) -> None:
        commands = chain.from_iterable(each.commands for each in taken)
        try:
            answers, updates = await off_loop(partial(self._step, commands))
        except Exception as error:
            log.exception("A commit failed.")
            self._is_writable = False
            for each in taken:
                each.answers.set_result(
                    Down(f"The data file cannot be written ({error}); check the server's disk.")
                )
            return
        self._is_writable |= bool(updates)
        in_order = iter(answers)
        for each in taken:
            each.answers.set_result(list(islice(in_order, each.size)))
        self._committed.set()
        self._committed = asyncio.Event()

    def _step(self, commands: Iterable[Command]) -> tuple[list[bytes | None], dict[str, Update]]:
        if self._clock.needs_anchor:
            self._site.file.save_anchor(self._clock.anchor(HostClock().read()))
        answers, updates = self._site.step(commands, self._clock.now())
        if ACCESS_POOL in updates:
            self._tokens = by_digest(self._site.selector(ACCESS_POOL).state)
        return answers, updates

    def _read_events(self, pool: str, after: int) -> tuple[list[bytes], int]:
        """Some events, and the `seq` from which to go on."""
        last, kept = self._site.seq(pool), self._site.file.log
        if after == last:
            return [], last
        if after > last:
            raise Gone(f"The pool's events end at {last}; start again from /v1/snapshot.")
        if after < kept.floor(pool):
            raise Gone(f"Event {after + 1} is no longer kept; start again from /v1/snapshot.")
        events, horizon = kept.read(pool, after)
        return events, horizon or last


@asynccontextmanager
async def local_backend(
    data: Path, confirm_moves: bool = False, history_bytes: int = DEFAULT_SIZE_BYTES
) -> AsyncIterator[LocalBackend]:
    sys.setswitchinterval(SWITCH_SECONDS)
    tune_collector()
    file = DataFile(data, history_bytes=history_bytes)
    try:
        host = HostClock()
        clock = Clock(file.anchor(), host.read(), host.uptime)
        backend = LocalBackend(await off_loop(partial(Site, file, confirm_moves, clock)), clock)
        async with asyncio.TaskGroup() as group:
            searches = (backend.keep_searching(Searcher(table)) for table in ASKING_TABLES)
            works = backend.keep_deciding(), backend.keep_sampling(), *searches
            tasks = [*map(group.create_task, works)]
            yield backend
            for task in tasks:
                task.cancel()
    finally:
        await off_loop(file.close)  # after any commit that is under way
