"""A `rebalance` or a `drain` with the `moves` of its dry run makes those moves, or none."""

import pytest

from tests.support.harness import Harness, adopt, node, release

KINDS = [{"type": "rebalance"}, {"type": "drain", "node": "a"}]


def lopsided():
    work = (adopt(f"w{n}", "a", {"cpu": 2}) for n in range(4))
    return Harness(node("a", cpu=8), node("b", cpu=8), *work)


def moved(events):
    fields = "id", "index", "from", "to"
    return [{name: each[name] for name in fields} for each in events if each["type"] == "moved"]


@pytest.mark.parametrize("command", KINDS)
def test_the_moves_are_made_although_a_search_would_now_find_others(command):
    harness = lopsided()
    moves = harness.send(command | {"dry_run": True})[-1]["moves"]
    harness.send(node("c", cpu=64))
    assert moved(harness.send(command | {"moves": moves})) == moves != []


@pytest.mark.parametrize("command", KINDS)
@pytest.mark.parametrize("change", ["released", "moved", "filled", "closed"])
def test_an_old_plan_changes_nothing(command, change):
    harness = lopsided()
    moves = harness.send(command | {"dry_run": True})[-1]["moves"]
    changes = {
        "released": release(moves[-1]["id"]),
        "moved": {"type": "move", "id": moves[-1]["id"], "to": "b"},
        "filled": adopt("big", "b", {"cpu": 6}),
        "closed": {"type": "cordon", "node": "b"},
    }
    harness.send(changes[change])
    (answer,) = harness.send(command | {"moves": moves})
    assert (answer["type"], answer["reason"]) == ("rejected", "conflict")
    assert "out of date" in answer["detail"]
    assert harness.state.nodes["a"].open
    assert not harness.state.tables.plans


def test_a_drain_goes_on_to_what_its_moves_leave():
    events = lopsided().send(KINDS[1] | {"moves": [{"id": "w2", "from": "a", "to": "b"}]})
    assert (moved(events)[0]["id"], len(moved(events))) == ("w2", 4)
    assert events[-1]["type"] == "drained"


def test_a_dry_run_takes_no_moves():
    moves = [{"id": "w0", "from": "a", "to": "b"}]
    (answer,) = lopsided().send({"type": "rebalance", "dry_run": True, "moves": moves})
    assert answer["reason"] == "invalid"
