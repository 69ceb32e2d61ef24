"""A fix in the making: commands that have been sent to a rehearsal, and their description."""

from __future__ import annotations

from typing import NamedTuple

import orjson

from moorage.model.entities import Request
from moorage.model.wire import Json
from moorage.prediction.rehearsal import Rehearsal
from moorage.request.intake import read_command
from moorage_schemas.quantities import BYTE_RESOURCES, published


class Fix(NamedTuple):
    detail: str
    commands: list[Json]


class Draft:
    def __init__(self, rehearsal: Rehearsal, request: Request) -> None:
        self.rehearsal, self.request = rehearsal, request
        self.state, self.selector = rehearsal.state, rehearsal.selector
        self._commands: list[Json] = []
        self._phrases: list[str] = []

    @property
    def has_started(self) -> bool:
        return not self.request.unplaced()

    @property
    def fix(self) -> Fix:
        *first, last = self._phrases
        sentence = f"{', '.join(first)}, and {last}" if first else last
        return Fix(f"{sentence[0].upper()}{sentence[1:]}.", self._commands)

    @property
    def is_empty(self) -> bool:
        return not self._commands

    def send(self, kind: str, /, **fields: object) -> None:
        """Send a command as a user would write it. Raises Rejection."""
        command = {"type": kind, "pool": self.state.pool, **fields}
        self.rehearsal.send(read_command(orjson.dumps(command), ()))
        self._commands.append(command)

    def say(self, phrase: str) -> None:
        self._phrases.append(phrase)


def quantities(amounts: dict[str, int]) -> dict[str, int | float]:
    """As a command takes them."""
    return {name: published(name, amount) for name, amount in amounts.items()}


def rounded(name: str, amount: int, up: bool) -> int:
    """A near amount that `readable` shows as it is, so that a person can type it."""
    if name not in BYTE_RESOURCES:
        return amount
    unit = 1 << (max(amount.bit_length() - 1, 0) // 10 * 10)
    hundredths = -(-amount * 100 // unit) if up else amount * 100 // unit
    return -(-hundredths * unit // 100)
