"""The records of the state topic, a compacted copy of the stored rows. No I/O happens here.

Rows are written as they change, and a *checkpoint* follows each set of them. The records before a
checkpoint add up to the rows as of one commit.
"""

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import orjson

from moorage.messaging.protocol import STATE, Head, Unreadable, read_json, read_key

STATE_FORMAT = 1
CHECKPOINT_KEY = orjson.dumps([STATE_FORMAT])

T = TypeVar("T")
StateRecord = tuple[bytes, bytes | None]


class Checkpoint(NamedTuple):
    offset: int
    """Where its writer expected it to land. If it is elsewhere, another wrote meanwhile."""
    head: Head

    def record(self) -> StateRecord:
        return CHECKPOINT_KEY, orjson.dumps({"offset": self.offset, "head": self.head.to_json()})


class RowName(NamedTuple):
    pool: str
    table: str
    key: str
    piece: int = 0


def row_records(
    pool: str, table: str, key: str, row: bytes | None, part_bytes: int, had_pieces: int = 1
) -> Iterator[StateRecord]:
    """A row that is too large for one record goes on under numbered keys."""
    yield row_key(pool, table, key), row and row[:part_bytes]
    for piece in range(1, max(count_pieces(row, part_bytes), had_pieces)):
        value = row and row[piece * part_bytes : (piece + 1) * part_bytes]
        yield orjson.dumps((STATE_FORMAT, pool, table, key, piece)), value or None


def row_key(pool: str, table: str, key: str) -> bytes:
    return orjson.dumps((STATE_FORMAT, pool, table, key))


def count_pieces(row: bytes | None, part_bytes: int) -> int:
    return -(-len(row or b"") // part_bytes)


class StateReader(Generic[T]):
    """Adds up a partition's records. `keep` says what to hold of each value."""

    def __init__(self, keep: Callable[[bytes], T]) -> None:
        self._keep = keep
        self.checkpoint: Checkpoint | None = None
        self.rows: dict[str, dict[str, dict[str, T]]] = {}
        """As of any checkpoint, by pool, table and key. Of a row in pieces, only the first."""
        self.further_pieces: dict[RowName, T] = {}
        self.since: dict[RowName, T | None] = {}
        """What has come after the checkpoint."""

    def add(self, offset: int, key: bytes | None, value: bytes | None) -> None:
        try:
            match read_key(key, STATE, STATE_FORMAT), value:
                case [str(), str(), str()] | [str(), str(), str(), int()] as name, _:
                    kept = self._keep(value) if value else None
                    if self.checkpoint:
                        self.since[RowName(*name)] = kept
                    else:  # in the compacted part, which is long and needs no way back
                        self._put(RowName(*name), kept)
                case [], bytes():
                    self._add_checkpoint(offset, read_json(value))
        except Unreadable:  # no row can be made of it
            return

    def settle(self) -> None:
        """Take in what has come after the checkpoint."""
        for name, value in self.since.items():
            self._put(name, value)
        self.since = {}

    def _put(self, name: RowName, value: T | None) -> None:
        pool, table, key, piece = name
        if value is not None and piece:
            self.further_pieces[name] = value
        elif value is not None:
            self.rows.setdefault(pool, {}).setdefault(table, {})[key] = value
        elif piece:
            self.further_pieces.pop(name, None)
        else:
            self.rows.get(pool, {}).get(table, {}).pop(key, None)

    def _add_checkpoint(self, offset: int, fields: object) -> None:
        match fields:
            case {"offset": int(expected), "head": dict(head)} if expected == offset:
                self.checkpoint = Checkpoint(offset, Head.from_json(head))
                self.settle()
