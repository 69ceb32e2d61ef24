"""The Redis store's guards, on a real Redis."""

import asyncio
import time

import pytest
from redis.crc import key_slot

from moorage.adapters import redis_hashes, redis_store
from moorage.adapters.ports import Stuck
from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import read_settings
from moorage.messaging.protocol import (
    Announcement,
    CommandSource,
    Commit,
    Cursor,
    Damaged,
    Head,
    Link,
    PoolMark,
    Refused,
)
from moorage.model.packed import PackedRows, unpacked
from moorage.model.wire import Refusal

POOL = "}{odd:name"


def commit(after, rows):
    head = Head(
        after.epoch,
        after.number + 1,
        Cursor(2**60, 3),
        {4: 2**60 + 1},
        Refused(CommandSource(5, 3, 4, 9), [Refusal("web", "no")]),
    )
    outbox = [Announcement(head.number, POOL, [b'{"seq":1}', '{"id":"é\\n"}'.encode()])]
    return Commit(after, head, {POOL: PoolMark(2, head.link)}, {POOL: {"nodes": rows}}, outbox)


def with_store(redis, story, options=""):
    async def run():
        server = RedisServer(read_settings({"MOORAGE_REDIS": redis.url + options}))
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


def test_what_is_published_never_passes_the_head_nor_goes_back_by_itself(redis):
    async def story(store):
        for number in range(3):
            assert await store.commit(commit(Link(0, number), {}))
        await store.trim(4, 99)  # as after a rollback of Redis
        await store.trim(2, 20)
        await store.trim(1, 10)
        head = await store.head()
        assert (head.published, head.events_offset) == (2, 20)
        assert [entry.number for entry in await store.outbox(head.published)] == [3]

    with_store(redis, story)


def test_the_outbox_keeps_the_latest_events_and_no_more(redis, monkeypatch):
    monkeypatch.setattr(redis_store, "KEPT_EVENT_BYTES", 100)  # five of these commits

    async def story(store):
        for number in range(1, 41):
            assert await store.commit(commit(Link(0, number - 1), {}))
            await store.trim(number, 2 * number)
            kept = [entry.number for entry in await store.outbox()]
            assert min(number, 5) <= len(kept) <= 10 and kept[-1] == number

    with_store(redis, story)


def test_a_commit_may_be_larger_than_any_argument(redis):
    with redis.client() as client:
        client.config_set("proto-max-bulk-len", "1mb")
    events = [b'{"seq":%d,"meta":"%b"}' % (seq, b"x" * 16_000) for seq in range(800)]
    rows = {f"{n:01000}": b'"%b"' % (b"y" * 1000) for n in range(3000)}

    async def story(store):
        large = commit(Link(0, 0), rows)._replace(outbox=[Announcement(1, POOL, events)])
        assert await store.commit(large)
        assert await store.outbox() == large.outbox
        assert await store.table(POOL, "nodes") == {key.encode(): row for key, row in rows.items()}
        assert await store.commit(commit(Link(0, 1), dict.fromkeys(rows)))
        assert await store.table(POOL, "nodes") == {}

    with_store(redis, story)


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("read_bytes", [1, 7, 1 << 18])
def test_a_large_table_arrives_packed_and_whole(redis, monkeypatch, protocol, read_bytes):
    monkeypatch.setattr(redis_hashes, "PACKED_ABOVE", 20)
    monkeypatch.setattr(redis_hashes, "READ_BYTES", read_bytes)
    odd = [b"", b"\r\n", b"*2\r\n$1\r\n", b"\xff" * 120]
    stored = {
        table: {b"%d\r\n%b" % (n, table.encode()): odd[n % 4] for n in range(count)}
        for table, count in [("nodes", 21), ("requests", 20), ("tags", 40)]
    }

    async def story(store):
        with redis.client() as client:
            for table, rows in stored.items():
                client.hset(store.table_key(POOL, table), mapping=rows)
        head = await store.raise_epoch()
        snapshot = await store.snapshot(POOL)
        found = {table: rows for table, rows in snapshot.tables.items() if rows}
        assert [*map(type, found.values())] == [PackedRows, dict, PackedRows]
        assert {table: unpacked(rows) for table, rows in found.items()} == stored
        assert unpacked(await store.table(POOL, "tags")) == stored["tags"]
        assert snapshot.head == head == await store.head()

    with_store(redis, story, f"?protocol={protocol}")


def test_a_key_of_the_wrong_type_damages_its_pool_and_changes_nothing(redis):
    async def story(store):
        with redis.client() as client:
            client.set(store.table_key(POOL, "nodes"), "oops")
        for call in store.snapshot(POOL), store.commit(commit(Link(0, 0), {"a": b"1"})):
            with pytest.raises(Damaged, match="is not a hash") as caught:
                await call
            assert (caught.value.pool, caught.value.table) == (POOL, "nodes")
        assert (await store.head(), await store.outbox()) == (Head(), [])

    with_store(redis, story)


def test_the_servers_time_is_read_afresh_after_it_was_in_the_future(redis):
    async def story(store):
        with redis.client() as client:
            client.xadd("moorage:v1:{3}:time", {"": ""}, id=f"{10**13}-0")
        assert abs(await store.time() - time.time()) < 60

    with_store(redis, story)


@pytest.mark.parametrize("name", ["head", "pools", "outbox", "forwarded", "losses"])
@pytest.mark.parametrize("junk", ["5", {"watermarks": "1"}])
def test_a_key_that_holds_something_else_is_named(redis, name, junk):
    key = f"moorage:v1:{{3}}:{name}"
    with redis.client() as client:
        client.set(key, junk) if isinstance(junk, str) else client.hset(key, mapping=junk)

    async def story(store):
        with pytest.raises(Stuck, match=f"{name}' in Redis holds something"):
            await getattr(store, name)()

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
