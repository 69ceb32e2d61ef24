"""Room is held for a pinned member only while that could bring it back."""

import pytest

from moorage.scheduling.reservations import MOST_HOLDERS
from tests.support.harness import Harness, adopt, configure, node, place, rule

PINNED = {"movable": False}
EVICTABLE = {"movable": False, "evictable": True}
NEEDS_CACHE = {"rules": [rule("affinity", "cache")], "movable": False}
GPU = {"devices": [{"id": "g", "kind": "gpu", "capacity": {"gpu": 1}}]}
DOWN = {"type": "node_down", "node": "a"}


def back(**fields):
    return {"type": "node", "id": "a", **fields}, {"type": "uncordon", "node": "a"}


def release(request_id):
    return {"type": "release", "id": request_id}


def runs(harness, request_id):
    return not harness.state.requests[request_id].unplaced()


HOPELESS = {
    "its partner is gone": [
        *(node("a", cpu=4), place("cache", tags=["cache"]), place("db", {"cpu": 3}, **NEEDS_CACHE)),
        *(DOWN, release("cache"), *back()),
    ],
    "its device is gone": [
        node("a", cpu=4) | GPU,
        place("db", {"cpu": 4}, devices=[{"kind": "gpu", "resources": {"gpu": 1}}]),
        *(DOWN, *back(devices=[])),
    ],
    "its node has shrunk": [
        *(node("a", cpu=8), place("db", {"cpu": 4}, count=2, **PINNED)),
        *(DOWN, *back(capacity={"cpu": 6})),
    ],
    "its quota is taken": [
        *(node("a", cpu=4), {"type": "tenant", "id": "red", "quota": {"cpu": 4}}),
        place("db", {"cpu": 4}, tenant="red", **EVICTABLE),
        place("vip", {"cpu": 3}, priority=5, **PINNED),
        *(node("b", cpu=2), place("other", {"cpu": 2}, tenant="red"), release("vip")),
    ],
}


@pytest.mark.parametrize("why", HOPELESS)
def test_nothing_is_held_for_one_that_could_not_start_anyway(why):
    harness = Harness(*HOPELESS[why], place("web", {"cpu": 2}))
    assert runs(harness, "web") and not runs(harness, "db")


def test_one_that_needs_another_starts_after_it_whatever_their_priorities():
    work = place("cache", tags=["cache"], **PINNED), place("app", priority=1, **NEEDS_CACHE)
    assert runs(Harness(node("a", cpu=4), *work, DOWN, *back()), "app")


def test_its_evictor_is_moved_once_there_is_room_elsewhere():
    work = place("db", {"cpu": 4}, **EVICTABLE), place("vip", priority=5)
    assert runs(Harness(node("a", cpu=4), *work, node("b", cpu=2)), "db")


def test_higher_priority_may_grow_into_its_room_and_the_rest_stays_held():
    work = place("db", {"cpu": 8}, **EVICTABLE), place("vip", {"cpu": 2}, priority=5, **PINNED)
    harness = Harness(node("a", cpu=8), *work)
    events = harness.send({"type": "resize", "id": "vip", "resources": {"cpu": 3}}, place("low"))
    assert [event["type"] for event in events] == ["resized", "pending"]


def test_a_higher_holder_joins_a_lower_one_on_its_node():
    work = place("low", **EVICTABLE), place("mid", {"cpu": 3}, priority=2, **EVICTABLE)
    harness = Harness(node("a", cpu=4), *work, place("x", priority=1))
    events = harness.send(place("vip", {"cpu": 3}, priority=5))
    assert "rejected" not in [event["type"] for event in events] and runs(harness, "vip")


def test_many_pinned_holders_do_not_turn_patience_off():
    harness = Harness()
    for number in range(MOST_HOLDERS):
        harness.send(node(f"n{number}", cpu=2), adopt(f"v{number}", f"n{number}", **EVICTABLE))
        harness.send(place(f"vip{number}", {"cpu": 2}, priority=5, **PINNED))
    harness.send(node("z", cpu=4), *(adopt(name, "z", {"cpu": 2}, **PINNED) for name in "ab"))
    harness.send(place("big", {"cpu": 4}), configure(at=1000))
    assert len(harness.state.tables.reservations) == MOST_HOLDERS + 1
