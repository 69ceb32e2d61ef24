"""What placement does with one partition of the commands topic. No I/O happens here."""

import logging
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice

from moorage.messaging.envelopes import Envelope
from moorage.messaging.leader_epochs import UNKNOWN, Position, is_after
from moorage.messaging.protocol import (
    CommandSource,
    Cursor,
    Head,
    Link,
    PoolMark,
    Proposal,
    Refused,
    Source,
)
from moorage.model.cluster_state import ClusterState
from moorage.model.memory import RELOADS
from moorage.model.rows import StoredRows, take_state
from moorage.model.vacancy import is_quick_to_load, is_stray, is_vacant
from moorage.model.wire import Decision, Refusal
from moorage.placement.placer import Placer
from moorage.placement.pools import one_too_many
from moorage.placement.rejecting import DAMAGED, RejectingPlacer
from moorage.search.selector import NodeSelector

MAX_IN_FLIGHT = 64
CHANGES_IN_FLIGHT = 8000
"""Behind the proposal whose turn it is. They keep validation busy, and a refusal voids them all."""
PROPOSAL_CHANGES = 4000
"""A proposal is closed once it holds this many. One decision is never split."""
BACKLOG_PARTS, FEW_COMMANDS = 3, 350
"""A proposal takes only a part of the backlog, so that validation works while the rest is decided.
Fewer commands are not worth a round trip."""

FIRST_STALL_SECONDS = 10.0
LONGEST_STALL_SECONDS = 320.0
LOADED_A_SECOND = 40_000
"""Requests, on a slow machine. A stall makes placement load its pools again, so it must be real."""
IDLE_TIMER_SECONDS = 1.0

_NONE = Position(UNKNOWN, -1)

log = logging.getLogger(__name__)


class Flight:
    """Follows the commits of one worker's proposals, to bound them and to notice their loss."""

    def __init__(self) -> None:
        self.proposed = Link(0, 0)
        self._changes: deque[int] = deque()
        """Of each proposal in flight."""
        self._waiting_since: float | None = None
        self._stall_seconds = FIRST_STALL_SECONDS

    @property
    def count(self) -> int:
        return len(self._changes)

    @property
    def is_full(self) -> bool:
        queued = sum(islice(self._changes, 1, None))
        return self.count >= MAX_IN_FLIGHT or queued >= CHANGES_IN_FLIGHT

    def restart(self, link: Link) -> None:
        self.proposed, self._waiting_since = link, None
        self._changes.clear()

    def next_link(self, changes: int) -> Link:
        self._changes.append(changes)
        self.proposed = Link(self.proposed.epoch, self.proposed.number + 1)
        return self.proposed

    def observe(
        self, committed: Link, now: float, loading: Callable[[], float] = float
    ) -> str | None:
        """Return why the proposals in flight must be given up, if they must.

        `loading` gives the time to allow beyond the usual for validation to load the pools.
        """
        if committed.epoch != self.proposed.epoch:
            return "the epoch changed"
        if (left := self.proposed.number - committed.number) > self.count:
            return "the committed state went back"
        while self.count > max(left, 0):
            self._changes.popleft()
            self._stall_seconds, self._waiting_since = FIRST_STALL_SECONDS, None
        if self.count and self._waiting_since is None:
            self._waiting_since = now
        if self._waiting_since is None or now - self._waiting_since < self._stall_seconds:
            return None
        if now - self._waiting_since < (waited := self._stall_seconds + loading()):
            return None
        # Wait longer each time, or a commit that is merely slow would be voided for ever.
        self._stall_seconds = min(2 * self._stall_seconds, LONGEST_STALL_SECONDS)
        return f"validation committed nothing for {waited:.0f} s"


class Proposer:
    """Decides a partition's commands and timers, ahead of what has been committed."""

    def __init__(self, partitions: int = 1) -> None:
        self.flight = Flight()
        self.leads: Mapping[str, float] = {}
        """The seconds by which any pool's time is ahead of `now`."""
        self._partitions = partitions
        self._placers: dict[str, Placer | RejectingPlacer] = {}
        self._touched: dict[str, Link] = {}
        self._timers: dict[str, float] = {}
        self._vacant: set[str] = set()
        """Those of the loaded pools that hold nothing."""
        self._unloaded: set[str] = set()
        """The vacant pools that are in the store alone."""
        self._unstored: set[str] = set()
        """The loaded pools that have had only stray answers."""
        self._backlog: deque[tuple[int, Envelope]] = deque()
        self._cursor: Cursor
        self._watermarks: dict[int, tuple[int, int]]
        self._refused: Refused | None
        self._start_from(Head())

    def rewind(self, head: Head, pools: Mapping[str, PoolMark]) -> list[str]:
        """Go back to what is committed. Return the pools that must be loaded before proposing."""
        self._start_from(head)
        for pool, link in list(self._touched.items()):
            if pool not in pools or pools[pool].link != link:
                self._drop(pool)
        missing = [pool for pool in pools if pool not in self._placers]
        self._unloaded = {pool for pool in missing if pools[pool].is_vacant}
        return [pool for pool in missing if pool not in self._unloaded]

    def resume_at(self, cursor: Cursor) -> None:
        """After `rewind`: where in the commands topic, as it now is, the committed cursor lies."""
        if cursor[:2] != self._cursor[:2]:
            self._has_moved = True
            if self._awaits_refused_command:
                self._refused = None
        self._cursor = cursor

    def load(
        self,
        pool: str,
        link: Link,
        stored: StoredRows | NodeSelector,
        take_in: Callable[[str, float], None] | None = None,
    ) -> None:
        """From its rows, which this empties, or from a standby copy's selector.

        `take_in` hears of the pool's time, and may give it a lead.
        """
        try:
            if isinstance(stored, NodeSelector):
                self._placers[pool] = Placer(stored.state, selector=stored)
            else:
                self._placers[pool] = Placer(take_state(pool, stored))
        except Exception:
            log.exception("Pool %r is damaged in the store. Its commands are rejected.", pool)
            return self.set_aside(pool, link)
        if take_in:
            take_in(pool, self.state(pool).clock)
        return self._note(pool, link)

    def set_aside(self, pool: str, link: Link) -> None:
        self._placers[pool] = RejectingPlacer(pool, "internal", DAMAGED)
        self._note(pool, link)

    def wanted(self) -> list[str]:
        """The vacant pools for which commands have come. Load them before proposing."""
        return sorted(self._named_in_backlog() & self._unloaded) if self._unloaded else []

    def unload_vacant(self, committed: int) -> list[str]:
        pools = [
            pool
            for pool in self._vacant
            if self._touched[pool].number <= committed and is_quick_to_load(self.state(pool))
        ]
        if pools:
            named = self._named_in_backlog()  # or each proposal would load them again
            pools = [pool for pool in pools if pool not in named]
        self._unloaded.update(pool for pool in pools if pool not in self._unstored)
        for pool in pools:
            self._drop(pool)
            RELOADS.let_go(pool)
        return pools

    @property
    def loaded(self) -> Collection[str]:
        return self._placers.keys()

    def state(self, pool: str) -> ClusterState:
        return self._placers[pool].state

    def loading_seconds(self) -> float:
        return sum(len(each.state.requests) for each in self._placers.values()) / LOADED_A_SECOND

    def receive(self, offset: int, envelope: Envelope) -> None:
        if offset >= (self._backlog[-1][0] + 1 if self._backlog else self._cursor.offset):
            self._backlog.append((offset, envelope))
            decided = self._cursor.item if offset == self._cursor.offset else 0
            self._backlog_commands += len(envelope.commands) - decided

    @property
    def has_enough(self) -> bool:
        """Whether the backlog would fill a proposal."""
        return self._backlog_commands >= PROPOSAL_CHANGES

    def idle_seconds(self, now: float) -> float:
        """How long there is nothing to decide, unless a command comes."""
        if self._backlog or self._has_moved:
            return 0.0
        if self._awaits_refused_command or not self._timers:
            return float("inf")
        return max(0.0, min(self._timers.values()) - now)

    def propose(self, now: float) -> Proposal | None:
        """Decide the timers that are due, then as many commands as one proposal takes."""
        decisions: list[Decision] = []
        sources: list[Source] = []
        start, has_moved, self._has_moved = self._cursor, self._has_moved, False
        if not self._awaits_refused_command:
            self._tick(now, decisions, sources)
        room, timed = PROPOSAL_CHANGES, sum(len(each.changes) for each in decisions)
        most = len(decisions) + max(self._backlog_commands // BACKLOG_PARTS, FEW_COMMANDS)
        while self._backlog and room > 0 and len(decisions) < most:
            room = self._decide_envelope(now, room, most, decisions, sources)
        if not (decisions or has_moved) and self._cursor == start:
            return None
        link = self.flight.next_link(PROPOSAL_CHANGES - room + timed)
        proposal = Proposal(link, decisions, sources, self._cursor)
        for pool in proposal.pools:
            self._note(pool, link)
        return proposal

    @property
    def _awaits_refused_command(self) -> bool:
        return self._refused is not None and not isinstance(self._refused.source, str)

    def _named_in_backlog(self) -> set[str]:
        return {command.pool for _, each in self._backlog for command in each.commands}

    def _start_from(self, head: Head) -> None:
        self.flight.restart(head.link)
        self._backlog.clear()
        self._backlog_commands, self._has_moved = 0, False
        self._cursor = head.cursor
        self._watermarks = {source: head.watermark(source) for source in head.watermarks}
        self._refused = head.refused

    def _drop(self, pool: str) -> None:
        del self._placers[pool], self._touched[pool]
        self._timers.pop(pool, None)
        self._vacant.discard(pool)
        self._unstored.discard(pool)

    def _note(self, pool: str, link: Link) -> None:
        self._touched[pool] = link
        self._unloaded.discard(pool)
        self._note_vacancy(pool)
        if (due := self._placers[pool].due()) is None:
            self._timers.pop(pool, None)
        else:
            self._timers[pool] = due - self.leads.get(pool, 0)

    def _note_vacancy(self, pool: str) -> None:
        placer = self._placers[pool]
        if not isinstance(placer, RejectingPlacer) and is_vacant(placer.state):
            self._vacant.add(pool)
        else:
            self._vacant.discard(pool)

    def _take_refusals(self, source: Source) -> Sequence[Refusal]:
        """Return the refusals of that very decision. Any first decision uses the record up."""
        refused, self._refused = self._refused, None
        return refused.refusals if refused and refused.source == source else ()

    def _tick(self, now: float, decisions: list[Decision], sources: list[Source]) -> None:
        due = [pool for pool, time in self._timers.items() if time <= now]
        if refused := self._refused:
            due.sort(key=lambda pool: pool != refused.source)
        for pool in due:
            time = now + self.leads.get(pool, 0)
            if decision := self._placers[pool].tick(time, self._take_refusals(pool)):
                decisions.append(decision)
                sources.append(pool)
            else:
                self._timers[pool] = now + IDLE_TIMER_SECONDS

    def _decide_envelope(
        self, now: float, room: int, most: int, decisions: list[Decision], sources: list[Source]
    ) -> int:
        """Go on with the oldest envelope, and return the room left in the proposal."""
        offset, (commands, sender) = self._backlog[0]
        placers, vacant = self._placers, self._vacant
        watermarks, leads = self._watermarks, self.leads
        first = begun = self._cursor.item if offset == self._cursor.offset else 0
        epoch = sender.leader_epoch if sender else UNKNOWN
        if sender and sender.after and is_after(sender.after, watermarks.get(sender.source, _NONE)):
            first = len(commands)  # an earlier one was lost, and the sender will repeat them all
        for item in range(first, len(commands)):
            if room <= 0 or len(decisions) >= most:
                self._backlog_commands -= item - begun
                self._cursor = self._cursor._replace(offset=offset, item=item)
                return room
            command = commands[item]
            pool = command.pool
            if command.origin:
                partition, request_offset = command.origin
                position = epoch, request_offset
                if not is_after(position, watermarks.get(partition, _NONE)):
                    continue
                watermarks[partition] = position
                source = CommandSource(offset, item, partition, request_offset, epoch)
            else:
                source = CommandSource(offset, item)
            if pool not in placers:
                self.load(pool, Link(0, 0), {})
                self._unstored.add(pool)
            placer = placers[pool]
            if was_vacant := pool in vacant:
                in_use = len(placers) - len(vacant)
                placer = one_too_many(command, in_use, self._partitions) or placer
            refusals = self._take_refusals(source) if self._refused else ()
            decision = placer.decide(command, now + leads.get(pool, 0) if leads else now, refusals)
            if was_vacant or not placer.state.nodes:
                self._note_vacancy(pool)
                if not is_stray(decision):
                    self._unstored.discard(pool)
            decisions.append(decision)
            sources.append(source)
            room -= len(decision.changes) or 1
        self._backlog.popleft()
        self._backlog_commands -= len(commands) - begun
        self._cursor = self._cursor._replace(offset=offset + 1, item=0)
        return room
