"""With no headroom, `survives` is true only if each real `node_down` would restart all."""

from random import Random

import pytest

from moorage.model.plan_requests import ForFailover
from moorage.prediction import node_losses, survival
from moorage.prediction.failover import check_failover
from moorage.scheduling.headroom.exposure import is_protected
from tests.support.harness import Harness, adopt, configure, node, place, rule
from tests.support.seeds import seeds


@pytest.fixture(autouse=True)
def every_pool_is_large(monkeypatch):
    monkeypatch.setattr(survival, "FEW_MEMBERS", 0)
    monkeypatch.setattr(node_losses, "MEMBERS_OF_A_READ", 20)


def answers(pool):
    """Of each read, up to the first that knows."""
    found = [survival.survival(pool.pool.placer.selector)]
    while found[-1].survives is None and len(found) < 20:
        found.append(survival.survival(pool.pool.placer.selector))
    return found


def busy_pool(*more):
    """Six nodes are busier than `quiet`."""
    busy = [adopt(f"{n}/{i}", f"n{n}", tenant="red") for n in range(6) for i in range(2)]
    nodes = [node(f"n{n}", cpu=16) for n in range(6)]
    return Harness(*nodes, node("quiet", {"zone": "z"}, cpu=16), *busy, *more)


def test_the_loss_of_a_quiet_node_may_give_its_quota_to_waiting_work():
    pool = busy_pool(
        {"type": "tenant", "id": "red", "quota": {"cpu": 16}},
        adopt("db", "quiet", {"cpu": 4}, tenant="red"),
        place("urgent", {"cpu": 4}, tenant="red", priority=1),
    )
    *early, last = answers(pool)
    assert early and (last.survives, last.at_risk) == (False, [["quiet"]])
    pool.send({"type": "release", "id": "urgent"})
    assert [each.survives for each in answers(pool)] == [True]


def test_only_losses_that_waiting_work_could_gain_from_are_rehearsed():
    pool = busy_pool(place("huge", {"cpu": 99}))
    assert [each.survives for each in answers(pool)] == [True]


def test_a_paused_pool_cannot_move_work_into_the_packing_that_exists():
    lost = adopt("small", "c", {"cpu": 2}), adopt("large", "c", {"cpu": 3})
    nodes = node("a", cpu=3), node("b", cpu=2), node("c", cpu=5)
    pool = Harness(*nodes, *lost, configure(policy="spread"))
    assert answers(pool)[-1].survives
    pool.send(configure(paused=True))
    assert answers(pool)[-1].at_risk == [["c"]]


def random_pool(chance):
    nodes = [node(f"n{n}", {"zone": f"z{n % 3}"}, cpu=chance.choice([8, 12])) for n in range(9)]
    pool = Harness(*nodes, {"type": "tenant", "id": "red", "quota": {"cpu": chance.randint(4, 20)}})
    apart = [rule("anti_affinity", "db", chance.choice(["node", "zone"]))]
    kinds = [{}, {}, {"tenant": "red"}, {"tags": ["db"], "rules": apart}, {"evictable": True}]
    kinds = chance.sample(kinds, 3)
    for n in range(chance.randint(10, 26)):
        more = chance.choice(kinds) | {"priority": chance.randint(0, 2)}
        pool.send(place(f"w{n}", {"cpu": chance.randint(1, 5)}, **more))
    return pool


@pytest.mark.parametrize("seed", seeds(7))
def test_survival_is_never_claimed_where_a_rehearsal_leaves_work_waiting(seed):
    pool = random_pool(Random(seed))
    claimed, requests = answers(pool)[-1].survives, pool.state.requests
    failures = check_failover(pool.pool.placer.selector, ForFailover(scope="node")).failures
    stuck = [s for each in failures for s in each.stuck if is_protected(requests[s.id].spec)]
    assert claimed is False or (claimed and not stuck)
