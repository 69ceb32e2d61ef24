"""What Kafka or Redis loses or refuses, on real servers."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from random import Random

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete

from moorage.messaging.protocol import COMMANDS, EVENTS, PROPOSALS, REQUESTS, STATE
from tests.live.client import Client, kinds, node, place
from tests.live.test_recovery import moorage
from tests.recovery.site import pools_of
from tests.stack.process import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "placements.py"


def start(stack, partitions=1):
    stack.environment["MOORAGE_PARTITIONS"] = str(partitions)
    services = stack.spawn("all")
    stack.wait_ready()
    return services


def cut_power(kafka, topics):
    kafka.kill()
    for topic in topics:
        for log in (kafka.folder / "data").glob(f"{topic}-*/*.log"):
            os.truncate(log, log.stat().st_size // 2)
    kafka.start()


async def end_offsets(kafka, topics):
    async with AIOKafkaConsumer(bootstrap_servers=kafka.address) as consumer:
        return await consumer.end_offsets([TopicPartition(topic, 0) for topic in topics])


def expire(kafka, *topics):
    """As retention would."""

    async def delete():
        ends = await end_offsets(kafka, topics)
        async with kafka.admin() as admin:
            await admin.delete_records({at: RecordsToDelete(end) for at, end in ends.items()})

    asyncio.run(delete())


async def send_in_a_transaction(kafka):
    command = b'{"type": "configure", "pool": "site", "ref": "in a transaction"}'
    producer = AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id="test")
    async with producer, producer.transaction():
        await producer.send(REQUESTS, command)


def placements(stack, pool):
    command = [sys.executable, EXAMPLE, pool]
    return subprocess.check_output(command, env=os.environ | stack.environment, text=True)


def test_every_topic_loses_its_end_while_the_services_run_and_while_they_do_not(idle_stack):
    stack = idle_stack
    services = start(stack)
    names = iter(f"w{n}" for n in range(1000))

    def place_sixty():
        with Client(stack, "site") as client:  # it starts at seq 1, and fails on a gap
            sent = [next(names) for _ in range(60)]
            for at in range(0, 60, 6):
                client.ask([node("a", 1000), *map(place, sent[at : at + 6])])
            placed = [event["id"] for event in client.events if event["type"] == "placed"]
        assert placed == [f"w{n}" for n in range(int(sent[-1][1:]) + 1)]

    place_sixty()
    cut_power(stack.kafka, [REQUESTS, COMMANDS, PROPOSALS, EVENTS, STATE])
    place_sixty()
    for topic in REQUESTS, COMMANDS, EVENTS:
        assert f"of {topic}, partition 0, as in a power cut" in services.output()
    services.stop()
    cut_power(stack.kafka, [REQUESTS, COMMANDS, PROPOSALS, EVENTS, STATE])
    assert "Not yet met" in moorage(stack, "doctor", status=1)
    services.start()
    place_sixty()
    found = moorage(stack, "doctor", status=1)
    assert "must be sent again" in found and "Not yet met" not in found

    services.stop()  # and now Redis goes with it, while producers refill the log
    cut_power(stack.kafka, [REQUESTS])
    with Client(stack, "site") as client, stack.redis.client() as redis:
        redis.flushall()
        client.send([place(f"late{n}") for n in range(400)])
        moorage(stack, "recover")
        services.start()
        client.ask([])
    assert sum(event.get("id", "").startswith("late") for event in client.events) == 400


def test_after_a_week_kafka_alone_has_the_pool(idle_stack, tmp_path):
    stack = idle_stack
    services = start(stack)
    with Client(stack, "site") as client, stack.redis.client() as redis:
        client.ask([node("a"), place("web", count=2), place("gone"), place("waits", 9)])
        client.ask([{"type": "release", "id": "gone"}])
        expected = f"web/0 a\nweb/1 a\nFollow moorage.events after seq {len(client.events)}\n"
        wait_until(lambda: placements(stack, "site") == expected, "a checkpoint", 60)

        redis.set("moorage:v1:{0}:table:pool:site", "oops")
        assert client.ask([place("more")])[0]["reason"] == "internal"
        with Client(stack, "other") as other:
            assert kinds(other.ask([node("a"), place("web")])) == ["accepted", "placed"]
        services.stop()
        assert "is not a hash" in moorage(stack, "doctor", status=1)
        assert "delete that key" in moorage(stack, "recover", status=1)
        redis.delete("moorage:v1:{0}:table:pool:site")
        moorage(stack, "recover")
        services.start()
        client.ask([])
        asyncio.run(send_in_a_transaction(stack.kafka))
        client.wait_for(lambda: client.events[-1].get("ref") == "in a transaction")
        forwarded = "moorage:v1:{0}:forwarded"
        end = asyncio.run(end_offsets(stack.kafka, [REQUESTS]))[TopicPartition(REQUESTS, 0)]
        wait_until(lambda: redis.get(forwarded).endswith(f",{end}]"), "the marker to be passed", 30)
        services.stop()
        assert placements(stack, "site").endswith(f"seq {len(client.events)}\n")
        moorage(stack, "export", tmp_path / "before")

        client.send([place("expired")])
        expire(stack.kafka, REQUESTS, COMMANDS, PROPOSALS, EVENTS)
        assert "deleted offsets" in moorage(stack, "doctor", status=1)
        redis.flushall()
        assert "from moorage.state" in moorage(stack, "recover")
        moorage(stack, "export", tmp_path / "after")
        assert pools_of(tmp_path / "after") == pools_of(tmp_path / "before")
        services.start()
        assert kinds(client.ask([{"type": "release", "id": "web"}])) == ["released"] * 2
    assert f"of {REQUESTS}, partition 0, before they were handled" in services.output()


def test_a_state_topic_that_would_expire_is_refused(idle_stack):
    async def create():
        async with idle_stack.kafka.admin() as admin:
            await admin.create_topics([NewTopic(STATE, 8, 1)])

    asyncio.run(create())
    service = idle_stack.spawn("request")
    assert service.wait() == 1
    assert "has cleanup.policy=delete" in service.output()


def test_topics_made_by_hand_with_small_records_carry_a_large_schedule(idle_stack):
    stack, random = idle_stack, Random(1)
    small = {"max.message.bytes": "100000"}

    async def create():
        topics = [NewTopic(name, 1, 1, topic_configs=small) for name in (COMMANDS, PROPOSALS)]
        async with stack.kafka.admin() as admin:
            await admin.create_topics([*topics, NewTopic(REQUESTS, 1, 1), NewTopic(EVENTS, 1, 1)])

    asyncio.run(create())
    start(stack)
    workloads = [round(random.uniform(1, 1000), 6) for _ in range(20_000)]
    with Client(stack) as client:
        client.ask([node(f"n{i}") for i in range(8)])
        client.send([{"type": "schedule", "id": "b", "workloads": workloads, "solver": "mct"}])
        client.wait_for(lambda: (last := client.events[-1]).get("part", 0) == last.get("parts"))
    assert sum(len(event.get("tasks", ())) for event in client.events) == len(workloads)
