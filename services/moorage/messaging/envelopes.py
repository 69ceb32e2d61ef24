"""The records of the commands topic. No I/O happens here."""

import zlib
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

import orjson
from msgspec import DecodeError
from msgspec.json import Decoder

from moorage.messaging.leader_epochs import Position
from moorage.messaging.protocol import (
    COMMANDS,
    PART_BYTES,
    RECORD_FORMAT,
    Keyed,
    Unreadable,
    read_key,
)
from moorage.model.plain_json import Json
from moorage.model.wire import Command, encode

_read_commands = Decoder(list[Command]).decode


class Sender(NamedTuple):
    """Where in the requests topic an envelope's commands were read."""

    source: int
    leader_epoch: int
    after: Position | None
    """The last command that this sender put on this partition. If that has not been decided by
    now it was lost, and these commands must wait until it has been sent again."""


class Envelope(NamedTuple):
    commands: list[Command]
    sender: Sender | None = None


class Label(NamedTuple):
    """What an envelope's key says. One that is too large for a record comes in pieces."""

    sender: Sender | None = None
    is_compressed: bool = False
    digest: str = ""
    piece: int = 0
    pieces: int = 1


def pack_commands(
    commands: Sequence[Command], part_bytes: int = PART_BYTES, sender: Sender | None = None
) -> Iterator[Keyed]:
    """Make records of at most `part_bytes`, in order."""
    value, label = encode(commands), _written(sender)
    if len(value) <= part_bytes:
        yield orjson.dumps([RECORD_FORMAT, label]), value
    elif len(commands) == 1:
        value = zlib.compress(value)
        starts, digest = range(0, len(value), part_bytes), blake2b(value, digest_size=12)
        label |= {"zlib": True, "digest": digest.hexdigest(), "pieces": len(starts)}
        for piece, at in enumerate(starts):
            key = orjson.dumps([RECORD_FORMAT, label | {"piece": piece}])
            yield key, value[at : at + part_bytes]
    else:
        middle = len(commands) // 2
        yield from pack_commands(commands[:middle], part_bytes, sender)
        if sender:
            _, offset = commands[middle - 1].origin
            sender = sender._replace(after=Position(sender.leader_epoch, offset))
        yield from pack_commands(commands[middle:], part_bytes, sender)


def read_label(key: bytes | None) -> Label:
    match read_key(key, COMMANDS):
        case [dict(fields)]:
            try:
                return _read(fields)
            except (TypeError, ValueError):
                raise Unreadable("its key is not that of an envelope") from None
        case rest:  # format 1
            return Label(is_compressed=rest == ["zlib"])


def unpack_commands(label: Label, value: bytes | None) -> Envelope:
    """`value` is all the envelope's pieces, joined."""
    if label.is_compressed:
        try:
            value = zlib.decompress(value or b"")
        except zlib.error as error:
            raise Unreadable("its value is not compressed as its key says") from error
    try:
        return Envelope(_read_commands(value or b""), label.sender)
    except DecodeError as error:
        raise Unreadable(f"its value is not a list of commands: {error}") from error


def _written(sender: Sender | None) -> Json:
    if sender is None:
        return {}
    return {"from": sender[:2], "after": sender.after and [*sender.after]}


def _read(fields: Json) -> Label:
    sender = None
    if "from" in fields:
        source, leader_epoch = map(int, fields["from"])
        after = fields.get("after")
        sender = Sender(source, leader_epoch, Position(*map(int, after)) if after else None)
    pieces = int(fields.get("piece", 0)), int(fields.get("pieces", 1))
    return Label(sender, "zlib" in fields, str(fields.get("digest", "")), *pieces)
