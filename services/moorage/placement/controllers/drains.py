"""A drain, from its command to `drained`.

1. `drain` cordons the nodes and writes a row for each. Those named together are planned as one.
2. `next_search` asks for moves, and again whenever something changes that might help.
3. `take_answer` hands the moves to `Plans`, or announces `drain_blocked`.
4. `reconcile` announces `drained` once a node is empty. An `uncordon` calls its drain off.
"""

from __future__ import annotations

from collections.abc import Container

from msgspec.structs import replace

from moorage.model import audit, commands, evictions
from moorage.model.changes import SetNode
from moorage.model.effects import MemberStopped, MoveAdvanced, NodeChanged
from moorage.model.entities import Node
from moorage.model.moves import MOST_FAILURES
from moorage.model.plain_json import Json
from moorage.model.plan_requests import ForDrain, ForDrainPreview, PlanAnswer
from moorage.model.tables import Drain, Plan, PlanStep, member_key
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.controllers.plans import Plans, rehearse
from moorage.placement.controllers.searches import Searches, take_number, victims_of
from moorage.placement.paging import emit_in_parts
from moorage.placement.plan_reports import quality_of
from moorage.placement.rejection import known_node, rejected
from moorage.placement.stuck import NAMED, outlook, what_is_stuck
from moorage.scheduling.stopping import stop_members
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

CAUSE = "drain"


class Drains(Controller):
    """Owns `drains`."""

    def __init__(
        self, selector: NodeSelector, watch: Watch, searches: Searches, plans: Plans
    ) -> None:
        super().__init__(selector, watch)
        self._searches, self._plans = searches, plans
        tables = self.state.tables
        self._table = table = tables.drains
        self._tried: dict[str, int] = {}
        """By group, the revision at which moves were last sought."""
        self._to_check: dict[str, None] = {}
        self._groups: dict[str, set[str]] = {}
        """The nodes of each."""
        self._unserved: set[str] = set()
        """The groups that may have no plan."""
        self._load()
        watch.on_row(tables.plans, self._on_plan)
        watch.on(MemberStopped, lambda effect: self._check(effect.member.node.id), when=table)
        watch.on(MoveAdvanced, lambda e: self._check(e.move.source, e.move.to), when=table)
        watch.on(NodeChanged, self._on_node, when=table)
        watch.on_row(tables.drift, lambda node_id, _: self._check(node_id))
        watch.on_row(tables.agents, lambda node_id, _: self._check(node_id))
        watch.on_row(tables.stopping, lambda *_: self._check(*table))

    def drain(self, body: commands.Drain, ref: str | None) -> None:
        state = self.state
        names = [body.node] if isinstance(body.node, str) else body.node
        nodes = [known_node(state, name) for name in names]
        avoid = body.avoid or []
        if body.dry_run:
            asked = ForDrainPreview(nodes=names, evict=body.evict, avoid=avoid, ref=ref)
            self._searches.accept(asked)
            return
        state.emit(
            "accepted", **({"node": body.node} if isinstance(body.node, str) else {"nodes": names})
        )
        group = names[0]
        self._regroup(group, names)
        for node in nodes:
            state.apply(SetNode(node.id, node.fields | {"cordoned": True}))
            if node.id in self._table and (before := self._group_of(node.id)) != group:
                self._plans.cancel(CAUSE, before)
            row = Drain(stuck=None, evict=body.evict, group=None if node.id == group else group)
            self._write(node.id, replace(row, avoid=avoid))
        self._tried.pop(group, None)
        self._check(*names)

    def next_search(self) -> ForDrain | None:
        if not self._unserved:
            return None
        searches, tried = self._searches, self._tried
        self._unserved = {g for g in self._unserved if not self._plans.is_serving(CAUSE, g)}
        before = searches.revision if searches.may_search_again else 0
        due = [
            (tried.get(group, -1), nodes, group)
            for group in self._unserved
            if tried.get(group, -1) < before
            if (nodes := sorted(n for n in self._groups[group] if self.state.nodes[n].members))
        ]
        if not due:
            return None
        _, nodes, group = min(due)
        is_quick, tried[group] = group in tried and not searches.may_solve, searches.revision
        return ForDrain(
            subject=group,
            nodes=nodes,
            evict=self._may_evict(nodes),
            avoid=self._table[nodes[0]].avoid,
            brief=searches.is_brief,
            quick=is_quick,
        )

    def is_held_back(self) -> bool:
        return bool(self._table) and not self._searches.may_search_again

    def take_answer(self, asked: ForDrain, answer: PlanAnswer) -> None:
        self._take_plan(asked, answer)
        for further, plan in answer.then:
            if not self._plans.is_serving(CAUSE, further.subject):
                self._take_plan(replace(further, number=take_number(self.state)), plan)

    def take_preview(self, asked: ForDrainPreview, answer: PlanAnswer) -> None:
        if answer.error:
            self.state.apply(rejected("internal", f"the dry run of a drain failed: {answer.error}"))
        else:
            fields: Json = answer.report | ({"for": asked.ref} if asked.ref else {})
            emit_in_parts(self.state, "planned", fields, "moves", fields.pop("moves"))

    def reconcile(self) -> None:
        to_check, self._to_check, self.has_work = self._to_check, {}, False
        for node_id in (each for each in to_check if each in self._table):
            node, row = self.state.nodes[node_id], self._table[node_id]
            if node.members and not row.stuck:
                continue
            unbooked = audit.unbooked_work(self.state, node)
            if not (node.members or unbooked):
                self._end(node_id)
                self.state.emit("drained", node=node_id)
            elif not node.members or unbooked != row.unbooked:
                self._report_blocked(node)

    def roll_back(self, tables: Container[str]) -> None:
        self._load()
        self._tried, self._to_check = dict.fromkeys(self._groups, 0), {}

    def _load(self) -> None:
        self._groups = {}
        for node_id in self._table:
            self._groups.setdefault(self._group_of(node_id), set()).add(node_id)
        self._unserved = set(self._groups)

    def _write(self, node_id: str, row: Drain | None) -> None:
        """For a row that comes, goes or may change its group."""
        if node_id in self._table:
            self._groups[group := self._group_of(node_id)].remove(node_id)
            if not self._groups[group]:
                del self._groups[group]
                self._unserved.discard(group)
        self.state.put(self._table, node_id, row)
        if row:
            self._groups.setdefault(group := self._group_of(node_id), set()).add(node_id)
            self._unserved.add(group)

    def _on_plan(self, _: str, before: Plan | None) -> None:
        if before and before.cause == CAUSE and before.subject in self._groups:
            self._unserved.add(before.subject)

    def _take_plan(self, asked: ForDrain, answer: PlanAnswer) -> None:
        state = self.state
        names = [
            each
            for each in asked.nodes or [asked.subject]
            if each in self._table and self._group_of(each) == asked.subject
        ]
        nodes = [state.nodes[each] for each in names]
        if not nodes or self._table[names[0]].avoid != asked.avoid:  # called off, or sent again
            return
        if steps := self._rehearse(nodes, answer):
            self._plans.begin(asked, steps)
            is_whole = len(steps) == len(answer.steps)
            plan = {"count": len(steps), **quality_of(state, answer.quality, is_whole)}
            for name in names:
                state.put(self._table, name, replace(self._table[name], plan=plan, outlook=None))
            return
        self._searches.pay_for(answer)
        if answer.steps:
            self._searches.note_unusable_plan()
            return
        for node in nodes:
            self._report_blocked(node, answer)

    def _rehearse(self, nodes: list[Node], answer: PlanAnswer) -> list[PlanStep]:
        """The steps, if they still help. Then their victims have been evicted."""
        state, victims = self.state, victims_of(self.selector, answer)
        if answer.victims and not (victims and self._may_evict([node.id for node in nodes])):
            return []
        gone = [each.request.spec for each in (*victims, *evictions.taken_along(victims))]
        with state.trial() as trial:
            stop_members(state, victims, "evicted")
            present = sum(len(node.members) for node in nodes)
            with Sandbox(self.selector, planned=self._plans.of_member, chooses=False) as box:
                steps = rehearse(box, answer.steps)
                helps = sum(len(node.members) for node in nodes) < present
            movers = (evictions.Claim(state.requests[step.id].spec, 0) for step in steps)
            if not helps or (gone and not any(evictions.justifies(state, m, gone) for m in movers)):
                return []
            trial.keep()
        return steps

    def _regroup(self, group: str, names: list[str]) -> None:
        """Those of a group that a new drain leaves out go on under the first of their names."""
        others = sorted(self._groups.get(group, set()).difference(names))
        if others:
            self._plans.cancel(CAUSE, group)
        for node_id in others:
            first = None if node_id == others[0] else others[0]
            self._write(node_id, replace(self._table[node_id], group=first))

    def _may_evict(self, node_ids: list[str]) -> bool:
        """Not while the pool is paused, since the move could not follow."""
        return not self.state.settings.paused and all(self._table[n].evict for n in node_ids)

    def _group_of(self, node_id: str) -> str:
        return self._table[node_id].group or node_id

    def _check(self, *node_ids: str) -> None:
        if self._table:
            self._to_check |= dict.fromkeys(node_ids)
            self.has_work = True

    def _on_node(self, effect: NodeChanged) -> None:
        if (node_id := effect.node.id) not in self._table:
            return
        if effect.after and effect.after.get("cordoned"):
            self._check(node_id)
        else:
            group = self._group_of(node_id)
            self._end(node_id)
            self._plans.cancel(CAUSE, group)

    def _end(self, node_id: str) -> None:
        group = self._group_of(node_id)
        self._write(node_id, None)
        if group not in self._groups:
            self._tried.pop(group, None)

    def _report_blocked(self, node: Node, answer: PlanAnswer | None = None) -> None:
        """Announce what cannot leave, unless that is as it was last announced."""
        state, before = self.state, self._table[node.id]
        stuck, causes = what_is_stuck(self.selector, node)
        # One that is given up on is news, although it was stuck before.
        failed = state.tables.failed_moves
        given_up = {key for key, row in failed.items() if row.count >= MOST_FAILURES}
        names = [
            each.name + "!" * (member_key(each.request.id, each.index) in given_up)
            for each in stuck[:NAMED]
        ]
        words = before.outlook if stuck else None
        if answer and answer.error:
            names = causes = [
                f"the search for moves failed, and will be made again: {answer.error}"
            ]
        elif answer and stuck:
            words = outlook(state, answer.blockage) if answer.blockage else None
        unbooked = audit.unbooked_work(state, node)
        row = replace(
            before, stuck=[len(stuck), *names], unbooked=unbooked, outlook=words, plan=None
        )
        if row != before and (stuck or unbooked or before.unbooked):
            state.put(self._table, node.id, row)
        if (stuck or unbooked) and replace(row, plan=before.plan) != before:
            detail = "; ".join(causes) + (f". {words}" if words else "")
            state.emit("drain_blocked", node=node.id, detail=detail)
