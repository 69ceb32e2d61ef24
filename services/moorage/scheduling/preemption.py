"""Evicts work for a waiting request. `migration/goals/preemption.py` chooses the victims."""

from __future__ import annotations

from moorage.model import evictions
from moorage.model.entities import Member, Request
from moorage.scheduling.cycle import Scheduler
from moorage.scheduling.stopping import stop_members


def preempt(scheduler: Scheduler, request: Request, victims: list[Member]) -> bool:
    """Evict them only if the request needs that, has the right, and then starts."""
    state = scheduler.selector.state
    if scheduler.give_turn(request):
        return False
    gone = [each.request.spec for each in (*victims, *evictions.taken_along(victims))]
    with state.trial() as trial:
        stop_members(state, victims, "evicted")
        may_start = evictions.justifies(state, evictions.claim_of(state, request), gone)
        if has_started := may_start and scheduler.give_turn(request):
            trial.keep()
    return has_started
