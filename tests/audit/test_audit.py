"""An audit's answers, each checked by carrying it out on a pool of its own."""

import json
import random

import pytest

from moorage.audit.survey import Questions, audit
from moorage.audit.wording import Wording
from moorage.estates.commands import commands
from moorage.estates.reading import read_estate
from moorage.formats.reading import InputError
from tests.estates import exports as rv
from tests.estates.test_proxmox import guest, host
from tests.support import kubernetes as k8s
from tests.support.harness import Harness, adopt, configure, node, place, rule
from tests.support.seeds import seeds

GIB = 1 << 30


def audited(pool, **questions):
    (found,) = audit(pool, questions=Questions(**questions)).pools
    return found


def exported(tmp_path, document):
    (path := tmp_path / "export.json").write_text(json.dumps(document))
    estate = read_estate([path])
    (found,) = audit(commands(estate), estate).pools
    return found


def said(found):
    return " ".join(each for answer in Wording(found).answers() for each in answer.sentences)


def random_pool(seed):
    dice = random.Random(seed)
    room = {f"n{number}": dice.choice([16, 16, 24]) for number in range(dice.randint(3, 7))}
    pool = [
        node(name, {"rack": f"r{number % 3}"}, cpu=size, memory=f"{4 * size}Gi")
        for number, (name, size) in enumerate(room.items())
    ]
    for number in range(int(len(room) * dice.uniform(1.5, 4))):
        name, size = dice.choice(list(room)), dice.choice([1, 2, 4, 6, 9])
        if room[name] >= size:
            room[name] -= size
            tag = f"pair{number // 2}"
            apart = {"tags": [tag], "rules": [rule("anti_affinity", tag)]} if number < 4 else {}
            resources = {"cpu": size, "memory": f"{size * dice.choice([2, 4])}Gi"}
            pool.append(adopt(f"v{number}", name, resources, **apart))
    return pool


def after(pool, moves):
    harness = Harness(*pool)
    for each in moves:
        assert harness.state.requests[each.id].members[each.index].node.id == each.source
        events = harness.send({"type": "move", "id": each.id, "index": each.index, "to": each.to})
        assert "moved" in [event["type"] for event in events], events
    return harness


def answer(harness, kind, command):
    return next(each for each in harness.send(command) if each["type"] == kind)


def check(harness, scope="node"):
    return answer(harness, "failover_checked", {"type": "check_failover", "scope": scope})


def starts(harness, resources):
    harness.send(configure(make_room=False))
    events = harness.send(place("new", resources, wait=False))
    harness.send({"type": "release", "id": "new"})
    return "placed" in [each["type"] for each in events]


@pytest.mark.parametrize("seed", seeds(6))
def test_each_answer_holds_when_it_is_carried_out(seed):
    pool = random_pool(seed)
    found = audited(pool)
    for each in found.failover:
        real = check(Harness(*pool), each.scope)
        stuck = {f["domain"]: {s["id"] for s in f["stuck"]} for f in real["failures"]}
        assert {r.domain: {s.id for s in r.stuck} for r in each.at_risk} == stuck
    for each in found.largest:
        harness, step = Harness(*pool), GIB if each.most == "memory" else 1
        more = {"cpu": 1, "memory": GIB, each.most: each.now.resources[each.most] + step}
        assert starts(harness, each.now.resources)
        assert not starts(harness, more)
        if moved := each.after_moves:
            assert moved.resources[each.most] > each.now.resources[each.most]
            assert starts(after(pool, moved.moves), moved.resources)
    if found.switch_off.nodes:
        harness = after(pool, found.switch_off.moves)
        for name in found.switch_off.nodes:
            assert harness.send({"type": "remove_node", "node": name})[0]["type"] == "accepted"
        assert check(harness)["survives"] or not found.survives
    for plan in filter(lambda plan: plan.moves, (found.balance, found.rules.repair)):
        harness = after(pool, plan.moves)
        look = {"type": "rebalance", "dry_run": True, "max_moves": 0}
        assert answer(harness, "planned", look)["before"].items() <= plan.after.items()
        assert check(harness)["survives"] or not found.survives or plan.puts_at_risk


def hosts(count, cpu=8):
    return [node(f"n{number}", {"rack": f"r{number // 2}"}, cpu=cpu) for number in range(count)]


def one_each(count, cpu=2):
    return [adopt(f"v{number}", f"n{number}", {"cpu": cpu}) for number in range(count)]


def test_a_spare_is_kept_and_only_the_work_of_the_others_moves():
    found = audited([*hosts(6), *one_each(6)]).switch_off
    assert (len(found.nodes), len(found.moves), found.exact) == (3, 3, True)


def test_the_spare_is_one_that_could_take_the_work():
    ssd = {"rules": [{"kind": "label", "key": "disk", "in": ["ssd"]}]}
    pool = [node(name, {"disk": "ssd"}, cpu=4) for name in "ab"]
    pool += [node(name, cpu=64) for name in "cd"] + [adopt("db", "a", {"cpu": 4}, **ssd)]
    assert audited(pool).switch_off.nodes == ["c", "d"]


def test_replicas_that_run_apart_need_a_node_more_than_their_number():
    apart = {"tags": ["db"], "rules": [rule("anti_affinity", "db")]}
    replicas = [each | apart for each in one_each(3, cpu=1)]
    assert len(audited([*hosts(6), *replicas]).switch_off.nodes) == 2
    found = audited([*hosts(3), *replicas])
    assert (found.survives, found.failover[0].remedy.add_nodes) == (False, 1)


def test_the_pools_own_headroom_is_kept_and_the_loss_of_a_rack_is_warned_of():
    pool = [*hosts(6), *one_each(2, cpu=8)]
    found = audited([*pool, configure(headroom={"failures": 2})])
    assert len(found.switch_off.nodes) == 2
    found = audited(pool)
    assert (len(found.switch_off.nodes), found.switch_off.puts_at_risk) == (3, ["rack"])
    assert "The loss of a rack could then leave workloads down." in said(found)


def test_work_that_cannot_move_is_at_risk_but_does_not_keep_other_nodes_on():
    found = audited([*hosts(4), adopt("nas", "n3", {"cpu": 2}, movable=False), *one_each(1)])
    (risk,) = found.failover[0].at_risk
    assert (risk.domain, risk.stuck[0].movable, found.failover[0].remedy) == ("n3", False, None)
    assert len(found.switch_off.nodes) == 2
    assert "with no more workloads at risk than now" in said(found)


def test_an_answer_says_when_the_searches_were_cut_short(monkeypatch):
    pool = [*hosts(3), adopt("big", "n0", {"cpu": 6})]
    pool += [adopt(f"v{number}", f"n{number}", {"cpu": 3}) for number in (1, 2)]
    assert audited(pool).survives
    monkeypatch.setattr("moorage.audit.failures.CHECK_WORK", 0)
    found = audited(pool)
    assert (found.survives, found.failover[0].exact) == (False, False)
    assert "Not exact" in said(found)


def test_broken_rules_and_overfilled_nodes_are_listed_with_the_moves_that_mend_them():
    apart = {"tags": ["db"], "rules": [rule("anti_affinity", "db")]}
    pool = [*hosts(4), *(adopt(name, "n0", {"cpu": 1}, **apart) for name in "ab")]
    pool += [adopt(name, "n1", {"cpu": 5}) for name in "cd"]
    found = audited(pool).rules
    assert [(each.node, each.name, each.detail) for each in found.broken] == [
        ("n1", None, "it is overfilled by 2 cpu"),
        ("n0", "a", 'it shares its host with b, against the rule "db"'),
        ("n0", "b", 'it shares its host with a, against the rule "db"'),
    ]
    assert (len(found.repair.moves), found.repair.after["violations"]) == (2, 0)


def test_the_largest_evicts_nobody_and_heeds_no_quota():
    low = adopt("low", "n0", {"cpu": 5}, priority=-5, evictable=True)
    quota = {"type": "tenant", "id": "default", "quota": {"cpu": 5}}
    (found,) = audited([*hosts(1), low, quota]).largest
    assert (found.now.resources, found.after_moves) == ({"cpu": 3}, None)


def test_a_file_of_commands_is_audited_as_it_ends():
    found = audit([*hosts(2), place("web", {"cpu": 2}, count=2), place("huge", {"cpu": 99}),
                   adopt("lost", "nowhere", {"cpu": 1})])  # fmt: skip
    (pool,) = found.pools
    assert (pool.running, [each.id for each in pool.waiting]) == (2, ["huge"])
    assert "these were rejected: lost (" in found.left_out[0]


def test_other_labels_are_tried_when_asked_for():
    pool = [node(name, {"feed": "A"}, cpu=4) for name in ("n0", "n1")] + one_each(1)
    assert [each.survives for each in audited(pool, scopes=["feed"]).failover] == [True, False]
    with pytest.raises(InputError, match="no node has the label 'fed'"):
        audited(pool, scopes=["fed"])


def test_daemons_go_with_their_node_and_pending_pods_are_not_placed(tmp_path):
    items = [k8s.node(name) for name in "abcd"]
    items += [k8s.pod(f"logs-{name}", name, owner="DaemonSet") for name in "abcd"]
    items += [k8s.pod(f"web-{name}", name, cpu="1500m") for name in "abc"]
    items += [k8s.pod("late", cpu="3"), k8s.pod("huge", cpu="5")]
    found = exported(tmp_path, k8s.listing(*items))
    assert (found.running, found.survives, len(found.switch_off.nodes)) == (7, True, 1)
    assert found.largest[0].now.resources == {"cpu": 3, "memory": 16 * GIB}
    late, huge = found.waiting
    assert (late.reason, "needs 5 cpu" in huge.reason) == ("it would fit on d", True)


def test_a_pod_that_would_be_preempted_is_at_risk(tmp_path):
    pods = k8s.pod("vip", "a", cpu="3", priority=9), k8s.pod("batch", "b", cpu="3")
    found = exported(tmp_path, k8s.listing(k8s.node("a"), k8s.node("b"), *pods))
    stuck = {each.domain: [s.name for s in each.stuck] for each in found.failover[0].at_risk}
    assert stuck == {"a": ["shop/batch"], "b": ["shop/batch"]}


def test_a_risk_that_comes_only_of_the_assumed_ratio_says_so(tmp_path):
    guests = [guest(100 + n, "ab"[n % 2], maxcpu=16, maxmem=GIB) for n in range(6)]
    found = exported(tmp_path, [host("a"), host("b"), *guests])
    assert (found.survives, found.failover[0].is_only_cpu) == (False, True)
    assert found.failover[0].at_risk[0].stuck[0].name.startswith("mail (10")
    assert "only by the assumed limit on CPU" in said(found)


def test_an_export_with_measured_use_is_still_evened_out(tmp_path):
    found = exported(tmp_path, [*map(host, "abc"), *(guest(100 + n) for n in range(3))])
    assert (found.hosts[0].used["cpu"], len(found.balance.moves)) == (3, 2)


@pytest.mark.parametrize(("count", "spare"), [(3, 0), (4, 0), (5, 1), (8, 2)])
def test_proxmox_keeps_its_quorum_through_one_more_failure(tmp_path, count, spare):
    found = exported(tmp_path, [*map(host, "abcdefgh"[:count]), guest(100)])
    assert (len(found.switch_off.nodes), found.switch_off.limited_by) == (spare, "quorum")
    assert found.failover[0].loses_quorum == []


@pytest.mark.parametrize("others", [[], [host("c", status="offline")]])
def test_room_without_quorum_is_not_called_safe(tmp_path, others):
    found = exported(tmp_path, [host("a"), host("b"), *others, guest(100)])
    assert (found.survives, found.failover[0].loses_quorum) == (True, ["a", "b"])
    assert "Without a or b, the cluster has no quorum" in said(found)
    assert "survives" not in Wording(found).verdict()


def test_the_control_plane_is_never_switched_off(tmp_path):
    role = "node-role.kubernetes.io/control-plane"
    items = [k8s.node("cp", {role: ""}, taints=[{"key": role, "effect": "NoSchedule"}])]
    items += [*map(k8s.node, "abc"), k8s.pod("etcd", "cp", owner="Node"), k8s.pod("web", "a")]
    found = exported(tmp_path, k8s.listing(*items))
    assert (found.switch_off.nodes, found.failover[0].loses_quorum) == (["b"], ["cp"])


def using(cores, count):
    members = [{"id": f"v{number}", "cpu": cores} for number in range(count)]
    return {"type": "usage", "members": members}


def test_hosts_stay_on_for_the_use_that_was_measured():
    pool = [*(each | {"overcommit": {"cpu": 4}} for each in hosts(6)), *one_each(6, cpu=4)]
    assert len(audited([*pool, using(1, 6)]).switch_off.nodes) == 4
    found = audited([*pool, using(4, 6)]).switch_off
    assert (len(found.nodes), found.limited_by, found.overloads) == (2, "use", [])


def test_a_plan_that_overloads_a_host_says_so():
    pool = [each | {"overcommit": {"cpu": 4}} for each in hosts(2)] + one_each(2, cpu=6)
    pool.append(adopt("idle", "n0", {"cpu": 20}, movable=False))
    found = audited([*pool, using(5, 2)])
    assert found.balance.overloads == ["n1"]
    assert "1 node (n1) would then be overloaded" in said(found)


def test_a_vcls_vm_is_no_risk_keeps_no_host_on_and_is_never_moved(tmp_path):
    agents = [rv.vm(f"vCLS ({number})", name, Memory=65536) for number, name in enumerate("abc")]
    estate = read_estate([rv.save_csv(tmp_path, vHost=[*map(rv.host, "abc")], vInfo=agents)])
    (found,) = audit(commands(estate), estate).pools
    assert (found.survives, found.switch_off.moves) == (True, [])
    assert found.switch_off.nodes
