"""Tag counts by domain: the indexes from which every rule is answered."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from moorage.model.entities import Member, Spec
from moorage.model.nodes import NODE
from moorage.model.tag_count import Counts, Nested, Suspects, Tally, Tenants, only

FEW_RULES = 3
"""A spec with more counts its members once for all its upper bounds, rather than under each."""


class Tallies:
    """Makes tallies as specs need them, keeps them right, and drops them after."""

    def __init__(self) -> None:
        self.all: dict[tuple[str, str, Tenants], Tally] = {}
        self.touched: list[tuple[Counts, str]] = []
        """Each count that changed, until its reader takes it."""
        self.touched_specs: dict[Spec, None] = {}
        """Those that are gone, or of which the rules of others now ask something else."""
        self._carriers: dict[str, dict[str, dict[Spec, None]]] = {}
        self._by_owner: dict[tuple[str, str | None], dict[Tally, None]] = {}
        self._ids = count(1)
        self.suspects = Suspects[Member]()

    def add_carrier(self, spec: Spec) -> None:
        tenant = spec.tenant
        for tag in spec.tags:
            # Every tag is counted by node, rule or no rule: those counts are published.
            self._find(tag, NODE, only(tenant))
            self._carriers.setdefault(tag, {}).setdefault(tenant, {})[spec] = None
            spec.feeds += tuple(self._by_owner[tag, tenant])
            if wide := self._by_owner.get((tag, None)):
                spec.feeds += tuple(tally for tally in wide if tally.covers(tenant))

    def watch(self, tag: str, scope: str, tenants: Tenants) -> Tally:
        tally = self._find(tag, scope, tenants)
        tally.users += 1
        return tally

    def set_ceiling(self, spec: Spec, tally: Tally, most: int, soft: bool) -> None:
        bounds = tally.wished if soft else tally.ceilings
        private = len(spec.sources) > FEW_RULES
        key = most, spec.text if private else ""
        if (counts := bounds.get(key)) is None:
            alike = [own for own in spec.ceilings if own.scope == tally.scope] if private else []
            counts = bounds[key] = alike[0] if alike else Counts(next(self._ids), tally.scope)
            for feeder in self.feeders(tally):
                self.touched_specs[feeder] = None
        if counts not in spec.ceilings:
            counts.users += 1
            spec.ceilings += (counts,)

    def remove(self, spec: Spec) -> None:
        """Forget a spec that no request uses any more."""
        self.touched_specs[spec] = None
        for tag in spec.tags:
            tenants = self._carriers[tag]
            del tenants[spec.tenant][spec]
            if not tenants[spec.tenant]:
                del tenants[spec.tenant]
                if not tenants:
                    del self._carriers[tag]
        for counts in spec.ceilings:
            counts.users -= 1
        for tally in spec.watches:
            tally.users -= 1
            for bounds in tally.ceilings, tally.wished:
                for key in [key for key, counts in bounds.items() if not counts.users]:
                    del bounds[key]
        for tally in dict.fromkeys(spec.watches + spec.feeds):
            # A tally that is cheap to keep outlives its rules, or it would be recounted whenever
            # a short-lived request named a popular tag.
            kept = tally.owner is not None or not tally.tenants[0]
            if not tally.users and not (kept and any(self.feeders(tally))):
                self._drop(tally)

    def count(self, member: Member, step: int) -> None:
        """Add a member to its domains, or with a step of -1 take it out."""
        spec, domains = member.request.spec, member.node.domains
        for tally in spec.feeds:
            if member.incoming:
                self._count_twin(tally, member, step)
            else:
                tally.total += step
                self._step(tally, domains, step)
            if tally.nested:
                self._note_crossings(tally, tally.nested, member, step)
        for counts in spec.ceilings:
            self._step(counts, domains, step)
        for tally in spec.watchful:
            if (domain := domains.get(tally.scope)) is None:
                continue
            self.suspects.changes += tally.nested is not None
            if step > 0:
                tally.watchers.setdefault(domain, {})[member] = None
                if tally.nested:
                    self.suspects.seats[member] = None
            else:
                self.suspects.seats.pop(member, None)
                del tally.watchers[domain][member]
                if not tally.watchers[domain]:
                    del tally.watchers[domain]

    def every_count(self) -> Iterator[Counts]:
        for tally in self.all.values():
            yield from (tally, tally.leaving, *tally.ceilings.values(), *tally.wished.values())

    def members(self, tally: Tally) -> Iterator[Member]:
        for spec in self.feeders(tally):
            for request in spec.requests.values():
                yield from request.members.values()

    def _count_twin(self, tally: Tally, twin: Member, step: int) -> None:
        """A moving member counts in both domains, or once if they are the same."""
        old, new = twin.itself.node.domains, twin.node.domains
        if old.get(tally.scope) != new.get(tally.scope):
            self._step(tally, new, step)
            self._step(tally.leaving, old, step)

    def _note_crossings(self, tally: Tally, nested: Nested, seat: Member, step: int) -> None:
        """Where counting a seat in or out may just have broken a bound."""
        self.suspects.changes += 1
        if nested.founding and tally.total == 2 and step > 0:
            self.suspects.note_crossing(tally, *tally.at)
        # A twin also takes its member out of those that stay in the old domain.
        for node in seat.node, seat.itself.node:
            if (domain := node.domains.get(tally.scope)) is None:
                continue
            rose = step > 0 and tally.at.get(domain, 0) - 1 in nested.highs
            fell = (step < 0 or seat.incoming) and tally.staying(domain) + 1 in nested.lows
            if rose or fell:
                self.suspects.note_crossing(tally, domain)

    def _step(self, counts: Counts, domains: dict[str, str], step: int) -> None:
        if (domain := domains.get(counts.scope)) is not None:
            if number := counts.at.get(domain, 0) + step:
                counts.at[domain] = number
            else:
                del counts.at[domain]
            self.touched.append((counts, domain))
            if counts.lowest and step < 0:
                for lowest in counts.lowest.values():
                    lowest.note_drop(domain, number)

    def _find(self, tag: str, scope: str, tenants: Tenants) -> Tally:
        if (tally := self.all.get((tag, scope, tenants))) is None:
            tally = Tally(next(self._ids), tag, scope, tenants, self.suspects)
            self.all[tag, scope, tenants] = tally
            self._by_owner.setdefault((tag, tally.owner), {})[tally] = None
            if tag in self._carriers:
                self._count_afresh(tally)
        return tally

    def _count_afresh(self, tally: Tally) -> None:
        for spec in self.feeders(tally):
            spec.feeds += (tally,)
        for member in self.members(tally):
            tally.total += 1
            self._step(tally, member.node.domains, 1)
            if member.twin:
                self._count_twin(tally, member.twin, 1)

    def _drop(self, tally: Tally) -> None:
        del self.all[tally.tag, tally.scope, tally.tenants]
        self.suspects.crossed.pop(tally, None)
        siblings = self._by_owner[tally.tag, tally.owner]
        del siblings[tally]
        if not siblings:
            del self._by_owner[tally.tag, tally.owner]
        for spec in self.feeders(tally):
            spec.feeds = tuple(other for other in spec.feeds if other is not tally)
            self.touched_specs[spec] = None
        for counts in tally, tally.leaving:
            self.touched += [(counts, domain) for domain in counts.at]
            counts.at.clear()

    def feeders(self, tally: Tally) -> Iterator[Spec]:
        if carriers := self._carriers.get(tally.tag):
            names, inverted = tally.tenants
            for tenant in filter(tally.covers, carriers) if inverted else names:
                yield from carriers.get(tenant, ())
