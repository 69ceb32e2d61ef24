"""A drain, from its command to `drained`.

1. `drain` cordons the node and writes its row.
2. `next_search` asks for moves, and again whenever something changes that might help.
3. `take_answer` hands the moves to `Plans`, or announces `drain_blocked`.
4. `reconcile` announces `drained` once the node is empty. An `uncordon` calls the drain off.
"""

from __future__ import annotations

from collections.abc import Container
from operator import attrgetter

from moorage.model.effects import MemberStopped, MoveAdvanced, NodeChanged
from moorage.model.entities import Member, Node
from moorage.model.moves import MOST_FAILURES
from moorage.model.plan_requests import ForDrain, PlanAnswer
from moorage.model.tables import Drain
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.controllers.plans import Plans, rehearse
from moorage.placement.controllers.searches import Searches
from moorage.placement.handlers.nodes import set_cordoned
from moorage.scheduling.diagnosis import forbidden
from moorage.scheduling.obstacles import describe_rules, needs, some_of
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

NAMED = 10


class Drains(Controller):
    """Owns `drains`."""

    def __init__(
        self, selector: NodeSelector, watch: Watch, searches: Searches, plans: Plans
    ) -> None:
        super().__init__(selector, watch)
        self._searches, self._plans = searches, plans
        self._table = table = self.state.tables.drains
        self._tried: dict[str, int] = {}
        """By node, the revision at which moves were last sought."""
        self._to_check: dict[str, None] = {}
        watch.on(MemberStopped, lambda effect: self._check(effect.member.node.id), when=table)
        watch.on(MoveAdvanced, lambda e: self._check(e.move.source, e.move.to), when=table)
        watch.on(NodeChanged, self._on_node, when=table)

    def drain(self, node_id: str) -> None:
        set_cordoned(self.state, node_id, True)
        self.state.put(self._table, node_id, Drain(stuck=None))
        self._tried.pop(node_id, None)
        self._check(node_id)

    def next_search(self) -> ForDrain | None:
        searches = self._searches
        for node_id in sorted(self._table, key=lambda each: (self._tried.get(each, -1), each)):
            tried = self._tried.get(node_id)
            is_due = tried is None or (tried < searches.revision and searches.may_search_again)
            if is_due and not self._plans.is_serving("drain", node_id):
                self._tried[node_id] = searches.revision
                return ForDrain(subject=node_id, brief=searches.is_brief)
        return None

    def is_held_back(self) -> bool:
        return bool(self._table) and not self._searches.may_search_again

    def take_answer(self, request: ForDrain, answer: PlanAnswer) -> None:
        if request.subject not in self._table:
            return
        node = self.state.nodes[request.subject]
        present = len(node.members)
        with Sandbox(self.selector) as box:
            steps = rehearse(box, answer.steps)
            helps = len(node.members) < present
        if helps:
            self._plans.begin(request, steps)
            return
        self._searches.pay_for(answer)
        if answer.steps:
            self._searches.note_change()  # they are stale; the allowance bounds how often
        else:
            self._report_blocked(node, answer.error)

    def reconcile(self) -> None:
        to_check, self._to_check, self.has_work = self._to_check, {}, False
        for node_id in to_check:
            if node_id in self._table and not self.state.nodes[node_id].members:
                self._end(node_id)
                self.state.emit("drained", node=node_id)

    def roll_back(self, tables: Container[str]) -> None:
        self._tried, self._to_check = dict.fromkeys(self._table, 0), {}

    def _check(self, *node_ids: str) -> None:
        self._to_check |= dict.fromkeys(node_ids)
        self.has_work = True

    def _on_node(self, effect: NodeChanged) -> None:
        if effect.node.id in self._table and not (effect.after and effect.after.get("cordoned")):
            self._end(effect.node.id)
            self._plans.cancel("drain", effect.node.id)

    def _end(self, node_id: str) -> None:
        self.state.put(self._table, node_id, None)
        self._tried.pop(node_id, None)

    def _report_blocked(self, node: Node, error: str | None) -> None:
        """Announce what cannot leave, unless that is as it was last announced."""
        stuck, causes = what_is_stuck(self.selector, node)
        if error:
            causes = [f"the search for moves failed, and will be made again: {error}"]
        # One that is given up on is news, although it was stuck before.
        failed = self.state.tables.failed_moves
        given_up = {key for key, row in failed.items() if row.count >= MOST_FAILURES}
        names = [each.name + "!" * (each.key in given_up) for each in stuck[:NAMED]]
        row = Drain([len(stuck), *([error] if error else names)])
        if stuck and self._table[node.id] != row:
            self.state.put(self._table, node.id, row)
            self.state.emit("drain_blocked", node=node.id, detail="; ".join(causes))


def what_is_stuck(selector: NodeSelector, node: Node) -> tuple[list[Member], list[str]]:
    """The members that no move takes off a node, and a sentence on each of the first."""
    with Sandbox(selector) as box:
        members = sorted(node.members, key=attrgetter("generation"))
        # What is on its way out, or in another plan, is not stuck.
        stuck = [m for m in members if box.settled(m) or not (m.move or m.request.spec.movable)]
        causes = [f"{member.name} {_why_stuck(box, member)}" for member in stuck[:NAMED]]
    return stuck, causes + [f"and {len(stuck) - NAMED} more"] * (len(stuck) > NAMED)


def _why_stuck(box: Sandbox, member: Member) -> str:
    spec = member.request.spec
    if not spec.movable:
        return "is not movable"
    if (failures := box.failures(member)) >= MOST_FAILURES:
        return f"has failed to move {failures} times; send `drain` or `move` to try again"
    survey = box.selector.survey(spec)
    fitting, allowed = survey.copies > 0, survey.verdicts >= 0
    able = {node.id for node in box.selector.nodes_at(fitting & allowed)}
    if (fitting & allowed & ~box.targets).any() or not able.isdisjoint(box.avoids(member)):
        return "waits, because a move to the node that could take it has just failed"
    fitting &= box.targets
    if not fitting.any():
        holders = sorted(box.selector.state.tables.reservations)
        reserved = f" (some is reserved for {some_of(holders)})" if holders else ""
        return f"needs {needs(spec)}, and no open node has room, even after moves{reserved}"
    if not (fitting & allowed).any():
        return f"cannot go: {describe_rules(forbidden(box.selector, spec, survey, fitting))}"
    if spec.minimums or any(tag_count.watchers for tag_count in spec.counted_in):
        return "cannot leave without partners that need it, and they cannot all follow"
    return "could go now, but could not when moves were last sought"
