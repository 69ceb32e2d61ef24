"""What the services say to each other. Each record is a JSON array on the wire."""

from collections.abc import Container
from typing import NamedTuple

import msgspec
import orjson
from msgspec import Struct

from moorage.model.changes import Change, Put
from moorage.model.plan_requests import PlanAnswer
from moorage.model.principals import Principal

Origin = tuple[int, ...]
"""Where a command came from: `(line,)` in a file, or `(partition, offset)` on Kafka."""


DECISION_VERSION = 2
"""Under 1, `min_count` bound only a first start, and a member could be larger than its host."""


class Command(Struct, array_like=True, gc=False):
    """A command that intake has checked. `commands.read_body` gives its typed body."""

    kind: str
    """Its `type`. A record that intake refused has the kind `invalid`."""
    pool: str
    id: str = ""
    body: str = "{}"
    """Every field not named here, as canonical JSON: keys sorted, quantities as integers. Equal
    content gives equal text, so the text serves as a cache key."""
    meta: str | None = None
    """Canonical JSON too."""
    ref: str | None = None
    once: str | None = None
    at: float | None = None
    origin: Origin = ()
    by: Principal | None = None
    """None for a file, or a producer that may write the requests topic: those may do anything."""


class Decision(Struct, array_like=True, gc=False):
    """All that one command or timer sets off. It commits whole."""

    pool: str
    ref: str | None
    clock: float
    changes: list[Change]
    version: int = 1
    """Of the rules by which it was made. Validation replays it by the same."""
    by: Principal | None = None

    def writes_to(self, tables: Container[str]) -> bool:
        """Whether it writes a row of one of these, other than by deleting it."""
        for change in self.changes:
            if type(change) is Put and change.table in tables and change.row is not None:
                return True
        return False


class Refusal(NamedTuple):
    """Why validation would not commit a decision, and the request at fault."""

    id: str
    detail: str


class EventHead(Struct, gc=False):
    """The part of an event that says whether the rest is worth parsing."""

    type: str


event_heads = msgspec.json.Decoder(EventHead)
encode = msgspec.json.Encoder().encode
"""JSON of these records, of table rows, or of plain values."""


def invalid_because(command: Command) -> str | None:
    """Why intake refused it, if it did."""
    return orjson.loads(command.body)["detail"] if command.kind == "invalid" else None


def answer_to(pool: str, number: int, answer: PlanAnswer) -> Command:
    """The command with which the migration service answers a plan request."""
    return Command("plan", pool, str(number), encode(answer).decode())


def confirmation_of(pool: str, move: int) -> Command:
    """The command with which an executor says that a move is done."""
    return Command("move_done", pool, body=f'{{"move":{move}}}')
