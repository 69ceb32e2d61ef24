"""The latest events in the data file, for subscribers.

Answers to heartbeats have a table and a size of their own, so that they push out nothing else.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import filterfalse

from msgspec import Struct
from msgspec.json import Decoder

from moorage.history.entries import is_chatter

KEPT_EVENT_BYTES = 256 * 2**20
KEPT_CHATTER_BYTES = 32 * 2**20
EVENTS_IN_A_ROW = 500
_ROWS_A_READ = 64


class _Numbered(Struct, gc=False):
    seq: int


_numbered = Decoder(_Numbered)


def table_of_events(name: str) -> str:
    """A row's `ends_at` counts the bytes of all events so far, which makes trimming a range."""
    return f"""
CREATE TABLE {name} (ends_at INTEGER PRIMARY KEY, pool TEXT, last_seq INTEGER, lines BLOB);
CREATE UNIQUE INDEX {name}_in_order ON {name} (pool, last_seq);
"""


TABLES_OF_FORMAT_2 = f"""
{table_of_events("chatter")}
CREATE TABLE floors (pool TEXT PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID;
"""


class EventLog:
    """Its caller commits. A pool's *floor* is the last of its events that is lost, but chatter."""

    def __init__(
        self,
        db: sqlite3.Connection,
        kept_bytes: int = KEPT_EVENT_BYTES,
        kept_chatter_bytes: int = KEPT_CHATTER_BYTES,
    ) -> None:
        self._db, self._kept = db, {"events": kept_bytes, "chatter": kept_chatter_bytes}

    def append(self, pool: str, events: list[bytes]) -> None:
        if chatter := [*filter(is_chatter, events)]:
            events = [*filterfalse(is_chatter, events)]
        for table, own in (("events", events), ("chatter", chatter)):
            if own:
                self._append(table, pool, own)

    def end(self, table: str = "events") -> int:
        (end,) = self._db.execute(f"SELECT coalesce(max(ends_at), 0) FROM {table}").fetchone()
        return int(end)

    def floor(self, pool: str) -> int:
        found = self._db.execute("SELECT seq FROM floors WHERE pool = ?", (pool,)).fetchone()
        return int(found[0]) if found else 0

    def set_floor(self, pool: str, seq: int) -> None:
        self._db.execute("REPLACE INTO floors VALUES (?, ?)", (pool, seq))

    def read(self, pool: str, after: int) -> tuple[list[bytes], int | None]:
        """Some of the events after that `seq`, and where to go on from unless they are all."""
        texts, horizon = [], None
        for table in self._kept:
            found = self._db.execute(
                f"SELECT last_seq, lines FROM {table} WHERE pool = ? AND last_seq > ? "
                "ORDER BY last_seq",
                (pool, after),
            )
            with closing(found):
                count = 0
                for rows, (last_seq, text) in enumerate(found, 1):
                    texts.append(text)
                    count += text.count(b"\n") + 1
                    if count >= EVENTS_IN_A_ROW or rows == _ROWS_A_READ:
                        horizon = min(last_seq, horizon or last_seq)
                        break
        text = b"\n".join(texts)
        seqs = (each.seq for each in _numbered.decode_lines(text))
        events = sorted(zip(seqs, text.split(b"\n"), strict=False))
        return [event for seq, event in events if after < seq <= (horizon or seq)], horizon

    def _append(self, table: str, pool: str, events: list[bytes]) -> None:
        execute, end = self._db.execute, self.end(table)
        for start in range(0, len(events), EVENTS_IN_A_ROW):
            some = events[start : start + EVENTS_IN_A_ROW]
            last_seq, lines = _numbered.decode(some[-1]).seq, b"\n".join(some)
            end += len(lines)
            execute(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", (end, pool, last_seq, lines))
        if (cut := end - self._kept[table]) > 0:
            if table == "events":
                execute(
                    "REPLACE INTO floors SELECT pool, last_seq FROM events WHERE ends_at <= ? "
                    "ORDER BY ends_at",
                    (cut,),
                )
            execute(f"DELETE FROM {table} WHERE ends_at <= ?", (cut,))


def runs_after(
    db: sqlite3.Connection, position: int, most_bytes: int
) -> Iterator[tuple[int, dict[str, list[bytes]]]]:
    """Every pool's events but chatter from an `ends_at` on, a few at a time, with the next one."""
    while True:
        events: dict[str, list[bytes]] = {}
        size_bytes = 0
        query = "SELECT ends_at, pool, lines FROM events WHERE ends_at > ? ORDER BY ends_at"
        with closing(db.execute(query, (position,))) as found:
            for ends_at, pool, lines in found:
                events.setdefault(pool, []).extend(lines.split(b"\n"))
                position, size_bytes = ends_at, size_bytes + len(lines)
                if size_bytes >= most_bytes:
                    break
        if not events:
            return
        yield position, events


def floors_of_format_1(db: sqlite3.Connection) -> dict[str, int]:
    """Such a file kept each pool's latest events with no gap."""
    floors = {}
    seqs = db.execute("SELECT pool, value FROM books WHERE name = 'pool' AND key = 'seq'")
    for pool, seq in seqs.fetchall():
        first = db.execute(
            "SELECT last_seq, lines FROM events WHERE pool = ? ORDER BY last_seq LIMIT 1", (pool,)
        ).fetchone()
        floors[pool] = first[0] - first[1].count(b"\n") - 1 if first else int(seq)
    return floors
