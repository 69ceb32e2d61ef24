"""A worker keeps its place while it waits, and gives it up when it is stuck.

MOORAGE_TEST_OUTAGE=SECONDS runs the first test with Kafka's real timeouts. Give it over 300.
"""

import asyncio
import os
import signal
import sys
import time
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import httpx
import psutil
import pytest

from moorage.adapters.faust_agent import INBOX_BYTES, Inbox
from moorage.adapters.watchdog import HALT
from moorage.adapters.worker import Worker
from tests.live.client import Client, kinds, node, place
from tests.live.test_moves import expect
from tests.live.test_process import administer, halts, ready
from tests.live.test_scale import pool_on
from tests.stack import SERVICES, wait_until
from tests.stack.process import HOST, reserve_port
from tests.stack.services import MOORAGE

OUTAGE_SECONDS = float(os.environ.get("MOORAGE_TEST_OUTAGE", 0))
HURRIED = [sys.executable, str(Path(__file__).with_name("hurried.py"))]


def spawn(stack, service, command=HURRIED, **environment):
    """Return the process, and a function that gives the status of one of its paths."""
    port = reserve_port()
    command = [*command, "service", service]
    process = stack.run(service, command, MOORAGE_METRICS=str(port), **environment)
    for name in SERVICES if service == "all" else [service]:
        ready(process, name)
    url, options = f"http://{HOST}:{port}", {"trust_env": False, "timeout": 60}
    return process, lambda path: httpx.get(url + path, **options).status_code


def members(stack):
    async def describe(admin):
        answers = [await admin.describe_consumer_groups([f"moorage-{each}"]) for each in SERVICES]
        groups = [answer.to_object()["groups"][0] for (answer,) in answers]
        return {member["member_id"] for group in groups for member in group["members"]}

    return administer(stack, describe)


def test_workers_and_spares_outwait_a_solve_and_redis_in_their_groups(idle_stack):
    stack = idle_stack
    stack.environment["MOORAGE_PARTITIONS"] = "1"
    command = [MOORAGE] if OUTAGE_SECONDS else HURRIED
    both = [spawn(stack, "all", command) for _ in range(2)]
    with Client(stack) as client:
        client.ask([node("a")])
        before = members(stack)
        assert len(before) == 2 * len(SERVICES)
        times = [[1 + task * 37 % 101, 1 + task * 53 % 103] for task in range(2000)]
        batch = {"type": "schedule", "id": "s", "etc": times, "solver": "struggle", "seconds": 5}
        client.send([node("b"), batch])
        expect(client, "scheduled")
        assert members(stack) == before, "a long solve costs no worker its place"
        stack.redis.stop()
        client.send([place("meanwhile")])
        time.sleep(OUTAGE_SECONDS or 6)
        for _, status in both:
            wait_until(lambda status=status: status("/readyz") == 503, "unreadiness")
            assert status("/healthz") == 200
        stack.redis.start()
        assert members(stack) == before
        expect(client, "placed", id="meanwhile")
        for _, status in both:
            wait_until(lambda status=status: status("/readyz") == 200, "readiness")
        assert both[0][0].stop() == 0
        assert kinds(client.ask([place("later")])) == ["placed"]

    stack.kafka.kill()
    assert both[1][0].stop() == 0, "it stops without its broker too"


def test_a_stuck_worker_says_so_and_then_leaves_its_partitions_to_another(idle_stack):
    stack = idle_stack
    stack.environment["MOORAGE_PARTITIONS"] = "1"
    stack.spawn("request")
    seen = stack.folder / "ill-health-was-seen"
    placement, placing = spawn(stack, "placement", HALT_ONCE=str(seen))
    validation, validating = spawn(stack, "validation", HALT_ONCE=str(seen))
    with Client(stack) as client:
        client.ask([node("a")])
        wait_until(lambda: placing("/readyz") == validating("/healthz") == 200, "health")
        placement.send_signal(signal.SIGUSR1)
        validation.send_signal(signal.SIGUSR2)
        client.send([place("x")])
        wait_until(lambda: placing("/readyz") == 503, "unreadiness")
        wait_until(lambda: validating("/healthz") == 503, "ill health")
        wait_until(lambda: placing("/healthz") == 503, "ill health")
        seen.touch()
        halts(placement, "Partition 0 of the placement service stood still")
        halts(validation, "The process stood still")
        stack.spawn("placement")
        stack.spawn("validation")
        expect(client, "placed", id="x")


def test_a_stuck_partition_holds_up_no_other_and_fills_no_memory(idle_stack):
    stack, junk = idle_stack, [os.urandom(900_000)] * 20
    stack.environment["MOORAGE_PARTITIONS"] = "2"
    stack.spawn("request")
    stack.spawn("placement")
    validation, status = spawn(stack, "validation")
    with (
        Client(stack, pool_on(0, "stuck")) as stuck,
        Client(stack, pool_on(1, "well")) as well,
        stack.redis.client() as redis,
    ):
        outbox = "moorage:v1:{0}:outbox"
        stuck.ask([node("a")])
        redis.set(outbox, "no stream")
        stuck.send([place("x")])
        wait_until(lambda: status("/readyz") == 503, "unreadiness")

        before = psutil.Process(validation.pid).memory_info().rss
        for turn in range(8):
            stuck.send_raw(junk, "moorage.proposals", 0)
            assert kinds(well.ask([node(f"n{turn}")])) == ["accepted"]
        assert psutil.Process(validation.pid).memory_info().rss < before + 4 * INBOX_BYTES
        assert (status("/readyz"), status("/healthz")) == (503, 200)

        redis.delete(outbox)
        assert kinds(stuck.ask([place("y")]))[-1] == "placed"
        wait_until(lambda: status("/readyz") == 200, "readiness")


@pytest.mark.parametrize(
    ("service", "job", "is_member", "seconds", "fault"),
    [
        ("placement", "waits", True, 3000, None),
        ("placement", "hangs", True, 700, "Partition 0 of the placement service stood still"),
        ("batch", "hangs", True, 700, None),
        ("batch", "hangs", True, 3000, "Partition 0 of the batch service stood still"),
        ("placement", "waits", False, 130, "The placement service has been out of its group"),
    ],
)
def test_what_halts_a_worker(service, job, is_member, seconds, fault):
    async def wait_for_another_service():
        for _ in count():
            await asyncio.sleep(0)

    async def watch():
        async with asyncio.TaskGroup() as tasks:
            worker = Worker(service, tasks, lambda: None)
            worker.assign({0: wait_for_another_service if job == "waits" else asyncio.Event().wait})
            for _ in range(seconds // 2):
                await asyncio.sleep(0)
                worker.note_look(2, is_member)
            verdict = worker.is_ready(), worker.fault(HALT)
            await worker.revoke()
            return verdict

    is_ready, why = asyncio.run(watch())
    assert is_ready is (fault is None)
    assert why.startswith(fault) if fault else why is None


def test_a_full_inbox_is_fetched_for_again_once_it_is_half_empty():
    async def fill_and_drain():
        consumer = Mock()
        inbox = Inbox(consumer, "partition")
        for offset in range(4):
            consumer.on_buffer_full.assert_not_called()
            inbox.put(Mock(offset=offset, value=bytes(INBOX_BYTES // 4)))
        consumer.on_buffer_full.assert_called_once_with("partition")
        for offset in range(3):
            consumer.on_buffer_drop.assert_not_called()
            assert (await inbox.take(0)).offset == offset
        consumer.on_buffer_drop.assert_called_once_with("partition")

    asyncio.run(fill_and_drain())
