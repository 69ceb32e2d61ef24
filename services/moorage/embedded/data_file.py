"""The SQLite file of `moorage serve`: each pool's rows, and the latest events."""

from __future__ import annotations

import fcntl
import sqlite3
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple, cast

from moorage.model.rows import Rows

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"Moor")
KEPT_EVENT_BYTES = 256 * 2**20
EVENTS_IN_A_ROW = 500

# An event row's `ends_at` counts the bytes of all events so far, which makes trimming a range.
_SCHEMA = f"""
BEGIN;
CREATE TABLE books (
    pool TEXT, name TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (pool, name, key)
) WITHOUT ROWID;
CREATE TABLE events (ends_at INTEGER PRIMARY KEY, pool TEXT, last_seq INTEGER, lines BLOB);
CREATE UNIQUE INDEX events_in_order ON events (pool, last_seq);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Unusable(Exception):
    """The file cannot be served. The message is one sentence for a person."""


class Update(NamedTuple):
    """What has happened in a pool since its last commit. `seq` is that of its last event."""

    rows: Rows
    events: list[bytes]
    seq: int


class DataFile:
    """For one thread at a time."""

    def __init__(self, path: Path, kept_event_bytes: int = KEPT_EVENT_BYTES) -> None:
        self._kept_event_bytes = kept_event_bytes
        try:
            with ExitStack() as opened:
                path = path.resolve()
                path.parent.mkdir(parents=True, exist_ok=True)
                # A lock of SQLite's own would shut out backups too.
                lock = opened.enter_context(open(f"{path}.lock", "a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_new = not path.exists() or _is_blank(path)
                self._db = sqlite3.connect(path, check_same_thread=False)
                opened.callback(self._db.close)
                if is_new:
                    self._db.executescript(_SCHEMA)
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
                self._db.execute("CREATE TABLE IF NOT EXISTS clock (id PRIMARY KEY, anchor BLOB)")
                self.close = opened.pop_all().close
        except BlockingIOError:
            raise Unusable(
                f"Another moorage serve is using {path}; stop it, or give another --data."
            ) from None
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise Unusable(f"Cannot use {path} ({cause}); give another --data.") from None

    def pools(self) -> list[str]:
        found = self._db.execute("SELECT DISTINCT pool FROM books")
        return [pool for (pool,) in found]

    def tables(self, pool: str) -> dict[str, dict[bytes, bytes]]:
        tables: dict[str, dict[bytes, bytes]] = {}
        found = self._db.execute("SELECT name, key, value FROM books WHERE pool = ?", (pool,))
        for name, key, value in found:
            tables.setdefault(name, {})[key.encode()] = value
        return tables

    def anchor(self) -> bytes | None:
        (anchor,) = self._db.execute("SELECT max(anchor) FROM clock").fetchone()
        return cast(bytes | None, anchor)

    def save_anchor(self, anchor: bytes) -> None:
        with self._db:
            self._db.execute("REPLACE INTO clock VALUES (0, ?)", (anchor,))

    def commit(self, updates: Mapping[str, Update]) -> None:
        """All of it is on the disk when this returns, or none."""
        with self._db:
            for pool, update in updates.items():
                self._write_rows(pool, update.rows)
                self._append_events(pool, update.events, update.seq)

    def events(self, pool: str, after: int) -> list[bytes]:
        """Some of the events that follow `after` with no gap. None if the next is not kept."""
        found = self._db.execute(
            "SELECT last_seq, lines FROM events WHERE pool = ? AND last_seq > ? "
            "ORDER BY last_seq LIMIT 64",
            (pool, after),
        )
        events: list[bytes] = []
        with closing(found):
            for last_seq, text in found:
                lines, wanted = text.split(b"\n"), last_seq - after - len(events)
                if wanted > len(lines):
                    break
                events += lines[-wanted:]
                if len(events) >= EVENTS_IN_A_ROW:
                    break
        return events

    def _write_rows(self, pool: str, rows: Rows) -> None:
        changed = [(pool, name, *row) for name, table in rows.items() for row in table.items()]
        self._db.executemany(
            "REPLACE INTO books VALUES (?, ?, ?, ?)", [row for row in changed if row[3] is not None]
        )
        self._db.executemany(
            "DELETE FROM books WHERE pool = ? AND name = ? AND key = ?",
            [row[:3] for row in changed if row[3] is None],
        )

    def _append_events(self, pool: str, events: list[bytes], seq: int) -> None:
        execute = self._db.execute
        (end,) = execute("SELECT coalesce(max(ends_at), 0) FROM events").fetchone()
        for start in range(0, len(events), EVENTS_IN_A_ROW):
            some = events[start : start + EVENTS_IN_A_ROW]
            last_seq, lines = seq - len(events) + start + len(some), b"\n".join(some)
            end += len(lines)
            execute("INSERT INTO events VALUES (?, ?, ?, ?)", (end, pool, last_seq, lines))
        execute("DELETE FROM events WHERE ends_at <= ?", (end - self._kept_event_bytes,))


def read_pools(path: Path) -> dict[str, dict[str, dict[bytes, bytes]]]:
    """Every pool's tables as of one commit. The file may be in use, and is not changed."""
    pools: dict[str, dict[str, dict[bytes, bytes]]] = {}
    try:
        if not _is_blank(path := path.resolve()):
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
                for pool, name, key, value in db.execute("SELECT * FROM books"):
                    pools.setdefault(pool, {}).setdefault(name, {})[key.encode()] = value
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", error)
        raise Unusable(f"Cannot read {path} ({cause}); give another --data.") from None
    return pools


def _is_blank(path: Path) -> bool:
    """Raises unless the file is blank or of this format. It opens the file read-only."""
    if not path.stat().st_size:
        return True
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        owner, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
    if not (owner or version or tables):
        return True
    if owner != APPLICATION_ID:
        raise Unusable(f"{path} is another program's database; give another --data.")
    if version != FORMAT:
        raise Unusable(
            f"{path} has format {version}, and this Moorage reads format {FORMAT}; upgrade Moorage."
        )
    return False
