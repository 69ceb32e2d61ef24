"""Tries moves out on the state and takes them back. Planners search in it; placement rehearses."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from moorage.model import checker
from moorage.model.changes import Shift
from moorage.model.entities import Member, Node, Request, Spec
from moorage.model.minimums import Stake, broken, stakes
from moorage.model.moves import MOST_FAILURES
from moorage.model.nodes import NODE
from moorage.model.tables import member_key
from moorage.search import loads
from moorage.search.kernels.compiled import Floats, Mask
from moorage.search.kernels.layout import OPEN
from moorage.search.selector import EVERYWHERE, NodeSelector

_DIGIT_BITS = 80
"""Each term of a `size` cost outweighs any sum of the terms after it."""
_GIB = 1 << 30
_REFUSAL_WORK = 5
_AGE = attrgetter("generation")


class TrialMove(NamedTuple):
    member: Member
    source: Node
    to: Node


class Mark(NamedTuple):
    changes: int
    steps: int
    stakes: int


class Sandbox:
    """Use it as a context manager: on leaving, the state and the policy are as they were.

    Its moves take no time. Each is legal when it is made, except that minimums may be left
    unmet until later ones: ask `sound` when a group of moves is complete.
    """

    def __init__(
        self,
        selector: NodeSelector,
        pinned: Iterable[tuple[str, int]] = (),
        with_plugin: bool = False,
        planned: Container[tuple[str, int]] | None = None,
        chooses: bool = True,
    ) -> None:
        """A plug-in policy is too slow for a search, so it chooses only if `with_plugin`.

        A caller that knows which members have steps in `planned` saves a reading of them all.
        One that only replays given moves never `chooses` among members, so they are not sorted.
        """
        state = self.state = selector.state
        self.selector = selector
        self.steps: list[TrialMove] = []
        selector.refusals.forget()  # or the work counted would depend on earlier searches
        self.work = 0
        if chooses:
            state.sort_members()
        selector.columns.sync()
        self.targets: Mask = selector.columns.values[OPEN] > 0
        """The slots that may take a move: open, and with no recent failure."""
        for node_id in state.tables.avoided:
            if node_id in state.nodes:
                self.targets[state.nodes[node_id].slot] = False
        self._failed = state.tables.failed_moves
        if planned is None:
            planned = {(step.id, step.index) for step in state.tables.steps.values()}
        self.planned, self._pinned = planned, set(pinned)
        self._generation = state.generation
        """Members placed later are only on trial."""
        self.keeps_soft_rules = False
        """No move may make a soft rule worse: the plan is not worth that."""
        self.singled_out: Request | None = None
        """A request whose members the search must tell from others with the same spec."""
        self._stakes: list[Stake] = []
        self._soft_costs: list[int] = []
        self._policy: Floats = selector.policy
        self._chooser, selector.chooser = (
            selector.chooser,
            selector.chooser if with_plugin else None,
        )
        self._start = self.mark()
        self._by_size = state.settings.move_cost == "size"
        others = sorted(
            {*selector.columns.capacity, *selector.columns.device_table.fields, "ecu"}
            - {"memory", "cpu"}
        )
        self._ranks = {name: rank for rank, name in enumerate([*reversed(others), "cpu", "memory"])}

    @property
    def work(self) -> int:
        """Counted effort, in units of about ten microseconds. Searches stop by it."""
        return self._work + _REFUSAL_WORK * self.selector.refusals.found

    @work.setter
    def work(self, work: int) -> None:
        self._work = work - _REFUSAL_WORK * self.selector.refusals.found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.rewind(self._start)
        self.selector.set_policy(self._policy)
        self.selector.chooser = self._chooser

    def mark(self) -> Mark:
        return Mark(self.state.mark(), len(self.steps), len(self._stakes))

    def rewind(self, mark: Mark) -> None:
        self.state.rewind(mark.changes)
        del self.steps[mark.steps :], self._soft_costs[mark.steps :], self._stakes[mark.stakes :]

    def movable(self, member: Member) -> bool:
        if self._failed and self.failures(member) >= MOST_FAILURES:
            return False
        return member.request.spec.movable and self.settled(member)

    def movable_on(self, *nodes: Node) -> list[Member]:
        """Node by node, the oldest first: trials change the order in which a node lists them."""
        return [m for node in nodes for m in sorted(node.members, key=_AGE) if self.movable(m)]

    def failures(self, member: Member) -> int:
        """How many of its moves have failed in a row."""
        row = (
            self._failed.get(member_key(member.request.id, member.index)) if self._failed else None
        )
        return row.count if row else 0

    def avoids(self, member: Member) -> Collection[str]:
        """The nodes to which a move of it has just failed."""
        row = (
            self._failed.get(member_key(member.request.id, member.index)) if self._failed else None
        )
        return row.avoids if row else ()

    def settled(self, member: Member) -> bool:
        """Whether it runs outside this trial, and is in no move or plan."""
        return (
            not member.move
            and member.generation <= self._generation
            and (key := (member.request.id, member.index)) not in self.planned
            and key not in self._pinned
        )

    def cost(self, member: Member) -> int:
        """What moving it costs. Sums of these compare as `move_cost` says that plans do."""
        return self._cost(member.request.spec) if self._by_size else 1

    def _cost(self, spec: Spec) -> int:
        return 1 + sum(amount << _DIGIT_BITS * self._rank(name) for name, amount in spec.usage)

    def cost_terms(self, specs: list[Spec], other: int) -> Iterator[tuple[int, list[int], int]]:
        """The terms of a cost, weightiest first: its unit, each spec's part and another cost's."""
        costs = [self._cost(spec) if self._by_size else 1 for spec in specs]
        for rank in reversed(range(len(self._ranks) + 1 if self._by_size else 1)):
            unit = 1 << _DIGIT_BITS * rank
            *parts, others = (cost // unit % (1 << _DIGIT_BITS) for cost in (*costs, other))
            if any(parts) or others or not rank:
                yield unit, parts, others

    def leading_term(self, cost: int) -> tuple[str, int]:
        """What a cost is first of all made of, `moves` or a resource, and how much of that."""
        for name in reversed(self._ranks) if self._by_size else ():
            if amount := cost >> _DIGIT_BITS * self._rank(name):
                return name, amount
        return "moves", cost

    def price(self, cost: int) -> float:
        """A cost in the unit of `unevenness_cost`: moves, or GiB of memory."""
        return cost / (_GIB << _DIGIT_BITS * len(self._ranks)) if self._by_size else cost

    def effort(self, member: Member) -> float:
        """Roughly its cost, for estimates."""
        if not self._by_size:
            return 1
        top = len(self._ranks)
        return 1e-30 + sum(
            n * 1e-4 ** min(top - self._rank(name), 4) for name, n in member.request.spec.usage
        )

    def _rank(self, name: str) -> int:
        return self._ranks.get(name, 0) + 1

    def spent(self, since: Mark | None = None) -> int:
        return sum(self.cost(step.member) for step in self.steps[since.steps if since else 0 :])

    def soft_cost(self, since: Mark) -> int:
        """What the moves cost soft rules. Among equally cheap plans, it outweighs evenness."""
        return sum(self._soft_costs[since.steps :])

    def allows(self, member: Member, node: Node) -> bool:
        """Whether it could move there now, minimums aside."""
        self.work += 1
        if not self.targets[node.slot] or (self._failed and node.id in self.avoids(member)):
            return False
        if checker.move_objection(member, node, self.selector.grant(member.request.spec, node)):
            return False
        return not self.keeps_soft_rules or self.soft_cost_of(member, node) <= 0

    def soft_cost_of(self, member: Member, node: Node) -> int:
        """How much further soft rules would be from holding after a move."""
        spec = member.request.spec
        if not spec.soft_rules and not any(tag_count.soft_bounds for tag_count in spec.counted_in):
            return 0
        self.state.unseat(member)
        soft_cost_of = checker.soft_penalty(spec, node) - checker.soft_penalty(spec, member.node)
        self.state.seat(member)
        return soft_cost_of

    def best_home(self, member: Member, allowed: Mask = EVERYWHERE, waived: int = 0) -> Node | None:
        """Where else the selector's policy would put it."""
        spec = member.request.spec
        self.work += 2 + (len(spec.rules) + len(spec.counted_in)) // 4
        allowed = self.targets & allowed if len(allowed) else self.targets.copy()
        allowed[member.node.slot] = False
        for node_id in self.avoids(member):
            if avoided := self.state.nodes.get(node_id):
                allowed[avoided.slot] = False
        simple = all(
            t.scope == NODE and not t.watchers and not t.soft_bounds for t in spec.counted_in
        )
        if simple and not spec.wakes_on_arrivals and not spec.soft_rules:
            return self.selector.find(spec, waived, allowed)
        # It must not count against itself in a domain that it does not leave.
        self.state.unseat(member)
        home = self.selector.find(spec, waived, allowed)
        self.state.seat(member)
        return home if home and self.allows(member, home) else None

    def shift(self, member: Member, node: Node) -> None:
        """Make a move that `allows` or `best_home` has passed."""
        self.work += 1
        grant = self.selector.grant(member.request.spec, node)
        self._stakes += stakes(member, node)
        self.steps.append(TrialMove(member, member.node, node))
        self._soft_costs.append(self.soft_cost_of(member, node))
        self.state.apply(Shift(member.request.id, member.index, node.id, grant))

    def sound(self, since: Mark | None = None) -> bool:
        """Whether the moves have left every minimum as it must be at the end of a plan."""
        return not broken(self._stakes[since.stakes if since else 0 :])

    def unevenness(self) -> float:
        self.work += 2
        return loads.unevenness(self.selector.columns)

    def everywhere(self) -> Mask:
        return np.ones(len(self.targets), np.bool_)
