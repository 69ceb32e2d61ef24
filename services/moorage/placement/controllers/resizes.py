"""`resize`: every member takes its new size at once, in place or after a plan of moves.

While it waits for moves, its row holds its tenant's quota, and its plan holds the room.
"""

from __future__ import annotations

from msgspec.structs import replace

from moorage.model import commands, homes, room, shares
from moorage.model.changes import Respec
from moorage.model.effects import (
    MemberStopped,
    MoveAdvanced,
    NodeChanged,
    SpecChanged,
    WaitingDropped,
)
from moorage.model.entities import Request, Spec
from moorage.model.equipment import STORAGE
from moorage.model.plan_requests import ForResize, PlanAnswer
from moorage.model.reservations import lifted_for
from moorage.model.tables import PendingResize, Plan, member_key
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.controllers.plans import Plans, rehearse
from moorage.placement.controllers.searches import Searches
from moorage.placement.rejection import Reason, Rejection, known_request, require_bounded_events
from moorage.scheduling import capacity
from moorage.scheduling.headroom.guard import guard_of
from moorage.scheduling.obstacles import BEING_IMPORTED, describe_headroom
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

CAUSE = "resize"
SEARCHES_FOR_ONE_RESIZE = 3


class Resizes(Controller):
    """Owns `resizes`."""

    def __init__(
        self,
        selector: NodeSelector,
        watch: Watch,
        searches: Searches,
        plans: Plans,
    ) -> None:
        super().__init__(selector, watch)
        self._searches, self._plans = searches, plans
        self._table = table = self.state.tables.resizes
        watch.on(MemberStopped, lambda effect: self._on_end(effect.member.request), when=table)
        watch.on(WaitingDropped, lambda effect: self._on_end(effect.request), when=table)
        watch.on_row(self.state.tables.plans, self._on_plan)
        for kind in MemberStopped, NodeChanged, MoveAdvanced, SpecChanged:
            watch.on(kind, self._note_room, when=table)
        watch.on_row(self.state.tables.settings, self._note_room)
        watch.on_row(self.state.tables.tenants, self._note_room)

    def resize(self, request_id: str, body: commands.Resize) -> None:
        state, request = self.state, known_request(self.state, request_id)
        spec = self._resized(request, body.resources)
        require_bounded_events(request, spec, request.meta)
        if over := self._over_quota(request, spec):
            raise Rejection("no_room", over)
        if state.homes_on:
            self._grow_kept_storage(request, spec)
        if _needs_imported_room(request, spec):
            if not body.wait:
                raise Rejection("no_room", BEING_IMPORTED)
            self._withdraw(request_id)
            self._await_import(request, body.resources)
            return
        with lifted_for(state, request):
            lack = room.lack_to_resize(request, spec)
            if not (short := None if lack else self._lack_of_headroom(request, spec)) and not lack:
                if not request.members:
                    state.emit("accepted", id=request_id, resources=spec.published)
                self._apply(request, spec)
        if short and not body.wait:
            raise Rejection("no_room", short)
        if lack is None:
            self._withdraw(request_id)
            if short:
                self._await_headroom(request, body.resources, short)
        elif body.wait and capacity.could_grow(self.selector, request, spec):
            count, detail = len(request.members), f"{lack}; moves are being sought"
            state.emit("pending", id=request_id, count=count, reason="fragmentation", detail=detail)
            self._withdraw(request_id)
            growth = shares.growth(request.spec, spec)
            self._search(request_id, PendingResize(body.resources, growth=growth))
        else:
            raise Rejection("no_room", lack)

    def _grow_kept_storage(self, request: Request, spec: Spec) -> None:
        """A disk grows where it is, though its member does not run."""
        state, size = self.state, dict(spec.amounts).get(STORAGE, 0)
        for index in range(spec.count):
            home = homes.home_of(state, request, index)
            if home and STORAGE in home.room and (more := size - home.room[STORAGE]):
                if lack := room.lack_of_room(((STORAGE, more),), state.nodes[home.node]):
                    raise Rejection("no_room", f"to grow, it {lack}")
                if more > 0 and shares.is_past_a_quota(state, spec.tenant, {STORAGE: more}):
                    raise Rejection("no_room", "its disk would grow past its tenant's quota")
                kept = {name: n for name, n in (home.room | {STORAGE: size}).items() if n}
                state.put(
                    state.tables.homes, member_key(request.id, index), replace(home, room=kept)
                )

    def take_answer(self, asked: ForResize, answer: PlanAnswer) -> None:
        wanted = self._table.get(asked.subject)
        if not wanted or wanted.resources != asked.resources or wanted.lacks_headroom:
            return
        if wanted.awaits_import or self._plans.is_serving(CAUSE, asked.subject):
            return
        request = self.state.requests[asked.subject]
        spec = self._resized(request, wanted.resources)
        with Sandbox(self.selector) as box:
            steps = rehearse(box, answer.steps)
            lack = room.lack_to_resize(request, spec)
            claims = {node.id: more for node, more in room.growth(request, spec).items()}
            short = None if lack or not steps else self._lack_of_headroom(request, spec)
        if short:
            self._await_headroom(request, wanted.resources, short)
        elif steps and not lack:
            self._plans.begin(asked, steps, claims)
        elif answer.error and lack:
            self._give_up(request, "internal", f"the search for moves failed: {answer.error}")
        elif answer.steps:
            self._conclude(request, "the room that moves would have made was taken", retry=True)
        else:
            self._conclude(request, "no moves were found that make the room", retry=False)

    def _conclude(self, request: Request, cause_if_short: str, retry: bool) -> None:
        wanted = self._table[request.id]
        spec = self._resized(request, wanted.resources)
        if over := self._over_quota(request, spec):  # the quota has been lowered meanwhile
            self._give_up(request, "no_room", over)
        elif _needs_imported_room(request, spec):
            self._await_import(request, wanted.resources)
        elif (lack := room.lack_to_resize(request, spec)) is None:
            if short := self._lack_of_headroom(request, spec):
                self._await_headroom(request, wanted.resources, short)
                return
            self.state.put(self._table, request.id, None)
            self._apply(request, spec)
        elif retry and wanted.tries < SEARCHES_FOR_ONE_RESIZE:
            self._search(request.id, wanted)
        else:
            self._give_up(request, "no_room", f"{lack}, and {cause_if_short}")

    def reconcile(self) -> None:
        """Try again those that wait for headroom or for an import."""
        self.has_work = False
        for request_id, wanted in sorted(self._table.items()):
            request = self.state.requests[request_id]
            if wanted.awaits_import or (wanted.lacks_headroom and not self._lacks(request, wanted)):
                self._conclude(request, "its room was taken", retry=True)

    def _lacks(self, request: Request, wanted: PendingResize) -> bool:
        spec = self._resized(request, wanted.resources)
        return bool(room.lack_to_resize(request, spec) or self._lack_of_headroom(request, spec))

    def _lack_of_headroom(self, request: Request, spec: Spec) -> str | None:
        guard = guard_of(self.selector)
        if not (self.state.settings.headroom and room.growth(request, spec)):
            return None
        with self.state.trial():
            self.state.apply(Respec(request.id, spec.text, request.meta))
            objection = guard.objection([spec])
        if not objection or (guard.is_harmless(spec) and not guard.holds()):
            return None
        return describe_headroom(objection)

    def _await_headroom(self, request: Request, resources: dict[str, int], detail: str) -> None:
        growth = shares.growth(request.spec, self._resized(request, resources))
        self.state.put(self._table, request.id, PendingResize(resources, 0, growth, True))
        count = len(request.members)
        self.state.emit("pending", id=request.id, count=count, reason="headroom", detail=detail)

    def _await_import(self, request: Request, resources: dict[str, int]) -> None:
        growth = shares.growth(request.spec, self._resized(request, resources))
        self.state.put(self._table, request.id, PendingResize(resources, 0, growth, False, True))
        why = {"reason": "capacity", "detail": BEING_IMPORTED}
        self.state.emit("pending", id=request.id, count=len(request.members), **why)

    def _note_room(self, *_: object) -> None:
        self.has_work = bool(self._table)

    def _apply(self, request: Request, spec: Spec) -> None:
        self.state.apply(Respec(request.id, spec.text, request.meta))
        for index in sorted(request.members):
            self.state.emit("resized", id=request.id, index=index)

    def _search(self, request_id: str, wanted: PendingResize) -> None:
        wanted = replace(wanted, tries=wanted.tries + 1, awaits_import=False)
        self.state.put(self._table, request_id, wanted)
        self._searches.ask(ForResize(subject=request_id, resources=wanted.resources))

    def _give_up(self, request: Request, reason: Reason, cause: str) -> None:
        self.state.put(self._table, request.id, None)
        detail = f"{cause}; its size stays as it was"
        self.state.emit("rejected", id=request.id, reason=reason, detail=detail)

    def _withdraw(self, request_id: str) -> None:
        if request_id in self._table:
            self.state.put(self._table, request_id, None)
            self._plans.cancel(CAUSE, request_id)

    def _on_end(self, request: Request) -> None:
        if request.id not in self.state.requests:
            self._withdraw(request.id)

    def _on_plan(self, key: str, before: Plan | None) -> None:
        tables = self.state.tables
        if not (before and before.cause == CAUSE) or key in tables.plans:
            return
        request = self.state.requests.get(before.subject)
        asked = (each for each in tables.plan_requests.values() if isinstance(each, ForResize))
        is_superseded = any(each.subject == before.subject for each in asked)
        if request and request.id in self._table and not is_superseded:
            self._conclude(request, "the moves that were to make the room did not", retry=True)

    def _resized(self, request: Request, resources: dict[str, int]) -> Spec:
        return self.state.spec(request.spec.resized(resources))

    def _over_quota(self, request: Request, spec: Spec) -> str | None:
        overdrafts = shares.overdrafts_to_resize(self.state, request, spec)
        return f"to grow, it {overdrafts[0]}" if overdrafts else None


def _needs_imported_room(request: Request, spec: Spec) -> bool:
    return any("importing" in node.fields for node in room.growth(request, spec))
