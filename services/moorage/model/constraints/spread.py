"""`spread`: no domain gets far ahead of the emptiest. Also the index of the domains that count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Protocol

import orjson

from moorage.model.nodes import Machine, is_in_service
from moorage.model.plain_json import Json
from moorage.model.tag_count import Lowest, TagCount

FEW_DOMAINS = 16
SPARE_SETS = 16
"""Kept after their last use, since making one reads every node."""


@dataclass(slots=True, eq=False)
class Spread:
    source: Json
    tag_count: TagCount
    own: int
    """1 if the member itself is counted."""
    skew: int
    domain_set: DomainSet

    @property
    def scope(self) -> str:
        return self.tag_count.scope

    def leaves(self) -> list[Spread]:
        return [self]

    def allowance(self) -> int:
        """The most that a domain may count before one more member arrives."""
        return self.domain_set.lowest(self.tag_count) + self.skew - self.own

    def admits(self, node: Machine, source: Machine | None = None) -> bool:
        tag_count = self.tag_count
        if (domain := node.domains.get(tag_count.scope)) is None:
            return False
        most, left = self.allowance(), source.domains.get(tag_count.scope) if source else None
        if self.own and left is not None and left in self.domain_set.domains:
            most = min(most, tag_count.at.get(left, 0) - 2 + self.skew)  # it will have left
        return left == domain or tag_count.at.get(domain, 0) <= most

    def shortfall(self, node: Machine) -> int:
        return 0

    def overrun(self, node: Machine) -> int:
        """It binds only on arrival: a skew that others' departures cause is no violation."""
        return self.tag_count.scope not in node.domains

    def is_skewed(self, node: Machine) -> bool:
        """Whether a member on the node would not be let into its domain now."""
        domain = node.domains.get(self.tag_count.scope)
        if not self.own or domain is None:
            return False
        return self.tag_count.staying(domain) - 1 > self.allowance()

    def penalty(self, node: Machine) -> int:
        domain = node.domains.get(self.tag_count.scope)
        return 1 if domain is None else max(self.tag_count.at.get(domain, 0) - self.allowance(), 0)

    def describe(self) -> str:
        return f"spread (tag {self.tag_count.tag}, scope {self.scope}, max_skew {self.skew})"


class NodeRule(Protocol):
    """One that looks only at a node."""

    source: Json

    def admits(self, node: Machine, source: Machine | None = None) -> bool: ...


class DomainSet:
    """The domains of one scope with an open node that some tolerations and label rules allow.

    A node that an import has closed still counts, or a skew would outlast those few seconds.
    """

    def __init__(self, scope: str, rules: Sequence[NodeRule], tolerates: frozenset[str]) -> None:
        self.scope = scope
        self.domains: Counter[str] = Counter()
        self.unlabelled = 0
        """The open nodes that are in no domain."""
        self.version = 0
        self.users: set[Hashable] = set()
        self._rules, self._tolerates = rules, tolerates

    def count(self, node: Machine, step: int) -> None:
        if not (is_in_service(node) and node.taints <= self._tolerates):
            return
        if (domain := node.domains.get(self.scope)) is None:
            self.unlabelled += step
        elif all(rule.admits(node) for rule in self._rules):
            self.version += 1
            self.domains[domain] += step
            if not self.domains[domain]:
                del self.domains[domain]

    def lowest(self, tag_count: TagCount) -> int:
        at, domains = tag_count.at, self.domains
        if len(at) < len(domains):
            return 0
        if len(domains) <= FEW_DOMAINS:
            return min(map(at.get, domains, repeat(0))) if domains else 0
        known = tag_count.lowest.get(self)
        if known and known.version == self.version:
            # Arrivals only raise counts, so any witness that is still at the low mark proves it.
            while known.witnesses:
                witness = next(reversed(known.witnesses))
                if at.get(witness, 0) == known.count:
                    return known.count
                known.witnesses.popitem()
        low = min([at.get(domain, 0) for domain in domains])
        witnesses = {domain: None for domain in domains if at.get(domain, 0) == low}
        tag_count.lowest = {self: Lowest(low, witnesses, domains, self.version)} | {
            domain_set: other
            for domain_set, other in tag_count.lowest.items()
            if domain_set.users and domain_set is not self
        }
        return low


class DomainSets:
    def __init__(self, nodes: Mapping[str, Machine]) -> None:
        self._nodes = nodes
        self._sets: dict[bytes, DomainSet] = {}

    def take(
        self, user: Hashable, scope: str, rules: Sequence[NodeRule], tolerates: frozenset[str]
    ) -> DomainSet:
        key = orjson.dumps([scope, [rule.source for rule in rules], sorted(tolerates)])
        if (domain_set := self._sets.get(key)) is None:
            idle = [name for name, other in self._sets.items() if not other.users]
            for name in idle[:-SPARE_SETS]:
                del self._sets[name]
            domain_set = self._sets[key] = DomainSet(scope, rules, tolerates)
            for node in self._nodes.values():
                domain_set.count(node, 1)
        domain_set.users.add(user)
        return domain_set

    def take_like(self, user: Hashable, model: Hashable) -> None:
        for domain_set in self._sets.values():
            if model in domain_set.users:
                domain_set.users.add(user)

    def release(self, user: Hashable) -> None:
        for domain_set in self._sets.values():
            domain_set.users.discard(user)

    def count(self, node: Machine, step: int) -> None:
        for domain_set in self._sets.values():
            domain_set.count(node, step)
