"""Each node's pressure is kept up to date without weighing the whole pool again."""

import random

import pytest

from moorage.placement.controllers import forecasts
from moorage.search.demand import Demand
from tests.support.harness import Harness, configure, release
from tests.support.usage import host, usage, vm


def measured_pool(**options):
    chance, names = random.Random(1), [f"{n}{i}" for n in "abcdef" for i in range(8)]
    pool = Harness(*(host(n, 32) for n in "abcdef"), *(vm(n, n[0], 8) for n in names), **options)
    used = [{"id": n, "cpu": chance.uniform(0.2, 3), "memory": "3Gi"} for n in names]
    pool.send({"type": "usage", "members": used})
    return pool


def assert_is_as_if_weighed_afresh(pool):
    kept = dict(pool.state.tables.pressure)
    state, controller = pool.pool.placer.state, pool.pool.placer.manager.forecasts
    controller._weigh(Demand(state, state.nodes.values()))
    assert kept == dict(state.tables.pressure) != {}


def test_a_release_weighs_no_other_member(monkeypatch):
    pool = measured_pool()
    pool.send(usage(**{f"a{n}": 8 for n in range(8)}, b5=1))
    before = dict(pool.state.tables.pressure)
    assert before["a"].unserved[0] > 1
    with monkeypatch.context() as patch:
        patch.setattr(forecasts, "Demand", None)
        events = pool.send(*map(release, ("a0", "b5", "b6")))
    assert {event["type"] for event in events} == {"released"}
    assert pool.state.tables.pressure["a"] != before["a"]
    assert_is_as_if_weighed_afresh(pool)


def test_a_move_weighs_no_other_member(monkeypatch):
    pool = measured_pool()
    pool.send(usage(**{f"{host}{n}": 8 for host in "ab" for n in range(8)}))
    before = dict(pool.state.tables.pressure)
    with monkeypatch.context() as patch:
        patch.setattr(forecasts, "Demand", None)
        events = pool.send({"type": "move", "id": "a0", "to": "b"})
    assert [event["type"] for event in events] == ["move_started", "moved"]
    after = pool.state.tables.pressure
    assert after["a"].unserved < before["a"].unserved and after["b"].unserved > before["b"].unserved
    assert_is_as_if_weighed_afresh(pool)


def test_a_forecast_that_comes_during_a_move_leaves_nothing_behind_on_its_source():
    pool = measured_pool(manual_moves=True)
    pool.send({"type": "move", "id": "a0", "to": "b"}, usage(a0=8))
    pool.send({"type": "move_done", "move": 1})
    assert_is_as_if_weighed_afresh(pool)


@pytest.mark.parametrize("end", ["move_done", "move_failed", "release"])
def test_both_nodes_are_weighed_rightly_however_a_move_ends(end):
    pool = measured_pool(manual_moves=True)
    pool.send({"type": "move", "id": "a0", "to": "b"}, release("a1"), release("b1"))
    fields = {"id": "a0"} if end == "release" else {"move": 1}
    assert pool.send({"type": end, **fields})[0]["type"] != "rejected"
    pool.send(release("a2"), release("c2"))
    assert_is_as_if_weighed_afresh(pool)


def test_a_large_pool_is_reviewed_in_slices_with_the_same_result(monkeypatch):
    def reviewed():
        sizes.clear()
        pool = measured_pool()
        pool.send(*(release(f"{n}0") for n in "abcdef"), usage(60, a1=8, a2=8, b1=8, b2=8))
        pool.send(configure() | {"at": 1900})  # by then every estimate has run out
        return dict(pool.state.tables.pressure), pool.state.tables.counters["use_share_cpu"]

    def counted(state, nodes):
        demand = Demand(state, nodes)
        sizes.extend([len(demand.members)] * (state.clock >= 600))
        return demand

    sizes = []
    monkeypatch.setattr(forecasts, "Demand", counted)
    whole = reviewed()
    monkeypatch.setattr(forecasts, "MEMBERS_OF_A_SLICE", 10)
    assert reviewed() == whole
    assert max(sizes) == 14
