"""Made-up hosts, and a driver for them that keeps the contract of `GuestDriver`."""

from dataclasses import dataclass, replace

from moorage.agent.guests import whole_size
from moorage.agent.ports import Failure, Guest, Key, Seen, Unsettled, key_of

LOCAL = "local"


@dataclass
class Domain:
    vm: str
    """Its volume, which is what must not run twice."""
    pool: str
    size: dict
    key: Key | None = None
    adopted: bool = False
    forgotten: bool = False
    running: bool = False
    cause: str = "crash"
    autostart: bool = False
    held_autostart: bool = False
    in_transit: bool = False

    @property
    def names(self):
        return self.vm, f"{self.vm}-uuid"

    @property
    def listed(self):
        return self.key if self.key and not self.forgotten else Key(self.names[-1], 0, 1)


class Host:
    def __init__(self, name, world):
        self.name, self.world, self.is_up, self.domains = name, world, True, {}

    def boot(self, domain):
        others = self.world.running(domain.vm)
        assert not others, f"{domain.vm} starts on {self.name} while it runs on {others}"
        domain.running = True

    def power_off(self):
        self.is_up = False
        for vm, domain in list(self.domains.items()):
            if domain.in_transit and not domain.running:
                del self.domains[vm]
            domain.running, domain.in_transit, domain.cause = False, False, "crash"

    def power_on(self):
        self.is_up = True
        for domain in self.domains.values():
            if domain.autostart:
                self.boot(domain)

    def find(self, work):
        member = work["id"], work["index"]
        return next((d for d in self.domains.values() if d.listed[:2] == member), None)

    def labels(self):
        return {"host": self.name}

    def facts(self):
        local = [vm for vm, host in self.world.local_volumes.items() if host == self.name]
        return {"storage": {"nas": {"shared": "nas"}, LOCAL: {"volumes": local}}}

    def list(self):
        return [*map(_seen, self.domains.values())]

    def start(self, work):
        if not (domain := self.find(work)):
            if "definition" in work:
                vm, pool, adopted, autostart = work["definition"].split()
                flags = {"adopted": adopted == "True", "held_autostart": autostart == "True"}
            elif disks := work.get("meta", {}).get("disks"):
                vm, pool, flags = disks[0]["volume"], disks[0]["pool"], {}
            else:
                raise Failure("it has no definition")
            if vm in self.domains:
                raise Failure("this host has another guest with its name")
            domain = Domain(vm, pool, whole_size(work["resources"]), **flags)
        if domain.running:
            return
        assert self.world.local_volumes.get(domain.vm, self.name) == self.name
        assert domain.vm not in self.world.released, f"{domain.vm} was released, and boots again"
        if self.world.chance(0.1):
            raise Failure("QEMU did not start")
        domain.adopted |= domain.vm in self.domains and not domain.key
        self.domains[domain.vm], domain.key, domain.forgotten = domain, key_of(work), False
        domain.size = whole_size(work["resources"])
        self.boot(domain)

    def stop(self, work):
        if (domain := self.find(work)) and domain.running:
            assert domain.vm in self.world.may_stop, f"nobody asked to stop {domain.vm}"
            domain.running, domain.cause = False, "shutdown"

    def resize(self, work):
        domain, size = self.find(work), whole_size(work["resources"])
        if not (domain and domain.running) or (size != domain.size and self.world.chance(0.5)):
            raise Failure("it cannot be resized")
        domain.size = size

    def move(self, work, move, labels):
        """The world has begun the migration, and calls this once the daemons have ended it."""
        domain, there = self.find(work), self.world.hosts[move["to"]]
        if domain and domain.running:
            raise Failure("the migration failed")
        if not there.is_up:
            raise Unsettled("its destination cannot be reached")
        copy = there.find(work)
        if not copy or not (copy.running or (copy.key and not domain)):
            raise Failure("it runs on neither host")

    def send(self, work, there):
        """Begin a migration. Returns what ends it."""
        domain = self.find(work)
        if not (domain and domain.running and there.is_up) or domain.in_transit:
            return None
        domain.in_transit, boots = True, self.world.boots[there.name]

        def end():
            is_whole = domain.in_transit and domain.running and there.is_up
            domain.in_transit = False
            if is_whole and boots == self.world.boots[there.name] and not self.world.chance(0.2):
                del self.domains[domain.vm]
                there.domains[domain.vm] = replace(domain, autostart=False)

        return end

    def receive(self, work, move):
        if not ((domain := self.find(work)) and domain.running):
            raise Failure("no such guest runs here")

    def claim(self, key, work):
        if domain := self.find({"id": key.id, "index": key.member}):
            domain.adopted |= not domain.key
            domain.key, domain.forgotten = key_of(work), False
            is_wished, domain.autostart = (
                domain.autostart or domain.held_autostart,
                _may_autostart(domain),
            )
            domain.held_autostart = is_wished and not domain.autostart

    def disown(self, work):
        if domain := self.find(work):
            domain.key, domain.forgotten = domain.listed, True
            domain.autostart |= domain.held_autostart and domain.running
            domain.held_autostart = False

    def remove(self, work):
        if (domain := self.find(work)) and domain.key and not domain.running:
            if domain.forgotten:
                return
            assert domain.vm in self.world.may_remove, f"nobody released {domain.vm}"
            if domain.adopted:
                domain.key, domain.autostart, domain.held_autostart = None, False, False
            else:
                del self.domains[domain.vm]

    def discard(self, work):
        if (domain := self.find(work)) and not domain.running:
            del self.domains[domain.vm]

    def recall(self, work, labels):
        if not (there := self.world.hosts[labels["host"]]).is_up:
            raise Failure("its destination cannot be reached")
        there.stop(work)
        if (domain := there.find(work)) and domain.key:
            self.domains[domain.vm] = there.domains.pop(domain.vm)


def _may_autostart(domain):
    return (domain.autostart or domain.held_autostart) and domain.running and domain.pool == LOCAL


def _seen(domain):
    is_booked, is_tied = domain.key and not domain.forgotten, domain.pool == LOCAL
    facts = {"volumes": [{"pool": domain.pool, "volume": domain.vm}], "names": [*domain.names]}
    guest = Guest(
        domain.names,
        domain.size,
        facts | ({"starts_only_here": "autostart"} if domain.autostart else {}),
        f"{domain.vm} {domain.pool} {domain.adopted or not domain.key} {domain.held_autostart}",
        domain.cause,
        needs_claim=not domain.key or domain.autostart != _may_autostart(domain),
        is_tied=is_tied,
        in_transit=domain.in_transit,
        forgotten=domain.key[:2] if domain.forgotten else None,
    )
    unbooked = None if is_booked else {"resources": domain.size}
    return Seen(domain.listed, domain.running, None, unbooked, guest)
