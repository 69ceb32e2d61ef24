"""Bytes in, a typed command or a clear refusal out.

Most commands repeat an earlier one in all but their head: id, ref and the like. So the head is
checked each time, and a body goes through its model only the first time that it is seen.
"""

from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any

import orjson
from msgspec.structs import replace
from pydantic import ConfigDict, TypeAdapter, ValidationError

from moorage.model.commands import Place, PlaceSpec, read_body
from moorage.model.plain_json import Json
from moorage.model.principals import Principal
from moorage.model.terms import read_terms, text_of, too_much_to_announce
from moorage.model.wire import Command, Origin
from moorage.request.canonical import canonical_body
from moorage.request.faults import explain, explain_type, shown
from moorage_schemas.commands import COMMANDS
from moorage_schemas.fields import DEFAULT_POOL, Meta, Name, Seconds, Text
from moorage_schemas.limits import MAX_ANNOUNCED_BYTES, MAX_NESTING, MAX_RECORD_BYTES

CACHE_BYTES = 16 * 2**20
_ENTRY_OVERHEAD_BYTES = 256
# An oversized record is still parsed up to here, so that its refusal can carry its ref.
_MOST_PARSED_BYTES = 8 * MAX_RECORD_BYTES
_FEW_MEMBERS = MAX_ANNOUNCED_BYTES // (2 * MAX_RECORD_BYTES)

_Head = tuple[Name, Name | None, Text | None, Name | None, Seconds | None, Meta | None]
_check_head = TypeAdapter[_Head](_Head, config=ConfigDict(strict=True)).validator.validate_python
_BLANK_HEAD = {
    "pool": DEFAULT_POOL,
    "id": None,
    "ref": None,
    "once": None,
    "at": None,
    "meta": None,
}


class BodyCache(dict[bytes, tuple[str, str, bool]]):
    """By their text without its head: the kind and canonical body of valid commands, and whether
    they have so many members that the head decides if they are within the limit on events."""

    size_bytes = 0

    def learn(self, shape: bytes, fields: Json) -> tuple[str, str, bool]:
        """Check a body that is new. Raises if it is not valid."""
        kind = fields["type"]
        COMMANDS[kind].__pydantic_validator__.validate_python(fields)
        body = canonical_body(fields)
        if kind == "usage":  # no two are alike, and they would crowd out the rest
            return kind, body, False
        size_bytes = len(shape) + body.__sizeof__() + _ENTRY_OVERHEAD_BYTES
        self.size_bytes += size_bytes
        if self.size_bytes > CACHE_BYTES:
            # Starting afresh costs one miss for each body in use, and a hit keeps no accounts.
            self.clear()
            self.size_bytes = size_bytes
        # A copy, because what orjson returns takes 4 KiB however short it is.
        self[bytes(memoryview(shape))] = entry = (
            kind,
            body,
            kind == "place_spec" or fields.get("count", 1) > _FEW_MEMBERS,
        )
        return entry


_bodies = BodyCache()


def read_command(
    record: bytes | None, origin: Origin, key: bytes | None = None, by: Principal | None = None
) -> Command:
    """The command in a record, or one of kind `invalid` that says what is wrong. Never raises."""
    if record and len(record) <= MAX_RECORD_BYTES:
        try:
            fields = orjson.loads(record)
            take = fields.pop
            pool, name, ref, once, at, meta = _check_head(
                (
                    take("pool", DEFAULT_POOL),
                    fields.get("id"),
                    take("ref", None),
                    take("once", None),
                    take("at", None),
                    fields.get("meta"),
                )
            )
            # Only some commands may have these two, so a stand-in stays for the model to judge.
            # The body of a spec depends on its id, which is the default tenant.
            if name is not None and fields["type"] != "place_spec":
                fields["id"] = "-"
            if meta is not None:
                fields["meta"] = {}
                meta = text_of(meta)
            shape = orjson.dumps(fields)
            kind, body, is_large = _bodies.get(shape) or _bodies.learn(shape, fields)
            command = Command(kind, pool, name or "", body, meta, ref, once, at, origin, by)
            return _check_events(command) if is_large else command
        except (ValueError, TypeError, KeyError, AttributeError):
            pass  # Something is amiss, and reading it in full says what.
    return replace(read_in_full(record, origin, key), by=by)


def read_in_full(record: bytes | None, origin: Origin, key: bytes | None = None) -> Command:
    """The same result as `read_command`, with no cache and no short cut."""
    fields: Json = {}
    try:
        fields = _parse(record or b"")
        _check_size(record or b"", MAX_RECORD_BYTES)
        _check_writable(fields)
        kind = fields.get("type")
        if not isinstance(kind, str) or kind not in COMMANDS:
            raise ValueError(explain_type(fields))
        head = COMMANDS[kind].model_validate(fields)
        name, body = fields.get("id", ""), canonical_body(fields)
        meta = None if fields.get("meta") is None else text_of(fields["meta"])
        return _check_events(
            Command(kind, head.pool, name, body, meta, head.ref, head.once, head.at, origin)
        )
    except ValidationError as error:
        return _refusal(explain(error, fields), fields, origin, key)
    except ValueError as error:
        return _refusal(str(error), fields, origin, key)


def _check_events(command: Command) -> Command:
    """Raises ValueError if placing all that it asks for would announce too much."""
    match read_body(command) if command.kind in ("place", "place_spec") else None:
        case Place(text):
            size = read_terms(text).announced_bytes(command.id, command.meta)
        case PlaceSpec(items):
            size = sum(read_terms(t).announced_bytes(command.id + end, None) for end, t in items)
        case _:
            return command
    if size > MAX_ANNOUNCED_BYTES:
        raise ValueError(too_much_to_announce(size))
    return command


def _parse(record: bytes) -> Json:
    _check_size(record, _MOST_PARSED_BYTES)
    text = record.removeprefix(BOM_UTF8)
    if not text.strip():
        raise ValueError("the record is empty; a command is one JSON object")
    try:
        fields = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise ValueError(
            f"the record is not JSON: {error.msg}, at character {error.pos + 1}"
        ) from None
    if not isinstance(fields, dict):
        raise ValueError(f"a command is one JSON object, not {shown(fields)}")
    return fields


def _check_size(record: bytes, most_bytes: int) -> None:
    if len(record) > most_bytes:
        raise ValueError(
            f"the record takes {len(record):,} bytes; the limit is {MAX_RECORD_BYTES:,}"
        )


def _check_writable(fields: Json) -> None:
    # orjson reads deeper than it writes, and than pydantic can describe in an error.
    try:
        orjson.dumps(fields)
    except orjson.JSONEncodeError:
        raise ValueError(f"the record is nested far past the limit of {MAX_NESTING}") from None


def _refusal(detail: str, fields: Json, origin: Origin, key: bytes | None) -> Command:
    pool = _sound("pool", fields.get("pool", DEFAULT_POOL if fields else None)) or _pool_of(key)
    name, ref, at = (_sound(field, fields.get(field)) for field in ("id", "ref", "at"))
    body = text_of({"detail": detail})
    return Command("invalid", pool, name or "", body, ref=ref, at=at, origin=origin)


def _pool_of(key: bytes | None) -> str:
    with suppress(UnicodeDecodeError):
        return _sound("pool", (key or b"").decode()) or DEFAULT_POOL
    return DEFAULT_POOL


def _sound(field: str, value: object) -> Any:
    """The value if that field of the head may have it, else None."""
    try:
        head = _check_head(tuple((_BLANK_HEAD | {field: value}).values()))
    except ValidationError:
        return None
    return dict(zip(_BLANK_HEAD, head, strict=True))[field]
