"""Priced unevenness, partners that move together, and repair."""

import pytest

from tests.support.harness import Harness, adopt, configure, node, place, rule


def moves(events):
    return [(e["id"], e["from"], e["to"]) for e in events if e["type"] == "move_started"]


def kinds(events):
    return [event["type"] for event in events]


def where(pool, request_id):
    return pool.state.member(request_id, 0).node.id


def repair(pool, **fields):
    events = pool.send({"type": "rebalance", "goal": "repair", **fields})
    planned = next(event for event in events if event["type"] == "planned")
    return moves(events), planned["before"]["violations"], planned["after"]["violations"]


@pytest.mark.parametrize("nodes", [4, 30])
@pytest.mark.parametrize(("price", "extra"), [(0, False), (0.1, False), (1000, True)])
def test_extra_moves_are_made_only_if_the_evenness_is_worth_them(nodes, price, extra):
    pool = Harness(
        configure(unevenness_cost=price),
        *(node(f"n{i}", cpu=8) for i in range(nodes)),
        adopt("leaver", "n0"),
        *(adopt(f"crowd{i}", "n1", {"cpu": 2}) for i in range(4)),
    )
    events = pool.send({"type": "drain", "node": "n0"})
    assert "drained" in kinds(events)
    assert (len(moves(events)) > 1) == extra


def partners_among_forty(scope):
    """Only n39 has room for the pair, and only n0 could take a request for a whole node."""
    return Harness(
        *(node(f"n{i}", {"zone": f"z{i // 2}"}, cpu=8) for i in range(40)),
        *(adopt(f"fixed{i}", f"n{i}", {"cpu": 8}, movable=False) for i in (1, 38)),
        *(adopt(f"fixed{i}", f"n{i}", {"cpu": 7}, movable=False) for i in range(2, 38)),
        adopt("fixed39", "n39", {"cpu": 5}, movable=False),
        adopt("db", "n0", {"cpu": 2}, tags=["db"]),
        adopt("cache", "n0", rules=[rule("affinity", "db", scope)]),
    )


@pytest.mark.parametrize("scope", ["node", "zone"])
@pytest.mark.parametrize(
    ("command", "outcome"),
    [({"type": "drain", "node": "n0"}, "drained"), (place("large", {"cpu": 7}), "placed")],
)
def test_partners_move_together_in_a_large_pool(scope, command, outcome):
    events = partners_among_forty(scope).send(command)
    assert sorted(moves(events)) == [("cache", "n0", "n39"), ("db", "n0", "n39")]
    assert outcome in kinds(events) and "violation" not in kinds(events)


@pytest.fixture(params=[3, 40])
def pool(request):
    return Harness(*(node(f"n{i}", cpu=8) for i in range(request.param)))


def test_repair_moves_the_one_that_many_object_to(pool):
    pool.send(
        *(adopt(f"quiet{i}", "n0", rules=[rule("anti_affinity", "noisy")]) for i in range(3)),
        adopt("noisy", "n0", tags=["noisy"]),
    )
    made, before, after = repair(pool)
    assert ([name for name, *_ in made], before, after) == (["noisy"], 3, 0)
    assert repair(pool) == ([], 0, 0)


def test_repair_relieves_an_overfilled_node_with_one_move(pool):
    pool.send(*(adopt(f"j{i}", "n0", {"cpu": cpu}) for i, cpu in enumerate([1, 1, 1, 4, 4])))
    made, before, after = repair(pool)
    assert len(made) == 1 and made[0][0] in ("j3", "j4")
    assert before > after == 0


def test_repair_brings_company_to_what_cannot_move(pool):
    pool.send(
        adopt("db", "n1", tags=["db"]),
        adopt("cache", "n0", rules=[rule("affinity", "db")], movable=False),
    )
    assert repair(pool) == ([("db", "n1", "n0")], 1, 0)


def test_repair_keeps_to_max_moves_and_a_dry_run_moves_nothing(pool):
    apart = {"tags": ["db"], "rules": [rule("anti_affinity", "db")]}
    pool.send(*(adopt(f"db{i}", "n0", **apart) for i in range(3)))
    assert repair(pool, dry_run=True) == ([], 3, 0)
    assert {where(pool, f"db{i}") for i in range(3)} == {"n0"}
    made, before, after = repair(pool, max_moves=1)
    assert (len(made), before, after) == (1, 3, 2)


@pytest.mark.parametrize(
    "soft", [rule("anti_affinity", "web", soft=True), rule("spread", "web", soft=True)]
)
def test_repair_parts_replicas_that_prefer_to_be_apart(pool, soft):
    pool.send(*(adopt(f"web{i}", "n0", tags=["web"], rules=[soft]) for i in range(3)))
    assert len(repair(pool, max_moves=1)[0]) == len(repair(pool)[0]) == 1
    assert len({where(pool, f"web{i}") for i in range(3)}) == 3
    assert repair(pool) == ([], 0, 0)


def test_repair_moves_what_a_preference_objects_to_and_brings_what_it_wants(pool):
    wishes = [rule("anti_affinity", "noisy", soft=True), rule("affinity", "cache", soft=True)]
    pool.send(
        adopt("db", "n0", rules=wishes, movable=False),
        adopt("noisy", "n0", tags=["noisy"]),
        adopt("cache", "n1", tags=["cache"]),
    )
    assert len(repair(pool)[0]) == 2
    assert where(pool, "cache") == "n0" != where(pool, "noisy")


def test_repair_mends_hard_rules_before_soft_ones(pool):
    for name, soft in ("web", True), ("db", False):
        apart = {"tags": [name], "rules": [rule("anti_affinity", name, soft=soft)]}
        pool.send(*(adopt(f"{name}{i}", "n0", **apart) for i in range(2)))
    made, before, after = repair(pool, max_moves=1)
    assert (made[0][0][:2], before, after) == ("db", 2, 0)


def test_planned_names_its_command_and_says_how_good_it_is(pool):
    pool.send(*(adopt(f"w{i}", f"n{i}", {"cpu": 3}) for i in range(3)))
    planned = pool.send({"type": "rebalance", "goal": "consolidate", "ref": "mine"})[1]
    said = [planned[name] for name in ("for", "count", "lower_bound", "fewest_nodes", "optimal")]
    assert said == ["mine", 1, 1, 2, True]


def test_room_is_made_for_a_request_that_books_nothing():
    shy = {"rules": [rule("anti_affinity", "db")]}
    pool = Harness(
        node("a", cpu=2), node("b", cpu=2), adopt("x", "a", **shy), adopt("y", "b", **shy)
    )
    events = pool.send(place("db", {"cpu": 0}, tags=["db"]))
    assert [event["type"] for event in events] == ["pending", "move_started", "moved", "placed"]
