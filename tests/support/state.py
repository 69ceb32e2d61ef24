"""A state as plain values to compare, and a store made of dicts."""

from collections import Counter

import orjson

from moorage.model.rows import load_state, take_changed_rows
from tests.support.harness import Harness


def picture(state):
    """All that decisions depend on, apart from `seq`, which only validation counts."""

    def some(amounts):
        return {name: amount for name, amount in amounts.items() if amount}

    def names(members):
        return sorted(member.name for member in members)

    return {
        "counters": (state.admitted, state.generation, state.moves),
        "settings": state.settings,
        "tables": {name: dict(rows) for name, rows in state.tables.by_name.items()},
        "pending": sorted(request.id for request in state.pending),
        "nodes": {
            n.id: (n.fields, some(n.free), dict(n.held), dict(n.kept), names(n.members), n.moving)
            for n in state.nodes.values()
        },
        "requests": {
            r.id: (
                (
                    r.spec.text,
                    r.asked,
                    r.meta,
                    r.order,
                    r.since,
                    r.waiting,
                    dict(r.pins),
                    r.stopped,
                ),
                {
                    index: (m.node.id, m.generation, m.move, m.ends)
                    for index, m in r.members.items()
                },
            )
            for r in state.requests.values()
        },
        "deadlines": list(state.deadlines),
        "branches": {
            each: some(state.tenants.usage(each)) for each in state.tenants.parents.values()
        },
        "specs": sorted(state.specs),
        "usage": {tenant: some(usage) for tenant, usage in state.usage.items() if some(usage)},
        "tallies": {
            key: (
                (tag_count.total, dict(tag_count.at), tag_count.users),
                {most: dict((own or tag_count).at) for most, own in tag_count.maximums.items()},
                {domain: names(members) for domain, members in tag_count.watchers.items()},
            )
            for key, tag_count in state.tag_counts.all.items()
            if tag_count.users
        },
    }


def save(state, tables):
    return write_rows(take_changed_rows(state), tables)


def write_rows(changed, tables):
    for table, rows in changed.items():
        stored = tables.setdefault(table, {})
        for key, row in rows.items():
            if row is None:
                stored.pop(key.encode(), None)
            else:
                stored[key.encode()] = row
    return tables


def check_published_counts(state, tables):
    """The stored tag counts and node usage equal a recount. One that moves counts at both ends."""
    members = [member for node in state.nodes.values() for member in node.members]
    stored = {tuple(orjson.loads(key)): int(n) for key, n in tables.get("tags", {}).items()}
    kept = {key[:3] for key in stored}
    carried = {
        ((spec.tenant, tag, scope, domain), member.name)
        for member in members
        for spec in [member.request.spec]
        for tag in spec.tags
        for scope, domain in member.node.domains.items()
        if scope == "node" or (spec.tenant, tag, scope) in kept
    }
    assert stored == Counter(key for key, _ in carried)
    for node in state.nodes.values():
        used = Counter()
        for member in node.members:
            used.update(member.request.spec.fields["resources"])
            used["cpu"] += 1000 * member.request.spec.cores
        row = orjson.loads(tables["nodes"][node.id.encode()])["used"]
        assert {name: row.get(name, 0) for name in used} == dict(used)
        assert node.members or not any(row.values())


class StoredHarness(Harness):
    """Its committed state remembers what has changed until `save` takes it, as on a live stack."""

    def __init__(self, *commands, manual_moves=False):
        self.tables = {}
        super().__init__(*commands, manual_moves=manual_moves)

    def _send(self, command):
        self.state.forget_changes = lambda: None
        try:
            return super()._send(command)
        finally:
            del self.state.forget_changes

    def save(self):
        return save(self.state, self.tables)

    def checked_restart(self):
        """A new harness on the stored rows, which must give the state that both services have."""
        tables = self.save()
        self.pool.placer.state.settle()
        assert picture(self.pool.placer.state) == picture(self.state)
        assert picture(load_state("default", tables)) == picture(self.state)
        successor = self.restarted(tables, self.pool.manual_moves)
        successor.tables = tables
        return successor
