"""Starts together waiting requests that need each other's tags."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from moorage.model import checker, shares
from moorage.model.constraints import Bound
from moorage.model.entities import Member, Request
from moorage.model.tag_count import TagCount
from moorage.search.kernels.compiled import Mask
from moorage.search.queries import Waive
from moorage.search.selector import EVERYWHERE, NodeSelector

Providers = Callable[[TagCount], Iterator[Request]]
"""The waiting requests whose members carry a tag, in the order of the queue."""

ANCHORS_TRIED = 24
PROVIDERS_TRIED = 4
LOOSE = Waive.MINIMUMS


def start_with_partners(
    selector: NodeSelector, request: Request, providers: Providers
) -> list[Request]:
    """Start a request with the partners that it needs. Returns the requests that started."""
    needed = [
        leaf for rule in request.spec.minimums for leaf in rule.leaves() if isinstance(leaf, Bound)
    ]
    needed = [leaf for leaf in needed if leaf.low > leaf.own]
    partners = [
        next((p for p in providers(leaf.tag_count) if p is not request), None) for leaf in needed
    ]
    if not any(partners):
        return []
    state = selector.state
    mark, scopes = state.mark(), sorted({leaf.tag_count.scope for leaf in needed})
    roomy = _roomy(selector, {request, *filter(None, partners)}, scopes)
    for allowed in roomy, ~roomy:
        for _ in range(ANCHORS_TRIED if allowed is roomy else ANCHORS_TRIED // 4):
            if (anchor := selector.find(request.spec, LOOSE, allowed)) is None:
                break
            group = _Group(selector, providers)
            if group.add(request, LOOSE, selector.beside(anchor, "node")) and group.complete():
                return list(group.owed)
            state.rewind(mark)
            tried = allowed
            for scope in scopes:
                tried = selector.beside(anchor, scope, tried)
            allowed &= ~tried
    return []


class _Group:
    def __init__(self, selector: NodeSelector, providers: Providers) -> None:
        self._selector, self._providers = selector, providers
        self.owed: dict[Request, int] = {}
        """How many more of each must start, for its `min_count`."""
        self._members: list[Member] = []

    def add(self, request: Request, waived: int, allowed: Mask) -> bool:
        selector, spec = self._selector, request.spec
        if not request.waiting or not shares.quota_room(selector.state, request):
            return False
        node = selector.find(spec, waived, allowed)
        if node is None or checker.objection(spec, node):
            return False
        index = request.waiting[0]
        self.owed[request] = self.owed.get(request, request.need()) - 1
        selector.start(request, node)
        self._members.append(request.members[index])
        return True

    def complete(self) -> bool:
        """Bring a partner to each member that lacks one, then add those still owed, and so on."""
        done = 0
        while True:
            while done < len(self._members):
                if checker.unmet(self._members[done]) is None:
                    done += 1
                elif not self._bring_partner(self._members[done]):
                    return False
            if (
                short := next((each for each, owed in self.owed.items() if owed > 0), None)
            ) is None:
                return not any(map(checker.unmet, self._members))
            if not (self.add(short, 0, EVERYWHERE) or self.add(short, LOOSE, EVERYWHERE)):
                return False

    def _bring_partner(self, member: Member) -> bool:
        rule = checker.unmet(member)
        for leaf in rule.leaves() if rule else ():
            if isinstance(leaf, Bound) and leaf.shortfall(member.destination):
                near = self._selector.beside(member.node, leaf.tag_count.scope)
                joined = [each for each in self.owed if leaf.tag_count in each.spec.counted_in]
                offered = zip(self._providers(leaf.tag_count), range(PROVIDERS_TRIED), strict=False)
                for provider in [*joined, *(each for each, _ in offered)]:
                    if self.add(provider, 0, near) or self.add(provider, LOOSE, near):
                        return True
        return False


def _roomy(selector: NodeSelector, group: set[Request], scopes: list[str]) -> Mask:
    """The slots whose domains have the room, in total, for the fewest of each that can start."""
    needs: dict[str, int] = {}
    for request in group:
        for name, amount in request.spec.amounts:
            needs[name] = needs.get(name, 0) + amount * request.need()
    selector.columns.sync()
    everywhere = np.ones(len(selector.columns.nodes), np.bool_)
    roomy: Mask = np.logical_and.reduce(
        [selector.with_room(scope, needs, everywhere) for scope in scopes]
    )
    return roomy
