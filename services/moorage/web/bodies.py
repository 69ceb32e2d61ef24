"""Reads the commands in the body of a POST."""

from __future__ import annotations

from codecs import BOM_UTF8

import orjson
from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from moorage.model.plain_json import encoded

MAX_BODY_BYTES = 16 * 2**20
MAX_COMMANDS = 10_000


async def read_records(request: Request, pool: str | None) -> tuple[list[bytes], bool]:
    """Each command's JSON, and whether it was an array. `pool` is for those that name none."""
    try:
        body = orjson.loads((await _read_body(request)).removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise HTTPException(400, f"The body is not JSON: {error.msg}, at {place}.") from None
    if not isinstance(body, dict | list):
        raise HTTPException(400, "The body must be a JSON object, or an array of them.")
    commands = body if isinstance(body, list) else [body]
    if len(commands) > MAX_COMMANDS:
        raise HTTPException(
            413, f"The array has {len(commands):,} commands; send at most {MAX_COMMANDS:,} at once."
        )
    if pool is not None:
        commands = [{"pool": pool} | each if isinstance(each, dict) else each for each in commands]
    try:
        return [*map(encoded, commands)], isinstance(body, list)
    except orjson.JSONEncodeError:
        raise HTTPException(400, "The body is nested far deeper than any command.") from None


async def _read_body(request: Request) -> bytearray:
    # A page on another site can send this type only after a preflight, which is never granted.
    if request.headers.get("content-type", "").split(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send commands with Content-Type: application/json.")
    too_large = HTTPException(
        413, f"The body is past the limit of {MAX_BODY_BYTES >> 20} MiB; send it in parts."
    )
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    return body
