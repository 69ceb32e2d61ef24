"""A fix in the making: commands that have been sent to a rehearsal, and their description."""

from __future__ import annotations

from typing import NamedTuple

import orjson

from moorage.model.entities import Request
from moorage.model.plain_json import Json
from moorage.prediction.rehearsal import Rehearsal
from moorage.request.intake import read_command
from moorage.scheduling.obstacles import some_of
from moorage_schemas.quantities import BYTE_RESOURCES, published

ROUNDS = 4


class Fix(NamedTuple):
    detail: str
    commands: list[Json]


class Step(NamedTuple):
    """Commands that belong together. Steps that differ only in `name` are worded as one."""

    commands: list[Json]
    before: str
    name: str = ""
    after: str = ""


class Draft:
    def __init__(self, rehearsal: Rehearsal, request: Request, search_work: int = 0) -> None:
        """With `search_work`, the pool's searches and moves go on between the commands."""
        self.rehearsal, self.request, self._search_work = rehearsal, request, search_work
        self.state, self.selector = rehearsal.state, rehearsal.selector
        self.steps: list[Step] = []
        self.rounds = ROUNDS
        """How often to add more, when requests that are ahead in the queue take what was added."""
        self._unsaid: list[Json] = []

    @property
    def has_started(self) -> bool:
        return not self.request.unplaced()

    def send(self, kind: str, /, **fields: object) -> None:
        """Send a command as a user would write it. Raises Rejection."""
        self.repeat({"type": kind, "pool": self.state.pool, **fields})

    def repeat(self, command: Json) -> None:
        if self._search_work and (self.steps or self._unsaid):
            self.rehearsal.play_out(lambda: False, self._search_work)
        self.rehearsal.send(read_command(orjson.dumps(command), ()))
        self._unsaid.append(command)

    def say(self, before: str, name: str = "", after: str = "") -> None:
        """Describe the commands that have been sent since the last call."""
        self.steps.append(Step(self._unsaid, before, name, after))
        self._unsaid = []


def worded(steps: list[Step]) -> Fix:
    names: dict[tuple[str, str], list[str]] = {}
    for step in steps:
        names.setdefault((step.before, step.after), []).append(step.name)
    *first, last = (f"{before}{some_of(own)}{after}" for (before, after), own in names.items())
    sentence = f"{', '.join(first)}, and {last}" if first else last
    commands = [command for step in steps for command in step.commands]
    return Fix(f"{sentence[0].upper()}{sentence[1:]}.", commands)


def waiting_partners(draft: Draft) -> list[Request]:
    """The waiting requests that carry a tag which this one needs beside it."""
    carriers = (draft.state.tag_counts.carriers_of(each) for each in draft.request.spec.depends_on)
    specs = dict.fromkeys(spec for some in carriers for spec in some)
    requests = (request for spec in specs for request in spec.requests)
    return [each for each in requests if each.waiting and each is not draft.request]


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
