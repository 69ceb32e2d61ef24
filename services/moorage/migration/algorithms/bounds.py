"""Quick lower bounds on what a plan costs. Where one is met, the solver is not needed."""

from __future__ import annotations

from collections.abc import Iterable

from moorage.model.entities import Member
from moorage.model.equipment import Amounts
from moorage.search.sandbox import Sandbox


def least_to_free(box: Sandbox, short: dict[str, int], members: Iterable[Member]) -> int | None:
    """No more than it costs to move enough of these away. None if all would not do."""
    alike: dict[Amounts, list[Member]] = {}
    for member in members:
        alike.setdefault(member.charge, []).append(member)
    kinds = [(dict(charge), box.cost(each[0]), len(each)) for charge, each in alike.items()]
    most = 0
    for name, amount in short.items():
        if amount <= 0:
            continue
        items = [(size, cost, n) for charge, cost, n in kinds if (size := charge.get(name))]
        fewest, left = 0, amount
        for size, _, number in sorted(items, reverse=True):
            taken = min(number, max(-(-left // size), 0))
            fewest, left = fewest + taken, left - taken * size
        if left > 0:
            return None
        at_best_rate = min(cost * amount // size for size, cost, _ in items)
        most = max(most, fewest * min(cost for _, cost, _ in items), at_best_rate)
    return most


class DirectRoom:
    """Whether some other node has room for a member now. If none has, a bystander must move."""

    def __init__(self, box: Sandbox) -> None:
        self._box = box
        self._slots: dict[Amounts, list[int]] = {}

    def __call__(self, member: Member) -> bool:
        amounts = member.request.spec.amounts
        if (slots := self._slots.get(amounts)) is None:
            columns, roomy = self._box.selector.columns, self._box.targets
            columns.sync()
            for name, amount in amounts:
                row = columns.resource_row(name)
                roomy = roomy & (columns.values[row] >= amount)
            slots = self._slots[amounts] = roomy.nonzero()[0][:2].tolist()
        return slots not in ([], [member.node.slot])
