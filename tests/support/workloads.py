"""Seeded commands, with few enough names that they collide."""

from random import Random

from tests.support.harness import adopt, configure, node, place, release, rule

TAGS = "web", "db", "log"
TENANTS = "red", "blue"
LABELS = {"zone": ["east", "west"], "rack": ["r1", "r2", "r3"]}


class Workload:
    def __init__(self, seed, nodes=5, requests=16):
        self.random = Random(seed)
        self.nodes = [f"n{number}" for number in range(nodes)]
        self.requests = [f"w{number}" for number in range(requests)]

    def chance(self, probability):
        return self.random.random() < probability

    def commands(self, count):
        """Some nodes, then a mix in which the rest of them appear."""
        first = [self.node(name) for name in self.nodes[: len(self.nodes) * 3 // 4]]
        return first + [self.command() for _ in range(count)]

    def command(self):
        choice = self.random.choice
        node_id, request_id = choice(self.nodes), choice(self.requests)
        makers = [
            (45, lambda: self.place(request_id)),
            (4, lambda: adopt(request_id, node_id, **self.work())),
            (18, lambda: release(request_id)),
            (6, lambda: release(request_id, index=self.random.randrange(3))),
            (2, lambda: {"type": "forget", "id": request_id}),
            (7, lambda: self.node(node_id)),
            (2, lambda: {"type": "cordon", "node": node_id}),
            (4, lambda: {"type": "uncordon", "node": node_id}),
            (3, lambda: {"type": "remove_node", "node": node_id}),
            (1, lambda: configure(policy=choice(["spread", "pack", "adaptive"]))),
            (1, lambda: configure(perfect_fit=self.chance(0.5))),
        ]
        weights, makers = zip(*makers, strict=True)
        return self.random.choices(makers, weights)[0]()

    def node(self, node_id):
        choice = self.random.choice
        labels = {key: choice(values) for key, values in LABELS.items() if self.chance(0.85)}
        capacity = {"cpu": choice([2, 4, 8]), "slots": choice([2, 4, 6])}
        return node(node_id, labels, **capacity, **({"gpu": 2} if self.chance(0.2) else {}))

    def place(self, request_id):
        count = self.random.choice([1, 1, 1, 2, 3, 4])
        fields = {"count": count, "min_count": self.random.randint(1, count)}
        return place(request_id, **self.work(), **fields, wait=self.chance(0.9))

    def work(self):
        choice = self.random.choice
        resources = {"cpu": choice([0, 1, 1, 2, 3]), "slots": choice([0, 1, 1, 2])}
        return {
            "resources": resources | ({"gpu": 1} if self.chance(0.1) else {}),
            "tenant": choice(TENANTS),
            "tags": self.random.sample(TAGS, choice([0, 1, 1, 2])),
            "rules": [self.rule() for _ in range(choice([0, 0, 1, 1, 2]))],
        }

    def rule(self):
        choice = self.random.choice
        kind = choice(["anti_affinity", "affinity", "cardinality", "label"])
        if kind == "label":
            key, values = choice([*LABELS.items(), ("node", self.nodes)])
            return {"kind": kind, "key": key, choice(["in", "not_in"]): [choice(values)]}
        fields = {}
        if kind == "cardinality":
            fields |= choice([{"max": 0}, {"max": 2}, {"min": 1}, {"min": 2}, {"min": 2, "max": 3}])
        if self.chance(0.4):
            fields["tenants"] = choice(["all", "others", ["red"], list(TENANTS)])
        return rule(kind, choice(TAGS), choice(["node", *LABELS]), **fields)


class MovingWorkload(Workload):
    """Adds the commands about moves. It looks at the naive pool, so that most of them hit."""

    def __init__(self, seed, naive):
        super().__init__(seed, requests=12)
        self.naive, self.clock = naive, 0

    def work(self):
        work = super().work()
        return work | {"movable": self.chance(0.9), "rules": work["rules"] * self.chance(0.6)}

    def command(self):
        choice, node_id = self.random.choice, self.random.choice(self.nodes)
        members = [(copy.work.id, copy.index) for copy in self.naive.copies]
        request_id, index = choice([*members, ("w0", 0)])
        move = choice([*self.naive.moves] * 5 + [1])
        busy = 1 + 5 * bool(self.naive.moves)
        rebalance = {"goal": choice(["balance", "repair"]), "dry_run": self.chance(0.2)}
        makers = [
            (50, super().command),
            (8, lambda: {"type": "move", "id": request_id, "index": index, "to": node_id}),
            (3 * busy, lambda: {"type": "move_done", "move": move}),
            (busy, lambda: {"type": "move_failed", "move": move}),
            (4, lambda: {"type": "drain", "node": node_id}),
            (9, lambda: {"type": "uncordon", "node": node_id}),
            (1, lambda: {"type": "node_down", "node": node_id}),
            (4, lambda: {"type": "rebalance", **rebalance}),
            (2, lambda: configure(paused=self.chance(0.25), max_moving=choice([1, 2, 3]))),
        ]
        weights, makers = zip(*makers, strict=True)
        self.clock += choice([0, 0, 1, 10, 300])
        return self.random.choices(makers, weights)[0]() | {"at": self.clock}


class SharingWorkload(MovingWorkload):
    """Adds the whole rule language, tenants, priorities, cores and a device."""

    def node(self, node_id):
        disk = {"id": "d", "kind": "hdd", "capacity": {"vdisks": 3}}
        extras = {"taints": ["special"] * self.chance(0.15), "devices": [disk] * self.chance(0.5)}
        return super().node(node_id) | extras

    def work(self):
        return Workload.work(self) | self.standing()

    def standing(self):
        priority = self.random.choice([0, 0, 1, 2])
        return {"movable": self.chance(0.8), "priority": priority, "evictable": self.chance(0.5)}

    def place(self, request_id):
        claim = {"kind": ["hdd"], "resources": {"vdisks": self.random.choice([1, 2])}}
        extras = [
            (0.3, {"tolerates": ["special"]}),
            (0.15, {"expires_in": self.random.choice([5, 400])}),
            (0.1, {"cores": 1}),
            (0.1, {"devices": [claim]}),
        ]
        command = super().place(request_id)
        for probability, fields in extras:
            command |= fields if self.chance(probability) else {}
        return command

    def rule(self):
        if self.chance(0.2):
            scope, skew = self.random.choice(["node", *LABELS]), self.random.choice([1, 1, 2])
            made = rule("spread", self.random.choice(TAGS), scope, max_skew=skew)
        else:
            made = self.nested(depth=2)
        return made | ({"soft": True} if self.chance(0.15) else {})

    def nested(self, depth):
        if not depth or self.chance(0.7):
            return super().rule()
        parts = [self.nested(depth - 1) for _ in range(2)]
        return {"kind": self.random.choice(["any", "any", "all"]), "of": parts}

    def command(self):
        if self.chance(0.8):
            return super().command()
        choice = self.random.choice
        request_id, work = choice([*self.naive.works, "w0"]), self.work()
        changed = {name: work[name] for name in ("tags", "rules", *self.standing())}
        changed = dict(self.random.sample(sorted(changed.items()), 2))
        quota = choice([{}, {"cpu": 4}, {"cpu": 8, "slots": 4}])
        items = [f"{tag}({choice([1, 2])}),NOTIN,NODE,{choice(TAGS)}" for tag in TAGS[:2]]
        spec = {"spec": ":".join(items), "resources": {"cpu": 1}, "tenant": choice(TENANTS)}
        makers = [
            (6, {"type": "update", "id": request_id, **changed}),
            (4, {"type": "resize", "id": request_id, "resources": {"cpu": choice([1, 2, 4])}}),
            (
                3,
                {"type": "tenant", "id": choice(TENANTS), "weight": choice([1, 3]), "quota": quota},
            ),
            (1, {"type": "place_spec", "id": f"s{self.random.randrange(10**6)}", **spec}),
            (2, release(request_id)),
            (1, configure(patience=choice([5, 300]), make_room=self.chance(0.8))),
            (1, {"type": "rebalance", "goal": "consolidate"}),
            (1, {"type": "check_failover"}),
        ]
        weights, commands = zip(*makers, strict=True)
        return self.random.choices(commands, weights)[0]
