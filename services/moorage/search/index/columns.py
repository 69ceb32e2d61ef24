"""The nodes as columns of integers, kept in step with the state."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from sys import intern

import numpy as np

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Spec
from moorage.model.forecasts import MEASURED
from moorage.model.nodes import PHYSICAL, TAINTS, Physical
from moorage.model.room import beyond
from moorage.model.tag_count import DomainCounts
from moorage.search.index.count_table import CountTable
from moorage.search.index.device_table import DeviceTable
from moorage.search.index.domains import Domains
from moorage.search.index.totals import Free, Totals
from moorage.search.index.utilisation import UtilisationCache
from moorage.search.kernels.compiled import Floats, Ints, grown
from moorage.search.kernels.layout import BLOCK, EXTRAS, FIXED_ROWS, MEMBERS, NOTHING, OPEN, PACE

ORDINARY = frozenset({"cpu", "memory", "disk", "vdisks", "iops", "bandwidth", "slots"})
"""Any other resource, such as `gpu`, is one of a node's `EXTRAS`."""
MOST_MIRRORED = 4000


class Columns:
    def __init__(self, state: ClusterState) -> None:
        self.state = state
        self.now = 0
        """Counts the changes of nodes; `log` holds the slots of the latest."""
        self.layout = 0
        """Rises when rows or codes change their meaning, and queries must be translated again."""
        self.descriptions = 0
        """Rises when nodes join, leave or are described anew."""
        self._unlike: Ints | None = None
        self._mirrored: set[int] = set()
        """The ids of the counts that the table has a copy of."""
        self._floor_rows: list[int] = []
        self._start_over()

    def sync(self) -> None:
        state = self.state
        if state.described_nodes:
            self._describe_nodes()
        if state.touched_nodes:
            cells, log, rows, now = self._cells, self._log, self.resource_rows, self.now
            last, current = len(log) - 1, self.utilisation.current
            for node in state.touched_nodes:
                slot = node.slot
                if self.nodes[slot] is node:
                    for name, free in node.free.items():
                        if name in rows:
                            cells[rows[name]][slot] = free
                    cells[MEMBERS][slot] = len(node.members)
                    if node.devices:
                        self.device_table.write(node)
                log[now & last] = slot
                current[slot] = 0
                now += 1
            self.now = now
            state.touched_nodes.clear()
            while state.pressed_nodes:
                self._write_floors(state.pressed_nodes.popitem()[0])
            if len(state.touched_tenants) > 1:  # only a store reads them, and from another copy
                state.touched_tenants.clear()
        if touched := state.tag_counts.touched:
            for counts, domain in touched:
                if counts.id in self._mirrored:
                    code = self._codes.get(domain) or self.code(domain)
                    self.table.store(counts.id, code, counts.at.get(domain, 0))
            touched.clear()

    def open_nodes(self) -> int:
        self.sync()
        return self._totals.of_row(self.values, OPEN, self.log, self.now).total

    def free(self, resource: str) -> Free:
        """What the open nodes have free."""
        self.sync()
        row = self.resource_rows.get(resource) or self.resource_row(resource)
        return self._totals.of_row(self.values, row, self.log, self.now)

    def code(self, value: str) -> int:
        """A number for a domain; zero stands for a missing label."""
        return self._codes.setdefault(value, len(self._codes) + 1)

    def scope_row(self, scope: str) -> int:
        """The row that holds the code of each node's domain."""
        if scope not in self._label_users:
            return NOTHING
        if (row := self._scope_rows.get(scope)) is None:
            row = self._scope_rows[scope] = self._new_row()
            for node in self.state.nodes.values():
                if scope in node.domains:
                    self._cells[row][node.slot] = self.code(node.domains[scope])
        return row

    def resource_row(self, name: str) -> int:
        """The row that holds what each node has free."""
        if name not in self.capacity:
            return NOTHING
        if (row := self.resource_rows.get(name)) is None:
            row = self.resource_rows[intern(name)] = self._new_row()
            for node in self.state.nodes.values():
                self._write_resource(node, name, row)
        return row

    def floor_rows(self) -> list[int]:
        """The rows that hold each node's `Pressure.floors`."""
        if not self._floor_rows:
            self._floor_rows = [self._new_row() for _ in MEASURED]
            for node in self.state.nodes.values():
                self._write_floors(node)
        return self._floor_rows

    def demands(self, amounts: Iterable[tuple[str, int]]) -> Ints:
        """For each resource, its row and the amount."""
        return np.array([(self.resource_row(name), amount) for name, amount in amounts], np.int64)

    def mirror(self, counts: DomainCounts) -> int:
        """Keep a copy of some counts where the kernels can read it."""
        if counts.id not in self._mirrored:
            self._mirrored.add(counts.id)
            for domain, count in counts.at.items():
                self.table.store(counts.id, self.code(domain), count)
        return counts.id

    def unlike(self) -> Ints:
        """The slots whose limits differ from the one before: among them, the first of each kind."""
        if self._unlike is None:
            differs = (self.weights[:, 1:] != self.weights[:, :-1]).any(axis=0)
            self._unlike = np.flatnonzero(np.append(True, differs))
        return self._unlike

    def too_small_for(self, spec: Spec) -> list[str]:
        """The values of the label `PHYSICAL` whose nodes are smaller than one member."""
        return [name for name, physical in self._physicals.items() if beyond(spec, physical)]

    def tidy(self) -> None:
        """Forget the values and counts that have come and gone, once they are the most."""
        if len(self._codes) + self._names() > 4 * self._label_users.total() + 10_000:
            self._start_over()
        elif len(self._mirrored) > MOST_MIRRORED:  # those in use are copied again
            self.table = CountTable()
            self._mirrored.clear()
            self.layout += 1

    def _start_over(self) -> None:
        self.nodes: list[Node | None] = []
        self.capacity: Counter[str] = Counter()
        """What all the nodes have of each resource."""
        self.resource_rows: dict[str, int] = {}
        self.table = CountTable()
        self._mirrored.clear()
        self.device_table = DeviceTable()
        self.domains = Domains(self.state.nodes)
        self.taints: dict[str, frozenset[str]] = {}
        self._physicals: dict[str, Physical] = {}
        self._hosts: set[str] = set()
        self.paces: dict[tuple[float, float], int] = {(1, 1): 0}
        self.values: Ints = np.zeros((FIXED_ROWS, 0), np.int64)
        self.weights: Floats = np.zeros((FIXED_ROWS, 0), np.float32)
        """The inverse of each node's limit."""
        self._scope_rows: dict[str, int] = {}
        self._floor_rows = []
        self._codes: dict[str, int] = {}
        self._label_users: Counter[str] = Counter()
        self._limits: list[dict[str, int]] = []
        self._labels: list[dict[str, str]] = []
        """By slot, what was counted of its node."""
        self._resize(FIXED_ROWS, BLOCK)
        self.state.described_nodes |= dict.fromkeys(self.state.nodes.values())
        self.sync()

    def _describe_nodes(self) -> None:
        described, current = self.state.described_nodes, self.state.nodes
        self._unlike = None
        self.descriptions += 1
        if (needed := max(node.slot for node in described) + 1) > len(self.nodes):
            self._resize(len(self.values), -(-(needed + needed // 4) // BLOCK) * BLOCK)
        for node in described:
            if self.nodes[slot := node.slot] is node:
                limits, domains = self._limits[slot], self._labels[slot]
                self.capacity.subtract(limits)
                self._label_users.subtract(domains.keys())
                self.values[:, slot] = self.weights[:, slot] = 0
                self.device_table.clear(slot)
                self.domains.leave(slot, domains)
                self.nodes[slot] = None
                self.utilisation.current[slot] = 0
        names = self._names()
        for node in described:
            if current.get(node.id) is node:
                self._write(node)
        if names != self._names() or self._hosts != self.state.hosts.keys():
            self._hosts = set(self.state.hosts)
            self.layout += 1
        self.state.touched_nodes |= described
        described.clear()

    def _names(self) -> int:
        devices = len(self.device_table.kinds) + len(self.device_table.fields)
        return (
            len(self.capacity)
            + len(self._label_users)
            + len(self.paces)
            + len(self.taints)
            + len(self._physicals)
            + devices
        )

    def _write(self, node: Node) -> None:
        slot = node.slot
        self.nodes[slot] = node
        self._limits[slot], self._labels[slot] = node.limits, node.domains
        for name, limit in node.limits.items():
            self.capacity[name] += limit
            if name in self.resource_rows:
                self._write_resource(node, name, self.resource_rows[name])
        for scope, domain in node.domains.items():
            self._label_users[scope] += 1
            if scope in self._scope_rows:
                self._cells[self._scope_rows[scope]][slot] = self.code(domain)
        self.domains.enter(slot, node.domains)
        self._cells[OPEN][slot] = node.open
        self._write_floors(node)
        self._cells[PACE][slot] = self.paces.setdefault(node.pace, len(self.paces))
        names = [name for name, limit in node.limits.items() if limit]
        names += (name for device in node.fields.get("devices", ()) for name in device["capacity"])
        self._cells[EXTRAS][slot] = len(set(names) - ORDINARY)
        if node.taints:
            self.taints[node.domains[TAINTS]] = node.taints
        if node.physical:
            self._physicals[node.domains[PHYSICAL]] = node.physical
        if node.devices:
            self.device_table.describe(node)

    def _write_resource(self, node: Node, name: str, row: int) -> None:
        self._cells[row][node.slot] = node.free.get(name, 0)
        if limit := node.limits.get(name):
            self.weights[row, node.slot] = 1 / limit

    def _write_floors(self, node: Node) -> None:
        if not self._floor_rows or self.state.nodes.get(node.id) is not node:
            return
        cells, (cpu, memory) = self._cells, self._floor_rows
        pressure = self.state.tables.pressure.get(node.id)
        cells[cpu][node.slot], cells[memory][node.slot] = pressure.floors if pressure else (0, 0)

    def _new_row(self) -> int:
        row = len(self.values)
        self._reshape(row + 1, len(self.nodes))
        return row

    def _resize(self, rows: int, slots: int) -> None:
        self._reshape(rows, slots)
        self.device_table.reshape(slots, 0)
        self._limits += [{}] * (slots - len(self.nodes))
        self._labels += [{}] * (slots - len(self.nodes))
        self.nodes += [None] * (slots - len(self.nodes))
        self.log: Ints = np.zeros(1 << (slots // 16).bit_length(), np.int64)
        self._log = self.log.data
        self.utilisation = UtilisationCache(slots)
        self._totals = Totals()
        self.layout += 1

    def _reshape(self, rows: int, slots: int) -> None:
        self.values = grown(self.values, (rows, slots))
        self.weights = grown(self.weights, (rows, slots))
        self._unlike = None
        self._cells = [row.data for row in self.values]  # these write one cell faster than NumPy
