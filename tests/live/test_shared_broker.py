"""Moorage on a Kafka cluster that also has others' topics."""

import asyncio

import pytest
from aiokafka.admin import NewTopic

from moorage.adapters.kafka_internals import Admin, Consumer, Producer, all_metadata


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
