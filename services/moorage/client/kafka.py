"""Commands and events straight over Kafka, for the client and for the web service."""

import asyncio
import logging
import math
import os
from collections import Counter, defaultdict, deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import ExitStack, aclosing, asynccontextmanager, contextmanager
from itertools import islice
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    InvalidTimestampError,
    KafkaError,
    TopicAuthorizationFailedError,
)

from moorage.adapters.kafka_bus import partition_for, record_batches
from moorage.adapters.kafka_connection import NO_TIMESTAMP, client_options, connect, take_leave
from moorage.adapters.kafka_internals import NO_CODEC, Consumer, Producer, all_metadata
from moorage.adapters.security import BadSetting, KafkaAccess, read_kafka_access
from moorage.adapters.settings import split_servers
from moorage.client.answers import Answers, Submission, Wait
from moorage.client.errors import EventsGone, MoorageError, Unreachable
from moorage.client.transport import Json
from moorage.messaging.protocol import EVENTS, REQUESTS, Halt, read_event
from moorage.model.principals import Principal, header_of
from moorage.model.teams import Team, is_team_id
from moorage_schemas.limits import MAX_RECORD_BYTES

CONNECT_SECONDS = 5.0
NEW_TEAM_LOOKS, LOOK_SECONDS = 15, 0.2
BATCH_BYTES = 256 * 1024
BATCHES_AHEAD = 8
LEAST_PART = 350
"""Each part costs a commit, so smaller ones lose more than they gain."""
OWN_BATCH = 64
"""Fewer commands are sent one by one."""
LOOK_BACK = 512
"""How many records before the end the search for a `seq` starts."""

# Or a program that has not set up logging would print each failed attempt before our error.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


def read_address(text: str) -> tuple[KafkaAccess, Team | None]:
    """What follows `kafka://`: the servers, and perhaps a team's id."""
    servers, _, team = text.strip().rstrip("/").partition("/")
    if team and not is_team_id(team):
        raise MoorageError(
            "After its servers, a Kafka address may have only a team's id, "
            "which `moorage token acls` prints."
        )
    return _read_servers(servers), Team(team) if team else None


def _read_servers(text: str) -> KafkaAccess:
    """Those servers, with the TLS and SASL settings of the environment."""
    try:
        servers = split_servers(text.strip() or "localhost:9092")
    except BadSetting:
        raise MoorageError("A Kafka address must look like kafka://HOST:9092,HOST:9092.") from None
    try:
        return read_kafka_access(servers, os.environ)
    except BadSetting as error:
        raise MoorageError(str(error)) from None


def _keyed(pool: str, record: bytes) -> tuple[bytes, bytes]:
    # A broker may refuse one far past the limit. Cut, it is rejected in its turn.
    return pool.encode(), record[: MAX_RECORD_BYTES + 1]


class KafkaTransport:
    may_repeat = False  # its producer is idempotent

    def __init__(self, access: KafkaAccess, timeout: float, team: Team | None = None) -> None:
        self._access, self._team = access, team
        self._requests, self._events = (team.requests, team.events) if team else (REQUESTS, EVENTS)
        self._options = client_options(access, "moorage-client")
        self._where, self._timeout = f"Kafka at {access.address}", timeout
        self._answers = Answers(is_of_team=bool(team))
        self._turn = asyncio.Lock()
        self._producer: Any = None
        self._is_producer_spoilt = False
        self._timestamp: int | None = None
        self._unanswered: Counter[str] = Counter()
        """Submissions, by pool."""
        self._partition_of: dict[str, int] = {}
        self._listening: asyncio.Task[None] | None = None

    async def close(self) -> None:
        listening, producer = self._listening, self._producer
        self._listening = self._producer = None
        if listening:
            listening.cancel()
            await asyncio.gather(listening, take_leave(producer.stop()), return_exceptions=True)

    async def submit(self, records: Sequence[bytes], by: Principal | None = None) -> list[Json]:
        """Whoever may write the requests topic may act for any principal.

        Many are sent in parts, so that the services overlap. All go before any answer is awaited.
        """
        size = max(LEAST_PART, math.ceil(len(records) / BATCHES_AHEAD))
        with ExitStack() as until_answered:
            parts = [
                await self._begin(records[at : at + size], by, until_answered)
                for at in range(0, len(records), size)
            ]
            return await self._answered(*parts)

    async def submit_all(self, batches: Iterable[Sequence[bytes]]) -> AsyncGenerator[list[Json]]:
        """It runs ahead of the answers, so that all the services are busy at once."""
        under_way: deque[tuple[Submission, ExitStack]] = deque()

        async def oldest() -> list[Json]:
            submission, until_answered = under_way.popleft()
            with until_answered:
                return await self._answered(submission)

        try:
            for records in batches:
                with ExitStack() as stack:
                    under_way.append((await self._begin(records, None, stack), stack.pop_all()))
                if len(under_way) > BATCHES_AHEAD:
                    yield await oldest()
            while under_way:
                yield await oldest()
        finally:
            for _, until_answered in under_way:
                until_answered.close()

    async def _begin(
        self, records: Sequence[bytes], by: Principal | None, until_answered: ExitStack
    ) -> Submission:
        """Returns once the broker has them all."""
        async with self._sending(), self._turn:
            await self._connect()
            count = len(await self._producer.partitions_for(self._requests))
            expecting = self._answers.expecting(records, by.name if by else None)
            submission = until_answered.enter_context(expecting)
            for pool in {wait.pool for wait in submission.waits}:
                until_answered.enter_context(self._keeping_partition(pool, count))
            by_partition: defaultdict[int, list[Wait]] = defaultdict(list)
            for wait in submission.waits:
                by_partition[self._partition_of[wait.pool]].append(wait)
            headers = [header_of(by)] if by else []
            sent = [
                each
                for partition, waits in by_partition.items()
                for each in await self._send_many(waits, partition, headers)
            ]
        async with self._sending():
            receipts = await asyncio.gather(*(receipt for _, receipt in sent))
        for (waits, _), receipt in zip(sent, receipts, strict=True):
            self._answers.note_sent(waits, receipt.partition, receipt.offset)
        return submission

    async def _answered(self, *submissions: Submission) -> list[Json]:
        try:
            async with asyncio.timeout(self._timeout):
                for submission in submissions:
                    await submission.is_answered.wait()
        except TimeoutError:
            raise Unreachable(
                f"{self._where} took the command, but no answer came in {self._timeout:g} s; "
                "check that the services run, with `moorage service all --check`"
                + (", and that the team's token has not ended." if self._team else ".")
            ) from None
        return [answer for submission in submissions for answer in submission.answers]

    async def post(self, pool: str, record: bytes, by: Principal | None = None) -> None:
        async with self._sending():
            async with self._turn:
                await self._connect()
                count = len(await self._producer.partitions_for(self._requests))
                with self._keeping_partition(pool, count):
                    receipt = await self._send(record, pool, [header_of(by)] if by else [])
            await receipt

    @contextmanager
    def _keeping_partition(self, pool: str, count: int) -> Iterator[None]:
        """When partitions are added a pool may go to another, where it could overtake itself."""
        self._partition_of.setdefault(pool, partition_for(pool.encode(), count))
        self._unanswered[pool] += 1
        try:
            yield
        finally:
            self._unanswered[pool] -= 1
            if not self._unanswered[pool]:
                del self._unanswered[pool], self._partition_of[pool]

    async def _send(self, record: bytes, pool: str, headers: list[tuple[str, bytes]]) -> Any:
        (key, value), partition = _keyed(pool, record), self._partition_of[pool]
        return await self._producer.send(
            self._requests, value, key, partition, self._timestamp, headers
        )

    async def _send_many(
        self, waits: list[Wait], partition: int, headers: list[tuple[str, bytes]]
    ) -> list[tuple[list[Wait], Any]]:
        """Each batch that they took, with the future of its receipt."""
        if len(waits) < OWN_BATCH:  # the producer joins those of many callers
            return [([each], await self._send(each.record, each.pool, headers)) for each in waits]
        sent, rest, records = [], iter(waits), [_keyed(each.pool, each.record) for each in waits]
        for batch in record_batches(records, NO_CODEC, BATCH_BYTES, headers, self._timestamp):
            own = list(islice(rest, batch.record_count()))
            receipt = await self._producer.send_batch(batch, self._requests, partition=partition)
            sent.append((own, receipt))
        return sent

    @asynccontextmanager
    async def _sending(self) -> AsyncIterator[None]:
        async with self._reaching(self._timeout):
            try:
                yield
            except KafkaError as error:
                # Its sequence numbers may now be ahead of the broker's for good.
                self._is_producer_spoilt = True
                if isinstance(error, InvalidTimestampError):
                    self._timestamp = NO_TIMESTAMP
                    raise Unreachable(
                        f"{self._where} refused a command, as this host's clock is far off; set it."
                    ) from None
                raise

    async def ping(self) -> None:
        async with self.consumer() as consumer, self._reaching(CONNECT_SECONDS):
            await self._partitions(consumer)

    async def recall(self, pool: str, request: str, seq: int) -> tuple[int, list[Json]]:
        past: list[Json] = []
        async with aclosing(self.events(pool, None, from_oldest=True)) as stream:
            while events := await anext(stream):
                past += [event for event in events if event.get("id") == request]
                seq = max(seq, events[-1]["seq"])
        return seq, past

    async def events(
        self,
        pool: str,
        after: int | None,
        *,
        from_oldest: bool = False,
        latest: Callable[[], Awaitable[int]] | None = None,
    ) -> AsyncGenerator[list[Json]]:
        """An empty list says that it has caught up. `latest` gives the pool's committed `seq`."""
        key = pool.encode()
        async with self.consumer() as consumer:
            async with self._reaching(CONNECT_SECONDS):
                every = await self._partitions(consumer)
                where = every[partition_for(key, len(every))]
                consumer.assign([where])
                first = (await consumer.beginning_offsets([where]))[where]
                end = (await consumer.end_offsets([where]))[where]
            committed = await latest() if latest else None
            if committed is not None:
                after = committed if after is None else after
                if after > committed:
                    raise EventsGone(after)
            back = end if from_oldest else 0 if after in (None, committed) else LOOK_BACK
            has_met_pool, is_behind = back == 0, True
            consumer.seek(where, position := max(first, end - back))
            while True:
                fresh, has_gap = [], False
                has_nothing_to_read = is_behind and position >= end
                for record in () if has_nothing_to_read else await self.fetch(consumer):
                    position = record.offset + 1
                    if record.key != key or (event := read_event(record.value)) is None:
                        continue
                    # A team's `seq` has gaps, so only its first event here can show a loss.
                    may_skip = self._team and (has_met_pool or (end <= back and not first))
                    if has_gap := after is not None and event["seq"] > after + 1 and not may_skip:
                        break
                    has_met_pool = True
                    if after is None or event["seq"] > after:
                        after = event["seq"]
                        fresh.append(event)
                if fresh:
                    yield fresh
                if has_gap or (position >= end and not has_met_pool):
                    if end - back > first:
                        back, has_met_pool, is_behind = max(back * 8, LOOK_BACK), False, True
                        consumer.seek(where, position := max(first, end - back))
                        continue
                    if has_gap or (committed is not None and first > 0):
                        raise EventsGone(after)
                    has_met_pool = True
                if is_behind and position >= end:
                    is_behind = False
                    yield []

    @asynccontextmanager
    async def consumer(self) -> AsyncIterator[Any]:
        consumer = Consumer(**self._options, enable_auto_commit=False, auto_offset_reset="earliest")
        try:
            async with self._reaching(CONNECT_SECONDS):
                await connect(self._access, consumer.start())
            yield consumer
        finally:
            await take_leave(consumer.stop())

    async def _partitions(self, consumer: Any) -> list[Any]:
        cluster, wanted = await all_metadata(consumer), {self._requests, self._events}
        for _ in range(NEW_TEAM_LOOKS if self._team else 0):  # they follow its token by a moment
            if cluster.topics() >= wanted:
                break
            await asyncio.sleep(LOOK_SECONDS)
            cluster = await all_metadata(consumer)
        if self._team and not cluster.topics() >= wanted:
            raise Unreachable(
                f"{self._where} shows no topics of the team {self._team.id}; check that id, "
                "this user's ACLs, and that the services run."
            )
        if not cluster.topics() >= wanted:
            raise Unreachable(
                f"{self._where} has no Moorage topics; start `moorage service all` on it"
                + (", or check this user's ACLs." if self._access.user else ".")
            )
        numbers = sorted(cluster.partitions_for_topic(self._events))
        return [TopicPartition(self._events, n) for n in numbers]

    def _new_producer(self) -> Any:
        self._is_producer_spoilt = False
        return Producer(**self._options, enable_idempotence=True, max_batch_size=BATCH_BYTES)

    async def _renew_producer(self) -> None:
        """The listener stays, so that commands which were sent are still answered."""
        await take_leave(self._producer.stop())
        self._producer = self._new_producer()
        try:
            await self._producer.start()
        except BaseException:
            self._is_producer_spoilt = True
            raise

    async def _connect(self) -> None:
        if self._listening and not self._listening.done():
            if self._is_producer_spoilt:
                await self._renew_producer()
            return
        await self.close()
        self._producer = self._new_producer()
        at_end: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._listening = listening = asyncio.create_task(self._listen(at_end))
        try:
            await asyncio.wait([at_end, listening], return_when=asyncio.FIRST_COMPLETED)
            if listening.done():
                listening.result()
            await self._producer.start()
        except BaseException:
            await self.close()
            raise

    async def _listen(self, at_end: asyncio.Future[None]) -> None:
        async with self.consumer() as consumer:
            async with self._reaching(CONNECT_SECONDS):
                consumer.assign(every := await self._partitions(consumer))
                for where, end in (await consumer.end_offsets(every)).items():
                    consumer.seek(where, end)
            at_end.set_result(None)
            while True:
                for record in await self.fetch(consumer):
                    if event := read_event(record.value):
                        self._answers.hear(event)

    async def fetch(self, consumer: Any, most: int | None = None) -> list[Any]:
        async with self._reaching(None):  # the consumer reconnects by itself
            fetched = await consumer.getmany(timeout_ms=1000, max_records=most)
        return [record for records in fetched.values() for record in records]

    @asynccontextmanager
    async def _reaching(self, seconds: float | None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except Halt as refusal:
            raise Unreachable(str(refusal)) from None
        except (ClusterAuthorizationFailedError, TopicAuthorizationFailedError):
            raise Unreachable(
                f"{self._where} denied access; this user must write {self._requests} "
                f"and read {self._events}."
            ) from None
        except (KafkaError, TimeoutError) as error:
            raise Unreachable(
                f"Cannot use {self._where} ({type(error).__name__}); "
                "check the address, and that it runs."
            ) from error
