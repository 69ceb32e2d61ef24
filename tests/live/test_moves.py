"""Plans and moves through Kafka, with the example executor."""

import asyncio
import json
import random
import sys
from contextlib import contextmanager
from pathlib import Path

from moorage.adapters.kafka_bus import KafkaBus
from moorage.adapters.settings import read_settings
from moorage.messaging import protocol
from moorage.messaging.envelopes import pack_commands
from moorage.model.wire import Command
from tests.live.client import Client, kinds, node, place
from tests.live.stored_state import assert_nothing_is_held

EXECUTOR = str(Path(__file__).parents[2] / "examples/executor.py")


def adopt(name, where, cpu=1):
    return {"type": "adopt", "id": name, "node": where, "resources": {"cpu": cpu}}


def seen(client, kind, **fields):
    return [event for event in client.events if ({"type": kind} | fields).items() <= event.items()]


def expect(client, kind, **fields):
    client.wait_for(lambda: seen(client, kind, **fields))
    return seen(client, kind, **fields)[0]


@contextmanager
def executor(stack, client, *options):
    command = [sys.executable, EXECUTOR, client.pool, *options]
    process = stack.run(f"executor-{client.pool}", command)
    try:
        yield
    finally:
        process.kill()


FRAGMENTED = [node("a"), node("b"), adopt("x", "a", 2), adopt("y", "b", 2)]


def test_a_drain_completes_although_the_executor_fails_some_moves(shared_stack):
    work = [adopt(f"w{i}", "old") for i in range(4)]
    with Client(shared_stack) as client, executor(shared_stack, client, "--fail-every", "3"):
        client.ask([node("old"), *(node(f"n{i}") for i in range(4)), *work])
        client.send([{"type": "drain", "node": "old"}])
        expect(client, "drained", node="old")
        assert_nothing_is_held(shared_stack, client)
    assert sorted(event["id"] for event in seen(client, "moved")) == ["w0", "w1", "w2", "w3"]
    failed = seen(client, "move_aborted")[0]
    assert seen(client, "moved", id=failed["id"])[0]["to"] != failed["to"]


def test_room_is_made(shared_stack):
    with Client(shared_stack) as client, executor(shared_stack, client):
        client.ask(FRAGMENTED)
        client.send([place("big", 4)])
        placed = expect(client, "placed", id="big")
        assert_nothing_is_held(shared_stack, client)
    (started,) = seen(client, "move_started")
    assert (started["cause"], started["from"]) == ("make_room", placed["node"])
    assert expect(client, "pending")["seq"] < started["seq"] < expect(client, "moved")["seq"]


def test_a_move_that_nobody_answers_stalls_and_can_still_be_settled(shared_stack):
    with Client(shared_stack) as client:
        client.ask([*FRAGMENTED, {"type": "configure", "move_timeout": 0.5}])
        client.send([{"type": "move", "id": "x", "to": "b"}])
        stalled = expect(client, "move_stalled", id="x")
        assert kinds(client.ask([{"type": "move_done", "move": stalled["move"]}])) == ["moved"]
        assert_nothing_is_held(shared_stack, client)


def test_a_dry_run_and_a_failover_check_are_answered(shared_stack):
    with Client(shared_stack) as client:
        client.ask([node("a"), node("b"), *(adopt(f"w{i}", "a") for i in range(4))])
        client.send([{"type": "rebalance", "dry_run": True}, {"type": "check_failover"}])
        assert expect(client, "planned")["count"] == 2
        assert expect(client, "failover_checked")["survives"]
        assert_nothing_is_held(shared_stack, client)
    assert not seen(client, "move_started")


def test_a_plan_of_many_megabytes_reaches_placement(shared_stack):
    async def send(pool, body):
        bus = KafkaBus(read_settings(shared_stack.environment), partitions=8)
        await bus.start()
        plan = Command("plan", pool, "1", body)
        await bus.send(protocol.COMMANDS, bus.partition_of(pool), [*pack_commands([plan])])
        await bus.close()

    with Client(shared_stack) as client:
        shared_stack["migration"].stop()
        client.ask([node("a"), {"type": "check_failover"}])
        padding = random.Random(1).randbytes(3 << 20).hex()
        answer = {"number": 1, "domains": 7, "failures": [], "padding": padding}
        asyncio.run(send(client.pool, json.dumps(answer)))
        try:
            assert expect(client, "failover_checked")["domains"] == 7
        finally:
            shared_stack["migration"].start()
