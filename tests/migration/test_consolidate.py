"""Consolidation empties nodes, legally, within its moves, and with no move to spare."""

import random

import pytest

from moorage.migration.goals.consolidate import consolidate
from moorage.model import checker
from moorage.search.sandbox import Sandbox
from tests.support.harness import Harness, adopt, configure, node, rule
from tests.support.seeds import seeds
from tests.support.state import picture


def selector_of(*commands):
    return Harness(*commands).pool.placer.selector


def in_use(state):
    return {name for name, each in state.nodes.items() if each.members}


def plan(selector, max_moves=10_000):
    """The moves and the nodes left in use, once each move has passed the checker afresh."""
    state, before = selector.state, picture(selector.state)
    with Sandbox(selector) as box:
        consolidate(box, max_moves)
        steps = list(box.steps)
    assert picture(state) == before
    with Sandbox(selector) as box:
        for member, source, to in steps:
            assert member.node is source
            assert checker.move_objection(member, to, None) is None
            box.shift(member, to)
        assert box.sound()
        assert len(steps) <= max_moves
        return [(member.name, to.id) for member, _, to in steps], in_use(state)


def holding(node_id, *cpus, cpu=8, **fields):
    work = [adopt(f"{node_id}{i}", node_id, {"cpu": n}, **fields) for i, n in enumerate(cpus)]
    return [node(node_id, cpu=cpu), *work]


def test_an_empty_pool_needs_no_moves():
    assert plan(selector_of(node("a", cpu=1))) == ([], set())


def test_the_node_with_the_fewest_members_is_emptied():
    assert plan(selector_of(*holding("a", 1, 1), *holding("b", 5))) == ([("b0", "a")], {"a"})


def test_by_size_the_lightest_node_is_emptied():
    selector = selector_of(configure(move_cost="size"), *holding("a", 1, 1), *holding("b", 5))
    assert plan(selector)[1] == {"b"}


def test_no_node_is_left_half_emptied():
    selector = selector_of(*holding("a", 1, 1), *holding("b", 1, 1), *holding("c", 1, 1))
    assert [len(plan(selector, most)[0]) for most in range(6)] == [0, 0, 2, 2, 4, 4]


def test_work_that_cannot_move_keeps_its_node():
    selector = selector_of(*holding("a", 1, movable=False), *holding("b", 1, 1))
    assert plan(selector)[1] == {"a"}


def test_a_cordoned_node_takes_nothing():
    selector = selector_of(*holding("a", 1, 1), *holding("b", 1), {"type": "cordon", "node": "a"})
    assert plan(selector)[1] == {"b"}


def test_work_that_must_stay_apart_does():
    apart = {"tags": ["db"], "rules": [rule("anti_affinity", "db")]}
    selector = selector_of(*holding("a", 1, **apart), *holding("b", 1, **apart), node("c", cpu=8))
    assert plan(selector) == ([], {"a", "b"})


def test_partners_move_together():
    together = {"tags": ["app"], "rules": [rule("affinity", "app")]}
    selector = selector_of(*holding("a", 1, 1, 1, **together), *holding("b", 1, movable=False))
    assert plan(selector)[1] == {"b"}


@pytest.mark.parametrize("resident", [(), (1,)])
def test_one_large_node_replaces_several_small_ones(resident):
    small = [command for name in "abc" for command in holding(name, 4, 4)]
    assert plan(selector_of(*small, *holding("large", *resident, cpu=32)))[1] == {"large"}


def test_room_is_made_by_a_chain():
    selector = selector_of(*holding("a", 5), *holding("b", 3, 2), *holding("c", 6))
    moves, used = plan(selector)
    assert (len(moves), len(used)) == (2, 2)


def test_nodes_short_of_different_resources_trade():
    commands = [node("spare", cpu=16, memory=16)]
    for i in range(120):
        size = {"cpu": 4, "memory": 1} if i % 2 else {"cpu": 1, "memory": 4}
        commands.append(node(f"n{i}", cpu=16, memory=16))
        commands += [adopt(f"w{i}-{k}", f"n{i}", size) for k in range(4)]
    moves, used = plan(selector_of(*commands))
    assert len(used) <= 82  # three of each kind fill a node, so 80 is the least
    assert len(moves) <= 300


def random_pool(seed):
    rng = random.Random(seed)
    commands = [configure(policy="spread", make_room=False)]
    for i in range(rng.choice([4, 12, 40])):
        size = {"cpu": rng.choice([8, 16]), "memory": rng.choice([16, 16, 32])}
        commands.append(node(f"n{i}", {"zone": f"z{i % 3}"}, **size))
    for i in range(2 * len(commands)):
        tag, other = f"t{i}", f"t{rng.randrange(i + 1)}"
        rules = rng.choice(
            [
                *([], [], []),
                [rule("anti_affinity", tag, rng.choice(["node", "zone"]))],
                [rule("affinity", other, rng.choice(["node", "zone"]))],
                [rule("cardinality", other, max=1)],
                [{"kind": "label", "key": "zone", "in": ["z0", "z1"]}],
            ]
        )
        commands.append(
            {"type": "place", "id": f"w{i}", "tags": [tag], "rules": rules, "wait": False}
            | {"resources": {"cpu": rng.randint(1, 3), "memory": rng.randint(1, 5)}}
            | {"count": rng.randint(1, 3), "movable": rng.random() > 0.05}
        )
    return commands


@pytest.mark.parametrize("seed", seeds(6))
def test_plans_are_legal_repeatable_and_worth_their_moves(seed):
    selector = selector_of(*random_pool(seed))
    before = len(in_use(selector.state))
    for most in (7, 10_000):
        moves, used = plan(selector, most)
        assert len(used) < before if moves else len(used) == before
    assert plan(selector_of(*random_pool(seed))) == (moves, used)
    with Sandbox(selector) as box:
        consolidate(box, 10_000)
        consolidate(box, 10_000)
        assert len(in_use(selector.state)) >= len(used) - 1
