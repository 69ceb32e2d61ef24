"""Evicts work for a waiting request. `migration/preemption.py` chooses the victims."""

from __future__ import annotations

from moorage.model.entities import Member, Request
from moorage.scheduling.cycle import Scheduler
from moorage.scheduling.violations import stop_members


def preempt(scheduler: Scheduler, request: Request, victims: list[Member]) -> bool:
    """Evict them only if the request needs that, and then starts."""
    state = scheduler.selector.state
    if scheduler.give_turn(request):
        return False
    with state.trial() as trial:
        stop_members(state, victims, "evicted")
        if has_started := scheduler.give_turn(request):
            trial.keep()
    return has_started
