"""Agents and hosts against the real core, under an operator and faults that a seed chooses.

No VM may run on two hosts, be stopped or removed unasked, or boot after its release. Once the
faults end, the pool must book exactly what runs, and be able to start every VM that is left.
"""

import random
from collections import Counter

from moorage.model.principals import OWNER, Principal
from moorage.model.rows import copy_of
from moorage.web import restricted, views
from tests.agent.fleet.agents import Agent
from tests.agent.fleet.hosts import LOCAL, Domain, Host
from tests.support.state import StoredHarness

GIB = 1024**3
STEP_SECONDS = 0.05
NODES = "oak", "elm", "ash"


class World:
    def __init__(self, seed, steps=4000):
        self.seed, self.steps, self.random = seed, steps, random.Random(seed)
        self.now, self.history, self.faults = 1000.0, [], Counter()
        self.pool = StoredHarness(manual_moves=True)
        self.events, self.oldest_kept, self.backups = [], 0, []
        self.hosts = {name: Host(name, self) for name in NODES}
        has_readers = self.random.random() < 0.8
        self.agents = {name: Agent(host, self, has_readers) for name, host in self.hosts.items()}
        self.vms, self.local_volumes, self.boots, self.migrations = [], {}, Counter(), []
        self.forgotten, self.fenced = set(), set()
        self.may_stop, self.may_remove, self.released = set(), set(), set()
        self.cut_off, self.by_hand, self.is_calm, self.sent = set(), set(), True, 0
        self.has_tokens = has_readers and self.random.random() < 0.5

    def run(self):
        for name, host in self.hosts.items():
            vm, pool = self._new_vm(name)
            size, autostart = {"cpu": 1, "memory": GIB}, self.random.random() < 0.7
            host.domains[vm] = Domain(vm, pool, size, running=True, autostart=autostart)
            self.agents[name].start()
        self.note(
            f"snapshots can be read: {self.agents[NODES[0]].has_reader}; tokens: {self.has_tokens}"
        )
        self._settle(400)
        back_up(self)
        self.is_calm = False
        for _ in range(self.steps):
            self._step()
            if self.chance(0.025):
                self._happen(self.random.choice(ORDERS))
            if self.chance(0.007):
                self._happen(self.random.choice(FAULTS))
        self._heal()
        self._check_records()
        self._check_that_all_can_start()

    def chance(self, share):
        return not self.is_calm and self.random.random() < share

    def note(self, what):
        self.history.append(f"{self.now:9.2f} {what}")

    def running(self, vm):
        hosts = self.hosts.values()
        return [h.name for h in hosts if vm in h.domains and h.domains[vm].running]

    def is_cut_off(self, agent):
        return agent.host.name in self.cut_off

    def loses_message(self, agent):
        return self.is_cut_off(agent) or self.chance(0.01)

    def send(self, command, who="operator"):
        self.sent += 1
        self.pool.state.forget_changes = lambda: None  # a backup takes them
        stamped = command | {"at": self.now, "ref": str(self.sent)}
        events = self.pool.send_as(self.principal(who), stamped)
        self.events += events
        if command["type"] != "heartbeat" or len(events) > 1:
            said = {k: v for k, v in command.items() if k not in ("facts", "once", "definition")}
            self.note(f"{who} sends {said}: {[_brief(each) for each in events]}")
        return next(each for each in events if "ref" in each)

    def principal(self, node):
        is_agent = self.has_tokens and node in NODES
        return Principal(node, "agent", node=node) if is_agent else OWNER

    def snapshot(self, node):
        self.pool.pool.placer.state.seq = self.pool.state.seq
        view = restricted.as_seen_by(self.principal(node), "default", views.snapshot)
        return view(self.pool.pool.placer.selector)

    def _step(self):
        self.now += STEP_SECONDS
        if steps := self.random.choice([*self.agents.values()]).steps():
            self.random.choice(steps)()
        if self.migrations and self.random.random() < 0.03:
            self.migrations.pop(0)()

    def _settle(self, steps):
        for _ in range(steps):
            self._step()

    def _happen(self, what):
        host = self.hosts[self.random.choice(NODES)]
        vm = self.random.choice(self.vms)
        self.note(f"{what.__name__}? {host.name} {vm}")
        if what(self, host, vm) is not False:
            self.faults[what.__name__] += 1

    def _new_vm(self, node):
        self.vms.append(vm := f"vm{len(self.vms)}")
        if self.random.random() < 0.25:
            self.local_volumes[vm] = node
        return vm, LOCAL if vm in self.local_volumes else "nas"

    def request_of(self, vm):
        requests = self.pool.state.requests
        return requests.get(vm) or requests.get(f"{vm}-uuid")

    def order(self, kind, vm, **fields):
        if not (request := self.request_of(vm)):
            return False
        return self.send({"type": kind, "id": request.id} | fields)["type"] != "rejected"

    def _heal(self):
        self.note("all is mended")
        self.is_calm, self.cut_off = True, set()
        for _ in range(4):  # an agent with a new name waits until the old one has timed out
            for host in self.hosts.values():
                bring_back(self, host, None)
            self._settle(500)
            if not self.agents[NODES[0]].has_reader:
                self._settle_by_hand()
        self._settle(500)

    def _settle_by_hand(self):
        """With no snapshot, an agent cannot learn of moves and stops that it has lost track of."""
        for number in [*self.pool.state.tables.moves]:
            self.send({"type": "move_failed", "move": int(number)})
        for key, stops in [*self.pool.state.tables.stopping.items()]:
            id = key.partition("/")[0]
            shut_down_by_hand(self, None, id.removesuffix("-uuid"))
            for stop in stops:
                if stop.node not in self.running(id.removesuffix("-uuid")):
                    self.send({"type": "stopped", "id": id, "node": stop.node})

    def _check_records(self):
        for vm in self.forgotten:  # while it runs it is drift, and holds its volume
            shut_down_by_hand(self, None, vm)
        self._settle(800)
        state = self.pool.state
        assert not any(node.fields.get("unverified") for node in state.nodes.values()), (
            "the pool is closed"
        )
        for vm in sorted({*self.vms} - self.forgotten):
            request, running = self.request_of(vm), self.running(vm)
            assert not (vm in state.requests and f"{vm}-uuid" in state.requests), (
                f"{vm} is booked twice"
            )
            booked = [each.node.id for each in request.members.values()] if request else []
            assert booked == running, f"{vm} is booked on {booked}, and runs on {running}"
            for node in running:
                size = self.hosts[node].domains[vm].size
                assert request.spec.published == size, f"{vm} holds {size}"
            if vm not in self.may_remove and any(vm in h.domains for h in self.hosts.values()):
                assert request, f"the pool has lost {vm}"
        assert not (
            unsettled := {**state.tables.moves, **state.tables.stopping, **state.tables.drift}
        ), unsettled

    def _check_that_all_can_start(self):
        left = [
            vm
            for vm in self.vms
            if self.request_of(vm) and vm not in self.may_remove | self.forgotten
        ]
        for vm in left:
            self.order("start", vm)
        self._settle(800)
        for vm in left:
            assert self.running(vm), f"{vm} cannot start"


def _brief(event):
    names = "seq", "type", "id", "node", "to", "generation", "reason", "kind", "kept", "adopted"
    return " ".join(str(event[name]) for name in names if name in event)


def place(world, host, _):
    if len(world.vms) >= 8:
        return False
    vm, pool = world._new_vm(host.name)
    if session := world.agents[host.name].session:
        session.describe(host.facts())
    meta, size = {"disks": [{"pool": pool, "volume": vm}]}, {"cpu": 1, "memory": GIB}
    return world.send({"type": "place", "id": vm, "resources": size, "meta": meta})


def stop(world, _, vm):
    world.may_stop.add(vm)
    return world.order("stop", vm)


def start(world, _, vm):
    """One who has just started it by hand does not also ask the pool to."""
    if vm in world.may_remove | world.forgotten or (vm in world.by_hand and world.running(vm)):
        return False
    return world.order("start", vm)


def release(world, _, vm):
    if world.random.random() < 0.6 or not world.request_of(vm):
        return False
    world.may_stop.add(vm), world.may_remove.add(vm)
    return world.order("release", vm)


def forget(world, _, vm):
    if world.random.random() < 0.7 or not world.running(vm):
        return False
    world.forgotten.add(vm)
    world.backups.clear()  # they would book a guest that is now its host's to start
    return world.order("forget", vm)


def move(world, host, vm):
    if host.name in world.running(vm):
        host = world.hosts[NODES[NODES.index(host.name) - 1]]
    return world.order("move", vm, to=host.name)


def resize(world, _, vm):
    return world.order("resize", vm, resources={"cpu": world.random.randint(1, 3)})


def drain(world, host, _):
    return world.send({"type": "drain", "node": host.name})


def take_inventory(world, host, vm):
    if vm in host.domains and host.domains[vm].adopted and host.domains[vm].running:
        fields = {"id": vm, "node": host.name, "resources": {"cpu": 1, "memory": GIB}}
        request = world.request_of(vm)
        if request and request.members and request.members[0].node.id == host.name:
            return world.send({"type": "adopt"} | fields)
    return False


def back_up(world, *_):
    if any(node.fields.get("unverified") for node in world.pool.state.nodes.values()):
        return False
    return world.backups.append((copy_of(world.pool.save()), len(world.events)))


def bring_back(world, host, _):
    world.cut_off.discard(host.name)
    if not host.is_up:
        host.power_on()
    if not world.agents[host.name].session:
        world.agents[host.name].start()
    if (node := world.pool.state.nodes.get(host.name)) and (
        node.down or node.fields.get("cordoned")
    ):
        world.send({"type": "node", "id": host.name})
        world.send({"type": "uncordon", "node": host.name})


def _end_by(cause, world, host, vm):
    domain = next((h.domains[vm] for h in map(world.hosts.get, world.running(vm))), None)
    if not domain:
        return False
    domain.running, domain.cause = False, cause
    return True


def shut_down_by_hand(world, host, vm):
    return _end_by("shutdown", world, host, vm)


def crash(world, host, vm):
    return _end_by("crash", world, host, vm)


def start_by_hand(world, _, vm):
    """Of a guest that the pool is not about to start, on a host that has its definition."""
    request = world.request_of(vm)
    hosts = [host for host in world.hosts.values() if host.is_up and vm in host.domains]
    is_at_rest = vm not in world.forgotten and (not request or request.phase(0) == "stopped")
    starting = (a for agent in world.agents.values() for a, _ in agent.actions if a.kind == "start")
    if not hosts or not is_at_rest or world.running(vm) or any(starting):
        return False
    host = world.random.choice(hosts)
    world.by_hand.add(vm)
    if host.name in world.fenced:  # its agent may have yet to hear that it was lost
        world.may_stop.add(vm)
    world.released.discard(vm)
    return host.boot(host.domains[vm])


def kill_agent(world, host, _):
    world.agents[host.name].kill()


def lose_ledger(world, host, _):
    world.agents[host.name].kill()
    world.agents[host.name].ledger = None


def power_cut(world, host, _):
    world.agents[host.name].kill()
    world.boots[host.name] += 1
    host.power_off()


def reboot(world, host, vm):
    power_cut(world, host, vm)
    host.power_on()
    world.agents[host.name].start()


def fence(world, host, vm):
    power_cut(world, host, vm)
    world.fenced.add(host.name)
    world.send({"type": "node_down", "node": host.name})


def cut_off(world, host, _):
    world.cut_off.add(host.name)


def drop_old_events(world, *_):
    world.oldest_kept = len(world.events)


def restore(world, *_):
    if not world.backups:
        return False
    tables, seq = world.random.choice(world.backups)
    world.backups = [each for each in world.backups if each[1] <= seq]
    world.released |= {
        vm for vm in world.may_remove if not any(vm in h.domains for h in world.hosts.values())
    }
    world.pool = StoredHarness.restarted(copy_of(tables), manual_moves=True)
    world.pool.tables = copy_of(tables)
    world.events, world.oldest_kept = world.events[:seq], min(world.oldest_kept, seq)
    world.now += 10
    for agent in world.agents.values():
        if agent.session:  # the server was down
            agent.talking = None
            agent.session.lose_touch()
    return True


ORDERS = [place, stop, start, start, release, move, move, resize, drain, take_inventory, back_up]
ORDERS += [forget, move, move, *[bring_back] * 7]
FAULTS = [
    shut_down_by_hand,
    crash,
    start_by_hand,
    start_by_hand,
    kill_agent,
    lose_ledger,
    power_cut,
]
FAULTS += [reboot, fence, cut_off, drop_old_events, restore]
