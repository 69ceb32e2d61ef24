"""History's stored form: runs of events, compressed, each with a summary of what it is about."""

import struct
from collections.abc import Iterable, Sequence
from zlib import crc32

from cramjam import DecompressionError, zstd
from msgspec import DecodeError, Struct, msgpack

from moorage.history.entries import Entry, names_in, read_entries

FORMAT = 1
SEGMENT_BYTES = 128 * 1024
"""Of events, before compression. A reader unpacks a whole segment for any event in it."""
OVERHEAD_BYTES = 256
"""What a store spends on a segment's keys and bookkeeping."""
_DIGEST_BYTES = 3
_DIGEST_MASK = (1 << 8 * _DIGEST_BYTES) - 1
_LEVEL = 3


class Unreadable(Exception):
    """The stored history is damaged, or newer than this Moorage. The message is for a person."""


class Segment(Struct, array_like=True, frozen=True, gc=False):
    """The summary. A segment never changes, so its key always names the same events."""

    series: int
    first: int
    last: int
    """The `seq` of its first event, and of its last."""
    until: float
    """The `at` of its last event, or 0 if that has none."""
    plain_bytes: int
    packed_bytes: int
    names: bytes
    """A digest of each request and node in it. A false match costs only a read."""

    @property
    def key(self) -> str:
        return f"{self.series}/{self.first}-{self.last}"

    @property
    def size_bytes(self) -> int:
        return self.packed_bytes + len(self.names) + OVERHEAD_BYTES


class Mark(Struct, array_like=True, frozen=True, gc=False):
    """How much of a pool's history there is."""

    seq: int = 0
    """The last event that was taken in."""
    whole_after: int = 0
    """Nothing that history keeps is missing after this `seq`."""
    whole_since: float | None = None
    """The time of that."""


Packed = tuple[Segment, bytes]


class PoolHistory(Struct):
    """All of one pool's, as an export holds it."""

    mark: Mark
    segments: list[Packed]


encode = msgpack.Encoder().encode


def read_segment(stored: bytes) -> Segment:
    try:
        return msgpack.decode(stored, type=Segment)
    except (DecodeError, TypeError) as error:
        raise Unreadable(f"A summary in the history is damaged ({error}).") from None


def read_mark(stored: bytes) -> Mark:
    try:
        return msgpack.decode(stored, type=Mark)
    except (DecodeError, TypeError) as error:
        raise Unreadable(f"A mark in the history is damaged ({error}).") from None


def require_known_format(found: int) -> None:
    if found > FORMAT:
        raise Unreadable(
            f"The history has format {found}, and this Moorage reads format {FORMAT}; "
            "upgrade Moorage."
        )


def digest(name: str) -> bytes:
    return _digests([name])


def pack(series: int, entries: Sequence[Entry], events: Sequence[bytes]) -> Packed:
    text, last = b"\n".join(events), entries[-1]
    blob, digests = _compress(text), _digests(names_in(entries))
    until = last.at or 0.0
    return Segment(series, entries[0].seq, last.seq, until, len(text), len(blob), digests), blob


def merge(run: Sequence[Segment], texts: Sequence[bytes]) -> Packed:
    text, first, last = b"\n".join(texts), run[0], run[-1]
    names = b"".join(each.names for each in run)
    starts = range(0, len(names), _DIGEST_BYTES)
    digests = _joined({int.from_bytes(names[at : at + _DIGEST_BYTES]) for at in starts})
    blob = _compress(text)
    summary = first.series, first.first, last.last, last.until, len(text), len(blob), digests
    return Segment(*summary), blob


def unpack(segment: Segment, blob: bytes | None) -> bytes:
    """Its events, one a line."""
    try:
        text = bytes(zstd.decompress(blob or b""))
    except DecompressionError:
        text = b""
    if len(text) != segment.plain_bytes:
        raise _damaged(segment)
    return text


def events_in(segment: Segment, blob: bytes | None) -> Iterable[tuple[Entry, bytes]]:
    events = unpack(segment, blob).split(b"\n")
    try:
        return zip(read_entries(events), events, strict=False)
    except DecodeError:
        raise _damaged(segment) from None


def _damaged(segment: Segment) -> Unreadable:
    return Unreadable(f"The history of events {segment.first} to {segment.last} is damaged.")


def _compress(text: bytes) -> bytes:
    return bytes(zstd.compress(text, level=_LEVEL))


def _digests(names: Iterable[str]) -> bytes:
    return _joined({each & _DIGEST_MASK for each in map(crc32, map(str.encode, names))})


def _joined(digests: set[int]) -> bytes:
    packed = bytearray(struct.pack(f">{len(digests)}I", *sorted(digests)))
    del packed[::4]  # `struct` has no integer of three bytes, so drop the first of each four
    return bytes(packed)
