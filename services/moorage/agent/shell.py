"""The running agent: connects its session to the pool, the plug-ins and the ledger."""

from __future__ import annotations

import asyncio
import logging
import time
from contextlib import aclosing, suppress

from moorage.agent.executor import Executor, on_thread
from moorage.agent.ports import Failure, GuestDriver, Json, Seen, Unsettled
from moorage.agent.reconciler import Action
from moorage.agent.reporter import Reporter
from moorage.agent.session import RETRY_SECONDS, Session
from moorage.agent.state_file import StateFile
from moorage.client import Client, EventsGone, MoorageError, NotFound, Unreachable

POLLS_BETWEEN_FACTS = 3
ROUTINE_REFUSALS = {
    ("found", "unknown"),
    *(("observed", why) for why in ("unknown", "conflict", "forbidden")),
}

log = logging.getLogger(__name__)


class Agent:
    def __init__(
        self,
        client: Client,
        reader: Client | None,
        state_file: StateFile,
        session: Session,
        executor: Executor | None,
        poll: float,
        usage_every: float = 0,
    ) -> None:
        """`reader` reads the pool's state, which Kafka does not carry."""
        self._client, self._reader, self._state_file = client, reader, state_file
        self._session, self._executor, self._poll = session, executor, poll
        self._usage_every = usage_every
        self._has_outgoing, self._wake = asyncio.Event(), asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._following: tuple[int, asyncio.Task[None]] | None = None
        self._troubles: dict[str, str] = {}

    async def run(self) -> None:
        """Until cancelled."""
        try:
            async with self._tasks as tasks:
                tasks.create_task(self._reconcile())
                if self._executor and isinstance(driver := self._executor.driver, GuestDriver):
                    tasks.create_task(self._survey(driver))
                if self._executor and self._usage_every:
                    plugins = self._executor.isolation, self._executor.driver
                    reporter = Reporter(self._client, self._session, plugins, self._usage_every)
                    tasks.create_task(reporter.run(self._warn_once))
                await self._converse()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    def _save(self) -> None:
        self._state_file.save(self._session.desired)

    def _warn_once(self, topic: str, trouble: str) -> None:
        """Log a problem, unless it is the one last logged on this topic."""
        if trouble and trouble != self._troubles.get(topic):
            log.warning("%s", trouble)
        self._troubles[topic] = trouble

    async def _converse(self) -> None:
        """Sends one command at a time. It never waits for a driver."""
        session = self._session
        while True:
            self._has_outgoing.clear()
            self._keep_following()
            if (command := session.next_command(time.monotonic())) is None:
                await _wait(self._has_outgoing, session.beat_due - time.monotonic())
                continue
            epoch = session.link.epoch
            try:
                answer = (await self._client.send(command)).model_dump(exclude_none=True)
            except Unreachable as error:
                self._warn_once("sending", str(error))
                session.lose_touch()
                self._keep_following()
                await asyncio.sleep(RETRY_SECONDS)
                continue
            self._warn_once("sending", "")
            if session.link.epoch == epoch:
                self._take_answer(command, answer)

    def _take_answer(self, command: Json, answer: Json) -> None:
        session, kind = self._session, command["type"]
        was_registered = session.is_registered
        is_successor = self._state_file.was_used and not session.desired.heard
        if kind == "heartbeat" and answer.get("reason") == "conflict" and is_successor:
            # The pool may still count the agent whose ledger was lost from this folder.
            return self._warn_once("node", f"Waiting for agent_timeout: {answer['detail']}.")
        if session.answered(command, answer, time.monotonic()):
            self._wake.set()
        self._save()
        desired = session.desired
        if session.is_registered and not was_registered:
            log.info("Agent %s has the node %r.", desired.agent, desired.node)
        if kind == "heartbeat":
            is_removed = session.link.is_unknown and was_registered
            self._warn_once("node", "The pool has no such node. Restart to add it." * is_removed)
            doubt = "Reconciling: the pool's records of this node may be wrong."
            self._warn_once("doubt", doubt * desired.owes_report)
        elif answer["type"] == "rejected" and (kind, answer["reason"]) not in ROUTINE_REFUSALS:
            log.warning("%s was rejected: %s", kind, answer["detail"])

    def _keep_following(self) -> None:
        link = self._session.link
        if self._following and not (link.listens and self._following[0] == link.epoch):
            self._following[1].cancel()
            self._following = None
        if link.listens and not self._following:
            self._following = link.epoch, self._tasks.create_task(self._follow(link.epoch))

    async def _follow(self, epoch: int) -> None:
        session = self._session
        try:
            async with aclosing(self._client.events(session.desired.seq)) as events:
                async for typed in events:
                    if session.link.epoch != epoch:
                        return
                    event = typed.model_dump(exclude_none=True)
                    if event["type"] == "contested" and event["node"] == session.desired.node:
                        log.warning("Agent %s also claimed this node.", event["rival"])
                    session.link.receive(event)
                    self._has_outgoing.set()
        except EventsGone:
            log.warning("The events after seq %d are not kept.", session.desired.seq)
            session.lose_events()
        except Unreachable as error:
            self._warn_once("events", str(error))
            await asyncio.sleep(RETRY_SECONDS)
            session.lose_touch()
        self._has_outgoing.set()

    async def _reconcile(self) -> None:
        session = self._session
        while True:
            self._wake.clear()
            if session.wants_snapshot:
                await self._resume()
            elif session.link.is_in_step:
                session.begin_round()
                if self._executor:
                    actions = session.plan(await self._list(), time.monotonic())
                    self._save()
                    for action in actions:
                        self._tasks.create_task(self._act(self._executor, action))
                else:
                    session.desired.members.clear()
            self._has_outgoing.set()
            await _wait(self._wake, self._poll)

    async def _resume(self) -> None:
        epoch = self._session.link.epoch
        try:
            snapshot = await self._reader.read("snapshot") if self._reader else None
        except (Unreachable, NotFound) as error:
            return self._warn_once("snapshot", str(error))
        seen = await self._list()
        if seen is not None and self._session.link.epoch == epoch:
            self._session.resume(snapshot, seen)
            self._save()

    async def _list(self) -> list[Seen] | None:
        try:
            seen = await on_thread(self._executor.driver.list) if self._executor else []
        except Failure as failure:
            self._warn_once("listing", f"The driver cannot list what runs: {failure}")
            return None
        self._warn_once("listing", "")
        return seen

    async def _survey(self, driver: GuestDriver) -> None:
        while True:
            await asyncio.sleep(POLLS_BETWEEN_FACTS * self._poll)
            try:
                self._session.describe(await on_thread(driver.facts))
                self._warn_once("facts", "")
            except Failure as failure:
                self._warn_once("facts", f"The driver cannot say what the host has: {failure}")

    async def _act(self, executor: Executor, action: Action) -> None:
        failure, name = None, "{}[{}]".format(*action.member)
        try:
            labels = await self._destination_labels(action)
            await on_thread(lambda: executor.perform(action, labels))
            log.info("%s: %s.", name, action.kind)
        except Failure as error:
            failure = error
            log.warning("%s: %s failed: %s", name, action.kind, error)
        self._session.finished(action, failure, time.monotonic())
        self._save()
        self._has_outgoing.set()
        self._wake.set()

    async def _destination_labels(self, action: Action) -> dict[str, str]:
        if action.kind not in ("move", "recall") or not action.move or not self._reader:
            return {}
        try:
            return dict((await self._reader.read("node", id=action.move["to"]))["labels"])
        except MoorageError as error:
            raise Unsettled(str(error)) from None  # an earlier try may have moved it


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(max(seconds, 0)):
            await event.wait()
