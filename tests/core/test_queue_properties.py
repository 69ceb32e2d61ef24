"""Under streams of finite jobs nobody starves, and victims are those of the naive choice."""

from collections import Counter
from heapq import heappop, heappush
from itertools import combinations, count
from random import Random

import pytest

from tests.support.harness import Harness, adopt, configure, node, place, release, rule
from tests.support.seeds import seeds
from tests.support.state import StoredHarness

SEEDS = seeds(6)
LONGEST, HORIZON = 1000, 40_000
"""Of one job, and of the stream, in seconds."""


def tenant(name, **terms):
    return {"type": "tenant", "id": name, **terms}


class Stream:
    """Keeps every tenant's queue full of small jobs, which end or run out, and checks evictions."""

    def __init__(self, seed):
        random = self.random = Random(seed)
        self.nodes = random.randint(2, 4)
        guarantee = random.choice([0, 2])
        self.harness = StoredHarness(
            configure(
                policy=random.choice(["adaptive", "spread", "pack"]), make_room=seed % 2 == 0
            ),
            *(node(f"n{n}", {"rack": f"r{n % 2}"}, cpu=4) for n in range(self.nodes)),
            tenant("org", quota={"cpu": guarantee + random.choice([4, 6, 100])}),
            tenant("red", parent="org", guarantee={"cpu": guarantee}),
            tenant("blue", parent="org", weight=random.choice([1, 9])),
        )
        self.awaited = Counter()
        self.timed = random.choice([0, 0.5, 1])
        self.now, self.ends, self.names, self.started = 0, [], count(), set()

    def send(self, command):
        events = self.harness.send(command | {"at": self.now})
        evicted = False
        for event in events:
            assert event["type"] != "retried" and event.get("reason") != "internal", event
            evicted = event["type"] == "evicted" or (evicted and event["type"] != "placed")
            assert not (evicted and event["type"] == "pending"), "an eviction started nobody"
            if event["type"] == "placed":
                self.started.add(event["id"])
                heappush(self.ends, (self.now + self.random.randint(100, LONGEST), event["id"]))
        assert not evicted, "an eviction started nobody"

    def small_job(self, owner):
        random = self.random
        fields = {"tenant": owner, "tags": ["small"], "evictable": random.random() < 0.3}
        fields |= {"priority": random.choice([-1, 0]), "movable": random.random() < 0.7}
        fields |= {"runs_for": random.randint(100, LONGEST)} if random.random() < self.timed else {}
        return place(f"s{next(self.names)}", {"cpu": random.choice([1, 1, 2])}, **fields)

    def step(self):
        state = self.harness.state
        for owner in "red", "blue", "green":
            while state.waiting.get(owner, 0) < 2 + self.awaited[owner]:
                self.send(self.small_job(owner))
        self.now, name = heappop(self.ends) if self.ends else (self.now + 100, None)
        self.send(release(name) if name in state.requests else configure())


AWKWARD = [
    {"resources": {"cpu": 4}},
    {"resources": {"cpu": 2}, "count": 2, "together": True},
    {"resources": {"cpu": 1}, "count": 4, "tags": ["x"], "rules": [rule("affinity", "x")]},
    {"resources": {"cpu": 2}, "count": 2, "tags": ["y"], "rules": [rule("anti_affinity", "y")]},
    {"resources": {"cpu": 1}, "rules": [rule("anti_affinity", "small", tenants="all")]},
    {"resources": {"cpu": 3}, "rules": [rule("anti_affinity", "small", "rack", tenants="all")]},
]


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_could_fit_starts_and_every_eviction_starts_someone(seed):
    stream = Stream(seed)
    for _ in range(10):
        stream.step()
    wanted = {f"big{n}" for n in range(3)}
    for name in sorted(wanted):
        owner = stream.random.choice(["red", "blue", "green"])
        fields = stream.random.choice(AWKWARD)
        stream.awaited[owner] += fields.get("count", 1)
        stream.send(place(name, **fields, tenant=owner))
    stream.harness = stream.harness.checked_restart()
    while not wanted <= stream.started:
        assert stream.now < HORIZON, f"{wanted - stream.started} starved"
        stream.step()


def harm(members):
    """As the manual orders it, for members given as a request and a node."""
    lost = Counter(each["id"] for each, _ in members)
    requests = {each["id"]: each for each, _ in members}.values()
    gangs = [r for r in requests if r["count"] > 1 and r["count"] - lost[r["id"]] < r["min_count"]]
    pinned = sum(not each["movable"] for each, _ in members)
    return max(each["priority"] for each in requests), len(gangs), len(members), pinned


@pytest.mark.parametrize("seed", range(5 * len(SEEDS)))
def test_victims_do_the_least_harm(seed):
    random, requests = Random(seed), {}
    harness = Harness(configure(make_room=False), *(node(name, cpu=4) for name in "abc"))
    for number in range(12):
        members = random.choice([1, 1, 2, 3])
        fields = {"count": members, "min_count": random.randint(1, members), "wait": False}
        fields |= {"priority": random.randint(0, 2), "movable": random.random() < 0.7}
        asked = place(f"w{number}", {"cpu": random.choice([1, 1, 2])}, evictable=True, **fields)
        placed = [event for event in harness.send(asked) if event["type"] == "placed"]
        requests[asked["id"]] = asked | {"count": members, "running": placed}
        if 0 < len(placed) < members:
            harness.send(release(asked["id"]))
            del requests[asked["id"]]
    running = [(each, event["node"]) for each in requests.values() for event in each["running"]]
    size, need = random.randint(1, 4), random.randint(1, 3)

    def lets_in(gone):
        free = Counter(dict.fromkeys("abc", 4))
        for members, sign in (running, -1), (gone, 1):
            for each, at in members:
                free[at] += sign * each["resources"]["cpu"]
        return sum(room // size for room in free.values()) >= need

    events = harness.send(place("top", {"cpu": size}, count=need, priority=9))
    first = [event["type"] for event in events].index("placed")
    victims = [(requests[e["id"]], e["node"]) for e in events[:first] if e["type"] == "evicted"]
    sets = (each for n in range(1, len(running) + 1) for each in combinations(running, n))
    assert not victims if lets_in([]) else harm(victims) == min(map(harm, filter(lets_in, sets)))


@pytest.mark.parametrize("seed", SEEDS)
def test_winning_back_comes_to_rest_with_every_guarantee_met(seed):
    random = Random(seed)
    owed = {name: random.randint(0, 3) for name in ("a", "b", "c", "d")}
    harness = Harness(*(node(f"n{n}", cpu=4) for n in range(3)))
    for name, cpu in owed.items():
        harness.send(tenant(name, guarantee={"cpu": cpu}, parent=random.choice(["", "x", "y"])))
    for name in random.sample(sorted(owed), 4):
        fields = {"count": 12, "min_count": 1, "evictable": True, "priority": random.randint(0, 3)}
        events = harness.send(place(name, tenant=name, **fields))
        assert name not in [event["id"] for event in events if event["type"] == "evicted"]
    assert all(len(harness.state.requests[name].members) >= cpu for name, cpu in owed.items())
    assert [event["type"] for event in harness.send(configure(at=10_000))] == ["accepted"]


def test_with_many_nodes_a_gang_is_broken_once_and_only_if_it_must_be():
    harness = Harness(configure(make_room=False), *(node(f"n{n}", cpu=2) for n in range(300)))
    harness.send(*(place(f"g{n}", count=4, evictable=True) for n in range(149)))
    harness.send(*(place(f"lone{n}", evictable=True) for n in range(4)))

    def victims(*command):
        return {event["id"] for event in harness.send(*command) if event["type"] == "evicted"}

    assert victims(place("first", count=4, priority=1)) == {f"lone{n}" for n in range(4)}
    assert len(victims(place("second", count=4, priority=1))) == 1


def test_a_gang_that_was_evicted_whole_waits_for_every_stop_to_be_confirmed():
    beats = ({"type": "heartbeat", "node": name, "agent": name} for name in "ab")
    harness = Harness(node("a", cpu=1), node("b", cpu=1), *beats)
    harness.send(place("job", count=2, together=True, evictable=True), place("top", priority=1))
    harness.send(node("c", cpu=2))
    events = harness.send({"type": "stopped", "id": "job", "index": 0})
    assert [(each["type"], each.get("reason")) for each in events[1:]] == [("pending", "stopping")]
    events = harness.send({"type": "stopped", "id": "job", "index": 1})
    assert [each["type"] for each in events[1:]] == ["placed", "placed"]


def test_a_runs_for_and_a_parents_usage_outlive_a_restart():
    harness = StoredHarness(node("a", cpu=4), tenant("org", quota={"cpu": 1}))
    harness.send(tenant("red", parent="org"), adopt("x", "a", tenant="red", runs_for=60))
    harness = harness.checked_restart()
    assert harness.send(place("y", tenant="org", at=59))[0]["reason"] == "quota"
    assert [each["type"] for each in harness.send(configure(at=60))[:2]] == ["released", "placed"]


def anything(random, state):
    """A command of any feature of the queue, on few enough names that they meet."""
    choice, chance = random.choice, lambda probability: random.random() < probability
    name, host, owner = f"w{random.randrange(14)}", choice("abcd"), choice("xyz")
    members = choice([1, 1, 2, 3])
    fields = {"count": members, "min_count": random.randint(1, members), "tenant": owner}
    fields |= {"priority": choice([0, 0, 1]), "evictable": chance(0.6), "together": chance(0.3)}
    fields |= {"runs_for": choice([50, 500, 5000])} if chance(0.5) else {}
    fields |= {"tags": ["t"], "rules": [rule("anti_affinity", "t")]} if chance(0.2) else {}
    size = {"cpu": choice([1, 1, 2, 4])} | ({"disk": "1Gi"} if chance(0.25) else {})
    limit = choice([{}, {"cpu": 2}, {"cpu": 6}, {"cpu": 4, "disk": "2Gi"}])
    pins = [(each.id, index) for each in state.pending for index in each.pins] or [(name, 0)]
    makers = [
        (12, place(name, size, **fields)),
        (3, release(name)),
        (1, release(name, index=0)),
        (2, {"type": choice(["stop", "start", "start"]), "id": name}),
        (1, {"type": choice(["stop", "start"]), "id": name, "index": 0}),
        (1, {"type": "scale", "id": name, "count": members}),
        (1, {"type": "resize", "id": name, "resources": {"cpu": size["cpu"]}}),
        (1, {"type": "update", "id": name, "priority": fields["priority"]}),
        (2, tenant(owner, **{choice(["quota", "guarantee", "guarantee"]): limit})),
        (1, tenant(owner, parent=choice(["", "x", "y"]))),
        (1, {"type": choice(["node_down", "drain"]), "node": host}),
        (2, node(host, cpu=choice([2, 4]), disk="3Gi") | {"overcommit": {"cpu": choice([1, 2])}}),
        (3, {"type": "uncordon", "node": host}),
        (1, {"type": "stopped", **dict(zip(("id", "index"), choice(pins), strict=True))}),
    ]
    weights, commands = zip(*makers, strict=True)
    return random.choices(commands, weights)[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_validation_agrees_with_every_mix_of_features_across_restarts(seed):
    random, now = Random(seed), 0
    harness = StoredHarness(*(node(name, cpu=4, disk="3Gi") for name in "abcd"))
    for step in range(150):
        now += random.choice([0, 0, 20, 200])
        command = anything(random, harness.state) | {"at": now}
        for event in harness.send(command):
            assert event["type"] != "retried" and event.get("reason") != "internal", (
                command,
                event,
            )
        assert not harness.state.deadlines or harness.state.deadlines[0][0] > now
        if step % 50 == 49:
            harness = harness.checked_restart()
