"""Lists the waiting requests by when their patience runs out, and then by their standing."""

from __future__ import annotations

from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from itertools import islice

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request
from moorage.model.reservations import Standing, standing


class Patience:
    """A listed request is patient, overdue or set aside. An entry is checked when it is taken."""

    def __init__(self, state: ClusterState, waiting: Iterable[Request]) -> None:
        self._state = state
        self._listed = set(waiting)
        self._patient = [(each.served, each.order, each.id) for each in self._listed]
        heapify(self._patient)
        self._overdue: list[tuple[Standing, int, str]] = []
        self._set_aside: dict[Request, None] = {}
        """Those for which nothing could be reserved when it was last tried."""
        self.has_news = False
        """Someone may be overdue who was not when this was last cleared."""

    def note_waiting(self, request: Request) -> None:
        if request not in self._listed and request.unplaced():
            self._listed.add(request)
            heappush(self._patient, (request.served, request.order, request.id))
            if len(self._patient) + len(self._overdue) > 2 * len(self._state.pending) + 64:
                self._sweep()

    def start_over(self, request: Request) -> None:
        self._listed.discard(request)
        self._set_aside.pop(request, None)
        self.note_waiting(request)

    def set_aside(self, request: Request) -> None:
        self._set_aside[request] = None

    def reconsider(self, request: Request) -> None:
        if request in self._set_aside:
            del self._set_aside[request]
            self._push_overdue(request)

    def reconsider_first(self, most: int | None = None) -> None:
        self.has_news = True
        for request in list(islice(self._set_aside, most)):
            self.reconsider(request)

    def due(self) -> float | None:
        return self._patient[0][0] + self._state.settings.patience if self._patient else None

    def first_overdue(self) -> Request | None:
        """It stays listed as the first until `take`."""
        now, patience = self._state.clock, self._state.settings.patience
        while self._patient and self._patient[0][0] + patience <= now:
            if request := self._waiting(*heappop(self._patient)[1:]):
                self._push_overdue(request)
        while self._overdue:
            request = self._waiting(*self._overdue[0][1:])
            if request and request.served + patience <= now:
                return request
            self.take()
            if request:
                self.start_over(request)
        return None

    def take(self) -> None:
        heappop(self._overdue)

    def _push_overdue(self, request: Request) -> None:
        if request.served + self._state.settings.patience > self._state.clock:
            self.start_over(request)
        else:
            heappush(self._overdue, (standing(self._state, request), request.order, request.id))
            self.has_news = True

    def _waiting(self, order: int, request_id: str) -> Request | None:
        """An entry's request, if it still waits. If not, it is no longer listed."""
        request = self._state.requests.get(request_id)
        if request is None or request.order != order:
            return None
        if not request.unplaced():
            self._listed.discard(request)
            return None
        return request

    def _sweep(self) -> None:
        self._listed = {each for each in self._listed if each.unplaced()}
        self._set_aside = {each: None for each in self._set_aside if each in self._listed}
        self._patient = sorted({e[1]: e for e in self._patient if self._waiting(*e[1:])}.values())
        self._overdue = sorted({e[1]: e for e in self._overdue if self._waiting(*e[1:])}.values())
