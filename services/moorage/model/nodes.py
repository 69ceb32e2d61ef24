"""A machine, and what is left of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from moorage.model.wire import Json

if TYPE_CHECKING:
    from moorage.model.requests import Member

NODE = "node"
"""The scope, and the label key, under which each node is a domain of its own."""


class Node:
    __slots__ = ("domains", "fields", "free", "id", "limits", "members", "open", "slot")

    def __init__(self, node_id: str, fields: Json) -> None:
        self.id = node_id
        self.members: dict[Member, None] = {}
        self.describe(fields)

    def describe(self, fields: Json) -> None:
        """Take on a new description. Its members must have left, to be charged afresh."""
        self.fields = fields
        self.slot: int = fields["slot"]
        self.open = not fields.get("cordoned")
        self.domains: dict[str, str] = {**fields.get("labels", {}), NODE: self.id}
        self.limits: dict[str, int] = dict(fields.get("capacity", {}))
        self.free = dict(self.limits)

    def used(self) -> dict[str, int]:
        limits = self.limits
        return {name: limits.get(name, 0) - free for name, free in self.free.items()}
