"""The programme's variables: how many of each class leave and enter each node, and their room."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from moorage.migration.solver.classes import MemberClass
from moorage.migration.solver.programme import Programme, Sum, total
from moorage.model.entities import Node, Spec
from moorage.model.equipment import SEAT, SEATS, Amounts, device_key, resource_of

FEW_SEATS = 5_000
"""Stands in for a device's `SEATS`, beside which one seat would be lost in rounding."""

TIERS = 6
"""The rounds of one pass."""

Load = defaultdict[str, Sum]


class Round(NamedTuple):
    """Moves that run side by side."""

    departures: dict[tuple[MemberClass, Node], dict[Amounts, Sum]]
    arrivals: dict[tuple[MemberClass, Node], Sum]

    def left(self, each: MemberClass, node: Node) -> Sum:
        return total(self.departures.get((each, node), {}).values())

    def came(self, each: MemberClass, node: Node) -> Sum:
        return self.arrivals.get((each, node)) or Sum()


class Flows:
    """With no `passes`, only the end counts. No plan is cheaper, but the moves may deadlock.

    A pass moves the classes in rounds, the smallest first, each into room that is free by then.
    So its moves have a legal order, and in a later pass a member may go on from a detour.
    """

    def __init__(self, nodes: list[Node], classes: list[MemberClass], passes: int = 0) -> None:
        self.programme = Programme()
        self.nodes, self.classes = nodes, classes
        self.is_ordered = passes > 0
        self.rounds: list[Round] = []
        self.newcomers: MemberClass | None = None
        self.starts: dict[Node, Sum] = {}
        """How many newcomers each node takes, once all moves are made."""
        self.loads: dict[Node, Load] = {node: defaultdict(Sum) for node in nodes}
        """What each node has gained by the end."""
        self._present = {node: Counter[MemberClass]() for node in nodes}
        self._vacancy = {node: Counter(node.free) for node in nodes}
        """What would be free without the classes' members."""
        for each in classes:
            for (node, charge), members in each.members.items():
                self._present[node][each] += len(members)
                self._vacancy[node].update({name: n * len(members) for name, n in charge})
        if not passes:
            self._add_round(classes, is_first=True)
        for number in range(passes):
            for tier in _tiers(nodes, classes):
                self._add_round(tier, is_first=not number)

    def present(self, each: MemberClass, node: Node, after: int | None = None) -> Sum:
        """How many are on a node after so many rounds, or at the very end."""
        count = Sum(self._present[node][each])
        for moves in self.rounds[:after]:
            count.add(moves.came(each, node)).add(moves.left(each, node), -1)
        if after is None and each is self.newcomers and node in self.starts:
            count.add(self.starts[node])
        return count

    def moved(self, each: MemberClass) -> Sum:
        return total(moves.came(each, node) for moves in self.rounds for node in each.nodes)

    def start(self, newcomers: MemberClass) -> None:
        self.newcomers = newcomers
        for node in newcomers.nodes:
            count = self.starts[node] = self.programme.variable(self._copies(newcomers, node))
            self.take(node, self._charge(newcomers.spec, node, count))
        self.programme.equal(total(self.starts.values()), newcomers.size)

    def take(self, node: Node, more: Load, takers: Sum | None = None) -> None:
        """Have room for this too. A node may stay overfilled where nobody asks for more."""
        programme = self.programme
        for name, amount in more.items():
            free, asks = free_of(node, name), takers or Sum(0, dict.fromkeys(amount.terms, 1))
            when = [programme.any(asks)] if free < 0 else []
            programme.at_most(self.loads[node][name] + amount, free, when)
            self.loads[node][name].add(amount)

    def _add_round(self, classes: list[MemberClass], is_first: bool) -> None:
        programme, moves = self.programme, Round({}, {})
        freed: dict[Node, Load] = {node: defaultdict(Sum) for node in self.nodes}
        taken: dict[Node, Load] = {node: defaultdict(Sum) for node in self.nodes}
        for each in classes:
            balance = Sum()
            for (node, charge), most in self._leavers(each, is_first):
                count = programme.variable(most)
                moves.departures.setdefault((each, node), {})[charge] = count
                balance.add(count)
                for name, amount in charge:
                    freed[node][name].add(count, _counted(name, amount))
                if not is_first and each.spec.claims:
                    earlier = total(
                        r.departures.get((each, node), {}).get(charge, Sum()) for r in self.rounds
                    )
                    programme.at_most(earlier + count, most)
                elif not is_first:
                    programme.at_most(count - self.present(each, node), 0)
            for node in each.nodes:
                others = each.size - (self._present[node][each] if is_first else 0)
                if (count := programme.variable(min(others, self._copies(each, node)))).terms:
                    moves.arrivals[each, node] = count
                    balance.add(count, -1)
                    for name, load in self._charge(each.spec, node, count).items():
                        taken[node][name].add(load)
            programme.equal(balance, 0)
        self.rounds.append(moves)
        for node in self.nodes:
            if self.is_ordered:
                self.take(node, taken[node])
            for name, load in freed[node].items():
                self.loads[node][name].add(load, -1)
            if not self.is_ordered:
                self.take(node, taken[node])

    def _leavers(
        self, each: MemberClass, is_first: bool
    ) -> Iterable[tuple[tuple[Node, Amounts], int]]:
        """A member with devices moves only once, since its next grant is not known."""
        most = {seat: len(members) for seat, members in each.members.items()}
        if not (is_first or each.spec.claims):
            for node in each.nodes:
                seat = node, each.spec.charge(node)
                most[seat] = max(most.get(seat, 0), self._copies(each, node))
        return most.items()

    def _copies(self, each: MemberClass, node: Node) -> int:
        vacancy, spec = self._vacancy[node], each.spec
        for options, _ in spec.claims:
            if not any(
                kind in option.kinds for option in options for kind in node.devices.values()
            ):
                return 0
        return min([each.size, *(vacancy[name] // n for name, n in spec.charge(node) if n)])

    def _charge(self, spec: Spec, node: Node, count: Sum) -> Load:
        """A claim goes to whichever devices suit the programme."""
        load: Load = defaultdict(Sum, {name: count * n for name, n in spec.charge(node) if n})
        for options, span in spec.claims if count.terms else ():
            unmet = count * 1
            for option in options:
                for device in (each for each, kind in node.devices.items() if kind in option.kinds):
                    share = self.programme.variable(self.programme.highest(count), span == "one")
                    unmet.add(share, -1)
                    for name, n in (*option.amounts, (SEAT, FEW_SEATS if option.exclusive else 1)):
                        load[device_key(device, name)].add(share, n)
            self.programme.equal(unmet, 0)
        return load


def _tiers(nodes: list[Node], classes: list[MemberClass]) -> list[list[MemberClass]]:
    """The classes by their share of the largest node, the smallest first."""
    most: Counter[str] = Counter()
    for node in nodes:
        most |= Counter(node.offer())

    def share(each: MemberClass) -> float:
        return sum(amount / most[name] for name, amount in each.spec.usage if most[name])

    shares = sorted(set(map(share, classes)))
    tiers: dict[int, list[MemberClass]] = {}
    for each in sorted(classes, key=share):
        tiers.setdefault(shares.index(share(each)) * TIERS // len(shares), []).append(each)
    return list(tiers.values())


def free_of(node: Node, name: str) -> int:
    return _counted(name, node.free.get(name, 0))


def _counted(name: str, amount: int) -> int:
    if abs(amount) < SEATS // 2 or resource_of(name) != SEAT:
        return amount
    exclusive = round(amount / SEATS)
    return amount - exclusive * (SEATS - FEW_SEATS)
