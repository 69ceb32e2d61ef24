"""All that the shells of the live services ask of the world outside them."""

import asyncio
import logging
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Protocol, TypeVar

from moorage.messaging.leader_epochs import LeaderEpochs, Position
from moorage.messaging.losses import Loss
from moorage.messaging.protocol import Announcement, Commit, Head, PoolMark, Record, Snapshot
from moorage.model.memory import RELOADS
from moorage.model.packed import StoredTable

T = TypeVar("T")

LONGEST_PAUSE_SECONDS = 2.0
TRIES_BETWEEN_REPORTS = 15
SINCE_HEADER = "since"

log = logging.getLogger(__name__)
on_trouble: ContextVar[Callable[["Unavailable"], None]] = ContextVar("on_trouble")
"""Hears of each failed try of `persist` in this task and those that it starts."""
_deciding_thread = ThreadPoolExecutor(1, "decide")


class Unavailable(Exception):
    """A server did not answer or said no. What was asked of it may or may not have happened."""


class Stuck(Unavailable):
    """A fault of one partition that only an operator can mend. The others go on."""


def oldest_since(records: Iterable[Record]) -> int | None:
    """The earliest `since` that these records were sent with."""
    stamps = (value for each in records for name, value in each.headers if name == SINCE_HEADER)
    return min(
        (int(stamp) for stamp in stamps if stamp and len(stamp) < 20 and stamp.isdigit()),
        default=None,
    )


class Feed(Protocol):
    """One partition of a topic, for as long as it is assigned to this worker."""

    partition: int

    @property
    def leader_epoch(self) -> int:
        """The highest in which any record that has been read was written."""

    async def seek(self, offset: int) -> None: ...

    async def position(self) -> int:
        """The offset that is read next. At first, where the consumer group had got to."""

    async def read(self, wait_seconds: float) -> Sequence[Record]:
        """Return what has arrived. Wait only if nothing has."""

    def done(self, offset: int) -> None:
        """Note that the next owner may start at this offset."""


class Bus(Protocol):
    partitions: int
    """Of every topic but those of requests and usage."""

    def partition_of(self, pool: str) -> int: ...

    def usage_partition_of(self, pool: str) -> int: ...

    def part_bytes(self, topic: str) -> int:
        """The most to put in the value of one record."""

    async def send(
        self,
        topic: str,
        partition: int,
        records: Sequence[tuple[bytes, bytes | None]],
        since: int | None = None,
    ) -> int:
        """Append the records, and return the offset after them. A failure leaves a prefix.

        `since` is when the oldest request behind them was sent, in Unix milliseconds.
        """

    async def first_offset(self, topic: str, partition: int) -> int: ...

    async def end_offset(self, topic: str, partition: int) -> int: ...

    async def end_of_log(self, topic: str, partition: int) -> Position: ...

    async def leader_epochs(self, topic: str, partition: int) -> LeaderEpochs: ...

    def scan(self, topic: str, partition: int, start: int, end: int) -> AsyncGenerator[Record]:
        """Yield the records between two offsets that the topic still has."""


class Store(Protocol):
    """The committed state of one partition. Each call is atomic."""

    async def head(self) -> Head: ...

    async def pools(self) -> dict[str, PoolMark]: ...

    async def mark(self, pool: str) -> PoolMark | None: ...

    async def pools_with_rows(self, table: str) -> list[str]:
        """Those in which that table is not empty. Each pool is read at its own instant."""

    async def snapshot(self, pool: str) -> Snapshot:
        """May raise `Damaged`, as may `table` and `commit`."""

    async def snapshots(self, pools: Sequence[str]) -> list[Snapshot]:
        """All at one instant. The server answers nobody else while it reads them."""

    async def table(self, pool: str, table: str) -> StoredTable: ...

    async def size(self, pool: str) -> int:
        """How many rows of nodes, requests and allocations it has."""

    async def rows(self, pool: str, keys: Mapping[str, Sequence[str]]) -> list[list[bytes | None]]:
        """Of each of these tables, the rows that have those keys."""

    async def raise_epoch(self, only_from: int | None = None) -> Head:
        """Void every proposal in flight. With `only_from`, do so only if that is the epoch."""

    async def commit(self, commit: Commit) -> bool:
        """Apply it, or return False and change nothing. What is published is left to `trim`."""

    async def outbox(self, after: int = 0) -> list[Announcement]:
        """Return the events that are kept of the commits after that one, oldest first."""

    async def trim(self, number: int, events_offset: int) -> None:
        """Note that the commits up to that one are published, and drop all but the latest events.

        Do nothing if the head is behind it.
        """

    async def unpublish(self, number: int, events_offset: int) -> None:
        """Note that the commits after that one must be published again, from that offset."""

    async def forwarded(self) -> Position | None:
        """Below which all is answered, in the partition of the requests topic of this number."""

    async def save_forwarded(self, position: Position) -> None: ...

    async def note_loss(self, loss: Loss) -> bool:
        """Return whether it is news."""

    async def time(self) -> float:
        """Unix time by the server's clock."""

    async def anchor(self) -> bytes | None:
        """What `Clock.anchor` last gave."""

    async def save_anchor(self, anchor: bytes) -> None: ...


async def rows_to_load(store: Store, pool: str) -> Snapshot:
    """Free any earlier copy of the pool first, or memory would hold that and the rows at once."""
    if RELOADS.has_had(pool):
        await off_loop(partial(RELOADS.make_way, pool, await store.size(pool)))
    return await store.snapshot(pool)


async def off_loop(work: Callable[[], T]) -> T:
    """Run a decision while the loop sends heartbeats, or a long one would cost the partition.

    There is one such thread, so decisions never run side by side.
    """
    return await asyncio.get_running_loop().run_in_executor(_deciding_thread, work)


async def aside(work: Callable[[], T]) -> T:
    """Run a search on a thread of its own, for which neither a decision nor an exit waits."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

    # An executor's threads are joined at exit, and a search can take a minute.
    threading.Thread(target=run, name="search", daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def persist(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try until the servers answer. `attempt` must be safe to repeat."""
    tries = 0
    while True:
        try:
            return await attempt()
        except Unavailable as trouble:
            if tries % TRIES_BETWEEN_REPORTS == 0:
                if isinstance(trouble, Stuck):
                    log.error("A partition is stuck until this is mended: %s", trouble)
                else:
                    log.warning("Waiting for %s", trouble)
            if report := on_trouble.get(None):
                report(trouble)
        tries += 1
        await asyncio.sleep(min(0.2 * tries, LONGEST_PAUSE_SECONDS))
