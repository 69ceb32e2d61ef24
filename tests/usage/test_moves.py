"""Moves by measured use, and how it steers new work and drains."""

import random
import re

import pytest

from moorage.cli.event_lines import plan_summary
from moorage.model.audience import as_seen_by
from moorage.model.principals import Principal
from moorage.placement.controllers import forecasts
from moorage.prediction import answers
from tests.support.harness import Harness, adopt, configure, node, place, release, rule
from tests.support.usage import HOT, evenly_booked, host, minutes, moves, reports, usage, vm

REBALANCE = {"type": "rebalance"}
AUTO = configure(auto_balance=True)
DAY = 86_400


def first(kind, events):
    return next(event for event in events if event["type"] == kind)


def test_one_move_cools_an_evenly_booked_pool_and_says_why():
    pool = evenly_booked()
    assert not moves(pool.send(REBALANCE))
    events = pool.send(usage(**HOT), REBALANCE)
    assert moves(events) == [("a3", "a", "b")]
    started, planned = first("move_started", events), first("planned", events)
    use = started["use"]
    assert (use["resource"], use["member"], use["from_used"], use["to_used"]) == (
        "cpu",
        3,
        10.4,
        0.6,
    )
    assert started["why"].startswith("a uses 10.4 of its 8 cores")
    saved = planned["before"]["unserved"]["cpu"] - planned["after"]["unserved"]["cpu"]
    assert saved == pytest.approx(use["gain"], abs=0.01)
    assert use["gain"] > 2 > use["price"] > 0
    assert not moves(pool.send(REBALANCE))


def test_a_plan_by_use_is_summed_up_by_the_demand_that_it_serves():
    said = plan_summary(first("planned", evenly_booked().send(usage(**HOT), REBALANCE)))
    assert re.search(r"; unserved demand 2\.\d+ cpu to 0 cpu, nodes in use", said)
    quiet = evenly_booked().send(usage(**dict.fromkeys(HOT, 0.1)), REBALANCE)
    assert "; unserved demand none," in plan_summary(first("planned", quiet))


def test_only_those_who_see_the_whole_pool_are_told_why():
    started = first("move_started", evenly_booked().send(usage(**HOT), REBALANCE))
    for reader in Principal("t", "member", tenant="default"), Principal("b's", "agent", node="b"):
        assert not {"why", "use"} & as_seen_by(reader, started).keys()
    assert as_seen_by(Principal("v", "viewer"), started) == started


def test_memory_is_weighed_too():
    members = [vm(name, name[0], 1, "32Gi") for name in HOT]
    used = [{"id": name, "memory": "25Gi" if name < "b" else "2Gi"} for name in HOT]
    pool = Harness(host("a"), host("b"), *members, {"type": "usage", "members": used})
    events = pool.send(REBALANCE)
    assert len(moves(events)) == 1
    assert first("move_started", events)["use"]["resource"] == "memory"


def test_of_two_that_would_do_the_one_with_less_to_copy_moves():
    pool = Harness(host("a"), host("b"), vm("small", "a", 8), vm("large", "a", 8, "48Gi"))
    assert moves(pool.send(usage(small=5, large=5), REBALANCE)) == [("small", "a", "b")]


def test_a_higher_price_makes_no_move():
    assert not moves(evenly_booked(configure(move_price=5)).send(usage(**HOT), REBALANCE))


def test_a_quiet_pool_makes_no_move_however_unevenly_booked():
    pool = Harness(host("a"), host("b"), *(vm(name, "a", 8) for name in HOT))
    quiet = dict.fromkeys(HOT, 0.7)
    assert not moves(
        pool.send(usage(0, **quiet), AUTO, *reports(minutes(5, 120), **quiet), REBALANCE)
    )
    assert moves(pool.send(configure(balance_by="bookings"), REBALANCE))


def test_a_pool_goes_by_use_only_once_most_of_its_members_are_measured():
    names = [f"{on}{n}" for on in "abc" for n in range(2)]
    pool = Harness(*map(host, "abcd"), *(vm(name, name[0]) for name in names))

    def evens_out_bookings():
        return first("planned", pool.send(REBALANCE | {"dry_run": True}))["count"] > 0

    pool.send(usage(a0=0.1, a1=0.1))
    assert evens_out_bookings()
    pool.send(usage(b0=0.1, b1=0.1))
    assert not evens_out_bookings()
    for more, goes_back in (range(6), False), (range(6, 12), True):
        pool.send(*(vm(f"new{n}", "abc"[n % 3]) for n in more))
        pool.send(configure() | {"at": pool.state.clock + forecasts.REVIEW_SECONDS})
        assert evens_out_bookings() == goes_back


def test_a_full_node_that_is_not_overcommitted_is_never_short():
    pool = Harness(node("a", cpu=8, memory="8Gi"), host("b"), vm("a1", "a"), vm("a2", "a"))
    full = [{"id": name, "cpu": 4, "memory": "4Gi"} for name in ("a1", "a2")]
    assert not moves(pool.send({"type": "usage", "members": full}, REBALANCE))


def test_a_pool_that_is_short_everywhere_makes_no_move():
    busy = dict.fromkeys(HOT, 4) | {"b1": 3}
    assert not moves(evenly_booked(AUTO).send(*reports(minutes(0, 60), **busy), REBALANCE))


def test_auto_balance_lets_a_spike_pass_and_answers_lasting_load():
    calm = HOT | {"a1": 1, "a2": 1, "a3": 1}
    pool = evenly_booked(AUTO, *reports(minutes(0, 120), **calm))
    assert not moves(pool.send(usage(7500, **HOT), *reports(minutes(130, 180), **calm)))
    assert len(moves(pool.send(*reports(minutes(185, 300), **HOT)))) == 1


@pytest.mark.parametrize("is_automatic", [False, True])
def test_nothing_goes_back_within_a_day(is_automatic):
    pool, events = evenly_booked(configure(auto_balance=is_automatic)), []
    for at in range(0, DAY, 1800):
        on_b = [name for name in HOT if pool.state.member(name, 0).node.id == "ab"[at // 7200 % 2]]
        events += pool.send(usage(at, **{name: 4 if name in on_b else 0 for name in HOT}))
        events += [] if is_automatic else pool.send(REBALANCE)
    moved = [name for name, _, _ in moves(events)]
    assert len(set(moved)) == len(moved) > 1


def test_a_member_moves_again_after_an_hour_at_a_higher_price_but_never_back():
    pinned = [vm(f"{name}0", name, 8, movable=False) for name in "abc"]
    pool, started = Harness(*map(host, "abc"), *pinned, vm("roamer", "a"), AUTO), []
    for at in minutes(0, 12 * 60):  # whichever node it is on grows hot
        here = pool.state.member("roamer", 0).node.id
        events = pool.send(usage(at, roamer=4, **{f"{n}0": 8 * (n == here) for n in "abc"}))
        started += [event for event in events if event["type"] == "move_started"]
    earlier, later = started
    assert {earlier["to"], later["to"]} == {"b", "c"}
    assert 3600 <= later["at"] - earlier["at"] < 2 * 3600
    assert later["use"]["price"] == pytest.approx(3 * earlier["use"]["price"], rel=0.02)


def test_a_daily_peak_is_met_before_it_comes():
    pool, events = evenly_booked(), []
    for at in range(0, 2 * DAY + 3 * 3600, 900):
        is_busy = 2 <= at % DAY // 3600 < 4
        pool.send(*[AUTO] * (at == DAY + 20 * 3600))
        events += pool.send(usage(at, **(HOT if is_busy else dict.fromkeys(HOT, 0.2))))
    started = first("move_started", events)
    assert 2 * DAY < started["at"] < 2 * DAY + 2 * 3600
    assert "within the hour" in started["why"]


def test_rules_and_bookings_stay_hard():
    apart = {"tags": ["db"], "rules": [rule("anti_affinity", "db")]}
    pool = Harness(host("a"), host("b"), node("c", cpu=3, memory="64Gi"), vm("db1", "b", **apart))
    pool.send(vm("a1", "a", **apart), vm("a2", "a", movable=False), vm("a3", "a"))
    events = pool.send(usage(a1=4, a2=4, a3=1, db1=0), REBALANCE)
    assert moves(events) == [("a3", "a", "b")]


def test_headroom_is_kept_by_choosing_another_move():
    def pool(*more):
        tight = [host(name) | {"overcommit": {"cpu": 8}} for name in "abc"]
        sizes = {"a1": 4, "a2": 4, "b1": 8, "c1": 8}
        members = [vm(name, name[0], 8, f"{gib}Gi") for name, gib in sizes.items()]
        pinned = [
            vm(f"{n}9", n, 1, f"{gib}Gi", movable=False)
            for n, gib in (("a", 56), ("b", 48), ("c", 40))
        ]
        return Harness(*tight, *members, *pinned, *more, usage(a1=6, a2=6, b1=0, c1=1))

    assert [to for _, _, to in moves(pool().send(REBALANCE))] == ["b"]
    events = pool(configure(headroom={})).send(REBALANCE)
    assert first("planned", events)["before"]["keeps_headroom"]
    assert first("planned", events)["after"]["keeps_headroom"]


def test_moves_under_way_count_as_made_and_max_moving_holds():
    names = [f"a{n}" for n in range(6)]
    pool = Harness(*map(host, "abcd"), *(vm(n, "a") for n in names), manual_moves=True)
    events = pool.send(configure(max_moving=1), usage(**dict.fromkeys(names, 3)), REBALANCE)
    assert (first("planned", events)["count"], len(moves(events))) == (4, 1)
    assert first("planned", pool.send(REBALANCE))["count"] == 0


@pytest.mark.parametrize("policy", ["adaptive", "spread", "pack"])
def test_new_work_avoids_a_hot_node(policy):
    tempting = vm("more", "a" if policy == "pack" else "b", 8, "32Gi")
    pool = evenly_booked(configure(policy=policy), tempting)
    assert pool.send(place("before", {"cpu": 1}))[0]["node"] == "a"
    pool.send(usage(more=0, before=0, **HOT))
    assert pool.send(place("after", {"cpu": 1}))[0]["node"] == "b"
    pool.send({"type": "cordon", "node": "b"})
    assert pool.send(place("anyway", {"cpu": 1}))[0]["node"] == "a"


def test_a_burst_of_new_work_does_not_all_go_to_the_one_cool_node():
    pool = evenly_booked(usage(**HOT))
    nodes = [e["node"] for e in pool.send(place("many", {"cpu": 2}, count=24))]
    assert set(nodes[:4]) == {"b"}
    assert 6 <= nodes.count("a") < 12


def test_a_drain_shares_out_use_and_avoids_a_hot_node():
    pool = evenly_booked(host("c"), host("d"), vm("c1", "c", 8, "60Gi"))
    pool.send(*(vm(name, "d", 6) for name in ("d1", "d2", "d3", "d4")))
    pool.send(usage(c1=0.2, d1=5, d2=0.1, d3=5, d4=0.1, **HOT))
    homes = {name: to for name, _, to in moves(pool.send({"type": "drain", "node": "d"}))}
    assert len(homes) == 4
    assert "a" not in homes.values()
    assert homes["d1"] != homes["d3"]


def test_silence_is_not_taken_for_idleness_nor_a_reason_to_move():
    pool = evenly_booked(
        host("c"), vm("c1", "c", 8), vm("c2", "c", 8), {"type": "cordon", "node": "b"}
    )
    busy = HOT | {"c1": 3.5, "c2": 3.5}
    pool.send(usage(0, **busy), AUTO)
    assert not moves(pool.send(*reports(minutes(5, 600), **HOT)))
    assert pool.state.tables.forecasts["c1/0"].cpu.until < pool.state.clock
    assert pool.state.tables.pressure["c"].floors[0] > pool.state.nodes["c"].free["cpu"]


def test_a_pool_whose_reports_have_all_stopped_goes_back_to_bookings_after_a_day():
    pool = evenly_booked(usage(0, **HOT))
    pool.send(configure() | {"at": DAY})
    assert pool.state.tables.pressure
    pool.send(configure() | {"at": 10**9})
    assert not (pool.state.tables.forecasts or pool.state.tables.pressure)


def test_random_lives_with_reports_are_never_refused():
    chance = random.Random(3)
    pool = Harness(*map(host, "abcd"), AUTO, configure(headroom={}), manual_moves=True)
    seen = set()
    for step in range(500):
        name, where = f"v{chance.randrange(24)}", chance.choice("abcd")
        size, state = {"cpu": chance.choice([1, 4, 8]), "memory": "4Gi"}, pool.state
        used = {each: chance.uniform(0, 4) for each in state.requests}
        commands = [
            *[place(name, size), usage(**used)] * 4,
            *({"type": kind, "id": name} for kind in ("release", "stop", "start")),
            {"type": "resize", "id": name, "resources": size},
            {"type": chance.choice(["drain", "node_down", "remove_node"]), "node": where},
            *[{"type": "uncordon", "node": where}, host(where), REBALANCE],
            *({"type": "move_done", "move": int(number)} for number in state.tables.moves),
        ]
        for event in pool.send(chance.choice(commands) | {"at": 120 * step}):
            seen |= {event["type"], event.get("reason"), *event.keys() & {"why"}}
        assert all(
            state.member(key[:-2], 0) for key in (*state.tables.forecasts, *state.tables.left)
        )
        assert state.tables.pressure.keys() <= state.nodes.keys()
    assert "why" in seen
    assert not seen & {"retried", "internal"}


def test_a_move_that_no_longer_pays_when_its_plan_arrives_is_not_made():
    pool = evenly_booked(usage(**HOT))
    pool.send_together(REBALANCE)
    placer = pool.pool.placer
    plan = answers.answer(placer.selector, next(iter(placer.state.tables.plan_requests)))
    pool.send_together(release("a2"), vm("new", "a", 0.05))
    assert not [event for event in pool.pool.handle(plan) if b'"move_started"' in event]


def test_a_failed_move_is_soon_tried_elsewhere_at_the_usual_price():
    members = vm("pinned", "a", 8, movable=False), vm("roamer", "a")
    pool = Harness(*map(host, "abc"), *members, AUTO, manual_moves=True)
    failed = first("move_started", pool.send(*reports((0, 30, 60), pinned=7, roamer=4)))
    events = pool.send({"type": "move_failed", "move": 1}, usage(90, pinned=7, roamer=4))
    again = first("move_started", events + pool.send(configure() | {"at": 150}))
    assert {failed["to"], again["to"]} == {"b", "c"}
    assert again["use"]["price"] == failed["use"]["price"]


def test_a_second_move_may_fail_after_its_source_has_gone_down():
    pinned = [vm(f"{name}0", name, 8, movable=False) for name in "abc"]
    pool = Harness(*map(host, "abc"), *pinned, vm("roamer", "a"), manual_moves=True)
    pool.send(usage(0, roamer=4, a0=8, b0=0, c0=1), REBALANCE, {"type": "move_done", "move": 1})
    events = pool.send(*reports(minutes(5, 60), roamer=4, a0=8, b0=8, c0=1), REBALANCE)
    assert moves(events) == [("roamer", "b", "c")]
    events = pool.send({"type": "node_down", "node": "b"}, {"type": "move_failed", "move": 2})
    assert not {"rejected", "retried"} & {event["type"] for event in events}
    assert not pool.state.tables.left


def test_drains_that_share_a_search_do_not_heat_the_same_node():
    pool = Harness(*map(host, "abcde"), vm("d1", "d", 6), vm("e1", "e", 6))
    pool.send(vm("a1", "a", 1), vm("b1", "b", 8, "60Gi"), vm("c1", "c", 8, "60Gi"))
    pool.send(usage(a1=0, b1=7, c1=0.1, d1=5, e1=5))
    pool.send_together(*({"type": "drain", "node": name} for name in "de"))
    assert sorted(to for _, _, to in moves(pool.send(configure()))) == ["a", "c"]


def test_a_search_that_finds_no_move_is_not_repeated_until_something_changes(monkeypatch):
    asked, answer = [], answers.answer
    monkeypatch.setattr(answers, "answer", lambda *each: asked.append(1) or answer(*each))
    apart = {"rules": [rule("anti_affinity", "b")]}
    members = (vm(name, name[0], **apart if name < "b" else {"tags": ["b"]}) for name in HOT)
    pool = Harness(host("a"), host("b"), *members, AUTO, configure(at=1))
    assert not moves(pool.send(usage(10, **HOT), configure(at=300)))
    assert 1 <= len(asked) <= 2
    assert moves(pool.send(host("c"), configure(at=305)))


def test_the_disk_of_a_stopped_member_is_used_as_soon_as_it_is_released():
    hosts = [
        node(name, cpu=8, memory="64Gi", disk="100Gi") | {"overcommit": {"cpu": 8}} for name in "ab"
    ]
    members = [
        adopt(name, name[0], {"cpu": 4, "disk": "20Gi" if name < "b" else "1Gi"}, movable=True)
        for name in HOT
    ]
    old = adopt("old", "b", {"cpu": 1, "disk": "90Gi"}), {"type": "stop", "id": "old"}
    pool = Harness(*hosts, *members, *old, AUTO, configure(at=1))
    assert not moves(pool.send(usage(10, **HOT), configure(at=100)))
    assert moves(pool.send(release("old"), usage(105)))
