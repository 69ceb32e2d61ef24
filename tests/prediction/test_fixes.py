import pytest

from moorage.web import views
from tests.support.harness import Harness, adopt, configure, node, place, rule
from tests.support.pools import SEEDS, RandomPool

GPU = {"kind": "gpu", "resources": {"gpu": 1}}
HEARTBEAT = {"type": "heartbeat", "node": "a", "agent": "one"}
APART = {"tags": ["x"], "rules": [rule("anti_affinity", "x", "zone")]}


def label(key, value):
    return {"kind": "label", "key": key, "in": [value]}


WAITS = {
    "Ask for at most 63.37 GiB memory.": [
        node("a", memory="64Gi"),
        place("old", {"memory": "640Mi"}),
        place("x", {"memory": "64Gi"}),
    ],
    "Ask for at most 8 cpu and 32 GiB memory.": [
        node("a", cpu=8, memory="32Gi"),
        place("x", {"cpu": 32, "memory": "128Gi"}),
    ],
    "Drop its rules label zone in (b), label disk in (ssd).": [
        node("a", {"zone": "a", "disk": "hdd"}, cpu=8),
        place("x", rules=[label("zone", "b"), label("disk", "ssd")]),
    ],
    "Drop its rule label zone in (b).": [
        node("a", {"zone": "a", "disk": "hdd"}, cpu=8),
        place("x", rules=[label("zone", "b"), label("disk", "hdd")]),
    ],
    "Raise the quota of tenant t to 10 cpu, and add 1 node with 10 cpu.": [
        node("a", cpu=8),
        {"type": "tenant", "id": "t", "quota": {"cpu": 4}},
        place("x", {"cpu": 10}, tenant="t"),
    ],
    "Add 1 node with 1 cpu.": [place("x")],
    "Add 1 node with 1 cpu and 1 gpu device.": [node("a", cpu=8), place("x", devices=[GPU])],
    "Add 2 nodes with 1 cpu and a zone of its own.": [
        node("a", {"zone": "east"}, cpu=8),
        place("x", count=3, **APART),
    ],
    "Add 2 nodes like a.": [node("a", cpu=1), place("old"), place("ahead"), place("x")],
    "Uncordon a.": [node("a", cpu=1), {"type": "cordon", "node": "a"}, place("x")],
    "Take the taint gpu off a.": [node("a", cpu=1) | {"taints": ["gpu"]}, place("x")],
    "Raise its priority to 1, so that it may use reserved room.": [
        *(node("a", cpu=2), place("old"), place("big", {"cpu": 2})),
        place("x", at=1000),
    ],
    "Let the executor finish move 1 and confirm that.": [
        *(node("a", cpu=2), node("b", cpu=1), adopt("small", "a")),
        place("x", {"cpu": 2}),
    ],
    "Bring back a.": [
        *(node("a", cpu=1), place("x", movable=False)),
        {"type": "node_down", "node": "a"},
    ],
    "Make sure that it has stopped on a and confirm that.": [
        *(node("a", cpu=1), HEARTBEAT, place("x", evictable=True), place("vip", priority=1)),
        node("b", cpu=1),
    ],
    "Ask for at most 4 cpu.": [node("a", cpu=8), node("b", cpu=1), place("x", {"cpu": 6}, count=2)],
    "Uncordon a, and take the taint t off a.": [
        *(node("a", cpu=1) | {"taints": ["t"]}, {"type": "cordon", "node": "a"}),
        place("x", rules=[label("node", "a")]),
    ],
    "Take the taint t off a, b.": [
        *(node(name, cpu=1) | {"taints": ["t"]} for name in "ab"),
        place("x", count=2),
    ],
    "Enlarge a to 2 cpu.": [
        node("a", cpu=1),
        place("y", tags=["y"], rules=[rule("affinity", "x")]),
        place("x", tags=["x"], rules=[rule("affinity", "y")]),
    ],
    "Give a 1 more gpu device.": [
        node("a", cpu=8) | {"devices": [{"id": "g", "kind": "gpu", "capacity": {"gpu": 1}}]},
        *(place("x", evictable=True, devices=[GPU]), place("vip", priority=1, devices=[GPU])),
    ],
    "Drop its rule affinity (tag q, scope node), and bring back a.": [
        *(node("a", cpu=1), adopt("x", "a", movable=False, rules=[rule("affinity", "q")])),
        {"type": "node_down", "node": "a"},
    ],
    "Add 12 nodes like a.": [
        node("a", cpu=1),
        *(place(f"first{n}", priority=10**9) for n in range(12)),
        place("x"),
    ],
    "Raise its priority to 2, ahead of the others that wait, and enlarge a to 6 cpu.": [
        *(node("a", cpu=4), adopt("old", "a", {"cpu": 4}, evictable=True)),
        place("vip", {"cpu": 6}, priority=1),  # which would evict it from the larger node
        place("x", {"cpu": 2}, evictable=True, rules=[label("node", "a")]),
    ],
    "Let the executor finish move 2 and confirm that.": [
        *(node("c", cpu=1), node("d", cpu=1), adopt("unrelated", "c")),
        {"type": "move", "id": "unrelated", "to": "d"},
        *(node("a", cpu=4), node("b", cpu=2), adopt("small", "a", {"cpu": 2})),
        place("x", {"cpu": 4}),
    ],
    "End its back-off with an update.": [
        *(node("a", cpu=1), place("x")),
        {"type": "start_failed", "id": "x", "generation": 1, "detail": "no image"},
    ],
}


def why(harness, request_id="x"):
    return views.why(harness.pool.placer.selector, request_id)


def assert_each_fix_works(answer, make_pool):
    assert answer["fixes"], answer
    assert answer["remedies"] == [fix["detail"] for fix in answer["fixes"]]
    for fix in answer["fixes"]:
        real = make_pool()
        assert "rejected" not in [event["type"] for event in real.send_together(*fix["commands"])]
        assert not real.state.requests[answer["id"]].unplaced(), fix


@pytest.mark.parametrize("remedy", WAITS)
def test_the_plain_remedy_is_among_the_fixes(remedy):
    answer = why(Harness(*WAITS[remedy], manual_moves=True))
    assert remedy in answer["remedies"]
    assert_each_fix_works(answer, lambda: Harness(*WAITS[remedy], manual_moves=True))


def test_a_fix_works_one_command_at_a_time_although_a_drain_takes_the_first_new_node():
    def pool():
        drained = node("a", cpu=4), place("old"), {"type": "drain", "node": "a"}
        return Harness(*drained, place("x", {"cpu": 2}, count=4))

    fixes = why(pool())["fixes"]
    assert any(fix["detail"].startswith("Add") for fix in fixes)
    for fix in fixes:
        real = pool()
        real.send(*fix["commands"])
        assert not real.state.requests["x"].unplaced(), fix


@pytest.mark.parametrize("movable", [True, False])
def test_make_room_is_suggested_only_where_it_would_help(movable):
    pool = configure(make_room=False), node("a", cpu=2), node("b", cpu=1)
    answer = why(Harness(*pool, adopt("small", "a", movable=movable), place("x", {"cpu": 2})))
    assert [hint["commands"][0]["make_room"] for hint in answer["hints"]] == [True] * movable
    assert not any("move" in remedy for remedy in answer["remedies"])


@pytest.mark.parametrize("seed", SEEDS)
def test_every_wait_has_a_fix_and_every_fix_starts_it(seed):
    pool = RandomPool(seed, manual_moves=seed % 2 == 0)
    for request_id in sorted(each.id for each in pool.harness.state.pending)[:3]:
        assert_each_fix_works(why(pool.harness, request_id), pool.again)
