"""Keeps one tenant from taking a server's time from the rest.

Nothing is capped by the second, so a lone tenant has the whole server. But each has only so much
under way at once, and the others' turns come between.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from moorage.model.principals import Principal
from moorage.web.bodies import MAX_COMMANDS

UNDER_WAY = MAX_COMMANDS
"""In commands. A read and a rehearsal count as the next two."""
READ, REHEARSAL = UNDER_WAY // 4, UNDER_WAY
MOST_CALLS = 256
"""Open at once, streams and waiting ones included."""

_Key = tuple[str, str]


class Busy(Exception):
    """The message is one sentence for a person."""


class Turns:
    def __init__(self) -> None:
        self._calls: Counter[_Key] = Counter()
        self._under_way: Counter[_Key] = Counter()
        self._freed = asyncio.Event()

    @contextmanager
    def call(self, by: Principal) -> Iterator[None]:
        """Raises Busy if too many are open already."""
        key = _key(by)
        if _is_rationed(by) and self._calls[key] >= MOST_CALLS:
            raise Busy(f"{key[1]!r} has {MOST_CALLS} calls open already; try again when some end.")
        with _counted(self._calls, key, 1):
            yield

    @asynccontextmanager
    async def turn(self, by: Principal, cost: int) -> AsyncIterator[None]:
        key = _key(by)
        while _is_rationed(by) and self._under_way[key] + cost > UNDER_WAY:
            await self._freed.wait()
        try:
            with _counted(self._under_way, key, cost):
                yield
        finally:
            self._freed.set()
            self._freed.clear()


@contextmanager
def _counted(counts: Counter[_Key], key: _Key, amount: int) -> Iterator[None]:
    counts[key] += amount
    try:
        yield
    finally:
        counts[key] -= amount
        if not counts[key]:
            del counts[key]


def _is_rationed(by: Principal) -> bool:
    return by.role not in ("admin", "operator")


def _key(by: Principal) -> _Key:
    """All of a tenant's tokens share its turns."""
    return by.role, by.tenant or by.name
