import orjson
import pytest

from moorage.model.plan_requests import ForFailover
from moorage.prediction.failover import check_failover
from moorage.request.intake import read_command
from moorage.web import views
from tests.support.harness import Harness, adopt, configure, node, place
from tests.support.pools import SEEDS, RandomPool, running
from tests.support.seeds import seeds
from tests.support.state import picture


def tried(harness, command):
    return views.try_place(harness.pool.placer.selector, read_command(orjson.dumps(command), ()))


def test_it_may_use_room_that_is_held_for_lower_priority():
    pool = node("a", cpu=4), adopt("old", "a", {"cpu": 2}), place("big", {"cpu": 4})
    harness = Harness(*pool, configure(at=1000))
    assert tried(harness, place("x"))["reason"] == "reserved"
    assert tried(harness, place("x", priority=1))["placements"] == [{"index": 0, "node": "a"}]


def test_it_shows_the_moves_and_evictions_that_would_be_made():
    pool = node("a", cpu=2), node("b", cpu=1), adopt("small", "a", evictable=True)
    by_moves = tried(Harness(*pool), place("x", {"cpu": 2}))
    assert by_moves["moves"] == [{"id": "small", "index": 0, "from": "a", "to": "b"}]
    by_force = tried(Harness(*pool, configure(make_room=False)), place("x", {"cpu": 2}, priority=1))
    assert by_force["evictions"] == [{"id": "small", "index": 0, "node": "a"}]
    assert by_moves["placements"] == by_force["placements"] == [{"index": 0, "node": "a"}]


def test_it_says_what_would_be_rejected():
    harness = Harness(node("a", cpu=1), place("x", once="key"))
    assert tried(harness, place("x", {"cpu": 2}))["rejected"] == "conflict"
    assert tried(harness, place("y", once="key"))["rejected"] == "conflict"
    assert tried(harness, place("x"))["rejected"] is None
    answer = tried(harness, place("y", wait=False))
    assert (answer["rejected"], answer["reason"]) == ("no_room", "capacity")


@pytest.mark.parametrize("seed", SEEDS)
def test_it_says_what_place_does(seed):
    pool = RandomPool(seed)
    for number in range(6):
        command = pool.workload.place(f"new{number}")
        answer = tried(pool.harness, command)
        events = pool.harness.send(command)
        real = {i: at for (name, i), at in running(pool.harness).items() if name == command["id"]}
        placed = {
            e["index"]: e["node"]
            for e in events
            if e["type"] == "placed" and e["id"] == command["id"]
        }
        assert {each["index"]: each["node"] for each in answer["placements"]} in (real, placed)
        assert bool(answer["rejected"]) == any(e.get("reason") == "no_room" for e in events)


@pytest.mark.parametrize("seed", seeds(2))
def test_predictions_change_neither_the_state_nor_later_events(seed):
    pool = RandomPool(seed, length=50, manual_moves=seed % 2 == 0)
    watched, undisturbed = (Harness(manual_moves=pool.manual_moves) for _ in range(2))
    for number, command in enumerate(pool.commands):
        assert watched.send(command) == undisturbed.send(command)
        if number % 10 == 0:
            placer = watched.pool.placer
            placer.state.drop_unused_specs()
            before = picture(placer.state)
            tried(watched, pool.workload.place("trial"))
            for request in list(placer.state.pending)[:2]:
                views.why(placer.selector, request.id)
            check_failover(placer.selector, ForFailover(scope="node"))
            assert picture(placer.state) == before
