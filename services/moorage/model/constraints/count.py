"""`affinity`, `anti_affinity` and `cardinality`: each is a range for one count of a tag."""

from __future__ import annotations

from dataclasses import dataclass

from moorage.model.constraints.spread import Field
from moorage.model.nodes import Machine
from moorage.model.tag_count import Tally
from moorage.model.wire import Json

UNBOUNDED = 1 << 40


@dataclass(slots=True, eq=False)
class Bound:
    """The count in the member's domain, itself included if it counts, is from `low` to `high`."""

    source: Json
    tally: Tally
    own: int
    """1 if the member itself is counted."""
    low: int
    high: int
    founding: bool = False
    """The minimum is waived while the member is the only one anywhere that counts."""
    field: Field | None = None
    """For a soft maximum: the domains of all the open nodes."""

    @classmethod
    def read(cls, source: Json, tally: Tally, own: int) -> Bound:
        if source["kind"] == "anti_affinity":
            return cls(source, tally, own, 0, own)
        if source["kind"] == "affinity":
            return cls(source, tally, own, own + 1, UNBOUNDED, founding=bool(own))
        return cls(source, tally, own, source.get("min", 0), source.get("max", UNBOUNDED))

    @property
    def scope(self) -> str:
        return self.tally.scope

    def leaves(self) -> list[Bound]:
        return [self]

    def admits(self, node: Machine, source: Machine | None = None) -> bool:
        tally = self.tally
        if (domain := node.domains.get(tally.scope)) is None:
            return False
        if source and source.domains.get(tally.scope) == domain:
            return True
        if self.founding and not source:
            # Due on arrival, so that a group cannot start in two domains at once.
            return not tally.total or tally.staying(domain) > 0
        return tally.at.get(domain, 0) + self.own <= self.high

    def shortfall(self, node: Machine) -> int:
        tally = self.tally
        if not self.low or (domain := node.domains.get(tally.scope)) is None:
            return 0
        return 0 if self.founding and tally.total == 1 else max(self.low - tally.staying(domain), 0)

    def overrun(self, node: Machine) -> int:
        domain = node.domains.get(self.tally.scope)
        return 1 if domain is None else max(self.tally.at.get(domain, 0) - self.high, 0)

    def penalty(self, node: Machine) -> int:
        if (domain := node.domains.get(self.tally.scope)) is None:
            return 1
        count = self.tally.at.get(domain, 0) + self.own
        low = 0 if self.founding and not self.tally.total else self.low
        return max(low - count, count - self.high, 0)

    def describe(self) -> str:
        source = self.source
        bounds = "".join(f", {name} {source[name]}" for name in ("min", "max") if name in source)
        return f"{source['kind']} (tag {source['tag']}, scope {source['scope']}{bounds})"
