"""Changes a plan into one that costs the same and has more merit: see `Goal.merits`."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from moorage.migration.algorithms.timing import duration, prerequisites
from moorage.migration.algorithms.trials import follow, mask_of, replay
from moorage.migration.goals.base import Goal, Plan
from moorage.model.entities import Member, Node
from moorage.model.moves import bulk
from moorage.search.sandbox import Sandbox, TrialMove

WORK = 10_000
HANDFUL = 8
"""Among so few nodes, every other move is tried in the place of each."""
HANDFUL_WORK = 3_000

Moves = list[tuple[Member, Node]]


def refine(goal: Goal, plan: Plan) -> Plan:
    """The sandbox is left as it was."""
    box = goal.box
    is_tiny = len(box.state.nodes) <= HANDFUL
    if not is_tiny and len({step.source for step in plan.steps}) < 2:
        return _hastened(goal, plan)  # only their one source holds them up
    stop_at, merits = box.work + (HANDFUL_WORK if is_tiny else WORK), goal.merits(plan)
    is_improving = True
    while is_improving:
        is_improving = False
        for position in range(len(plan.steps)):
            if box.work >= stop_at:
                break
            for moves in _variants(box, plan.steps, position, is_tiny):
                other = _legal(goal, moves)
                if other and (other[:2], better := goal.merits(other)) < (plan[:2], merits):
                    plan, merits, is_improving = other, better, True
                if box.work >= stop_at or len(plan.steps) != len(moves):
                    break
    return _hastened(goal, plan)


def _variants(
    box: Sandbox, steps: list[TrialMove], position: int, is_tiny: bool
) -> Iterator[Moves]:
    """The plan with another move in the place of one, or with two destinations exchanged."""
    moves: Moves = [(step.member, step.to) for step in steps]
    member, to = moves[position]
    start = box.mark()
    replay(box, steps[:position])
    if is_tiny:
        nodes = sorted(box.state.nodes.values(), key=lambda node: node.slot)
        movers = [m for m in box.movable_on(*nodes) if m is not member]
        alike = {(m.node, m.request.spec): m for m in movers if box.cost(m) == box.cost(member)}
        others = [(m, n) for m in (member, *alike.values()) for n in nodes if box.allows(m, n)]
    else:
        idle = ~mask_of(box, (node for step in steps for node in step[1:]))
        homes = box.best_home(member, idle), box.best_home(member, ~mask_of(box, [to]))
        others = [(member, home) for home in dict.fromkeys(homes) if home]
    box.rewind(start)
    for other in others:
        if other != moves[position]:
            yield [*moves[:position], other, *moves[position + 1 :]]
    for later in range(position + 1, len(moves)) if is_tiny else ():
        swapped = list(moves)
        swapped[position], swapped[later] = (member, moves[later][1]), (moves[later][0], to)
        yield swapped


def _hastened(goal: Goal, plan: Plan) -> Plan:
    steps = hasten(goal.box, plan.steps)
    # In another order they may be granted other devices.
    has_claims = any(step.member.request.spec.claims for step in steps)
    other = goal.judge(steps) if has_claims and steps is not plan.steps else plan
    return plan._replace(steps=steps) if other and other[:2] == plan[:2] else plan


def hasten(box: Sandbox, steps: list[TrialMove]) -> list[TrialMove]:
    """Start first what the most work waits for, and last what has failed before."""
    if len(steps) <= box.state.settings.max_moving:
        return steps
    specs = [step.member.request.spec for step in steps]
    is_plain = not any(spec.counted_in or spec.reads or spec.claims for spec in specs)
    if is_plain and len({step.source for step in steps}) == 1:
        return sorted(
            steps, key=lambda s: (box.failures(s.member), -bulk(s.member.request.spec.usage))
        )
    needs = prerequisites(steps)
    followers: list[list[int]] = [[] for _ in steps]
    tails = [0.0] * len(steps)
    for number in reversed(range(len(steps))):
        after = max((tails[later] for later in followers[number]), default=0)
        tails[number] = after + bulk(steps[number].member.request.spec.usage)
        for earlier in needs[number]:
            followers[earlier].append(number)
    unmet, depths = list(map(len, needs)), [0.0] * len(steps)
    for number, earlier_ones in enumerate(needs):
        depths[number] = max((depths[each] + 1 for each in earlier_ones), default=0)
    ranks = [(box.failures(s.member), depths[n], -tails[n], n) for n, s in enumerate(steps)]
    ready = [rank for rank in ranks if not unmet[rank[-1]]]
    heapify(ready)
    order = []
    while ready:
        order.append(number := heappop(ready)[-1])
        for later in followers[number]:
            unmet[later] -= 1
            if not unmet[later]:
                heappush(ready, ranks[later])
    ordered = [steps[number] for number in order]
    is_sooner = ordered != steps and duration(box, ordered) < duration(box, steps)
    if not (is_sooner or any(rank[0] for rank in ranks)):
        return steps
    start = box.mark()
    is_legal = follow(box, ((step.member, step.to) for step in ordered)) and box.sound(start)
    box.rewind(start)
    return ordered if is_legal else steps


def _legal(goal: Goal, moves: Moves) -> Plan | None:
    box, start = goal.box, goal.box.mark()
    plan = goal.made_since(start) if follow(box, moves) else None
    box.rewind(start)
    return plan
