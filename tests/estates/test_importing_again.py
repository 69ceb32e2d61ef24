"""A later export corrects the pool, and leaves alone what did not come from its source."""

from dataclasses import replace
from functools import partial
from random import Random

import orjson
import pytest

from moorage.audit.survey import audit
from moorage.estates import commands
from moorage.estates.estate import Node, Origin, Pool, Work
from moorage.model.principals import Principal
from moorage.prediction import answers
from moorage.prediction.survival import survival
from moorage.web.why import why
from tests.support.harness import Harness, adopt, configure, node, place
from tests.support.state import StoredHarness

APART = {"tags": ["db"], "rules": [{"kind": "anti_affinity", "tag": "db"}]}


def host(name, cpu=4, **more):
    return Node(name=name, capacity={"cpu": cpu}, **more)


def vm(name, on, cpu=1, **more):
    return Work(
        id=name, origin=Origin(kind="vm", name=name), node=on, resources={"cpu": cpu}, **more
    )


def export(hosts, *work, **more):
    hosts = [host(each) if isinstance(each, str) else each for each in hosts]
    pool = Pool(name="default", system="vmware", nodes=hosts, work=work, **more)
    return list(commands.pool_commands(pool))


def running(pool):
    members = (member for each in pool.state.requests.values() for member in each.members.values())
    return {each.request.id: (each.node.id, each.request.spec.published["cpu"]) for each in members}


def kinds(events):
    return {event["type"] for event in events}


def test_the_same_export_changes_nothing():
    sent = export("ab", vm("on", "a"), vm("off", "b", running=False), vm("waits", None, 9))
    pool = Harness(*sent)
    assert kinds(pool.send(*sent)) == {"accepted"}


def test_every_change_between_two_exports_is_followed_and_nothing_is_told_to_stop():
    same, woken = vm("same", "a"), vm("woken", "b", running=False)
    before = [vm(name, "c") for name in ("moved", "deleted", "old name")]
    pool = Harness(*export("abc", same, woken, *before, vm("grown", "a"), vm("off", "a")))
    after = (
        vm("moved", "d"),
        vm("new name", "d"),
        vm("grown", "a", 3),
        vm("off", "a", running=False),
    )
    events = pool.send(*export("abd", same, replace(woken, running=True), *after))
    assert running(pool) == {
        "same": ("a", 1),
        "grown": ("a", 3),
        "woken": ("b", 1),
        "moved": ("d", 1),
        "new name": ("d", 1),
    }
    assert pool.state.requests.keys() == {"off", *running(pool)}
    assert pool.state.nodes.keys() == set("abd")
    assert kinds(events) == {"accepted", "forgotten", "placed"}
    assert all(event["adopted"] for event in events if event["type"] == "placed")


def test_only_violations_that_stand_at_the_end_are_reported():
    pair = {"tags": ["app"], "rules": [{"kind": "affinity", "tag": "app"}]}

    def placed(x, y):
        return vm("x", x, 4, **APART), vm("y", y, 4, **APART), *(vm(n, x, 0, **pair) for n in "pq")

    pool = Harness(*export("ab", *placed("a", "b")))
    assert "violation" not in kinds(pool.send(*export("ab", *placed("b", "a"))))
    events = pool.send(*export("ab", *placed("a", "a")))
    overfill, *rules = (event["detail"] for event in events if event["type"] == "violation")
    assert "cpu is overfilled by 4" in overfill
    assert ["anti_affinity" in detail for detail in rules] == [True, True]


def test_what_an_operator_added_stays_until_the_source_changes_it():
    first = host("a", labels={"zone": "x", "old": "y"}, taints=["old"])
    pool = Harness(*export([first, "b"], vm("v", "a", priority=1), overcommit={"cpu": 4}))
    own = {"labels": {"zone": "x", "old": "y", "rack": "r"}, "taints": ["old", "own"]}
    pool.send(
        {"type": "node", "id": "a", "overcommit": {"cpu": 2}} | own,
        {"type": "update", "id": "v", "priority": 5} | APART,
    )
    second = host("a", labels={"zone": "z"})
    pool.send(*export([second, "b"], vm("v", "b", priority=2), overcommit={"cpu": 4}))
    fields, spec = pool.state.nodes["a"].fields, pool.state.requests["v"].spec
    assert (fields["labels"], fields["taints"]) == ({"zone": "z", "rack": "r"}, ["own"])
    assert (fields["overcommit"], spec.priority, spec.fields["tags"]) == ({"cpu": 2}, 2, ["db"])


def test_added_rules_outlast_a_change_of_the_sources_own():
    def near(name):
        return {"kind": "label", "key": "node", "in": [name], "soft": True}

    pool = Harness(*export("ab", vm("v", "a", rules=[near("a")])))
    pool.send({"type": "update", "id": "v", "rules": [near("a"), *APART["rules"]]})
    sent = export("ab", vm("v", "a", rules=[near("b")]))
    pool.send(*sent)
    theirs, added = pool.state.requests["v"].spec.fields["rules"]
    assert (theirs, added["kind"]) == (near("b"), "anti_affinity")
    assert kinds(pool.send(*sent)) == {"accepted"}


def test_a_source_lifts_only_its_own_cordon_and_an_offline_node_keeps_its_size_and_work():
    pool = Harness(*export("ab", vm("v", "a")), {"type": "cordon", "node": "b"})
    closed = [Node(name=name, capacity={}, closed="offline") for name in "ab"]
    pool.send(*export(closed, unseen=["v"]))
    a, b = pool.state.nodes.values()
    assert (a.open, b.open, a.limits, running(pool)) == (
        False,
        False,
        {"cpu": 4000},
        {"v": ("a", 1)},
    )
    pool.send(*export("ab", vm("v", "a")))
    assert (a.open, b.open) == (True, False)


def test_other_work_and_nodes_are_never_touched():
    pool = Harness(*export("a"), place("own", {"cpu": 1}), node("mine", cpu=4))
    pool.send(adopt("by hand", "mine", {"cpu": 1}), adopt("listed", "mine", {"cpu": 1}))
    events = pool.send(*export("b", vm("own", "b"), vm("listed", "b")))
    assert [(e["id"], e["reason"]) for e in events if "reason" in e] == [("own", "conflict")]
    assert running(pool) == {"own": ("a", 1), "by hand": ("mine", 1), "listed": ("b", 1)}
    assert (events[-1]["cordoned"], pool.state.nodes["a"].open) == (1, False)
    pool.send(*export("ab"))
    assert pool.state.nodes["a"].open


def test_a_move_made_by_hand_ends_the_one_that_was_asked_for():
    pool = Harness(*export("ab", vm("v", "a")), manual_moves=True)
    pool.send({"type": "move", "id": "v", "to": "b"}, *export("ab", vm("v", "a")))
    assert pool.state.tables.moves
    pool.send(*export("ab", vm("v", "b")))
    assert (running(pool), bool(pool.state.tables.moves)) == ({"v": ("b", 1)}, False)


def test_work_that_waits_in_its_source_may_start_there_and_wait_again():
    pool = Harness(*export("a", vm("pod", None, 9)))
    pool.send(*export("a", vm("pod", "a", 2)))
    assert running(pool) == {"pod": ("a", 2)}
    pool.send(*export("a", vm("pod", None, 9)))
    assert (running(pool), pool.state.requests["pod"].unplaced()) == ({}, 1)


def test_a_long_list_is_pruned_in_parts(monkeypatch):
    monkeypatch.setattr(commands, "MAX_RECORD_BYTES", 10)
    pool = Harness(*export("a", *(vm(name, "a", 0) for name in "abcdefghijk")))
    sent = export("a", *(vm(name, "a", 0) for name in "bcefhj"))
    assert sum(each.get("of") == "work" for each in sent) == 3
    pool.send(*sent)
    assert pool.state.requests.keys() == set("bcefhj")


@pytest.mark.parametrize(
    ("by", "command"),
    [
        ({"role": "member", "tenant": "red"}, place("v", {"cpu": 1}, source="vmware")),
        ({"role": "agent", "node": "b"}, adopt("v", "b", {"cpu": 1}, source="vmware")),
    ],
)
def test_only_staff_may_speak_for_a_source(by, command):
    pool = Harness(*export("ab", vm("v", "a")))
    [answer] = pool.send_as(Principal(name="someone", **by), command)
    assert (answer["reason"], running(pool)) == ("forbidden", {"v": ("a", 1)})


def random_export(chance):
    names = chance.sample("abcde", chance.randint(1, 4))
    hosts = [
        host(n, chance.choice([2, 8]), closed=chance.choice([None, None, "off"])) for n in names
    ]
    work = [
        vm(name, chance.choice(names), chance.randint(1, 3), running=chance.random() < 0.7, **rules)
        for name in chance.sample("pqrstuvw", chance.randint(0, 7))
        for rules in [chance.choice([{}, APART, {"tied_by": "a device"}])]
    ]
    return hosts, work


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happened_meanwhile_the_pool_ends_as_the_last_export_says(seed):
    chance, pool = Random(seed), Harness(manual_moves=True)
    for _ in range(6):
        hosts, work = random_export(chance)
        events = pool.send(*export(hosts, *work))
        assert not {"rejected", "retried", "released"} & kinds(events), events
        assert pool.state.requests.keys() == {each.id for each in work}
        assert pool.state.nodes.keys() == {each.name for each in hosts}
        assert running(pool) == {w.id: (w.node, w.resources["cpu"]) for w in work if w.running}
        one, name = chance.choice(hosts).name, chance.choice("pqrstuvw")
        meanwhile = [
            {"type": "drain", "node": one},
            {"type": "node_down", "node": one},
            {"type": "rebalance"},
            {"type": chance.choice(["stop", "start", "release"]), "id": name},
            {"type": "resize", "id": name, "resources": {"cpu": 4}, "wait": False},
        ]
        pool.send(*chance.sample(meanwhile, 2))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a", ("ab", vm("x", "a", 4), vm("y", "b", 4))),  # a new host, already full
        ("ab", ("ab", vm("x", "b", 4), vm("y", "a", 4))),  # a swap
    ],
)
def test_waiting_work_does_not_take_room_that_is_free_only_during_an_import(before, after):
    work = [vm(name, on, 4) for name, on in zip("xy", before, strict=False)]
    pool = Harness(*export(before, *work), place("own", {"cpu": 3}))
    assert "violation" not in kinds(pool.send(*export(*after)))
    assert running(pool).keys() == {"x", "y"}
    pool.send(*export("abc", *after[1:]))
    assert running(pool)["own"] == ("c", 3)


def test_a_drain_does_not_move_work_to_a_new_host_before_its_vms_are_known():
    pool = Harness(*export("a", vm("x", "a", 4)), {"type": "drain", "node": "a"}, manual_moves=True)
    pool.send(*export("ab", vm("x", "a", 4), vm("y", "b", 4)))
    assert not pool.state.tables.moves
    pool.send(*export("abc", vm("x", "a", 4), vm("y", "b", 4)))
    assert pool.state.requests["x"].members[0].destination.id == "c"


def half_imported(*more):
    """The new host b looks empty, and `own` waits. Also returns the rest of the import."""
    pool = StoredHarness(*export("a", vm("x", "a", 4)), *more, place("own", {"cpu": 3}))
    sent = export("ab", vm("x", "a", 4), vm("y", "b", 4))
    pool.send(*sent[:2])
    return pool, sent[2:]


def tick(pool, now):
    """As a server does, which looks at its timers when it gets to them."""
    pool.pool.refuse(partial(pool.pool.placer.tick, now))


def test_an_import_that_is_cut_off_holds_the_queue_for_only_seconds():
    pool, rest = half_imported()
    pool.send(rest[0] | {"at": 3}, configure() | {"at": 7})
    assert "own" not in running(pool)
    pool.send(configure() | {"at": 9})
    assert running(pool)["own"] == ("b", 3)


def test_a_long_import_stays_covered_but_an_endless_one_does_not():
    pool, rest = half_imported()
    pool.send(*(rest[0] | {"at": at} for at in range(0, 600, 4)))
    assert "own" not in running(pool)
    pool.send(rest[0] | {"at": 600})
    assert "own" in running(pool)


@pytest.mark.parametrize(("restarts", "back_at"), [(True, 5), (True, 90), (False, 90)])
@pytest.mark.parametrize("goes_on", [True, False])
def test_the_pause_outlasts_a_restart_or_a_stall(restarts, back_at, goes_on):
    pool, rest = half_imported()
    if restarts:
        pool = pool.checked_restart()
    tick(pool, back_at)
    assert "own" not in running(pool)
    if goes_on:
        assert "violation" not in kinds(pool.send(*rest))
    tick(pool, back_at + 20)
    assert running(pool).keys() == {"x", "y" if goes_on else "own"}
    assert not pool.pool.placer.manager.importing.is_under_way


@pytest.mark.parametrize("after", [("x", "a"), ("y", "b")])
@pytest.mark.parametrize(
    "command",
    [
        place("new"),
        place("new", wait=False),
        place("new", evictable=False, priority=9),
        {"type": "start", "id": "off"},
        {"type": "scale", "id": "web", "count": 2},
        {"type": "move", "id": "web", "to": "b"},
        {"type": "node_down", "node": "own"},
        {"type": "resize", "id": "there", "resources": {"cpu": 2}},
        {"type": "resize", "id": "there", "resources": {"cpu": 2}, "wait": False},
    ],
)
def test_nothing_takes_the_room_that_the_rest_of_an_import_fills(command, after):
    off = place("off"), {"type": "stop", "id": "off"}
    pool = Harness(node("own", cpu=1), *off, place("web"), *export("a"), place("there"))
    sent = export("ab", vm("x", "a", 3), vm("y", "b", 4))
    cut = next(n for n, each in enumerate(sent) if (each.get("id"), each.get("node")) == after)
    pool.send(*sent[:cut])
    assert not kinds(pool.send(command)) & {"placed", "move_started", "resized"}
    assert "violation" not in kinds(pool.send(*sent[cut:]))


def test_what_an_import_has_held_up_follows_when_it_ends():
    pool = StoredHarness(*export("a"), place("web"), node("own", cpu=1))
    pool.send((sent := export("a", vm("x", "a")))[0])
    assert pool.send(place("at once"))[0]["node"] == "own"
    for command in place("new"), {"type": "resize", "id": "web", "resources": {"cpu": 2}}:
        [answer] = pool.send(command)
        assert answer["type"] == "pending" and answer["detail"].endswith("work until it ends")
    pool = pool.checked_restart()
    pool.send(*sent[1:])
    assert running(pool) == {"at once": ("own", 1), "new": ("a", 1), "web": ("a", 2), "x": ("a", 1)}


@pytest.mark.parametrize("is_cut_off", [False, True])
def test_what_an_import_has_held_up_in_vain_is_told_the_real_cause(is_cut_off):
    sent = export("a", vm("x", "a", 4))
    pool = StoredHarness(*sent, place("earlier"), sent[0], place("new"), place("gone"))
    pool.send({"type": "release", "id": "gone"})
    pool = pool.checked_restart()
    events = pool.send(configure() | {"at": 60}) if is_cut_off else pool.send(*sent[1:])
    assert [(e["id"], e["more_nodes"]) for e in events if e["type"] == "pending"] == [("new", 1)]
    assert not pool.state.tables.held_up


@pytest.mark.parametrize("spare", [0, 3])
def test_headroom_keeps_its_promise_to_work_that_is_lost_during_an_import(spare):
    """Oldest first, the small would take the only room that the large can use."""
    sent = export([host("a", 2)] if spare else [host("a", 3), host("b", 2)])
    lost = adopt("small", "own", {"cpu": 2}), adopt("large", "own", {"cpu": 3})
    pool = Harness(*sent, node("own", cpu=5), *lost, configure(policy="spread"))
    pool.send(node("open", cpu=spare), configure(headroom={"scope": "node", "failures": 1}))
    events = pool.send(*sent[:-2], {"type": "node_down", "node": "own"}, *sent[-2:])
    assert running(pool).keys() == {"small", "large"} and "move_started" not in kinds(events)


def test_a_spread_counts_the_domains_that_an_import_has_closed():
    sent = export([host("a", labels={"zone": "east"})])
    pool = Harness(node("own", {"zone": "west"}, cpu=4), *sent, sent[0])
    spread = {"tags": ["web"], "rules": [{"kind": "spread", "tag": "web", "scope": "zone"}]}
    pool.send(*(place(f"web{n}", **spread) for n in range(4)))
    assert running(pool).keys() == {"web0"}
    pool.send(*sent[1:])
    assert sorted(on for on, _ in running(pool).values()) == ["a", "a", "own", "own"]


def test_half_an_import_raises_no_alarm_and_fails_no_batch():
    sent = export("abc", vm("x", "a"))
    pool = Harness(*sent, *sent[:3], place("new"))
    selector = pool.pool.placer.selector
    assert (survival(selector).survives, why(selector, "new")["fixes"]) == (None, [])
    assert "scheduled" in kinds(pool.send({"type": "schedule", "id": "s", "etc": [[1, 2, 3]]}))
    pool.send(*sent[3:])
    assert survival(selector).survives


def test_a_search_that_an_import_overlaps_is_answered_from_the_whole_import():
    sent = export("ab", vm("x", "a"))
    pool = Harness(*sent)
    pool.send_together({"type": "check_failover"}, *sent[:2])
    [key] = pool.state.tables.plan_requests
    stale = answers.answer(pool.pool.placer.selector, key)
    assert not pool.pool.handle(stale)
    pool.send_together(*sent[2:])
    [checked] = map(orjson.loads, pool.pool.handle(stale))
    assert checked["type"] == "failover_checked" and checked["survives"]


def test_an_export_without_its_prunes_is_audited_with_open_hosts():
    sent = [each for each in export("ab", vm("x", "a")) if each["type"] != "prune"]
    [found] = audit(sent).pools
    assert found.failover == audit(export("ab", vm("x", "a"))).pools[0].failover


def test_a_plan_outlasts_an_import():
    sent = export("ab", *(vm(name, "a") for name in "wxyz"))
    pool = Harness(*sent, configure(max_moving=1), manual_moves=True)
    pool.send({"type": "rebalance"}, *sent)
    assert "move_started" in kinds(pool.send({"type": "move_done", "move": 1}))


def test_room_that_came_free_during_an_import_is_not_used_once_its_node_is_gone():
    pool = Harness(node("a", cpu=2), place("x", {"cpu": 2}), export("h")[0], place("y", {"cpu": 2}))
    pool.send({"type": "release", "id": "x"}, {"type": "remove_node", "node": "a"})
    events = pool.send({"type": "prune", "source": "vmware", "of": "nodes", "keep": []})
    assert kinds(events) == {"accepted", "pending"}
    assert not pool.state.nodes


@pytest.mark.parametrize(
    "mover",
    [{"type": "move", "id": "x", "to": "b"}, {"type": "drain", "node": "a"}, {"type": "rebalance"}],
)
def test_a_host_may_leave_with_a_move_on_its_way_there_while_work_waits(mover):
    work = vm("x", "a", 2), vm("y", "a", 2)
    pool = Harness(*export("ab", *work), place("big", {"cpu": 9}), manual_moves=True)
    assert "move_started" in kinds(pool.send(mover))
    assert "rejected" not in kinds(pool.send(*export("a", *work)))
    assert (list(pool.state.nodes), len(pool.state.tables.moves)) == (["a"], 0)


def test_a_drain_waits_for_the_second_half_of_a_connectors_swap():
    connector = configure(connector={"cluster": "proxmox/lab", "acts": True})
    work = vm("x", "a", 4), vm("y", "b", 4), vm("z", "c", 4), vm("small", "d", 1)
    pool = Harness(connector, *export("abcd", *work), manual_moves=True)
    pool.send({"type": "cordon", "node": "d"}, {"type": "drain", "node": "c"})
    changes = export("abcd", vm("x", "b", 4), vm("y", "a", 4), *work[2:])[4:]
    assert not kinds(pool.send(*changes)) & {"move_started", "violation"}


@pytest.mark.parametrize(("size", "rules"), [(3, {}), (1, APART)])
def test_work_that_only_waits_in_its_source_gives_way_to_what_runs_there(size, rules):
    waiting = vm("waits", None, size, **rules)
    pool = Harness(*export("a", waiting))
    assert running(pool).keys() == {"waits"}
    assert "violation" not in kinds(pool.send(*export("a", waiting, vm("x", "a", size, **rules))))
    assert (running(pool).keys(), pool.state.requests["waits"].unplaced()) == ({"x"}, 1)


def test_an_export_with_a_pod_that_preempts_ends_alike_each_time():
    sent = export("a", vm("low", "a", 4, evictable=True), vm("high", None, 3, priority=5))
    pool = Harness(*sent)
    assert "violation" not in kinds(pool.send(*sent))
    assert running(pool) == {"high": ("a", 3)}
