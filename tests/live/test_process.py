"""`moorage service`: starting, waiting, health, and the reasons to halt."""

import asyncio
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions, NewTopic

from moorage.adapters import faust_app
from moorage.adapters.kafka_connection import new_consumer
from moorage.adapters.settings import read_settings
from moorage.client import BlockingClient
from moorage.messaging.protocol import REQUESTS, STATE
from moorage.recovery.kafka_checks import check_kafka
from moorage.recovery.live import connected
from tests.live.client import Client, kinds, node, place
from tests.live.test_scale import pool_on
from tests.stack import wait_until
from tests.stack.process import HOST
from tests.stack.services import MOORAGE


def moorage_service(*arguments, **environment):
    command = [MOORAGE, "service", *arguments]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=60
    )


def ready(process, name):
    process.wait_for(lambda: f"The {name} service is ready" in process.output())
    return process


def halts(process, why):
    assert process.wait(30) == 1
    last = process.output().splitlines()[-1]
    assert "Halted." in last and why in last, process.tail()
    assert "Traceback" not in process.output()


def administer(stack, work):
    async def run():
        async with stack.kafka.admin() as admin:
            return await work(admin)

    return asyncio.run(run())


def request_partitions(stack):
    (topic,) = administer(stack, lambda admin: admin.describe_topics([REQUESTS]))
    return len(topic["partitions"])


def test_all_waits_for_redis_reports_its_health_and_halts_when_redis_loses_events(idle_stack):
    stack = idle_stack

    def healthy():
        return moorage_service("all", "--check", **stack.environment).returncode == 0

    stack.redis.stop()
    everything = stack.spawn("all")
    everything.wait_for(lambda: "Waiting for Redis at" in everything.output())
    assert not healthy()
    stack.redis.start()
    everything.wait_for(healthy)
    with Client(stack) as client, stack.redis.client() as redis:
        client.ask([node("a")])
        (pools,) = redis.keys("moorage:v1:*:pools")
        head = pools.replace("pools", "head")
        wait_until(lambda: len(set(redis.hmget(head, "published", "number"))) == 1, "a sweep")
        backup = {key: redis.hgetall(key) for key in (pools, head)}
        assert kinds(client.ask([place("web")])) == ["placed"]
        rollback = redis.pipeline()
        for key, fields in backup.items():
            rollback.hset(key, mapping=fields)
        rollback.execute()
        halts(everything, "Redis is behind moorage.events: event 3 of pool")
        assert not healthy()

        redis.flushall()
        halts(stack.spawn("validation"), "Redis is behind moorage.events: event 1 of pool")


def test_changed_topics_halt_a_service(idle_stack):
    counts = {"MOORAGE_PARTITIONS": "2", "MOORAGE_REQUEST_PARTITIONS": "3"}
    request = ready(idle_stack.spawn("request", **counts), "request")
    assert request_partitions(idle_stack) == 3
    more = {"moorage.commands": NewPartitions(3)}
    administer(idle_stack, lambda admin: admin.create_partitions(more))
    halts(request, "moorage.commands had 2 partitions and has 3")

    administer(idle_stack, lambda admin: admin.delete_topics(["moorage.requests"]))
    halts(idle_stack.spawn("request"), "moorage.requests is gone")

    administer(idle_stack, lambda admin: admin.create_topics([NewTopic("moorage.requests", 2, 1)]))
    halts(idle_stack.spawn("request"), "moorage.requests was made again")


def test_a_stack_without_the_state_topic_gains_it(idle_stack):
    ready(idle_stack.spawn("request", MOORAGE_PARTITIONS="2"), "request").stop()
    administer(idle_stack, lambda admin: admin.delete_topics([STATE]))
    ready(idle_stack.spawn("request"), "request").stop()

    async def look():
        async with connected(read_settings(idle_stack.environment)) as (topics, redis):
            assert STATE not in (await redis.layout())["topics"]
            assert (await topics.describe([STATE]))[STATE]["partitions"] == 2
            assert (await topics.record_limits())["moorage.events"] == 16 * 1024 * 1024
            return [text for _, text in await check_kafka(topics) if STATE in text]

    assert asyncio.run(look()) == [f"{STATE} has one replica, and is lost with its broker."]

    administer(idle_stack, lambda admin: admin.create_partitions({STATE: NewPartitions(3)}))
    halts(idle_stack.spawn("request"), f"--create --topic {STATE} --partitions 2 --config")
    administer(idle_stack, lambda admin: admin.delete_topics([STATE]))
    administer(idle_stack, lambda admin: admin.create_topics([NewTopic(STATE, 2, 1)]))
    assert "Set cleanup.policy=compact" in asyncio.run(look())[0]


def test_a_new_stack_keeps_any_producers_order_and_can_take_more_partitions(idle_stack):
    def moorage(*arguments):
        subprocess.run([MOORAGE, *arguments], env=os.environ | stack.environment, check=True)

    stack = idle_stack
    stack.environment["MOORAGE_PARTITIONS"] = "2"
    stack.start(["all"])
    assert request_partitions(stack) == 1
    moorage("export", export := stack.folder / "before.jsonl")

    def answering_partition(client):
        return client.send({"type": "nonsense"}).partition

    with BlockingClient(f"kafka://{stack.kafka.address}", pool=pool_on(3, "grown")) as early:
        assert answering_partition(early) == 0
        administer(stack, lambda admin: admin.create_partitions({REQUESTS: NewPartitions(4)}))
        wait_until(lambda: answering_partition(early) == 3, "the client to use the new one", 30)
    with Client(stack) as client:
        for partition in range(4):
            assert kinds(client.ask([node(f"n{partition}")], partition=partition)) == ["accepted"]
    stack["all"].expect_running()

    moorage("doctor")
    stack["all"].stop()
    stack.redis.reset()
    moorage("recover", export)
    stack["all"].start()
    with Client(stack, client.pool) as client:
        assert kinds(client.ask([place("x")], partition=3)) == ["accepted"] * 8 + ["placed"]


def test_validation_heeds_no_variable_of_faust(idle_stack):
    strays = {
        "BROKER_URL": f"kafka://{HOST}:{idle_stack.redis.port}",
        "APP_VERSION": "1.2.3",
        "APP_ENV_PREFIX": "APP",
        "APP_APP_VERSION": "1.2.3",
        "F_WEB_PORT": "tcp://web",
        "FAUST_LOOP": "gevent",
        "DJANGO_SETTINGS_MODULE": "nowhere.settings",
    }
    idle_stack.spawn("all", **strays, MOORAGE_PARTITIONS="1")
    idle_stack.wait_ready()
    assert " ERROR " not in idle_stack["all"].output().replace('"', " ")


def test_every_variable_that_faust_or_mode_reads_by_name_is_hidden():
    folders = [Path(each.__file__).parent for each in (faust_app.faust, faust_app.mode)]
    source = "".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))
    names = set(re.findall(r'os\.(?:environ\.get|getenv)\(\s*"(\w+)"', source))
    left = {name for name in names if not name.startswith(faust_app.PREFIXES)}
    assert left - {"SHELL"} == set(faust_app.VARIABLES)  # which only Faust's own command reads


@pytest.mark.parametrize("is_broker_gone", [False, True])
def test_a_consumer_stops_whole_as_soon_as_it_starts_or_with_no_broker(idle_stack, is_broker_gone):
    async def start_and_stop():
        consumer = new_consumer(read_settings(idle_stack.environment))
        await consumer.start()
        if is_broker_gone:
            consumer.assign([TopicPartition("any", 0)])
            await consumer.getmany(timeout_ms=1000)
            idle_stack.kafka.kill()
            await asyncio.sleep(0.3)
        await consumer.stop()
        await asyncio.sleep(0.1)
        return asyncio.all_tasks() - {asyncio.current_task()}

    administer(idle_stack, lambda admin: admin.create_topics([NewTopic("any", 1, 1)]))
    assert not asyncio.run(start_and_stop())


def test_a_newer_format_is_refused_untouched(idle_stack):
    with idle_stack.redis.client() as redis:
        redis.set("moorage:layout", layout := json.dumps({"format": 2}))
        halts(idle_stack.spawn("request"), "has format 2")
        assert redis.keys() == ["moorage:layout"] and redis.get("moorage:layout") == layout
    topics = administer(idle_stack, lambda admin: admin.list_topics())
    assert not [topic for topic in topics if topic.startswith("moorage")]


def test_a_wrong_password_halts_and_is_not_logged(idle_stack):
    url = f"redis://nobody:hunter2@{HOST}:{idle_stack.redis.port}/0"
    request = idle_stack.spawn("request", MOORAGE_REDIS=url)
    halts(request, "refused the user or password")
    assert "hunter2" not in request.output()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MOORAGE_REDIS", "redis://me:hunter2/x@cache:6379"),
        ("MOORAGE_REDIS", "redis://me:12#hunter2@cache"),
        ("MOORAGE_REDIS", "cache:6379"),
        ("MOORAGE_KAFKA", "me:hunter2@broker:9092"),
        ("MOORAGE_PARTITIONS", "0"),
    ],
)
def test_a_bad_setting_is_named_and_not_repeated(name, value):
    refused = moorage_service("request", "--check", **{name: value})
    assert refused.returncode == 2
    assert f"{name} must" in refused.stderr and "hunter2" not in refused.stderr
