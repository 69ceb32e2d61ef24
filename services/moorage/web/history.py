"""Reads a page of history from Redis, which every web worker shares."""

import asyncio
import time
from functools import partial

from moorage.adapters.ports import off_loop
from moorage.adapters.redis_history import READ_TRIES, RedisHistory
from moorage.history.search import Query, Search

CATCH_UP_SECONDS = 3.0
POLL_SECONDS = 0.1


async def read_history(history: RedisHistory, pool: str, query: Query, seq: int) -> bytes:
    """It gives history a moment to reach that `seq`. The page says how far it got."""
    deadline = time.monotonic() + CATCH_UP_SECONDS
    while seq and time.monotonic() < deadline:
        if (mark := (await history.head()).marks.get(pool)) and mark.seq >= seq:
            break
        await asyncio.sleep(POLL_SECONDS)
    tries = 0
    while True:
        tries += 1
        mark, segments = await history.index(pool)
        search = Search(query, segments)
        while wanted := search.wanted():
            blobs = await history.blobs(pool, wanted)
            if not all(blobs) and tries < READ_TRIES:
                break  # merged or dropped meanwhile
            await off_loop(partial(search.take, wanted, blobs))
        else:
            return search.page(mark, mark.seq)
