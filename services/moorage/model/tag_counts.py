"""Tag counts by domain: the indexes from which every rule is answered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count
from sys import intern

from moorage.model.entities import Member, Spec
from moorage.model.few import Few, minus, plus
from moorage.model.nodes import NODE
from moorage.model.tag_count import (
    NO_ENTRIES,
    Bounds,
    DomainCounts,
    Nested,
    Suspects,
    TagCount,
    Tenants,
    only,
)

FEW_RULES = 3
"""A spec with more rules than this keeps one count of its members for all its maximums."""


class TagCounts:
    """Makes tag counts as specs need them, keeps them right, and drops them after."""

    def __init__(self) -> None:
        self.all: dict[tuple[str, str, Tenants], TagCount] = {}
        self.touched: list[tuple[DomainCounts, str]] = []
        """Each count that changed, until its reader takes it."""
        self.touched_specs: dict[Spec, None] = {}
        """Those that are gone, or of which the rules of others now ask something else."""
        self._carried: dict[str, Few[TagCount]] = {}
        """By tag, the count by node of each tenant that has carriers."""
        self._by_owner: dict[tuple[str, str | None], tuple[TagCount, ...]] = {}
        """The counts of one tenant at other scopes, and under None those of several."""
        self._ids = count(1)
        self.suspects = Suspects[Member]()

    def add_carrier(self, spec: Spec) -> None:
        tenant = spec.tenant
        for tag in spec.tags:
            # Every tag is counted by node, rule or no rule: those counts are published.
            by_node = self._find(tag, NODE, only(tenant))
            if by_node.carriers:
                by_node.maximums = self._counted_apart(by_node, by_node.maximums)
                by_node.soft_bounds = self._counted_apart(by_node, by_node.soft_bounds)
            else:
                self._carried[tag] = plus(self._carried.get(tag, ()), by_node)
            by_node.carriers = plus(by_node.carriers, spec)
            spec.counted_in += (by_node, *self._by_owner.get((tag, tenant), ()))
            if wide := self._by_owner.get((tag, None)):
                spec.counted_in += tuple(
                    tag_count for tag_count in wide if tag_count.covers(tenant)
                )

    def bound_alike(self, spec: Spec) -> Spec | None:
        """The latest spec with its first tag, if binding this one would give just the same."""
        by_node = self.all.get((spec.tags[0], NODE, only(spec.tenant)))
        if not (by_node and by_node.carriers) or len(spec.sources) > FEW_RULES:
            return None
        last: Spec = next(reversed(by_node.carriers))
        if last.terms.facts or spec.terms.facts or last.terms.tolerates != spec.terms.tolerates:
            return None
        return last if last.tags == spec.tags and last.sources == spec.sources else None

    def add_like(self, spec: Spec, model: Spec) -> None:
        """Enter a spec wherever the one that `bound_alike` gave is."""
        spec.counted_in, spec.reads, spec.maximums = model.counted_in, model.reads, model.maximums
        for tag_count in spec.counted_in:
            if tag_count.carriers:
                tag_count.carriers = plus(tag_count.carriers, spec)
        for counts in spec.reads + spec.maximums:
            counts.users += 1

    def watch(self, tag: str, scope: str, tenants: Tenants) -> TagCount:
        tag_count = self._find(tag, scope, tenants)
        tag_count.users += 1
        return tag_count

    def set_maximum(self, spec: Spec, tag_count: TagCount, most: int, soft: bool) -> None:
        private = len(spec.sources) > FEW_RULES
        bounds = tag_count.soft_bounds if soft else tag_count.maximums
        is_alone = not (bounds or private) and tag_count.carriers == (spec,)
        if is_alone:  # the tag count itself then says where those that set the maximum are
            bounds = _set_by_carriers(most)
        else:
            bounds = self._counted_apart(tag_count, bounds) or {}
        if soft:
            tag_count.soft_bounds = bounds
        else:
            tag_count.maximums = bounds
        if is_alone:
            return
        key = most, spec.text if private else ""
        if (counts := bounds.get(key)) is None:
            alike = (
                [own for own in spec.maximums if own.scope == tag_count.scope] if private else []
            )
            counts = bounds[key] = (
                alike[0] if alike else DomainCounts(next(self._ids), tag_count.scope)
            )
            for carrier in self.carriers_of(tag_count):
                self.touched_specs[carrier] = None
        if counts not in spec.maximums:
            counts.users += 1
            spec.maximums += (counts,)

    def _counted_apart(self, tag_count: TagCount, bounds: Bounds) -> Bounds:
        """For when those that set a maximum may no longer be just the carriers."""
        if not _is_set_by_carriers(bounds):
            return bounds
        counts = DomainCounts(next(self._ids), tag_count.scope)
        counts.at, counts.users = dict(tag_count.at), len(tag_count.carriers)
        for carrier in tag_count.carriers:
            carrier.maximums += (counts,)
            self.touched_specs[carrier] = None
        return dict.fromkeys(bounds, counts)

    def remove(self, spec: Spec) -> None:
        """Forget a spec that no request uses any more."""
        self.touched_specs[spec] = None
        for tag_count in spec.counted_in:
            if tag_count.carriers:
                tag_count.carriers = minus(tag_count.carriers, spec)
                if not tag_count.carriers:
                    self._end_carrying(tag_count)
        for counts in spec.maximums:
            counts.users -= 1
        for tag_count in spec.reads:
            tag_count.users -= 1
            for bounds in tag_count.maximums, tag_count.soft_bounds:
                for key in [key for key, counts in bounds.items() if counts and not counts.users]:
                    del bounds[key]
        for tag_count in dict.fromkeys(spec.reads + spec.counted_in):
            # One that is cheap to keep outlives its rules, or it would be recounted whenever a
            # short-lived request named a popular tag.
            kept = tag_count.owner is not None or not tag_count.tenants[0]
            if not tag_count.users and not (kept and any(self.carriers_of(tag_count))):
                self._drop(tag_count)

    def _end_carrying(self, by_node: TagCount) -> None:
        if left := minus(self._carried.pop(by_node.tag), by_node):
            self._carried[by_node.tag] = left
        if _is_set_by_carriers(by_node.maximums):
            by_node.maximums = NO_ENTRIES
        if _is_set_by_carriers(by_node.soft_bounds):
            by_node.soft_bounds = NO_ENTRIES

    def drop_unread(self) -> None:
        """Those that no rule reads, but for the counts by node that every tag has."""
        for tag_count in [each for each in self.all.values() if not each.users]:
            if not _lists_carriers(tag_count):
                self._drop(tag_count)

    def count(self, member: Member, step: int) -> None:
        """Add a member to its domains, or with a step of -1 take it out."""
        spec, domains = member.request.spec, member.node.domains
        for tag_count in spec.counted_in:
            if member.origin:
                self._count_target(tag_count, member, step)
            else:
                tag_count.total += step
                self._step(tag_count, domains, step)
            if tag_count.nested:
                self._note_crossings(tag_count, tag_count.nested, member, step)
        for counts in spec.maximums:
            self._step(counts, domains, step)
        for tag_count in spec.depends_on:
            if (domain := domains.get(tag_count.scope)) is None:
                continue
            self.suspects.changes += tag_count.nested is not None
            if step > 0:
                tag_count.watchers.setdefault(domain, {})[member] = None
                if tag_count.nested:
                    self.suspects.seats[member] = None
            else:
                self.suspects.seats.pop(member, None)
                del tag_count.watchers[domain][member]
                if not tag_count.watchers[domain]:
                    del tag_count.watchers[domain]

    def members(self, tag_count: TagCount) -> Iterator[Member]:
        for spec in self.carriers_of(tag_count):
            for request in spec.requests:
                yield from request.members.values()

    def _count_target(self, tag_count: TagCount, target: Member, step: int) -> None:
        """A moving member counts in both domains, or once if they are the same."""
        old, new = target.allocation.node.domains, target.node.domains
        if old.get(tag_count.scope) != new.get(tag_count.scope):
            self._step(tag_count, new, step)
            self._step(tag_count.own_leaving(), old, step)

    def _note_crossings(self, tag_count: TagCount, nested: Nested, seat: Member, step: int) -> None:
        """Where counting a seat in or out may just have broken a bound."""
        self.suspects.changes += 1
        if nested.is_self_affinity and tag_count.total == 2 and step > 0:
            self.suspects.note_crossing(tag_count, *tag_count.at)
        # A migration target also takes its member out of those that stay in the old domain.
        for node in seat.node, seat.allocation.node:
            if (domain := node.domains.get(tag_count.scope)) is None:
                continue
            rose = step > 0 and tag_count.at.get(domain, 0) - 1 in nested.highs
            fell = (step < 0 or seat.incoming) and tag_count.staying(domain) + 1 in nested.lows
            if rose or fell:
                self.suspects.note_crossing(tag_count, domain)

    def _step(self, counts: DomainCounts, domains: dict[str, str], step: int) -> None:
        if (domain := domains.get(counts.scope)) is not None:
            at = counts.at
            if number := at.get(domain, 0) + step:
                at[domain] = number
            else:
                del at[domain]
            self.touched.append((counts, domain))
            if step < 0 and counts.lowest:
                for lowest in counts.lowest.values():
                    lowest.note_drop(domain, number)

    def _find(self, tag: str, scope: str, tenants: Tenants) -> TagCount:
        if (tag_count := self.all.get((tag, scope, tenants))) is None:
            scope = intern(scope)
            tag_count = TagCount(next(self._ids), tag, scope, tenants, self.suspects)
            self.all[tag, scope, tenants] = tag_count
            if not _lists_carriers(tag_count):
                owner = tag, tag_count.owner
                self._by_owner[owner] = (*self._by_owner.get(owner, ()), tag_count)
                if tag in self._carried:
                    self._count_afresh(tag_count)
        return tag_count

    def _count_afresh(self, tag_count: TagCount) -> None:
        for spec in self.carriers_of(tag_count):
            spec.counted_in += (tag_count,)
        for member in self.members(tag_count):
            tag_count.total += 1
            self._step(tag_count, member.node.domains, 1)
            if member.target:
                self._count_target(tag_count, member.target, 1)

    def _drop(self, tag_count: TagCount) -> None:
        del self.all[tag_count.tag, tag_count.scope, tag_count.tenants]
        self.suspects.crossed.pop(tag_count, None)
        owner = tag_count.tag, tag_count.owner
        siblings = self._by_owner.pop(owner, ())
        if siblings := tuple(each for each in siblings if each is not tag_count):
            self._by_owner[owner] = siblings
        for spec in self.carriers_of(tag_count):
            spec.counted_in = tuple(other for other in spec.counted_in if other is not tag_count)
            self.touched_specs[spec] = None
        for counts in tag_count, tag_count.leaving:
            self.touched += [(counts, domain) for domain in counts.at]
            counts.at.clear()

    def carriers_of_any(self, tags: Iterable[str]) -> Iterator[Spec]:
        """Of whatever tenant."""
        for tag in sorted(tags):
            for by_node in self._carried.get(tag, ()):
                yield from by_node.carriers

    def carriers_of(self, tag_count: TagCount) -> Iterator[Spec]:
        names, inverted = tag_count.tenants
        if inverted:
            for each in self._carried.get(tag_count.tag, ()):
                if each.owner not in names:
                    yield from each.carriers
        else:
            for tenant in names:
                if by_node := self.all.get((tag_count.tag, NODE, only(tenant))):
                    yield from by_node.carriers


def _lists_carriers(tag_count: TagCount) -> bool:
    """Whether it is the count that every tag has."""
    return tag_count.scope == NODE and tag_count.owner is not None


@lru_cache(maxsize=256)
def _set_by_carriers(most: int) -> Bounds:
    """Shared, and so never written to."""
    return {(most, ""): None}


def _is_set_by_carriers(bounds: Bounds) -> bool:
    return len(bounds) == 1 and None in bounds.values()
