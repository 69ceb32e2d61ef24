"""The naive pool with the whole rule language, tenants, expiry and eviction.

A node has at most one device and no overcommit, so that cores and claims are plain amounts.
"""

from collections import Counter, defaultdict

from tests.support.naive import Copy
from tests.support.naive_moves import NaiveMovingPool

ON_DEVICE = "vdisks"


def leaves(rule):
    return [leaf for part in rule["of"] for leaf in leaves(part)] if "of" in rule else [rule]


def hard(rules):
    return [rule for rule in rules if not rule.get("soft")]


class NaiveSharingPool(NaiveMovingPool):
    def __init__(self):
        super().__init__()
        self.settings["patience"] = 300
        self.quotas = defaultdict(dict)
        self.clock = 0
        self._resizes = {}

    # What the rules mean

    def holds(self, copy, rule, floors=True):
        kind = rule["kind"]
        if kind in ("any", "all"):
            combine = any if kind == "any" else all
            return combine(self.holds(copy, part, floors) for part in rule["of"])
        if kind == "spread" or (kind == "affinity" and not floors):
            return copy.node.domain(rule["scope"]) is not None
        return super().holds(copy, rule, floors)

    def labels_allow(self, copy, rule):
        if "of" not in rule:
            return rule["kind"] != "label" or self.holds(copy, rule)
        combine = any if rule["kind"] == "any" else all
        return combine(self.labels_allow(copy, part) for part in rule["of"])

    def skew(self, copy, rule):
        """By how many its domain exceeds the lowest."""
        scope, work = rule["scope"], copy.work
        allowed = [
            node
            for node in self.nodes.values()
            if node.open and set(node.taints) <= set(work.tolerates)
            if all(self.labels_allow(Copy(work, -1, node), each) for each in work.rules)
        ]
        carriers = {(c.member, c.node.domain(scope)) for c in self.carriers(work, rule)}
        counts = Counter(domain for _, domain in carriers)
        domains = {node.domain(scope) for node in allowed} - {None}
        return counts[copy.node.domain(scope)] - min((counts[d] for d in domains), default=0)

    def skewed(self, copy):
        spreads = [rule for rule in copy.work.rules if rule["kind"] == "spread"]
        return any(self.skew(copy, rule) > rule["max_skew"] for rule in spreads)

    def usage(self, tenant):
        members = {copy.member for copy in self.copies if copy.work.tenant == tenant}
        return sum((Counter(work.resources) for work, _ in members), Counter())

    def over_quota(self, work, names):
        usage, quota = self.usage(work.tenant), self.quotas[work.tenant]
        return any(usage[name] > quota[name] for name in names if name in quota)

    def surely_allows(self, work, node):
        """One member may start there, on the strictest reading of rules that are already broken."""
        if not self.room(work, node) or not set(node.taints) <= set(work.tolerates):
            return False
        theirs = [
            (copy, rule)
            for copy in self.copies
            for rule in copy.work.rules
            if any(leaf.get("tag") in work.tags for leaf in leaves(rule))
        ]
        newcomer = Copy(work, -1, node)
        self.copies.append(newcomer)
        allowed = (
            self.sound(newcomer)
            and not self.skewed(newcomer)
            and not self.over_quota(work, +Counter(work.resources))
            and all(self.holds(*pair) for pair in theirs)
        )
        self.copies.pop()
        return allowed

    def left_waiting(self, held):
        """Single members that could start on a node other than those with `held` room."""
        return [
            (work.id, node.id)
            for work in self.works.values()
            if work.waiting and work.need(self.copies) == 1
            for node in self.nodes.values()
            if node.id not in held
            and any(self._homes.get((work, index), node.id) == node.id for index in work.waiting)
            and self.surely_allows(work, node)
        ]

    def out_of_patience(self):
        patience = self.settings["patience"]
        return [w for w in self.works.values() if w.waiting and self.clock - w.born >= patience]

    def check_shares(self, rows):
        """Each tenant's stored row equals a recount."""
        capacity = Counter()
        for node in self.nodes.values():
            capacity.update({} if node.id in self.down else node.capacity)
        for tenant in {work.tenant for work in self.works.values()} | rows.keys():
            usage = self.usage(tenant)
            row = rows.get(tenant, {"share": 0, "waiting": 0, "used": {}, "quota": {}})
            parts = [used / capacity[name] for name, used in usage.items() if capacity[name]]
            waiting = sum(len(w.waiting) for w in self.works.values() if w.tenant == tenant)
            assert abs(row["share"] - max(parts, default=0)) < 1e-6, (row, usage, capacity)
            assert (row["waiting"], row["quota"]) == (waiting, self.quotas[tenant]), row
            assert sorted(row["used"].values()) == sorted(usage.values()), (row, usage)

    # Following

    def follow(self, command, events):
        self.clock = command.get("at", self.clock)
        self._victims, self._new = [], []
        super().follow(command, events)
        assert not self._victims, f"{self._victims} were evicted, and nothing started"
        if not self.moves and {e["type"] for e in events} <= {"placed", "pending", "accepted"}:
            assert all(map(self.sound, self._new)), "it started without the company it needs"

    def _arrive(self, copy, source=None):
        work, node = copy.work, copy.node
        assert self.room(work, node), f"{node} is closed or full"
        assert set(node.taints) <= set(work.tolerates), f"{copy} does not tolerate its node"
        pairs = [(other, rule) for other in self.copies for rule in other.work.rules]
        held = [(other, rule) for other, rule in pairs if self.holds(other, rule, "of" in rule)]
        self.copies.append(copy)
        for rule in work.rules:
            scopes = [leaf.get("key") or leaf["scope"] for leaf in leaves(rule)]
            if not source or all(source.domain(scope) != node.domain(scope) for scope in scopes):
                held.append((copy, rule))
        for other, rule in held:
            assert self.holds(other, rule, floors=False), f"{copy} breaks {rule} of {other}"
        if not source:
            assert self.moves or not self.skewed(copy), f"{copy} is past its max_skew"
            assert not self.over_quota(work, +Counter(work.resources)), f"{copy} is over quota"

    def _command_tenant(self, command):
        if "quota" in command:
            self.quotas[command["id"]] = command["quota"]

    def _command_node(self, command):
        super()._command_node(command)
        node = self.nodes[command["id"]]
        node.taints = command["taints"]
        vdisks = sum(device["capacity"][ON_DEVICE] for device in command["devices"])
        node.capacity = node.capacity | {ON_DEVICE: vdisks}

    def _command_place(self, command):
        if command["id"] in self.works:
            return
        super()._command_place(command)
        work = self.works[command["id"]]
        work.born, work.cores = self.clock, command.get("cores", 0)
        claimed = sum(claim["resources"][ON_DEVICE] for claim in command.get("devices", ()))
        work.resources = {ON_DEVICE: claimed}
        self._resize(work, command["resources"])
        self._amend(work, command, "tolerates", "expires_in", "priority", "evictable")

    _command_adopt = _command_place

    def _command_place_spec(self, command):
        """Only items of the form `TAG(N),NOTIN,NODE,TAG`."""
        for item in command["spec"].split(":"):
            source, _, _, shunned = item.split(",")
            tag, count = source.rstrip(")").split("(")
            rule = {"kind": "anti_affinity", "tag": shunned, "scope": "node"}
            fields = {"count": int(count), "min_count": 1, "tags": [tag], "rules": [rule]}
            self._command_place(command | fields | {"id": f"{command['id']}.{tag}"})

    def _command_update(self, command):
        work = self.works[command["id"]]
        others = [copy for copy in self.copies if copy.work is not work and self.sound(copy)]
        self._amend(work, command, "tags", "movable", "priority", "evictable")
        assert self.moves or all(map(self.sound, others)), "an update broke another's rule"

    def _amend(self, work, command, *names):
        for name in command.keys() & set(names):
            setattr(work, name, command[name])
        if command.get("movable"):
            self._homes = {key: home for key, home in self._homes.items() if key[0] is not work}
        work.rules = hard(command.get("rules", work.rules))

    def _command_resize(self, command):
        work = self.works[command["id"]]
        self._resizes[work] = command["resources"]["cpu"]
        if not any(copy.work is work for copy in self.copies):
            self._resize(work, command["resources"])

    def _resize(self, work, resources):
        work.resources = work.resources | resources | {"cpu": resources["cpu"] + work.cores}

    def _event_resized(self, event):
        work = self.works[event["id"]]
        before = Counter(work.resources)
        self._resize(work, {"cpu": 0} | event["resources"])
        grown = Counter(work.resources) - before
        assert not self.over_quota(work, grown), f"{event} is over quota"
        for copy in self.copies:
            assert copy.work is not work or all(self.free(copy.node, name) >= 0 for name in grown)

    def _event_placed(self, event):
        work = self.works[event["id"]]
        if (cpu := event["resources"].get("cpu", 0)) != work.resources["cpu"] - work.cores:
            # A resize that ends when no member runs has no `resized` to show for it.
            assert cpu == self._resizes.get(work), event
            assert not any(copy.work is work for copy in self.copies), event
            self._resize(work, {"cpu": cpu})
        super()._event_placed(event)
        self.copies[-1].cores = cores = set(event.get("cores", ()))
        assert len(cores) == work.cores
        assert not any(cores & c.cores for c in self.copies[:-1] if c.node.id == event["node"])
        if not event.get("adopted"):
            self._new.append(self.copies[-1])
            self._victims = [v for v in self._victims if v.priority >= work.priority]

    def _event_move_started(self, event):
        super()._event_move_started(event)
        self.copies[-1].cores = set(event.get("cores", ()))

    def _event_evicted(self, event):
        copy = self._copy(event)
        assert copy.work.evictable and copy.node.id == event["node"], event
        self.copies.remove(copy)
        copy.work.waiting.add(copy.index)
        self._victims.append(copy.work)
        if not copy.work.movable:
            self._homes[copy.member] = copy.node.id

    def _event_pending(self, event):
        if self._command["type"] != "resize" or "ref" not in event:
            super()._event_pending(event)

    def _event_rejected(self, event):
        assert event["reason"] != "internal", event
        if event["reason"] == "expired":
            work = self.works[event["id"]]
            assert work.waiting and self.clock - work.born >= work.expires_in, event
            work.waiting.clear()
            if not any(copy.work is work for copy in self.copies):
                del self.works[work.id]
        elif event["reason"] == "no_room" and event["id"] == self._command.get("id"):
            super()._event_rejected(event)

    def _event_failover_checked(self, event):
        """It changes nothing."""
