"""`any` and `all`: rules made of other rules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from moorage.model.constraints.count import Bound
from moorage.model.constraints.label import Label, first_few
from moorage.model.constraints.spread import Spread
from moorage.model.nodes import Machine
from moorage.model.plain_json import Json

Leaf = Bound | Spread | Label


@dataclass(slots=True, eq=False)
class Group:
    source: Json
    any: bool
    parts: list[Rule]

    def leaves(self) -> list[Leaf]:
        return [leaf for part in self.parts for leaf in part.leaves()]

    def admits(self, node: Machine, source: Machine | None = None) -> bool:
        for part in self.parts:
            if part.admits(node, source) == self.any:
                return self.any
        return not self.any

    def shortfall(self, node: Machine) -> int:
        """How far it is from holding in any way, maximums and labels included."""
        distances = []
        for part in self.parts:
            if far := distance(part, node):
                distances.append(far)
            elif self.any:
                return 0
        return self._combined(distances) if distances else 0

    def overrun(self, node: Machine) -> int:
        return self._combined([part.overrun(node) for part in self.parts])

    def penalty(self, node: Machine) -> int:
        return self._combined([part.penalty(node) for part in self.parts])

    def describe(self) -> str:
        parts = first_few([part.describe() for part in self.parts[:6]])
        return f"{self.source['kind']} of [{parts}]"

    def _combined(self, distances: list[int]) -> int:
        return min(distances) if self.any else sum(distances)


Rule = Leaf | Group


def distance(rule: Rule, node: Machine) -> int:
    """How far a rule is from holding for a member that is on the node."""
    if isinstance(rule, Label):
        return rule.overrun(node)
    return rule.shortfall(node) + (0 if isinstance(rule, Group) else rule.overrun(node))


def flattened(sources: Sequence[Json], soft: bool = False) -> Iterator[tuple[Json, bool]]:
    """Each written rule that stands by itself, and whether it is soft."""
    for source in sources:
        if "of" not in source:
            yield source, soft or "soft" in source
        elif source["kind"] == "all" or len(source["of"]) == 1:
            yield from flattened(source["of"], soft or "soft" in source)
        else:
            hard = None if soft else _hard_part(source)
            if hard:
                yield hard, False
            if hard != source:
                yield source, True


def _hard_part(source: Json) -> Json | None:
    """What is left of a rule if its soft parts are taken to hold; None if it then always does."""
    if "soft" in source or "of" not in source:
        return None if "soft" in source else source
    parts = list(filter(None, map(_hard_part, source["of"])))
    if not parts or (source["kind"] == "any" and len(parts) < len(source["of"])):
        return None
    return source | {"of": parts}
