"""Finds the best node for one member. Placement and every planner ask here."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import NamedTuple

import numpy as np

from moorage.model import checker, homes
from moorage.model.changes import Start
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Bound
from moorage.model.entities import Node, Request, Spec
from moorage.model.equipment import write_grant
from moorage.model.forecasts import MEASURED
from moorage.model.tables import Home
from moorage.search.choosers import Chooser
from moorage.search.claims import as_grant
from moorage.search.index.columns import Columns
from moorage.search.kernels import devices
from moorage.search.kernels.compiled import Floats, Ints, Mask
from moorage.search.kernels.layout import (
    DEVICE_SIZES,
    FLOORS,
    IMPERFECT,
    LEAST_PENALTY,
    NOWHERE,
    OPEN,
    POLICY_TERMS,
    SAMPLING,
    SLOTS,
    UNSETTLED,
)
from moorage.search.kernels.scan import best_key, lawful_key, new_memo, sampled_key, survey
from moorage.search.kernels.scoring import new_scratch
from moorage.search.queries import Head, Query, Waive
from moorage.search.refusals import Refusals
from moorage.search.shapes import Shapes

CACHE_QUERIES = 4096
"""Beside one for each request that waits, up to `MOST_QUERIES`."""
MOST_QUERIES = 16_384
CACHE_HEADS = 64
MANY_MEMBERS = 16
"""So many share the cost of one scan of every node."""
EVERYWHERE: Mask = np.zeros(0, np.bool_)
_NONE: dict[int, Query] = {}
_NO_SLOTS: Ints = np.zeros(0, np.int64)


class Survey(NamedTuple):
    """Every slot as one spec sees it."""

    copies: Ints
    """How many members it has room for, rules aside."""
    verdicts: Ints
    """Below zero if a rule forbids the next member: the complement of that rule's number."""
    query: Query


class NodeSelector:
    def __init__(self, state: ClusterState) -> None:
        self.state = state
        self.columns = Columns(state)
        self.policy: Floats = np.zeros(POLICY_TERMS, np.float32)
        self._policy_bytes = self.policy.tobytes()
        self.chooser: Chooser | None = None
        self._sampling = self._weighs_devices = False
        self._scratch, self._memo = new_scratch(), new_memo()
        self._shapes = Shapes(self.columns)
        self._queries: dict[Spec, Query] = {}
        self._waiving: dict[Spec, dict[int, Query]] = {}
        """The rarer translations in which something is waived, by what that is."""
        self._heads: dict[int, Head] = {}
        """By the `id` of their terms."""
        self._layout = self.columns.layout
        self._stale_specs = state.tag_counts.touched_specs
        self._bounds: Mask | None = None
        self.refusals = Refusals(self.columns)
        self.guard: object = None
        """Kept here by `scheduling/headroom`, since it too follows the columns."""

    def set_policy(self, policy: Floats) -> None:
        if (as_bytes := policy.tobytes()) != self._policy_bytes:
            self.policy, self._policy_bytes = policy, as_bytes
            self._sampling, self._weighs_devices = (
                bool(policy[SAMPLING]),
                bool(policy[DEVICE_SIZES]),
            )

    def find(self, spec: Spec, waived: int = 0, allowed: Mask = EVERYWHERE) -> Node | None:
        """The best open node with room on which no hard rule would be broken."""
        if self._bounds is not None:
            allowed = self._bounds & allowed if len(allowed) else self._bounds
        if spec.counted_in and self.state.tables.stopping:
            allowed = self._clear_of_stops(spec, allowed)
        for tag_count in spec.counted_in:
            if tag_count.watchers and not waived & Waive.RESIDENTS:
                return self._among_watchers(spec, waived, allowed)
        return self._best(spec, waived, allowed)

    @contextmanager
    def confined_to(self, slots: Mask) -> Iterator[None]:
        """Have `find` look only at these for a while."""
        before, self._bounds = self._bounds, slots if self._bounds is None else slots & self._bounds
        try:
            yield
        finally:
            self._bounds = before

    def _clear_of_stops(self, spec: Spec, allowed: Mask) -> Mask:
        """Not where a copy that may still run has one of its volumes open."""
        for *_, volume, domain in homes.stops_in_the_way(self.state, spec):
            clear = self.domains(volume.scope) != self.columns.code(domain)
            allowed = clear & allowed if len(allowed) else clear
        return allowed

    def _among_watchers(self, spec: Spec, waived: int, allowed: Mask) -> Node | None:
        best = self._best
        for tag_count in spec.counted_in:
            if tag_count.nested:
                best = self._past_refusals
        node = best(spec, waived, allowed)
        # The second to carry a tag must join the first, if the first has affinity to that tag.
        for lone, scope in () if waived & Waive.MINIMUMS else checker.lone_carriers(spec):
            if node and node.domains.get(scope) != lone.node.domains[scope]:
                allowed = self._beside_lone_carriers(spec, allowed)
                node = best(spec, waived, allowed)
        return node

    def _best(self, spec: Spec, waived: int, allowed: Mask) -> Node | None:
        columns = self.columns
        query = self.query(spec, waived)
        shape, device_table = query.shape, columns.device_table
        fitted = device_table.values if spec.claims or self._weighs_devices else None
        may_sample = self._sampling and spec.count < MANY_MEMBERS and not query.affinity
        if may_sample and not query.narrow_label():
            return self._best_sampled(query, fitted, allowed)
        if shape is None or shape.keys is None:
            shape = query.shape = self._shapes.get(query.name)
        if shape.policy != self._policy_bytes:
            shape.policy, shape.seen = self._policy_bytes, -1
        keys: Ints = shape.keys  # type: ignore[assignment]
        key = best_key(
            columns.values, columns.weights, columns.table.cells, fitted, device_table.workspace,
            columns.log, self.policy, self._scratch, query.array, keys, allowed, shape.seen,
            columns.now,
        )  # fmt: skip
        shape.seen = columns.now
        if key == UNSETTLED:
            likely, elsewhere = self._likely(query)
            key = lawful_key(
                columns.values, columns.table.cells, query.array, keys, allowed, self._memo, likely,
                elsewhere,
            )  # fmt: skip
        if key == NOWHERE:
            return None
        if self.chooser:
            # It chooses among those that do as well as the best by all that outranks a policy.
            slot, verdicts = key & SLOTS, self.survey(spec, waived).verdicts
            ranks = keys[: len(verdicts)] // IMPERFECT
            level = (ranks == ranks[slot]) & (verdicts == verdicts[slot])
            slots = np.flatnonzero(level & allowed if len(allowed) else level)
            chosen = self.chooser.choose(columns, spec, self._cool_among(spec, slots))
            key = key if chosen is None else chosen
        return columns.nodes[key & SLOTS]

    def _cool_among(self, spec: Spec, slots: Ints) -> Ints:
        """Those that it would leave above their floors, unless there is none."""
        if not self.policy[FLOORS + 1]:
            return slots
        rows, asked = self.policy[FLOORS:POLICY_TERMS].astype(np.int64), dict(spec.amounts)
        cells = self.columns.values[np.ix_(rows, slots)]
        left = cells[::2] - [[asked.get(name, 0)] for name in MEASURED]
        cool: Ints = slots[((left >= cells[1::2]) | (cells[1::2] == 0)).all(axis=0)]
        return cool if len(cool) else slots

    def _likely(self, query: Query) -> tuple[Ints, int]:
        """The slots to try first, and the least penalty of any other; -1 if it is forbidden."""
        domains = self.columns.domains
        if label := query.label:
            return domains.covering(label.key, label.values, (label.key, label.values)), -1
        if query.affinity:
            rule, soft = query.affinity
            tag_count = rule.tag_count
            few = len(tag_count.at) <= 8 + len(self.state.nodes) // 16
            if few and (tag_count.total or not rule.is_self_affinity):
                return domains.covering(
                    tag_count.scope, tag_count.at, tag_count.id
                ), 1 if soft else -1
        return _NO_SLOTS, 0

    def _best_sampled(self, query: Query, fitted: Ints | None, allowed: Mask) -> Node | None:
        columns = self.columns
        key = sampled_key(
            columns.values, columns.weights, columns.table.cells, fitted,
            columns.device_table.workspace, self.policy, self._scratch, query.array,
            self._shapes.get(()).keys,  # type: ignore[arg-type]
            allowed, self._memo, self.state.generation,
        )  # fmt: skip
        return None if key == NOWHERE else columns.nodes[key & SLOTS]

    def _past_refusals(self, spec: Spec, waived: int, allowed: Mask) -> Node | None:
        """A resident's `any` is too involved for the scan, so the checker vets each choice."""
        left = self.refusals.not_refused(spec)
        while node := self._best(spec, waived, left & allowed if len(allowed) else left):
            if (resident := checker.resident_broken_by(spec, node)) is None:
                break
            # It refuses every node that shares the same of its domains as this one does.
            alike, scopes = left.copy(), {each.scope for each in spec.counted_in if each.nested}
            for home, scope in product({resident.node, resident.destination}, scopes):
                near = self.beside(home, scope)
                alike &= near == near[node.slot]
            left &= ~alike
            self.refusals.found += 1
        return node

    def grant(self, spec: Spec, node: Node) -> str | None:
        """The cores and devices that a member would get; the checker says if they fall short."""
        cores = node.spare_cores(spec.cores) if spec.cores else []
        if not spec.claims:
            return write_grant(cores, [])
        query, device_table = self.query(spec, 0), self.columns.device_table
        rows = devices.grant(
            device_table.workspace, device_table.values, node.slot, query.array, *query.head.claims
        )
        first = len(node.devices)
        taken = device_table.workspace[first : first + max(rows, 0)].tolist()
        return as_grant(self.columns, node, query.head.options, cores, taken)

    def start(
        self, request: Request, node: Node, index: int | None = None, home: Home | None = None
    ) -> None:
        """Start a waiting member, by default the first, on a node that `find` has given."""
        grant = self.grant(request.spec, node) if request.spec.equipped else None
        grant = homes.with_own_disks(grant, home) if home else grant
        index = request.waiting[0] if index is None else index
        refusals = self.refusals
        stand = refusals.spec is request.spec and refusals.outlast(request.spec, node)
        self.state.start(Start(request.id, index, node.id, grant))
        if stand:
            refusals.carry_over()

    def survey(self, spec: Spec, waived: int = 0) -> Survey:
        query = self.query(spec, waived)
        return self.survey_of(self.columns.values, query)

    def survey_of(self, values: Ints, query: Query) -> Survey:
        """The same for other values of the columns."""
        columns, device_table = self.columns, self.columns.device_table
        copies, verdicts = np.zeros((2, len(columns.nodes)), np.int64)
        fitted = device_table.values if query.head.options else None
        survey(
            values,
            columns.table.cells,
            fitted,
            device_table.workspace,
            query.array,
            copies,
            verdicts,
        )
        if query.head.is_oversize:
            copies[verdicts == ~0] = 0
        return Survey(copies, verdicts, query)

    def domains(self, scope: str) -> Ints:
        """The code of each slot's domain."""
        self.columns.sync()
        row = self.columns.scope_row(scope)
        codes: Ints = self.columns.values[row]
        return codes

    def with_room(self, scope: str, needs: dict[str, int], among: Mask) -> Mask:
        """The slots in whose domain these open nodes have that much free in total."""
        codes, columns = self.domains(scope), self.columns
        roomy = among.copy()
        for name, amount in needs.items():
            row = columns.resource_row(name)
            free = np.maximum(columns.values[row], 0) * columns.values[OPEN] * among
            roomy &= np.bincount(codes, free)[codes] >= amount
        return roomy

    def nodes_in(self, scope: str, domain: str) -> list[Node]:
        self.columns.sync()
        nodes, slots = self.columns.nodes, self.columns.domains.slots(scope, [domain])
        return [node for slot in sorted(slots) if (node := nodes[slot])]

    def nodes_at(self, mask: Mask) -> list[Node]:
        nodes = self.columns.nodes
        return [node for slot in np.flatnonzero(mask).tolist() if (node := nodes[slot])]

    def beside(self, node: Node, scope: str, allowed: Mask = EVERYWHERE) -> Mask:
        """Those of the allowed slots that share a node's domain."""
        codes = self.domains(scope)
        near: Mask = codes == codes[node.slot]
        return near & allowed if len(allowed) else near

    def _beside_lone_carriers(self, spec: Spec, allowed: Mask) -> Mask:
        for lone, scope in checker.lone_carriers(spec):
            allowed = self.beside(lone.node, scope, allowed)
        return allowed

    def sync(self) -> None:
        """Take note of the state's changes, which pile up while nothing is searched for."""
        self.columns.sync()
        while self._stale_specs:
            stale = self._stale_specs.popitem()[0]
            self._queries.pop(stale, None)
            self._waiving.pop(stale, None)

    def query(self, spec: Spec, waived: int) -> Query:
        columns = self.columns
        columns.sync()
        if self._stale_specs:
            self.sync()
        query = self._waiving.get(spec, _NONE).get(waived) if waived else self._queries.get(spec)
        if query is None or query.layout != columns.layout:
            query = self._translate(spec, waived)
        for at, tag_count in query.self_affinities:
            query.array[at] = tag_count.total > 0
        for at, rule in query.skews:
            query.array[at] = rule.allowance()
        if query.crowding:
            query.array[LEAST_PENALTY] = sum(map(_least_excess, query.crowding))
        return query

    def _translate(self, spec: Spec, waived: int) -> Query:
        cached, layout = len(self._queries) + len(self._waiving), self.columns.layout
        is_full = cached >= min(CACHE_QUERIES + len(self.state.pending), MOST_QUERIES)
        if is_full or layout != self._layout:  # a stale query keeps its shape's keys alive
            self._layout = layout
            self._queries.clear()
            self._waiving.clear()
        heads, terms = self._heads, id(spec.terms)
        query = Query(self.columns, spec, waived, heads.get(terms))
        if spec.tags or spec.sources:  # else no other spec has its terms
            if len(heads) >= CACHE_HEADS:
                heads.clear()
            heads[terms] = query.head
        if waived:
            self._waiving.setdefault(spec, {})[waived] = query
        else:
            self._queries[spec] = query
        return query


def _least_excess(rule: Bound) -> int:
    """Over a soft maximum, on any open node. One without the label is 1 from any rule."""
    if (domain_set := rule.domain_set) is None:
        return 0
    excess = max(domain_set.lowest(rule.tag_count) + rule.own - rule.high, 0)
    return min(excess, 1) if domain_set.unlabelled else excess
