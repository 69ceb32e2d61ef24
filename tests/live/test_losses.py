"""What Kafka or Redis loses or refuses, on real servers."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from random import Random

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from moorage.adapters.kafka_bus import partition_for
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


def test_a_partition_that_refuses_records_holds_up_no_other(idle_stack):
    stack, random = idle_stack, Random(2)
    services = start(stack, partitions=2)
    pools = {partition_for(name.encode(), 2): name for name in "abcdefgh"}

    async def limit(size):
        async with stack.kafka.admin() as admin:
            await admin.alter_configs(
                [ConfigResource(ConfigResourceType.TOPIC, COMMANDS, {"max.message.bytes": size})]
            )
            await admin.delete_topics([STATE] if size == "2000" else [])

    with Client(stack, pools[0]) as held, Client(stack, pools[1]) as other:
        asyncio.run(limit("2000"))
        held.send([node("a"), place("large", meta={"noise": random.randbytes(6000).hex()})])
        services.wait_for(lambda: "Raise its max.message.bytes" in services.output())
        held.send([place("behind")])
        assert kinds(other.ask([node("a"), place("web")])) == ["accepted", "placed"]
        asyncio.run(limit("1000000"))
        held.ask([])
    assert [event.get("id") for event in held.events] == ["a", "large", "behind", None]
    services.stop()  # the state topic was deleted meanwhile
    assert placements(stack, pools[1]).startswith("web/0 a\n")


def test_services_whose_clock_is_far_ahead_of_the_brokers_go_on(idle_stack, tmp_path):
    async def create():  # as an earlier version did: stamped by the producer
        async with idle_stack.kafka.admin() as admin:
            await admin.create_topics([NewTopic(name, 1, 1) for name in (COMMANDS, EVENTS)])

    asyncio.run(create())
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time\n"
        "os.environ['AIOKAFKA_NO_EXTENSIONS'] = '1'\n"  # or it asks the kernel for the time
        "time.time = lambda real=time.time: real() + 86_400\n"
    )
    services = idle_stack.spawn("all", PYTHONPATH=str(tmp_path), PROMETHEUS_MULTIPROC_DIR="/none")
    idle_stack.wait_ready()
    assert "clock far off" in services.output()


BROKER_DIES_AS_FAUST_STARTS = """
import os
from moorage.adapters import faust_app
from moorage.cli.main import main

async def start(app, real=faust_app.start):
    faust_app.start = real
    os.kill({pid}, 9)
    await real(app)

faust_app.start = start
main(["service", "all"])
"""


def test_validation_waits_for_a_broker_that_dies_as_faust_starts(idle_stack):
    script = BROKER_DIES_AS_FAUST_STARTS.format(pid=idle_stack.kafka.pid)
    services = idle_stack.run("all", [sys.executable, "-c", script])
    idle_stack.kafka.wait()
    services.wait_for(lambda: "Crashed" in services.output())
    idle_stack.kafka.start()
    idle_stack.wait_ready()


FAUST_MEETS_A_BROKER_THAT_HAS_JUST_STARTED = """
import asyncio, contextlib
from moorage.adapters import faust_app
from moorage.cli.main import main

async def hang():
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(3600)

async def start(app, real=faust_app.start):
    faust_app.start = real
    thread = app.consumer._thread

    def create_consumer(create=thread._create_consumer, **options):
        consumer = create(**options)
        consumer._client.cluster.brokers = set  # as it lists none until it has registered
        return consumer

    thread._create_consumer, app.on_stop = create_consumer, hang
    await real(app)

faust_app.start = start
main(["service", "validation"])
"""


def test_validation_gets_past_a_faust_that_neither_starts_nor_stops(idle_stack):
    script = FAUST_MEETS_A_BROKER_THAT_HAS_JUST_STARTED
    validation = idle_stack.run("validation", [sys.executable, "-c", script])
    idle_stack.start(["request", "placement"])
    assert "Did we not perform bootstrap" in validation.output()
    assert validation.stop() == 0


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
