"""Plans, as consumers see them, against brute force."""

from collections import Counter
from random import Random

import pytest

from tests.support import brute
from tests.support.brute import Host, Job
from tests.support.harness import Harness, adopt, configure, node, place, rule

CASES = 120
MOST_STATES = 500


def random_rule(rng, hosts):
    tag, scope = rng.choice("ab"), rng.choice(["node", "node", "zone"])
    return rng.choice(
        [
            rule("anti_affinity", tag, scope),
            rule("affinity", tag, scope),
            rule("cardinality", tag, scope, max=rng.randint(1, 2)),
            rule("cardinality", tag, scope, min=rng.randint(1, 2), max=3),
            {"kind": "label", "key": scope, "not_in": [rng.choice(hosts).domain(scope)]},
        ]
    )


def random_job(rng, name, hosts, largest):
    tags = [tag for tag in "ab" if rng.random() < 0.35]
    rules = [random_rule(rng, hosts)] if rng.random() < 0.4 else []
    sizes = rng.randint(1, largest), rng.randint(1, largest)
    return Job(name, *sizes, tags, rules, movable=rng.random() < 0.93)


def random_pool(rng):
    hosts = [
        Host(f"n{i}", rng.choice("xy"), rng.choice([6, 8]), rng.choice([6, 8]))
        for i in range(rng.randint(2, 5))
    ]
    seats, most = [], min(2 * len(hosts), 9)
    for attempt in range(40):
        more = [*seats, (random_job(rng, f"j{attempt}", hosts, 5), rng.choice(hosts))]
        if len(more) <= most and brute.fits(more) and brute.accompanied(more):
            seats = more
    return hosts, seats


def sized(job):
    return {"cpu": job.cpu, "memory": f"{job.gib}Gi"}


def terms(job):
    return {"tags": job.tags, "rules": job.rules, "movable": job.movable}


def pool_of(hosts, seats, **settings):
    return Harness(
        configure(policy="spread", **settings),
        *(node(host.id, {"zone": host.zone}, **sized(host)) for host in hosts),
        *(adopt(job.id, host.id, sized(job), **terms(job)) for job, host in seats),
    )


def replay(events, hosts, seats, newcomer=None):
    """Check the state after each event. Returns the last state, and the jobs that moved."""
    host_of = {host.id: host for host in hosts}
    running = {job.id: (job, host) for job, host in seats}
    arriving, started, moved = {}, [], []
    for event in events:
        assert event["type"] not in ("violation", "retried", "rejected", "move_aborted"), event
        if event["type"] == "move_started":
            job, source = running[event["id"]]
            assert job.movable and source.id == event["from"] and job.id not in arriving
            arriving[job.id] = job, host_of[event["to"]]
            moved.append(job)
        elif event["type"] == "moved":
            running[event["id"]] = arriving.pop(event["id"])
        elif event["type"] == "placed":
            started.append((newcomer, host_of[event["node"]]))
        held = [*running.values(), *arriving.values(), *started]
        for host in hosts:
            assert sum(job.cpu for job, at in held if at is host) <= host.cpu
            assert sum(job.gib for job, at in held if at is host) <= host.gib
        # Whichever of the moves under way succeed, the rules must hold.
        for outcome in range(2 ** len(arriving)):
            done = {name: arriving[name] for bit, name in enumerate(arriving) if outcome >> bit & 1}
            assert brute.fits([*(running | done).values(), *started])
    final = [*running.values(), *started]
    assert not arriving and brute.accompanied(final)
    return final, moved


def cheapest(seats, hosts, move_cost, endings):
    """The least cost, or None, and the unevenness that plans of that cost are sure to reach.

    Where a newcomer has a choice of nodes the policy makes it, so the worst choice is reckoned.
    """
    least, evenest = None, float("inf")
    for cost, state in brute.reachable(seats, hosts, move_cost, MOST_STATES):
        if least is not None and cost > least:
            break
        if brute.accompanied(state) and (ends := list(endings(state))):
            least = cost
            evenest = min(evenest, max(brute.unevenness(end, hosts) for end in ends))
    return least, evenest


def is_as_even(final, hosts, evenest, moved, seats):
    """A move of less memory ends sooner, which counts for more than evenness."""
    is_sooner = any(job.gib > moved[0].gib for job, _ in seats)
    return is_sooner or brute.unevenness(final, hosts) <= evenest + 1e-5


def compare_make_room(seed, move_cost):
    rng = Random(seed)
    hosts, seats = random_pool(rng)
    for _ in range(20):
        count = rng.choice([1, 1, 2, 3])
        job = random_job(rng, "new", hosts, 7 - count)
        if not any(brute.seatings(seats, hosts, job, count)):
            break
    least, evenest = cheapest(
        seats, hosts, move_cost, lambda state: brute.seatings(state, hosts, job, count)
    )
    pool = pool_of(hosts, seats, move_cost=move_cost)
    events = pool.send(place(job.id, sized(job), count=count, **terms(job)))
    final, moved = replay(events, hosts, seats, job)
    if least is None:
        assert final == seats and not moved, seed
        return None
    assert len(final) == len(seats) + count, seed
    assert brute.cost(moved, move_cost) == least, seed
    assert len(moved) != 1 or is_as_even(final, hosts, evenest, moved, seats), seed
    return len(moved)


def compare_drain(seed, move_cost):
    hosts, seats = random_pool(Random(seed))
    closed, *others = hosts

    def emptied(state):
        return [state] if all(host is not closed for _, host in state) else []

    least, evenest = cheapest(seats, others, move_cost, emptied)
    events = pool_of(hosts, seats, move_cost=move_cost).send({"type": "drain", "node": closed.id})
    final, moved = replay(events, hosts, seats)
    kinds = {event["type"] for event in events}
    if least is None:
        assert "drain_blocked" in kinds and "drained" not in kinds, seed
        return None
    assert "drained" in kinds and emptied(final), seed
    assert brute.cost(moved, move_cost) == least, seed
    assert len(moved) != 1 or brute.unevenness(final, others) <= evenest + 1e-5, seed
    return len(moved)


@pytest.mark.parametrize("move_cost", ["count", "size"])
@pytest.mark.parametrize("compare", [compare_make_room, compare_drain])
def test_plans_are_as_cheap_as_brute_force_finds(compare, move_cost):
    lengths = Counter()
    for seed in range(CASES):
        try:
            lengths[compare(seed, move_cost)] += 1
        except brute.TooLarge:
            continue
    assert lengths.total() > CASES * 0.7
    assert lengths[None] and lengths[1] and lengths[2] and lengths[3], lengths


def test_a_member_may_leave_its_partner_and_rejoin_it_later(monkeypatch):
    monkeypatch.setitem(globals(), "MOST_STATES", 1500)
    assert compare_make_room(345, "size")
