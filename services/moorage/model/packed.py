"""Rows that are kept compressed. As objects, a large pool's would take as much as its state."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from mmap import ACCESS_COPY, mmap
from typing import Any, Generic, TypeVar

from cramjam import zstd
from msgspec import msgpack

V = TypeVar("V")

MOST_UNPACKED = 20_000
BUCKETS = 32


def _pack(value: object) -> bytes:
    return bytes(zstd.compress(msgpack.encode(value), level=1))


def _unpack(chunk: bytes | mmap) -> Any:
    return msgpack.decode(memoryview(zstd.decompress(chunk)))


class PackedRows:
    """A table that can only be read in order."""

    def __init__(self) -> None:
        self._chunks: list[mmap] = []
        """Each is mapped apart. The heap would keep their memory, which objects cannot reuse."""
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, keys_and_rows: list[bytes]) -> None:
        chunk = _pack(keys_and_rows)
        self._chunks.append(pages := mmap(-1, len(chunk), access=ACCESS_COPY))
        pages.write(chunk)
        self._count += len(keys_and_rows) // 2

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        return chain.from_iterable(map(_pairs, self._chunks))

    def drain(self) -> Iterator[tuple[bytes, bytes]]:
        while self._chunks:
            yield from _pairs(self._chunks.pop())
        self._count = 0

    def get(self, key: bytes, default: bytes) -> bytes:
        """This reads the whole table."""
        return next((row for name, row in self.items() if name == key), default)


def _pairs(chunk: mmap) -> Iterator[tuple[bytes, bytes]]:
    flat = iter(_unpack(chunk))
    return zip(flat, flat, strict=True)


StoredTable = dict[bytes, bytes] | PackedRows


def unpacked(table: StoredTable) -> dict[bytes, bytes]:
    return table if isinstance(table, dict) else dict(table.items())


def drain(table: StoredTable) -> Iterator[tuple[bytes, bytes]]:
    """Each row, in no set order. This empties the table."""
    if isinstance(table, dict):
        while table:
            yield table.popitem()
        table.clear()
    else:
        yield from table.drain()


class PackedDict(Generic[V]):
    """Is written in any order, and then read beside another, a share of the keys at a time."""

    def __init__(self) -> None:
        self._recent: dict[str, V | None] = {}
        self._buckets: list[list[bytes]] = []
        self._most_chunks = 8

    def put(self, key: str, value: V | None) -> None:
        """None deletes the key."""
        self._recent[key] = value
        if len(self._recent) >= MOST_UNPACKED:
            self._spill()

    def beside(self, other: PackedDict[Any]) -> Iterator[tuple[dict[str, V], dict[str, Any]]]:
        """A key that both have is in the same pair."""
        if not (self._buckets or other._buckets):
            yield _present(self._recent), _present(other._recent)
            return
        self._spill()
        other._spill()
        yield from zip(map(_merged, self._buckets), map(_merged, other._buckets), strict=True)

    def _spill(self) -> None:
        parts: list[dict[str, V | None]] = [{} for _ in range(BUCKETS)]
        for key, value in self._recent.items():
            parts[hash(key) % BUCKETS][key] = value
        self._recent, self._buckets = {}, self._buckets or [[] for _ in parts]
        for chunks, part in zip(self._buckets, parts, strict=True):
            chunks.append(_pack(part))
        if len(self._buckets[0]) > self._most_chunks:  # much of it may have been overwritten
            keys = 0
            for chunks in self._buckets:
                keys += len(merged := _merged(chunks))
                chunks[:] = [_pack(merged)]
            self._most_chunks = max(self._most_chunks, 2 * keys // MOST_UNPACKED)


def _merged(chunks: list[bytes]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for chunk in chunks:
        merged |= _unpack(chunk)
    return _present(merged)


def _present(values: dict[str, V | None]) -> dict[str, V]:
    return {key: value for key, value in values.items() if value is not None}
