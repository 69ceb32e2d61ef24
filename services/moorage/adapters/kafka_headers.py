"""Lets aiokafka read past a header whose name is not UTF-8.

Brokers take such a record. aiokafka raises at it on every fetch, so it would stop its partition
until retention deleted it. This leans on its internals; pyproject.toml bounds its version.
"""

from collections.abc import Iterator
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

_LENGTH_AT, _LENGTH_END = 8, 12
"""A batch's length follows its first offset, and counts the bytes after it."""


def take_any_header_name() -> None:
    """For every consumer of this process. Bytes that are not UTF-8 are read as U+FFFD."""
    fetcher.MemoryRecords = _Fetched


class _Fetched:
    def __init__(self, data: bytes) -> None:
        self._batches, self._rest = MemoryRecords(data), memoryview(data)
        self.has_next, self.size_in_bytes = self._batches.has_next, self._batches.size_in_bytes

    def next_batch(self) -> Any:
        batch, rest = self._batches.next_batch(), self._rest
        end = _LENGTH_END + int.from_bytes(rest[_LENGTH_AT:_LENGTH_END])
        self._rest = rest[end:]
        return batch if batch.is_control_batch else _Batch(batch, rest[:end])


class _Batch:
    def __init__(self, batch: Any, data: memoryview) -> None:
        self._batch, self._data = batch, data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._batch
        except (UnicodeDecodeError, CorruptRecordException):  # from its C, and from its Python
            # From the batch's start: the fetcher skips the offsets that it has had.
            again = iter(_DefaultRecordBatchPy(self._data))
            again._buffer = _Lenient(again._buffer)
            yield from again


class _Lenient(bytearray):
    def __getitem__(self, where: Any) -> Any:
        found = super().__getitem__(where)
        return _Lenient(found) if isinstance(where, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
