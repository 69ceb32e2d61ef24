"""The running agent: connects the ledger and the reconciler to the pool and the plug-ins."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from contextlib import aclosing, suppress
from typing import NamedTuple

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_fixed

from moorage.agent import reconciler
from moorage.agent.hands import Hands, on_thread
from moorage.agent.ledger import Ledger, Member
from moorage.agent.ports import Failure, Json, Seen, Unsettled
from moorage.agent.reconciler import Action
from moorage.agent.store import Store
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
        store: Store,
        ledger: Ledger,
        hands: Hands | None,
        pace: Pace,
    ) -> None:
        """`reader` reads the pool's state, which Kafka does not carry."""
        self._client, self._reader, self._store, self._ledger = client, reader, store, ledger
        self._hands, self._pace = hands, pace
        self._horizon: int | None = None
        """The `seq` of the last answer. Nothing is done until the events have come that far."""
        self._caught_up, self._wake, self._has_mail = (asyncio.Event() for _ in range(3))
        self._busy: set[Member] = set()
        self._tasks = asyncio.TaskGroup()
        self._retries: dict[Member, tuple[Action, float, float]] = {}
        """By member: the action that failed, its pause, and when it is due again."""
        self._picture: object = None
        self._reported: tuple[object, float] = None, 0.0
        self._troubles: dict[str, str] = {}

    async def run(self, description: Json) -> None:
        """Until cancelled. `description` has the fields of the `node` command."""
        try:
            async with self._tasks as tasks:
                await self._beat()  # a rival ends here, having changed nothing
                tasks.create_task(self._follow())
                beating = tasks.create_task(self._keep_beating())
                # Before the node takes work, or a snapshot could hide that it is new.
                await self._caught_up.wait()
                await self._register(description)
                if self._hands:
                    self._has_mail.set()
                    tasks.create_task(self._deliver())
                    tasks.create_task(self._reconcile(self._hands))
                await beating
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _send(self, command: Json) -> Json:
        command = {"once": os.urandom(12).hex()} | command
        event: AnyEvent = await self._until_reached("sending")(self._client.send, command)
        answer = event.model_dump(exclude_none=True)
        self._note("sending", "")
        self._expect(answer["seq"])
        return answer

    def _until_reached(self, topic: str) -> AsyncRetrying:
        """Tries for as long as the pool is out of reach. Meanwhile the agent acts on nothing."""

        def lose_touch(state: RetryCallState) -> None:
            self._note(topic, str(state.outcome and state.outcome.exception()))
            self._expect(None)

        return AsyncRetrying(
            retry=retry_if_exception_type(Unreachable),
            wait=wait_fixed(RETRY_SECONDS),
            before_sleep=lose_touch,
        )

    def _expect(self, seq: int | None) -> None:
        self._horizon = seq
        self._check_caught_up()

    def _check_caught_up(self) -> None:
        if self._horizon is not None and self._ledger.seq >= self._horizon:
            self._caught_up.set()
        else:
            self._caught_up.clear()

    def _note(self, topic: str, trouble: str) -> None:
        """Log a lasting trouble once."""
        if trouble and trouble != self._troubles.get(topic):
            log.warning("%s", trouble)
        self._troubles[topic] = trouble

    async def _register(self, description: Json) -> None:
        node = self._ledger.node
        answer = await self._send({"type": "node", "id": node, "keep": True} | description)
        if answer["type"] == "rejected":
            raise Failure(f"the node {node!r} was refused: {answer['detail']}")
        await self._beat()
        log.info("Agent %s has the node %r.", self._ledger.agent, node)

    async def _beat(self) -> Json:
        ledger, known = self._ledger, self._ledger.seq
        answer = await self._send({"type": "heartbeat", "node": ledger.node, "agent": ledger.agent})
        if answer.get("reason") == "conflict":
            raise Contested(f"another agent has the node {ledger.node!r}: {answer['detail']}")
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
            self._note("node", "The pool has no such node. Restart to add it." * is_removed)
            self._store.save(self._ledger)

    async def _follow(self) -> None:
        while True:
            async for attempt in self._until_reached("events"):
                with attempt:
                    try:
                        await self._read_events()
                    except EventsGone:
                        await self._bridge_gap()

    async def _read_events(self) -> None:
        async with aclosing(self._client.events(self._ledger.seq)) as events:
            async for typed in events:
                event = typed.model_dump(exclude_none=True)
                if event["type"] == "contested" and event["node"] == self._ledger.node:
                    log.warning("Agent %s also claimed this node.", event["rival"])
                if self._ledger.follow(event):
                    self._wake.set()
                self._check_caught_up()

    async def _bridge_gap(self) -> None:
        log.warning("The events after seq %d are not kept.", self._ledger.seq)
        if self._reader:
            self._ledger.resume_from(await self._reader.read("snapshot"))
        elif self._ledger.duties:
            raise Failure("events that this agent missed are gone; give it --web, for a snapshot")
        else:
            self._ledger.seq = (await self._beat())["seq"]
        self._check_caught_up()

    def _post(self, commands: list[Json]) -> None:
        self._ledger.outbox += [{"once": os.urandom(12).hex()} | each for each in commands]
        self._store.save(self._ledger)
        self._has_mail.set()

    async def _deliver(self) -> None:
        while await self._has_mail.wait():
            self._has_mail.clear()
            while outbox := self._ledger.outbox:
                if (answer := await self._send(outbox[0]))["type"] == "rejected":
                    log.warning("%s was rejected: %s", outbox[0]["type"], answer["detail"])
                del outbox[0]
                self._store.save(self._ledger)

    async def _reconcile(self, hands: Hands) -> None:
        while True:
            self._wake.clear()
            await self._caught_up.wait()
            busy = set(self._busy)  # what these do meanwhile may be missing from the list
            seen = await self._list(hands)
            await self._caught_up.wait()
            self._launch(hands, reconciler.plan(self._ledger, seen, busy))
            if seen is not None and not busy:
                self._tell(seen, is_quiet=not self._busy)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), self._pace.poll)

    async def _list(self, hands: Hands) -> list[Seen] | None:
        try:
            seen = await on_thread(hands.driver.list)
        except Failure as failure:
            self._note("listing", f"The driver cannot list what runs: {failure}")
            return None
        self._note("listing", "")
        return seen

    def _launch(self, hands: Hands, actions: list[Action]) -> None:
        self._retries = {k: v for k, v in self._retries.items() if k in self._ledger.duties}
        due = []
        for action in actions:
            failed, _, when = self._retries.get(action.member, (None, 0, 0))
            is_due = action != failed or time.monotonic() >= when
            if is_due and len(self._busy) < MOST_AT_ONCE:
                reconciler.begin(self._ledger, action)
                self._busy.add(action.member)
                due.append(action)
        if due:
            self._store.save(self._ledger)
        for action in due:
            self._tasks.create_task(self._act(hands, action))

    async def _act(self, hands: Hands, action: Action) -> None:
        failure, name = None, "{}[{}]".format(*action.member)
        try:
            labels = await self._destination_labels(action)
            await on_thread(lambda: hands.perform(action, labels))
            log.info("%s: %s.", name, action.kind)
        except Failure as error:
            failure = error
            log.warning("%s: %s failed: %s", name, action.kind, error)
        commands = reconciler.finish(self._ledger, action, failure)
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

    def _tell(self, seen: list[Seen], is_quiet: bool) -> None:
        """Adopt, and report once two rounds agree, so that work on its way is not called drift."""
        ledger = self._ledger
        if adoptions := reconciler.adoptions(ledger, seen):
            self._post(adoptions)
        report = reconciler.report(ledger, seen) if is_quiet and not ledger.outbox else None
        before, self._picture = self._picture, (report, set(ledger.duties))
        last, when = self._reported
        is_news = before != last or time.monotonic() > when + REPORT_SECONDS
        if report and before == self._picture and is_news:
            self._reported = before, time.monotonic()
            self._post([report])
