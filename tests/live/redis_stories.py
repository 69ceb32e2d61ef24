"""Driving `RedisServer` itself on real servers, with no Kafka."""

import asyncio

from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import read_settings
from moorage.messaging.protocol import Announcement, Commit, Head, Link, PoolMark

POOL = "site"


def tell(story, url, **environment):
    async def run():
        server = RedisServer(read_settings({"MOORAGE_REDIS": url, **environment}))
        try:
            async with asyncio.timeout(90):
                return await story(server)
        finally:
            await server.close()

    return asyncio.run(run())


def commit(number, row=b"1", pool=POOL):
    """The commit of that number in epoch 0."""
    head = Head(0, number)
    outbox = [Announcement(number, pool, [b'{"seq":%d}' % number])]
    marks, rows = {pool: PoolMark(number, head.link)}, {pool: {"nodes": {"n": row}}}
    return Commit(Link(0, number - 1), head, marks, rows, outbox)
