from moorage.web import views
from tests.support.harness import Harness, adopt, configure, node, place
from tests.support.state import picture


def expected(harness, request_id):
    return views.why(harness.pool.placer.selector, request_id)["expected_start"]


def test_it_is_when_each_request_really_starts():
    harness = Harness(node("a", cpu=4), adopt("old", "a", runs_for=1000))
    harness.send(place("big", {"cpu": 4}, runs_for=500), place("next", {"cpu": 4}, at=10))
    state = harness.pool.placer.state
    before = picture(state), state.clock
    said = {name: expected(harness, name) for name in ("big", "next")}
    assert (picture(state), state.clock) == before
    events = harness.send(configure(at=9000))
    assert said == {e["id"]: e["at"] for e in events if e["type"] == "placed"}
    assert said == {"big": 1000, "next": 1500}


def test_there_is_none_behind_work_with_no_end():
    work = adopt("open", "a"), adopt("timed", "a", runs_for=10)
    assert expected(Harness(node("a", cpu=2), *work, place("big", {"cpu": 2})), "big") is None
