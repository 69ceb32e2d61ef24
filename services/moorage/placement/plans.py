"""Carries plans out: holds their room, and starts each step as soon as it can go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from moorage.model import floors
from moorage.model.moves import MOVING
from moorage.model.requests import Member
from moorage.model.wire import Json

if TYPE_CHECKING:
    from moorage.placement.desk import Desk

Amounts = dict[str, int]
SELF_CONTAINED = ("balance", "consolidate", "repair")
"""Plans that are worth going on with when one step no longer can be taken."""


@dataclass(eq=False, slots=True)
class Step:
    plan: Plan
    key: str
    id: str
    index: int
    source: str
    to: str
    frees: Amounts
    takes: Amounts
    started: bool = False


@dataclass(eq=False, slots=True)
class Plan:
    key: str
    cause: str
    subject: str
    claims: dict[str, Amounts]
    """By node, the room that is the point of the plan."""
    steps: dict[Step, None] = field(default_factory=dict)
    """Those not yet finished, in an order that works."""
    at: dict[str, dict[Step, None]] = field(default_factory=dict)
    of: dict[tuple[str, int], list[Step]] = field(default_factory=dict)
    bound: dict[Step, None] = field(default_factory=dict)
    """Steps that must follow, to meet lower bounds that earlier ones left unmet."""

    def peak(self, node: str) -> Amounts:
        """The most that the rest of the plan will add to what a node holds now."""
        level: Counter[str] = Counter()
        peak: Counter[str] = Counter()
        for step in self.at.get(node, ()):
            if step.source == node:
                level.subtract(step.frees)
            elif not step.started:
                level.update(step.takes)
                peak |= level
        level.update(self.claims.get(node))
        return dict(peak | level)


class Plans:
    """Rebuilt from the records `plans`, `steps`, `holds` and `moves`."""

    def __init__(self, desk: Desk) -> None:
        self._desk, self._books = desk, desk.books
        records = desk.books.records
        self.all: dict[str, Plan] = {}
        self.serving: dict[tuple[str, str], Plan] = {}
        """By cause and subject."""
        self._steps: dict[str, Step] = {}
        self._plans_at: dict[str, dict[Plan, None]] = {}
        self._busy: Counter[str] = Counter()
        self.to_visit: dict[str, None] = {}
        """Nodes at which a step may have become possible."""
        self.to_review: dict[Plan, None] = {}
        for key in sorted(records["plans"], key=int):
            self._enter(key, records["plans"][key])
        for key in sorted(records["steps"], key=lambda key: [*map(int, key.split("/"))]):
            self._enter_step(self.all[key.partition("/")[0]], key, records["steps"][key])
        for plan in self.all.values():
            keys = records["plans"][plan.key].get("bound", ())
            plan.bound = {self._steps[key]: None for key in keys if key in self._steps}
        self.underway: dict[str, None] = {}
        """The moves that have not stalled, oldest first."""
        for key in sorted(records["moves"], key=int):
            move = records["moves"][key]
            if move["state"] == MOVING:
                self.underway[key] = None
            self._busy.update((move["from"], move["to"]))
            if step := self._steps.get(move["step"]):
                step.started = True

    def begin(self, number: int, fields: Json, steps: Iterable[list[object]]) -> None:
        """Take on a plan that has just been rehearsed."""
        key = str(number)
        self._books.apply(("put", "plans", key, fields))
        plan = self._enter(key, fields)
        for position, step in enumerate(steps):
            self._books.apply(("put", "steps", f"{key}/{position}", step))
            self._enter_step(plan, f"{key}/{position}", step)
        for node in {**plan.at, **plan.claims}:
            self._hold(plan, node)

    def start_move(self, member: Member, to: str, cause: str, step: Step | None = None) -> bool:
        """Start a move that is legal as it stands, unless it would leave a lower bound unmet."""
        books = self._books
        mark, at_stake = books.mark(), floors.stakes(member, books.nodes[to])
        grant, key = (
            self._desk.finder.grant(member.request.spec, books.nodes[to]),
            step and step.key,
        )
        about = member.request.id, member.index, books.moves + 1, to, grant, cause, key
        books.apply(("move", *about, ()))
        if at_stake and floors.broken(at_stake):
            later = {(s.id, s.index, s.to): s for s in self._after(step)}
            needed = floors.moves_to_mend(books, at_stake, later)
            books.rewind(mark)
            if needed is None or step is None:
                return False
            books.apply(("move", *about, needed))
            self._bind(step.plan, [later[each[0], each[1], each[2]] for each in needed], at_stake)
        self._busy.update((member.node.id, to))
        self.underway[str(member.move)] = None
        if self._desk.queue.lines:
            self._desk.queue.note_stop(member.request.spec)  # its tags now count elsewhere too
        return True

    def too_busy(self, *nodes: str) -> str | None:
        most = self._books.settings["max_moving"]
        for node in nodes:
            if self._busy[node] >= most:
                return (
                    f"{node} already has {self._busy[node]} moves under way; max_moving is {most}"
                )
        return None

    def note_move_end(self, move: Json, failed: bool) -> None:
        for node in move["from"], move["to"]:
            self._busy[node] -= 1
            if not self._busy[node]:
                del self._busy[node]
            self.to_visit[node] = None
            self.to_review |= self._plans_at.get(node, {})
        if step := self._steps.get(move["step"]):
            self._remove(step)
            if failed:
                self.end(step.plan)

    def note_stop(self, member: Member) -> None:
        for plan in list(self.all.values()):
            for step in list(plan.of.get((member.request.id, member.index), ())):
                self._remove(step)

    def note_resize(self, member: Member) -> None:
        """The room held for its steps was reckoned at its old size."""
        for plan in list(self.all.values()):
            if any(not step.started for step in plan.of.get((member.request.id, member.index), ())):
                self.end(plan)

    def note_closed(self, node: str) -> None:
        """A plan that needs room on a node which has closed is searched again."""
        for plan in list(self._plans_at.get(node, ())):
            arrives = any(step.to == node and not step.started for step in plan.at.get(node, ()))
            if node in plan.claims or (arrives and plan.cause not in SELF_CONTAINED):
                self.end(plan)
            elif arrives:
                for step in [step for step in plan.at[node] if step.to == node]:
                    self._give_up(step)

    def note_removed(self, node: str) -> None:
        for plan in list(self._plans_at.get(node, ())):
            self.end(plan)

    def cancel(self, cause: str, subject: str) -> None:
        """Its purpose is gone, so drop all but the steps that reunite partners."""
        if plan := self.serving.get((cause, subject)):
            if not plan.bound:
                return self.end(plan)
            claims, plan.claims = plan.claims, {}
            self._record(plan, claims={})
            last = next(reversed(plan.bound))
            while (step := next(reversed(plan.steps))) is not last:
                self._remove(step)
            for node in claims:
                self._hold(plan, node)
        return None

    def visit_all(self) -> None:
        self.to_visit |= dict.fromkeys(self._plans_at)
        self.to_review |= dict.fromkeys(self.all.values())

    def advance(self) -> None:
        """Start every step that can go, and end the plans that are over or stuck."""
        paused = self._books.settings["paused"]
        while self.to_visit or self.to_review:
            nodes, self.to_visit = self.to_visit, {}
            for node in () if paused else nodes:
                self._visit(node)
            plans, self.to_review = self.to_review, {}
            for plan in plans:
                if plan.key not in self.all:
                    continue
                if not plan.steps:
                    self.end(plan, complete=True)
                elif not paused:
                    self._try(next(iter(plan.steps)))

    def end(self, plan: Plan, complete: bool = False) -> None:
        """Moves under way go on by themselves."""
        if plan.key not in self.all:
            return
        owed = self._books.records["plans"][plan.key].get("owed", ())
        claims, plan.claims = plan.claims, {}
        nodes = {**plan.at, **claims}
        for step in list(plan.steps):
            self._remove(step, hold=False)
        for node in nodes:
            self._hold(plan, node)
        del self.all[plan.key]
        self.serving.pop((plan.cause, plan.subject), None)
        self._books.apply(("put", "plans", plan.key, None))
        self._desk.waiting.patience.note_unheld(max(len(nodes), 1))
        self._desk.searches.note_change()
        self._desk.report_broken(filter(None, (self._books.member(*key) for key in owed)))
        if complete or plan.cause == "resize":
            self._desk.serve(plan.cause, plan.subject)

    def _visit(self, node: str) -> None:
        most = self._books.settings["max_moving"]
        for plan in list(self._plans_at.get(node, ())):
            for step in list(plan.at.get(node, ())):
                if self._busy[node] >= most:
                    return
                self._try(step)

    def _try(self, step: Step) -> None:
        plan, books = step.plan, self._books
        if step.started or step not in plan.steps or plan.of[step.id, step.index][0] is not step:
            return
        if self.too_busy(step.source, step.to):
            return
        # Arrivals at a node keep their order, so that none takes the room of an earlier one.
        if next(s for s in plan.at[step.to] if s.to == step.to and not s.started) is not step:
            return
        member, mark = books.member(step.id, step.index), books.mark()
        first = step is next(iter(plan.steps))
        if member and member.twin:
            return  # someone has moved it by hand; its step is judged when that ends
        if member and not first and step not in plan.bound and self._needs_company(member, step):
            return
        step.started = True
        self._hold(plan, step.to)
        if (
            member
            and member.node.id == step.source
            and not self._desk.move_objection(member, books.nodes[step.to])
            and self.start_move(member, step.to, plan.cause, step)
        ):
            plan.bound.pop(step, None)
            self.to_visit[step.to] = None
            return
        books.rewind(mark)
        step.started = False
        if first:  # nothing else of the plan stands in its way, so the plan is stale
            self._give_up(step)

    def _needs_company(self, member: Member, step: Step) -> bool:
        """Whether it must wait for its turn, because it cannot go without later steps."""
        to = self._books.nodes[step.to]
        if not (at_stake := floors.stakes(member, to)):
            return False
        mark = self._books.mark()
        self._books.apply(("shift", step.id, step.index, step.to, None))
        unsound = floors.broken(at_stake)
        self._books.rewind(mark)
        return bool(unsound)

    def _give_up(self, step: Step) -> None:
        plan = step.plan
        if plan.cause not in SELF_CONTAINED or step in plan.bound:
            self._desk.searches.note_stale()
            self.end(plan)
        elif step in plan.steps and not step.started:
            self._remove(step)

    def _after(self, step: Step | None) -> Iterator[Step]:
        return (s for s in step.plan.steps if not s.started) if step else iter(())

    def _bind(self, plan: Plan, steps: list[Step], at_stake: list[floors.Stake]) -> None:
        plan.bound |= dict.fromkeys(steps)
        owed = [[member.request.id, member.index] for member in floors.broken(at_stake)]
        before = (
            self._books.records["plans"][plan.key].get("owed", [])
            if len(plan.bound) > len(steps)
            else []
        )
        self._record(plan, bound=[step.key for step in plan.bound], owed=[*before, *owed])
        self.to_visit |= dict.fromkeys(step.to for step in steps)

    def _record(self, plan: Plan, **fields: object) -> None:
        record = self._books.records["plans"][plan.key]
        self._books.apply(("put", "plans", plan.key, record | fields))

    def _hold(self, plan: Plan, node: str) -> None:
        key, peak = f"{plan.key}/{node}", plan.peak(node) if node in self._books.nodes else {}
        if peak != (held := self._books.records["holds"].get(key, {})):
            self._books.apply(("put", "holds", key, peak or None))
            if any(amount > peak.get(name, 0) for name, amount in held.items()):
                self._desk.freed[self._books.nodes[node]] = None
        if node not in plan.at and node not in plan.claims and node in self._plans_at:
            self._plans_at[node].pop(plan, None)
            if not self._plans_at[node]:
                del self._plans_at[node]

    def _enter(self, key: str, fields: Json) -> Plan:
        plan = self.all[key] = Plan(key, fields["cause"], fields["subject"], fields["claims"])
        if plan.subject:
            self.serving[plan.cause, plan.subject] = plan
        for node in plan.claims:
            self._plans_at.setdefault(node, {})[plan] = None
        self.to_review[plan] = None
        return plan

    def _enter_step(self, plan: Plan, key: str, record: list[Any]) -> None:
        step = self._steps[key] = Step(plan, key, *record)
        plan.steps[step] = None
        plan.of.setdefault((step.id, step.index), []).append(step)
        for node in step.source, step.to:
            plan.at.setdefault(node, {})[step] = None
            self._plans_at.setdefault(node, {})[plan] = None
        self.to_visit[step.to] = None

    def _remove(self, step: Step, hold: bool = True) -> None:
        plan = step.plan
        self._books.apply(("put", "steps", step.key, None))
        del self._steps[step.key], plan.steps[step]
        plan.bound.pop(step, None)
        plan.of[step.id, step.index].remove(step)
        if not plan.of[step.id, step.index]:
            del plan.of[step.id, step.index]
        self.to_review[plan] = None
        for node in step.source, step.to:
            del plan.at[node][step]
            if not plan.at[node]:
                del plan.at[node]
            self.to_visit[node] = None
            if hold:
                self._hold(plan, node)
