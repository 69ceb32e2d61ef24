"""Tells which event on the events topic answers which command. No I/O happens here."""

import asyncio
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import orjson

from moorage.client.transport import Json

UNCLAIMED = 20_000
"""How many rejections are kept in case they came before the broker's receipt."""


def _read_json(value: bytes | None) -> object:
    try:
        return orjson.loads(value or b"")
    except orjson.JSONDecodeError:
        return None


class Wait:
    """A command that awaits its answer. If it has no `ref`, one is added, and later removed."""

    def __init__(self, record: bytes, sender: str | None = None) -> None:
        self.sender = sender
        self.answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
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

    def may_be_refused_by(self, event: Json, number: int) -> bool:
        """Offsets are given out again once Kafka has lost records, or a topic is made again."""
        return number > self.since and event.get("ref", self.ref) == self.ref

    def settle(self, event: Json) -> None:
        if self.is_lent:
            event.pop("ref", None)
        if not self.answer.done():
            self.answer.set_result(event)


class Answers:
    """Matches by sender and `ref`, or by offset if a command was too broken to have a `ref`."""

    def __init__(self, is_of_team: bool = False) -> None:
        """On a team's topic, every `ref` is that team's own."""
        self._is_of_team = is_of_team
        self._by_ref: dict[tuple[str, str | None, str | None], dict[Wait, None]] = {}
        self._by_origin: dict[tuple[int, int], Wait] = {}
        self._unclaimed: OrderedDict[tuple[int, int], tuple[Json, int]] = OrderedDict()
        self._count = 0
        self._heard: dict[str, int] = {}

    @contextmanager
    def expecting(self, sender: str | None = None) -> Iterator[Callable[[bytes], Wait]]:
        waits: list[Wait] = []

        def expect(record: bytes) -> Wait:
            waits.append(wait := Wait(record, sender))
            wait.since = self._count
            self._by_ref.setdefault((wait.pool, sender, wait.ref), {})[wait] = None
            return wait

        try:
            yield expect
        finally:
            for wait in waits:
                self._forget(wait)

    def note_sent(self, wait: Wait, partition: int, offset: int) -> None:
        wait.origin = partition, offset
        self._by_origin[wait.origin] = wait
        if (early := self._unclaimed.pop(wait.origin, None)) and wait.may_be_refused_by(*early):
            self._settle(wait, early[0])

    def hear(self, event: Json) -> None:
        if event["seq"] <= self._heard.get(event["pool"], 0):
            return
        self._heard[event["pool"]] = event["seq"]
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
        elif waits := self._by_ref.get((event["pool"], sender, event.get("ref"))):
            self._settle(next(iter(waits)), event)

    def _settle(self, wait: Wait, event: Json) -> None:
        self._forget(wait)
        wait.settle(event)

    def _forget(self, wait: Wait) -> None:
        if wait.origin:
            self._by_origin.pop(wait.origin, None)
        name = wait.pool, wait.sender, wait.ref
        if (waits := self._by_ref.get(name)) and wait in waits:
            del waits[wait]
            if not waits:
                del self._by_ref[name]
