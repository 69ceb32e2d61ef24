"""What a pool does by itself once it mirrors another system's cluster."""

import pytest

from tests.support.harness import Harness, adopt, configure, node, place

WATCHED = {"cluster": "proxmox/lab"}
ACTED_ON = WATCHED | {"acts": True}


def pool(connector=None, **fields):
    commands = [node("a", cpu=8), node("b", cpu=8), adopt("x", "a", {"cpu": 3}, **fields)]
    commands.append(adopt("y", "a", {"cpu": 3}, **fields))
    return Harness(*commands, configure(connector=connector), manual_moves=True)


def types(events):
    return [event["type"] for event in events]


def test_work_that_cannot_migrate_is_in_no_plan_but_restarts_elsewhere():
    harness = pool(cannot_migrate="it is a container")

    assert "move_started" not in types(harness.send({"type": "rebalance"}))
    assert harness.send({"type": "check_failover"})[-1]["survives"]
    blocked = harness.send({"type": "drain", "node": "a"})[-1]
    assert "x cannot migrate: it is a container" in blocked["detail"]
    assert types(harness.send({"type": "node_down", "node": "a"})).count("placed") == 2


def test_a_watched_pool_is_paused_until_its_connector_acts_or_leaves():
    harness = pool(WATCHED)

    assert harness.send(configure(paused=False))[0]["reason"] == "refused"
    assert "move_started" not in types(harness.send(configure(auto_balance=True) | {"at": 100}))
    assert "move_started" not in types(harness.send(configure() | {"at": 500}))
    events = harness.send(configure(connector=ACTED_ON), configure() | {"at": 700})
    assert "move_started" in types(events)

    harness.send(configure(connector=WATCHED), configure(connector={"cluster": ""}))
    assert (harness.state.settings.paused, harness.state.settings.connector) == (False, None)


def test_no_move_is_taken_for_a_connector_that_has_fallen_silent():
    harness, move = pool(ACTED_ON), {"type": "move", "id": "x", "to": "b", "at": 600}
    assert "has not read it for 10 minutes" in harness.send(move)[0]["detail"]
    assert types(harness.send(configure(connector=ACTED_ON), move))[-1] == "move_started"


def test_a_pause_outlasts_the_restart_of_a_connector_that_acts():
    harness = pool(ACTED_ON)
    harness.send(configure(paused=True), configure(connector=ACTED_ON | {"since": 5}))
    assert harness.state.settings.paused


@pytest.mark.parametrize("own", [place("z"), {"type": "heartbeat", "node": "a", "agent": "one"}])
def test_a_pool_with_placed_work_or_agents_cannot_be_connected(own):
    harness = pool()
    harness.send(own)
    assert "connect another pool" in harness.send(configure(connector=WATCHED))[0]["detail"]


@pytest.mark.parametrize("connector", [WATCHED, ACTED_ON])
@pytest.mark.parametrize(
    "command",
    [
        place("z"),
        {"type": "place_spec", "id": "z", "spec": "web(2)", "resources": {"cpu": 1}},
        *({"type": kind, "id": "x"} for kind in ("release", "stop", "start")),
        {"type": "scale", "id": "x", "count": 2},
        {"type": "resize", "id": "x", "resources": {"cpu": 1}},
        {"type": "drain", "node": "a", "evict": True},
        {"type": "node_down", "node": "a"},
        {"type": "heartbeat", "node": "a", "agent": "one"},
    ],
    ids=lambda command: command["type"],
)
def test_what_no_connector_would_carry_out_is_refused(connector, command):
    [answer] = pool(connector).send(command)
    assert (answer["reason"], "mirrors proxmox/lab" in answer["detail"]) == ("refused", True)


def test_a_watched_pool_advises_and_starts_no_move():
    harness = pool(WATCHED)
    orders = {"type": "rebalance"}, {"type": "drain", "node": "a"}

    for command in (*orders, {"type": "move", "id": "x", "to": "b"}):
        assert "only watches" in harness.send(command)[0]["detail"]
    advice = [harness.send(command | {"dry_run": True})[-1] for command in orders]
    assert [len(each["moves"]) for each in advice] == [1, 2]
    assert harness.send({"type": "check_failover"})[-1]["survives"]
