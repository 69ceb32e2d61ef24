"""Members whose migrations fail hold up no others, and are not tried for ever."""

from collections import Counter

import pytest

from tests.support.harness import Harness, adopt, configure, node

DRAIN = {"type": "drain", "node": "a"}


def execute(pool, command, fails, rests=0):
    """Answer each move at once, and let so many two-minute rests pass. Returns all events."""
    events = pool.send(command)
    for event in events:
        if event["type"] == "move_started":
            answer = "move_failed" if fails(event) else "move_done"
            events += pool.send({"type": answer, "move": event["move"]})
    if rests:
        events += execute(pool, configure(at=pool.state.clock + 121), fails, rests - 1)
    return events


def is_bad(move):
    return move["id"].startswith("bad")


def tries(events):
    return Counter(event["id"] for event in events if event["type"] == "move_started")


def on(pool, node_id):
    return sorted(member.name for member in pool.state.nodes[node_id].members)


def pool_with(bad):
    return Harness(
        node("a", cpu=64),
        node("b", cpu=64),
        *(adopt(f"bad{i}", "a", {"cpu": 4}) for i in range(bad)),
        *(adopt(f"ok{i}", "a") for i in range(4)),
        manual_moves=True,
    )


def test_the_healthy_leave_at_once():
    pool = pool_with(bad=2)
    execute(pool, DRAIN, is_bad)
    assert on(pool, "a") == ["bad0", "bad1"]


@pytest.mark.parametrize("bad", [1, 2, 7])
def test_a_member_is_given_up_on_after_three_failures(bad):
    pool = pool_with(bad)
    events = execute(pool, DRAIN, is_bad, rests=12)
    assert on(pool, "b") == ["ok0", "ok1", "ok2", "ok3"]
    assert {tries(events)[f"bad{i}"] for i in range(bad)} == {3}
    last = [event for event in events if event["type"] == "drain_blocked"][-1]
    assert "bad0 has failed to move 3 times" in last["detail"]


@pytest.mark.parametrize(
    "command",
    [
        DRAIN,
        {"type": "cordon", "node": "a"},
        {"type": "move", "id": "bad0", "to": "b"},
        {"type": "update", "id": "bad0", "priority": 1},
    ],
)
def test_a_command_that_names_it_or_its_node_has_it_tried_again(command):
    pool = pool_with(bad=1)
    execute(pool, DRAIN, is_bad, rests=4)
    events = execute(pool, command, lambda move: False)
    assert "drained" in {event["type"] for event in events}
    assert not pool.state.tables.failed_moves


def test_a_destination_that_fails_many_is_avoided_by_all():
    pool = Harness(
        node("a", cpu=64), node("broken", cpu=640), node("c", cpu=64), configure(max_moving=4),
        *(adopt(f"vm{i}", "a") for i in range(20)), adopt("resident", "c", {"cpu": 30}),
        manual_moves=True,
    )  # fmt: skip
    events = execute(pool, DRAIN, lambda move: move["to"] == "broken")
    assert not on(pool, "a")
    assert tries(events).total() <= 20 + 8


def test_one_failure_is_no_proof_that_no_plan_exists():
    events = execute(pool_with(bad=1), DRAIN, is_bad)
    assert not [event for event in events if "No plan" in event.get("detail", "")]


def test_a_bystander_that_is_given_up_on_is_named():
    pool = Harness(
        node("a", cpu=4), node("b", cpu=4), node("c", cpu=1),
        adopt("ok", "a", {"cpu": 4}), adopt("bad", "b"), manual_moves=True,
    )  # fmt: skip
    events = execute(pool, DRAIN, is_bad, rests=4)
    last = [event for event in events if event["type"] == "drain_blocked"][-1]
    assert "would have to move bad on b" in last["detail"]
    execute(pool, {"type": "update", "id": "bad", "priority": 1}, lambda move: False)
    assert not on(pool, "a")


def test_an_agent_that_registers_again_forgives_nothing():
    pool = pool_with(bad=1)
    execute(pool, DRAIN, is_bad, rests=4)
    assert not tries(pool.send(node("a", cpu=64) | {"keep": True}))


def test_a_release_leaves_no_record():
    pool = pool_with(bad=1)
    execute(pool, DRAIN, is_bad)
    pool.send({"type": "release", "id": "bad0"})
    assert not pool.state.tables.failed_moves
