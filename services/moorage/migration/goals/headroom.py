"""Restores a pool's headroom by moves, and keeps optional moves from spending it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from moorage.migration.algorithms.trials import replay
from moorage.model.entities import Member, Node
from moorage.scheduling.headroom.guard import guard_of
from moorage.search.sandbox import Sandbox, TrialMove

NODES_TRIED, MOVES_AT_ONCE, HOMES_TRIED = 6, 8, 12
WORK_OF_A_CHECK = 30
RESTORE_WORK = 300_000


def restore_headroom(box: Sandbox, max_moves: int, most_work: int = RESTORE_WORK) -> None:
    """Again and again, make the few moves that lower the shortfall most for their number."""
    guard, stop_at = guard_of(box.selector), box.work + most_work
    while box.work < stop_at and (before := guard.shortfall()):
        start, best, best_gain = box.mark(), list[TrialMove](), 0.0
        for _ in _attempts(box, max_moves):
            box.work += WORK_OF_A_CHECK
            steps = box.steps[start.steps :]
            if box.sound(start) and (gain := (before - guard.shortfall()) / len(steps)) > best_gain:
                best, best_gain = steps, gain
            if box.work >= stop_at:
                break
        box.rewind(start)
        if not best:
            return
        replay(box, best)


@contextmanager
def keeping_headroom(box: Sandbox) -> Iterator[None]:
    """Of the moves made inside, keep those that leave the shortfall no greater than it was."""
    guard, start = guard_of(box.selector), box.mark()
    shortfall = guard.shortfall()
    yield
    if guard.shortfall() <= shortfall:
        return
    steps = box.steps[start.steps :]
    box.rewind(start)
    mark = box.mark()
    for member, source, to in steps:
        if member.node is source and box.allows(member, to):
            box.shift(member, to)
            if box.sound(mark):
                if guard.shortfall() > shortfall:
                    box.rewind(mark)
                mark = box.mark()
    box.rewind(mark)


def _attempts(box: Sandbox, max_moves: int) -> Iterator[None]:
    """Yields with each promising run of moves made: those that open a hole for the failing
    domains' work on some other node, and those that take work out of these domains."""
    failing = guard_of(box.selector).ask(
        lambda reserve: [n for loss in islice(reserve.failing(), 2) for n in reserve.nodes_of(loss)]
    )
    start, weighed = box.mark(), box.selector.columns.capacity
    emptiest = sorted(box.selector.nodes_at(box.targets), key=lambda n: n.utilisation(weighed) or 0)
    others = [node for node in emptiest if node not in failing]
    fullest_first = [node for node in others[::-1] if node.members][-4 * HOMES_TRIED :]
    runs = [(node, [*failing, *fullest_first]) for node in others[:NODES_TRIED]]
    runs += [(node, fullest_first) for node in others[:NODES_TRIED]]
    runs += [(node, others) for node in failing[:NODES_TRIED]]
    runs += [(node, fullest_first) for node in failing[:NODES_TRIED]]
    for node, homes in runs:
        movable = sorted(filter(box.movable, node.members), key=_size)
        for members in movable, movable[::-1]:
            for member in members[:MOVES_AT_ONCE]:
                if len(box.steps) < max_moves and (to := _first_home(box, member, homes)):
                    box.shift(member, to)
                    yield
            box.rewind(start)


def _first_home(box: Sandbox, member: Member, homes: list[Node]) -> Node | None:
    return next((node for node in homes[: 5 * HOMES_TRIED] if box.allows(member, node)), None)


def _size(member: Member) -> tuple[float, int]:
    return member.node.share(member.charge), member.generation
