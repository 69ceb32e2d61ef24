"""Idempotency keys: which commands have been seen, for a day or a million keys."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b

import orjson

from moorage.model.changes import Change, Put
from moorage.model.cluster_state import ClusterState
from moorage.model.tables import OnceKey
from moorage.model.wire import Command
from moorage.placement.rejection import Rejection

REMEMBERED_SECONDS = 86_400
REMEMBERED_KEYS = 1_000_000
_SWEEP = 4
"""Old keys dropped for each new one, so that no one command pays for a day of them."""


def digest(command: Command) -> str:
    content = command.kind, command.id, command.body, command.meta
    return blake2b(orjson.dumps(content), digest_size=12).hexdigest()


class OnceKeys:
    def __init__(self, state: ClusterState) -> None:
        self._state, self._table = state, state.tables.once

    def is_repeat(self, key: str, content: str) -> bool:
        """Raises Rejection if the key was used for another command."""
        row = self._table.get(key)
        if row is None or self._has_expired(row):
            return False
        if row.digest != content:
            raise Rejection("conflict", f"the key {key!r} was used for another command")
        return True

    def remember(self, key: str, content: str) -> None:
        state, table, ages = self._state, self._table, self._ages
        number = ages[-1][0] + 1 if ages else 1
        state.put(table, key, OnceKey(number, state.clock, content))
        ages.append((number, key))
        for _ in range(_SWEEP):
            number, oldest = ages[0]
            row = table.get(oldest)
            if row and row.number == number:
                if len(table) <= REMEMBERED_KEYS and not self._has_expired(row):
                    break
                state.put(table, oldest, None)
            ages.popleft()

    def take_back(self, undone: Sequence[Change]) -> None:
        """Follow the state, once it has undone these changes."""
        for change in reversed(undone):
            if not isinstance(change, Put) or change.table != self._table.name:
                continue
            if change.row and self._ages and self._ages[-1] == (change.row.number, change.key):
                self._ages.pop()
            # What the sweep dropped is back. So is an expired key that was written over.
            if row := self._table.get(change.key):
                self._ages.appendleft((row.number, change.key))

    @cached_property
    def _ages(self) -> deque[tuple[int, str]]:
        return deque(sorted((row.number, key) for key, row in self._table.items()))

    def _has_expired(self, row: OnceKey) -> bool:
        return self._state.clock - row.since > REMEMBERED_SECONDS
