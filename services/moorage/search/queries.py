"""Translates a spec into the integers that the scan reads."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from moorage.model.constraints import UNBOUNDED, Bound, Group, Label, Rule, Spread
from moorage.model.entities import Spec
from moorage.model.nodes import NODE, PHYSICAL, TAINTS, cpu_for
from moorage.model.tag_count import TagCount
from moorage.model.terms import Terms
from moorage.search.claims import Options, add_claims
from moorage.search.index.columns import Columns
from moorage.search.kernels.compiled import Ints
from moorage.search.kernels.layout import (
    AMONG,
    BOTH,
    COARSE,
    DEMANDS,
    EITHER,
    NOTHING,
    PREFER,
    REQUIRE,
    RESIDENT,
    WITHIN,
)
from moorage.search.shapes import Shape

ALWAYS_WEIGHED = ("cpu", "memory")
"""These count towards a node's utilisation even for a request that asks for neither."""
FEW_NODES = 2048
_NO_OPTIONS: Options = {}
_TAG_COUNT_ORDER = attrgetter("tag", "scope", "tenants")


class Waive:
    """Bits for what a search leaves its caller to make good. An enum is too slow to read."""

    RESIDENTS = 1
    """The rules of those already there."""
    OWN_MINIMUMS = 2
    """A `min` that further members of the same request can meet."""
    MINIMUMS = 4
    MAXIMUMS = 8
    SKEW = 16


class Head(NamedTuple):
    """The start of a query, which is the same for all specs with these terms."""

    terms: Terms
    layout: int
    program: tuple[int, ...]
    static: int
    causes: tuple[Rule | TagCount | str, ...]
    claims: tuple[int, int]
    """Where they begin and end."""
    options: Options
    """By where it stands, each option of each claim."""
    is_oversize: bool
    """For some node. That is then the first of its `causes`."""


class Query:
    __slots__ = (
        "_columns",
        "_depth",
        "_fewest",
        "_program",
        "_required",
        "affinity",
        "array",
        "causes",
        "crowding",
        "head",
        "label",
        "layout",
        "name",
        "self_affinities",
        "shape",
        "skews",
    )  # fmt: skip

    def __init__(self, columns: Columns, spec: Spec, waived: int, head: Head | None) -> None:
        self._columns = columns
        self.shape: Shape | None = None
        self.causes: list[Rule | TagCount | str] = []
        """By number, each rule of its own, or the tag count on which residents have one."""
        self.self_affinities: tuple[tuple[int, TagCount], ...] = ()
        """Where a minimum stands that is waived while the tag count is empty."""
        self.skews: tuple[tuple[int, Spread], ...] = ()
        """Where a maximum stands that follows the lowest count."""
        self.crowding: tuple[Bound, ...] = ()
        """Soft maximums that every node may be over. The search stops at the least excess."""
        self.affinity: tuple[Bound, bool] | None = None
        """A minimum, and whether it is soft. The search looks first where its tag is."""
        self.label: Label | None = None
        """A hard rule that allowed few nodes when this was made. The search looks only at those."""
        self._required: tuple[Label, ...] = ()
        self._depth, self._fewest = 1, 0

        if head is None or head.layout != columns.layout:
            head = self._make_head(spec)
        self.head = head
        program, self.causes = [*head.program], [*head.causes]
        self._program, (claims, by_pace), static = program, head.claims, head.static
        tag_rules = self._add_labels(spec) if spec.rules or spec.soft_rules else []
        # Each narrow label would make a shape of its own, and cost a scan of the whole pool.
        dynamic = static if self.label else len(program)
        self.name = (claims, by_pace, static, *program[DEMANDS:dynamic])
        for rule, soft in tag_rules:
            self._add(rule, waived, soft)
        if spec.counted_in:
            self._add_residents(spec, waived)
        coarse = program[COARSE]
        program[:DEMANDS] = claims, by_pace, static, dynamic, len(program), spec.count, 0, coarse
        program += [0] * self._depth
        self.array: Ints = np.array(program, np.int64)
        self.layout = columns.layout
        program.clear()

    def narrow_label(self) -> Label | None:
        """A hard rule that allows few of the nodes as they now are."""
        return next(filter(self._allows_few, self._required), None)

    def cause(self, number: int) -> str:
        cause = self.causes[number]
        if isinstance(cause, str):
            return cause
        if isinstance(cause, TagCount):
            return f"a rule of running work about the tag {cause.tag} at scope {cause.scope}"
        return f"its rule {cause.describe()}"

    def _make_head(self, spec: Spec) -> Head:
        columns = self._columns
        program = self._program = [0] * DEMANDS
        claims, options = self._add_room(spec)
        static = len(program)
        if too_small := columns.too_small_for(spec):
            self._add_among(PHYSICAL, too_small, wanted=False)
            self._close("needing more than a node physically has", soft=False)
        if columns.taints:
            self._add_taints(spec)
        program[COARSE] = 0
        return Head(
            spec.terms, columns.layout, tuple(program), static, tuple(self.causes), claims,
            options, bool(too_small),
        )  # fmt: skip

    def _add_room(self, spec: Spec) -> tuple[tuple[int, int], Options]:
        """Add what it takes of a node."""
        columns, program, demands = self._columns, self._program, dict(spec.amounts)
        for name in ALWAYS_WEIGHED:
            if name not in demands and name in columns.capacity:
                demands[name] = 0
        plain_cpu, paced = demands.get("cpu", 0), spec.ecu or spec.cores
        if paced:
            demands["cpu"] = -1
        for name, amount in demands.items():
            program += columns.resource_row(name), amount
        start = len(program)
        options = add_claims(program, columns, spec) if spec.claims else _NO_OPTIONS
        end = len(program)
        for pace in columns.paces if paced else ():
            program.append(plain_cpu + cpu_for(spec.ecu, spec.cores, pace))
        return (start, end), options

    def _add_taints(self, spec: Spec) -> None:
        tainted = self._columns.taints.items()
        if barred := [name for name, taints in tainted if taints - spec.tolerates]:
            self._add_among(TAINTS, barred, wanted=False)
            self._close("a taint that it does not tolerate", soft=False)

    def _add_labels(self, spec: Spec) -> list[tuple[Rule, bool]]:
        """Returns the other rules, each with whether it is soft."""
        others: list[tuple[Rule, bool]] = []
        for soft, rules in (False, spec.rules), (True, spec.soft_rules):
            for rule in rules:
                if not isinstance(rule, Label):
                    others.append((rule, soft))
                    continue
                self._add(rule, 0, soft)
                if rule.wanted and not soft:
                    self._required += (rule,)
        self.label = self.narrow_label() if self._required else None
        self._program[COARSE] = 0
        return others

    def _allows_few(self, rule: Label) -> bool:
        columns = self._columns
        if columns.scope_row(rule.key) == NOTHING:
            return False
        slots = columns.domains.covering(rule.key, rule.values, (rule.key, rule.values))
        return len(slots) <= min(FEW_NODES, len(columns.state.nodes) // 8)

    def _add(self, rule: Rule, waived: int, soft: bool) -> None:
        self._add_test(rule, 0 if soft else waived, 1)
        if isinstance(rule, Bound):
            if rule.domain_set:
                self.crowding += (rule,)
            elif self._program[-2] > 0 and not self.affinity:  # its minimum, as just written
                self.affinity = rule, soft
        self._close(rule, soft)

    def _add_test(self, rule: Rule, waived: int, depth: int) -> None:
        program = self._program
        self._depth = max(self._depth, depth)
        if isinstance(rule, Group):
            self._add_test(rule.parts[0], waived, depth)
            for part in rule.parts[1:]:
                self._add_test(part, waived, depth + 1)
                program.append(EITHER if rule.any else BOTH)
        elif isinstance(rule, Label):
            self._add_among(rule.key, rule.values, rule.wanted)
        elif isinstance(rule, Spread):
            if not waived & (Waive.SKEW | Waive.MAXIMUMS):
                self.skews += ((len(program) + 4, rule),)
            self._add_range(rule.tag_count, 0, UNBOUNDED)
        else:
            low = rule.low - rule.own
            high = UNBOUNDED if waived & Waive.MAXIMUMS else rule.high - rule.own
            if waived & Waive.MINIMUMS:
                low = 0
            elif rule.is_self_affinity:
                self.self_affinities += ((len(program) + 3, rule.tag_count),)
            elif rule.own and waived & Waive.OWN_MINIMUMS:
                low = 0
            self._add_range(rule.tag_count, low, high)

    def _add_among(self, key: str, values: Iterable[str], wanted: bool) -> None:
        codes = sorted(map(self._columns.code, values))
        self._program += AMONG, self._row(key), wanted, len(codes), *codes

    def _add_range(self, tag_count: TagCount, low: int, high: int) -> None:
        row = self._row(tag_count.scope)
        if low > 0:
            self._columns.mirror(tag_count.own_leaving())
        self._program += WITHIN, row, self._columns.mirror(tag_count), low, high

    def _add_residents(self, spec: Spec, waived: int) -> None:
        counted_in = spec.counted_in
        if not waived & Waive.RESIDENTS:
            # Sorted, so that the same rule gets the blame after a restart.
            for tag_count in (
                sorted(counted_in, key=_TAG_COUNT_ORDER) if len(counted_in) > 1 else counted_in
            ):
                if tag_count.maximums:
                    self._add_maximums(spec.rules, tag_count, soft=False)
        for tag_count in counted_in:
            if tag_count.soft_bounds:
                self._add_maximums(spec.soft_rules, tag_count, soft=True)

    def _add_maximums(self, rules: Iterable[Rule], tag_count: TagCount, soft: bool) -> None:
        """Those that residents set on a tag count, unless the newcomer's own are as strict."""
        bounds = tag_count.soft_bounds if soft else tag_count.maximums
        if None in bounds.values():  # every carrier has that rule
            return
        columns, program, strictest = self._columns, self._program, UNBOUNDED
        for rule in rules:
            if isinstance(rule, Bound) and rule.tag_count is tag_count:
                strictest = min(strictest, rule.high)
        for (most, _), residents in sorted(bounds.items()):
            if (
                residents
                and 0 <= most < strictest
                and (row := self._row(tag_count.scope)) != NOTHING
            ):
                program += (
                    RESIDENT,
                    row,
                    columns.mirror(tag_count),
                    columns.mirror(residents),
                    most - 1,
                )
                self._close(tag_count, soft)

    def _row(self, scope: str) -> int:
        """The row of a scope, which is noted if it has the fewest domains so far."""
        columns = self._columns
        row = columns.scope_row(scope)
        if scope != NODE and row != NOTHING:
            count = len(columns.domains.of(scope))
            if not self._program[COARSE] or count < self._fewest:
                self._program[COARSE], self._fewest = row, count
        return row

    def _close(self, cause: Rule | TagCount | str, soft: bool) -> None:
        self._program += (PREFER,) if soft else (REQUIRE, len(self.causes))
        self.causes.append(cause)
