"""The SQLite file of `moorage serve`: each pool's rows, the latest events, history and trends."""

from __future__ import annotations

import fcntl
import logging
import sqlite3
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple, cast

from moorage.embedded import event_log, history_tables
from moorage.embedded.event_log import KEPT_EVENT_BYTES, EventLog, floors_of_format_1
from moorage.embedded.history_tables import HistoryTables, read_histories
from moorage.embedded.trend_table import TrendTable
from moorage.history.catalog import DEFAULT_SIZE_BYTES
from moorage.history.segments import PoolHistory
from moorage.model.rows import Rows
from moorage_schemas.commands.tokens import ACCESS_POOL

FORMAT = 2
"""Format 1 had no history, and kept answers to heartbeats among the other events."""
APPLICATION_ID = int.from_bytes(b"Moor")

_TABLES_OF_FORMAT_1 = f"""
CREATE TABLE books (
    pool TEXT, name TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (pool, name, key)
) WITHOUT ROWID;
{event_log.table_of_events("events")}
PRAGMA application_id = {APPLICATION_ID};
"""

log = logging.getLogger(__name__)


class Unusable(Exception):
    """The file cannot be served. The message is one sentence for a person."""


class Update(NamedTuple):
    """What has happened in a pool since its last commit. `seq` is that of its last event."""

    rows: Rows
    events: list[bytes]
    seq: int


class DataFile:
    """For one thread at a time."""

    def __init__(
        self,
        path: Path,
        kept_event_bytes: int = KEPT_EVENT_BYTES,
        history_bytes: float = DEFAULT_SIZE_BYTES,
    ) -> None:
        try:
            with ExitStack() as opened:
                path = path.resolve()
                path.parent.mkdir(parents=True, exist_ok=True)
                # A lock of SQLite's own would shut out backups too.
                lock = opened.enter_context(open(f"{path}.lock", "a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                found = _format_of(path) if path.exists() else 0
                self._db = sqlite3.connect(path, check_same_thread=False)
                opened.callback(self._db.close)
                if found:
                    self._refuse_backup_with_tokens(path)
                self.log = EventLog(self._db, kept_event_bytes)
                if found < FORMAT:
                    self._upgrade(found)
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
                self._db.execute("CREATE TABLE IF NOT EXISTS clock (id PRIMARY KEY, anchor BLOB)")
                self.history = HistoryTables(self._db, self.log, history_bytes)
                self.trends = TrendTable(self._db)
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
                self.log.append(pool, update.events)
        if self.history.is_due():
            try:
                self.history.catch_up()
            except Exception:  # the commit stands, and history tries again after later ones
                log.exception("History could not take in the latest events.")

    def restore(self, updates: Mapping[str, Update], histories: Mapping[str, PoolHistory]) -> None:
        """Add pools that the file lacks, as one commit."""
        with self.history.changing() as catalog:
            for pool, update in updates.items():
                self._write_rows(pool, update.rows)
                self.log.set_floor(pool, update.seq - len(update.events))
                self.log.append(pool, update.events)
                if history := histories.get(pool):
                    catalog.restore(pool, history)

    def _refuse_backup_with_tokens(self, path: Path) -> None:
        """A file that has been served is in WAL mode. What VACUUM INTO writes is not."""
        (mode,) = self._db.execute("PRAGMA journal_mode").fetchone()
        if mode != "wal" and self.tables(ACCESS_POOL).get("tokens"):
            raise Unusable(
                f"{path} is a backup, whose tokens may have been revoked since; "
                "`moorage export` it, and `moorage restore` that to another --data."
            )

    def _upgrade(self, found: int) -> None:
        """In one transaction. History then begins with the events that the file has kept."""
        tables = event_log.TABLES_OF_FORMAT_2 + history_tables.TABLES_OF_FORMAT_2
        with self._db:
            self._db.executescript(f"BEGIN; {'' if found else _TABLES_OF_FORMAT_1} {tables}")
            for pool, seq in floors_of_format_1(self._db).items():
                self.log.set_floor(pool, seq)
            self._db.execute(f"PRAGMA user_version = {FORMAT}")

    def _write_rows(self, pool: str, rows: Rows) -> None:
        changed = [(pool, name, *row) for name, table in rows.items() for row in table.items()]
        self._db.executemany(
            "REPLACE INTO books VALUES (?, ?, ?, ?)", [row for row in changed if row[3] is not None]
        )
        self._db.executemany(
            "DELETE FROM books WHERE pool = ? AND name = ? AND key = ?",
            [row[:3] for row in changed if row[3] is None],
        )


class Contents(NamedTuple):
    tables: dict[str, dict[str, dict[bytes, bytes]]]
    histories: dict[str, PoolHistory]


def read_pools(path: Path, with_history: bool = False) -> Contents:
    """Every pool as of one commit. The file may be in use, and is not changed."""
    contents = Contents({}, {})
    try:
        if found := _format_of(path := path.resolve()):
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
                db.execute("BEGIN")
                for pool, name, key, value in db.execute("SELECT * FROM books"):
                    contents.tables.setdefault(pool, {}).setdefault(name, {})[key.encode()] = value
                if with_history:
                    contents.histories.update(read_histories(db, has_tables=found > 1))
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", error)
        raise Unusable(f"Cannot read {path} ({cause}); give another --data.") from None
    return contents


def _format_of(path: Path) -> int:
    """0 if the file is blank. Raises if it is not ours to read. It opens the file read-only."""
    if not path.stat().st_size:
        return 0
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        owner, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
    if not (owner or version or tables):
        return 0
    if owner != APPLICATION_ID:
        raise Unusable(f"{path} is another program's database; give another --data.")
    if not 1 <= version <= FORMAT:
        raise Unusable(
            f"{path} has format {version}, and this Moorage reads format {FORMAT}; upgrade Moorage."
        )
    return int(version)
