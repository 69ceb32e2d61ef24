"""Tells which event on the events topic answers which command. No I/O happens here."""

from __future__ import annotations

import asyncio
import os
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

import orjson

from moorage.client.transport import Json

UNCLAIMED = 20_000
"""How many rejections are kept in case they came before the broker's receipt."""

_Name = tuple[str, str | None, str | None]
"""A pool, a sender and a `ref`."""


def _read_json(value: bytes | None) -> object:
    try:
        return orjson.loads(value or b"")
    except orjson.JSONDecodeError:
        return None


class Submission:
    """Commands that were sent together."""

    def __init__(self, records: Iterable[bytes], sender: str | None) -> None:
        self.sender = sender
        self.waits = [Wait(record, self) for record in records]
        self.unanswered = len(self.waits)
        self.is_answered = asyncio.Event()
        if not self.waits:
            self.is_answered.set()

    @property
    def answers(self) -> list[Json]:
        return [wait.answer for wait in self.waits if wait.answer]


class Wait:
    """A command that awaits its answer. If it has no `ref`, one is added, and later removed."""

    __slots__ = ("answer", "is_lent", "origin", "pool", "record", "ref", "since", "submission")

    def __init__(self, record: bytes, submission: Submission) -> None:
        self.submission = submission
        self.answer: Json | None = None
        self.record, self.pool, self.ref, self.is_lent = record, "default", "", False
        self.origin: tuple[int, int] | None = None
        self.since = 0
        """How many events had been heard before it was sent."""
        if isinstance(command := _read_json(record), dict):
            pool, ref = command.get("pool"), command.get("ref")
            if isinstance(pool, str) and 0 < len(pool) <= 1000:
                self.pool = pool
            if isinstance(ref, str):
                self.ref = ref
            elif ref is None:
                self.ref, self.is_lent = os.urandom(12).hex(), True
                # Spliced in, so that the rest reaches the service exactly as it was written.
                start, comma = record.rstrip()[:-1], b"," if command else b""
                self.record = b'%b%b"ref":"%b"}' % (start, comma, self.ref.encode())

    @property
    def name(self) -> _Name:
        return self.pool, self.submission.sender, self.ref

    def may_be_refused_by(self, event: Json, number: int) -> bool:
        """Offsets are given out again once Kafka has lost records, or a topic is made again."""
        return number > self.since and event.get("ref", self.ref) == self.ref

    def settle(self, event: Json) -> None:
        if self.is_lent:
            event.pop("ref", None)
        self.answer = event
        self.submission.unanswered -= 1
        if not self.submission.unanswered:
            self.submission.is_answered.set()


class Answers:
    """Matches by sender and `ref`, or by offset if a command was too broken to have a `ref`."""

    def __init__(self, is_of_team: bool = False) -> None:
        """On a team's topic, every `ref` is that team's own."""
        self._is_of_team = is_of_team
        self._by_ref: dict[_Name, OrderedDict[Wait, None]] = {}
        self._held: dict[_Name, deque[Json]] = {}
        """Answers to commands that share a `ref`, until receipts tell which were rejected."""
        self._by_origin: dict[tuple[int, int], Wait] = {}
        self._unclaimed: OrderedDict[tuple[int, int], tuple[Json, int]] = OrderedDict()
        self._count = 0
        self._heard: dict[str, int] = {}

    @contextmanager
    def expecting(self, records: Iterable[bytes], sender: str | None) -> Iterator[Submission]:
        submission = Submission(records, sender)
        for wait in submission.waits:
            wait.since = self._count
            self._by_ref.setdefault(wait.name, OrderedDict())[wait] = None
        try:
            yield submission
        finally:
            for wait in submission.waits if submission.unanswered else ():
                self._abandon(wait)
            submission.waits = []  # or only the cycle collector would free them

    def note_sent(self, waits: Iterable[Wait], partition: int, first_offset: int) -> None:
        for offset, wait in enumerate(waits, first_offset):
            if wait.answer is None:
                wait.origin = partition, offset
                self._by_origin[wait.origin] = wait
                early = self._unclaimed.pop(wait.origin, None)
                if early and wait.may_be_refused_by(*early):
                    self._settle(wait, early[0])
                if self._held and wait.name in self._held:
                    self._hand_out(wait.name)

    def hear(self, event: Json) -> None:
        if (seq := event["seq"]) <= self._heard.get(event["pool"], -1):
            return
        if seq:  # answers about a pool that has had no event all have 0
            self._heard[event["pool"]] = seq
        self._count += 1
        sender = None if self._is_of_team else event.get("by")
        if event.get("reason") in ("invalid", "forbidden") and "offset" in event:
            origin = event["partition"], event["offset"]
            if (wait := self._by_origin.get(origin)) and wait.may_be_refused_by(event, self._count):
                self._settle(wait, event)
            else:
                self._unclaimed[origin] = event, self._count
                if len(self._unclaimed) > UNCLAIMED:
                    self._unclaimed.popitem(last=False)
        elif waits := self._by_ref.get(name := (event["pool"], sender, event.get("ref"))):
            if len(waits) == 1 and name not in self._held:
                self._settle(next(iter(waits)), event)
            else:
                self._held.setdefault(name, deque()).append(event)
                self._hand_out(name)

    def _hand_out(self, name: _Name) -> None:
        events, waits = self._held[name], self._by_ref.get(name)
        while events and waits and (first := next(iter(waits))).origin:
            self._settle(first, events.popleft())
        if not (events and waits):
            del self._held[name]

    def _abandon(self, wait: Wait) -> None:
        """An answer that was held for it must not go to the next."""
        if not (events := self._held.get(name := wait.name)):
            self._forget(wait)
            return
        for at, each in enumerate(islice(self._by_ref[name], len(events))):
            if each is wait:
                del events[at]
                break
        self._forget(wait)
        self._hand_out(name)

    def _settle(self, wait: Wait, event: Json) -> None:
        self._forget(wait)
        wait.settle(event)

    def _forget(self, wait: Wait) -> None:
        if wait.origin:
            self._by_origin.pop(wait.origin, None)
        if (waits := self._by_ref.get(name := wait.name)) and wait in waits:
            del waits[wait]
            if not waits:
                del self._by_ref[name]
