"""From the requests topic to the events topic, through each service's own process."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from aiokafka.admin import NewPartitions

from tests.estates.test_importing_again import export, vm
from tests.live.client import Client, kinds, node, place
from tests.live.test_process import administer
from tests.stack.services import MOORAGE

EXAMPLES = Path(__file__).parents[2] / "examples"


def workload(seed, enforce):
    chance = random.Random(seed)
    # Live, a plan arrives whenever its search ends, so moves would change the order.
    commands = [{"type": "configure", "enforce": enforce, "make_room": False}]
    commands += [node(f"n{i}", 8, labels={"rack": f"r{i % 3}"}) for i in range(9)]
    for i in range(300):
        roll = chance.random()
        if roll < 0.3:
            commands.append(
                {"type": "release", "id": f"w{chance.randrange(max(0, i - 30), i + 1)}"}
            )
        elif roll < 0.36:
            kind = chance.choice(["cordon", "uncordon", "uncordon"])
            commands.append({"type": kind, "node": f"n{chance.randrange(9)}"})
        else:
            shun = {"kind": "anti_affinity", "tag": chance.choice("abcdefgh")}
            commands.append(
                place(
                    f"w{i}",
                    chance.choice([0.25, 0.5, 1, 2]),
                    count=chance.choice([1, 1, 1, 3]),
                    tags=[chance.choice("abcdefgh")],
                    rules=[shun] if chance.random() < 0.2 else [],
                    meta={"note": "é\n"},
                )
            )
    return [command | {"ref": str(i)} for i, command in enumerate(commands)]


def without_origin_or_time(event):
    return {k: v for k, v in event.items() if k not in ("line", "partition", "offset", "at")}


@pytest.mark.parametrize("enforce", ["placement", "validator"])
def test_kafka_gives_the_same_events_as_moorage_run(shared_stack, enforce):
    commands = workload(7, enforce)
    with Client(shared_stack) as client:
        live = client.ask(commands)
    lines = "".join(json.dumps(command | {"pool": client.pool}) + "\n" for command in commands)
    run = subprocess.run(
        [MOORAGE, "run", "-"], input=lines, capture_output=True, text=True, check=True
    )
    embedded = [json.loads(line) for line in run.stdout.splitlines()]
    assert list(map(without_origin_or_time, live)) == list(map(without_origin_or_time, embedded))
    assert {"placed", "pending", "released"} <= set(kinds(live))
    assert ("retried" in kinds(live)) == (enforce == "validator")


def test_bad_records_are_rejected_with_their_place_and_stop_nothing(shared_stack):
    bad = [b"{", b"\xff\xfe", b"", None, b"[" * 100_000, b'"' + b"x" * 1_000_000 + b'"']
    with Client(shared_stack) as client:
        client.send_raw(bad)
        events = client.ask([node("a"), place("web", colour="red"), place("web")])
    assert kinds(events) == ["rejected"] * len(bad) + ["accepted", "rejected", "placed"]
    refused = events[: len(bad)]
    assert {event["reason"] for event in refused} == {"invalid"}
    assert [event["offset"] - refused[0]["offset"] for event in refused] == list(range(len(bad)))


@pytest.mark.parametrize("topic", ["moorage.commands", "moorage.proposals"])
def test_a_stray_record_on_an_internal_topic_stops_nothing(shared_stack, topic):
    with Client(shared_stack) as client:
        client.send_raw([b"hello", None], topic=topic)
        assert kinds(client.ask([node("a"), place("web")])) == ["accepted", "placed"]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_producer_may_compress(shared_stack, codec):
    with Client(shared_stack, compression_type=codec) as client:
        assert kinds(client.ask([node("a")] * 50)) == ["accepted"] * 50


def test_a_pool_may_span_partitions_of_the_requests_topic(shared_stack):
    more = {"moorage.requests": NewPartitions(4)}
    administer(shared_stack, lambda admin: admin.create_partitions(more))
    with Client(shared_stack) as client:
        client.ask([node("a", 100)] * 50, partition=0)
        for partition in range(1, 4):
            assert kinds(client.ask([place(f"w{partition}")], partition=partition)) == ["placed"]


def test_the_largest_gang_commits_whole_and_is_released_whole(shared_stack):
    with Client(shared_stack) as client, shared_stack.redis.client() as redis:
        client.ask([node(f"n{i}", 1000) for i in range(100)])
        placed = client.ask([place("gang", count=100_000)])
        assert set(kinds(placed)) == {"placed"}
        assert sorted(event["index"] for event in placed) == list(range(100_000))
        (allocations,) = redis.keys(f"moorage:v1:*:table:allocations:{client.pool}")
        assert redis.hlen(allocations) == 100_000
        assert kinds(client.ask([{"type": "release", "id": "gang"}])) == ["released"] * 100_000
        assert not redis.exists(allocations)


def test_large_records_pass_side_by_side(shared_stack):
    labels = {f"label-{i}": '"' * 450 for i in range(500)}
    with Client(shared_stack) as client:
        assert (
            kinds(client.ask([node(f"n{i}", labels=labels) for i in range(6)])) == ["accepted"] * 6
        )


@pytest.mark.parametrize("pool", ["a:b", "{7}", "head", "ünï côde"])
def test_a_pool_may_have_any_name(shared_stack, pool):
    with Client(shared_stack, pool) as client:
        assert kinds(client.ask([node("a"), place("web")])) == ["accepted", "placed"]


def test_the_example_producer_and_consumer(shared_stack):
    def run(script, *arguments):
        command = [sys.executable, EXAMPLES / script, *arguments]
        environment = shared_stack.environment
        return subprocess.check_output(command, env=environment, text=True, timeout=60)

    run("producer.py")
    events = [json.loads(line) for line in run("consumer.py", "example", "5").splitlines()]
    assert kinds(events) == ["accepted", "accepted", "placed", "placed", "pending"]
    assert {events[2]["node"], events[3]["node"]} == {"host-1", "host-2"}


def test_an_import_holds_new_work_until_its_prune_or_its_silence(stack):
    with Client(stack) as client:
        sent = export("ab", vm("x", "a", 4), vm("y", "b", 3))
        check = {"type": "check_failover"}
        events = client.ask([*sent[:2], place("small"), place("large", 3), check, *sent[2:]])
        assert "violation" not in kinds(events)
        client.wait_for(lambda: client.events[-1]["type"] == "failover_checked")
        assert client.events[-1]["domains"] == 2
        assert [(e["id"], e["node"]) for e in events if e["type"] == "placed"][-1] == ("small", "b")

        assert kinds(client.ask([export("c")[0]])) == ["accepted"]
        client.wait_for(lambda: client.events[-1]["type"] == "placed")
        assert (client.events[-1]["id"], client.events[-1]["node"]) == ("large", "c")
