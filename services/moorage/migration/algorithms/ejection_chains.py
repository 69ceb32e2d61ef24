"""Finds a member another node, or a node room, by short chains of moves. Quick, but not exact."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from moorage.migration.algorithms.ejections import Ejection, ejections
from moorage.migration.algorithms.partners import move_with_partners
from moorage.migration.algorithms.trials import mask_of, replay
from moorage.model.entities import Member, Node, Spec
from moorage.search.kernels.compiled import Mask
from moorage.search.kernels.layout import MEMBERS
from moorage.search.queries import Waive
from moorage.search.sandbox import Sandbox

DEEPEST = 3
SHORTLIST = 10
"""Nodes looked at closely, by each of two estimates."""
TRIED = (2, 3, 8)
"""Nodes tried for one member: in the last link of a chain, the one before, and any earlier."""
NO_DIRECT_HOME = 3
"""How much dearer a member is taken to be if it fits nowhere at once."""
_BY_LEAVING = Waive.RESIDENTS | Waive.MAXIMUMS


class ChainSearch:
    def __init__(self, box: Sandbox, work: int = 20_000) -> None:
        self.box = box
        self.work = work
        """What one call may spend."""
        self._stop_at = 0
        self._has_home: dict[Spec, bool] = {}

    def relocate(self, member: Member, allowed: Mask, deepest: int = DEEPEST) -> bool:
        """Move a member to an allowed node, by the shortest chain found."""
        self._begin()
        return any(self._relocate(member, allowed, allowed, depth) for depth in range(deepest))

    def clear_for(self, spec: Spec, allowed: Mask, waived: int = 0) -> Node | None:
        """Make one of the allowed nodes able to take a member, as cheaply as can be found."""
        self._begin()
        box, best = self.box, None
        options = self.options(spec, allowed, waived)
        for depth in range(DEEPEST):
            for node, leaving in options[: TRIED[-1]]:
                least = sum(box.cost(ejection.member) for ejection in leaving)
                if best and (least > best[0] or (least == best[0] and depth)):
                    continue
                mark = box.mark()
                if self._clear(node, leaving, box.targets, depth) and self._takes(
                    node, spec, waived
                ):
                    found = (
                        box.spent(mark),
                        box.soft_cost(mark) + box.unevenness(),
                        node,
                        box.steps[mark.steps :],
                    )
                    best = min(best, found, key=lambda plan: plan[:2]) if best else found
                box.rewind(mark)
            if best:
                replay(box, best[3])
                return best[2]
        return None

    def clear(self, node: Node, leaving: list[Ejection], depth: int) -> bool:
        self._begin()
        return self._clear(node, leaving, self.box.targets, depth)

    def _begin(self) -> None:
        self._stop_at = self.box.work + self.work
        self._has_home.clear()

    def _takes(self, node: Node, spec: Spec, waived: int) -> bool:
        return self.box.selector.find(spec, waived, mask_of(self.box, [node])) is not None

    def _relocate(self, member: Member, allowed: Mask, usable: Mask, depth: int) -> bool:
        """`usable` is where the others in the chain may go."""
        box, spec = self.box, member.request.spec
        mark = box.mark()
        if home := box.best_home(member, allowed):
            box.shift(member, home)
            if box.sound(mark):
                return True
            box.rewind(mark)
        if (home or spec.minimums) and move_with_partners(box, member, allowed, usable):
            return True
        if not depth or box.work > self._stop_at:
            return False
        elsewhere = allowed & box.targets
        elsewhere[member.node.slot] = False
        for node, leaving in self.options(spec, elsewhere, 0, member)[: TRIED[depth - 1]]:
            source = member.node
            if (
                self._clear(node, leaving, usable, depth - 1)
                and member.node is source
                and box.allows(member, node)
            ):
                box.shift(member, node)
                if box.sound(mark):
                    return True
            box.rewind(mark)
        return False

    def _clear(self, node: Node, leaving: list[Ejection], usable: Mask, depth: int) -> bool:
        usable = usable.copy()
        usable[node.slot] = False
        for member, seat, scope in leaving:
            if member.node is not seat:
                continue  # it went along with a partner
            allowed = usable & ~self.box.selector.beside(node, scope) if scope else usable
            if not any(self._relocate(member, allowed, usable, each) for each in range(depth + 1)):
                return False
        return True

    def options(
        self,
        spec: Spec,
        allowed: Mask,
        waived: int,
        mover: Member | None = None,
        most: int = SHORTLIST,
    ) -> list[tuple[Node, list[Ejection]]]:
        """Nodes that could be cleared for a member, and who must leave each, cheapest first."""
        found = []
        for node in self.shortlist(spec, allowed, waived, most):
            self.box.work += 4 + len(spec.rules) // 4
            leaving = ejections(self.box, spec, node, self._weight, mover)
            if leaving:
                found.append(
                    (sum(self._weight(ejection.member) for ejection in leaving), node, leaving)
                )
        found.sort(key=lambda option: option[0])
        return [option[1:] for option in found]

    def _weight(self, member: Member) -> float:
        spec = member.request.spec
        if (has_home := self._has_home.get(spec)) is None:
            has_home = self._has_home[spec] = self.box.best_home(member) is not None
        return self.box.effort(member) * (1 if has_home else NO_DIRECT_HOME)

    def shortlist(
        self, spec: Spec, allowed: Mask, waived: int, most: int = SHORTLIST
    ) -> Iterator[Node]:
        """The nodes that are least short of room, and those where the fewest might have to go."""
        selector = self.box.selector
        columns = selector.columns
        self.box.work += 10 + len(allowed) // 300
        blocked = np.zeros(len(allowed), np.bool_)
        if spec.rules or spec.counted_in or columns.taints:
            blocked = selector.survey(spec, waived).verdicts < 0
            hopeless = selector.survey(spec, waived | _BY_LEAVING).verdicts < 0
            allowed = allowed & ~hopeless
        columns.sync()
        for options, _ in spec.claims:
            allowed = allowed & columns.device_table.with_kind(options[-1].kinds + options[0].kinds)
        slots = np.flatnonzero(allowed)
        short, leaving = np.zeros((2, len(slots)), np.float32)
        for name, amount in spec.amounts if spec.claims or spec.ecu else spec.usage:
            row = columns.resource_row(name)
            free, weight = columns.values[row, slots], columns.weights[row, slots]
            lacking = np.maximum(amount - free, 0) * weight
            lacking[(weight == 0) | (amount * weight > 1 + 1e-6)] = np.inf
            short += lacking
            np.maximum(leaving, lacking / np.maximum(1 - free * weight, 1e-6), out=leaving)
        members = np.maximum(columns.values[MEMBERS, slots], 1)
        leaving = np.maximum(leaving * members, blocked[slots])
        short += blocked[slots] / members
        chosen = {*_least(short, most), *_least(leaving, most)}
        for position in sorted(chosen, key=lambda position: (short[position], position)):
            if short[position] < np.inf and (node := columns.nodes[slots[position]]):
                yield node


def _least(values: np.ndarray, count: int) -> list[int]:
    if len(values) <= 2 * count:
        return list(range(len(values)))
    # Ties are broken by position, so that the choice does not depend on NumPy's build.
    limit = np.partition(values, count)[count]
    below, level = np.flatnonzero(values < limit), np.flatnonzero(values == limit)
    return [*below.tolist(), *level[: count - len(below)].tolist()]
