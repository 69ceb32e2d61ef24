"""History on a real Redis, from a topic in memory, through crashes, rivals and losses."""

import asyncio
import json
from contextlib import suppress
from types import SimpleNamespace

import pytest

from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import read_settings
from moorage.history import catalog
from moorage.history.search import Query
from moorage.history.segments import Unreadable
from moorage.messaging.protocol import EVENTS, Announcement, Link, PoolMark
from moorage.validation import recorder
from moorage.web.history import read_history
from tests.history.stories import Story
from tests.recovery.topics import Topics


class Partition:
    def __init__(self, redis, seed):
        self.story, self.topics, self.number = Story(seed=seed), Topics(), 0
        self.records = self.topics.records[EVENTS]
        self.server = RedisServer(read_settings({"MOORAGE_REDIS": redis.url}))
        self.history = self.server.history(0)

    async def pools(self):
        return {"default": PoolMark(self.story.seq, Link(1, self.number))}

    def worker(self, limit_bytes=2**30):
        store = SimpleNamespace(pools=self.pools)
        worker = recorder.Recorder(self.topics, store, self.history, 0, limit_bytes)
        worker.restart(self.number, len(self.records))
        return worker

    def publish(self, worker, count):
        events = [self.story.anything() for _ in range(count)]
        self.number += 1
        self.records += [(b"default", event) for event in events]
        worker.follow([Announcement(self.number, "default", events)], len(self.records))

    async def read(self):
        query = Query(limit=10_000)
        return json.loads(await read_history(self.history, "default", query, self.story.seq))


def play(redis, story, seed=0):
    async def run():
        partition = Partition(redis, seed)
        try:
            await story(partition)
        finally:
            await partition.server.close()

    asyncio.run(run())


@pytest.mark.parametrize("seed", range(3))
def test_nothing_is_lost_or_doubled(redis, seed, monkeypatch):
    monkeypatch.setattr(catalog, "SEGMENT_BYTES", 4000)
    monkeypatch.setattr(recorder, "SEGMENT_BYTES", 1000)
    monkeypatch.setattr(recorder, "WRITTEN_TOGETHER_BYTES", 3000)

    async def story(partition):
        random, records = partition.story.random, partition.records
        worker = zombie = partition.worker()
        for _ in range(150):
            partition.publish(worker, random.choice([1, 1, 2, 30]))
            match random.randrange(10):
                case 0:
                    zombie, worker = worker, partition.worker()
                case 1:  # a successor publishes the last events again
                    records += [*records[-3:], (b"default", b"not ours"), (None, None)]
                    zombie, worker = worker, partition.worker()
                case 2:
                    with suppress(recorder._Overtaken):
                        await zombie.write()
                case _:
                    with suppress(recorder._Overtaken):
                        await worker.write()
        await partition.worker().write()
        page = await partition.read()
        assert (page["items"], page["whole_after"]) == (partition.story.kept, 0)

    play(redis, story, seed)


def test_events_at_offsets_that_kafka_gave_out_again_are_found(redis):
    async def story(partition):
        partition.publish(worker := partition.worker(), 10)
        partition.records += partition.records[:]
        await partition.worker().write()
        del partition.records[10:]
        partition.publish(worker, 5)
        await partition.worker().write()
        assert (await partition.read())["items"] == partition.story.kept

    play(redis, story)


def test_what_kafka_no_longer_has_is_said_to_be_missing(redis):
    async def story(partition):
        partition.publish(partition.worker(), 10)
        partition.topics.deleted = 10
        await partition.worker().write()
        page = await partition.read()
        assert (page["seq"], page["items"], page["whole_after"]) == (10, [], 10)

    play(redis, story)


def test_redis_stays_within_the_size_and_a_newer_format_is_left_alone(redis):
    async def story(partition):
        worker = partition.worker(limit_bytes=100_000)
        for _ in range(40):
            partition.publish(worker, 400)
            await worker.write()
        page = await partition.read()
        assert page["items"][-100:] == partition.story.kept[-100:]
        with redis.client() as client:
            assert 50_000 < sum(map(client.strlen, client.keys("*:segment:*"))) < 100_000
            client.hset("moorage:v1:{0}:history", "format", 2)
        with pytest.raises(Unreadable, match="has format 2"):
            await partition.worker().write()

    play(redis, story)
