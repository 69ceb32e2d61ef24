"""Finds a page of history. It says which segments it needs, and a store fetches them."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import orjson

from moorage.history.entries import Entry
from moorage.history.segments import Mark, Segment, digest, events_in
from moorage.model import audience
from moorage.model.principals import Principal

READ_TOGETHER = 16
PAGE_BYTES = 8 * 2**20
"""A page ends early once it holds this much."""


class Query(NamedTuple):
    id: str | None = None
    node: str | None = None
    after: int | None = None
    """The last `seq` of the page before."""
    limit: int = 100
    newest_first: bool = False
    reader: Principal | None = None
    """If it may not see everything."""

    def admits(self, entry: Entry) -> bool:
        return (self.id is None or self.id == entry.request()) and (
            self.node is None or self.node in entry.places()
        )


class Search:
    """Positions are `seq`s, negated if the newest come first."""

    def __init__(self, query: Query, segments: Iterable[Segment]) -> None:
        self._query, self._sign = query, -1 if query.newest_first else 1
        self._after = -float("inf") if query.after is None else self._sign * query.after
        digests = [digest(name) for name in (query.id, query.node) if name is not None]
        likely = (each for each in segments if all(one in each.names for one in digests))
        ahead = (each for each in likely if self._span(each)[1] > self._after)
        self._unread = deque(sorted(ahead, key=self._span))
        self._found: list[tuple[int, bytes]] = []
        """In order: the page, and the next one's first event if that is known."""
        self._count = 0
        """How many of them the page holds."""

    def wanted(self) -> list[Segment]:
        """Pass them to `take`, until there are none."""
        end = self._found[-1][0] if len(self._found) > self._count else float("inf")
        unread, wanted = self._unread, list[Segment]()
        while unread and len(wanted) < READ_TOGETHER and self._span(unread[0])[0] < end:
            wanted.append(unread.popleft())
        return wanted

    def take(self, segments: Sequence[Segment], blobs: Sequence[bytes | None]) -> None:
        found, admits, reader = self._found, self._query.admits, self._query.reader
        for segment, blob in zip(segments, blobs, strict=True):
            for entry, event in events_in(segment, blob):
                if (position := self._sign * entry.seq) > self._after and admits(entry):
                    shown = audience.visible(reader, [event]) if reader else [event]
                    found += [(position, each) for each in shown]
        found.sort()
        count = size = 0
        while count < min(len(found), self._query.limit) and size < PAGE_BYTES:
            size += len(found[count][1])
            count += 1
        self._count = count
        del found[count + 1 :]

    def page(self, mark: Mark, seq: int) -> bytes:
        """As JSON. `seq` is the last event that the mark stands for."""
        items, has_more = self._found[: self._count], len(self._found) > self._count
        return orjson.dumps(
            {
                "seq": seq,
                "items": [orjson.Fragment(event) for _, event in items],
                "next": str(abs(items[-1][0])) if has_more else None,
                "whole_after": mark.whole_after,
                "whole_since": mark.whole_since,
            }
        )

    def _span(self, segment: Segment) -> tuple[int, int]:
        return (segment.first, segment.last) if self._sign > 0 else (-segment.last, -segment.first)
