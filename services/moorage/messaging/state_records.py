"""The records of the state topic, a compacted copy of the stored rows. No I/O happens here.

Rows are written as they change, and a *checkpoint* follows each set of them. The records before a
checkpoint add up to the rows as of one commit.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from moorage.messaging.protocol import STATE, Head, Unreadable, read_json, read_key
from moorage.model.packed import PackedDict

STATE_FORMAT = 1
CHECKPOINT_KEY = orjson.dumps([STATE_FORMAT])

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


class CheckpointReader:
    """Reads a partition's records, and keeps only the last checkpoint."""

    def __init__(self) -> None:
        self.checkpoint: Checkpoint | None = None

    def add(self, offset: int, key: bytes | None, value: bytes | None) -> None:
        try:
            match read_key(key, STATE, STATE_FORMAT), value:
                case [str(), str(), str()] | [str(), str(), str(), int()] as name, _:
                    self._add_row(RowName(*name), value or None)
                case [], bytes():
                    self._add_checkpoint(offset, read_json(value))
        except Unreadable:  # no row can be made of it
            return

    def settle(self) -> None:
        """Take in what has come after the checkpoint."""

    def _add_row(self, name: RowName, value: bytes | None) -> None:
        pass

    def _add_checkpoint(self, offset: int, fields: object) -> None:
        match fields:
            case {"offset": int(expected), "head": dict(head)} if expected == offset:
                self.checkpoint = Checkpoint(offset, Head.from_json(head))
                self.settle()


class StateReader(CheckpointReader):
    """Adds up the rows."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: dict[str, dict[str, dict[str, bytes]]] = {}
        """As of any checkpoint, by pool, table and key. Of a row in pieces, only the first."""
        self.further_pieces: dict[RowName, bytes] = {}
        self.since: dict[RowName, bytes | None] = {}
        """What has come after the checkpoint."""

    def settle(self) -> None:
        for name, value in self.since.items():
            self._put(name, value)
        self.since = {}

    def _add_row(self, name: RowName, value: bytes | None) -> None:
        if self.checkpoint:
            self.since[name] = value
        else:  # in the compacted part, which is long and needs no way back
            self._put(name, value)

    def _put(self, name: RowName, value: bytes | None) -> None:
        pool, table, key, piece = name
        if value is not None and piece:
            self.further_pieces[name] = value
        elif value is not None:
            self.rows.setdefault(pool, {}).setdefault(table, {})[key] = value
        elif piece:
            self.further_pieces.pop(name, None)
        else:
            self.rows.get(pool, {}).get(table, {}).pop(key, None)


class HashReader(CheckpointReader):
    """Keeps the hash of each row's last value, even if that came after the checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        self.hashes: defaultdict[tuple[str, str], PackedDict[int]] = defaultdict(PackedDict)
        """By pool and table. Of a row in pieces, that of the first."""
        self.further_pieces: set[RowName] = set()
        self.unsettled: set[str] = set()
        """The pools with a record after the checkpoint."""

    def settle(self) -> None:
        self.unsettled.clear()

    def _add_row(self, name: RowName, value: bytes | None) -> None:
        pool, table, key, piece = name
        self.unsettled.add(pool)
        if not piece:
            self.hashes[pool, table].put(key, hash(value) if value else None)
        elif value:
            self.further_pieces.add(name)
        else:
            self.further_pieces.discard(name)
