"""One count of a tag by domain, and what the rules of those present ask of it."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic

from typing_extensions import TypeVar  # with a default, which needs Python 3.13

from moorage.model.few import Few

Seat = TypeVar("Seat", default=Any)
"""A member on one node. Rules are defined before members are, and need not know of them."""

Tenants = tuple[tuple[str, ...], bool]
"""Whose work counts: these names, or with True everyone but these."""


@lru_cache(maxsize=1024)
def only(tenant: str) -> Tenants:
    return (tenant,), False


@dataclass(slots=True)
class Lowest:
    """The lowest count among some domains, and those that had it when last seen."""

    count: int
    witnesses: dict[str, None]
    among: Container[str]
    version: int

    def note_drop(self, domain: str, count: int) -> None:
        if count <= self.count and domain in self.among:
            if count < self.count:
                self.count, self.witnesses = count, {}
            self.witnesses[domain] = None


NO_ENTRIES: dict[Any, Any] = {}
"""Shared, and so never written to."""


@dataclass(slots=True)
class Nested:
    """The bounds that rules inside a hard `any` set on one tag count."""

    lows: set[int]
    highs: set[int]
    is_self_affinity: bool = False
    """One of them is an affinity that holds while its member is the only carrier."""


class Suspects(Generic[Seat]):
    """The seats whose `any` may not hold. That of every other seat does.

    An `any` that holds can break only where a count crosses one of its bounds, so an arrival need
    not look at every resident. This is a cache: the checker clears those that it finds to hold.
    """

    def __init__(self) -> None:
        self.seats: dict[Seat, None] = {}
        self.crossed: dict[TagCount[Seat], dict[str, None]] = {}
        """The domains where a count has crossed a bound. Their watchers are suspects too."""
        self.changes = 0
        """Rises when a seat comes or goes that has a hard `any`, or that one counts."""

    def note_crossing(self, tag_count: TagCount, *domains: str) -> None:
        self.crossed.setdefault(tag_count, {}).update(dict.fromkeys(domains))

    def among(self, watchers: dict[Seat, None]) -> list[Seat]:
        for tag_count, domains in self.crossed.items():
            for domain in domains:
                self.seats |= tag_count.watchers.get(domain, {})
        self.crossed.clear()
        few, many = sorted((self.seats, watchers), key=len)
        return [seat for seat in few if seat in many]


class DomainCounts:
    """A number for each domain of one scope. Domains at zero are left out."""

    __slots__ = ("at", "id", "lowest", "scope", "users")

    def __init__(self, counts_id: int, scope: str) -> None:
        self.id = counts_id
        self.scope = scope
        self.at: dict[str, int] = {}
        self.users = 0
        self.lowest: dict[Any, Lowest] = NO_ENTRIES
        """For each set of domains of a `spread` rule. Replaced, never changed."""


Bounds = dict[tuple[int, str], DomainCounts | None]
_NOBODY = DomainCounts(0, "")


class TagCount(DomainCounts, Generic[Seat]):
    """How many allocations carry one tag, and what the rules of those present ask of that."""

    __slots__ = (
        "carriers",
        "highest_minimum",
        "leaving",
        "maximums",
        "nested",
        "owner",
        "soft_bounds",
        "suspects",
        "tag",
        "tenants",
        "total",
        "watchers",
    )

    def __init__(
        self, tag_count_id: int, tag: str, scope: str, tenants: Tenants, suspects: Suspects[Seat]
    ) -> None:
        super().__init__(tag_count_id, scope)
        self.tag = tag
        self.tenants = tenants
        names, inverted = tenants
        self.owner = names[0] if len(names) == 1 and not inverted else None
        """The tenant, if it counts the work of just one."""
        self.total = 0
        self.carriers: Few[Any] = ()
        """The specs with the tag. Only a count of one tenant's work by node has them."""
        self.maximums: Bounds = NO_ENTRIES
        """For each maximum, how many residents of each domain have a rule with it.

        The key's text is empty, or that of a spec with so many rules that it has its own counts.
        None stands for this tag count itself, while its carriers are the only ones with a maximum.
        """
        self.soft_bounds: Bounds = NO_ENTRIES
        """The same for soft rules. A soft minimum is keyed by its negative."""
        self.watchers: dict[str, dict[Seat, None]] = NO_ENTRIES
        """By domain, the residents that have a hard minimum or an `any` on this count."""
        self.highest_minimum = 0
        self.nested: Nested | None = None
        self.suspects = suspects
        """Shared by all the pool's tag counts."""
        self.leaving = _NOBODY
        """Those who still count in a domain, but are moving out of it."""

    def own_leaving(self) -> DomainCounts:
        """`leaving`, to be written to or followed. Until then, tag counts share an empty one."""
        if self.leaving is _NOBODY:
            self.leaving = DomainCounts(-self.id, self.scope)
        return self.leaving

    def nest(self, low: int, high: int | None, is_self_affinity: bool) -> None:
        """Note a bound that stands inside a hard `any`."""
        nested = self.nested = self.nested or Nested(set(), set())
        nested.lows.add(low)
        nested.is_self_affinity |= is_self_affinity
        if high is not None:
            nested.highs.add(high)

    def staying(self, domain: str) -> int:
        """The count on which a minimum may rely."""
        return self.at.get(domain, 0) - self.leaving.at.get(domain, 0)

    def covers(self, tenant: str) -> bool:
        names, inverted = self.tenants
        return (tenant in names) != inverted
