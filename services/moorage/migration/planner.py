"""Finds the moves or the victims that placement asks for. The state is left as it was."""

from __future__ import annotations

from collections.abc import Iterable
from sys import maxsize
from typing import assert_never

from moorage.migration.algorithms import exact
from moorage.migration.algorithms.trials import replay
from moorage.migration.goals.balance import balance
from moorage.migration.goals.drain import Emptied, way_to_drain
from moorage.migration.goals.make_room import RoomFor, waiting_for_room, ways_to_make_room
from moorage.migration.goals.preemption import Evictions, victims
from moorage.migration.goals.repair import Mended, repair
from moorage.migration.goals.resize import Grown
from moorage.model import audit
from moorage.model.entities import Node, Request
from moorage.model.plan_requests import (
    ForBalance,
    ForConsolidation,
    ForDrain,
    ForMoves,
    ForRebalance,
    ForRepair,
    ForResize,
    ForRoom,
    PlanAnswer,
)
from moorage.model.reservations import lift_for
from moorage.search import policy
from moorage.search.sandbox import Sandbox, TrialMove
from moorage.search.selector import NodeSelector

HANDFUL = 8
"""Up to this many nodes, the search is exact unless it runs out of work."""
EXACT_WORK = 150_000
SMALL_POOL = 24
"""Up to this many, the exact search has a shorter try where chains have failed."""
SMALL_POOL_WORK = 5_000


class Planner:
    def __init__(self, selector: NodeSelector) -> None:
        self.selector = selector
        self._exact_work = EXACT_WORK

    def search(self, asked: ForMoves) -> PlanAnswer:
        state = self.selector.state
        is_brief = isinstance(asked, ForRoom | ForDrain) and asked.brief
        self._exact_work = EXACT_WORK // 10 if is_brief else EXACT_WORK
        is_automatic = isinstance(asked, ForBalance) and asked.automatic
        resting = (key.rpartition("/") for key in state.tables.balanced if is_automatic)
        with Sandbox(self.selector, [(name, int(index)) for name, _, index in resting]) as box:
            self._use_policy("adaptive" if state.settings.policy == "adaptive" else "spread")
            self._find_moves(box, asked)
            steps = [(each.member.request.id, each.member.index, each.to.id) for each in box.steps]
        answer = PlanAnswer(asked.number, work=box.work, steps=steps)
        if isinstance(asked, ForRoom) and not steps and state.evictable:
            with state.trial():
                if (request := state.requests.get(asked.subject)) and request.unplaced():
                    lift_for(state, request)
                    with Evictions(self.selector, request) as evictions:
                        self._use_policy(state.settings.policy)
                        found = victims(evictions)
                    answer.victims = [(m.request.id, m.index, m.generation) for m in found]
                    answer.work += evictions.work
        return answer

    def _find_moves(self, box: Sandbox, asked: ForMoves) -> None:
        match asked:
            case ForRoom():
                if asked.moves:
                    self._make_room(box, asked.subject)
            case ForDrain():
                if node := box.state.nodes.get(asked.subject):
                    self._drain(box, node)
            case ForResize():
                if request := box.state.requests.get(asked.subject):
                    self._resize(box, request, asked.resources)
            case ForBalance():
                box.keeps_soft_rules = True
                balance(box, _most_moves(asked), until=asked.until)
            case ForConsolidation():
                from moorage.migration.goals.consolidate import (
                    consolidate,  # its kernels load slowly
                )

                box.keeps_soft_rules = True
                consolidate(box, _most_moves(asked))
            case ForRepair():
                self._repair(box, _most_moves(asked))
            case _:
                assert_never(asked)

    def _use_policy(self, name: str) -> None:
        self.selector.set_policy(
            policy.terms(self.selector.columns, policy=name, perfect_fit=False)
        )

    def _make_room(self, box: Sandbox, request_id: str) -> None:
        if (request := waiting_for_room(box.state, request_id)) is None:
            return
        goal = RoomFor(box, request)
        ways = ways_to_make_room(box, request)
        if not ways and self._exact_work == EXACT_WORK:
            self._use_policy("pack")  # best fit leaves larger holes for the rest of a chain
            ways = ways_to_make_room(box, request)
            self._use_policy("spread")
        if _take_best(box, goal, ways, self._exact_work) and box.state.settings.unevenness_cost:
            self._buy_evenness(box, goal)

    def _resize(self, box: Sandbox, request: Request, resources: dict[str, int]) -> None:
        box.singled_out = request
        goal = Grown(box, request, box.state.spec(request.spec.resized(resources)))
        _take_best(box, goal, goal.ways(), EXACT_WORK)

    def _buy_evenness(self, box: Sandbox, goal: exact.Goal) -> None:
        """In a pool too large for the exact search, add the moves that are worth their price."""
        if len(box.state.nodes) <= HANDFUL:
            return
        mark = box.mark()
        if isinstance(goal, RoomFor):
            goal.seat()
        balance(box, maxsize, priced=True)
        extra = box.steps[mark.steps :]
        box.rewind(mark)
        replay(box, extra)

    def _drain(self, box: Sandbox, node: Node) -> None:
        ways = []
        for name in "spread", "pack":
            self._use_policy(name)
            ways.append(way_to_drain(box, node))
            if not ways[-1][0]:
                break
        goal = Emptied(box, node)
        if not _take_best(box, goal, [steps for _, steps in ways], self._exact_work):
            replay(box, min(ways, key=lambda way: way[0])[1])  # as much as can go
        elif box.state.settings.unevenness_cost:
            self._buy_evenness(box, goal)

    def _repair(self, box: Sandbox, most: int) -> None:
        start, before = box.mark(), audit.faults(box.state)
        repair(box, most)
        steps, left = box.steps[start.steps :], audit.faults(box.state)
        box.rewind(start)
        if before:
            _take_best(box, Mended(box, min(left, before - 1)), [steps], EXACT_WORK)
        if len(box.steps) > most:
            box.rewind(start)
            replay(box, steps)


def _most_moves(asked: ForRebalance) -> int:
    return maxsize if asked.max_moves is None else asked.max_moves


def _take_best(box: Sandbox, goal: exact.Goal, ways: Iterable[list[TrialMove]], work: int) -> bool:
    """Make the best of these plans, or a better one, in the sandbox."""
    start, best = box.mark(), None
    for steps in ways:
        replay(box, steps)
        if box.sound(start) and (unevenness := goal.reached()) is not None:
            plan = exact.RankedPlan(exact.rank(box, start, unevenness), steps)
            best = plan if best is None or plan.rank < best.rank else best
        box.rewind(start)
    if (nodes := len(box.state.nodes)) <= HANDFUL:
        best = exact.cheapest(box, goal, best, work)
    elif nodes <= SMALL_POOL and (best is None or len(best.steps) > 1):
        best = exact.cheapest(box, goal, best, min(work, SMALL_POOL_WORK))
    if best:
        replay(box, best.steps)
    return best is not None
