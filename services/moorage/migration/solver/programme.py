"""An integer programme, and its solution by HiGHS. It knows nothing of nodes or members."""

from __future__ import annotations

import atexit
from collections.abc import Iterable, Sequence
from math import ceil, gcd, inf, isfinite
from threading import Condition
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LARGEST_COEFFICIENT = 10_000
"""A row with a larger one is scaled down, since HiGHS's tolerances are absolute."""
ENTRIES_AT_ROOT, ENTRIES_IN_TREE = 6, 50
"""HiGHS asks whether to go on at fixed points. Between two, so many entries cost a unit of work."""
TOLERANCE = 1e-4
OPTIONS = {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0}


class _Runs:
    """Stops the solver at exit. HiGHS aborts the process if Python ends under a search's thread."""

    def __init__(self) -> None:
        self.are_over = False
        self._count, self._changed = 0, Condition()
        atexit.register(self._end)

    def __enter__(self) -> None:
        with self._changed:
            self._count += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._count -= 1
            self._changed.notify_all()

    def _end(self) -> None:
        with self._changed:
            self.are_over = True
            self._changed.wait_for(lambda: not self._count)


_RUNS = _Runs()


class Sum:
    """A constant plus multiples of variables, none of which is below zero."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[int, int] | None = None) -> None:
        self.constant, self.terms = constant, terms or {}

    def add(self, other: Sum, times: int = 1) -> Sum:
        """In place."""
        self.constant += other.constant * times
        terms = self.terms
        for variable, factor in other.terms.items():
            terms[variable] = terms.get(variable, 0) + factor * times
        return self

    def __add__(self, other: Sum) -> Sum:
        return Sum().add(self).add(other)

    def __sub__(self, other: Sum) -> Sum:
        return Sum().add(self).add(other, -1)

    def __mul__(self, times: int) -> Sum:
        return Sum().add(self, times)


def total(parts: Iterable[Sum]) -> Sum:
    whole = Sum()
    for part in parts:
        whole.add(part)
    return whole


class Solution(NamedTuple):
    values: NDArray[np.float64] | None
    """None if none was found."""
    bound: float
    """No solution has a lower objective. It is infinite if there is none."""
    work: int

    def least(self, if_none: int) -> int:
        return if_none if self.bound == inf else int(self.bound)

    def of(self, amount: Sum) -> int:
        assert self.values is not None
        values = self.values
        return amount.constant + sum(n * round(values.item(v)) for v, n in amount.terms.items())


class Programme:
    def __init__(self) -> None:
        self._highest: list[int] = []
        self._is_whole: list[bool] = []
        self._starts, self._columns = [0], list[int]()
        self._factors: list[float] = []
        self._limits: list[float] = []
        self._is_impossible = False

    def variable(self, highest: int = 1, is_whole: bool = True) -> Sum:
        if highest <= 0:
            return Sum()
        self._highest.append(highest)
        self._is_whole.append(is_whole)
        return Sum(0, {len(self._highest) - 1: 1})

    def highest(self, amount: Sum) -> int:
        highest = self._highest
        return amount.constant + sum(n * highest[v] for v, n in amount.terms.items() if n > 0)

    def any(self, count: Sum) -> Sum:
        """A flag that is 1 if a count is above zero. Otherwise it may be either."""
        most = self.highest(count)
        if most <= 0 or not count.terms:
            return Sum(int(most > 0))
        if most == 1:
            return count
        flag = self.variable()
        self.at_most(count - flag * most, 0)
        return flag

    def at_most(self, amount: Sum, limit: int, when: Sequence[Sum] = ()) -> None:
        """Require it, or only when all of some flags are 1."""
        excess = self.highest(amount) - limit
        if excess <= 0 or any(self.highest(flag) <= 0 for flag in when):
            return
        if when:
            amount, limit = amount + total(when) * excess, limit + excess * len(when)
        terms = {variable: n for variable, n in amount.terms.items() if n}
        limit -= amount.constant
        if not terms:
            self._is_impossible |= limit < 0
            return
        scale = _scale(terms.values())
        self._columns += terms
        self._factors += [n / scale for n in terms.values()]
        self._starts.append(len(self._columns))
        self._limits.append(limit / scale)

    def at_least(self, amount: Sum, limit: int, when: Sequence[Sum] = ()) -> None:
        self.at_most(amount * -1, -limit, when)

    def equal(self, amount: Sum, value: int) -> None:
        self.at_most(amount, value)
        self.at_least(amount, value)

    def minimise(self, objective: Sum, work: int, start: Solution | None = None) -> Solution:
        """It stops by counted work and not by the clock, so that a replay gives the same."""
        if self._is_impossible:
            return Solution(None, inf, 0)
        if not self._highest:
            return Solution(np.zeros(0), objective.constant, 0)
        with _RUNS:
            if _RUNS.are_over:
                return Solution(None, -self.highest(objective * -1), max(work, 0))
            return self._run(objective, work, start)

    def _run(self, objective: Sum, work: int, start: Solution | None) -> Solution:
        import highspy  # late, since most searches never need it

        size, scale = len(self._highest), _scale(objective.terms.values())
        costs = np.zeros(size)
        for variable, n in objective.terms.items():
            costs[variable] = n / scale
        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in OPTIONS.items():
            highs.setOptionValue(name, value)
        rows, by_row = len(self._limits), int(highspy.MatrixFormat.kRowwise)
        highs.passModel(
            size, rows, len(self._columns), by_row, int(highspy.ObjSense.kMinimize), 0.0, costs,
            np.zeros(size), np.array(self._highest, float),
            np.full(rows, -inf), np.array(self._limits),
            np.array(self._starts[:-1], np.int32), np.array(self._columns, np.int32),
            np.array(self._factors), np.array(self._is_whole, np.int32),
        )  # fmt: skip
        if start and start.values is not None:
            highs.setSolution(size, np.arange(size, dtype=np.int32), start.values)
        spent = 0

        def check(event: highspy.HighsCallbackEvent) -> None:
            nonlocal spent
            is_root = event.data_out.mip_node_count <= 1
            spent += 1 + len(self._columns) // (ENTRIES_AT_ROOT if is_root else ENTRIES_IN_TREE)
            if spent > work or _RUNS.are_over:
                event.interrupt()

        highs.cbMipInterrupt += check
        highs.run()
        info, status = highs.getInfo(), highs.getModelStatus()
        if status == highspy.HighsModelStatus.kInfeasible:
            return Solution(None, inf, spent)
        is_found = info.primal_solution_status == highspy.kSolutionStatusFeasible
        values = np.array(highs.getSolution().col_value) if is_found else None
        found = Solution(values, -self.highest(objective * -1), spent)
        if status == highspy.HighsModelStatus.kOptimal:
            return found._replace(bound=found.of(objective))
        if isfinite(info.mip_dual_bound):
            step = gcd(*objective.terms.values()) or 1
            steps = ceil((info.mip_dual_bound - TOLERANCE) * scale / step)
            return found._replace(bound=max(found.bound, objective.constant + steps * step))
        return found


def _scale(factors: Iterable[int]) -> float:
    sizes = [abs(n) for n in factors]
    return max(gcd(*sizes), max(sizes, default=0) / LARGEST_COEFFICIENT, 1)
