"""A standby follows a large pool on real servers, and takes it over without a load."""

import asyncio

import pytest
from aiokafka.admin import NewTopic

from moorage.adapters import kafka_bus
from moorage.adapters.kafka_bus import KafkaBus
from moorage.adapters.ports import Unavailable
from moorage.adapters.settings import read_settings
from moorage.adapters.standby import LARGE_ROWS
from moorage.messaging.protocol import STATE
from tests.live.client import Client, kinds, node, place
from tests.live.test_process import ready

SPARED = "placement", "validation"


def owner_and_standby(workers):
    def standing_by():
        return [each for each in workers if "Keeping a standby copy" in each.output()]

    workers[0].wait_for(standing_by)
    (standby,) = standing_by()
    return next(each for each in workers if each is not standby), standby


def test_a_standby_takes_over_with_what_was_committed_since_it_loaded(idle_stack):
    pairs = [[idle_stack.spawn(name), idle_stack.spawn(name)] for name in SPARED]
    idle_stack.spawn("request")
    for name, pair in zip(SPARED, pairs, strict=True):
        for worker in pair:
            ready(worker, name)  # or one that joins late could take the pool over
    apart = {"tags": ["db"], "rules": [{"kind": "anti_affinity", "tag": "db"}], "wait": False}
    gangs = [place(f"gang{n}", count=LARGE_ROWS // 5) for n in range(5)]
    with Client(idle_stack) as client:
        client.ask([node("a", LARGE_ROWS), node("b", LARGE_ROWS), *gangs])
        owners, standbys = zip(*map(owner_and_standby, pairs), strict=True)
        (first,) = client.ask([place("db1", **apart)])
        for owner in owners:
            owner.kill()
        answers = client.ask([place("db2", **apart), place("db3", **apart)])
    assert kinds(answers) == ["placed", "rejected"]
    assert answers[0]["node"] != first["node"]
    assert answers[0]["generation"] == first["generation"] + 1
    for standby in standbys:
        assert "over from its standby copy" in standby.output()


def test_scans_share_a_consumer_until_it_fails_or_idles(kafka, monkeypatch):
    async def first_value(bus):
        async with asyncio.timeout(20):
            return [each.value async for each in bus.scan(STATE, 0, 0, 1)]

    async def story():
        async with kafka.admin() as admin:
            await admin.create_topics([NewTopic(STATE, 2, 1)])
        bus = KafkaBus(read_settings({"MOORAGE_KAFKA": kafka.address}), partitions=2)
        await bus.start()
        opened, new_consumer = [], kafka_bus.new_consumer

        def counted(*arguments, **options):
            opened.append(new_consumer(*arguments, **options))
            return opened[-1]

        monkeypatch.setattr(kafka_bus, "new_consumer", counted)
        try:
            for partition in 0, 1:
                await bus.send(STATE, partition, [(b"k", b"%d" % n) for n in range(partition, 6)])
            for partition, start, end in (0, 0, 2), (0, 1, 6), (1, 2, 5), (0, 0, 1):
                values = [int(each.value) async for each in bus.scan(STATE, partition, start, end)]
                assert values == [*range(start + partition, end + partition)]
            assert len(opened) == 1

            opened[0]._fetcher.error_future.cancel()
            with pytest.raises(Unavailable, match="stopped fetching"):
                await first_value(bus)
            monkeypatch.setattr(kafka_bus, "IDLE_SCANNER_SECONDS", 0)
            assert await first_value(bus) == [b"0"]
            await asyncio.wait([opened[1]._fetcher.error_future], timeout=30)
            assert [each._closed for each in opened] == [True, True]
        finally:
            await bus.close()

    asyncio.run(story())
