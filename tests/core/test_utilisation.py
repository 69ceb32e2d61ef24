"""Utilisation counts what runs or is moving, never room that is only held, wherever it shows."""

from random import Random
from statistics import fmean, pvariance

import pytest

from moorage.migration.algorithms.levels import Levels
from moorage.search import loads
from moorage.search.sandbox import Sandbox
from moorage.web import views
from tests.support.harness import Harness, adopt, configure, node, place


def shown(selector):
    return [each["utilisation"] for each in views.nodes(selector)["items"]]


def test_held_room_is_not_utilisation():
    harness = Harness(
        configure(make_room=False), node("a", cpu=10), node("b", cpu=10),
        adopt("x", "a", {"cpu": 6}), adopt("y", "b", {"cpu": 6}),
        place("big", {"cpu": 10}), configure(at=1000),
    )  # fmt: skip
    assert any(each.held for each in harness.state.nodes.values())
    selector = harness.pool.placer.selector
    assert shown(selector) == views.node_map(selector)["groups"][0]["utilisation"] == [0.6, 0.6]
    assert views.status(selector)["unevenness"] == 0
    levels = Levels(Sandbox(selector))
    assert (levels.unevenness(), levels.usual_share()) == pytest.approx((0, 0.6))
    assert levels.gain(*levels.nodes) == 0


def test_a_moving_member_counts_on_both_nodes():
    pile = [adopt(name, "a", {"cpu": 4}) for name in "xy"]
    harness = Harness(node("a", cpu=10), node("b", cpu=10), *pile, manual_moves=True)
    harness.send({"type": "rebalance"})
    selector = harness.pool.placer.selector
    assert shown(selector) == [0.8, 0.4]
    assert views.status(selector)["unevenness"] == 0.2


@pytest.mark.parametrize("seed", range(5))
def test_unevenness_follows_nodes_and_members_that_come_and_go(seed):
    random, harness = Random(seed), Harness(configure(patience=3))
    selector = harness.pool.placer.selector
    for now in range(200):
        name, request = f"n{random.randrange(5)}", f"r{random.randrange(20)}"
        kinds = random.sample(["cpu", "memory", "disk"], random.randint(1, 2))
        commands = [
            node(name, **{kind: random.randint(4, 9) for kind in kinds}),
            {"type": random.choice(["cordon", "uncordon", "remove_node"]), "node": name},
            place(request, {kind: random.randint(1, 6) for kind in kinds}),
            {"type": "release", "id": request},
        ]
        harness.send(random.choices(commands, [2, 2, 3, 1])[0] | {"at": now})
        weighed = loads.weighed(selector.columns)
        shares = [
            [
                sum(dict(member.charge).get(kind, 0) for member in each.members) / each.limits[kind]
                for each in harness.state.nodes.values()
                if each.open and kind in each.limits
            ]
            for kind in weighed
        ]
        variance = fmean([pvariance(row) for row in shares if row] or [0])
        assert loads.unevenness(selector.columns) == pytest.approx(variance**0.5, abs=1e-6)
