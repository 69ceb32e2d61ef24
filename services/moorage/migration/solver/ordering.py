"""Turns a solution's counts into moves of members, in an order that the checker passes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from random import Random

from moorage.migration.solver.classes import MemberClass
from moorage.migration.solver.flows import Flows, Round
from moorage.migration.solver.programme import Solution
from moorage.model.entities import Member, Node
from moorage.model.equipment import Amounts
from moorage.search.sandbox import Sandbox

MOST_DETOURS = 3


@dataclass(frozen=True, slots=True)
class _Departure:
    members: MemberClass
    node: Node
    charge: Amounts


class Ordering:
    def __init__(self, box: Sandbox, flows: Flows, solution: Solution) -> None:
        self._box, self.flows, self.solution = box, flows, solution
        self._rounds = [_counts(moves, solution) for moves in flows.rounds]
        self.moves = sum(len(arrivals) for _, arrivals in self._rounds)
        self.refused: dict[Member, None] = {}
        """Those that a node with room would not take, when nothing else could move."""
        self.stuck: list[tuple[MemberClass, Node]] = []
        """The arrivals that were left by the attempt that got furthest."""
        self._members: dict[_Departure, list[Member]] = {}

    def attempt(self, random: Random, with_detours: bool = False) -> bool:
        """Make all the moves in the sandbox, or as many as go before the rest are stuck."""
        box = self._box
        self._members = {
            _Departure(each, *seat): sorted(members, key=lambda m: _reluctance(box, m, random))
            for each in self.flows.classes
            for seat, members in each.members.items()
        }
        box.work += len(self._members) // 4
        detours = MOST_DETOURS if with_detours else 0
        for counts in self._rounds:
            departures, arrivals = list(counts[0]), list(counts[1])
            random.shuffle(departures)
            random.shuffle(arrivals)
            while arrivals:
                if not self._move_one(departures, arrivals):
                    if not (detours and self._step_aside(departures, arrivals)):
                        if not self.stuck or len(arrivals) < len(self.stuck):
                            self.stuck = arrivals
                        return False
                    detours -= 1
        return True

    def _move_one(
        self, departures: list[_Departure], arrivals: list[tuple[MemberClass, Node]]
    ) -> bool:
        """Prefer a source that others wait for, and a node whose room no other arrival needs."""
        box = self._box
        box.work += 1 + len(arrivals) // 2
        short = _short_of_room(arrivals)
        departures.sort(key=lambda each: each.node not in short)
        ready = [(each, node) for each, node in arrivals if _has_room(each, node)]
        refused = []
        for departure in dict.fromkeys(departures):
            suitable = (node for each, node in ready if each is departure.members)
            for node in sorted(dict.fromkeys(suitable), key=lambda node: node in short):
                for member in self._members.get(departure, ()):
                    if box.allows(member, node):
                        departures.remove(departure)
                        arrivals.remove((departure.members, node))
                        self._shift(departure, member, node)
                        return True
                    if node is not member.node:
                        refused.append(member)
        self.refused |= dict.fromkeys(refused)
        return False

    def _step_aside(
        self, departures: list[_Departure], arrivals: list[tuple[MemberClass, Node]]
    ) -> bool:
        """Break a deadlock: one that is waited for goes to any node, and on from there."""
        box, awaited = self._box, {node for _, node in arrivals}
        for position, departure in enumerate(departures):
            for member in self._members.get(departure, ())[:1] if departure.node in awaited else ():
                if node := box.best_home(member):
                    departures[position] = self._shift(departure, member, node)
                    if (departure.members, node) in arrivals:
                        arrivals.remove((departure.members, node))
                        del departures[position]
                    return True
        return False

    def _shift(self, departure: _Departure, member: Member, node: Node) -> _Departure:
        self._members[departure].remove(member)
        self._box.shift(member, node)
        seat = _Departure(departure.members, node, member.charge)
        self._members.setdefault(seat, []).append(member)
        return seat


def _counts(
    moves: Round, solution: Solution
) -> tuple[list[_Departure], list[tuple[MemberClass, Node]]]:
    departures = [
        _Departure(each, node, charge)
        for (each, node), by_charge in moves.departures.items()
        for charge, count in by_charge.items()
        for _ in range(solution.of(count))
    ]
    arrivals = [seat for seat, count in moves.arrivals.items() for _ in range(solution.of(count))]
    return departures, arrivals


def _reluctance(box: Sandbox, member: Member, random: Random) -> tuple[int, bool, float]:
    spec = member.request.spec
    return box.failures(member), bool(spec.counted_in or spec.reads), random.random()


def _has_room(each: MemberClass, node: Node) -> bool:
    return all(amount <= node.free.get(name, 0) for name, amount in each.spec.charge(node))


def _short_of_room(arrivals: list[tuple[MemberClass, Node]]) -> set[Node]:
    """The nodes that cannot take all their arrivals before something leaves."""
    wanted: Counter[tuple[Node, str]] = Counter()
    for each, node in arrivals:
        for name, amount in each.spec.charge(node):
            wanted[node, name] += amount
    return {node for (node, name), amount in wanted.items() if amount > node.free.get(name, 0)}
