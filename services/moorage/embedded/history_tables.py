"""History in the data file. It follows the file's own events, so a crash loses none."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from moorage.embedded.event_log import EventLog, floors_of_format_1, runs_after
from moorage.history.catalog import Catalog, extended
from moorage.history.search import Query, Search
from moorage.history.segments import (
    Mark,
    PoolHistory,
    Segment,
    encode,
    read_mark,
    read_segment,
)

LAG_BYTES = 256 * 1024
"""Events are taken in once this many have come, and before history is read."""
RUN_BYTES = 8 * 2**20

TABLES_OF_FORMAT_2 = """
CREATE TABLE history (pool TEXT, key TEXT, summary BLOB, events BLOB, PRIMARY KEY (pool, key));
CREATE TABLE history_marks (pool TEXT PRIMARY KEY, mark BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE history_position (ends_at INTEGER NOT NULL);
INSERT INTO history_position VALUES (0);
"""


class HistoryTables:
    def __init__(self, db: sqlite3.Connection, log: EventLog, limit_bytes: float) -> None:
        self._db, self._log, self._limit_bytes = db, log, limit_bytes
        self._catalog: Catalog | None = None
        self._tried_at = _position(db)

    def is_due(self) -> bool:
        return self._log.end() - self._tried_at >= LAG_BYTES

    def catch_up(self) -> None:
        self._tried_at = self._log.end()
        for position, events in runs_after(self._db, _position(self._db), RUN_BYTES):
            with self.changing() as catalog:
                for pool, run in catalog.small_runs():
                    catalog.merge(pool, run, self._blobs(pool, run))
                for pool, own in events.items():
                    catalog.add(pool, own, self._log.floor(pool))
                self._db.execute("UPDATE history_position SET ends_at = ?", (position,))

    def search(self, pool: str, query: Query, seq: int) -> bytes:
        """`seq` is the pool's."""
        self.catch_up()
        catalog = self._catalog = self._catalog or self._load()
        search, mark = Search(query, catalog.segments(pool)), catalog.mark(pool)
        while segments := search.wanted():
            search.take(segments, self._blobs(pool, segments))
        if (floor := self._log.floor(pool)) > mark.seq:
            mark = Mark(floor, floor)
        return search.page(mark, seq)

    @contextmanager
    def changing(self) -> Iterator[Catalog]:
        """A transaction, in which the body may write too."""
        catalog, self._catalog = self._catalog or self._load(), None
        with self._db:
            yield catalog
            changes, many = catalog.take_changes(time.time()), self._db.executemany
            many("DELETE FROM history WHERE pool = ? AND key = ?", changes.dropped)
            put = [(*name, encode(segment), blob) for name, (segment, blob) in changes.put.items()]
            many("REPLACE INTO history VALUES (?, ?, ?, ?)", put)
            marks = [(pool, encode(mark)) for pool, mark in changes.marks.items()]
            many("REPLACE INTO history_marks VALUES (?, ?)", marks)
        self._catalog = catalog

    def _load(self) -> Catalog:
        summaries = self._db.execute("SELECT pool, summary FROM history")
        segments = [(pool, read_segment(summary)) for pool, summary in summaries]
        return Catalog(_marks(self._db), segments, self._limit_bytes)

    def _blobs(self, pool: str, segments: Sequence[Segment]) -> list[bytes | None]:
        query = "SELECT max(events) FROM history WHERE pool = ? AND key = ?"
        return [self._db.execute(query, (pool, each.key)).fetchone()[0] for each in segments]


def read_histories(db: sqlite3.Connection, has_tables: bool) -> dict[str, PoolHistory]:
    """Every pool's, with the events that have yet to be taken in. It writes nothing."""
    histories: dict[str, PoolHistory] = {}
    floor_of: Callable[[str], int | None] = EventLog(db).floor
    if has_tables:
        histories = {pool: PoolHistory(mark, []) for pool, mark in _marks(db).items()}
        for pool, summary, blob in db.execute("SELECT pool, summary, events FROM history"):
            histories[pool].segments.append((read_segment(summary), blob))
    else:
        floor_of = floors_of_format_1(db).get
    for _, events in runs_after(db, _position(db) if has_tables else 0, RUN_BYTES):
        for pool, own in events.items():
            before = histories.get(pool, PoolHistory(Mark(), []))
            histories[pool] = extended(pool, before, own, floor_of(pool))
    # Only chatter follows, which another store would take for a gap.
    seqs = db.execute("SELECT pool, value FROM books WHERE name = 'pool' AND key = 'seq'")
    for pool, seq in seqs.fetchall():
        if (history := histories.get(pool)) and (floor_of(pool) or 0) <= history.mark.seq:
            history.mark = replace(history.mark, seq=int(seq))
    return histories


def _position(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT ends_at FROM history_position").fetchone()[0])


def _marks(db: sqlite3.Connection) -> Mapping[str, Mark]:
    return {pool: read_mark(mark) for pool, mark in db.execute("SELECT * FROM history_marks")}
