"""Wires the services together by function calls, and takes each command to its end."""

from __future__ import annotations

from moorage.model.books import Books
from moorage.model.wire import Command, Refusal
from moorage.placement.placer import Placer
from moorage.request.intake import read_command
from moorage.validation.validator import Validator


class Pool:
    def __init__(self, name: str) -> None:
        self.placer = Placer(Books(name))
        self.validator = Validator(Books(name))

    def handle(self, command: Command) -> list[bytes]:
        at = command[7] or 0.0
        refusals: list[Refusal] = []
        while True:
            events = self.validator.replay(self.placer.decide(command, at, refusals))
            self.validator.books.forget_changes()
            if not isinstance(events, Refusal):
                return events
            self.placer.take_back()
            refusals.append(events)


class Engine:
    def __init__(self) -> None:
        self.pools: dict[str, Pool] = {}

    def handle(self, command: Command) -> list[bytes]:
        """The events of a command and of all that it sets off, as JSON."""
        if (pool := self.pools.get(command[1])) is None:
            pool = self.pools[command[1]] = Pool(command[1])
        return pool.handle(command)

    def read(self, record: bytes, line: int) -> list[bytes]:
        return self.handle(read_command(record, (line,)))
