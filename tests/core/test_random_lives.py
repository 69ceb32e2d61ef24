"""Guests stop, start, crash and move at random, judged by what a consumer of the events sees."""

import random
from collections import Counter
from copy import deepcopy

import pytest

from tests.support.harness import Harness, configure, rule
from tests.support.hosts import NAS, beat, do, guest, host
from tests.support.seeds import seeds
from tests.support.state import StoredHarness

STORAGE = {"a": NAS, "b": NAS, "c": ["v0", "v1"], "d": ["v0", "v2"], "e": {"shared": "other"}}
CPU, DISK, GIB = 4, 10, 2**30


class Hosts:
    """What is on the hosts, if they do as the events say but take their time to stop."""

    def __init__(self):
        self.asked, self.running, self.stopping, self.disks, self.booted_from = {}, {}, [], {}, {}

    def follow(self, command, events):
        if command["type"] == "stopped":
            done = command["id"], command["index"]
            self.stopping = [each for each in self.stopping if each[0] != done]
        if command["type"] == "node_down":
            self.stopping = [each for each in self.stopping if each[1] != command["node"]]
        if command["type"] == "place" and events[0]["type"] in ("placed", "pending"):
            self.asked[command["id"]] = command
            self.booted_from = {k: v for k, v in self.booted_from.items() if k[0] != command["id"]}
        for event in events:
            assert "internal" not in (event["type"], event.get("reason")), event
            assert event["type"] != "retried", event
            if "index" in event:
                self._follow((event["id"], event["index"]), event)
        self._check()

    def _follow(self, member, event):
        kind, disks = event["type"], self.asked[member[0]]["meta"]["disks"]
        if kind == "placed":
            assert member not in self.running
            node, home = event["node"], self.disks.pop(member, None)
            assert not home or home[0] == node, "it has left its disk behind"
            assert not disks or self.booted_from.setdefault(member, storage(node)) == storage(node)
            self.running[member] = node, disks, event
        elif kind == "moved":
            assert not disks or storage(event["to"]) == storage(event["from"])
            self.running[member] = event["to"], *self.running[member][1:]
        elif kind == "removed":
            self.disks.pop(member, None)
            self.booted_from.pop(member, None)
        elif kind in ("released", "evicted", "lost", "exited", "start_failed"):
            node, disks, placed = self.running.pop(member)
            if kind in ("released", "evicted"):
                self.stopping.append((member, node, disks))
            if event.get("kept") or event.get("restarts"):
                if size := placed["resources"].get("disk"):
                    self.disks[member] = node, size
            elif kind in ("released", "exited"):
                self.booted_from.pop(member, None)

    def _check(self):
        copies = [each[:2] for each in self.running.values()] + [e[1:] for e in self.stopping]
        opened = [((storage(n), d["volume"]), d["read_only"]) for n, ds in copies for d in ds]
        users = Counter(volume for volume, _ in opened)
        assert all(read_only or users[volume] == 1 for volume, read_only in opened)
        used = Counter()
        for node, _, placed in self.running.values():
            used[node] += placed["resources"].get("disk", 0)
        for node, size in self.disks.values():
            used[node] += size
        assert max(used.values(), default=0) <= DISK * GIB


def storage(node):
    return node if isinstance(STORAGE[node], list) else STORAGE[node]["shared"]


def describe(node):
    return host(node, CPU, vms=STORAGE[node]) | {"capacity": {"cpu": CPU, "disk": f"{DISK}Gi"}}


def new_guest(rng, name):
    count = rng.choice([1, 1, 1, 2, 3])
    volumes = rng.sample(["v0", "v1", "v2", "v3"], rng.choice([0, 1, 1]))
    command = guest(name, *volumes, read_only=rng.random() < 0.3, cpu=rng.randint(1, 3))
    command["resources"] |= {"disk": f"{rng.randint(3, 7)}Gi"} if rng.random() < 0.3 else {}
    command |= {"count": count, "min_count": rng.randint(1, count), "priority": rng.randint(0, 2)}
    command |= {"evictable": rng.random() < 0.5, "tenant": rng.choice("xy")}
    command |= {"on_exit": rng.choice([None, None, "release", "stop", "restart"])}
    command |= {"expires_in": rng.choice([None, None, None, 200])}
    apart = {"tags": ["t"], "rules": [rule("anti_affinity", "t")]}
    return command | (apart if rng.random() < 0.2 else {})


def next_command(rng, hosts, clock):
    name, node = f"g{rng.randrange(8)}", rng.choice([*STORAGE])
    index = {"index": rng.randrange(2)} if rng.random() < 0.3 else {}
    commands = [new_guest(rng, name)] * 4 + [do("start", name, **index)] * 4
    commands += [do("stop", name, **index)] * 2 + [do("release", name, **index)]
    commands += [do("scale", name, count=rng.randint(1, 3)), do("move", name, to=node)]
    commands += [do(rng.choice(["drain", "node_down"]), node=node), describe(node)]
    commands += [do("uncordon", node=node)] * 3 + [do("rebalance")]
    commands += [configure(at=clock + rng.choice([1, 5, 400]))] * 2
    commands += [do("resize", name, resources={"cpu": rng.randint(1, 3)})]
    commands += [do("tenant", "x", quota={"cpu": rng.randint(2, 9), "disk": "12Gi"})]
    if hosts.stopping:
        (name, at), *_ = rng.choice(hosts.stopping)
        commands += [do("stopped", name, index=at)] * 5
    if hosts.running:
        (name, at), (*_, placed) = rng.choice([*hosts.running.items()])
        copy = {"index": at, "generation": placed["generation"]}
        cause = rng.choice([None, "shutdown", "crash", "missing"])
        commands += [do("exited", name, cause=cause, **copy)] * 2
        commands += [do("start_failed", name, detail="no", **copy)]
        commands += [do("observed", name, facts={}, definition="<domain/>", **copy)]
    return rng.choice(commands)


@pytest.mark.parametrize("seed", seeds(4))
def test_no_volume_has_two_writers_no_disk_is_lost_and_nothing_waits_in_vain(seed):
    rng, hosts = random.Random(seed), Hosts()
    harness = StoredHarness(configure(agent_timeout=10**6), *map(describe, STORAGE))
    harness.send(*map(beat, STORAGE))
    for step in range(1, 201):
        command = next_command(rng, hosts, harness.state.clock)
        hosts.follow(command, harness.send(command))
        if step % 10 == 0:
            # After a restart every waiting request is tried, so none may have been overlooked.
            successor = harness.checked_restart()
            events = Harness.restarted(deepcopy(successor.tables)).send(configure(make_room=False))
            assert events[1:2] == [] or events[1]["type"] != "placed", events
            harness = rng.choice([harness, harness, successor])
    for name in list(harness.state.requests):
        harness.send(do("release", name))
    state = harness.checked_restart().state
    assert not (state.requests or state.usage or state.tables.homes or state.tables.definitions)
    assert not any(node.kept or any(node.used().values()) for node in state.nodes.values())
