from random import Random

import pytest

from moorage.migration.algorithms.levels import fullest
from moorage.migration.goals.balance import balance
from moorage.model import checker
from moorage.search.sandbox import Sandbox
from tests.support.harness import Harness, adopt, configure, node, rule
from tests.support.seeds import seeds
from tests.support.workloads import Workload


def sandbox(*commands):
    return Sandbox(Harness(*commands).pool.placer.selector)


def moves(box):
    return sorted((step.member.name, step.to.id) for step in box.steps)


def balanced(*commands, max_moves=1000, **options):
    box = sandbox(*commands)
    balance(box, max_moves, **options)
    return box


def pair(cpu=10):
    return node("a", cpu=cpu), node("b", cpu=cpu)


def pile(count, cpu, **fields):
    return [adopt(f"w{number}", "a", {"cpu": cpu}, **fields) for number in range(count)]


def test_a_pile_is_halved():
    box = balanced(*pair(), *pile(4, 2))
    assert (len(box.steps), box.unevenness()) == (2, 0)


def test_a_move_that_only_swaps_the_roles_is_not_made():
    assert moves(balanced(*pair(), *pile(1, 8))) == []


def test_there_is_nothing_to_balance_without_two_open_nodes():
    assert moves(balanced()) == []
    assert moves(balanced(*pair(), *pile(4, 2), {"type": "cordon", "node": "b"})) == []


def test_unlike_nodes_end_equally_utilised():
    box = balanced(node("a", cpu=10), node("b", cpu=40), *pile(10, 1))
    assert (len(box.steps), box.unevenness()) == (8, 0)


def test_it_stops_at_max_moves_or_once_even_enough():
    assert len(balanced(*pair(), *pile(10, 1), max_moves=2).steps) == 2
    box = balanced(*pair(), *pile(10, 1), until=0.25)
    assert (len(box.steps), box.unevenness()) == (3, pytest.approx(0.2))


@pytest.mark.parametrize(("price", "made"), [(9, 0), (11, 5)])
def test_a_priced_move_must_pay_for_itself(price, made):
    """Each move lowers unevenness by a tenth."""
    box = balanced(configure(unevenness_cost=price), *pair(), *pile(10, 1), priced=True)
    assert len(box.steps) == made


@pytest.mark.parametrize(("cost", "mover"), [("count", "fat"), ("size", "lean")])
def test_under_size_it_prefers_gain_for_memory_moved(cost, mover):
    box = balanced(
        configure(move_cost=cost),
        *(node(name, cpu=10, memory="10Gi") for name in "ab"),
        adopt("fat", "a", {"cpu": 2, "memory": "5Gi"}),
        adopt("lean", "a", {"cpu": 4, "memory": "1Gi"}),
        adopt("fixed", "a", {"cpu": 3, "memory": "3Gi"}, movable=False),
        max_moves=1,
    )
    assert moves(box) == [(mover, "b")]


def test_nodes_that_are_full_of_different_resources_are_uneven():
    box = sandbox(
        *(node(name, cpu=32, memory="64Gi") for name in "abc"),
        *(adopt(f"m{i}", "a", {"cpu": 1, "memory": "15Gi"}) for i in range(4)),
        *(adopt(f"c{i}", "b", {"cpu": 7.5, "memory": "2Gi"}) for i in range(4)),
        adopt("x", "c", {"cpu": 16, "memory": "32Gi"}, movable=False),
    )
    assert box.unevenness() > 0.3
    balance(box, 1000)
    assert max(map(fullest, box.state.nodes.values())) < 0.8


@pytest.mark.parametrize("scarce", ["memory", "licences"])
def test_no_move_fills_a_resource_fuller_than_any_was(scarce):
    box = balanced(
        *(node(name, cpu=16, **{scarce: 16}) for name in "ab"),
        adopt("mover", "a", {"cpu": 7, scarce: 3}),
        adopt("busy", "a", {"cpu": 7, scarce: 10}, movable=False),
        adopt("large", "b", {"cpu": 0.1, scarce: 13}, movable=False),
    )
    assert moves(box) == []


def test_crumbs_are_not_worth_moving():
    crumbs = [adopt(f"crumb{number}", "a", {"cpu": 0.001}) for number in range(5)]
    assert moves(balanced(*pair(), *pile(1, 8, movable=False), *crumbs)) == []


def test_it_looks_past_the_many_nodes_that_a_rule_forbids():
    cold = [node(f"cold{number}", {"disk": "hdd"}, cpu=10) for number in range(20)]
    fast = [node(name, {"disk": "ssd"}, cpu=10) for name in "ab"]
    on_ssd = {"kind": "label", "key": "disk", "in": ["ssd"]}
    box = balanced(*cold, *fast, adopt("x", "b"), *pile(3, 3, rules=[on_ssd]))
    assert [step.to.id for step in box.steps if step.source.id == "a"] == ["b"]


def test_a_member_stays_in_the_zone_of_those_who_need_it():
    far = [node(f"far{number}", {"zone": "west"}, cpu=10) for number in range(9)]
    box = balanced(
        *far,
        *(node(name, {"zone": "east"}, cpu=10) for name in "ab"),
        adopt("fixed", "b", movable=False),
        adopt("db", "a", {"cpu": 4}, tags=["db"]),
        adopt("web", "a", {"cpu": 4}, rules=[rule("affinity", "db", "zone")], movable=False),
    )
    assert moves(box) == [("db", "b")]


def test_a_lopsided_pool_takes_few_more_moves_than_it_must():
    sizes = Random(1).choices([1, 2, 4], k=400)
    box = balanced(
        *(node(f"n{number}", cpu=96) for number in range(40)),
        *(adopt(f"w{i}", f"n{i % 20}", {"cpu": size}) for i, size in enumerate(sizes)),
    )
    assert box.unevenness() <= 0.01
    assert len(box.steps) <= 1.15 * sum(sizes) / 2 / 4


@pytest.mark.parametrize("seed", [*seeds(20), 182, 193, 274])
def test_each_move_is_legal_and_gains_and_a_second_run_finds_nothing(seed):
    commands = Workload(seed, nodes=10, requests=40).commands(90)
    box = sandbox(configure(make_room=False), *commands)
    members = [member for host in box.state.nodes.values() for member in host.members]
    content = [member for member in members if not checker.unmet(member)]
    start = box.mark()
    balance(box, 1000)
    steps = list(box.steps)
    assert len({step.member for step in steps}) == len(steps)

    box.rewind(start)
    for member, _, to in steps:
        before, pair = box.unevenness(), (member.node, to)
        hottest = max(map(fullest, pair))
        assert box.movable(member) and box.allows(member, to)
        box.shift(member, to)
        assert box.unevenness() < before
        assert max(map(fullest, pair)) <= hottest + 1e-9
        assert not any(map(checker.unmet, content))

    again = Sandbox(box.selector)
    balance(again, 1000)
    assert moves(again) == []
