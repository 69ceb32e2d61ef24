"""Cores and devices, judged from the events alone."""

from collections import Counter
from fractions import Fraction
from math import ceil, floor
from random import Random

import pytest

from moorage.model.rows import take_changed_rows
from tests.support.harness import Harness, adopt, configure, place, release
from tests.support.seeds import seeds

GIB = 1 << 30


def host(name, cpu, **fields):
    return {"type": "node", "id": name, "capacity": {"cpu": cpu}, **fields}


def disk(name, kind="hdd", **capacity):
    return {"id": name, "kind": kind, "capacity": capacity}


def resize(name, **fields):
    return {"type": "resize", "id": name, "resources": {"cpu": fields.pop("cpu")}, **fields}


def kinds(events):
    return [event["type"] for event in events]


def random_host(random, name):
    devices = [
        disk(f"d{n}", random.choice(["hdd", "ssd"]), vdisks=random.randint(1, 4), disk="9Gi")
        for n in range(random.randint(0, 4))
    ]
    devices += [disk(f"g{n}", "gpu", gpu=1) for n in range(random.choice([0, 1, 3]))]
    speed, ratio = random.choice([1, 1.5, 3]), random.choice([1, 1.3, 4])
    cpu = random.choice([4, 6.5, 8])
    return host(name, cpu, devices=devices, core_speed=speed, overcommit={"cpu": ratio})


def random_request(random, name):
    claims = []
    for _ in range(random.choice([0, 1, 1, 2])):
        resources = {"vdisks": random.randint(1, 5), "disk": f"{random.randint(1, 7)}Gi"}
        claim = {"kind": random.choice([["ssd", "hdd"], ["hdd"]]), "resources": resources}
        if random.random() < 0.4:
            claim = {"kind": ["gpu"], "resources": {"gpu": random.choice([0.3, 0.5, 1, 2])}}
        span = random.choice(["one", "fewest", "most"])
        claims.append(claim | {"span": span, "exclusive": random.random() < 0.15})
    resources = {random.choice(["cpu", "ecu"]): random.choice([0.1, 1, 2.5])}
    fields = {"cores": random.choice([0, 0, 1, 2]), "count": random.choice([1, 1, 2])}
    return place(name, resources, devices=claims, movable=True, **fields)


class Onlooker:
    def __init__(self, hosts):
        self.hosts = {each["id"]: each for each in hosts}
        self.seats = {}
        self.seen = Counter()

    def follow(self, event):
        kind, key = event["type"], (event.get("id"), event.get("index"))
        self.seen[kind] += 1
        assert kind not in ("retried", "violation") and event.get("reason") != "internal", event
        if kind in ("placed", "move_started"):
            self.seats[*key, event.get("node") or event["to"]] = dict(event)
        for seat in [seat for seat in self.seats if seat[:2] == key]:
            if kind == "resized":
                self.seats[seat]["resources"] = event["resources"]
            left = {"moved": event.get("from"), "move_aborted": event.get("to")}.get(kind)
            if kind == "released" or seat[2] == left:
                del self.seats[seat]
        for name, node in self.hosts.items():
            self.check(node, [event for seat, event in self.seats.items() if seat[2] == name])

    def check(self, node, present):
        cores = [core for event in present for core in event.get("cores", ())]
        assert len(cores) == len(set(cores)) and all(
            core + 1 <= node["capacity"]["cpu"] for core in cores
        )
        speed, ratio = Fraction(str(node["core_speed"])), Fraction(str(node["overcommit"]["cpu"]))
        shared = 0
        for event in present:
            asked = {name: round(1000 * amount) for name, amount in event["resources"].items()}
            shared += asked.get("cpu", 0) + ceil(asked.get("ecu", 0) / speed)
        assert shared <= floor((round(1000 * node["capacity"]["cpu"]) - 1000 * len(cores)) * ratio)
        for device in node["devices"]:
            users = [d for e in present for d in e.get("devices", ()) if d["id"] == device["id"]]
            assert len(users) == 1 or not any(user.get("exclusive") for user in users)
            for name, limit in device["capacity"].items():
                taken = sum(user["resources"].get(name, 0) for user in users)
                assert taken <= (9 * GIB if name == "disk" else limit + 1e-9)


@pytest.mark.parametrize("seed", seeds(10))
def test_no_core_is_given_twice_and_no_device_is_overfilled(seed):
    random = Random(seed)
    hosts = [random_host(random, f"n{n}") for n in range(4)]
    harness, onlooker = Harness(*hosts), Onlooker(hosts)
    harness.pool.manual_moves = bool(seed % 2)
    for step in range(120):
        state, target = harness.state, f"n{random.randrange(4)}"
        some = random.choice(sorted(state.requests) or ["nobody"])
        move = int(random.choice(sorted(state.tables.moves) or [1]))
        command = random.choice(
            [
                *[random_request(random, f"r{step}")] * 4,
                *[release(some)] * 3,
                *[resize(some, cpu=random.choice([0.5, 2, 5]))] * 2,
                *[{"type": "move", "id": some, "to": target}] * 2,
                *[{"type": "move_done", "move": move}] * 3,
                {"type": "move_failed", "move": move},
                {"type": random.choice(["drain", "uncordon", "uncordon"]), "node": target},
                {"type": "rebalance"},
            ]
        )
        for event in harness.send(command):
            onlooker.follow(event)
    assert onlooker.seen["placed"] and onlooker.seen["released"]
    harness.send(*map(release, sorted(harness.state.requests)))
    state = harness.state
    assert not any(state.tables.by_name[table] for table in ("holds", "plans", "moves", "resizes"))
    assert not any(node.cores or any(node.used().values()) for node in state.nodes.values())
    assert take_changed_rows(state)


def test_a_resize_moves_the_member_or_its_neighbour():
    start = [host("a", 4), host("b", 4), adopt("x", "a", {"cpu": 2}), adopt("y", "a", {"cpu": 2})]
    events = Harness(*start).send(resize("x", cpu=3))
    assert kinds(events) == ["pending", "move_started", "moved", "resized"]
    assert kinds(Harness(*start).send(resize("x", cpu=3, wait=False))) == ["rejected"]
    assert kinds(Harness(*start).send(resize("x", cpu=5))) == ["rejected"]


def test_a_resize_in_a_large_pool_goes_by_short_chains():
    names = [f"n{n}" for n in range(40)]
    start = [host(name, 8) for name in names] + [adopt(f"w{n}", n, {"cpu": 5}) for n in names]
    events = Harness(*start, adopt("x", "n0", {"cpu": 2})).send(resize("wn0", cpu=8))
    assert [event["id"] for event in events if event["type"] == "moved"] == ["x"]
    assert events[-1]["resources"] == {"cpu": 8}


def test_a_resize_for_which_no_moves_help_changes_nothing():
    pinned = [adopt(name, node, {"cpu": 2}, movable=False) for name, node in ("xa", "ya", "zb")]
    harness = Harness(host("a", 4), host("b", 4), *pinned)
    assert kinds(harness.send(resize("x", cpu=3))) == ["pending", "rejected"]
    assert harness.state.nodes["a"].used() == {"cpu": 4000}


def test_a_claim_for_a_kind_that_no_node_has_waits_for_one():
    harness = Harness(host("a", 4))
    (event,) = harness.send(place("x", devices=[{"kind": ["nvme"], "resources": {"vdisks": 1}}]))
    assert event["detail"] == "needs a device of kind nvme, and no node has one"
    assert kinds(harness.send(host("b", 4, devices=[disk("d", "nvme", vdisks=1)])))[1] == "placed"


def test_taking_a_device_or_a_core_from_under_work_is_a_violation():
    claim = {"kind": ["hdd"], "resources": {"vdisks": 1}}
    harness = Harness(host("a", 4, devices=[disk("d", vdisks=2)]), place("x", devices=[claim]))
    harness.send(place("y", {"cpu": 0}, cores=2))
    assert "its device d is gone" in harness.send(host("a", 4, devices=[]))[1]["detail"]
    assert "only 1 cores" in harness.send(host("a", 1))[-1]["detail"]
    assert sorted(harness.state.requests) == ["x", "y"]


def test_adopted_cores_and_devices_are_not_given_again():
    held = {"cores": [0, 2], "devices": [{"id": "d", "resources": {"vdisks": 2}}]}
    devices = [disk("d", vdisks=2), disk("e", vdisks=1)]
    harness = Harness(host("a", 6, devices=devices), adopt("x", "a", **held))
    claim = {"kind": ["hdd"], "resources": {"vdisks": 1}}
    (event,) = harness.send(place("y", cores=2, devices=[claim]))
    assert (event["cores"], event["devices"][0]["id"]) == ([1, 3], "e")


def test_settings_shape_what_a_request_is_charged():
    settings = configure(unscheduled_resources=["slots"], sharing={"ssd": "iops"})
    harness = Harness(settings, host("a", 4, devices=[disk("d", "ssd", iops=100)]))
    claim = {"kind": ["ssd"], "resources": {"vdisks": 2}}
    (event,) = harness.send(place("x", {"slots": 3}, devices=[claim]))
    assert (event["resources"], event["devices"][0]["resources"]) == ({"slots": 3}, {"iops": 100})


def test_ecu_counts_against_a_quota_of_cpu():
    harness = Harness(
        host("a", 8, core_speed=2), {"type": "tenant", "id": "t", "quota": {"cpu": 2}}
    )
    events = harness.send(place("x", {"ecu": 2}, count=3, min_count=1, tenant="t"))
    assert (kinds(events), events[-1]["reason"]) == (["placed", "placed", "pending"], "quota")
