"""The running agent: connects the desired state and the reconciler to the pool and plug-ins."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from contextlib import aclosing, suppress
from typing import NamedTuple

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_fixed

from moorage.agent import reconciler
from moorage.agent.desired import DesiredState, Member
from moorage.agent.executor import Executor, on_thread
from moorage.agent.ports import Failure, Json, Seen, Unsettled
from moorage.agent.reconciler import Action
from moorage.agent.state_file import StateFile
from moorage.client import Client, EventsGone, MoorageError, Unreachable
from moorage_schemas.events import AnyEvent

RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1.0, 60.0
REPORT_SECONDS = 300.0
MOST_AT_ONCE = 64

log = logging.getLogger(__name__)


class Contested(Failure):
    """Another agent has this node."""


class Pace(NamedTuple):
    heartbeat: float
    poll: float


class Agent:
    def __init__(
        self,
        client: Client,
        reader: Client | None,
        state_file: StateFile,
        desired: DesiredState,
        executor: Executor | None,
        pace: Pace,
    ) -> None:
        """`reader` reads the pool's state, which Kafka does not carry."""
        self._client, self._reader, self._state_file, self._desired = (
            client,
            reader,
            state_file,
            desired,
        )
        self._executor, self._pace = executor, pace
        self._answered_seq: int | None = None
        """The `seq` of the last answer. Nothing is done until the events have come that far."""
        self._caught_up, self._wake, self._has_outgoing = (asyncio.Event() for _ in range(3))
        self._busy: set[Member] = set()
        self._tasks = asyncio.TaskGroup()
        self._retries: dict[Member, tuple[Action, float, float]] = {}
        """By member: the action that failed, its pause, and when it is due again."""
        self._last_round: object = None
        self._reported: tuple[object, float] = None, 0.0
        self._troubles: dict[str, str] = {}

    async def run(self, description: Json) -> None:
        """Until cancelled. `description` has the fields of the `node` command."""
        try:
            async with self._tasks as tasks:
                await self._beat()  # a second agent for the node fails here, before it acts
                tasks.create_task(self._follow())
                beating = tasks.create_task(self._keep_beating())
                # Catch up before registering: work first seen in a snapshot is never started.
                await self._caught_up.wait()
                await self._register(description)
                if self._executor:
                    self._has_outgoing.set()
                    tasks.create_task(self._deliver())
                    tasks.create_task(self._reconcile(self._executor))
                await beating
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _send(self, command: Json) -> Json:
        command = {"once": os.urandom(12).hex()} | command
        event: AnyEvent = await self._until_reached("sending")(self._client.send, command)
        answer = event.model_dump(exclude_none=True)
        self._warn_once("sending", "")
        self._expect(answer["seq"])
        return answer

    def _until_reached(self, topic: str) -> AsyncRetrying:
        """Tries for as long as the pool is out of reach. Meanwhile the agent acts on nothing."""

        def lose_touch(state: RetryCallState) -> None:
            self._warn_once(topic, str(state.outcome and state.outcome.exception()))
            self._expect(None)

        return AsyncRetrying(
            retry=retry_if_exception_type(Unreachable),
            wait=wait_fixed(RETRY_SECONDS),
            before_sleep=lose_touch,
        )

    def _expect(self, seq: int | None) -> None:
        self._answered_seq = seq
        self._check_caught_up()

    def _check_caught_up(self) -> None:
        if self._answered_seq is not None and self._desired.seq >= self._answered_seq:
            self._caught_up.set()
        else:
            self._caught_up.clear()

    def _warn_once(self, topic: str, trouble: str) -> None:
        """Log a problem, unless it is the one last logged on this topic."""
        if trouble and trouble != self._troubles.get(topic):
            log.warning("%s", trouble)
        self._troubles[topic] = trouble

    async def _register(self, description: Json) -> None:
        node = self._desired.node
        answer = await self._send({"type": "node", "id": node, "keep": True} | description)
        if answer["type"] == "rejected":
            raise Failure(f"the node {node!r} was refused: {answer['detail']}")
        await self._beat()
        log.info("Agent %s has the node %r.", self._desired.agent, node)

    async def _beat(self) -> Json:
        desired, known = self._desired, self._desired.seq
        answer = await self._send(
            {"type": "heartbeat", "node": desired.node, "agent": desired.agent}
        )
        if answer.get("reason") == "conflict":
            raise Contested(f"another agent has the node {desired.node!r}: {answer['detail']}")
        if answer.get("reason") == "invalid":
            raise Failure(f"the heartbeat was refused: {answer['detail']}")
        if answer["seq"] < known:
            raise Failure(
                f"the pool is at seq {answer['seq']}, and this agent's state at {known}; "
                "check --url, or move ledger.json away if the pool was made anew"
            )
        return answer

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(self._pace.heartbeat)
            is_removed = (await self._beat())["type"] == "rejected"
            self._warn_once("node", "The pool has no such node. Restart to add it." * is_removed)
            self._state_file.save(self._desired)

    async def _follow(self) -> None:
        while True:
            async for attempt in self._until_reached("events"):
                with attempt:
                    try:
                        await self._read_events()
                    except EventsGone:
                        await self._skip_lost_events()

    async def _read_events(self) -> None:
        async with aclosing(self._client.events(self._desired.seq)) as events:
            async for typed in events:
                event = typed.model_dump(exclude_none=True)
                if event["type"] == "contested" and event["node"] == self._desired.node:
                    log.warning("Agent %s also claimed this node.", event["rival"])
                if self._desired.follow(event):
                    self._wake.set()
                self._check_caught_up()

    async def _skip_lost_events(self) -> None:
        log.warning("The events after seq %d are not kept.", self._desired.seq)
        if self._reader:
            self._desired.resume_from(await self._reader.read("snapshot"))
        elif self._desired.members:
            raise Failure("events that this agent missed are gone; give it --web, for a snapshot")
        else:
            self._desired.seq = (await self._beat())["seq"]
        self._check_caught_up()

    def _post(self, commands: list[Json]) -> None:
        self._desired.outbox += [{"once": os.urandom(12).hex()} | each for each in commands]
        self._state_file.save(self._desired)
        self._has_outgoing.set()

    async def _deliver(self) -> None:
        while await self._has_outgoing.wait():
            self._has_outgoing.clear()
            while outbox := self._desired.outbox:
                if (answer := await self._send(outbox[0]))["type"] == "rejected":
                    log.warning("%s was rejected: %s", outbox[0]["type"], answer["detail"])
                del outbox[0]
                self._state_file.save(self._desired)

    async def _reconcile(self, executor: Executor) -> None:
        while True:
            self._wake.clear()
            await self._caught_up.wait()
            busy = set(self._busy)  # the driver's list may miss what these actions do meanwhile
            seen = await self._list(executor)
            await self._caught_up.wait()
            self._launch(executor, reconciler.next_actions(self._desired, seen, busy))
            if seen is not None and not busy:
                self._adopt_and_report(seen, is_quiet=not self._busy)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), self._pace.poll)

    async def _list(self, executor: Executor) -> list[Seen] | None:
        try:
            seen = await on_thread(executor.driver.list)
        except Failure as failure:
            self._warn_once("listing", f"The driver cannot list what runs: {failure}")
            return None
        self._warn_once("listing", "")
        return seen

    def _launch(self, executor: Executor, actions: list[Action]) -> None:
        self._retries = {k: v for k, v in self._retries.items() if k in self._desired.members}
        due = []
        for action in actions:
            failed, _, when = self._retries.get(action.member, (None, 0, 0))
            is_due = action != failed or time.monotonic() >= when
            if is_due and len(self._busy) < MOST_AT_ONCE:
                reconciler.begin(self._desired, action)
                self._busy.add(action.member)
                due.append(action)
        if due:
            self._state_file.save(self._desired)
        for action in due:
            self._tasks.create_task(self._act(executor, action))

    async def _act(self, executor: Executor, action: Action) -> None:
        failure, name = None, "{}[{}]".format(*action.member)
        try:
            labels = await self._destination_labels(action)
            await on_thread(lambda: executor.perform(action, labels))
            log.info("%s: %s.", name, action.kind)
        except Failure as error:
            failure = error
            log.warning("%s: %s failed: %s", name, action.kind, error)
        commands = reconciler.finish(self._desired, action, failure)
        failed, pause, _ = self._retries.pop(action.member, (None, 0, 0))
        if failure:
            pause = min(2 * pause, LONGEST_RETRY_SECONDS) if action == failed else RETRY_SECONDS
            self._retries[action.member] = action, pause, time.monotonic() + pause
            if action == failed:
                commands = [each for each in commands if each["type"] != "action_failed"]
        self._post(commands)
        self._busy.remove(action.member)
        self._wake.set()

    async def _destination_labels(self, action: Action) -> dict[str, str]:
        if action.kind != "move" or not action.move or not self._reader:
            return {}
        try:
            return dict((await self._reader.read("node", id=action.move["to"]))["labels"])
        except MoorageError as error:
            raise Unsettled(str(error)) from None  # an earlier try may have moved it

    def _adopt_and_report(self, seen: list[Seen], is_quiet: bool) -> None:
        """Adopt, and report once two rounds agree, so that work on its way is not called drift."""
        desired = self._desired
        if adoptions := reconciler.adoptions(desired, seen):
            self._post(adoptions)
        report = reconciler.report(desired, seen) if is_quiet and not desired.outbox else None
        before, self._last_round = self._last_round, (report, set(desired.members))
        last, when = self._reported
        is_news = before != last or time.monotonic() > when + REPORT_SECONDS
        if report and before == self._last_round and is_news:
            self._reported = before, time.monotonic()
            self._post([report])
