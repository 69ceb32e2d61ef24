"""A pool as the contract describes it, in plain loops. It shares no code with the product.

It follows commands and their events, and fails on any that the contract forbids. Quantities must
be whole numbers.
"""

from dataclasses import dataclass, field
from fractions import Fraction


@dataclass(eq=False)
class Work:
    id: str
    resources: dict
    tenant: str
    tags: list
    rules: list
    min_count: int
    waiting: set
    movable: bool = True
    tolerates: tuple = ()
    priority: int = 0
    evictable: bool = False
    cores: int = 0
    born: float = 0
    expires_in: float | None = None

    def need(self, copies):
        runs = any(copy.work is self for copy in copies)
        return 1 if runs else min(self.min_count, len(self.waiting))


@dataclass(eq=False)
class Machine:
    id: str
    capacity: dict = field(default_factory=dict)
    labels: dict = field(default_factory=dict)
    open: bool = True
    taints: tuple = ()

    def domain(self, scope):
        return self.id if scope == "node" else self.labels.get(scope)


@dataclass(eq=False)
class Copy:
    work: Work
    index: int
    node: Machine
    cores: frozenset = frozenset()

    @property
    def member(self):
        """The two copies of one that moves count once in a domain."""
        return self.work, self.index


class NaivePool:
    def __init__(self):
        self.nodes = {}
        self.works = {}  # oldest first
        self.copies = []

    # What the rules mean

    def carriers(self, work, rule):
        def counts(tenant):
            whose = rule.get("tenants", [work.tenant])
            if whose == "others":
                return tenant != work.tenant
            return whose == "all" or tenant in whose

        return [c for c in self.copies if rule["tag"] in c.work.tags and counts(c.work.tenant)]

    def holds(self, copy, rule, floors=True):
        if rule["kind"] == "label":
            value = copy.node.domain(rule["key"])
            return value in rule["in"] if "in" in rule else value not in rule["not_in"]
        scope = rule.get("scope", "node")
        if (domain := copy.node.domain(scope)) is None:
            return False
        everywhere = self.carriers(copy.work, rule)
        here = {other.member for other in everywhere if other.node.domain(scope) == domain}
        others = here - {copy.member}
        match rule["kind"]:
            case "anti_affinity":
                return not others
            case "affinity" if not floors and copy not in everywhere:
                return True
            case "affinity":
                return bool(others) or {other.member for other in everywhere} == {copy.member}
            case "cardinality":
                least = rule.get("min", 0) if floors else 0
                return least <= len(here) <= rule.get("max", len(here))
        raise NotImplementedError(rule)

    def sound(self, copy):
        return all(self.holds(copy, rule) for rule in copy.work.rules)

    def free(self, node, name):
        taken = sum(c.work.resources.get(name, 0) for c in self.copies if c.node is node)
        return node.capacity.get(name, 0) - taken

    def room(self, work, node):
        """How many members an open node has room for."""
        fits = [max(self.free(node, name), 0) // n for name, n in work.resources.items() if n]
        return min(fits, default=10**6) if node.open else 0

    def allows(self, work, node, floors=True):
        """Whether one more member may start there. Without `floors`, its company can follow."""
        if not self.room(work, node):
            return False
        theirs = [(c, r) for c in self.copies for r in c.work.rules if r.get("tag") in work.tags]
        held = [self.holds(*pair) for pair in theirs]
        newcomer = Copy(work, -1, node)
        self.copies.append(newcomer)
        allowed = all(self.holds(newcomer, rule, floors) for rule in work.rules) and not any(
            self._harms(newcomer, *pair, before) for pair, before in zip(theirs, held, strict=True)
        )
        self.copies.pop()
        return allowed

    def _harms(self, newcomer, resident, rule, held):
        """Whether it breaks a resident's rule, or adds to a count that was already too high."""
        if rule["kind"] == "affinity":
            return held and not self.holds(resident, rule)
        domain = resident.node.domain(rule["scope"])
        near = domain is not None and newcomer.node.domain(rule["scope"]) == domain
        counted = near and newcomer in self.carriers(resident.work, rule)
        return counted and not self.holds(resident, rule, floors=False)

    # Who goes next, and why not

    def share(self, tenant):
        shares = [0]
        for name in {name for node in self.nodes.values() for name in node.capacity}:
            used = [c.work.resources.get(name, 0) for c in self.copies if c.work.tenant == tenant]
            if total := sum(node.capacity.get(name, 0) for node in self.nodes.values()):
                shares.append(Fraction(sum(used), total))
        return max(shares)

    def turn(self, work):
        return self.share(work.tenant), list(self.works).index(work.id)

    def could_start(self):
        """The waiting requests of which one member could start alone."""
        singles = [
            work for work in self.works.values() if work.waiting and work.need(self.copies) == 1
        ]
        return [w for w in singles if any(self.allows(w, node) for node in self.nodes.values())]

    def reason(self, work):
        nodes = [node for node in self.nodes.values() if node.open]
        for name, each in work.resources.items():
            if each * work.need(self.copies) > sum(max(self.free(node, name), 0) for node in nodes):
                return "capacity"
        if sum(self.room(work, node) for node in nodes) >= work.need(self.copies):
            return "rules"
        sizes = work.resources.items()
        could_fit = any(all(n <= node.capacity.get(name, 0) for name, n in sizes) for node in nodes)
        return "fragmentation" if could_fit else "capacity"

    # Following

    def follow(self, command, events):
        events = [event for event in events if event["type"] != "retried"]
        sound = [copy for copy in self.copies if self.sound(copy)]
        if events[0]["type"] != "rejected" or events[0]["reason"] == "no_room":
            getattr(self, f"_command_{command['type']}")(command)
        # What starts in answer to the command itself waits for nobody's turn.
        self._starting = self.works.get(command.get("id")) if command["type"] == "place" else None
        self._needs, self._new, self._reported = {}, [], []
        for event in events:
            if event["type"] not in ("placed", "accepted"):
                self._starting = None
            getattr(self, f"_event_{event['type']}")(event)
        for work, need in self._needs.items():
            assert sum(copy.work is work for copy in self._new) >= need, f"{work} started short"
        for copy in set(sound + self._new) & set(self.copies):
            assert self.sound(copy) or copy in self._reported, f"a rule of {copy} broke unreported"
        running = {copy.work for copy in self.copies}
        self.works = {id_: w for id_, w in self.works.items() if w.waiting or w in running}
        assert not self.could_start(), "left waiting"

    def _command_node(self, command):
        node = self.nodes.setdefault(command["id"], Machine(command["id"]))
        for name in "capacity", "labels":
            if command.get(name) is not None:
                setattr(node, name, command[name])

    def _command_cordon(self, command):
        self.nodes[command["node"]].open = command["type"] == "uncordon"

    def _command_remove_node(self, command):
        node = self.nodes.pop(command["node"])
        assert not any(copy.node is node for copy in self.copies)

    def _command_configure(self, command):
        """No setting changes what is allowed."""

    def _command_place(self, command):
        count = command.get("count", 1)
        work = Work(
            command["id"], command["resources"], command.get("tenant", "default"),
            command.get("tags", []), command.get("rules", []), command.get("min_count", count),
            set(range(count)), movable=command.get("movable", True),
        )  # fmt: skip
        self.works.setdefault(work.id, work)

    def _command_release(self, command):
        work = self.works[command["id"]]
        work.waiting -= {command["index"]} if "index" in command else set(work.waiting)

    _command_uncordon = _command_cordon
    _command_adopt = _command_place
    _command_forget = _command_release

    def _event_accepted(self, event):
        """It changes nothing."""

    def _event_placed(self, event):
        work, node = self.works[event["id"]], self.nodes[event["node"]]
        if not event.get("adopted"):
            assert self.allows(work, node, floors=False), f"{event} is not allowed"
            if work is not self._starting and not self._party_is_short():
                ahead = [w for w in self.could_start() if self.turn(w) < self.turn(work)]
                assert not ahead, f"{event} overtook {ahead}"
            self._needs.setdefault(work, work.need(self.copies))
        copy = Copy(work, event["index"], node)
        work.waiting.remove(copy.index)
        self.copies.append(copy)
        self._new.append(copy)
        started = sum(new.work is work for new in self._new)
        if started < self._needs.get(work, 0) or any(r.get("min", 0) > 1 for r in work.rules):
            self._starting = work  # the next member goes with this one

    def _party_is_short(self):
        """Some that have just started need more to start with them."""
        started = [new.work for new in self._new]
        short = any(started.count(work) < need for work, need in self._needs.items())
        return short or not all(map(self.sound, self._new))

    def _event_pending(self, event):
        work = self.works[event["id"]]
        assert (event["count"], event["reason"]) == (len(work.waiting), self.reason(work)), event

    def _event_rejected(self, event):
        assert event["reason"] not in ("internal", "invalid"), event
        if event["reason"] == "no_room":
            self.works[event["id"]].waiting.clear()

    def _event_released(self, event):
        copy = self._copy(event)
        assert copy.node.id == event["node"]
        self.copies.remove(copy)

    _event_forgotten = _event_released

    def _event_violation(self, event):
        copy = self._copy(event)
        overfull = any(self.free(copy.node, name) < 0 for name in copy.work.resources)
        assert overfull or not self.sound(copy), f"{event} is a false alarm"
        self._reported.append(copy)

    def _copy(self, event):
        (copy,) = [c for c in self.copies if (c.work.id, c.index) == (event["id"], event["index"])]
        return copy
