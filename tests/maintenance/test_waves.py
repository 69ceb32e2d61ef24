"""The order of a maintenance, and the drains that it asks for."""

from moorage.prediction import waves
from tests.support.harness import Harness, adopt, configure, node, place
from tests.support.hosts import do, told

NAMES = [f"n{i}" for i in range(9)]


def planned(pool, names=NAMES, at_once=None):
    return waves.plan(pool.pool.placer.selector, names, at_once, 100)


def full(members, *more):
    work = (adopt(f"{name}-{i}", name) for name in NAMES for i in range(members))
    return Harness(*(node(name, cpu=4) for name in NAMES), *work, *more)


def test_waves_are_as_wide_as_room_and_headroom_allow():
    assert [len(each.nodes) for each in planned(full(1))] == [1, 3, 3, 2]
    assert [len(each.nodes) for each in planned(full(1), at_once=2)] == [1, 2, 2, 2, 2]
    assert len(planned(full(3), NAMES[:3])[0].nodes) == 2
    assert len(planned(full(3, configure(headroom={})), NAMES[:3])[0].nodes) == 1


def test_no_wave_disturbs_more_of_a_request_than_it_allows():
    pool = full(0, configure(policy="spread"), place("web", count=9, max_moving=2))
    assert max(len(each.nodes) for each in planned(pool, NAMES[:6])) == 2


def test_what_cannot_move_is_named_beforehand():
    pool = full(0, adopt("tied", "n1", movable=False), do("node_down", node="n2"))
    found = waves.obstacles(pool.pool.placer.selector, NAMES)
    assert found == {"n1": "tied cannot move; stop that first", "n2": "it is down"}


def test_a_drain_avoids_nodes_for_as_long_as_others_have_room():
    pool = Harness(node("a", cpu=3), node("todo", cpu=64), node("done", cpu=2))
    pool.send(*(adopt(name, "a") for name in "xyz"))
    events = pool.send(do("drain", node="a", avoid=["todo", "gone"]))
    assert [each["to"] for each in events if each["type"] == "moved"] == ["done", "done", "todo"]
    assert told(events)[-1] == "drained a"


def test_max_moving_holds_across_nodes_and_for_single_moves():
    nodes = (node(name, cpu=1) for name in "abcdef")
    pool = Harness(*nodes, place("web", count=3, max_moving=1), manual_moves=True)
    homes = [each.node.id for each in pool.state.requests["web"].members.values()]
    pool.send(*(do("drain", node=name) for name in homes))
    assert len(pool.state.tables.moves) == 1
    assert told(pool.send(do("move_done", move=1)))[:2] == ["moved web", "move_started web"]
    pool.send(do("update", "web", max_moving=2))
    assert len(pool.state.tables.moves) == 2

    pool = Harness(node("a", cpu=2), place("db", count=2, max_moving=1), manual_moves=True)
    pool.send(node("b", cpu=2), do("move", "db", to="b"))
    assert "max_moving" in pool.send(do("move", "db", index=1, to="b"))[0]["detail"]
