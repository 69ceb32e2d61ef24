"""What headroom promises, and that `node_down` then keeps the promise."""

import random
from itertools import combinations

import pytest

from moorage.model.settings import Headroom
from moorage.scheduling.headroom import guard, reserve
from moorage.scheduling.headroom.exposure import is_protected
from moorage.scheduling.headroom.margin import Margin
from moorage.web import views
from tests.support.harness import Harness, adopt, configure, node, place, release, rule
from tests.support.hosts import NAS, do, guest, host, told
from tests.support.seeds import seeds
from tests.support.state import StoredHarness


def keeping(failures=1, scope="node", **settings):
    return configure(headroom={"scope": scope, "failures": failures}, **settings)


def cpu(amount):
    return {"cpu": amount}


def pool_of(*sizes, **settings):
    nodes = (node(name, cpu=size) for name, size in zip("abcdefgh", sizes, strict=False))
    return Harness(keeping(**settings), *nodes)


def apart(tag, scope="node"):
    return {"tags": [tag], "rules": [rule("anti_affinity", tag, scope)]}


def test_it_counts_packing_and_not_totals():
    pool = pool_of(6, 4, 4)
    pool.send(adopt("big", "a", cpu(4)), adopt("x", "b", cpu(1), movable=False))
    only_c = [{"kind": "label", "key": "node", "in": ["c"]}]
    assert told(pool.send(place("y", movable=False, rules=only_c))) == ["pending y headroom"]
    assert told(pool.send(release("x"))) == ["released x b", "placed y c"]


def test_another_node_is_tried_if_the_policys_own_would_cost_the_headroom():
    pool = pool_of(4, 4, 4, policy="spread")
    pool.send(adopt("big", "a", cpu(4)), adopt("x", "b"))
    assert told(pool.send(place("y"))) == ["placed y b"]


@pytest.mark.parametrize("change", [node("c", cpu=4), keeping(0), release("prod")])
def test_what_waits_for_headroom_starts_once_it_may(change):
    pool = pool_of(4, 4)
    pool.send(adopt("prod", "a", cpu(4)), place("dev", cpu(4)))
    fixes = views.why(pool.pool.placer.selector, "dev")["remedies"]
    assert {"Add 1 node like a.", "Keep no headroom."} <= set(fixes)
    assert any(each.startswith("placed dev") for each in told(pool.send(change)))


def test_only_evictable_work_that_would_give_way_may_use_the_room():
    pool = pool_of(4, 4)
    pool.send(adopt("prod", "a", cpu(4), priority=5))
    assert told(pool.send(place("peer", evictable=True, priority=5))) == ["pending peer headroom"]
    pool.send(do("tenant", "owed", guarantee=cpu(4)))
    assert told(pool.send(place("sure", evictable=True, tenant="owed"))) == [
        "pending sure headroom"
    ]
    assert told(pool.send(place("filler", evictable=True, count=4))) == ["placed filler b"] * 4
    assert "placed prod b" in told(pool.send(do("node_down", node="a")))


def test_a_restart_goes_before_older_work_that_asks_alike_and_holds_the_room():
    pool = pool_of(4, 4, patience=10)
    pool.send(place("prod", cpu(4)), place("dev", cpu(4)), place("vip", cpu(3), priority=9))
    pool.send(configure() | {"at": 100})
    assert "placed prod b" in told(pool.send(do("node_down", node="a")))


def test_a_restart_that_finds_no_room_may_still_use_the_headroom_later():
    pool = StoredHarness(keeping(), node("a", cpu=4), node("b", cpu=4), place("dev", count=1))
    pool.send(release("dev"), adopt("x", "b", cpu(4)), place("old", cpu(4)))
    pool.send(adopt("prod", "a", cpu(4)), do("node_down", node="a"))
    pool = StoredHarness.restarted(pool.save())
    assert "placed prod b" in told(pool.send(release("x")))
    assert not pool.state.tables.restarts


def test_storage_and_rules_count():
    pool = Harness(keeping(), host("a", vms=NAS), host("b", 4, vms=NAS), host("c", 64))
    assert told(pool.send(guest("db", "db.img", cpu=4)))[0].startswith("placed")
    assert told(pool.send(guest("log", "log.img", cpu=1))) == ["pending log headroom"]
    pool = pool_of(8, 8, 8)
    assert "rules" in pool.send(place("etcd", count=3, **apart("etcd")))[0]["detail"]
    assert told(pool.send(place("web", count=2, **apart("web"))))[1].startswith("placed")


def test_work_that_could_never_restart_holds_up_nobody_else():
    pool = pool_of(16, 4, 4)
    pool.send(adopt("huge", "a", cpu(8)), *(adopt(f"e{n}", n, **apart("e")) for n in "abc"))
    assert told(pool.send(place("small")))[0].startswith("placed")
    assert '"movable": false' in pool.send(place("large", cpu(5)))[0]["detail"]
    assert told(pool.send(place("tied", cpu(5), movable=False))) == ["placed tied a"]


def test_a_resize_and_a_start_wait_for_headroom_and_a_drain_does_not():
    pool = pool_of(4, 4, 4)
    pool.send(place("cold", cpu(2), movable=False), do("stop", "cold"))
    pool.send(adopt("x", "a", cpu(3)), adopt("y", "b", cpu(3)), adopt("z", "c", movable=False))
    grow = do("resize", "z", resources=cpu(2))
    assert told(pool.send(grow | {"wait": False})) == ["rejected z no_room"]
    assert told(pool.send(grow)) == ["pending z headroom"]
    assert told(pool.send(release("y")))[-1] == "resized z c"
    assert "drained a" in told(pool.send(do("drain", node="a")))


def test_a_gang_that_its_rules_stop_halfway_does_not_restart_in_part():
    nodes = (node(name, {"rack": name[0]}, cpu=2) for name in ("a1", "a2", "b1", "b2"))
    pool = Harness(*nodes, place("gang", count=3, together=True, **apart("g")))
    pool.send(keeping(scope="rack"))
    assert told(pool.send(do("node_down", node=["a1", "a2"])))[-1] == "pending gang rules"


def test_optional_moves_keep_the_headroom_and_repair_restores_it():
    pool = pool_of(4, 4, 4)
    pool.send(adopt("big", "a", cpu(4)), adopt("x", "b"), adopt("y", "b"))
    assert told(pool.send(do("move", "y", to="c"))) == ["rejected y no_room"]
    assert told(pool.send(do("rebalance"))) == ["planned"]
    pool.send(adopt("z", "c"))
    status = views.status(pool.pool.placer.selector)["failover"]
    assert (status["survives"], status["at_risk"]) == (False, [["a"]])
    assert status["remedies"] == [
        "Move work with: moorage rebalance --goal repair",
        "Add 1 node like a.",
    ]
    planned = pool.send(do("rebalance", goal="repair"))[1]
    assert (planned["count"], planned["after"]["keeps_headroom"]) == (1, True)
    assert views.status(pool.pool.placer.selector)["failover"]["survives"]


def test_status_says_whether_a_pool_with_no_headroom_would_survive():
    pool = Harness(node("a", cpu=4), node("b", cpu=4), adopt("db", "a", cpu(4)))
    assert views.status(pool.pool.placer.selector)["failover"]["survives"]
    pool.send(do("cordon", node="b"))
    status = views.status(pool.pool.placer.selector)["failover"]
    assert status["at_risk"] == [["a"]] and "Bring b back into service." in status["remedies"]


def test_restarts_are_announced_by_priority_however_they_were_packed():
    pool = pool_of(8, 4, 4, policy="spread")
    for name, size, priority in ("big", 4, 0), ("mid", 2, 5), ("top", 2, 9):
        pool.send(adopt(name, "a", cpu(size), priority=priority))
    events = pool.send(do("node_down", node="a"))
    assert [each["id"] for each in events if each["type"] == "placed"] == ["top", "mid", "big"]


@pytest.mark.parametrize("settings", [keeping(2), keeping(scope="rack")])
def test_the_promise_is_kept_when_its_nodes_go_down_one_by_one(settings):
    racks = {"a": "r1", "b": "r1", "c": "r2", "d": "r3"}
    pool = Harness(settings, *(node(name, {"rack": rack}, cpu=4) for name, rack in racks.items()))
    pool.send(configure(make_room=False, policy="spread"))
    pool.send(adopt("big", "b", cpu(4)), adopt("s1", "a"), adopt("s2", "a"))
    pool.send(do("node_down", node="a"), do("node_down", node="b"))
    assert not pool.state.pending


@pytest.mark.parametrize("waiting", [0, 1])
def test_members_that_were_waiting_already_take_no_part_in_the_restart(waiting):
    pool = pool_of(4, 4, policy="pack")
    pool.send(place("web", cpu(2), count=2, priority=1), do("stop", "web", index=waiting))
    pool.send(adopt("db", "a", cpu(2)))
    assert told(pool.send(do("start", "web"))) == ["pending web headroom"]
    events = pool.send(do("node_down", node="a"))
    placed = [(each["id"], each["index"]) for each in events if each["type"] == "placed"]
    assert placed == [("web", 1 - waiting), ("db", 0)]
    assert pool.state.requests["web"].phase(waiting) == "waiting"


@pytest.mark.parametrize("change", [{"evictable": False}, {"priority": 9}])
def test_an_update_cannot_spend_the_headroom(change):
    pool = pool_of(4, 4)
    pool.send(adopt("prod", "a", cpu(4), priority=1), place("dev", cpu(4), evictable=True))
    assert told(pool.send(do("update", "dev", **change))) == ["rejected dev no_room"]
    assert told(pool.send(do("update", "dev", priority=-1))) == []


def test_work_starts_once_its_guarantee_is_lifted():
    pool = pool_of(4, 4)
    pool.send(adopt("x", "a", cpu(4), priority=5), do("tenant", "u", guarantee=cpu(4)))
    pool.send(place("y", evictable=True, tenant="u"))
    assert told(pool.send(do("tenant", "u", guarantee={}))) == ["placed y b"]


@pytest.mark.parametrize("had_no_room", [False, True])
def test_no_room_is_held_for_what_waits_for_headroom(had_no_room):
    pool = pool_of(4, 4, patience=10, make_room=False)
    pool.send(adopt("x", "a", cpu(2), priority=1), adopt("y", "b", movable=False))
    steps = [release("y"), place("big", cpu(4), priority=1), configure() | {"at": 100}]
    pool.send(*(steps[1:] + steps[:1] if had_no_room else steps))
    assert told(pool.send(place("fill", cpu(4), evictable=True))) == ["placed fill b"]


def test_no_moves_are_made_for_a_resize_that_would_then_lack_headroom():
    pool = pool_of(4, 4, 4)
    pool.send(adopt("x", "a", cpu(2)), adopt("y", "a", cpu(2)), adopt("z", "b", cpu(3)))
    events = told(pool.send(do("resize", "x", resources=cpu(4))))
    assert events == ["pending x fragmentation", "pending x headroom"]


def test_status_knows_of_quotas_and_a_scope_must_exist():
    pool = pool_of(4, 4)
    pool.send(adopt("x", "a", cpu(2), tenant="t"), do("tenant", "t", quota=cpu(2)))
    assert views.status(pool.pool.placer.selector)["failover"]["survives"]
    pool.send(do("tenant", "t", quota=cpu(1)))
    assert views.status(pool.pool.placer.selector)["failover"]["at_risk"] == [["a"]]
    assert told(pool.send(keeping(scope="rak"))) == ["rejected unknown"]


def random_request(rng, name):
    cores = rng.choice([1, 1, 2, 2, 4, 8])
    fields = {"priority": rng.choice([0, 5, 9])}
    fields |= rng.choice(
        [{}] * 6
        + [
            apart(f"g{rng.randrange(4)}"),
            apart(f"r{rng.randrange(9)}", "rack"),
            {"tags": [f"g{rng.randrange(4)}"]},
            {"evictable": True, "priority": rng.choice([-1, 0, 5])},
            {"evictable": True, "priority": -1, "tags": [f"g{rng.randrange(4)}"]},
            {"movable": False},
            {"count": 2},
            {"count": 3, "min_count": 1, "tags": [name], "rules": [rule("spread", name, "rack")]},
            {"count": 2, "tags": [name], "rules": [rule("affinity", name)]},
            {"rules": [{"kind": "label", "key": "rack", "not_in": ["r0"]}]},
            {"cores": 1},
        ]
    )
    return place(name, {"cpu": cores, "memory": f"{cores * rng.choice([2, 4])}Gi"}, **fields)


def random_change(rng, name):
    update = do("update", name, evictable=rng.random() < 0.5, priority=rng.choice([-1, 0, 9]))
    grow = do("resize", name, resources=cpu(rng.choice([1, 4])))
    others = (
        do("scale", name, count=rng.randint(1, 3)),
        do("stop", name, index=0),
        do("start", name),
    )
    return rng.choice([release(name)] * 4 + [update, grow, *others])


@pytest.mark.parametrize("seed", seeds(3))
def test_after_any_history_a_new_process_restarts_all_that_was_promised(seed, monkeypatch):
    rng = random.Random(seed)
    failures, scope = [(1, "node"), (1, "rack"), (2, "node")][seed % 3]
    if seed % 2:  # as in a large pool
        monkeypatch.setattr(reserve, "FEW_LOSSES", 0)
        monkeypatch.setattr(guard, "MANY_LOSSES", 0)
    racks = {f"n{i}": f"r{i % 4}" for i in range(8 if failures == 1 else 6)}
    nodes = (
        node(n, {"rack": r}, cpu=rng.choice([16, 24]), memory="64Gi") for n, r in racks.items()
    )
    policy = rng.choice(["adaptive", "pack", "spread"])
    pool = StoredHarness(keeping(failures, scope, policy=policy, make_room=False), *nodes)
    for number in range(70):
        is_change = pool.state.requests and rng.random() < 0.3
        change = is_change and random_change(rng, rng.choice(sorted(pool.state.requests)))
        events = pool.send((change or random_request(rng, f"v{number}")) | {"at": 10 * number})
        assert not {"retried", "internal"} & {e.get("reason", e["type"]) for e in events}
    assert guard.guard_of(pool.pool.placer.selector).holds()
    stored = pool.save()
    assert guard.guard_of(Harness.restarted(stored).pool.placer.selector).holds()
    promised = {
        request.id: len(request.members)
        for request in pool.state.requests.values()
        if is_protected(request.spec)
    }
    domains = {}
    for name, rack in racks.items():
        domains.setdefault(rack if scope == "rack" else name, []).append(name)
    for lost in combinations(domains.values(), failures):
        after = Harness.restarted(stored)
        events = after.send(do("node_down", node=[name for names in lost for name in names]))
        for name, count in promised.items():
            request = after.state.requests[name]
            assert len(request.members) >= count, (request.spec.text, told(events), events[-1])


def countable_request(rng, name, nodes):
    tag, scope = f"g{rng.randrange(6)}", rng.choice(["node", "node", "rack"])
    fields = rng.choice(
        [{}] * 3
        + [
            apart(tag),
            apart(name, scope) | {"count": rng.randint(2, 4), "min_count": 1},
            {"tags": [tag]},
            {"tags": [tag], "rules": [rule("cardinality", tag, max=2)]},
            {"rules": [rule("anti_affinity", tag, scope)], "movable": rng.random() < 0.5},
            {"evictable": True, "priority": -1},
        ]
    )
    if "count" in fields or rng.random() < 0.8:
        return place(name, cpu(rng.randint(1, 3)), wait=False, **fields)
    return adopt(name, rng.choice(nodes), cpu(rng.randint(1, 3)), **fields)


@pytest.mark.parametrize("seed", seeds(4))
def test_a_pool_whose_margin_is_ample_survives_each_loss_when_that_is_packed(seed, monkeypatch):
    rng = random.Random(seed)
    failures, scope = [(1, "node"), (1, "rack"), (2, "node"), (2, "rack")][seed % 4]
    monkeypatch.setattr(reserve, "MOST_COMBINATIONS", 50)
    names, headroom = [f"n{i}" for i in range(20)], Headroom(scope, failures)
    odd = [{}] * 8 + [{"taints": ["spot"]}, {"capacity": cpu(2), "overcommit": cpu(4)}]
    nodes = (
        node(name, {"rack": f"r{i // 2}"}, cpu=rng.choice([6, 8])) | rng.choice(odd)
        for i, name in enumerate(names)
    )
    pool = Harness(configure(make_room=False, policy=rng.choice(["pack", "spread"])), *nodes)
    margin = Margin(selector := pool.pool.placer.selector, headroom)
    verdicts = {margin.is_ample()}
    for number in range(120):
        is_change = pool.state.requests and rng.random() < 0.3
        change = is_change and random_change(rng, rng.choice(sorted(pool.state.requests)))
        pool.send(change or countable_request(rng, f"v{number}", names))
        if not margin.tally:
            margin = Margin(selector, headroom)
        verdicts.add(margin.is_ample())
        if margin.tally:
            packed = reserve.Reserve(selector, headroom)
            assert not ([*packed.failing()] or packed.barred or packed.exposure.homes_of_hopeless())
    assert verdicts == {True, False}


@pytest.mark.parametrize("scope", ["node", "rack"])
def test_a_roomy_pool_packs_no_loss_until_a_rule_could_bar_the_room(scope, monkeypatch):
    pool = Harness(
        keeping(scope=scope), *(node(f"n{i}", {"rack": f"r{i // 2}"}, cpu=8) for i in range(24))
    )
    domains = 24 if scope == "node" else 12
    with monkeypatch.context() as patch:
        patch.setattr(guard, "Reserve", None)
        events = pool.send(*(place(f"v{n}", **apart("db", scope)) for n in range(2)))
        assert views.status(pool.pool.placer.selector)["failover"]["survives"]
    events += pool.send(*(place(f"v{n}", **apart("db", scope)) for n in range(2, domains)))
    assert [each["type"] for each in events] == ["placed"] * (domains - 1) + ["pending"]


def test_many_failures_in_a_large_pool_are_planned_in_stripes(monkeypatch):
    monkeypatch.setattr(reserve, "MOST_COMBINATIONS", 1)
    names = [f"n{i}" for i in range(9)]
    pool = StoredHarness(keeping(2), *(node(name, cpu=4) for name in names))
    pool.send(place("web", count=36, min_count=1))
    running, stored = len(pool.state.requests["web"].members), pool.save()
    assert 24 <= running <= 28
    for lost in list(combinations(names, 2))[::5]:
        after = Harness.restarted(stored)
        after.send(do("node_down", node=list(lost)))
        assert len(after.state.requests["web"].members) == running


@pytest.mark.parametrize("others", [0, 400])
def test_status_knows_that_a_waiting_request_would_take_the_quota_of_lost_work(others):
    pool = Harness(*(node(name, cpu=1000) for name in "abcdefgh"), do("tenant", "t", quota=cpu(2)))
    pool.send(*[place("other", count=others)] if others else [], place("x", cpu(2), tenant="t"))
    assert views.status(pool.pool.placer.selector)["failover"]["survives"]
    pool.send(place("y", cpu(2), tenant="t"), configure(at=1000))
    home = pool.state.member("x", 0).node.id
    assert views.status(pool.pool.placer.selector)["failover"]["at_risk"] == [[home]]
    assert "pending x quota" in told(pool.send(do("node_down", node=home)))
