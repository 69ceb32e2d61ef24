"""Drives one pool through a workload on a virtual clock, and plays the executor of its moves."""

from __future__ import annotations

import heapq
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, islice

import orjson
from msgspec.structs import replace

from moorage.embedded.engine import Pool, confirmations
from moorage.formats.reading import InputError
from moorage.model.plain_json import Json
from moorage.model.terms import text_of
from moorage.model.wire import Command, confirmation_of, event_heads
from moorage.simulation import adoptions, waits
from moorage.simulation.blocking import Blocking
from moorage.simulation.demand import STEP, Meter
from moorage.simulation.gauges import Gauges, Reading, nodes_in_use, reading
from moorage.simulation.result import Outage, Result
from moorage.simulation.scenario import Failure, Scenario, command
from moorage.simulation.workload import Workload

_NOTHING = '{"resources":{}}'
_HARMLESS_IF_REJECTED = ("release", "move_done", "move_failed", "cordon", "uncordon")
_FAILURE = "failure"
"""On the agenda, it stands for a `node_down` whose nodes are known only when its time comes."""


class OverLimitError(Exception):
    """The replay passed one of its scenario's limits. The text says how."""


def replay(
    workload: Workload,
    scenario: Scenario,
    seed: int = 0,
    watch: Callable[[list[bytes]], object] | None = None,
) -> Result:
    """`watch` is shown every event after the nodes and settings are in place."""
    nodes = list(scenario.nodes)
    if seed and not workload.varies:
        random.Random(seed).shuffle(nodes)
    commands = iter(workload.commands(seed))
    if (first := next(commands, None)) is None:
        raise InputError("the workload has no requests")
    run = _Replay(workload, scenario, first, watch)
    if scenario.limits and (share := scenario.limits.blocked_share) is not None:
        run.most_blocked = (
            share * sum(len(workload.made_by(c)) for c in workload.commands(seed)) + 1e-9
        )
    run.set_up(nodes)
    run.play(chain([first], commands))
    return run.result(workload.weights())


class _Replay:
    def __init__(
        self,
        workload: Workload,
        scenario: Scenario,
        first: Command,
        watch: Callable[[list[bytes]], object] | None,
    ) -> None:
        self.workload, self.scenario, self.watch = workload, scenario, watch
        self.pool = Pool(first.pool, manual_moves=scenario.move_rate is not None)
        self.state = self.pool.placer.state
        self.now = first.at or 0.0
        self.gauges = Gauges(self.now)
        self.means: dict[str, float] = {}
        self.span = 0.0
        self.agenda: list[tuple[float, int, Command]] = []
        """The driver's own commands: ends of moves, failures and late departures."""
        self.order = count()
        self.blocking = Blocking()
        self.present, self.waiting = self.blocking.present, self.blocking.waiting
        self.meter = Meter(workload.demand) if workload.demand else None
        self.most_blocked = math.inf
        self.arrivals: Counter[str] = Counter()
        """By body."""
        self.evictions = self.moves = self.memory_moved_bytes = 0
        self.peak = self.in_use_at_most = 0
        self.displaced: list[adoptions.Adoption] = []
        """They wait until the adoptions that follow have taken their own room."""
        self.running_before: set[str] = set()
        self.outages: list[Outage] = []
        self.down: dict[str, set[int]] = {}
        """By request, the lost members that have not restarted."""
        self.left_while_down: str | None = None
        self.lost = self.restarted = self.placed_anew = self.refused = 0

    def set_up(self, nodes: list[Json]) -> None:
        self.pool.handle(command("configure", self.scenario.settings))
        for node in nodes:
            self.pool.handle(command("node", node | {"at": None}))
        # Exported nodes take no work until their import has ended.
        for source in sorted({each["source"] for each in nodes if each.get("source")}):
            body = text_of({"source": source, "of": "nodes", "keep": [*self.state.nodes]})
            self.pool.handle(Command("prune", self.state.pool, "", body))

    def play(self, commands: Iterator[Command]) -> None:
        """Work that runs at the start is there before any node fails, and so is lost with it."""
        self._send_all(islice(commands, self.workload.opening))
        for index, failure in enumerate(self.scenario.failures):
            self._plan(failure.at, Command(_FAILURE, self.state.pool, str(index)))
        self._send_all(self.meter.demand.woven_into(commands) if self.meter else commands)
        if self.agenda:
            self._catch_up(self.now)
        self.means, self.span = self.gauges.means(self._reading()), self.now
        agenda, state = self.agenda, self.state
        while agenda or (self.waiting and state.deadlines):
            self._catch_up(agenda[0][0] if agenda else state.deadlines[0][0])

    def _send_all(self, commands: Iterable[Command]) -> None:
        state, agenda, waiting, present = self.state, self.agenda, self.waiting, self.present
        has_lifetimes, displaced = self.workload.lifetimes, self.displaced
        for given in commands:
            kind, at = given.kind, given.at or 0.0
            if displaced and (at > self.now or kind not in ("adopt", "cordon")):
                self._place_displaced()
            if agenda or waiting or state.deadlines or state.settings.auto_balance:
                self._catch_up(at)
            if kind == "release":
                if has_lifetimes and given.id in present and self._leaves_later(given):
                    self._advance(at)
                    continue
            elif kind == "configure":
                given = self._amended(given)
            elif kind == "adopt" and self._displaces(given):
                self._advance(at)
                continue
            elif kind == STEP and self.meter:
                self._measure(self.meter, int(given.id), at)
                continue
            self._send(given, at)
        self._place_displaced()

    def _measure(self, meter: Meter, step: int, at: float) -> None:
        self._advance(at)
        meter.judge(step, self.state)
        if meter.demand.is_fed:
            self._note(self.pool.report(meter.demand.samples(step), at), None)

    def _displaces(self, adopt: Command) -> bool:
        adoption, is_sizing = self.workload.adoptions[adopt.origin], bool(self.scenario.limits)
        if adopt.id in self.state.requests or adoptions.can_stay(self.state, adoption, is_sizing):
            return False
        self.displaced.append(adoption)
        return True

    def _place_displaced(self) -> None:
        if not self.displaced:
            return
        before, after = adoptions.lifting_quotas(self.state, self.displaced)
        self._send_now(before)
        for adoption in adoptions.largest_first(self.state, self.displaced):
            if adoption.is_stopped:
                self._send(adoptions.stopped_elsewhere(self.state, adoption), self.now)
                continue
            self.placed_anew += 1
            self.running_before.add(adoption.anew.id)
            self._send_now([adoption.anew])
        # The moves that make room for it cannot take their time, as its quota is about to return.
        while after and self.state.tables.moves and self.running_before & self.waiting.keys():
            self._send_now(confirmations(self.state))
        self._send_now(after)
        self.displaced.clear()
        self.running_before.clear()

    def _send_now(self, commands: list[Command]) -> None:
        for each in commands:
            self._send(replace(each, at=self.now), self.now)

    def _amended(self, given: Command) -> Command:
        """The settings that are being compared win over the workload's own."""
        own = orjson.loads(given.body)
        kept = {name: own[name] for name in own.keys() - self.scenario.settings.keys()}
        return replace(given, body=text_of(kept))

    def _leaves_later(self, release: Command) -> bool:
        blocked = self.present[release.id]
        if blocked.delay is None:
            blocked.departure = release
        elif blocked.delay:
            self._plan((release.at or 0.0) + blocked.delay, release)
        return blocked.delay != 0

    def _plan(self, at: float, planned: Command) -> None:
        at = max(at, self.now)
        heapq.heappush(self.agenda, (at, next(self.order), replace(planned, at=at)))

    def _catch_up(self, until: float) -> None:
        """Take the agenda and the pool's timers in turn, since each may add to the other."""
        agenda, fired = self.agenda, None
        while True:
            due = self.pool.placer.due()
            horizon = min(until, agenda[0][0]) if agenda else until
            if due is not None and due != fired and due <= horizon:
                self._advance(fired := due)
                self._note(self.pool.pass_time(due), None)
            elif agenda and agenda[0][0] <= until:
                at, _, planned = heapq.heappop(agenda)
                if planned.kind == _FAILURE:
                    self._fail(self.scenario.failures[int(planned.id)], at)
                else:
                    self._send(planned, at)  # the end of an aborted move is rejected, harmlessly
            else:
                return

    def _fail(self, failure: Failure, at: float) -> None:
        nodes = self.state.nodes.values()
        if failed := [n.id for n in nodes if failure.takes(n.id, n.fields.get("labels", {}))]:
            body = text_of({"node": failed})
            self._send(Command("node_down", self.state.pool, "", body, at=at), at)

    def _reading(self) -> Reading:
        return reading(self.pool.placer.selector.columns, len(self.waiting), self.moves)

    def _advance(self, at: float) -> None:
        if at > self.now:
            self.now = at
            if at > self.gauges.next_at:
                self.gauges.read(self._reading(), at)

    def _send(self, given: Command, at: float) -> None:
        if at > self.now:
            self._advance(at)
        admitted = self.state.admitted
        self._note(self.pool.handle(given), given)
        if self.state.admitted > admitted:
            self.arrivals.update(self.workload.made_by(given).values())
        if given.id in self.present and given.id not in self.state.requests:
            self._forget(given.id)

    def _note(self, events: list[bytes], cause: Command | None) -> None:
        if self.watch:
            self.watch(events)
        for event in events:
            if (kind := event_heads.decode(event).type) == "released":
                continue
            self.in_use_at_most += 1
            if self.waiting or self.down or kind != "placed":
                self._read(orjson.loads(event), cause)
        if self.in_use_at_most > self.peak and self.peak < len(self.state.nodes):
            self.in_use_at_most = nodes_in_use(self.pool.placer.selector.columns)
            self.peak = max(self.peak, self.in_use_at_most)

    def _read(self, event: Json, cause: Command | None) -> None:
        kind, request_id = event["type"], event.get("id", "")
        resizing = cause is not None and cause.kind == "resize" and cause.id == request_id
        if kind == "placed":
            request = self.state.requests.get(request_id)
            has_started = request_id in self.waiting and request and not request.unplaced()
            if has_started and (departure := self.blocking.start(request_id, self.now)):
                self._plan(*departure)
            if event["index"] in self.down.get(request_id, ()):
                self.down[request_id].remove(event["index"])
                if not self.down[request_id]:
                    del self.down[request_id]
                self.restarted += 1
        elif kind == "lost":
            self.down.setdefault(request_id, set()).add(event["index"])
            self.lost += 1
        elif kind == "accepted" and event.get("command") == "node_down":
            self.outages.append(Outage(self.now, len(event.get("nodes", [None]))))
        elif kind == "move_started":
            self._move(event)
        elif kind == "evicted":
            self.evictions += 1
        elif kind == "pending" and not resizing:
            arriving = cause is not None and cause.id == request_id
            request = self.state.requests.get(request_id)
            body = request.asked if request else _NOTHING
            self._block(request_id, body, arriving, event, event["reason"] == "capacity")
        elif kind == "rejected" and event["reason"] == "expired":
            self._forget(request_id)
        elif kind == "rejected" and cause and event["reason"] == "no_room":
            # The request of a resize goes on, so what is turned away needs a name of its own.
            name = "" if resizing else request_id
            if resizing or (cause.kind != "adopt" and self.workload.made_by(cause)):
                self._block(
                    name, self.workload.made_by(cause).get(name, _NOTHING), True, event, True
                )
                self._forget(name)
        elif kind == "rejected" and cause and cause.kind not in _HARMLESS_IF_REJECTED:
            self.refused += 1

    def _block(
        self, request_id: str, body: str, arriving: bool, event: Json, for_capacity: bool
    ) -> None:
        if request_id in self.waiting:
            return
        blocked = self.blocking.block(request_id, body, arriving, self.now)
        blocked.was_running |= request_id in self.running_before
        self.gauges.note_waiting(len(self.waiting), self.now)
        limits = self.scenario.limits
        must_fit = limits and (limits.blocked_share is None or request_id in self.running_before)
        if len(self.blocking.all) > self.most_blocked or (must_fit and for_capacity):
            raise OverLimitError(f"{event['id']!r} is blocked: {event['detail']}")

    def _forget(self, request_id: str) -> None:
        self.blocking.forget(request_id, self.now)
        if self.down.pop(request_id, None):  # its name may be used again
            self.left_while_down = request_id

    def _move(self, event: Json) -> None:
        memory = int(event["resources"].get("memory", 0))
        self.moves += 1
        self.memory_moved_bytes += memory
        limits, rate = self.scenario.limits, self.scenario.move_rate
        if limits and limits.moves is not None and self.moves > limits.moves:
            raise OverLimitError("it takes too many moves")
        if rate:
            self._plan(self.now + memory / rate, confirmation_of(self.state.pool, event["move"]))

    def _never_restarted(self) -> str | None:
        return next(iter(self.down), self.left_while_down)

    def result(self, bodies: Iterable[str]) -> Result:
        series = self.gauges.series(self._reading(), self.now)
        seconds, blocked = self.blocking.close(self.now), self.blocking.all
        whole = waits.summary(self.arrivals.total(), [each.seconds for each in blocked])
        never_placed = sum(not each.placed for each in blocked)
        limits, means = self.scenario.limits, self.means
        is_dropped = any(each.was_running and each.delay is None for each in blocked)
        if limits and (is_dropped or (limits.blocked_share is None and never_placed)):
            raise OverLimitError("some work never finds a place")
        if limits and self.scenario.failures and (name := self._never_restarted()):
            raise OverLimitError(f"{name!r} never restarts after its node fails")
        unserved = self.meter.shares() if self.meter else {}
        most = limits.unserved_share if limits else None
        if most is not None and (worst := max(unserved.values(), default=0)) > most:
            raise OverLimitError(f"{worst:.2%} of demand goes unserved")
        return Result(
            **whole._asdict(),
            never_placed=never_placed,
            moves=self.moves,
            memory_moved_bytes=self.memory_moved_bytes,
            unevenness=means["unevenness"],
            utilisation=means["utilisation"],
            nodes_in_use=means["nodes_in_use"],
            peak_nodes_in_use=self.peak,
            series=series,
            evictions=self.evictions,
            by_size=waits.by_size(self.arrivals, seconds, bodies, self.scenario.nodes),
            by_tenant=waits.by_tenant(self.arrivals, seconds),
            lost=self.lost,
            never_restarted=self.lost - self.restarted,
            placed_anew=self.placed_anew,
            refused=self.refused,
            outages=self.outages,
            span_seconds=self.span,
            unserved_cpu=unserved.get("cpu"),
            unserved_memory=unserved.get("memory"),
            unserved_series=self.meter.series() if self.meter else None,
        )
