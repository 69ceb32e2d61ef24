"""Idempotency keys: which commands have been seen, for a day or a million keys."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b

import orjson

from moorage.model.changes import Change, Put
from moorage.model.cluster_state import ClusterState
from moorage.model.principals import own_key, sender_of
from moorage.model.tables import OnceKey
from moorage.model.wire import Command
from moorage.placement.rejection import Rejection

REMEMBERED_SECONDS = 86_400
REMEMBERED_KEYS = 1_000_000
KEYS_OF_A_SENDER = 100_000
"""So that one token cannot push out the keys of the others."""
_SWEEP = 4
"""Old keys dropped for each new one, so that no one command pays for a day of them."""


def digest(command: Command) -> str:
    content = command.kind, command.id, command.body, command.meta
    return blake2b(orjson.dumps(content), digest_size=12).hexdigest()


class OnceKeys:
    def __init__(self, state: ClusterState) -> None:
        self._state, self._table = state, state.tables.once

    def is_repeat(self, command: Command, content: str) -> bool:
        """Raises Rejection if its sender has used its key for another command."""
        key = command.once or ""
        row = self._table.get(own_key(command.by, key))
        if row is None or self._has_expired(row):
            return False
        if row.digest != content:
            raise Rejection("conflict", f"the key {key!r} was used for another command")
        return True

    def remember(self, command: Command, content: str) -> None:
        state, table, ages = self._state, self._table, self._ages
        key = own_key(command.by, command.once or "")
        own = self._ages_by_sender[sender] if (sender := sender_of(key)) else None
        number = ages[-1][0] + 1 if ages else 1
        state.put(table, key, OnceKey(number, state.clock, content))
        ages.append((number, key))
        if sender and own is not None:
            own.append((number, key))
            self._limit(sender, own)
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
                if sender := sender_of(change.key):
                    self._ages_by_sender[sender].appendleft((row.number, change.key))

    def _limit(self, sender: str, own: deque[tuple[int, str]]) -> None:
        while own:
            number, oldest = own[0]
            if (row := self._table.get(oldest)) and row.number == number:
                if self._state.keys_of[sender] <= KEYS_OF_A_SENDER:
                    break
                self._state.put(self._table, oldest, None)
            own.popleft()
        if len(self._ages) > 2 * len(self._table) + KEYS_OF_A_SENDER:  # mostly of dropped keys
            del self._ages

    @cached_property
    def _ages_by_sender(self) -> defaultdict[str, deque[tuple[int, str]]]:
        found: defaultdict[str, deque[tuple[int, str]]] = defaultdict(deque)
        for number, key in self._ages:
            if sender := sender_of(key):
                found[sender].append((number, key))
        return found

    @cached_property
    def _ages(self) -> deque[tuple[int, str]]:
        return deque(sorted((row.number, key) for key, row in self._table.items()))

    def _has_expired(self, row: OnceKey) -> bool:
        return self._state.clock - row.since > REMEMBERED_SECONDS
