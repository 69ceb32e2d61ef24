import pytest

from moorage.migration.failover import check_failover
from tests.support.books import picture
from tests.support.harness import Harness, adopt, configure, node, rule
from tests.support.workloads import Workload


def check(*commands, scope="node"):
    return check_failover(Harness(*commands).pool.placer.desk.finder, scope)


def stuck(failures):
    return {each["domain"]: [(m["id"], m["index"]) for m in each["stuck"]] for each in failures}


def test_a_pool_with_a_spare_node_survives():
    assert check(node("a", cpu=4), node("b", cpu=4), adopt("x", "a", {"cpu": 4})) == (2, [])


def test_the_newest_is_stuck_where_room_runs_out():
    work = [adopt(name, "a", {"cpu": 2}) for name in ("old", "new")]
    reason = "no other open node has room for it"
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


@pytest.mark.parametrize("scope", ["node", "rack"])
@pytest.mark.parametrize("seed", range(25))
def test_it_predicts_what_node_down_does_and_changes_nothing(seed, scope):
    commands = [configure(make_room=False), *Workload(seed).commands(40)]
    harness = Harness(*commands)
    waiting = [request.id for request in harness.books.requests.values() if request.waiting]
    commands += [{"type": "release", "id": name} for name in waiting]
    harness = Harness(*commands)
    books = harness.pool.placer.books
    before = picture(books)
    predicted = stuck(check_failover(harness.pool.placer.desk.finder, scope)[1])
    assert picture(books) == before

    for domain in {host.domains.get(scope) for host in books.nodes.values()} - {None}:
        names = [host.id for host in books.nodes.values() if host.domains.get(scope) == domain]
        events = Harness(*commands).send({"type": "node_down", "node": names})
        lost, placed = (
            {(event["id"], event["index"]) for event in events if event["type"] == kind}
            for kind in ("lost", "placed")
        )
        assert set(predicted.get(domain, ())) == lost - placed
