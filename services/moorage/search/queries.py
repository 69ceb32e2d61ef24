"""Translates a spec into the integers that the scan reads."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntFlag

import numpy as np

from moorage.model.nodes import TAINTS, cpu_for
from moorage.model.requests import Spec
from moorage.model.rules import UNBOUNDED, Bound, Group, Label, Rule, Spread, describe
from moorage.model.tallies import Tally
from moorage.search.claims import add_claims
from moorage.search.columns import Columns
from moorage.search.compiled import Ints
from moorage.search.scan import (
    AMONG,
    BOTH,
    DEMANDS,
    EITHER,
    NOTHING,
    PREFER,
    REQUIRE,
    RESIDENT,
    WITHIN,
)

ALWAYS_WEIGHED = ("cpu", "memory")
"""These count towards a node's utilisation even for a request that asks for neither."""


class Waive(IntFlag):
    """What a search leaves for its caller to make good."""

    NOTHING = 0
    RESIDENTS = 1
    """The rules of those already there."""
    OWN_FLOORS = 2
    """A `min` that further members of the same request can meet."""
    FLOORS = 4
    CEILINGS = 8
    SKEW = 16


class Shape:
    """The cached keys of every node, shared by all queries that differ only in tag rules."""

    __slots__ = ("keys", "name", "seen")

    def __init__(self, name: tuple[int, ...]) -> None:
        self.name = name
        self.keys: Ints | None = None
        self.seen = -1


class Query:
    def __init__(self, columns: Columns, spec: Spec, waived: int) -> None:
        self._columns = columns
        self.shape: Shape | None = None
        self.causes: list[Rule | Tally | str] = []
        """By number, each rule of its own, or the tally on which residents have one."""
        self.founding: list[tuple[int, Tally]] = []
        """Where a lower bound stands that is waived while the tally is empty."""

        self.skews: list[tuple[int, Spread]] = []
        """Where an upper bound stands that follows the lowest count."""
        self.crowding = [rule for rule in spec.wishes if isinstance(rule, Bound) and rule.field]
        """Soft ceilings that every node may be over. The search stops at the least excess."""
        self._depth = 1

        program = self._program = [0] * DEMANDS
        demands = dict(spec.amounts)
        for name in ALWAYS_WEIGHED:
            if name in columns.capacity:
                demands.setdefault(name, 0)
        plain_cpu = demands.get("cpu", 0)
        if spec.ecu or spec.cores:
            demands["cpu"] = -1
        for name, amount in demands.items():
            program += columns.resource_row(name), amount
        claims = len(program)
        self.options = add_claims(program, columns, spec) if spec.claims else {}
        """By where it stands, each option of each claim."""
        by_pace = len(program)
        self.claims = claims, by_pace
        if spec.ecu or spec.cores:
            program += (plain_cpu + cpu_for(spec.ecu, spec.cores, pace) for pace in columns.paces)
        static = len(program)
        rules = [(rule, False) for rule in spec.rules] + [(rule, True) for rule in spec.wishes]
        if barred := [name for name, taints in columns.taints.items() if taints - spec.tolerates]:
            self._add_among(TAINTS, barred, wanted=False)
            self._close("a taint that it does not tolerate", soft=False)
        for rule, soft in rules:
            if isinstance(rule, Label):
                self._add(rule, waived, soft)
        dynamic = len(program)
        self.name = (claims, by_pace, static, *program[DEMANDS:])
        for rule, soft in rules:
            if not isinstance(rule, Label):
                self._add(rule, waived, soft)
        if not waived & Waive.RESIDENTS.value:
            # Sorted, so that the same rule gets the blame after a restart.
            bounded = [tally for tally in spec.feeds if tally.ceilings]
            for tally in sorted(bounded, key=lambda tally: (tally.tag, tally.scope, tally.tenants)):
                self._add_residents(spec.rules, tally, soft=False)
        for tally in spec.feeds:
            if tally.wished:
                self._add_residents(spec.wishes, tally, soft=True)
        program[:DEMANDS] = claims, by_pace, static, dynamic, len(program), spec.count, 0
        program += [0] * self._depth
        self.array: Ints = np.array(program, np.int64)
        self.layout = columns.layout

    def cause(self, number: int) -> str:
        cause = self.causes[number]
        if isinstance(cause, str):
            return cause
        if isinstance(cause, Tally):
            return f"a rule of running work about the tag {cause.tag} at scope {cause.scope}"
        return f"its rule {describe(cause)}"

    def _add(self, rule: Rule, waived: int, soft: bool) -> None:
        self._add_test(rule, 0 if soft else waived, 1)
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
            if not waived & (Waive.SKEW.value | Waive.CEILINGS.value):
                self.skews.append((len(program) + 4, rule))
            self._add_range(rule.tally, 0, UNBOUNDED)
        else:
            low = rule.low - rule.own
            high = UNBOUNDED if waived & Waive.CEILINGS.value else rule.high - rule.own
            if waived & Waive.FLOORS.value:
                low = 0
            elif rule.founding:
                self.founding.append((len(program) + 3, rule.tally))
            elif rule.own and waived & Waive.OWN_FLOORS.value:
                low = 0
            self._add_range(rule.tally, low, high)

    def _add_among(self, key: str, values: Iterable[str], wanted: bool) -> None:
        codes = sorted(map(self._columns.code, values))
        self._program += AMONG, self._columns.scope_row(key), wanted, len(codes), *codes

    def _add_range(self, tally: Tally, low: int, high: int) -> None:
        row = self._columns.scope_row(tally.scope)
        if low > 0:
            self._columns.mirror(tally.leaving)
        self._program += WITHIN, row, self._columns.mirror(tally), low, high

    def _add_residents(self, rules: list[Rule], tally: Tally, soft: bool) -> None:
        columns, program = self._columns, self._program
        own = [rule for rule in rules if isinstance(rule, Bound) and rule.tally is tally]
        strictest = min([rule.high for rule in own], default=UNBOUNDED)
        for (most, _), insisting in sorted((tally.wished if soft else tally.ceilings).items()):
            if 0 <= most < strictest and (row := columns.scope_row(tally.scope)) != NOTHING:
                program += RESIDENT, row, columns.mirror(tally), columns.mirror(insisting), most - 1
                self._close(tally, soft)

    def _close(self, cause: Rule | Tally | str, soft: bool) -> None:
        self._program += (PREFER,) if soft else (REQUIRE, len(self.causes))
        self.causes.append(cause)
