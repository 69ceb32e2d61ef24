"""Whatever dies, every command is answered once and nothing is booked twice."""

import json
import signal
from collections import Counter

from tests.live.client import Client, kinds, node, place
from tests.stack import SERVICES

NODES, CPUS, WAVE = 400, 100, 4000


def test_killing_each_service_and_server_under_load(shared_stack):
    victims = [*(shared_stack[name] for name in SERVICES), shared_stack.redis, shared_stack.kafka]
    requests = [place(f"w{i}", ref=f"w{i}") for i in range(WAVE * len(victims))]
    with Client(shared_stack) as client:
        client.ask([node(f"n{i}", CPUS) for i in range(NODES)])
        start = len(client.events)
        for turn, victim in enumerate(victims):
            wave = requests[turn * WAVE : (turn + 1) * WAVE]
            client.send(wave[: WAVE // 8])
            client.wait_for(lambda turn=turn: len(client.events) > start + turn * WAVE)
            client.send(wave[WAVE // 8 : WAVE // 2])
            victim.restart()
            client.send(wave[WAVE // 2 :])
        client.ask([])
    answers = client.events[start:-1]
    assert [event["ref"] for event in answers] == [request["ref"] for request in requests]
    assert set(kinds(answers)) == {"placed"}
    assert max(Counter(event["node"] for event in answers).values()) <= CPUS
    with shared_stack.redis.client() as redis:
        (key,) = redis.keys(f"moorage:v1:*:table:allocations:{client.pool}")
        stored = {name: json.loads(row)["node"] for name, row in redis.hgetall(key).items()}
    assert stored == {f"{event['id']}/0": event["node"] for event in answers}


def test_services_stop_cleanly_and_go_on_from_redis(shared_stack):
    alone = {"tags": ["db"], "rules": [{"kind": "anti_affinity", "tag": "db"}]}
    with Client(shared_stack) as client:
        before = client.ask([node("a"), place("first", **alone), place("second", **alone)])
        assert kinds(before) == ["accepted", "placed", "pending"]
        for name in SERVICES:
            shared_stack[name].terminate()
        for name in SERVICES:
            assert shared_stack[name].wait(10) == 0
            assert json.loads(shared_stack[name].output().splitlines()[-1])["message"] == "Stopped."
            shared_stack[name].start()
        after = client.ask([place("first", 2), {"type": "release", "id": "first"}])
    assert [(event["type"], event["id"]) for event in after] == [
        ("rejected", "first"),
        ("released", "first"),
        ("placed", "second"),
    ]


def test_frozen_workers_that_wake_after_their_successors_repeat_nothing(shared_stack):
    requests = [place(f"w{i}", ref=f"w{i}") for i in range(2 * WAVE)]
    with Client(shared_stack) as client:
        start = len(client.ask([node(f"n{i}", CPUS) for i in range(NODES)])) + 1
        client.send(requests[:WAVE])
        for name in SERVICES:
            shared_stack[name].send_signal(signal.SIGSTOP)
        successors = [shared_stack.spawn(name) for name in SERVICES]
        client.ask([])
        for name in SERVICES:
            shared_stack[name].send_signal(signal.SIGCONT)
        client.ask(requests[WAVE:])
        assert [successor.stop() for successor in successors] == [0] * len(SERVICES)
        assert kinds(client.ask([place("last", ref="last")])) == ["placed"]
    placed = [event["ref"] for event in client.events[start:] if event["type"] != "accepted"]
    assert placed == [*(request["ref"] for request in requests), "last"]
