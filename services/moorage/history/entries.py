"""Which events history keeps, and what each is about."""

import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import chain
from operator import attrgetter

from msgspec import Struct, field
from msgspec.json import Decoder

CHATTER = ("heartbeat", "report", "usage")
"""Commands that are sent by the clock. What one of them changes has an event of its own."""
# Compact JSON's strings hold no bare quote, and these two events have no object of a user's.
is_chatter = re.compile(
    rb'\{"type":"(?:accepted|rejected)".*"command":"(?:%b)"' % "|".join(CHATTER).encode()
).match
"""Whether an event is only the answer to one of those."""

_NOT_KEPT = frozenset({"retried", "planned", "failover_checked", "scheduled", "observed"})
_CHANGE_NOTHING = frozenset(
    {None, "place", "place_spec", "found", "stopped", "check_failover", "schedule"}
)
"""Commands for which `accepted` means a repeat, a question or a receipt."""
_REPORTS = frozenset({"found", "observed", "stopped", "exited", "start_failed"})
"""Agents send these as they see things, so that some come too late is no news."""
_ROUTINE = frozenset(
    {
        "placed", "pending", "released", "removed", "forgotten", "exited", "evicted",
        "start_failed",
    }
)  # fmt: skip


class Series(IntEnum):
    """A pool's events are kept in two series, so that a flood of jobs spares the rarer ones."""

    ROUTINE = 0
    NOTABLE = 1


_ORDINARY, _NOTABLE = Series  # an enum's attributes are slow to read


class Entry(Struct, gc=False):
    """As much of an event as history reads."""

    type: str
    pool: str
    seq: int
    at: float | None = None
    command: str | None = None
    reason: str | None = None
    id: str | None = None
    node: str | None = None
    nodes: tuple[str, ...] = ()
    source: str | None = field(default=None, name="from")
    to: str | None = None
    adopted: bool = False
    kept: bool = False
    by_tenant: str | None = None

    def series(self) -> Series | None:
        """None if it is not kept."""
        kind = self.type
        if kind in _ROUTINE:
            return _NOTABLE if (self.adopted or self.kept) and not self.by_tenant else _ORDINARY
        command = self.command
        if kind in _NOT_KEPT or command in CHATTER:
            return None
        if kind == "accepted":
            if command in _CHANGE_NOTHING or (command == "adopt" and not self.node):
                return None
            return _ORDINARY if command == "release" or self.by_tenant else _NOTABLE
        if kind == "rejected":
            is_stale = command in _REPORTS and self.reason != "forbidden"
            return _ORDINARY if self.id and not is_stale else None
        return _ORDINARY if self.by_tenant else _NOTABLE  # or one team could push out the rest

    def request(self) -> str | None:
        return None if self.command in ("node", "tenant", "schedule") else self.id

    def places(self) -> tuple[str | None, ...]:
        """The nodes that it is about, among Nones."""
        if self.command == "node":
            return (self.id,)
        return (self.node, self.source, self.to, *self.nodes)


def names_in(entries: Sequence[Entry]) -> set[str]:
    """Every request and node that any of them is about."""
    names = set(chain.from_iterable(map(attrgetter("nodes"), entries)))
    for name in ("id", "node", "source", "to"):
        names.update(map(attrgetter(name), entries))
    return names - {None}


_decoder = Decoder(Entry)
read_entry = _decoder.decode


def read_entries(events: list[bytes]) -> list[Entry]:
    return _decoder.decode_lines(b"\n".join(events))
