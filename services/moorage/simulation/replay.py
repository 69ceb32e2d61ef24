"""Drives one pool through a workload on a virtual clock, and plays the executor of its moves."""

from __future__ import annotations

import heapq
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, count

import orjson
from msgspec.structs import replace

from moorage.embedded.engine import Pool
from moorage.formats.reading import InputError
from moorage.model.plain_json import Json
from moorage.model.terms import text_of
from moorage.model.wire import Command, confirmation_of, event_heads
from moorage.simulation import waits
from moorage.simulation.gauges import Gauges, nodes_in_use
from moorage.simulation.result import Result
from moorage.simulation.scenario import Scenario, command
from moorage.simulation.workload import Workload

_NOTHING = '{"resources":{}}'


class OverLimitError(Exception):
    """The replay passed one of its scenario's limits."""


@dataclass(slots=True)
class _Blocked:
    body: str
    arrived: float
    since: float
    """When its present wait began."""
    seconds: float = 0.0
    delay: float | None = None
    """How late it first started."""
    departure: Command | None = None
    """The release that came before it had started."""
    placed: bool = False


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
    run = _Replay(scenario, first, workload.lifetimes, watch)
    if scenario.limits and (share := scenario.limits.blocked_share) is not None:
        run.most_blocked = (
            share * sum(len(_arrivals(each)) for each in workload.commands(seed)) + 1e-9
        )
    run.set_up(nodes)
    run.play(chain([first], commands))
    return run.result(workload.weights())


def _arrivals(given: Command) -> dict[str, str]:
    """The body of each request that a command makes, by its id."""
    if given.kind == "place_spec":
        return {given.id + suffix: body for suffix, body in orjson.loads(given.body)["items"]}
    return {given.id: given.body} if given.kind == "place" else {}


class _Replay:
    def __init__(
        self,
        scenario: Scenario,
        first: Command,
        has_lifetimes: bool,
        watch: Callable[[list[bytes]], object] | None,
    ) -> None:
        self.scenario, self.has_lifetimes, self.watch = scenario, has_lifetimes, watch
        self.pool = Pool(first.pool, manual_moves=scenario.move_rate is not None)
        self.state = self.pool.placer.state
        self.now = first.at or 0.0
        self.gauges, self.measuring = Gauges(self.now), True
        self.agenda: list[tuple[float, int, Command]] = []
        """The driver's own commands: ends of moves, failures and late departures."""
        self.order = count()
        self.blocked: list[_Blocked] = []
        self.present: dict[str, _Blocked] = {}
        self.waiting: dict[str, _Blocked] = {}
        self.most_blocked = math.inf
        self.arrivals: Counter[str] = Counter()
        """By body."""
        self.evictions = self.moves = self.memory_moved_bytes = 0
        self.peak = self.in_use_at_most = 0

    def set_up(self, nodes: list[Json]) -> None:
        self.pool.handle(command("configure", self.scenario.settings))
        for node in nodes:
            self.pool.handle(command("node", node | {"at": None}))
        for failed, at in self.scenario.failures:
            self._plan(at, command("node_down", {"node": failed}))

    def play(self, commands: Iterable[Command]) -> None:
        state, agenda, waiting, present = self.state, self.agenda, self.waiting, self.present
        for given in commands:
            kind, at = given.kind, given.at or 0.0
            if agenda or waiting or state.deadlines or state.settings.auto_balance:
                self._catch_up(at)
            if kind == "release":
                if self.has_lifetimes and given.id in present and self._leaves_later(given):
                    self._advance(at)
                    continue
            elif kind == "configure":
                given = self._amended(given)
            self._send(given, at)
        self.gauges.close(self.pool.placer.selector.columns, len(waiting))
        self.measuring = False
        while agenda or (waiting and state.deadlines):
            self._catch_up(agenda[0][0] if agenda else state.deadlines[0][0])
        for request_id in list(waiting):
            self._end_wait(request_id)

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
                self._send(planned, at)  # the end of an aborted move is rejected, harmlessly
            else:
                return

    def _advance(self, at: float) -> None:
        if at > self.now:
            self.now = at
            if at > self.gauges.next_at and self.measuring:
                self.gauges.read(self.pool.placer.selector.columns, len(self.waiting), at)

    def _send(self, given: Command, at: float) -> None:
        if at > self.now:
            self._advance(at)
        admitted = self.state.admitted
        self._note(self.pool.handle(given), given)
        if self.state.admitted > admitted:
            self.arrivals.update(_arrivals(given).values())
        if given.id in self.present and given.id not in self.state.requests:
            self._forget(given.id)

    def _note(self, events: list[bytes], cause: Command | None) -> None:
        if self.watch:
            self.watch(events)
        for event in events:
            if (kind := event_heads.decode(event).type) == "released":
                continue
            self.in_use_at_most += 1
            if self.waiting or kind != "placed":
                self._read(orjson.loads(event), cause)
        if self.in_use_at_most > self.peak and self.peak < len(self.state.nodes):
            self.in_use_at_most = nodes_in_use(self.pool.placer.selector.columns)
            self.peak = max(self.peak, self.in_use_at_most)

    def _read(self, event: Json, cause: Command | None) -> None:
        kind, request_id = event["type"], event.get("id", "")
        resizing = cause is not None and cause.kind == "resize" and cause.id == request_id
        if kind == "placed":
            request = self.state.requests.get(request_id)
            if request_id in self.waiting and request and not request.unplaced():
                self._start(request_id)
        elif kind == "move_started":
            self._move(event)
        elif kind == "evicted":
            self.evictions += 1
        elif kind == "pending" and not resizing:
            arriving = cause is not None and cause.id == request_id
            request = self.state.requests.get(request_id)
            body = request.asked if request else _NOTHING
            self._block(request_id, body, arriving, event["reason"] == "capacity")
        elif kind == "rejected" and event["reason"] == "expired":
            self._forget(request_id)
        elif kind == "rejected" and event["reason"] == "no_room" and cause and _arrivals(cause):
            self._block(
                request_id,
                _arrivals(cause).get(request_id, _NOTHING),
                arriving=True,
                for_capacity=True,
            )
            self._forget(request_id)

    def _block(self, request_id: str, body: str, arriving: bool, for_capacity: bool) -> None:
        if request_id in self.waiting:
            return
        if (blocked := self.present.get(request_id)) is None:
            # Work that was lost or evicted had started on time.
            blocked = _Blocked(body, self.now, self.now, delay=None if arriving else 0.0)
            self.present[request_id] = blocked
            self.blocked.append(blocked)
        blocked.since, blocked.placed = self.now, False
        self.waiting[request_id] = blocked
        limits = self.scenario.limits
        if len(self.blocked) > self.most_blocked or (
            limits and limits.blocked_share is None and for_capacity
        ):
            raise OverLimitError

    def _start(self, request_id: str) -> None:
        blocked = self._end_wait(request_id)
        blocked.placed = True
        if blocked.delay is None:
            blocked.delay = self.now - blocked.arrived
            if release := blocked.departure:
                self._plan((release.at or 0.0) + blocked.delay, release)

    def _end_wait(self, request_id: str) -> _Blocked:
        blocked = self.waiting.pop(request_id)
        blocked.seconds += self.now - blocked.since
        return blocked

    def _forget(self, request_id: str) -> None:
        if request_id in self.waiting:
            self._end_wait(request_id)
        self.present.pop(request_id, None)

    def _move(self, event: Json) -> None:
        memory = int(event["resources"].get("memory", 0))
        self.moves += 1
        self.memory_moved_bytes += memory
        limits, rate = self.scenario.limits, self.scenario.move_rate
        if limits and limits.moves is not None and self.moves > limits.moves:
            raise OverLimitError
        if rate:
            self._plan(self.now + memory / rate, confirmation_of(self.state.pool, event["move"]))

    def result(self, bodies: Iterable[str]) -> Result:
        seconds: dict[str, list[float]] = {}
        for blocked in self.blocked:
            seconds.setdefault(blocked.body, []).append(blocked.seconds)
        whole = waits.summary(self.arrivals.total(), [each.seconds for each in self.blocked])
        never_placed = sum(not blocked.placed for blocked in self.blocked)
        limits, means = self.scenario.limits, self.gauges.means()
        if limits and limits.blocked_share is None and never_placed:
            raise OverLimitError
        return Result(
            **whole._asdict(),
            never_placed=never_placed,
            moves=self.moves,
            memory_moved_bytes=self.memory_moved_bytes,
            unevenness=means["unevenness"],
            utilisation=means["utilisation"],
            nodes_in_use=means["nodes_in_use"],
            peak_nodes_in_use=self.peak,
            series=self.gauges.series(),
            evictions=self.evictions,
            by_size=waits.by_size(self.arrivals, seconds, bodies, self.scenario.nodes),
            by_tenant=waits.by_tenant(self.arrivals, seconds),
        )
