import pytest

from moorage.prediction import failover
from tests.support.harness import Harness, adopt, configure, node, place, rule
from tests.support.pools import SEEDS, RandomPool, running


def checked(harness, scope="node"):
    return harness.send({"type": "check_failover", "scope": scope})[-1]


def check(*commands, scope="node"):
    answer = checked(Harness(*commands), scope)
    assert answer["survives"] == (not answer["failures"])
    return answer["domains"], answer["failures"]


def stuck(failures):
    return {each["domain"]: [(m["id"], m["index"]) for m in each["stuck"]] for each in failures}


def test_a_pool_with_a_spare_node_survives():
    assert check(node("a", cpu=4), node("b", cpu=4), adopt("x", "a", {"cpu": 4})) == (2, [])


def test_the_newest_is_stuck_where_room_runs_out():
    work = [adopt(name, "a", {"cpu": 2}) for name in ("old", "new")]
    reason = "needs 2 cpu; the 1 open node has 1 cpu free in total"
    assert check(node("a", cpu=4), node("b", cpu=3), *work)[1] == [
        {"domain": "a", "count": 1, "stuck": [{"id": "new", "index": 0, "reason": reason}]}
    ]


def test_the_rule_at_fault_is_named():
    apart = {"tags": ["db"], "rules": [rule("anti_affinity", "db")]}
    _, failures = check(*(c for n in "ab" for c in (node(n, cpu=4), adopt(f"db-{n}", n, **apart))))
    assert stuck(failures) == {"a": [("db-a", 0)], "b": [("db-b", 0)]}
    assert "anti_affinity (tag db" in failures[0]["stuck"][0]["reason"]


def test_immovable_work_is_stuck():
    _, [failure] = check(node("a", cpu=4), node("b", cpu=4), adopt("x", "a", movable=False))
    assert "not movable" in failure["stuck"][0]["reason"]


def test_a_zone_fails_as_one():
    east = [node(name, {"zone": "east"}, cpu=4) for name in "ab"]
    pool = *east, node("c", {"zone": "west"}, cpu=1), node("d", cpu=1), adopt("x", "a", {"cpu": 2})
    assert check(*pool) == (4, [])
    count, failures = check(*pool, scope="zone")
    assert (count, stuck(failures)) == (2, {"east": [("x", 0)]})


def test_one_that_needs_a_younger_neighbour_restarts_after_it():
    web = adopt("web", "a", rules=[rule("affinity", "db")])
    assert check(node("a", cpu=4), node("b", cpu=4), web, adopt("db", "a", tags=["db"])) == (2, [])


def test_priority_goes_before_age():
    work = adopt("old", "a", {"cpu": 2}), adopt("vip", "a", {"cpu": 2}, priority=1)
    assert stuck(check(node("a", cpu=4), node("b", cpu=3), *work)[1]) == {"a": [("old", 0)]}


def test_partners_restart_together():
    pair = [adopt(a, "a", tags=[a], rules=[rule("affinity", b)]) for a, b in ("xy", "yx")]
    assert check(node("a", cpu=4), node("b", cpu=4), *pair) == (2, [])


def test_a_victim_is_left_waiting_in_the_place_of_its_evictor():
    work = adopt("prod", "a", priority=1), adopt("filler", "b", evictable=True)
    _, failures = check(node("a", cpu=1), node("b", cpu=1), *work)
    assert stuck(failures) == {"a": [("filler", 0)], "b": [("filler", 0)]}
    assert failures[0]["stuck"][0]["reason"].startswith("it would be evicted")


def test_members_that_ask_alike_each_evict_behind_a_long_queue():
    work = [adopt(f"prod{n}", "a", priority=1) for n in range(2)]
    work += [adopt(f"filler{n}", "b", evictable=True) for n in range(2)]
    queue = [place(f"q{n}", {"cpu": 3 + n}) for n in range(100)]
    harness = Harness(node("a", cpu=2), node("b", cpu=2), *work, *queue)
    assert stuck(checked(harness)["failures"])["a"] == [("filler0", 0), ("filler1", 0)]
    harness.send({"type": "node_down", "node": "a"})
    assert running(harness) == {("prod0", 0): "b", ("prod1", 0): "b"}


NEEDS_A_MOVE = (
    *(node(name, cpu=4) for name in "abc"),
    *(adopt("x", "a", {"cpu": 4}), adopt("y", "b", {"cpu": 2}), adopt("z", "c", {"cpu": 2})),
)


def test_moves_count_only_under_make_room():
    assert check(*NEEDS_A_MOVE) == (3, [])
    assert stuck(check(configure(make_room=False), *NEEDS_A_MOVE)[1]) == {"a": [("x", 0)]}


def test_it_says_when_it_ran_out_of_time_to_search(monkeypatch):
    assert checked(Harness(*NEEDS_A_MOVE))["exact"]
    monkeypatch.setattr(failover, "MOST_WORK", 0)
    answer = checked(Harness(*NEEDS_A_MOVE))
    assert (answer["exact"], answer["survives"]) == (False, False)


@pytest.mark.parametrize("seed", SEEDS)
def test_it_lists_exactly_what_node_down_leaves_waiting(seed):
    pool, scope = RandomPool(seed), ["node", "node", "rack"][seed % 3]
    nodes, before = pool.harness.state.nodes.values(), running(pool.harness)
    domains = {each.domains.get(scope) for each in nodes if not each.down} - {None}
    predicted = stuck(checked(pool.harness, scope)["failures"]) if domains else {}
    for domain in domains:
        real = pool.again()
        real.send(
            {"type": "node_down", "node": [n.id for n in nodes if n.domains.get(scope) == domain]}
        )
        assert (
            set(predicted.get(domain, ())) & before.keys() == before.keys() - running(real).keys()
        )
