"""Starts together waiting requests that need each other's tags."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from moorage.model import checker, shares
from moorage.model.constraints import Bound
from moorage.model.entities import Member, Request
from moorage.model.tag_count import Tally
from moorage.search.kernels.compiled import Mask
from moorage.search.queries import Waive
from moorage.search.selector import EVERYWHERE, Finder

Providers = Callable[[Tally], Iterator[Request]]
"""The waiting requests whose members would count towards a tally, the most deserving first."""

ANCHORS_TRIED = 24
PROVIDERS_TRIED = 4
LOOSE = Waive.FLOORS


def start_party(finder: Finder, request: Request, providers: Providers) -> list[Request]:
    """Start a request with those that it needs. Returns all of which something started."""
    needed = [
        leaf for rule in request.spec.floors for leaf in rule.leaves() if isinstance(leaf, Bound)
    ]
    needed = [leaf for leaf in needed if leaf.low > leaf.own]
    partners = [
        next((p for p in providers(leaf.tally) if p is not request), None) for leaf in needed
    ]
    if not any(partners):
        return []
    books = finder.books
    mark, scopes = books.mark(), sorted({leaf.tally.scope for leaf in needed})
    roomy = _roomy(finder, {request, *filter(None, partners)}, scopes)
    for allowed in roomy, ~roomy:
        for _ in range(ANCHORS_TRIED if allowed is roomy else ANCHORS_TRIED // 4):
            if (anchor := finder.find(request.spec, LOOSE, allowed)) is None:
                break
            party = _Party(finder, providers)
            if party.add(request, LOOSE, finder.beside(anchor, "node")) and party.complete():
                return list(party.owed)
            books.rewind(mark)
            tried = allowed
            for scope in scopes:
                tried = finder.beside(anchor, scope, tried)
            allowed &= ~tried
    return []


class _Party:
    def __init__(self, finder: Finder, providers: Providers) -> None:
        self._finder, self._providers = finder, providers
        self.owed: dict[Request, int] = {}
        """How many more of each must start, for its `min_count`."""
        self._members: list[Member] = []

    def add(self, request: Request, waived: int, allowed: Mask) -> bool:
        finder, spec = self._finder, request.spec
        if not request.waiting or not shares.quota_room(finder.books, request):
            return False
        node = finder.find(spec, waived, allowed)
        if node is None or checker.objection(spec, node):
            return False
        index = request.waiting[0]
        self.owed[request] = self.owed.get(request, request.need()) - 1
        finder.start(request, node)
        self._members.append(request.members[index])
        return True

    def complete(self) -> bool:
        """Bring company to each member that lacks it, then add those still owed, and so on."""
        done = 0
        while True:
            while done < len(self._members):
                if checker.unmet(self._members[done]) is None:
                    done += 1
                elif not self._bring_company(self._members[done]):
                    return False
            if (
                short := next((each for each, owed in self.owed.items() if owed > 0), None)
            ) is None:
                return not any(map(checker.unmet, self._members))
            if not (self.add(short, 0, EVERYWHERE) or self.add(short, LOOSE, EVERYWHERE)):
                return False

    def _bring_company(self, member: Member) -> bool:
        rule = checker.unmet(member)
        for leaf in rule.leaves() if rule else ():
            if isinstance(leaf, Bound) and leaf.shortfall(member.destination):
                near = self._finder.beside(member.node, leaf.tally.scope)
                joined = [each for each in self.owed if leaf.tally in each.spec.feeds]
                offered = zip(self._providers(leaf.tally), range(PROVIDERS_TRIED), strict=False)
                for provider in [*joined, *(each for each, _ in offered)]:
                    if self.add(provider, 0, near) or self.add(provider, LOOSE, near):
                        return True
        return False


def _roomy(finder: Finder, party: set[Request], scopes: list[str]) -> Mask:
    """The slots whose domains have the room, in total, for the fewest of each that can start."""
    needs: dict[str, int] = {}
    for request in party:
        for name, amount in request.spec.amounts:
            needs[name] = needs.get(name, 0) + amount * request.need()
    finder.columns.sync()
    everywhere = np.ones(len(finder.columns.nodes), np.bool_)
    roomy: Mask = np.logical_and.reduce(
        [finder.with_room(scope, needs, everywhere) for scope in scopes]
    )
    return roomy
