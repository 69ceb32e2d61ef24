"""Asks for a failover check, and announces its answer. `prediction/failover.py` makes it."""

from __future__ import annotations

from msgspec import to_builtins
from msgspec.structs import replace

from moorage.model.nodes import NODE
from moorage.model.plan_requests import ForFailover, PlanAnswer
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.controllers.searches import Searches
from moorage.placement.paging import emit_in_parts
from moorage.placement.rejection import Rejection, rejected
from moorage.search.selector import NodeSelector

STUCK_IN_AN_ENTRY = 100
"""A domain with more is listed several times."""


class FailoverChecks(Controller):
    def __init__(self, selector: NodeSelector, watch: Watch, searches: Searches) -> None:
        super().__init__(selector, watch)
        self._searches = searches

    def check(self, scope: str) -> None:
        if scope != NODE and not any(scope in node.domains for node in self.state.nodes.values()):
            raise Rejection("unknown", f"no node has the label {scope!r}")
        self._searches.accept(ForFailover(scope=scope))

    def take_answer(self, asked: ForFailover, answer: PlanAnswer) -> None:
        if answer.error:
            self.state.apply(rejected("internal", f"the failover search failed: {answer.error}"))
            return
        entries = [
            replace(failure, stuck=failure.stuck[first : first + STUCK_IN_AN_ENTRY])
            for failure in answer.failures
            for first in range(0, len(failure.stuck), STUCK_IN_AN_ENTRY)
        ]
        summary = {"scope": asked.scope, "domains": answer.domains, "survives": not entries}
        summary["exact"] = answer.exact
        emit_in_parts(self.state, "failover_checked", summary, "failures", to_builtins(entries))
