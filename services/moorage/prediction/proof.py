"""Sends a fix again from the start, to see how well it works and which of its steps it needs."""

from __future__ import annotations

from contextlib import suppress
from enum import IntEnum, auto

from moorage.model.effects import MemberStopped
from moorage.model.entities import Request
from moorage.placement.rejection import Rejection
from moorage.prediction.draft import Draft, Step
from moorage.prediction.rehearsal import Rehearsal

SEARCH_WORK = 20_000
"""For the searches that follow one command, in the sandbox's units."""
MOST_STEPS_PRUNED = 20


class Strength(IntEnum):
    FAILS = auto()
    IS_UNDONE = auto()
    """The request starts, and is then evicted."""
    EVICTS_OTHERS = auto()
    ONLY_TOGETHER = auto()
    """Sent one at a time, its first commands would serve a drain or another request's plan."""
    SOUND = auto()


def strength(rehearsal: Rehearsal, request: Request, steps: list[Step]) -> Strength:
    found = _send(rehearsal, request, steps, search_work=0)
    if found is Strength.SOUND and sum(len(step.commands) for step in steps) > 1:
        is_sound = _send(rehearsal, request, steps, SEARCH_WORK) is Strength.SOUND
        return Strength.SOUND if is_sound else Strength.ONLY_TOGETHER
    return found


def pruned(rehearsal: Rehearsal, request: Request, steps: list[Step]) -> list[Step]:
    """Without each step that it works as well without."""
    if not 1 < len(steps) <= MOST_STEPS_PRUNED:
        return steps
    least = strength(rehearsal, request, steps)
    for step in steps:
        fewer = [each for each in steps if each is not step]
        if fewer and (found := strength(rehearsal, request, fewer)) >= least:
            steps, least = fewer, found
    return steps


def _send(rehearsal: Rehearsal, request: Request, steps: list[Step], search_work: int) -> Strength:
    state = rehearsal.state
    with rehearsal.attempt(), suppress(Rejection):
        draft, mark = Draft(rehearsal, request, search_work), state.mark()
        for step in steps:
            for command in step.commands:
                draft.repeat(command)
        if not draft.has_started:
            return Strength.FAILS
        if state.evictable:
            rehearsal.play_out(lambda: False, SEARCH_WORK)
        if not draft.has_started:
            return Strength.IS_UNDONE
        evicts = any(isinstance(effect, MemberStopped) for effect in state.journal[mark:])
        return Strength.EVICTS_OTHERS if evicts else Strength.SOUND
    return Strength.FAILS
