"""Drains of several nodes, with evictions, blocked, and as dry runs."""

from unittest.mock import patch

import orjson
import pytest

from moorage.migration import drain_series
from moorage.model import commands
from moorage.prediction import answers
from moorage.web import views
from tests.support.harness import Harness, adopt, configure, node, place, rule
from tests.support.state import StoredHarness, picture


def drain(*nodes, **fields):
    return {"type": "drain", "node": list(nodes) if len(nodes) > 1 else nodes[0], **fields}


def of(events, kind):
    return [event for event in events if event["type"] == kind]


def moves(events):
    return [(event["id"], event["to"]) for event in of(events, "move_started")]


def hosts(**cpus):
    return [node(name, cpu=cpu) for name, cpu in cpus.items()]


def vm(name, on, cpu, **fields):
    return adopt(name, on, {"cpu": cpu}, **fields)


def test_nodes_drained_as_one_send_nothing_to_each_other():
    pool = Harness(*hosts(a=8, b=8, c=4), vm("x", "a", 2), vm("y", "b", 2))
    events = pool.send(drain("a", "b"))
    assert sorted(moves(events)) == [("x", "c"), ("y", "c")]
    assert len(of(events, "drained")) == 2


def test_nodes_drained_as_one_share_the_room_wisely():
    pool = Harness(*hosts(a=4, b=4, c=3, d=2), vm("x", "a", 2), vm("y", "b", 3))
    assert sorted(moves(pool.send(drain("a", "b")))) == [("x", "d"), ("y", "c")]


def test_an_unknown_node_drains_none():
    pool = Harness(*hosts(a=4))
    assert pool.send(drain("a", "typo"))[0]["reason"] == "unknown"
    assert pool.state.nodes["a"].open


@pytest.mark.parametrize("called_off", "ab")
def test_an_uncordon_of_one_leaves_the_other_draining(called_off):
    work = [vm(f"{on}{i}", on, 1) for on in "ab" for i in range(4)]
    pool = Harness(*hosts(a=4, b=4, c=8), *work, configure(paused=True), drain("a", "b"))
    events = pool.send({"type": "uncordon", "node": called_off}, configure(paused=False))
    assert [event["node"] for event in of(events, "drained")] == list(set("ab") - {called_off})
    assert len(moves(events)) == 4


def blocked_pool():
    """`small` could go if `bystander` made way, but `huge` never can."""
    return Harness(
        *hosts(a=12, b=4, c=4), vm("huge", "a", 8), vm("small", "a", 3), vm("tiny", "a", 0.5),
        vm("bystander", "b", 2), vm("other", "c", 2),
    )  # fmt: skip


def test_a_blocked_drain_moves_no_bystander_and_says_what_would_unblock_it():
    pool = blocked_pool()
    events = pool.send(drain("a"))
    assert [name for name, _ in moves(events)] == ["tiny"]
    (blocked,) = of(events, "drain_blocked")
    assert (
        "No plan exists. The least that would unblock it, of the work there: stop huge,"
        in blocked["detail"]
    )
    assert of(pool.send({"type": "stop", "id": "huge"}), "drained")


def test_no_bystander_moves_until_what_is_not_movable_has_gone():
    work = vm("p", "a", 4), vm("q", "a", 1, movable=False), vm("bystander", "b", 2)
    pool = Harness(*hosts(a=8, b=4, c=2), *work)
    events = pool.send(drain("a"))
    assert not moves(events) and of(events, "drain_blocked")[0]["detail"].endswith("stop q")
    assert of(pool.send({"type": "release", "id": "q"}), "drained")


def test_a_dry_run_during_the_drain_lists_what_is_still_to_start():
    work = [vm(f"v{i}", "a", 1) for i in range(5)]
    pool = Harness(*hosts(a=8, b=8), *work, drain("a"), manual_moves=True)
    _, planned = pool.send(drain("a", dry_run=True))
    assert (planned["count"], planned["blocked"]) == (3, [])


def test_a_search_that_gives_up_claims_no_proof():
    odd = [
        command for i in range(60) for command in (node(f"n{i}", cpu=4), vm(f"v{i}", f"n{i}", 3))
    ]
    events = Harness(*hosts(a=4), *odd, vm("x", "a", 2)).send(drain("a"))
    assert "No plan was found, but one may exist" in of(events, "drain_blocked")[0]["detail"]


def test_unbooked_work_blocks_a_drain_until_it_is_gone():
    pool = Harness(*hosts(a=4, b=4), vm("x", "a", 1))
    report = {"type": "report", "node": "a", "running": [{"id": "x"}, {"id": "stray"}]}
    pool.send({"type": "heartbeat", "node": "a", "agent": "one"}, report)
    events = pool.send(drain("a"))
    assert moves(events) == [("x", "b")] and not of(events, "drained")
    assert [e["detail"] for e in of(events, "drain_blocked")] == [
        "stray runs there, but is not booked there"
    ]
    assert of(pool.send(report | {"running": []}), "drained")


def test_the_view_shows_unbooked_work_once_the_last_member_has_left():
    report = {"type": "report", "node": "a", "running": [{"id": "x"}, {"id": "stray"}]}
    beat = {"type": "heartbeat", "node": "a", "agent": "one"}
    pool = Harness(*hosts(a=4), vm("x", "a", 1), beat, report, drain("a"), *hosts(b=4))
    progress = views.node(pool.pool.placer.selector, "a")["drain"]
    assert progress["blocked"] and "stray" in progress["stuck"][0]


def test_stopped_work_does_not_hold_a_drain_up():
    pool = Harness(*hosts(a=4, b=4), vm("x", "a", 1), {"type": "stop", "id": "x"})
    assert of(pool.send(drain("a")), "drained")
    assert pool.send({"type": "start", "id": "x"})[-1]["node"] == "b"


def test_a_drain_of_several_goes_on_after_a_restart():
    work = [vm(f"{on}{i}", on, 1) for on in "ab" for i in range(2)]
    pool = StoredHarness(*hosts(a=4, b=4, c=4), *work, configure(paused=True), drain("a", "b"))
    assert len(of(pool.checked_restart().send(configure(paused=False)), "drained")) == 2


def test_only_the_reservations_in_the_way_are_named():
    def waiting_for(name, on):
        return place(name, {"cpu": 4}, rules=[{"kind": "label", "key": "node", "in": [on]}])

    pool = Harness(
        configure(make_room=False), *hosts(a=4, b=4, c=4), vm("x", "a", 3), vm("y", "b", 1),
        vm("z", "c", 2), waiting_for("near", "b"), waiting_for("far", "c"), configure(at=1000),
    )  # fmt: skip
    assert set(pool.state.tables.reservations) == {"near", "far"}
    assert "reserved for near)" in of(pool.send(drain("a")), "drain_blocked")[0]["detail"]


def crowded_pool():
    return Harness(
        *hosts(a=8, b=4, c=4, d=2), vm("high", "a", 4, priority=10), vm("mid", "a", 2, priority=5),
        vm("low", "a", 2), vm("f1", "b", 4, evictable=True), vm("f2", "c", 2, evictable=True),
        vm("f3", "c", 2, evictable=True, priority=20),
    )  # fmt: skip


def test_those_who_cannot_evict_get_the_free_room():
    events = crowded_pool().send(drain("a", evict=True))
    assert sorted(moves(events)) == [("high", "b"), ("low", "d"), ("mid", "c")]
    assert [event["id"] for event in of(events, "evicted")] == ["f1", "f2"]
    assert of(events, "drained") and not of(events, "retried")


def test_nothing_is_evicted_unasked_or_where_moves_will_do():
    assert not of(crowded_pool().send(drain("a")), "evicted")
    spare = [vm("x", "b", 2, evictable=True), vm("y", "c", 2, evictable=True)]
    pool = Harness(*hosts(a=4, b=4, c=4), vm("high", "a", 4, priority=1), *spare)
    events = pool.send(drain("a", evict=True))
    assert of(events, "drained") and not of(events, "evicted")


def evicting(*commands):
    events = Harness(*commands).send(drain("a", evict=True))
    assert not of(events, "retried")
    return (
        sorted(e["id"] for e in of(events, "evicted")),
        bool(of(events, "drained")),
        moves(events),
    )


def test_nothing_is_evicted_for_a_node_that_would_stay_blocked():
    work = vm("p", "a", 4, priority=9), vm("big", "a", 8, priority=9)
    assert evicting(*hosts(a=12, b=4), *work, vm("f", "b", 4, evictable=True)) == ([], False, [])


def test_all_the_room_that_an_eviction_makes_is_held_for_the_drain():
    work = vm("p", "a", 4, priority=9), vm("q", "a", 4, priority=9), vm("f", "b", 8, evictable=True)
    assert evicting(*hosts(a=8, b=8), *work, place("w", {"cpu": 4}))[:2] == (["f"], True)


def test_a_victim_is_not_moved_first():
    work = vm("p", "a", 4, priority=9), vm("low", "a", 2, evictable=True)
    assert evicting(*hosts(a=8, b=4), *work) == (["low"], True, [("p", "b")])


def test_partners_evict_together():
    db = vm("db", "a", 2, priority=9, tags=["db"])
    app = vm("app", "a", 2, priority=9, rules=[rule("affinity", "db")])
    spare = [vm(name, "b", 2, evictable=True) for name in ("f1", "f2")]
    assert evicting(*hosts(a=4, b=4), db, app, *spare)[:2] == (["f1", "f2"], True)


@pytest.mark.parametrize("name", "ab")
def test_one_node_of_a_blocked_group_can_be_told_to_evict(name):
    work = [vm(f"on-{each}", each, 4, priority=1) for each in "ab"]
    pool = Harness(*hosts(a=4, b=4, c=4), *work, vm("f", "c", 4, evictable=True), drain("a", "b"))
    assert [e["node"] for e in of(pool.send(drain(name, evict=True)), "drained")] == [name]
    assert len(of(pool.send(node("d", cpu=64)), "drained")) == 1


def test_where_not_all_can_go_the_most_do():
    small = [vm(f"s{i}", "a", 1) for i in range(4)]
    events = Harness(*hosts(a=8, b=4), vm("big", "a", 4), *small).send(drain("a"))
    assert "stop big," in of(events, "drain_blocked")[-1]["detail"]


def test_a_rule_is_not_blamed_for_the_member_itself():
    rules = [rule("anti_affinity", "db", "zone"), {"kind": "label", "key": "node", "in": ["a"]}]
    zone = [node(name, {"zone": "z"}, cpu=4) for name in "ab"]
    events = Harness(*zone, vm("db", "a", 1, tags=["db"], rules=rules)).send(drain("a"))
    assert "anti_affinity" not in of(events, "drain_blocked")[0]["detail"]


def test_a_paused_pool_evicts_only_once_it_can_move():
    pool = Harness(
        *hosts(a=4, b=4), vm("high", "a", 4, priority=1), vm("x", "b", 4, evictable=True)
    )
    events = pool.send(configure(paused=True), drain("a", evict=True))
    assert not of(events, "evicted")
    events = pool.send(configure(paused=False))
    assert [e["type"] for e in events if e["type"] in ("evicted", "placed", "drained")] == [
        "evicted",
        "drained",
    ]


@pytest.mark.parametrize("evict", [False, True])
@pytest.mark.parametrize("make_pool", [blocked_pool, crowded_pool])
def test_a_dry_run_changes_nothing_and_says_what_the_drain_then_does(make_pool, evict):
    pool = make_pool()
    before = picture(pool.state)["nodes"]
    _, planned = pool.send(drain("a", evict=evict, dry_run=True, ref="mine"))
    assert picture(pool.state)["nodes"] == before and planned["for"] == "mine"
    events = pool.send(drain("a", evict=evict))
    assert [(move["id"], move["to"]) for move in planned["moves"]] == moves(events)
    assert [e["id"] for e in planned["evictions"]] == [e["id"] for e in of(events, "evicted")]
    last = [] if of(events, "drained") else of(events, "drain_blocked")[-1:]
    assert [each["detail"] for each in planned["blocked"]] == [each["detail"] for each in last]


@pytest.mark.parametrize(
    ("move_cost", "measure", "bound"), [("count", "moves", 3), ("size", "memory", 9 << 30)]
)
def test_a_dry_run_gives_the_bound_and_the_time(move_cost, measure, bound):
    pool = Harness(
        configure(move_cost=move_cost), *(node(name, memory="16Gi") for name in "ab"),
        *(adopt(f"x{i}", "a", {"memory": f"{gib}Gi"}) for i, gib in enumerate([1, 1, 7])),
    )  # fmt: skip
    _, planned = pool.send(drain("a", dry_run=True))
    assert (planned["optimal"], planned["measure"], planned["lower_bound"]) == (
        True,
        measure,
        bound,
    )
    assert planned["seconds"] == 8


def test_the_estimate_follows_the_moves_that_were_seen():
    work = [adopt(name, "a", {"memory": "4Gi"}) for name in "xy"]
    pool = Harness(*(node(name, memory="16Gi") for name in "ab"), *work, manual_moves=True)
    pool.send({"type": "move", "id": "x", "to": "b"}, {"type": "move_done", "move": 1, "at": 50})
    assert pool.send(drain("a", dry_run=True))[1]["seconds"] == 50


@pytest.mark.parametrize("others", [0, 20])
def test_moves_that_can_run_side_by_side_do(others):
    """Evenness alone would send both to the empty node."""
    full = [c for i in range(others) for c in (node(f"n{i}", cpu=1), vm(f"v{i}", f"n{i}", 1))]
    pool = Harness(
        configure(max_moving=1), *hosts(a=4, b=4, c=64, d=4), *full, vm("x", "a", 1),
        vm("y", "b", 1), vm("z", "d", 2), manual_moves=True,
    )  # fmt: skip
    assert sorted(to for _, to in moves(pool.send(drain("a", "b")))) == ["c", "d"]


def drained_at_once(pool, *nodes):
    """The events of separate drains that all arrive before a search ends, and how many it took."""
    events = pool.send_together(*map(drain, nodes))
    with patch.object(answers, "answer", wraps=answers.answer) as answer:
        events += pool.send(configure())
    return events, answer.call_count


def test_drains_that_wait_together_share_a_search_but_not_a_plan():
    work = [vm(f"{name}{n}", name, 2) for name in "abcd" for n in range(2)]
    pool = Harness(*hosts(a=4, b=4, c=4, d=4, y=8, z=8), *work, manual_moves=True)
    pool.send(configure(paused=True))
    _, searches = drained_at_once(pool, *"abcd")
    assert searches == 1, "even with those that came after it was asked for"
    assert sorted(plan.subject for plan in pool.state.tables.plans.values()) == [*"abcd"]

    pool.send({"type": "uncordon", "node": "c"})
    pool.pool.manual_moves = False
    events = pool.send(configure(paused=False))
    assert sorted(event["node"] for event in of(events, "drained")) == [*"abd"]
    assert sorted(name for name, _ in moves(events)) == ["a0", "a1", "b0", "b1", "d0", "d1"]


def test_a_long_series_of_drains_is_cut_into_several_searches(monkeypatch):
    monkeypatch.setattr(drain_series, "MOST_MOVES", 4)
    work = [vm(f"{name}{n}", name, 1) for name in "abcde" for n in range(2)]
    pool = Harness(*hosts(a=2, b=2, c=2, d=2, e=2, z=10), *work)
    events, searches = drained_at_once(pool, *"abcde")
    assert (searches, len(of(events, "drained")), len(moves(events))) == (3, 5, 10)


def test_a_drain_that_needs_a_chain_or_is_blocked_holds_up_none_that_waited_with_it():
    pool = Harness(
        *hosts(a=1, b=1, c=4, d=9, e=1, y=5, z=5),
        *(
            vm(f"{name}0", name, cpu)
            for name, cpu in {"a": 1, "b": 1, "c": 4, "d": 9, "e": 1}.items()
        ),
        vm("y0", "y", 1),
        vm("z0", "z", 2),
    )
    events, _ = drained_at_once(pool, *"abcde")
    assert sorted(event["node"] for event in of(events, "drained")) == [*"abce"]
    assert {event["node"] for event in of(events, "drain_blocked")} == {"d"}


def test_drains_in_one_search_keep_rules_between_their_members():
    apart = {"tags": ["db"], "rules": [rule("anti_affinity", "db", "rack")]}
    racks = [
        node(name, {"rack": rack}, cpu=2)
        for name, rack in {"a": "1", "b": "2", "c": "3", "x": "4", "y": "4", "z": "5"}.items()
    ]
    pool = Harness(*racks, vm("a0", "a", 1), vm("b0", "b", 1, **apart), vm("c0", "c", 1, **apart))
    events, _ = drained_at_once(pool, *"abc")
    homes = dict(moves(events))
    assert len(moves(events)) == len(of(events, "drained")) == 3
    assert [homes["b0"], homes["c0"]].count("z") == 1


@pytest.mark.parametrize("again", "ac")
def test_a_drain_that_is_sent_again_during_its_search_avoids_the_nodes_that_it_now_names(again):
    def target(*more):
        work = [vm(f"{name}0", name, 1) for name in "abc"]
        pool = Harness(*hosts(a=1, b=1, c=1, y=8, z=8), *work, manual_moves=True)
        pool.send_together(*map(drain, "abc"))
        placer, events = pool.pool.placer, []
        while again not in (plan.subject for plan in pool.state.tables.plans.values()):
            [(key, asked)] = pool.state.tables.plan_requests.items()
            found = answers.answer(placer.selector, key)
            further = commands.read_body(found).then
            if again in (each.subject for each in (asked, *(a for a, _ in further))):
                pool.send_together(*more)
                more = ()
            events += map(orjson.loads, pool.pool.validator.replay(placer.decide(found, 0)))
        return dict(moves(events))[f"{again}0"]

    usual = target()
    assert target(drain(again, avoid=[usual])) != usual
