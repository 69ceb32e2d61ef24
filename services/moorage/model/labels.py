"""The one rule that looks only at a node."""

from __future__ import annotations

from dataclasses import dataclass

from moorage.model.nodes import Node
from moorage.model.wire import Json


@dataclass(slots=True, eq=False)
class Label:
    source: Json
    key: str
    values: frozenset[str]
    wanted: bool

    @classmethod
    def read(cls, source: Json) -> Label:
        wanted = "in" in source
        return cls(source, source["key"], frozenset(source["in" if wanted else "not_in"]), wanted)

    def allows(self, node: Node) -> bool:
        return (node.domains.get(self.key) in self.values) == self.wanted
