"""Reads whole hashes, and packs a large one as it arrives.

The client library would build the whole reply first. HSCAN would not show one instant, and the
documented ACL does not grant it.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import hiredis
from redis import exceptions

from moorage.adapters.redis_clients import Irregular
from moorage.model.packed import PackedRows, StoredTable

PACKED_ABOVE = 5000
"""Rows."""
READ_BYTES = 1 << 18
_FRAME_BYTES = len("$\r\n\r\n")


async def read_hashes(client: Any, keys: Sequence[str]) -> list[StoredTable | Exception]:
    """Each as it was at one instant, or the error that it gave."""
    with suppress(Irregular):
        async with client.connection_for(keys[0]) as connection:
            return await _stream(connection, keys)
    together = client.pipeline(transaction=True)
    for key in keys:
        together.hgetall(key)
    return list(await together.execute(raise_on_error=False))


async def _stream(connection: Any, keys: Sequence[str]) -> list[StoredTable | Exception]:
    commands = [("MULTI",), *(("HGETALL", key) for key in keys), ("EXEC",)]
    try:
        await connection.send_packed_command(connection.pack_commands(commands))
        reply = _Reply(connection._reader, connection.socket_timeout)
        for expected in b"+OK", *[b"+QUEUED"] * len(keys), b"*%d" % len(keys):
            if await reply.line() != expected:
                raise Irregular
        tables: list[StoredTable | Exception] = [await reply.table() for _ in keys]
        if reply.unread:
            await connection.disconnect(nowait=True)
    except BaseException:
        await connection.disconnect(nowait=True)
        raise
    return tables


class _Reply:
    def __init__(self, stream: asyncio.StreamReader, patience_seconds: float) -> None:
        self._stream, self._patience_seconds = stream, patience_seconds
        self.unread = b""

    async def line(self) -> bytes:
        while b"\r\n" not in self.unread:
            self.unread += await self._receive()
        line, _, self.unread = self.unread.partition(b"\r\n")
        return line

    async def table(self) -> StoredTable:
        header = await self.line()
        if not header.startswith((b"*", b"%")):  # a list in version 2 of the protocol, else a map
            raise Irregular
        if not (left := int(header[1:]) * (2 if header.startswith(b"%") else 1)):
            return {}
        packed = PackedRows() if left > 2 * PACKED_ABOVE else None
        # Past the header, the parser takes each key and each row for a reply of its own.
        parser, data, unparsed = hiredis.Reader(), self.unread, 0
        flat: list[bytes] = []
        while True:
            parser.feed(data)
            strings = list(islice(iter(parser.gets, False), left))
            flat += strings
            left -= len(strings)
            unparsed += len(data) - _framed_bytes(strings)
            if packed is not None and (len(flat) > PACKED_ABOVE or not left):
                packed.add(flat[: (paired := len(flat) // 2 * 2)])
                del flat[:paired]
            if not left:
                self.unread = data[len(data) - unparsed :]
                return packed or dict(zip(flat[::2], flat[1::2], strict=True))
            data = await self._receive()

    async def _receive(self) -> bytes:
        try:
            async with asyncio.timeout(self._patience_seconds):
                data = await self._stream.read(READ_BYTES)
        except TimeoutError:
            raise exceptions.TimeoutError("Timeout reading from socket") from None
        if not data:
            raise exceptions.ConnectionError("Connection closed by server.")
        return data


def _framed_bytes(strings: list[bytes]) -> int:
    sizes = Counter(map(len, strings))
    return sum(count * (size + len(str(size)) + _FRAME_BYTES) for size, count in sizes.items())
