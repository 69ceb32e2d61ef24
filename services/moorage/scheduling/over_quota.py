"""One tenant's lines that wait for its quota, in the order of their turns."""

from __future__ import annotations

from bisect import bisect_left, insort

from moorage.model import shares
from moorage.model.cluster_state import ClusterState
from moorage.scheduling.line import Line


class OverQuotaLines:
    def __init__(self, tenant: str) -> None:
        self._tenant = tenant
        self._ranks: dict[Line, tuple[int, int]] = {}
        self._in_order: list[Line] = []
        self._least: dict[str, int] | None = None
        """Of each resource that they all need, no more than any of them does."""

    def __bool__(self) -> bool:
        return bool(self._ranks)

    def add(self, line: Line) -> None:
        self._ranks[line] = -line.spec.priority, line.first().order
        insort(self._in_order, line, key=self._ranks.__getitem__)
        needs = {name: amount * line.need for name, amount in line.spec.usage}
        least = needs if self._least is None else self._least
        self._least = {name: min(n, needs[name]) for name, n in least.items() if name in needs}

    def remove(self, line: Line) -> None:
        at = bisect_left(self._in_order, self._ranks[line], key=self._ranks.__getitem__)
        del self._in_order[self._in_order.index(line, at)], self._ranks[line]

    def first_within_quota(self, state: ClusterState) -> Line | None:
        if shares.is_past_a_quota(state, self._tenant, self._least or {}):
            return None
        return next((line for line in self._in_order if line.is_within_quota(state)), None)
