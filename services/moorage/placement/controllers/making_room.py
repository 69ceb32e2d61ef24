"""Makes room for waiting requests: by a plan of moves or, where none helps, by evictions."""

from __future__ import annotations

from collections.abc import Container
from functools import partial
from itertools import islice

from moorage.model import evictions, indexes
from moorage.model.cluster_state import ClusterState
from moorage.model.effects import MemberStarted, WaitingDropped
from moorage.model.entities import Request
from moorage.model.plan_requests import ForRoom, PlanAnswer
from moorage.model.reservations import lift_for, urgency
from moorage.model.shares import Overdraft
from moorage.model.tables import Plan
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.controllers.plans import Plans, rehearse
from moorage.placement.controllers.searches import EARNED_BY_PLAN, Searches, victims_of
from moorage.scheduling import capacity
from moorage.scheduling.cycle import Scheduler
from moorage.scheduling.holding import room_of
from moorage.scheduling.line import Line
from moorage.scheduling.pins import first_pin, is_ready, overdrafts
from moorage.scheduling.preemption import preempt
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

CAUSE = "make_room"
SHORT_QUEUE, LINES_AT_ONCE = 64, 8
"""A decision looks at this many lines of a short queue, and at fewer of a long one."""
COST_OF_A_LOOK = 3
MOST_OVERDRAWN_KINDS = 4096


class MakingRoom(Controller):
    def __init__(
        self,
        selector: NodeSelector,
        watch: Watch,
        searches: Searches,
        plans: Plans,
        scheduler: Scheduler,
    ) -> None:
        super().__init__(selector, watch)
        self._searches, self._plans, self._scheduler = searches, plans, scheduler
        self._queue = scheduler.queue
        self._new_lines: dict[Line, None] = {}
        """Those that are owed a first search."""
        self._pinned: dict[Request, None] = {}
        """Those with a pinned member that has just been tried on its node."""
        self._overdrawn_for: set[object] = set()
        self._rota: list[Line | Request] = []
        """Lines and pinned requests to look at again since `_rota_revision`, the next one last."""
        self._rota_revision = -1
        table = self.state.tables.plans
        scheduler.on_wait.append(self._on_wait)
        scheduler.on_pin_blocked.append(self._on_pin_blocked)
        watch.on(MemberStarted, lambda effect: self._on_served(effect.member.request), when=table)
        watch.on(WaitingDropped, lambda effect: self._on_served(effect.request), when=table)
        watch.on_row(table, self._on_plan)
        # What a tenant starts above its guarantee may be the first that can be won back.
        watch.on(MemberStarted, self._on_borrowing, when=self.state.tenants.guarantees)

    def next_search(self) -> ForRoom | None:
        if not self._could_search():
            self._new_lines, self._pinned = {}, {}
            return None
        if self._awaits_executor() or (request := self._next_request()) is None:
            return None
        moves = not overdrafts(self.state, request) and self._moves_might_help(request)
        return ForRoom(subject=request.id, moves=moves, brief=self._searches.is_brief)

    def is_held_back(self) -> bool:
        waits = self._queue.lines or self.state.pinned
        is_behind = waits and self._rota_revision < self._searches.revision
        has_more = self._new_lines or self._pinned or self._rota or is_behind
        return bool(has_more) and self._could_search()

    def take_answer(self, asked: ForRoom, answer: PlanAnswer) -> None:
        request = self.state.requests.get(asked.subject)
        if request and request.unplaced() and answer.victims:
            self._evict(request, answer)
        elif not (request and request.unplaced() and self._begin_plan(asked, request, answer)):
            self._searches.pay_for(answer)

    def roll_back(self, tables: Container[str]) -> None:
        self._new_lines, self._pinned, self._rota, self._rota_revision = {}, {}, [], 0

    def _begin_plan(self, asked: ForRoom, request: Request, answer: PlanAnswer) -> bool:
        if not (answer.steps and self.state.settings.make_room):
            return False
        running = len(request.members)
        with Sandbox(self.selector, with_plugin=True) as box:
            lift_for(self.state, request)
            steps = rehearse(box, answer.steps)
            if request.waiting:
                self._scheduler.try_start(request, request.need())
            else:
                self._scheduler.give_turn(request)
            started = [*islice(request.members.values(), running, None)]
            claims = room_of(started)
        if not (steps and started):
            self._searches.note_unusable_plan()
            return False
        self._scheduler.reservations.make_way_for_plan(request, {*claims, *(s.to for s in steps)})
        self._plans.begin(asked, steps, claims)
        self._searches.earn(EARNED_BY_PLAN)
        if request in self._queue:
            self._note_new(self._queue.line_of(request))  # for the next in its line
        return True

    def _evict(self, request: Request, answer: PlanAnswer) -> None:
        victims = victims_of(self.selector, answer)
        if victims and preempt(self._scheduler, request, victims):
            if request in self._queue:
                self._note_new(self._queue.line_of(request))
        else:
            self._searches.pay_for_stale_plan()
            self._searches.note_unusable_plan()

    def _on_wait(self, request: Request) -> None:
        if request in self._queue and (line := self._queue.line_of(request)).first() is request:
            self._note_new(line)

    def _on_pin_blocked(self, request: Request) -> None:
        self._pinned[request] = None
        self._searches.has_work = True

    def _on_borrowing(self, effect: MemberStarted) -> None:
        if self.state.pending and effect.member.request.spec.evictable:
            self._searches.note_change()

    def _on_served(self, request: Request) -> None:
        if not (request.waiting or first_pin(self.state, request)):
            self._plans.cancel(CAUSE, request.id)

    def _on_plan(self, key: str, before: Plan | None) -> None:
        """When a plan ends, its request has the first call on the room that it made."""
        if before and before.cause == CAUSE and key not in self.state.tables.plans:
            request = self.state.requests.get(before.subject)
            if request and request.unplaced():
                self._scheduler.give_turn(request)

    def _note_new(self, line: Line) -> None:
        self._new_lines[line] = None
        if len(self._new_lines) > 2 * len(self._queue.lines) + 64:
            self._new_lines = {each: None for each in self._new_lines if each.requests}
        self._searches.has_work = True

    def _could_search(self) -> bool:
        state = self.state
        if not (state.pending and (state.settings.make_room or state.evictable)):
            return False
        if state.evictable or state.pinned or state.tables.reservations:
            return True
        return capacity.has_in_total(self.selector, self._queue.least.items())

    def _awaits_executor(self) -> bool:
        """Until some move has been settled, nothing may be carrying plans out: one is enough."""
        tables = self.state.tables
        is_planned = any(plan.cause == CAUSE for plan in tables.plans.values())
        return is_planned and not tables.counters.get("executor")

    def _next_request(self) -> Request | None:
        searches, lines = self._searches, self._queue.lines
        while self._pinned or self._new_lines:
            if request := self._next_new():
                return request
        if not searches.may_search_again:
            return None
        is_short = len(lines) <= SHORT_QUEUE
        if not self._rota and self._rota_revision < searches.revision:
            self._rota_revision = searches.revision
            ordered = list(reversed(lines.values()))
            if is_short:
                ordered.sort(key=self._queue.rank, reverse=True)
            pinned = (request for each in self.state.pinned.values() for request, _ in each)
            self._rota = [*ordered, *sorted(dict.fromkeys(pinned), key=_priority_and_age)]
        for _ in range(min(LINES_AT_ONCE if is_short else 2, len(self._rota))):
            if request := self._worth_a_search(self._rota.pop()):
                return request
        return None

    def _next_new(self) -> Request | None:
        """Take the next that is owed a first search, however many others have failed."""
        first = self._first_new_line()
        if self._pinned:
            rank = partial(urgency, self.state)
            pinned = max(islice(self._pinned, SHORT_QUEUE), key=rank)
            if not (first and rank(first.first()) > rank(pinned)):
                del self._pinned[pinned]
                is_worth_it = self._worth_a_search(pinned) and self._may_search_first(pinned)
                return pinned if is_worth_it else None
        if first:
            del self._new_lines[first]
            if self._may_search_first(first.first()):
                return self._worth_a_search(first)
        return None

    def _first_new_line(self) -> Line | None:
        lines = self._new_lines
        if len(lines) == 1 and (only := next(iter(lines))).requests:
            return only
        for line in [each for each in islice(lines, SHORT_QUEUE) if not each.requests]:
            del lines[line]
        waiting = (each for each in islice(lines, SHORT_QUEUE) if each.requests)
        return min(waiting, key=self._queue.rank, default=None)

    def _may_search_first(self, request: Request) -> bool:
        """Past the overdraft, only a request unlike those that have just had a search gets one."""
        spec = request.spec
        kind = spec.size, request.need(), spec.priority, bool(spec.rules)
        if self._searches.may_search_first:
            self._overdrawn_for.clear()
        elif kind in self._overdrawn_for:
            self._rota_revision = -1  # so that it has its turn with the rest
            return False
        elif len(self._overdrawn_for) < MOST_OVERDRAWN_KINDS:
            self._overdrawn_for.add(kind)
        else:
            self._overdrawn_for = {kind}
        return True

    def _worth_a_search(self, turn: Line | Request) -> Request | None:
        """The request to search for: a pinned one, or the first in a line that has no plan."""
        state = self.state
        if isinstance(turn, Line):
            first = turn.first() if turn.requests else None
        else:
            first = turn if turn.pins and not turn.waiting else None
        if first is None or self._scheduler.admission.is_short(first):  # then it has room
            return None
        waiting = [first]
        if owed := state.tables.restarts:
            alike = [each for each in map(state.requests.get, owed) if each and each.waiting]
            waiting[:0] = [each for each in alike if each.spec is first.spec]
        self._searches.allowance -= COST_OF_A_LOOK
        may_evict = bool(state.evictable) and any(evictions.evictable_for(state, waiting[0]))
        # With no room reserved, all of a line are alike, and in a full pool most stop here.
        if not (may_evict or state.tables.reservations or self._has_room(waiting[0])):
            return None
        if isinstance(turn, Line):
            waiting += islice(turn.requests.values(), len(state.tables.plans) + 1)
        request = next((r for r in waiting if not self._plans.is_serving(CAUSE, r.id)), None)
        if request is None or not is_ready(state, request):
            return None
        if over := overdrafts(state, request):
            return request if _might_free_quota(state, request, over) else None
        return request if may_evict or self._moves_might_help(request) else None

    def _moves_might_help(self, request: Request) -> bool:
        if request.waiting and indexes.size(request.waiting) < request.need():
            return False  # a plan is for members that may start anywhere, or for a pinned one
        if not self.state.settings.make_room or self._has_room(request):
            return self.state.settings.make_room
        with self.state.trial():
            return bool(lift_for(self.state, request)) and self._has_room(request)

    def _has_room(self, request: Request) -> bool:
        return (
            self.state.settings.make_room
            and capacity.has_room_in_total(self.selector, request.spec, request.need())
            and capacity.could_move_anything(self.selector)
        )


def _might_free_quota(state: ClusterState, request: Request, over: list[Overdraft]) -> bool:
    lineage = state.tenants.lineage
    victims = evictions.evictable_for(state, request)
    tenants = {each for spec in victims for each in lineage(spec.tenant)}
    return all(each.tenant in tenants and each.wanted <= each.quota for each in over)


def _priority_and_age(request: Request) -> tuple[int, int]:
    return request.spec.priority, -request.order
