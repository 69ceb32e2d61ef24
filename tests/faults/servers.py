"""Kafka's logs and Redis's state in memory. Only a power cut harms a log itself."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

from moorage.messaging.leader_epochs import LeaderEpochs, Position
from moorage.messaging.protocol import Head, Snapshot
from tests.support.state import write_rows


class Record(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None
    timestamp: int = 0
    headers: tuple = ()


class Log:
    """One partition of a topic."""

    def __init__(self):
        self.records = []
        self.committed = defaultdict(int)  # by consumer group
        self.starts = [Position(0, 0)]
        self.first = 0
        self._readers = []

    def epochs(self):
        return LeaderEpochs(tuple(self.starts), len(self.records))

    def end(self):
        return Position(self.starts[-1].leader_epoch, len(self.records))

    def lead_anew(self, keep):
        """Begin a leader epoch with that many of the records. Return the others."""
        epoch, lost = self.starts[-1].leader_epoch + 1, self.records[keep:]
        del self.records[keep:]
        self.starts = [start for start in self.starts if start.offset < keep]
        self.starts.append(Position(epoch, keep))
        return lost

    def append(self, keyed):
        self.records += [Record(at, *each) for at, each in enumerate(keyed, len(self.records))]
        readers, self._readers = self._readers, []
        for reader in readers:
            _wake(reader)
        return len(self.records)

    async def wait(self, offset, seconds):
        if offset == len(self.records):
            loop = asyncio.get_running_loop()
            self._readers.append(reader := loop.create_future())
            # No real wait is shorter, and one that rounds to nothing would stop the clock.
            timer = loop.call_later(max(seconds, 0.001), _wake, reader)
            await reader
            timer.cancel()


def _wake(reader):
    if not reader.done():
        reader.set_result(None)


class State:
    """What Redis holds for one partition, with the calls of `Store`."""

    def __init__(self):
        self._head, self._marks, self._tables, self._outbox = Head(), {}, {}, []
        self._forwarded, self.anchors, self.losses = None, [], []
        self.commits = Counter()

    def head(self):
        return self._head

    def pools(self):
        return dict(self._marks)

    def mark(self, pool):
        return self._marks.get(pool)

    def pools_with_rows(self, table):
        return [pool for pool, tables in self._tables.items() if tables.get(table)]

    def snapshot(self, pool):
        tables = self._tables.get(pool, {})
        return Snapshot(self._head, {table: dict(rows) for table, rows in tables.items()})

    def snapshots(self, pools):
        return [*map(self.snapshot, pools)]

    def table(self, pool, table):
        return dict(self._tables.get(pool, {}).get(table, {}))

    def size(self, pool):
        return sum(len(self.table(pool, name)) for name in ("nodes", "requests", "allocations"))

    def raise_epoch(self, only_from=None):
        if only_from in (None, self._head.epoch):
            self._head = replace(self._head, epoch=self._head.epoch + 1)
        return self._head

    def ends_at(self, link):
        return self._head.link == link

    def commit(self, commit):
        is_next = self.ends_at(commit.after)
        size = "shared" if commit.head.number > commit.after.number + 1 else "single"
        ending = "whole" if commit.head.epoch == commit.after.epoch else "up to a refusal"
        self.commits[f"{size}, {ending if is_next else 'too late'}"] += 1
        if not is_next:
            return False
        self._head = replace(
            commit.head, events_offset=self._head.events_offset, published=self._head.published
        )
        self._marks |= commit.pools
        self._outbox += commit.outbox
        for pool, tables in commit.rows.items():
            if tables:
                write_rows(tables, self._tables.setdefault(pool, {}))
        return True

    def outbox(self, after=0):
        return [entry for entry in self._outbox if entry.number > after]

    def trim(self, number, events_offset):
        if self._head.published <= number <= self._head.number:
            self._head = replace(self._head, published=number, events_offset=events_offset)

    def unpublish(self, number, events_offset):
        self._head = replace(self._head, published=number, events_offset=events_offset)

    def forwarded(self):
        return self._forwarded

    def save_forwarded(self, position):
        self._forwarded = position

    def note_loss(self, loss):
        is_news = not any(each[:3] == loss[:3] and each.end >= loss.end for each in self.losses)
        self.losses += [loss] * is_news
        return is_news

    def anchor(self):
        return self.anchors[-1] if self.anchors else None

    def save_anchor(self, anchor):
        self.anchors.append(anchor)
