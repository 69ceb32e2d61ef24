"""When a waiting request would start: the pool is rehearsed as its members' `runs_for` run out."""

from __future__ import annotations

from moorage.model.entities import Request
from moorage.prediction.proof import SEARCH_WORK
from moorage.prediction.rehearsal import Rehearsal

MOST_STEPS = 2_000


def expected_start(rehearsal: Rehearsal, request: Request) -> float | None:
    """On the pool's clock, if nothing more arrives and no work ends but by its `runs_for`."""
    state, waiting = rehearsal.state, request.unplaced()
    stop_at, now = rehearsal.work + SEARCH_WORK, state.clock

    def has_started() -> bool:
        return request.unplaced() < waiting

    try:
        with rehearsal.attempt():
            for _ in range(MOST_STEPS):
                if not rehearsal.pass_time():
                    break
                rehearsal.play_out(has_started, stop_at - rehearsal.work)
                if has_started():
                    return state.clock
    finally:
        state.clock = now
    return None
