"""All that an agent decides, with time as an input and effects as return values.

A shell sends `next_command` and gives back its answer, feeds in events, lists the host between
`begin_round` and `plan`, and carries out the actions. The fault simulation is another such shell.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Sequence
from math import inf

from moorage.agent import guests, offers, reconciler, resuming
from moorage.agent.desired import ORDERS, DesiredState, MemberState, member_of
from moorage.agent.link import Link
from moorage.agent.offers import Answer
from moorage.agent.ports import Failure, Json, Member, Seen
from moorage.agent.reconciler import Action, Step

RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1.0, 60.0
REPEAT_SECONDS = 300.0
"""After this, a report is sent again, and so is a command that the pool refused."""
MOST_AT_ONCE = 64
MOST_STARTING = 4
BOOT_SECONDS = 2.0
"""A guest's start returns at once, so it counts as starting for this much longer."""


class Session:
    def __init__(
        self,
        desired: DesiredState,
        description: Json,
        heartbeat: float,
        has_driver: bool = True,
        most_starting: int = MOST_STARTING,
    ) -> None:
        """`description` has the fields of the `node` command, with `facts` if guests are kept."""
        self.desired, self.link = desired, Link(desired, reconciles=has_driver)
        self._description, self._keeps = description, "facts" in description
        self._is_described, self.is_registered = False, False
        self._heartbeat, self.beat_due, self._has_just_beaten = heartbeat, 0.0, False
        self._notes: deque[tuple[Member | None, Json]] = deque()
        """Commands that were read off the host. If they cannot be sent now, they are read again."""
        self._answers: dict[Member, Answer] = {}
        self._offer_pauses: dict[Member, float] = {}
        self._sending: tuple[Member | None, Json] | None = None
        self._busy: set[Member] = set()
        self._most_starting = most_starting
        self._starting: dict[Member, float] = {}
        """Until when each counts as starting."""
        self._changed: set[Member] | None = None
        """Members that this round's listing may be too old for. None voids the round."""
        self._claims: dict[Member, Member] = {}
        """Those under way: by member, what its guest was listed as."""
        self._outdated: set[Member] = set()
        """This round's listing may still show a guest as one of these, though it is claimed."""
        self._retries: dict[Member, tuple[Action, float, float]] = {}
        """By member: the action that failed, its pause, and when it is due again."""
        self._is_blind = False
        """With no snapshot, it learns from a first report's drift what is booked and missing."""
        self._last_round: object = None
        self._reported: tuple[object, float] = None, 0.0

    @property
    def wants_snapshot(self) -> bool:
        return bool(self.desired.doubt) and self.link.floor is not None and not self._busy

    def describe(self, facts: Json) -> None:
        if facts != self._description["facts"]:
            self._description, self._is_described = self._description | {"facts": facts}, False

    def lose_touch(self) -> None:
        self.link.lose_touch()
        self._start_over()

    def lose_events(self) -> None:
        self.desired.doubt = self.desired.doubt or "gap"
        self.lose_touch()

    def resume(self, snapshot: Json | None, seen: Sequence[Seen]) -> None:
        """Go on from a snapshot and a listing that were both read while one was wanted."""
        floor = self.link.floor
        if floor is None or not self.wants_snapshot or (snapshot and snapshot["seq"] < floor):
            return
        if snapshot:
            resuming.resume(self.desired, snapshot, seen)
        else:
            resuming.resume_blind(self.desired, floor, seen)
            self.desired.owes_report = self._is_blind = self.link.reconciles
        self.link.start_over()
        self._start_over()

    def _start_over(self) -> None:
        self._notes.clear()
        self._answers.clear()
        self._offer_pauses.clear()
        self._changed = self._last_round = self._sending = None
        self._reported, self._is_described, self.beat_due = (None, 0.0), False, 0.0

    def next_command(self, now: float) -> Json | None:
        """One at a time: call `answered` or `lose_touch` before asking again."""
        desired, link = self.desired, self.link
        other: tuple[Member | None, Json] | None = None
        if not self._is_described and (link.is_in_step or self._must_add_node):
            other = None, {"type": "node", "id": desired.node, "keep": True} | self._description
        elif link.is_in_step and (desired.outbox or self._notes):
            other = (None, desired.outbox[0]) if desired.outbox else self._notes[0]
        awaited = max((each.event["seq"] for each in self._awaited().values()), default=0)
        is_early = link.wants_beat(awaited) and not (other and self._has_just_beaten)
        self._has_just_beaten = now >= self.beat_due or is_early
        if self._has_just_beaten:
            self.beat_due = now + self._heartbeat
            return link.heartbeat()
        self._sending = other
        return other[1] if other else None

    @property
    def _must_add_node(self) -> bool:
        """A node that a person has removed stays so, until its agent starts again."""
        is_lost = self.desired.doubt == "rolled_back"
        return self.link.is_unknown and (is_lost or not self.is_registered)

    def answered(self, command: Json, answer: Json, now: float) -> bool:
        """Returns whether there may now be something to do."""
        desired, kind = self.desired, command["type"]
        if kind == "heartbeat":
            return self._hear(answer)
        sent, self._sending = self._sending, None
        if kind == "node":
            if answer["type"] == "rejected":
                raise Failure(f"the node {desired.node!r} was refused: {answer['detail']}")
            self._is_described = command.get("facts") == self._description.get("facts")
            if not self.is_registered or self.link.is_unknown:
                self.beat_due = 0.0
            self.is_registered, self.link.is_unknown = True, False
        elif desired.outbox and desired.outbox[0] is command:
            del desired.outbox[0]
        elif sent and self._notes:
            member, _ = self._notes.popleft()
            if member:
                self._note_answer(
                    member, command, Answer(kind, answer, now + self._pause(member, kind))
                )
            elif command.get("reconciled") and answer["type"] == "accepted":
                desired.owes_report = False
            elif self._is_blind:  # act on nothing until that drift has been read
                self._is_blind = False
                self.link.start_over()
                self._start_over()
        return kind != "report" and not self._notes

    def _pause(self, member: Member, kind: str) -> float:
        """What an offer waits for happens on other nodes, whose events the agent may not see."""
        if kind not in ("found", "adopt"):
            return REPEAT_SECONDS
        self._offer_pauses[member] = min(
            2 * self._offer_pauses.get(member, RETRY_SECONDS), REPEAT_SECONDS
        )
        return self._offer_pauses[member]

    def _hear(self, answer: Json) -> bool:
        link, desired = self.link, self.desired
        epoch, was_in_step, awaited = link.epoch, link.is_in_step, self._awaited()
        events = link.hear(answer)
        if link.epoch != epoch:
            due = self.beat_due
            self._start_over()
            if link.is_unknown or link.floor is not None:
                self.beat_due = due
        concerned = {member_of(each) for each in events if desired.concerns(each)}
        if self._changed is not None:
            self._changed |= concerned
        if concerned:
            self._reported = None, 0.0
        before = len(self._answers)
        for event in events if self._answers else ():
            if event["type"] in ORDERS or event["type"] == "accepted":
                self._void_answers(event)
        is_news = len(self._answers) != before or self._awaited() != awaited
        return bool(concerned) or is_news or link.is_in_step != was_in_step or self.wants_snapshot

    def _void_answers(self, event: Json) -> None:
        """A change of the request, or of the node, may change what the pool would answer."""
        is_node = event["type"] == "accepted" and event["id"] == self.desired.node
        for member, last in list(self._answers.items()):
            if (is_node or member[0] == event["id"]) and last.event["seq"] < event["seq"]:
                del self._answers[member]

    def _note_answer(self, member: Member, command: Json, answer: Answer) -> None:
        state = self.desired.members.get(member, MemberState())
        if answer.command == "stopped":
            generation = command.get("generation", 0)
            if self.desired.to_confirm.get(member) == generation:
                del self.desired.to_confirm[member]
            if state.leaving and state.leaving["generation"] == generation:
                state.settle_leaving()
            return
        if answer.command == "observed" and answer.refusal != "unknown":
            state.told, booked = guests.digest(command), answer.event.get("resources")
            # A resize during a move is announced to its source.
            if state.work and booked not in (None, state.work.get("resources")):
                state.resize(answer.event["resources"])
            return
        alias = answer.event.get("id", member[0]), 0
        if answer.command == "adopt" and not answer.refusal and alias != member:
            # The pool has it under another of its names.
            known = self.desired.members.setdefault(alias, MemberState())
            known.by_name = known.was_adopted = True
            self.desired.to_confirm.setdefault(alias, 0)
        self._answers[member] = answer

    def _awaited(self) -> dict[Member, Answer]:
        """The answers that the events have yet to catch up with."""
        seq = self.desired.seq
        return {member: last for member, last in self._answers.items() if last.event["seq"] > seq}

    def begin_round(self) -> None:
        """Call it before the driver is asked what runs."""
        self._changed = set(self._busy) | {member for member, _ in self._notes if member}
        self._outdated = set(self._claims.values())

    def plan(self, seen: Sequence[Seen] | None, now: float) -> list[Action]:
        """The actions to begin, once the ledger is saved. `seen` is None if listing failed."""
        desired, changed = self.desired, self._changed
        if changed is None or not self.link.is_in_step or not self.is_registered:
            return []
        if seen is None and self._keeps:
            return []
        self._answers = {
            member: last
            for member, last in self._answers.items()
            if now < last.until or last.refusal == "unknown"
        }
        copies = self._copies(seen)
        skipped = changed | self.link.held | self._awaited().keys()
        skipped |= {m for m, listed in copies.items() if listed[0].key[:2] in self._outdated}
        due = []
        for member, step in self._steps(copies, seen is not None, skipped):
            if not isinstance(step, Action):
                self._notes += [(member, command) for command in step]
            elif self._is_due(step, now):
                due.append(step)
        actions = self._first_few(due, now)
        for action in actions:
            reconciler.begin(desired, action)
            self._busy.add(action.member)
            if action.kind == "claim":
                self._claims[action.member] = member_of(action.copies[0])
        skipped |= {each.member for each in due if each.member not in self._busy}
        if seen is not None:
            self._prune(copies, skipped)
            is_moving = any(each.guest and each.guest.in_transit for each in seen)
            self._report(copies, now, is_settled=not (skipped or is_moving))
        return actions

    def _first_few(self, due: list[Action], now: float) -> list[Action]:
        """Starts go a few at a time, in the order in which the pool placed them: by priority."""
        self._starting = {member: end for member, end in self._starting.items() if end > now}
        starts = sorted((a for a in due if a.kind == "start"), key=lambda a: a.work["generation"])
        starts = starts[: max(self._most_starting - len(self._starting), 0)]
        others = [each for each in due if each.kind != "start"]
        actions = (others + starts)[: max(MOST_AT_ONCE - len(self._busy), 0)]
        self._starting |= {each.member: inf for each in actions if each.kind == "start"}
        return actions

    def _copies(self, seen: Sequence[Seen] | None) -> dict[Member, list[Seen]]:
        if self._keeps:
            return {m: [each] for m, each in guests.match(self.desired, seen or ()).items()}
        copies: dict[Member, list[Seen]] = {}
        for each in seen or ():
            copies.setdefault(each.key[:2], []).append(each)
        return copies

    def _steps(
        self, copies: dict[Member, list[Seen]], is_listed: bool, skipped: set[Member]
    ) -> Iterator[tuple[Member, Step]]:
        desired = self.desired
        firsts = {member: max(listed, key=lambda s: s.running) for member, listed in copies.items()}
        doubles = guests.booked_twice(desired, firsts)
        for member in sorted(({*desired.members, *copies, *desired.to_confirm}) - skipped):
            seen, state = firsts.get(member), desired.members.get(member)
            step: Step = []
            if seen and seen.guest and seen.unbooked is None and member not in desired.left_alone:
                state = desired.members.setdefault(member, MemberState())
            if member in doubles:
                step = [{"type": "forget", "id": member[0]}]
            elif state and self._keeps:
                step = guests.next_step(desired.node, member, state, seen)
            elif state:
                step = reconciler.next_step(state, copies.get(member, []) if is_listed else None)
            last = self._answers.get(member)
            if last and not isinstance(step, Action) and step and last.rules_out(step[-1]):
                step = []
            if not step and member in desired.to_confirm and is_listed:
                step = self._confirm_end(member, firsts)
            if not step and seen:
                step = offers.offer(desired, member, seen, last)
            if step:
                yield member, step

    def _confirm_end(self, member: Member, copies: dict[Member, Seen]) -> list[Json]:
        desired = self.desired
        for listed, seen in copies.items():
            if seen.running and member in (listed, seen.guest and seen.guest.forgotten):
                return []
        copy = reconciler.about(member) | {"generation": desired.to_confirm[member]}
        return [reconciler.stopped(desired.node, copy)]

    def _is_due(self, action: Action, now: float) -> bool:
        failed, _, when = self._retries.get(action.member, (None, 0, 0))
        return action != failed or now >= when

    def _prune(self, copies: dict[Member, list[Seen]], skipped: set[Member]) -> None:
        desired = self.desired
        there = {m for m, listed in copies.items() if not self._keeps or listed[0].running}
        desired.left_alone &= there | skipped | self._busy
        for member, state in list(desired.members.items()):
            is_kept = self._keeps and member in copies
            if state.is_idle and not is_kept and member not in skipped | self._busy:
                del desired.members[member]
        self._offer_pauses = {
            m: each for m, each in self._offer_pauses.items() if m in there - self._booked()
        }
        known = desired.members.keys() | copies | skipped
        self._retries = {m: each for m, each in self._retries.items() if m in known}
        self._answers = {m: each for m, each in self._answers.items() if m in known}

    def _booked(self) -> set[Member]:
        return {member for member, state in self.desired.members.items() if state.work}

    def _report(self, copies: dict[Member, list[Seen]], now: float, is_settled: bool) -> None:
        """Report once two rounds agree, so that work on its way is not called drift."""
        desired, report = self.desired, offers.report(self.desired, copies)
        is_settled &= not (self._notes or desired.outbox)
        if desired.owes_report:
            if is_settled:
                self._notes.append((None, report | {"reconciled": not self._is_blind}))
            return
        states = desired.members.values()
        is_moving = any(each.departure or each.arrival for each in states)
        this_round = (
            (report, self._booked()) if is_settled and not (is_moving or self._busy) else None
        )
        before, self._last_round = self._last_round, this_round
        last, when = self._reported
        if before == this_round is not None and (before != last or now > when + REPEAT_SECONDS):
            self._reported = before, now
            self._notes.append((None, report))

    def finished(self, action: Action, failure: Failure | None, now: float) -> None:
        commands = reconciler.finish(self.desired, action, failure, self._keeps)
        failed, pause, _ = self._retries.pop(action.member, (None, 0, 0))
        # A claim that does not take would otherwise be repeated at once.
        if (failure and action.kind != "resize") or action.kind == "claim":
            pause = min(2 * pause, LONGEST_RETRY_SECONDS) if action == failed else RETRY_SECONDS
            self._retries[action.member] = action, pause, now + pause
            if action == failed:
                commands = [each for each in commands if each["type"] != "action_failed"]
        self.desired.outbox += [{"once": os.urandom(12).hex()} | each for each in commands]
        self._busy.remove(action.member)
        self._claims.pop(action.member, None)
        if action.kind == "start":
            self._starting[action.member] = now + BOOT_SECONDS * (self._keeps and not failure)
