"""HTTP and the client, on Kafka and Redis."""

import asyncio
import json
from contextlib import aclosing
from itertools import islice

import httpx
import pytest
from aiokafka import AIOKafkaProducer

from moorage.adapters.settings import read_settings
from moorage.client import BlockingClient, EventsGone, Unreachable
from moorage.client.owner import OwnerToken
from moorage.model.principals import OWNER
from moorage.web import replicas, views
from moorage.web.stack import open_stack
from tests.client.scenarios import SCENARIOS, node
from tests.stack.services import EVENTS


@pytest.fixture(scope="module")
def url(shared_stack):
    return shared_stack.start_web()


@pytest.fixture(params=["http", "kafka"])
def address(request, url, shared_stack):
    return url if request.param == "http" else f"kafka://{shared_stack.kafka.address}"


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_client(address, scenario):
    with BlockingClient(address, pool=address[:4] + scenario.__name__) as client:
        scenario(client)


def test_late_repeats_are_dropped(address, shared_stack):
    async def repeat(event):
        async with AIOKafkaProducer(bootstrap_servers=shared_stack.kafka.address) as producer:
            await producer.send_and_wait(EVENTS, event.model_dump_json().encode(), pool.encode())

    pool = f"repeats-{address[:4]}"
    with BlockingClient(address, pool=pool) as client:
        asyncio.run(repeat(client.send_many(map(node, "abc"))[1]))
        client.send(node("d"))
        assert [event.seq for event in islice(client.events(1), 3)] == [2, 3, 4]


def test_commands_without_a_ref_get_their_own_answers(url):
    commands = [node("a"), {}, 5, {"type": "place", "id": "w", "resources": {"cpu": 1}}]
    answers = httpx.post(
        f"{url}/v1/commands?pool=bare", json=commands, trust_env=False, auth=OwnerToken()
    ).json()
    assert [each["type"] for each in answers] == ["accepted", "rejected", "rejected", "placed"]
    assert not any("ref" in each for each in answers)


def test_a_long_array_keeps_its_order_and_its_answers(url):
    """It goes to Kafka in parts. Each `place` fits only after the `release` before it."""
    commands = [node("a", cpu=1)]
    for n in range(1100):
        place = {"type": "place", "id": f"w{n}", "resources": {"cpu": 1}, "ref": "same"}
        commands += [place, {"type": "place"}, {"type": "release", "id": f"w{n}"}]
    answers = httpx.post(
        f"{url}/v1/commands?pool=long",
        json=commands,
        trust_env=False,
        auth=OwnerToken(),
        timeout=60,
    ).json()
    assert [each["type"] for each in answers[1:]] == ["placed", "rejected", "released"] * 1100
    assert [each["id"] for each in answers[1::3]] == [f"w{n}" for n in range(1100)]


def test_a_seq_that_the_pool_never_reached_is_gone(url):
    with BlockingClient(url, pool="young") as client, pytest.raises(EventsGone):
        next(client.events(99))


def test_views_follow_each_answer_from_one_load_and_match_redis(shared_stack, caplog, monkeypatch):
    monkeypatch.setattr(replicas, "FOLLOW_SECONDS", 60)  # or a stall would cost a second load
    settings = read_settings(shared_stack.environment)
    commands = [node("a"), node("b")]
    commands += [{"type": "place", "id": f"w{n}", "resources": {"cpu": 3}} for n in range(3)]
    commands += [node("c"), {"type": "release", "id": "w0"}, node("d")]
    commands += [{"type": "move", "id": "w1", "to": "d"}, {"type": "move_done", "move": 1}]

    def read(selector):
        snapshot = views.snapshot(selector)
        snapshot["allocations"].sort(key=lambda each: each["id"])
        return snapshot, views.status(selector), views.tenants(selector)

    async def use():
        async with open_stack(settings) as web, aclosing(web.events("views", None)) as stream:
            assert await anext(stream) == []
            for command in commands:
                [answer] = await web.submit(
                    [json.dumps(command | {"pool": "views"}).encode()], OWNER
                )
                followed = await web.view("views", read)
                assert followed[0]["seq"] >= json.loads(answer)["seq"]
            assert json.loads(answer)["type"] == "moved"
            assert json.loads((await anext(stream))[0])["seq"] == 1
            assert caplog.text.count("Loading pool") == 1
            assert "views" in await web.pools()
        async with open_stack(settings) as fresh:
            assert await fresh.view("views", read) == followed

    caplog.set_level("DEBUG", "moorage.web.replicas")
    asyncio.run(use())


def test_it_says_when_redis_is_down_and_recovers(url, shared_stack):
    with BlockingClient(url, pool="outage") as client:
        client.send(node("a"))
        shared_stack.redis.stop()
        try:
            with pytest.raises(Unreachable, match="Redis at"):
                client.read("status")
        finally:
            shared_stack.redis.start()
        client.send(node("b"))
        assert client.read("status")["nodes"] == 2
