"""A machine, and what is left of it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from moorage.model.wire import Json

if TYPE_CHECKING:
    from moorage.model.requests import Member

NODE = "node"
"""The scope, and the label key, under which each node is a domain of its own."""


class Node:
    __slots__ = ("domains", "fields", "free", "held", "id", "limits", "members", "open", "slot")

    def __init__(self, node_id: str, fields: Json) -> None:
        self.id = node_id
        self.members: dict[Member, None] = {}
        self.held: dict[str, int] = {}
        """Room that is kept for work to come. It is not part of `free`."""
        self.describe(fields)

    def describe(self, fields: Json) -> None:
        """Take on a new description. Its members must have left, to be charged afresh."""
        self.fields = fields
        self.slot: int = fields["slot"]
        self.open = not (fields.get("cordoned") or fields.get("down"))
        self.domains: dict[str, str] = {**fields.get("labels", {}), NODE: self.id}
        self.limits: dict[str, int] = dict(fields.get("capacity", {}))
        self.free = dict(self.limits)
        for name, amount in self.held.items():
            self.free[name] = self.free.get(name, 0) - amount

    def hold(self, amounts: dict[str, int], step: int) -> None:
        for name, amount in amounts.items():
            self.free[name] = self.free.get(name, 0) - step * amount
            self.held[name] = self.held.get(name, 0) + step * amount
            if not self.held[name]:
                del self.held[name]

    def unused(self, name: str) -> int:
        """What no member takes, held or not. Below zero, the node is overfilled."""
        return self.free.get(name, 0) + self.held.get(name, 0)

    def share(self, amounts: Iterable[tuple[str, int]]) -> float:
        """The largest part of any one resource that these amounts would take."""
        return max([amount / (self.limits.get(name) or 1) for name, amount in amounts], default=0)

    def used(self) -> dict[str, int]:
        limits, held = self.limits, self.held
        return {
            name: limits.get(name, 0) - free - held.get(name, 0) for name, free in self.free.items()
        }
