"""What the gateway writes for a team: its events, and how far it has got. No I/O happens here."""

from collections.abc import Iterable
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

import orjson

from moorage.messaging.leader_epochs import Position
from moorage.messaging.protocol import Keyed, Unreadable, read_event, read_key
from moorage.model import audience
from moorage.model.plain_json import encoded
from moorage.model.principals import Principal
from moorage.model.teams import TEAM_PARTITION

BOOKMARK_FORMAT = 1


def source_of(topic_id: str) -> int:
    """The number under which a team's requests have their watermarks.

    No partition of the requests topic is negative. A topic that is made again starts its offsets
    anew, so it gets another number.
    """
    return TEAM_PARTITION - int.from_bytes(sha256(topic_id.encode()).digest()[:6])


class Bookmark(NamedTuple):
    """A place in a partition, kept as a consumer group's offset and its metadata."""

    reached: Position
    began: int
    """The offset that the team started from."""

    @classmethod
    def at(cls, position: Position) -> "Bookmark":
        return cls(position, position.offset)

    @classmethod
    def read(cls, offset: int, metadata: str) -> "Bookmark":
        """An offset that an operator has set with Kafka's tools has no metadata."""
        try:
            epoch, began = read_key(metadata.encode(), "a team's offsets", BOOKMARK_FORMAT)
        except Unreadable:
            return cls.at(Position(-1, offset))
        return cls(Position(epoch, offset), began)

    def written(self) -> tuple[int, str]:
        metadata = orjson.dumps([BOOKMARK_FORMAT, self.reached.leader_epoch, self.began])
        return self.reached.offset, metadata.decode()

    def rewound(self) -> "Bookmark":
        return self._replace(reached=self.reached._replace(offset=self.began))


class Stretch:
    """The records between two offsets of one partition of the events topic."""

    def __init__(self, start: int, end: int, records: Iterable[tuple[int, bytes | None]]) -> None:
        self.start, self.end = start, end
        self._records = [(offset, value) for offset, value in records if value]
        self.size_bytes = sum(len(value) for _, value in self._records)

    @cached_property
    def _text(self) -> bytes:
        return b"".join(value for _, value in self._records)

    def share_of(self, reader: Principal, start: int) -> list[Keyed]:
        """The records for that team's topic, from an offset on. They are the same each time."""
        marks = [b""] if reader.sees_all else audience.marks_of(reader)
        if not (marks := [mark for mark in marks if mark in self._text]):
            return []
        likely = (v for at, v in self._records if at >= start and any(m in v for m in marks))
        return [record for value in likely if (record := _for_team(reader, value))]


def _for_team(reader: Principal, value: bytes) -> Keyed | None:
    if not (event := read_event(value)) or not (seen := audience.as_seen_by(reader, event)):
        return None
    # In every role, a `ref` and an offset on a team's topic are about its own commands.
    if not (is_own := audience.is_sent_by(reader, seen)):
        seen.pop("ref", None)
    if is_own and seen.get("partition") == TEAM_PARTITION:
        seen["partition"] = 0
    elif "partition" in seen:
        del seen["partition"], seen["offset"]
    return seen["pool"].encode(), encoded(seen)
