"""Moorage on a Kafka cluster that also has others' topics, and Kafka's own defaults."""

import asyncio

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewTopic

from moorage.adapters.kafka_connection import METADATA_AGE_MS
from moorage.adapters.kafka_internals import Admin, Consumer, Producer, all_metadata
from moorage.client import Client
from moorage.messaging.protocol import COMMANDS, EVENTS, PROPOSALS, REQUESTS, STATE, USAGE
from tests.stack import Kafka, Stack


async def create(kafka, *names):
    async with kafka.admin() as admin:
        await admin.create_topics([NewTopic(name, 1, 1) for name in names])


@pytest.mark.parametrize("kind", [Admin, Consumer, Producer])
def test_a_client_fetches_the_metadata_of_only_the_topics_that_it_uses(kafka, kind):
    async def check():
        await create(kafka, "ours", "theirs")
        user = kind(bootstrap_servers=kafka.address)
        client = user.client if kind is Producer else user._client
        await user.start()
        try:
            assert await client.force_metadata_update()
            assert client.cluster.brokers() and not client.cluster.topics()
            await client._wait_on_metadata("ours")
            assert client.cluster.topics() == {"ours"}
            if kind is Consumer:
                assert (await all_metadata(user)).topics() == {"ours", "theirs"}
        finally:
            await (user.close() if kind is Admin else user.stop())

    asyncio.run(check())


@pytest.mark.parametrize("kind", [Admin, Consumer, Producer])
def test_a_client_that_was_told_of_no_brokers_finds_them_again(kafka, kind):
    async def check():
        user = kind(bootstrap_servers=kafka.address)
        client = user.client if kind is Producer else user._client
        await user.start()
        try:
            client.cluster._brokers = {}
            for connection in client._conns.values():
                connection.close()
            for _ in range(3):  # the first only drops the closed connections
                await client.force_metadata_update()
            assert client.cluster.brokers()
        finally:
            await (user.close() if kind is Admin else user.stop())

    asyncio.run(check())


def test_a_topic_that_is_assigned_during_a_refresh_does_not_wait_for_the_next(kafka):
    async def check():
        await create(kafka, "ours")
        async with Consumer(bootstrap_servers=kafka.address, metadata_max_age_ms=2000) as consumer:
            client = consumer._client
            while not client._md_update_fut:  # noqa: ASYNC110
                await asyncio.sleep(0)
            client._metadata_max_age_ms = 3_600_000
            consumer.assign([TopicPartition("ours", 0)])
            await asyncio.wait_for(client._wait_on_metadata("ours"), 30)
            assert client.cluster.topics() == {"ours"}

    asyncio.run(check())


def test_nothing_has_a_deleted_topic_made_with_the_brokers_settings(redis, tmp_path):
    async def delete_and_look():
        async with Client(f"kafka://{kafka.address}") as client, kafka.admin() as admin:
            await client.send({"type": "configure"})
            await admin.delete_topics([REQUESTS, COMMANDS, PROPOSALS, EVENTS, STATE, USAGE])
            async with AIOKafkaProducer(bootstrap_servers=kafka.address) as unrelated:
                await unrelated.send_and_wait("theirs", b"")
            await asyncio.sleep(1.5 * METADATA_AGE_MS / 1000)
            # The broker gives a topic one partition. Those that a service makes again have more.
            topics = await admin.describe_topics()
            return {each["topic"] for each in topics if len(each["partitions"]) == 1}

    kafka = Kafka(tmp_path / "kafka")
    with (kafka.folder / "server.properties").open("a") as settings:
        settings.write("auto.create.topics.enable=true\n")
    try:
        kafka.start()
        with Stack(kafka, redis, tmp_path / "services") as stack:
            stack.start()
            assert asyncio.run(delete_and_look()) == {"theirs", "__consumer_offsets"}
    finally:
        kafka.kill()
