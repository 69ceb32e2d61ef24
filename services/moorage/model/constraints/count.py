"""`affinity`, `anti_affinity` and `cardinality`: each is a range for one count of a tag."""

from __future__ import annotations

from dataclasses import dataclass

from moorage.model.constraints.spread import DomainSet
from moorage.model.nodes import Machine
from moorage.model.plain_json import Json
from moorage.model.tag_count import TagCount

UNBOUNDED = 1 << 40


@dataclass(slots=True, eq=False)
class Bound:
    """The count in the member's domain, itself included if it counts, is from `low` to `high`."""

    source: Json
    tag_count: TagCount
    own: int
    """1 if the member itself is counted."""
    low: int
    high: int
    is_self_affinity: bool = False
    """The minimum is waived while the member is the only one anywhere that counts."""
    domain_set: DomainSet | None = None
    """For a soft maximum: the domains of all the open nodes."""

    @classmethod
    def read(cls, source: Json, tag_count: TagCount, own: int) -> Bound:
        if source["kind"] == "anti_affinity":
            return cls(source, tag_count, own, 0, own)
        if source["kind"] == "affinity":
            return cls(source, tag_count, own, own + 1, UNBOUNDED, is_self_affinity=bool(own))
        return cls(source, tag_count, own, source.get("min", 0), source.get("max", UNBOUNDED))

    @property
    def scope(self) -> str:
        return self.tag_count.scope

    def leaves(self) -> list[Bound]:
        return [self]

    def admits(self, node: Machine, source: Machine | None = None) -> bool:
        tag_count = self.tag_count
        if (domain := node.domains.get(tag_count.scope)) is None:
            return False
        if source and source.domains.get(tag_count.scope) == domain:
            return True
        if self.is_self_affinity and not source:
            # Due on arrival, so that a group cannot start in two domains at once.
            return not tag_count.total or tag_count.staying(domain) > 0
        return tag_count.at.get(domain, 0) + self.own <= self.high

    def shortfall(self, node: Machine) -> int:
        tag_count = self.tag_count
        if not self.low or (domain := node.domains.get(tag_count.scope)) is None:
            return 0
        return (
            0
            if self.is_self_affinity and tag_count.total == 1
            else max(self.low - tag_count.staying(domain), 0)
        )

    def overrun(self, node: Machine) -> int:
        domain = node.domains.get(self.tag_count.scope)
        return 1 if domain is None else max(self.tag_count.at.get(domain, 0) - self.high, 0)

    def penalty(self, node: Machine) -> int:
        if (domain := node.domains.get(self.tag_count.scope)) is None:
            return 1
        count = self.tag_count.at.get(domain, 0) + self.own
        low = 0 if self.is_self_affinity and not self.tag_count.total else self.low
        return max(low - count, count - self.high, 0)

    def describe(self) -> str:
        source = self.source
        if "words" in source:  # one that a fact stands for
            return str(source["words"])
        bounds = "".join(f", {name} {source[name]}" for name in ("min", "max") if name in source)
        return f"{source['kind']} (tag {source['tag']}, scope {source['scope']}{bounds})"
