"""Answers placement's plan requests: with a search for moves, or with a rehearsal."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial

from moorage.migration.drain_series import plan_in_turn
from moorage.migration.planner import Planner
from moorage.model.cluster_state import ClusterState
from moorage.model.plan_requests import ForDrain, ForDrainPreview, ForFailover, PlanAnswer
from moorage.model.wire import Command, answer_to
from moorage.prediction.drain_preview import preview_drain
from moorage.prediction.failover import check_failover
from moorage.search.selector import NodeSelector

log = logging.getLogger(__name__)


def answerer(state: ClusterState) -> Callable[[str], Command]:
    return partial(answer, NodeSelector(state))


def answer(selector: NodeSelector, key: str) -> Command:
    """No I/O, and the state is left as it was."""
    state = selector.state
    asked = state.tables.plan_requests[key]
    try:
        with state.trial():
            if isinstance(asked, ForFailover):
                found = check_failover(selector, asked)
            elif isinstance(asked, ForDrainPreview):
                found = preview_drain(selector, asked)
            elif isinstance(asked, ForDrain):
                found = plan_in_turn(selector, asked)
            else:
                found = Planner(selector).search(asked)
    except Exception as error:  # a search must never stop its pool
        log.exception("the search %r failed in pool %r", key, state.pool)
        found = PlanAnswer(asked.number, error=repr(error))
    return answer_to(state.pool, asked.number, found)
