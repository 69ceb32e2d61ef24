"""Puts the proposals of a partition in order, and their parts together."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from moorage.messaging.protocol import Link, Part, Proposal, Unreadable, join_parts


class Standing(Enum):
    """Where a proposal stands in the chain."""

    NEXT = auto()
    VOID = auto()
    """A repeat, or of another epoch."""
    GAP = auto()


def standing(link: Link, committed: Link) -> Standing:
    if link.epoch != committed.epoch or link.number <= committed.number:
        return Standing.VOID
    return Standing.NEXT if link.number == committed.number + 1 else Standing.GAP


class Assembly:
    """Collects the parts of the next proposal."""

    def __init__(self, earlier: "Assembly | None" = None) -> None:
        self._parts: list[Part] = [*earlier._parts] if earlier else []

    def add(self, part: Part) -> Standing:
        if self._parts and self._parts[0].link != part.link:
            self._parts = []
        if part.item > len(self._parts):
            return Standing.GAP
        self._parts[part.item : part.item + 1] = [part]  # a repeat replaces itself
        return Standing.NEXT

    def whole(self) -> Proposal | None:
        return join_parts(self._parts) if len(self._parts) == self._parts[0].total else None

    def clear(self) -> None:
        self._parts = []


class Run(NamedTuple):
    """The parts at the front of a backlog that carry the chain on."""

    parts: int
    proposals: list[tuple[Proposal, int]]
    """Those that are whole, each with the offset of its last part."""
    rest: Assembly


def next_run(backlog: Iterable[tuple[Part, int]], committed: Link, begun: Assembly) -> Run:
    """`begun` is left as it is, for another try. Raises Unreadable only of the first part."""
    taken, proposals, assembly = 0, list[tuple[Proposal, int]](), Assembly(begun)
    for part, offset in backlog:
        is_next = standing(part.link, committed) is Standing.NEXT
        if not is_next or assembly.add(part) is not Standing.NEXT:
            break
        try:
            proposal = assembly.whole()
        except Unreadable:
            if taken:
                break
            raise
        if proposal:
            proposals.append((proposal, offset))
            committed = part.link
            assembly.clear()
        taken += 1
    return Run(taken, proposals, assembly)
