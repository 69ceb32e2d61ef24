"""The Redis store's guards, on a real Redis."""

import asyncio

from redis.crc import key_slot

from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import read_settings
from moorage.messaging.protocol import Announcement, Commit, Cursor, Head, Link, PoolMark, Refused
from moorage.model.wire import Refusal

POOL = "}{odd:name"


def commit(after, rows):
    head = Head(
        after.epoch,
        after.number + 1,
        Cursor(2**60, 3),
        {4: 2**60 + 1},
        Refused([5, 3, 4, 9], [Refusal("web", "no")]),
    )
    outbox = [Announcement(head.number, POOL, [b'{"seq":1}', '{"id":"é\\n"}'.encode()])]
    return Commit(after, head, {POOL: PoolMark(2, head.link)}, {POOL: {"nodes": rows}}, outbox)


def with_store(redis, story):
    async def run():
        server = RedisServer(read_settings({"MOORAGE_REDIS": redis.url}))
        try:
            await story(server.store(3))
        finally:
            await server.close()

    asyncio.run(run())


def test_a_commit_applies_once_and_only_in_its_epoch(redis):
    async def story(store):
        first = commit((await store.raise_epoch()).link, {"a": b"1", "b": b"2"})
        assert await store.commit(first)
        assert not await store.commit(first)
        assert await store.head() == first.head
        assert await store.pools() == first.pools
        assert await store.outbox() == first.outbox
        assert (await store.raise_epoch(only_from=7)).epoch == 1
        assert (await store.raise_epoch(only_from=1)).epoch == 2
        assert not await store.commit(commit(Link(1, 1), {"a": b"stale"}))
        assert await store.commit(commit(Link(2, 1), {"b": None}))
        assert (await store.snapshot(POOL)).tables["nodes"] == {b"a": b"1"}

    with_store(redis, story)
    with redis.client() as client:
        assert len({key_slot(key.encode()) for key in client.scan_iter()}) == 1


def test_the_outbox_is_trimmed_no_further_than_what_was_published(redis):
    async def story(store):
        for number in range(2):
            assert await store.commit(commit(Link(0, number), {}))
        await store.trim(3, 99)  # as after a rollback of Redis
        await store.trim(1, 20)
        await store.trim(1, 10)
        assert [entry.number for entry in await store.outbox()] == [2]
        assert (await store.head()).events_offset == 20

    with_store(redis, story)


def test_a_call_that_is_cancelled_at_any_step_ends(redis):
    """A worker that missed its cancellation would keep its process out of the group for ever."""

    async def story(store):
        async def poll():
            for _ in range(50):
                await store.head()

        for steps in range(60):
            polling = asyncio.create_task(poll())
            for _ in range(steps):
                await asyncio.sleep(0)
            polling.cancel()
            await asyncio.wait([polling])
            assert polling.cancelled(), steps

    with_store(redis, story)
