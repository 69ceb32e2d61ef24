"""Carries plans out: holds their room, and starts each step as soon as it can go."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from moorage.model import checker, holds, minimums
from moorage.model.changes import Destination, Shift, StartMove
from moorage.model.effects import MemberStopped, MoveAdvanced, NodeChanged, SpecChanged
from moorage.model.entities import Member, Node, Request
from moorage.model.plan_requests import ForMoves
from moorage.model.tables import Plan, PlanStep, Room
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.controllers.moves import too_busy
from moorage.placement.controllers.searches import Searches
from moorage.scheduling.violations import report_broken_rules
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

SELF_CONTAINED = ("balance", "consolidate", "repair")
"""Plans that are worth going on with when one step no longer can be taken."""


def rehearse(box: Sandbox, moves: Iterable[Destination]) -> list[PlanStep]:
    """Make those of a planner's moves that still can be made, and return them as steps."""
    state, steps = box.state, []
    mark = box.mark()
    for request_id, index, to in moves:
        member, node = state.member(request_id, index), state.nodes.get(to)
        if member and node and box.movable(member) and box.allows(member, node):
            source, frees = member.node.id, dict(member.charge)
            box.shift(member, node)
            steps.append(PlanStep(request_id, index, source, to, frees, dict(member.charge)))
            if box.sound(mark):
                mark = box.mark()
    box.rewind(mark)  # moves whose partners could not follow
    return steps[: len(box.steps)]


@dataclass(eq=False, slots=True)
class _Step:
    plan: _Progress
    key: str
    row: PlanStep
    started: bool = False


@dataclass(eq=False, slots=True)
class _Progress:
    """The steps of one plan that have not finished, in an order that works."""

    key: str
    row: Plan
    steps: dict[_Step, None] = field(default_factory=dict)
    at: dict[str, dict[_Step, None]] = field(default_factory=dict)
    """By node."""
    arrivals: dict[str, dict[_Step, None]] = field(default_factory=dict)
    """By node, the steps to it that have yet to start."""
    bound: dict[_Step, None] = field(default_factory=dict)

    def peak(self, node_id: str) -> Room:
        """The most that the rest of the plan will add to what a node holds now."""
        claim, peak = self.row.claims.get(node_id), Room()
        if not (claim or node_id in self.arrivals):
            return peak
        level: Room = {}
        for step in self.at.get(node_id, ()):
            if step.row.source == node_id:
                for name, amount in step.row.frees.items():
                    level[name] = level.get(name, 0) - amount
            elif not step.started:
                _rise(level, peak, step.row.takes)
        if claim:
            _rise(level, peak, claim)
        return peak

    def note_start(self, step: _Step) -> None:
        step.started = True
        self.forget_arrival(step)

    def forget_arrival(self, step: _Step) -> None:
        del self.arrivals[step.row.to][step]
        if not self.arrivals[step.row.to]:
            del self.arrivals[step.row.to]

    def take_back_start(self, step: _Step) -> None:
        step.started = False
        self.arrivals[step.row.to] = {step: None} | self.arrivals.get(step.row.to, {})


def _rise(level: Room, peak: Room, amounts: Room) -> None:
    for name, amount in amounts.items():
        level[name] = now = level.get(name, 0) + amount
        if now > peak.get(name, 0):
            peak[name] = now


class Plans(Controller):
    """Owns `plans` and `steps`, and their `holds`."""

    def __init__(self, selector: NodeSelector, watch: Watch, searches: Searches) -> None:
        super().__init__(selector, watch)
        self._searches, self._tables = searches, self.state.tables
        self._plans: dict[str, _Progress] = {}
        self._serving: dict[tuple[str, str], _Progress] = {}
        """By cause and subject."""
        self._steps: dict[str, _Step] = {}
        self.of_member: dict[tuple[str, int], list[_Step]] = {}
        """All of a member's steps are in one plan, since no search moves one that has any."""
        self._plans_at: dict[str, dict[_Progress, None]] = {}
        self._to_visit: dict[str, None] = {}
        """Nodes at which a step may have become possible."""
        self._to_review: dict[_Progress, None] = {}
        self.can_advance = False
        self._load()
        plans = self._tables.plans
        watch.on(MoveAdvanced, self._on_move, when=plans)
        watch.on(MemberStopped, self._on_stop, when=plans)
        watch.on(SpecChanged, self._on_spec, when=plans)
        watch.on(NodeChanged, self._on_node, when=plans)
        watch.on_row(self._tables.settings, self._on_setting)

    def is_serving(self, cause: str, subject: str) -> bool:
        return (cause, subject) in self._serving

    def begin(
        self, asked: ForMoves, steps: list[PlanStep], claims: dict[str, Room] | None = None
    ) -> None:
        """Take on a plan that has just been rehearsed."""
        key, row = str(asked.number), Plan(asked.cause, asked.subject, claims or {})
        self.state.put(self._tables.plans, key, row)
        plan = self._enter(key, row)
        for position, step in enumerate(steps):
            self.state.put(self._tables.steps, f"{key}/{position}", step)
            self._enter_step(plan, f"{key}/{position}", step)
        self._hold(plan, *{**plan.at, **row.claims})

    def cancel(self, cause: str, subject: str) -> None:
        """Its purpose is gone, so drop all but the steps that reunite partners."""
        if (plan := self._serving.get((cause, subject))) is None:
            return
        if not plan.bound:
            self._end(plan)
            return
        claims, last = plan.row.claims, next(reversed(plan.bound))
        self._write(plan, replace(plan.row, claims={}))
        while (step := next(reversed(plan.steps))) is not last:
            self._remove(step)
        self._hold(plan, *claims)

    def advance(self) -> None:
        """Start every step that can go, and end the plans that are over or stuck."""
        paused = self.state.settings.paused
        while self._to_visit or self._to_review:
            node_ids, self._to_visit = self._to_visit, {}
            for node_id in () if paused else node_ids:
                if node_id in self._plans_at:
                    self._visit(node_id)
            plans, self._to_review = self._to_review, {}
            for plan in plans:
                if not plan.steps:
                    self._end(plan)
                elif not paused:
                    self._try(next(iter(plan.steps)))
        self.can_advance = False

    def roll_back(self, tables: Container[str]) -> None:
        own = self._tables
        if any(table.name in tables for table in (own.plans, own.steps, own.moves)):
            self._load()
        self._to_visit, self._to_review, self.can_advance = {}, {}, False

    def _load(self) -> None:
        tables = self._tables
        for index in self._plans, self._serving, self._steps, self.of_member, self._plans_at:
            index.clear()
        for key in sorted(tables.plans, key=int):
            self._enter(key, tables.plans[key])
        for key in sorted(tables.steps, key=lambda key: [*map(int, key.split("/"))]):
            self._enter_step(self._plans[key.partition("/")[0]], key, tables.steps[key])
        for plan in self._plans.values():
            plan.bound = {self._steps[key]: None for key in plan.row.bound if key in self._steps}
        for move in tables.moves.values():
            if step := self._steps.get(move.step or ""):
                step.plan.note_start(step)

    def _on_move(self, effect: MoveAdvanced) -> None:
        if not effect.has_ended:
            return
        request = self.state.requests.get(effect.move.id)
        if request and request.spec.terms.max_moving:
            self._wake_steps_of(request)
        for node_id in effect.move.source, effect.move.to:
            if plans := self._plans_at.get(node_id):
                self._look_again([node_id], plans)
        if step := self._steps.get(effect.move.step or ""):
            self._remove(step)
            if effect.event == "failed":
                self._end(step.plan)

    def _on_stop(self, effect: MemberStopped) -> None:
        for step in self._steps_of(effect.member):
            self._remove(step)

    def _on_spec(self, effect: SpecChanged) -> None:
        """The room held for a resized member's steps was reckoned at its old size."""
        if effect.before.terms.max_moving != effect.request.spec.terms.max_moving:
            self._wake_steps_of(effect.request)
        if effect.before.published != effect.request.spec.published:
            for member in effect.request.members.values():
                for step in self._steps_of(member):
                    if not step.started:
                        self._end(step.plan)

    def _on_node(self, effect: NodeChanged) -> None:
        """A plan that needs room on a node which has closed is searched for again."""
        node = effect.node
        if effect.after and (node.open or effect.is_import_mark):
            return
        for plan in list(self._plans_at.get(node.id, ())):
            if effect.after is None or node.id in plan.row.claims:
                self._end(plan)
            for step in list(plan.arrivals.get(node.id, ())):
                self._give_up(step)

    def _on_setting(self, name: str, _: object) -> None:
        self._look_again(self._plans_at, self._plans.values())

    def _look_again(self, node_ids: Iterable[str], plans: Iterable[_Progress] = ()) -> None:
        for node_id in node_ids:
            self._to_visit[node_id] = None
        for plan in plans:
            self._to_review[plan] = None
        self.can_advance = True

    def _wake_steps_of(self, request: Request) -> None:
        steps = [step for step in self._steps.values() if step.row.id == request.id]
        self._look_again((step.row.to for step in steps), (step.plan for step in steps))

    def _steps_of(self, member: Member) -> list[_Step]:
        return list(self.of_member.get((member.request.id, member.index), ()))

    def _visit(self, node_id: str) -> None:
        node, most = self.state.nodes.get(node_id), self.state.settings.max_moving
        for plan in list(self._plans_at[node_id]):
            for step in list(plan.at.get(node_id, ())):
                if node and node.moving >= most:
                    return
                if not step.started:
                    self._try(step)

    def _try(self, step: _Step) -> None:
        plan, row, state = step.plan, step.row, self.state
        if (
            step.started
            or step not in plan.steps
            or self.of_member[row.id, row.index][0] is not step
        ):
            return
        # Arrivals at a node keep their order, so that none takes the room of an earlier one.
        if next(iter(plan.arrivals[row.to])) is not step or too_busy(state, row.source, row.to):
            return
        member, is_first = state.member(row.id, row.index), step is next(iter(plan.steps))
        if member and member.target:
            return  # someone has moved it by hand; its step is judged when that ends
        if member and checker.too_many_moving(member.request):
            return
        to = state.nodes[row.to]
        if member and not is_first and step not in plan.bound and self._needs_partners(member, to):
            return
        with state.trial() as trial:
            plan.note_start(step)
            self._hold(plan, row.to)
            if member and self._start_move(step, member, to):
                trial.keep()
            else:
                plan.take_back_start(step)
        if step.started:
            plan.bound.pop(step, None)
            if row.to in plan.arrivals:  # the next may have waited only for its turn
                self._look_again([row.to])
        elif is_first:  # nothing else of the plan stands in its way, so the plan is stale
            self._give_up(step)

    def _start_move(self, step: _Step, member: Member, to: Node) -> bool:
        """Unless it is illegal, or leaves a minimum count unmet that no later step will meet."""
        state, plan, row = self.state, step.plan, step.row
        grant = self.selector.grant(member.request.spec, to)
        if member.node.id != row.source or checker.move_objection(member, to, grant):
            return False
        mark, at_stake = state.mark(), minimums.stakes(member, to)
        move = StartMove(
            row.id, row.index, state.moves + 1, to.id, grant, plan.row.cause, step.key,
            reasons=row.reasons,
        )  # fmt: skip
        state.apply(move)
        if not (at_stake and minimums.broken(at_stake)):
            return True
        later = {(s.row.id, s.row.index, s.row.to): s for s in plan.steps if not s.started}
        if (needed := minimums.moves_to_mend(state, at_stake, later)) is None:
            return False
        state.rewind(mark)
        state.apply(replace(move, later=needed))
        self._bind(plan, [later[each] for each in needed], minimums.broken(at_stake))
        return True

    def _needs_partners(self, member: Member, to: Node) -> bool:
        """Whether it must wait for its turn, because it cannot go without later steps."""
        if not (at_stake := minimums.stakes(member, to)):
            return False
        with self.state.trial():
            self.state.apply(Shift(member.request.id, member.index, to.id, None))
            return bool(minimums.broken(at_stake))

    def _bind(self, plan: _Progress, steps: list[_Step], short: list[Member]) -> None:
        plan.bound |= dict.fromkeys(steps)
        owed = plan.row.owed if len(plan.bound) > len(steps) else []
        owed = [*owed, *((member.request.id, member.index) for member in short)]
        self._write(plan, replace(plan.row, bound=[step.key for step in plan.bound], owed=owed))
        self._look_again(step.row.to for step in steps)

    def _give_up(self, step: _Step) -> None:
        plan = step.plan
        if step not in plan.steps:
            return
        if plan.row.cause in SELF_CONTAINED and step not in plan.bound:
            self._remove(step)
        else:
            self._searches.pay_for_stale_plan()
            self._end(plan)

    def _end(self, plan: _Progress) -> None:
        """Moves under way go on by themselves."""
        if self._plans.pop(plan.key, None) is None:
            return
        state, row = self.state, plan.row
        self._serving.pop((row.cause, row.subject), None)
        node_ids, plan.row = {**plan.at, **row.claims}, replace(row, claims={})
        for step in list(plan.steps):
            self._remove(step, hold=False)
        self._hold(plan, *node_ids)
        state.put(self._tables.plans, plan.key, None)
        report_broken_rules(state, filter(None, (state.member(*key) for key in row.owed)))

    def _write(self, plan: _Progress, row: Plan) -> None:
        plan.row = row
        self.state.put(self._tables.plans, plan.key, row)

    def _hold(self, plan: _Progress, *node_ids: str) -> None:
        """Make the plan's holds on these nodes what it still needs there."""
        for node_id in node_ids:
            key = holds.plan_key(plan.key, node_id)
            peak = plan.peak(node_id) if node_id in self.state.nodes else {}
            if (peak or None) != self._tables.holds.get(key):
                self.state.put(self._tables.holds, key, peak or None)
            is_done = node_id not in plan.at and node_id not in plan.row.claims
            if is_done and node_id in self._plans_at:
                self._plans_at[node_id].pop(plan, None)
                if not self._plans_at[node_id]:
                    del self._plans_at[node_id]

    def _enter(self, key: str, row: Plan) -> _Progress:
        plan = self._plans[key] = _Progress(key, row)
        if row.subject:
            self._serving[row.cause, row.subject] = plan
        for node_id in row.claims:
            self._plans_at.setdefault(node_id, {})[plan] = None
        self._look_again((), [plan])
        return plan

    def _enter_step(self, plan: _Progress, key: str, row: PlanStep) -> None:
        step = self._steps[key] = _Step(plan, key, row)
        plan.steps[step] = None
        plan.arrivals.setdefault(row.to, {})[step] = None
        self.of_member.setdefault((row.id, row.index), []).append(step)
        for node_id in row.source, row.to:
            plan.at.setdefault(node_id, {})[step] = None
            self._plans_at.setdefault(node_id, {})[plan] = None
        self._to_visit[row.to] = None

    def _remove(self, step: _Step, hold: bool = True) -> None:
        plan, row = step.plan, step.row
        self.state.put(self._tables.steps, step.key, None)
        del self._steps[step.key], plan.steps[step]
        plan.bound.pop(step, None)
        if not step.started:
            plan.forget_arrival(step)
        (own := self.of_member[row.id, row.index]).remove(step)
        if not own:
            del self.of_member[row.id, row.index]
        for node_id in row.source, row.to:
            del plan.at[node_id][step]
            if not plan.at[node_id]:
                del plan.at[node_id]
        self._look_again((row.source, row.to), [plan])
        if hold:
            self._hold(plan, row.source, row.to)
