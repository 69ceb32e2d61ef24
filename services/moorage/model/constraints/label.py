"""`label`: the one rule that looks only at a node."""

from __future__ import annotations

from dataclasses import dataclass

from moorage.model.nodes import Machine
from moorage.model.plain_json import Json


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

    @property
    def scope(self) -> str:
        return self.key

    def leaves(self) -> list[Label]:
        return [self]

    def admits(self, node: Machine, source: Machine | None = None) -> bool:
        return (node.domains.get(self.key) in self.values) == self.wanted

    def shortfall(self, node: Machine) -> int:
        return 0

    def overrun(self, node: Machine) -> int:
        return not self.admits(node)

    def penalty(self, node: Machine) -> int:
        return not self.admits(node)

    def describe(self) -> str:
        values = first_few(sorted(self.values))
        return f"label {self.key} {'in' if self.wanted else 'not in'} ({values})"


def first_few(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
