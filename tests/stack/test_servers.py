"""The live tests trust these servers to keep data over a crash and to come clean on a reset."""

import asyncio
import sys

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import NewTopic

from tests.stack import Kafka, MissingProgram, Process, Redis, StackError


async def write(kafka, value):
    async with kafka.admin() as admin:
        await admin.create_topics([NewTopic("notes", 1, 1)])
    async with AIOKafkaProducer(bootstrap_servers=kafka.address, acks="all") as producer:
        await producer.send_and_wait("notes", value)


async def read_next(kafka):
    consumer = AIOKafkaConsumer(
        "notes", bootstrap_servers=kafka.address, group_id="readers", auto_offset_reset="earliest"
    )
    async with asyncio.timeout(60), consumer:
        return (await consumer.getone()).value


def test_kafka_keeps_records_over_a_crash_and_forgets_them_and_offsets_on_reset(kafka):
    asyncio.run(write(kafka, b"before"))
    kafka.restart()
    assert asyncio.run(read_next(kafka)) == b"before"
    kafka.reset()
    asyncio.run(write(kafka, b"after"))
    assert asyncio.run(read_next(kafka)) == b"after"


def test_redis_keeps_keys_over_a_crash_and_forgets_them_on_reset(redis):
    with redis.client() as client:
        client.set("note", "kept")
    redis.restart()
    with redis.client() as client:
        assert client.get("note") == "kept"
    redis.reset()
    with redis.client() as client:
        assert client.keys() == []


@pytest.mark.parametrize(
    ("server", "package"), [(Kafka, "default-jre-headless"), (Redis, "redis-server")]
)
def test_a_missing_program_names_its_package(server, package, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingProgram, match=f"Debian: {package}"):
        server(tmp_path)


def test_a_process_that_dies_on_starting_is_reported_with_its_last_words(tmp_path):
    process = Process([sys.executable, "-c", "exit('no luck')"], tmp_path / "doomed.log")
    process.start()
    with pytest.raises(StackError, match=r"(?s)doomed ended with status 1.*no luck"):
        process.wait_for(lambda: False)
