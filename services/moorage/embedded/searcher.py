"""Answers one table's jobs on copies of the state, so that placement need not wait."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from msgspec.json import Decoder

from moorage import observe
from moorage.messaging.follower import Replica, apply_decision
from moorage.messaging.protocol import Head, Snapshot
from moorage.model.cluster_state import ClusterState
from moorage.model.rows import StoredRows
from moorage.model.tables import PLAN_REQUESTS
from moorage.model.wire import Command, Decision

MOST_COPIES = 8
_read_decisions = Decoder(list[Decision]).decode


class Searcher:
    def __init__(self, table: str) -> None:
        self.table = table
        self.copies: dict[str, Replica] = {}
        self.is_abandoned = False

    def answer(self, pool: str, news: StoredRows | bytearray) -> Command | None:
        """Bring the pool's copy up to date, and answer its oldest ask. A failure drops the copy."""
        if isinstance(news, bytearray):
            copy = self.copies.pop(pool)
            for line in news.splitlines():
                for decision in _read_decisions(line):
                    apply_decision(copy.state, decision)
        else:
            self.copies.pop(pool, None)
            copy = Replica(pool, Snapshot(head=Head(), tables=news), 0, self._answerer)
        command = None
        if jobs := copy.state.tables.jobs(self.table):
            with observe.timing_search("plan" if self.table == PLAN_REQUESTS else "schedule"):
                command = copy.answer(min(jobs, key=lambda key: jobs[key].number))
        self.copies[pool] = copy
        if len(self.copies) > MOST_COPIES:
            del self.copies[next(iter(self.copies))]
        return command

    def _answerer(self, state: ClusterState) -> Callable[[str], Command]:
        # Imported late, as their kernels would slow every start.
        if self.table == PLAN_REQUESTS:
            from moorage.prediction.answers import answerer

            return answerer(state)
        from moorage.batch.answer import answer

        return partial(answer, state, is_abandoned=lambda: self.is_abandoned)
