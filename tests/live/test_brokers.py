"""Three brokers, with replication."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.adapters.ports import persist
from moorage.adapters.settings import read_settings
from moorage.recovery.kafka_checks import check_kafka
from moorage.recovery.live import connected
from tests.live.client import Client, kinds, node
from tests.live.test_faults import POOLS, load_and_check
from tests.live.test_process import administer
from tests.stack import Stack, wait_until
from tests.stack.kafka import KafkaCluster


@pytest.fixture
def cluster(tmp_path):
    cluster = KafkaCluster(tmp_path)
    yield cluster
    cluster.kill()


def wait_in_sync(stack):
    def is_in_sync():
        topics = administer(stack, lambda admin: admin.describe_topics())
        return all(len(each["isr"]) == 3 for topic in topics for each in topic["partitions"])

    wait_until(is_in_sync, "every replica to be in sync")


def test_each_broker_may_be_down_at_the_first_start_or_die_under_load(cluster, redis, tmp_path):
    async def findings():
        async with connected(read_settings(stack.environment)) as (topics, _):
            return await check_kafka(topics)

    async def replicas_of_a_new_topic():
        async with connected(read_settings(stack.environment)) as (topics, _):
            return await persist(lambda: topics._choose_replicas("moorage.new"))

    with Stack(cluster, redis, tmp_path / "services") as stack:
        cluster.start(cluster.brokers[:2])
        everything = stack.spawn("all", MOORAGE_PARTITIONS="3")
        everything.wait_for(lambda: "offsets.topic.replication.factor" in everything.output())
        cluster.start(cluster.brokers[2:])
        stack.wait_ready()
        wait_in_sync(stack)
        assert [level for level, _ in asyncio.run(findings())] == ["ok"] * 5

        calm = threading.Event()
        with ThreadPoolExecutor() as threads, Client(stack) as client:
            loads = [threads.submit(load_and_check, stack, pool, calm) for pool in POOLS[:2]]
            try:
                for broker in cluster.brokers:
                    time.sleep(2)
                    broker.kill()
                    assert kinds(client.ask([node("a")])) == ["accepted"]
                    assert asyncio.run(replicas_of_a_new_topic()) == 3
                    broker.start()
                    wait_in_sync(stack)
            finally:
                calm.set()
                print(everything.tail())
            for load in loads:
                print(dict(load.result()))
        everything.expect_running()
