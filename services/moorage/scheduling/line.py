"""Waiting requests that ask alike, and what they wait for."""

from __future__ import annotations

from enum import Enum, auto
from heapq import heappop, heappush, nsmallest

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request, Spec
from moorage.model.equipment import Amounts
from moorage.model.shares import is_past_a_quota
from moorage.model.tag_count import TagCount
from moorage.scheduling.pins import overdrafts

LineKey = tuple[Spec, int, int]


def key_of(request: Request) -> LineKey:
    """Its spec and its need. A gang with pinned or stopped members is like no other."""
    need = request.need()
    return (
        request.spec,
        need,
        request.order if need > 1 and (request.pins or request.stopped) else 0,
    )


class WakeOn(Enum):
    """What it takes for a line to be tried again."""

    ROOM = auto()
    """Room for one member on a node that has just gained some."""
    ROOM_OR_RULES = auto()
    RULES = auto()
    """A change in the tags that it minds, or in the nodes: no node would do even if empty."""
    QUOTA = auto()
    NOW = auto()
    """Something has changed, and its turn is coming."""


class Line:
    """The waiting requests that ask alike, oldest first. If the first cannot start, none can."""

    __slots__ = (
        "_ages",
        "gate",
        "key",
        "minds",
        "need",
        "owed",
        "place",
        "requests",
        "spec",
        "wake_on",
    )

    def __init__(self, key: LineKey, place: int) -> None:
        self.key = key
        self.spec, self.need, _ = key
        self.owed = 0
        """How many guarantees it would start within."""
        self.place = place
        self.wake_on = WakeOn.NOW
        self.gate: Amounts = ()
        """Its label rules, as a resource that only the nodes which pass them have."""
        self.minds: list[TagCount] = []
        self.requests: dict[int, Request] = {}
        self._ages: list[int] = []

    def add(self, request: Request) -> None:
        self.requests[request.order] = request
        heappush(self._ages, request.order)
        if len(self._ages) > 2 * len(self.requests) + 8:
            self._ages = sorted(self.requests)

    def first(self) -> Request:
        while self._ages[0] not in self.requests:
            heappop(self._ages)
        return self.requests[self._ages[0]]

    def is_within_quota(self, state: ClusterState) -> bool:
        first = self.first()
        if not first.pins and is_past_a_quota(state, self.spec.tenant, dict(self.spec.usage)):
            return False
        return not overdrafts(state, first)

    def oldest(self, most: int) -> list[Request]:
        return [self.requests[order] for order in nsmallest(most, self.requests)]
