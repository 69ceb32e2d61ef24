"""Tries evictions out on the state, and says what harm they would do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

from moorage.model import evictions
from moorage.model.entities import Member, Node, Request, Spec
from moorage.model.nodes import NODE
from moorage.scheduling.pins import overdrafts, start_fewest
from moorage.scheduling.stopping import stop_members
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector


class Harm(NamedTuple):
    """What some evictions cost. The less is better, field by field. One more victim adds to it."""

    priority: int
    gangs: int
    """Those taken below their `min_count`."""
    members: int
    pinned: int
    homeless: int
    """Those for which no other node has room now."""
    stopped: int
    """The requests of which nothing would be left running."""
    priorities: int


class Evictions(Sandbox):
    """A sandbox in which those who may be made to leave are the ones that may be evicted."""

    def __init__(self, selector: NodeSelector, request: Request, minds_quota: bool = True) -> None:
        super().__init__(selector)
        state, spec = self.state, request.spec
        self.request, self.minds_quota = request, minds_quota
        self.targets[:] = False
        """Nobody is moved."""
        self.specs = dict.fromkeys(evictions.evictable_for(state, request))
        # What is not among a node's own amounts is always contested, as is a quota that is full.
        self._contested = {name for name, _ in spec.usage} - {name for name, _ in spec.amounts}
        self._contested |= {each.resource for each in overdrafts(state, request) if minds_quota}
        self._lacking: dict[Node, set[str]] = {}
        self._has_home: dict[tuple[Spec, Node], bool] = {}
        self.limit(max((each.priority for each in self.specs), default=0), None)

    def limit(self, priority: int, breakable: Container[Request] | None) -> None:
        """Offer none of a higher priority, and of other gangs only what they can spare."""
        self.priority, self._breakable = priority, breakable
        self._offered: dict[Node, set[Member]] = {}

    def is_eligible(self, member: Member) -> bool:
        spec = member.request.spec
        return spec.priority <= self.priority and spec in self.specs and self.settled(member)

    def is_offered(self, member: Member) -> bool:
        """Whether it could go if no other did, within the limit."""
        return self.is_eligible(member) and not self._is_spared(member.request, 1)

    def movable(self, member: Member) -> bool:
        if (offered := self._offered.get(node := member.node)) is None:
            offered = self._offered[node] = set(self.spare(node.members))
        return member in offered

    def spare(self, members: Iterable[Member]) -> list[Member]:
        """As many of these as may all go, within the limit and their tenants' guarantees."""
        found, taken = list[Member](), Counter[Request]()
        for member in sorted(filter(self.is_eligible, members), key=preference):
            request = member.request
            if self._is_spared(request, taken[request] + 1):
                continue
            if not (self.state.tenants.guarantees and self.wrongs([*found, member])):
                found.append(member)
                taken[request] += 1
        return found

    def wrongs(self, members: list[Member]) -> bool:
        if not self.state.tenants.guarantees:
            return False
        self.work += 1
        specs = [each.request.spec for each in with_the_rest(members)]
        scarce = self._contested.union(*(self._lacks(each.node) for each in members))
        return bool(evictions.wronged(self.state, self.request.spec, specs, scarce=scarce))

    def effort(self, member: Member) -> float:
        """The same for all, but for traces that spare the pinned and the higher priorities."""
        spec = member.request.spec
        return 1 + 1e-3 * (not spec.terms.starts_anywhere) + spec.priority * 1e-13

    def harm(self, members: list[Member]) -> Harm:
        gone = with_the_rest(members)
        counts = Counter(each.request for each in gone).items()
        pinned = sum(not each.request.spec.terms.starts_anywhere for each in gone)
        return Harm(
            max(request.spec.priority for request, _ in counts),
            sum(breaks(request, count) for request, count in counts),
            len(gone),
            pinned,
            sum(not self._could_restart(each) for each in gone),
            sum(count == len(request.members) for request, count in counts),
            sum(request.spec.priority * count for request, count in counts),
        )

    def evict(self, members: list[Member]) -> list[Member]:
        """Returns all that have gone with them."""
        gone = with_the_rest(members)
        self.work += len(gone)
        stop_members(self.state, members, "evicted")
        self._offered = {}
        return gone

    def lets_in(self, members: list[Member]) -> bool:
        if self.wrongs(members):
            return False
        mark, request = self.mark(), self.request
        state, gone = self.state, [each.request.spec for each in self.evict(members)]
        self.work += 3 * request.need()
        may_start = evictions.justifies(state, evictions.claim_of(state, request), gone)
        is_over_quota = self.minds_quota and overdrafts(state, request)
        started = may_start and not is_over_quota and start_fewest(self.selector, request) > 0
        self.rewind(mark)
        self._offered = {}
        return started

    def _lacks(self, node: Node) -> set[str]:
        """The resources that keep one more member off a node, before anyone has left it."""
        if node not in self._lacking:
            copies = {
                n: max(node.free.get(n, 0), 0) // each
                for n, each in self.request.spec.charge(node)
                if each
            }
            fewest = min([self.request.need() - 1, *copies.values()])
            self._lacking[node] = {name for name in copies if copies[name] == fewest}
        return self._lacking[node]

    def _is_spared(self, request: Request, lost: int) -> bool:
        is_kept = self._breakable is not None and request not in self._breakable
        return is_kept and breaks(request, lost)

    def _could_restart(self, member: Member) -> bool:
        spec, selector = member.request.spec, self.selector
        if (key := (spec, member.node)) not in self._has_home:
            self.work += 1
            self._has_home[key] = spec.terms.starts_anywhere and bool(
                selector.find(spec) and selector.find(spec, 0, ~selector.beside(member.node, NODE))
            )
        return self._has_home[key]


def with_the_rest(members: list[Member]) -> list[Member]:
    return members + evictions.taken_along(members)


def breaks(request: Request, lost: int) -> bool:
    """Whether losing so many members takes a gang below its `min_count`."""
    spec, running = request.spec, len(request.members)
    return spec.count > 1 and running - lost < spec.min_count <= running


def preference(member: Member) -> tuple[int, bool, float, int]:
    """The lowest priority first, then those that can move, the largest, and the youngest."""
    spec = member.request.spec
    share = member.node.share(member.charge)
    return spec.priority, not spec.terms.starts_anywhere, -share, -member.generation
