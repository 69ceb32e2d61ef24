"""Serves the topics of every team, each with tasks and Kafka clients of its own.

A team's requests topic is one more source of commands, with watermarks as `moorage.requests` has
them. So nothing is carried out twice, even while two workers serve the same team.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from aiokafka import TopicPartition

from moorage.adapters.event_tail import EventTail
from moorage.adapters.kafka_bus import KafkaBus
from moorage.adapters.kafka_connection import new_consumer, reaching, take_leave
from moorage.adapters.kafka_group import KafkaFeed
from moorage.adapters.kafka_internals import check_fetching, watch_leader_epochs
from moorage.adapters.kafka_topics import KafkaTopics
from moorage.adapters.ports import Bus, Feed, Unavailable, on_trouble, persist
from moorage.adapters.process import Servers
from moorage.adapters.settings import Settings
from moorage.adapters.team_relay import Bookmarks, Relay
from moorage.adapters.worker import CANCEL_SECONDS
from moorage.messaging.leader_epochs import UNKNOWN, Position
from moorage.messaging.protocol import EVENTS, Damaged, Halt, PoolMark, Record
from moorage.messaging.team_records import Bookmark, source_of
from moorage.model.principals import Principal, Token
from moorage.model.rows import take_state
from moorage.model.teams import Team
from moorage_schemas.commands.tokens import ACCESS_POOL

LOOK_SECONDS = 1.0
SAVE_SECONDS = 2.0
RENEW_SECONDS = 3600.0
"""Kafka forgets offsets that have not been committed for days."""
RETRY_SECONDS = 10.0
RECORDS_A_TURN = 250

Forward = Callable[[Bus, Feed, str, int, Principal], Coroutine[Any, Any, None]]
"""Forwards the records of that topic, under that source number, as that principal's commands."""

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving_teams(servers: Servers, forward: Forward) -> AsyncIterator[None]:
    task = asyncio.create_task(_Gateway(servers, forward).run())
    try:
        yield
    finally:
        await _end([task])


class _Gateway:
    def __init__(self, servers: Servers, forward: Forward) -> None:
        self.servers, self.forward = servers, forward
        self.tail = EventTail(servers.settings, servers.bus)
        self._store = servers.redis.store(servers.bus.partition_of(ACCESS_POOL))
        self._mark: PoolMark | None = None
        self._tokens: dict[str, Token] = {}
        """By team."""
        self._loading = asyncio.Lock()
        self._running: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        on_trouble.set(lambda _: None)  # no team's trouble makes the service unready
        try:
            await _keep_up("Teams' topics", self._follow_tokens)
        finally:
            await _end([*self._running.values()])

    async def teams(self) -> dict[str, Token]:
        """Those whose tokens stand, as of the last commit."""
        if (mark := await self._store.mark(ACCESS_POOL)) != self._mark:
            async with self._loading:
                if mark != self._mark:
                    state = take_state(
                        ACCESS_POOL, (await self._store.snapshot(ACCESS_POOL)).tables
                    )
                    self._tokens = {t.team: t for t in state.tables.tokens.values() if t.team}
                    self._mark = mark
        now = time.time()
        return {team: token for team, token in self._tokens.items() if token.stands_at(now)}

    async def _follow_tokens(self) -> None:
        running = self._running
        while True:
            teams = (await self.teams()).items()
            jobs = {f"Team {id}": _Session(self, Team(id), t.principal).run for id, t in teams}
            if jobs:
                jobs["The teams' events"] = self.tail.run
            await _end([running.pop(name) for name in running.keys() - jobs.keys()])
            for name in jobs.keys() - running.keys():
                running[name] = asyncio.create_task(_keep_up(name, jobs[name]))
            await asyncio.sleep(LOOK_SECONDS)


class _TeamFeed(KafkaFeed):
    """The token is looked up after each read, so what was sent after its end is never returned."""

    def __init__(
        self, settings: Settings, consumer: Any, where: Any, require: Callable[[], Awaitable[None]]
    ) -> None:
        super().__init__(settings, consumer, where)
        self._require_token, self._most_records = require, RECORDS_A_TURN

    async def read(self, wait_seconds: float) -> Sequence[Record]:
        if records := await super().read(wait_seconds):
            await self._require_token()
        return records


class _Session:
    def __init__(self, gateway: _Gateway, team: Team, principal: Principal) -> None:
        self._gateway, self._team, self._principal = gateway, team, principal
        self._settings = gateway.servers.settings

    async def run(self) -> None:
        team, gateway, settings = self._team, self._gateway, self._settings
        partitions = gateway.servers.bus.partitions
        async with AsyncExitStack() as opened:
            topics = KafkaTopics(settings)
            opened.push_async_callback(topics.close)
            await topics.start()
            bookmarks, ids = await self._set_up(topics)
            bus = KafkaBus(settings, partitions, await topics.record_limits(team))
            opened.push_async_callback(bus.close)
            await bus.start()
            consumer = new_consumer(
                settings, isolation_level="read_committed", fetch_max_wait_ms=1000
            )
            opened.push_async_callback(lambda: take_leave(consumer.stop()))
            feed = await self._open_feed(consumer, bookmarks.pop((team.requests, 0), None))
            relay = Relay(bus, team, self._principal, bookmarks, self._require_token)
            source = source_of(ids[team.requests])
            jobs = [
                gateway.forward(bus, feed, team.requests, source, self._principal),
                persist(partial(relay.run, gateway.tail)),
                self._keep_place(topics, ids, bookmarks, feed, consumer),
            ]
            tasks = [*map(asyncio.create_task, jobs)]
            opened.push_async_callback(_end, tasks)
            log.info("Team %s is served.", team.id)
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()

    async def _set_up(self, topics: KafkaTopics) -> tuple[Bookmarks, dict[str, str]]:
        """A new team's place in the events is saved before any command of its own is read."""
        team, bus = self._team, self._gateway.servers.bus
        # Asked first, so these lie before whatever another worker has answered for a new team.
        ends = {(EVENTS, n): await bus.end_of_log(EVENTS, n) for n in range(bus.partitions)}
        ids = await topics.create_for(team)
        own = [(team.requests, 0), (team.events, 0)]
        found = await topics.committed(team.group, [*ends, *own])
        bookmarks = {where: Bookmark.read(*each) for where, each in found.items()}
        if not bookmarks:
            ends[team.events, 0] = Position(UNKNOWN, 0)
            bookmarks = {where: Bookmark.at(end) for where, end in ends.items()}
            await topics.commit(team.group, {at: b.written() for at, b in bookmarks.items()})
        return bookmarks, ids

    async def _open_feed(self, consumer: Any, answered: Bookmark | None) -> _TeamFeed:
        where = TopicPartition(self._team.requests, 0)
        feed = _TeamFeed(self._settings, consumer, where, self._require_token)
        watch_leader_epochs(consumer, lambda _, epoch: feed.note_leader_epoch(epoch))
        with reaching(self._settings):
            await consumer.start()
        consumer.assign([where])
        if answered:
            await feed.seek(answered.reached.offset)
        return feed

    async def _require_token(self) -> None:
        if self._team.id not in await self._gateway.teams():
            await asyncio.sleep(2 * LOOK_SECONDS)  # in which time the gateway ends this task
            raise Unavailable(f"the token of team {self._team.id}, which has ended")

    async def _keep_place(
        self,
        topics: KafkaTopics,
        ids: dict[str, str],
        bookmarks: Bookmarks,
        feed: KafkaFeed,
        consumer: Any,
    ) -> None:
        team, saved, saved_at = self._team, dict(bookmarks), time.monotonic()
        while True:
            await asyncio.sleep(SAVE_SECONDS)
            with reaching(self._settings):
                check_fetching(consumer)
            if await topics.create_for(team) != ids:
                raise Unavailable(f"the topics of team {team.id}, which were made again")
            now = dict(bookmarks)
            if feed.uncommitted is not None:
                now[team.requests, 0] = Bookmark.at(Position(UNKNOWN, feed.uncommitted))
            if now != saved or time.monotonic() - saved_at > RENEW_SECONDS:
                await topics.commit(team.group, {at: each.written() for at, each in now.items()})
                saved, saved_at = now, time.monotonic()


async def _keep_up(name: str, job: Callable[[], Awaitable[None]]) -> None:
    """What would halt a service holds up only this job: a team must not stop the rest."""
    while True:
        try:
            await persist(job)
        except (Halt, Damaged) as why:
            log.error("%s must wait until this is mended: %s", name, why)
        except Exception:
            log.exception("%s failed, and will start again.", name)
        await asyncio.sleep(RETRY_SECONDS)


async def _end(tasks: Sequence[asyncio.Task[None]]) -> None:
    try:
        while left := [task for task in tasks if not task.done()]:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=CANCEL_SECONDS)  # a library may swallow a cancellation
    finally:
        for task in tasks:
            if task.done() and not task.cancelled():
                task.exception()  # or asyncio would log it
