"""What the live services send each other and keep for each partition. No I/O happens here.

A record's key is a small JSON list that starts with the format, so that a reader can judge the
record without parsing its value.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from moorage.model.rows import Tables
from moorage.model.wire import Command, Decision, Refusal

FORMAT = 1

REQUESTS = "moorage.requests"
COMMANDS = "moorage.commands"
PROPOSALS = "moorage.proposals"
EVENTS = "moorage.events"
STATE = "moorage.state"

PART_BYTES = 512 * 1024
ENVELOPE_BYTES = 63 * 1024 * 1024
"""The most that one envelope may take, compressed. Only a plan comes near it."""

_COMPRESSED = "zlib"
_ASKS = b'["put","asks",', b'["put","batches",'

Keyed = tuple[bytes, bytes]
"""A record to send: `(key, value)`."""

Source = Sequence[int] | str
"""What set a decision off: `(offset, index, *origin)` of a command, or the pool of a timer."""


class Halt(Exception):
    """Going on could lose or repeat something. The message tells an operator why."""


class Unreadable(Exception):
    """A record on an internal topic that no Moorage service wrote."""


class Link(NamedTuple):
    """A place in a partition's chain of proposals. Numbers run on from one epoch to the next."""

    epoch: int
    number: int


class Cursor(NamedTuple):
    """The next command to decide: its envelope's offset, and its place in that envelope."""

    offset: int
    item: int


class Refused(NamedTuple):
    """The decision that must be made again before any other, and why."""

    source: Source
    refusals: list[Refusal]


@dataclass(frozen=True)
class Head:
    """How far a partition has been committed."""

    epoch: int = 0
    number: int = 0
    cursor: Cursor = field(default=Cursor(0, 0))
    watermarks: dict[int, int] = field(default_factory=dict)
    """For each partition of the requests topic, the last offset that was answered."""
    refused: Refused | None = None
    proposals_offset: int = 0
    """Where the proposals after `number` start, for whoever follows them from a snapshot."""
    events_offset: int = 0
    """Every event below this offset is known to have been committed."""

    @property
    def link(self) -> Link:
        return Link(self.epoch, self.number)


class Snapshot(NamedTuple):
    """A pool's rows, and the head at the same instant. Loading the rows empties them."""

    head: Head
    tables: Tables


class PoolMark(NamedTuple):
    """A pool's last event, and the commit that last touched it."""

    seq: int
    link: Link


class Announcement(NamedTuple):
    """An entry of the outbox: the events of one pool from one commit."""

    number: int
    pool: str
    events: list[bytes]


class Commit(NamedTuple):
    """All that one proposal changes. It applies whole, and only if the chain ends at `after`."""

    after: Link
    head: Head
    pools: dict[str, PoolMark]
    rows: dict[str, dict[str, dict[str, bytes | None]]]
    """By pool, table and field. None deletes."""
    outbox: list[Announcement]


class Proposal(NamedTuple):
    link: Link
    decisions: list[Decision]
    sources: list[Source]
    """One for each decision, so that a valid prefix can be committed."""
    cursor: Cursor


class Part(NamedTuple):
    link: Link
    item: int
    total: int
    data: bytes
    asks: bool
    """If false, the proposal asks for no search, and a follower need not parse it."""


def pack_commands(commands: Sequence[Command]) -> Iterator[Keyed]:
    """Make envelopes, in order. A single command that passes `PART_BYTES` is compressed."""
    value = orjson.dumps(commands)
    if len(value) <= PART_BYTES:
        yield orjson.dumps([FORMAT]), value
    elif len(commands) == 1:
        yield orjson.dumps([FORMAT, _COMPRESSED]), zlib.compress(value)
    else:
        middle = len(commands) // 2
        yield from pack_commands(commands[:middle])
        yield from pack_commands(commands[middle:])


def unpack_commands(key: bytes | None, value: bytes | None) -> list[Command]:
    if _read_key(key, COMMANDS) == [_COMPRESSED]:
        try:
            value = zlib.decompress(value or b"")
        except zlib.error as error:
            raise Unreadable("its value is not compressed as its key says") from error
    match _read_json(value):
        case list(commands):
            return commands
    raise Unreadable("its value is not a list of commands")


def split_proposal(proposal: Proposal) -> list[Keyed]:
    data = orjson.dumps([proposal.decisions, proposal.sources, *proposal.cursor])
    starts = range(0, len(data), PART_BYTES)
    total, asks = len(starts), any(ask in data for ask in _ASKS)
    return [
        (orjson.dumps([FORMAT, *proposal.link, item, total, asks]), data[at : at + PART_BYTES])
        for item, at in enumerate(starts)
    ]


def read_part(key: bytes | None, value: bytes | None) -> Part:
    match _read_key(key, PROPOSALS):
        case [int(epoch), int(number), int(item), int(total), bool(asks)] if value:
            return Part(Link(epoch, number), item, total, value, asks)
    raise Unreadable("it is not a part of a proposal")


def join_parts(parts: Sequence[Part]) -> Proposal:
    match _read_json(b"".join(part.data for part in parts)):
        case [list(decisions), list(sources), int(offset), int(item)]:
            return Proposal(parts[0].link, decisions, sources, Cursor(offset, item))
    raise Unreadable("its value is not a proposal")


def require_known_format(found: int, where: str) -> None:
    if found != FORMAT:
        raise Halt(
            f"{where} has format {found}, and this version of Moorage reads format {FORMAT}. "
            "Nothing was changed: run the version that wrote it."
        )


def _read_key(key: bytes | None, topic: str) -> list[object]:
    match _read_json(key):
        case [int(found), *rest]:
            require_known_format(found, f"A record of {topic}")
            return rest
    raise Unreadable("its key names no format")


def _read_json(data: bytes | None) -> object:
    try:
        return orjson.loads(data or b"")
    except orjson.JSONDecodeError as error:
        raise Unreadable("it is not JSON") from error
