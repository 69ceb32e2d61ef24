"""The solver alone, with no plan from chains to start from."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace
from math import inf
from random import Random

import pytest

from benchmarks.fewest import JOBS, UNLIKE, tight
from moorage.migration import planner
from moorage.migration.algorithms.trials import follow
from moorage.migration.goals.consolidate import consolidate
from moorage.migration.goals.drain import Emptied
from moorage.migration.goals.make_room import RoomFor
from moorage.migration.goals.repair import Mended
from moorage.migration.goals.resize import Grown
from moorage.migration.solver import search
from moorage.migration.solver.flows import Flows
from moorage.placement.controllers.searches import SOLVER_ALLOWANCE
from moorage.search.sandbox import Sandbox
from tests.migration.test_exact import pool_of, random_job, random_pool, sized, terms
from tests.support import brute
from tests.support import hosts as facts
from tests.support.harness import Harness, adopt, configure, node, place, rule
from tests.support.seeds import seeds

SEEDS = seeds(40)
WORK = 20_000


@pytest.fixture(autouse=True)
def no_walk(monkeypatch):
    """As in a larger pool: rules are heeded only as needed, and no walk hides a faulty row."""
    monkeypatch.setattr(search, "TINY", 0)


def sandbox(pool):
    return Sandbox(pool.pool.placer.selector)


def fewest_moves(seats, hosts, is_met):
    reached = brute.reachable(seats, hosts, "count", 400)
    ends = (cost[2] for cost, state in reached if brute.accompanied(state) and is_met(state))
    return next(ends, inf)


def room_case(rng, hosts, seats):
    count = rng.choice([1, 1, 2, 3])
    for _ in range(20):
        job = random_job(rng, "new", hosts, 7 - count)
        if not any(brute.seatings(seats, hosts, job, count)):
            break
    else:
        return None
    pool = pool_of(hosts, seats, make_room=False)
    pool.send(place(job.id, sized(job), count=count, **terms(job)))
    box = sandbox(pool)
    least = fewest_moves(seats, hosts, lambda state: any(brute.seatings(state, hosts, job, count)))
    return RoomFor(box, box.state.requests["new"]), least


def drain_case(rng, hosts, seats):
    pool = pool_of(hosts, seats)
    pool.send({"type": "cordon", "node": "n0"})
    box = sandbox(pool)

    def is_emptied(state):
        return not any(job.movable and host is hosts[0] for job, host in state)

    return Emptied(box, [box.state.nodes["n0"]]), fewest_moves(seats, hosts[1:], is_emptied)


def resize_case(rng, hosts, seats):
    box, (job, _) = sandbox(pool_of(hosts, seats)), rng.choice(seats)
    grown, request = replace(job, cpu=job.cpu + rng.randint(2, 3)), box.state.requests[job.id]
    spec = box.state.spec(request.spec.resized({"cpu": 1000 * grown.cpu}))

    def has_room(state):
        return brute.fits([(grown if each is job else each, host) for each, host in state])

    return Grown(box, request, spec), fewest_moves(seats, hosts, has_room)


@pytest.mark.parametrize("case", [room_case, drain_case, resize_case])
def test_its_plans_are_the_cheapest_and_its_bounds_are_true(case):
    outcomes = Counter()
    for seed in SEEDS:
        rng = Random(seed)
        try:
            goal, fewest = case(rng, *random_pool(rng)) or (None, 0)
        except brute.TooLarge:
            continue
        if not fewest:
            continue
        plan, least, _ = search.improve(goal, None, WORK)
        assert least <= fewest, seed
        if plan:
            start = goal.box.mark()
            assert follow(goal.box, ((step.member, step.to) for step in plan.steps)), seed
            assert goal.made_since(start) == plan, seed
        # Only a plan with detours can cost more than the bound, and only such a one be missed.
        assert (plan.cost if plan else inf) == fewest or least < fewest, seed
        outcomes[(plan.cost if plan else inf) == fewest, fewest < inf] += 1
    assert outcomes[True, True] >= 5 and outcomes[False, True] <= outcomes[True, True] / 10


def test_consolidation_is_as_good_as_brute_force_finds():
    compared = 0
    for seed in SEEDS:
        hosts, seats = random_pool(Random(seed))
        seats = seats[:5]
        if not brute.accompanied(seats):
            continue
        try:
            best = min(
                (len({host for _, host in state}), cost[2])
                for cost, state in brute.reachable(seats, hosts, "count", 300)
                if brute.accompanied(state)
            )
        except brute.TooLarge:
            continue
        box = sandbox(pool_of(hosts, seats))
        fewest, least = consolidate(box, 100)
        assert (sum(bool(n.members) for n in box.state.nodes.values()), len(box.steps)) == best, (
            seed
        )
        assert fewest <= best[0] and least <= best[1], seed
        compared += bool(best[1])
    assert compared >= 3


def full_nodes(count):
    """With these a pool is too large to be solved whole."""
    hosts = [node(f"full{i}", cpu=4) for i in range(count)]
    return hosts + [adopt(f"f{i}", f"full{i}", {"cpu": 4}, movable=False) for i in range(count)]


def moves_to_drain(*commands):
    box = sandbox(Harness(*commands, {"type": "cordon", "node": "a"}))
    plan, _, _ = search.improve(Emptied(box, [box.state.nodes["a"]]), None, WORK)
    return plan and [(step.member.name, step.to.id) for step in plan.steps]


def only(*nodes):
    return {"rules": [{"kind": "label", "key": "node", "in": list(nodes)}]}


@pytest.mark.parametrize("others", [0, 60])
def test_an_exchange_takes_a_detour(others):
    """x and y must change places, and the only spare room suits neither for good."""
    moves = moves_to_drain(
        *full_nodes(others), node("a", cpu=4), node("b", cpu=4), node("c", cpu=3), node("d", cpu=3),
        adopt("x", "b", {"cpu": 3}, **only("b", "c")), adopt("y", "c", {"cpu": 2}, **only(*"bcd")),
        adopt("p", "a", {"cpu": 2}, **only("b")), adopt("q", "a", {"cpu": 3}, **only("d")),
    )  # fmt: skip
    assert len(moves) == 5
    assert [name for name, _ in moves].count("y") == 2


@pytest.mark.parametrize("others", [0, 60])
@pytest.mark.parametrize("exclusive", [False, True])
def test_room_is_made_on_a_device(others, exclusive):
    def gpus(name, count):
        devices = [{"id": f"g{i}", "kind": "gpu", "capacity": {"gpu": 1}} for i in range(count)]
        return node(name, cpu=8) | {"devices": devices}

    def claiming(name, host, share, **fields):
        claim = {"kind": "gpu", "resources": {"gpu": share}, **fields}
        return [
            place(name, devices=[claim], movable=True, **only(host)),
            {"type": "update", "id": name, "rules": []},
        ]

    whole = claiming("whole", "a", 0.5, exclusive=True) if exclusive else claiming("whole", "a", 1)
    moves = moves_to_drain(
        *full_nodes(others), gpus("a", 1), gpus("b", 1), gpus("c", 1), *whole,
        *claiming("x", "b", 0.4), *claiming("y", "c", 0.2), *claiming("z", "c", 0.2),
    )  # fmt: skip
    assert moves == [("x", "c"), ("whole", "b")]


def test_guests_with_volumes_of_their_own_are_of_one_class_and_obey_their_hosts(monkeypatch):
    pool = Harness(
        *(facts.host(name, 8, ["lan"], vms=facts.NAS) for name in "ab"),
        facts.host("c", 8, vms=facts.NAS),
        *(facts.guest(f"vm{i}", f"disk{i}", networks=["lan"]) for i in range(6)),
        {"type": "cordon", "node": "a"},
    )
    box, made = sandbox(pool), []
    monkeypatch.setattr(search, "Flows", lambda *given: made.append(given[1]) or Flows(*given))
    plan, _, _ = search.improve(Emptied(box, [box.state.nodes["a"]]), None, WORK)
    assert {step.to.id for step in plan.steps} == {"b"}
    assert [each.size for each in made[0]] == [6]


def test_a_spread_is_kept():
    web = {"tags": ["web"], "rules": [rule("spread", "web", "zone")]}
    zones = {"a": "x", "b": "x", "c": "y", "d": "y"}
    moves = moves_to_drain(
        *(node(name, {"zone": zone}, cpu=2) for name, zone in zones.items()),
        adopt("w0", "a", **web), adopt("w1", "c", **web), adopt("filler", "b", {"cpu": 2}),
    )  # fmt: skip
    assert moves == [("filler", "d"), ("w0", "b")]


def test_one_branch_of_an_any_is_enough():
    either = {"kind": "any", "of": [rule("affinity", "db"), rule("affinity", "cache")]}
    moves = moves_to_drain(
        *(node(name, cpu=4) for name in "abcd"),
        adopt("db", "a", tags=["db"], movable=False), adopt("app", "a", {"cpu": 2}, rules=[either]),
        adopt("cache", "b", tags=["cache"], movable=False), adopt("filler", "b", {"cpu": 3}),
    )  # fmt: skip
    assert [name for name, _ in moves] == ["filler", "app"] and moves[1][1] == "b"


def test_repair_makes_the_room_that_it_needs():
    apart = {"tags": ["db"], "rules": [rule("anti_affinity", "db")]}
    pool = Harness(
        node("a", cpu=6), node("b", cpu=4), node("c", cpu=2), node("d", cpu=1),
        adopt("db0", "a", {"cpu": 3}, **apart), adopt("db1", "a", {"cpu": 3}, **apart),
        adopt("x", "b", {"cpu": 2}), adopt("y", "b"), adopt("w", "b"),
    )  # fmt: skip
    plan, least, _ = search.improve(Mended(sandbox(pool), 100), None, WORK)
    assert (plan.left, plan.cost, least) == (0, 3, 3)


@pytest.mark.parametrize("move_cost", ["count", "size"])
@pytest.mark.parametrize("job", JOBS)
def test_a_tight_pool_of_unlike_nodes_gets_the_same_plan_twice(job, move_cost):
    commands = [configure(move_cost=move_cost), *tight(0, 12, 0.75, UNLIKE)]
    events = Harness(*commands).send(JOBS[job])
    assert events[-1]["type"] in ("drained", "placed")
    assert Harness(*commands).send(JOBS[job]) == events


def test_a_search_that_lacked_the_solver_is_made_again_with_it(monkeypatch):
    monkeypatch.setattr(planner, "ways_to_make_room", lambda *_: [])
    pool = Harness(configure(paused=True), *tight(0, 12, 0.75))
    searches = pool.pool.placer.manager.searches
    searches._solver_allowance = -3 * SOLVER_ALLOWANCE
    pool.send(JOBS["make room"])
    assert not pool.state.tables.plans and searches.has_work
    searches.earn(4 * SOLVER_ALLOWANCE)
    pool.send({"type": "heartbeat", "node": "n0", "agent": "x"})
    assert pool.state.tables.plans


def test_a_process_can_end_while_a_thread_solves():
    program = """if True:
        import threading, time
        from benchmarks.fewest import JOBS, Job, tight
        from moorage.migration.solver import programme
        job = Job(tight(0, 30, 0.96), JOBS["make room"])
        threading.Thread(target=job.plan, daemon=True).start()
        while not programme._RUNS._count:
            time.sleep(0.01)
        time.sleep(0.1)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
