"""What the client must do at any address. Each takes a `BlockingClient` on a fresh pool."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from moorage.client import NotPlaced, StillWaiting
from moorage_schemas.commands import Node
from moorage_schemas.events import Accepted, Placed, Rejected


def node(name, cpu=4):
    return {"type": "node", "id": name, "capacity": {"cpu": cpu}}


def answers_come_typed_and_in_order(client):
    answers = client.send_many(
        [
            Node(type="node", id="a", capacity={"cpu": 4, "memory": "1Gi"}),
            {"type": "place", "id": "w", "resources": {"cpu": "250m"}, "ref": "same"},
            {"type": "plaec", "ref": "same"},
            {"type": "cordon", "node": "a", "ref": 7},
            {"type": "node", "id": "b", "labels": {"big": "x" * 1_100_000}},
            {"type": "release", "id": "nobody", "ref": "same"},
        ]
    )
    assert [*map(type, answers)] == [Accepted, Placed, *[Rejected] * 4]
    assert [answer.seq for answer in answers] == [1, 2, 3, 4, 5, 6]
    assert answers[1].resources == {"cpu": 0.25}
    many = [{"type": "cordon", "node": "a"} | ({} if n % 999 else {"ref": 7}) for n in range(9500)]
    answers = client.send_many(many)
    assert [answer.seq for answer in answers] == [*range(7, 9507)]
    assert [isinstance(answer, Rejected) for answer in answers] == ["ref" in each for each in many]


def a_placement_is_awaited_and_can_be_asked_for_again(client):
    client.send(node("a"))
    asked = {"count": 2, "min_count": 1, "meta": {"note": "a\u2028b"}}
    for timeout in 1.5, 30:  # a busy machine may not bring the events in the first
        with pytest.raises(StillWaiting) as waiting:
            client.place("w", {"cpu": 3}, timeout=timeout, **asked)
        if waiting.value.event:
            break
    assert [each.node for each in waiting.value.placed] == ["a"]
    assert waiting.value.event.count == 1
    with ThreadPoolExecutor() as threads:
        placing = threads.submit(client.place, "w", {"cpu": 3}, **asked)
        client.send(node("b"))
        placed = placing.result()
    again = client.place("w", {"cpu": 3}, **asked)
    for members in (placed, again):
        assert [(each.index, each.node) for each in members] == [(0, "a"), (1, "b")]
        assert members[1].meta == asked["meta"]
    client.send({"type": "release", "id": "w", "index": 1})
    with pytest.raises(NotPlaced, match="released") as ended:
        client.place("w", {"cpu": 3}, **asked)
    assert [each.index for each in ended.value.placed] == [0]


def a_placement_follows_stops_starts_and_scales(client):
    def kinds(*commands):
        return [answer.type for answer in client.send_many({"id": "w"} | each for each in commands)]

    client.send(node("a"))
    client.place("w", {"cpu": 1}, count=3)
    assert kinds({"type": "stop"}, {"type": "stop"}) == ["released", "accepted"]
    with pytest.raises(NotPlaced, match="is stopped"):
        client.place("w", {"cpu": 1}, count=3)
    assert kinds({"type": "start"}, {"type": "scale", "count": 2}) == ["accepted", "accepted"]
    assert [each.index for each in client.place("w", {"cpu": 1}, count=3)] == [0, 1]


def a_rejection_is_raised(client):
    client.send(node("a"))
    with pytest.raises(NotPlaced) as refusal:
        client.place("w", {"cpu": 3}, count=2, min_count=1, wait=False)
    assert (refusal.value.event.reason, len(refusal.value.placed)) == ("no_room", 1)
    with pytest.raises(NotPlaced, match="invalid"):
        client.place("x", {"cpu": -1})


def events_resume_from_any_seq(client):
    client.send_many(node(f"n{number}") for number in range(1200))
    for after in (0, 1195):
        seen = [event.seq for event in islice(client.events(after), 1200 - after)]
        assert seen == list(range(after + 1, 1201))


SCENARIOS = [
    answers_come_typed_and_in_order,
    a_placement_is_awaited_and_can_be_asked_for_again,
    a_placement_follows_stops_starts_and_scales,
    a_rejection_is_raised,
    events_resume_from_any_seq,
]
