import pytest

from moorage.model.rows import load_state
from tests.support.harness import Harness, adopt, configure, node, place, release
from tests.support.state import StoredHarness, picture


def beat(name, at, agent=None):
    return {"type": "heartbeat", "node": name, "agent": agent or f"of {name}", "at": at}


def kinds(events):
    return [event["type"] for event in events]


def pass_time(harness, until):
    return [text.split(b'"')[3].decode() for text in harness.pool.pass_time(until)]


@pytest.fixture
def pool():
    """With no check of `seq`, since timers fire between its commands."""
    harness = StoredHarness(node("a", cpu=2), node("b", cpu=2), beat("a", 0), beat("b", 0))

    def wait(until):
        events = pass_time(harness, until)
        harness._seqs["default"] += len(events)
        return events

    harness.wait = wait
    return harness


def test_a_silent_node_takes_no_new_work_and_keeps_what_it_has(pool):
    pool.send(adopt("old", "a"), beat("b", 10), beat("b", 20))
    assert pool.wait(31) == ["unreachable"]
    assert [e.get("node") for e in pool.send(place("new", count=3, min_count=1))] == [
        "b",
        "b",
        None,
    ]
    assert pool.state.member("old", 0).node.id == "a"
    assert kinds(pool.send(beat("a", 32))) == ["accepted", "reachable", "placed"]


def test_an_outage_of_the_broker_closes_no_node(pool):
    pool.send(beat("a", 10), beat("b", 12))
    assert pool.wait(600) == []
    pool.send(beat("a", 600), beat("b", 608), beat("a", 610), beat("a", 620), beat("b", 620))
    assert pool.wait(640) == []


def test_a_lone_agent_that_dies_is_noticed_once_the_pool_hears_anything():
    harness = Harness(node("a", cpu=2), beat("a", 0), configure() | {"at": 500})
    assert pass_time(harness, 531) == ["unreachable"]


def test_two_agents_that_claim_one_node_are_both_told(pool):
    assert kinds(pool.send(beat("a", 1, "rival"))) == ["rejected", "contested"]
    assert kinds(pool.send(beat("a", 2, "rival"))) == ["rejected"]


def test_a_failed_start_goes_elsewhere_after_a_growing_rest(pool):
    (placed,) = pool.send(place("x"))
    for now, rest in (0, 1), (1, 2), (3, 4):
        failed = {"type": "start_failed", "id": "x", "generation": placed["generation"]}
        events = pool.send(failed | {"detail": "no image", "at": now})
        assert (events[0]["detail"], events[1]["reason"]) == ("no image", "back_off")
        assert picture(load_state("default", pool.save())) == picture(pool.state)
        assert (pool.wait(now + rest - 0.1), pool.wait(now + rest)) == ([], ["placed"])
        member = pool.state.member("x", 0)
        assert member.node.id != placed["node"]
        assert pool.send(failed | {"detail": "again"})[0]["reason"] == "unknown"
        placed = {"node": member.node.id, "generation": member.generation}
    pool.send(release("x"))
    assert not pool.state.tables.back_offs


def test_an_exit_frees_the_room(pool):
    first, *_ = pool.send(place("x", {"cpu": 2}, count=2), place("y"))
    events = pool.send(
        {"type": "exited", "id": "x", "generation": first["generation"], "status": 3}
    )
    assert (kinds(events), events[0]["status"]) == (["exited", "placed"], 3)


@pytest.mark.parametrize(
    "word", [{"type": "stopped", "id": "low"}, {"type": "node_down", "node": "a"}]
)
def test_evicted_work_waits_until_it_is_known_to_have_stopped(pool, word):
    only_a = [{"kind": "label", "key": "node", "in": ["a"]}]
    pool.send(configure(make_room=False), adopt("low", "a", {"cpu": 2}, evictable=True))
    events = pool.send(place("high", {"cpu": 2}, priority=1, rules=only_a))
    assert (kinds(events)[1:3], events[-1]["reason"]) == (["evicted", "placed"], "stopping")
    assert ("low", "b") in [(e.get("id"), e.get("node")) for e in pool.send(word)]


def test_drift_is_reported_once_and_stops_nothing(pool):
    pool.send(adopt("gone", "a"), adopt("old", "a"), adopt("far", "b"))
    running = [{"id": "old", "generation": 99}, {"id": "far"}, {"id": "stray"}]
    report = {"type": "report", "node": "a", "running": running}
    found = {event["id"]: event["kind"] for event in pool.send(report)[1:]}
    assert found == {"gone": "missing", "old": "stale", "far": "elsewhere", "stray": "unbooked"}
    assert kinds(pool.send(report)) == ["accepted"] and len(pool.state.requests) == 3


def test_registering_undoes_nothing_that_an_operator_did(pool):
    pool.send(node("a", {"rack": "r1"}, cpu=1), {"type": "node_down", "node": "a"})
    pool.send(node("a", {"rack": "?", "model": "x"}, cpu=8, slots=1) | {"keep": True})
    fields = pool.state.nodes["a"].fields
    assert (fields["capacity"], fields["down"]) == ({"cpu": 1000, "slots": 1000}, True)
    assert fields["labels"] == {"rack": "r1", "model": "x"}
