"""Writes `usage` commands."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from moorage.client.records import batches, dump

ENTRY_BYTES = 256 * 1024
"""Of one record. It leaves room under the limit for the commas, and for the command's head."""


def usage_records(pool: str, members: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    """They have no `ref` and no `once`, so they leave nothing in the pool's events."""
    for entries in batches([dump(dict(each)) for each in members], ENTRY_BYTES):
        head = dump({"type": "usage", "pool": pool})[:-1]
        yield b'%b,"members":[%b]}' % (head, b",".join(entries))
