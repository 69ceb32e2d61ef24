"""Idempotency keys: which commands have been seen, for a day or a million keys."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from hashlib import blake2b

import orjson

from moorage.model.books import Books
from moorage.model.wire import Change

REMEMBERED_SECONDS = 86_400
REMEMBERED_KEYS = 1_000_000
_SWEEP = 4
"""Old keys dropped for each new one, so that no one command pays for a day of them."""


def digest(*content: str | None) -> str:
    return blake2b(orjson.dumps(content), digest_size=12).hexdigest()


class OnceKeys:
    """Each record is `[number, time, digest]`."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._records = books.records["once"]
        self._ages = deque(sorted((record[0], key) for key, record in self._records.items()))
        self._latest = self._ages[-1][0] if self._ages else 0

    def recall(self, key: str) -> str | None:
        record = self._records.get(key)
        return record[2] if record and not self._expired(record[1]) else None

    def remember(self, key: str, content: str) -> None:
        books, ages = self._books, self._ages
        number = self._latest = self._latest + 1
        books.apply(("put", "once", key, [number, books.clock, content]))
        ages.append((number, key))
        for _ in range(_SWEEP):
            number, oldest = ages[0]
            record = self._records.get(oldest)
            if record and record[0] == number:
                if len(self._records) <= REMEMBERED_KEYS and not self._expired(record[1]):
                    break
                books.apply(("put", "once", oldest, None))
            ages.popleft()

    def take_back(self, undone: Sequence[Change]) -> None:
        """Follow the books, once they have undone these changes."""
        for change in reversed(undone):
            if change[:2] != ("put", "once"):
                continue
            _, _, key, written = change
            if written and self._ages and self._ages[-1] == (written[0], key):
                self._ages.pop()
                self._latest -= 1
            # What the sweep dropped is back. So is an expired key that was written over.
            if record := self._records.get(key):
                self._ages.appendleft((record[0], key))

    def _expired(self, since: float) -> bool:
        return self._books.clock - since > REMEMBERED_SECONDS
