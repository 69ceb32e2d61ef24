"""What the live services send each other and keep for each partition. No I/O happens here.

A record's key is a small JSON list that starts with the format, so that a reader can judge the
record without parsing its value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import orjson
from msgspec import DecodeError, Struct, convert, to_builtins
from msgspec.json import Decoder

from moorage.messaging.leader_epochs import UNKNOWN, Position
from moorage.model.plain_json import Json
from moorage.model.rows import StoredRows
from moorage.model.tables import ASKING_TABLES
from moorage.model.wire import Decision, Refusal, encode

FORMAT = 1
"""Of the keys in Redis."""
RECORD_FORMAT = 2
"""Of commands and proposals. Format 1 had no leader epochs, and no envelope in pieces."""

REQUESTS = "moorage.requests"
COMMANDS = "moorage.commands"
PROPOSALS = "moorage.proposals"
EVENTS = "moorage.events"
STATE = "moorage.state"
USAGE = "moorage.usage"

PART_BYTES = 512 * 1024
"""The most in one record of an internal topic, unless the topic takes less."""


Keyed = tuple[bytes, bytes]
"""A record to send: `(key, value)`."""


class Record(Protocol):
    """As it is read from a topic."""

    @property
    def offset(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]]: ...


class CommandSource(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """A command's place in the commands topic, and in the requests topic if it came from there."""

    offset: int
    item: int
    request_partition: int | None = None
    request_offset: int = -1
    leader_epoch: int = UNKNOWN


Source = CommandSource | str
"""What set a decision off: a command, or a timer of the pool of that name."""


class Halt(Exception):
    """Going on could lose or repeat something. The message tells an operator why."""


class Unreadable(Exception):
    """A record on an internal topic that no Moorage service wrote."""


class Damaged(Exception):
    """A pool's rows cannot be used. The message tells an operator what to do."""

    def __init__(self, pool: str, table: str, message: str) -> None:
        super().__init__(message)
        self.pool, self.table = pool, table


class Link(NamedTuple):
    """A place in a partition's chain of proposals. Numbers run on from one epoch to the next."""

    epoch: int
    number: int


class Cursor(NamedTuple):
    """The next command to decide: its envelope's offset, and its place in that envelope."""

    offset: int
    item: int
    leader_epoch: int = UNKNOWN
    """That of the commands topic, when the envelopes before this one had been read."""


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
    watermark_epochs: dict[int, int] = field(default_factory=dict)
    """The leader epoch of the record at each watermark."""
    published: int = 0
    """The last commit whose events are known to be below `events_offset`."""

    @property
    def link(self) -> Link:
        return Link(self.epoch, self.number)

    def watermark(self, source: int) -> Position:
        return Position(self.watermark_epochs.get(source, UNKNOWN), self.watermarks.get(source, -1))

    def to_json(self) -> Json:
        return vars(self) | {
            "cursor": self.cursor[:2],
            "cursor_epoch": self.cursor.leader_epoch,
            "watermarks": {str(source): at for source, at in self.watermarks.items()},
            "watermark_epochs": {str(source): at for source, at in self.watermark_epochs.items()},
            "refused": to_builtins(self.refused),
        }

    @classmethod
    def from_json(cls, fields: Json) -> "Head":
        def by_source(name: str) -> dict[int, int]:
            return {int(source): at for source, at in fields.get(name, {}).items()}

        offset, item = fields.get("cursor", (0, 0))
        return cls(
            epoch=fields.get("epoch", 0),
            number=fields.get("number", 0),
            cursor=Cursor(offset, item, fields.get("cursor_epoch", UNKNOWN)),
            watermarks=by_source("watermarks"),
            refused=convert(fields.get("refused"), Refused | None),
            proposals_offset=fields.get("proposals_offset", 0),
            events_offset=fields.get("events_offset", 0),
            watermark_epochs=by_source("watermark_epochs"),
            published=fields.get("published", 0),
        )


class Snapshot(NamedTuple):
    """A pool's rows, and the head at the same instant. Loading the rows empties them."""

    head: Head
    tables: StoredRows


class PoolMark(NamedTuple):
    """A pool's last event, and the proposal that last touched it."""

    seq: int
    link: Link
    is_vacant: bool = False
    """It holds nothing, so no worker need keep it in memory."""


class Announcement(NamedTuple):
    """An entry of the outbox: the events of one pool from one commit."""

    number: int
    """A commit has the number of its last proposal."""
    pool: str
    events: list[bytes]


class Commit(NamedTuple):
    """All that some proposals change. It applies whole, and only if the chain ends at `after`."""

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

    @property
    def pools(self) -> list[str]:
        """In the order of their first decisions: a set would not replay."""
        return [*dict.fromkeys(map(attrgetter("pool"), self.decisions))]


class _ProposalRecord(Struct, array_like=True):
    decisions: list[Decision]
    sources: list[Source]
    offset: int
    item: int
    leader_epoch: int = UNKNOWN
    """Format 1 has none."""


_read_proposal = Decoder(_ProposalRecord).decode


class Part(NamedTuple):
    link: Link
    item: int
    total: int
    data: bytes
    has_jobs: bool
    """If false, the proposal asks for no search, and a follower need not parse it."""


def split_proposal(proposal: Proposal, part_bytes: int = PART_BYTES) -> list[Keyed]:
    data = encode([proposal.decisions, proposal.sources, *proposal.cursor])
    starts = range(0, len(data), part_bytes)
    total, has_jobs = len(starts), any(each.writes_to(ASKING_TABLES) for each in proposal.decisions)
    return [
        (
            orjson.dumps([RECORD_FORMAT, *proposal.link, item, total, has_jobs]),
            data[at : at + part_bytes],
        )
        for item, at in enumerate(starts)
    ]


def read_part(key: bytes | None, value: bytes | None) -> Part:
    match read_key(key, PROPOSALS):
        case [int(epoch), int(number), int(item), int(total), bool(has_jobs)] if value:
            return Part(Link(epoch, number), item, total, value, has_jobs)
    raise Unreadable("it is not a part of a proposal")


def join_parts(parts: Sequence[Part]) -> Proposal:
    try:
        read = _read_proposal(b"".join(part.data for part in parts))
    except DecodeError as error:
        raise Unreadable(f"its value is not a proposal: {error}") from error
    cursor = Cursor(read.offset, read.item, read.leader_epoch)
    return Proposal(parts[0].link, read.decisions, read.sources, cursor)


def require_known_format(found: int, where: str, newest: int = FORMAT) -> None:
    if not 1 <= found <= newest:
        raise Halt(
            f"{where} has format {found}, and this version of Moorage reads format {newest}. "
            "Nothing was changed: run the version that wrote it."
        )


def read_key(key: bytes | None, topic: str, newest: int = RECORD_FORMAT) -> list[Any]:
    match read_json(key):
        case [int(found), *rest]:
            require_known_format(found, f"A record of {topic}", newest)
            return rest
    raise Unreadable("its key names no format")


def read_event(value: bytes | None) -> Json | None:
    """None for a stray record."""
    try:  # a `match` would take longer than the parsing
        event: Json = orjson.loads(value or b"")
        kinds = type(event["type"]), type(event["pool"]), type(event["seq"])
    except (orjson.JSONDecodeError, TypeError, KeyError):
        return None
    return event if kinds == (str, str, int) else None


def read_json(data: bytes | None) -> object:
    try:
        return orjson.loads(data or b"")
    except orjson.JSONDecodeError as error:
        raise Unreadable("it is not JSON") from error
