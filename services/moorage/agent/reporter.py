"""Sends `usage` reports. It shares no queue with heartbeats and orders, and keeps none itself."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Sequence

from moorage.agent.executor import on_thread
from moorage.agent.metering import Rates, entries, settled_work
from moorage.agent.ports import Failure, Json, Member, Meter
from moorage.agent.session import Session
from moorage.client import Client, MoorageError


class Reporter:
    def __init__(
        self, client: Client, session: Session, plugins: Iterable[object], seconds: float
    ) -> None:
        """Of the `plugins` that are meters, an earlier one is believed over a later."""
        self._client, self._session, self._seconds = client, session, seconds
        self._meters = [(each, Rates()) for each in plugins if isinstance(each, Meter)]

    async def run(self, warn: Callable[[str, str], None]) -> None:
        """Until cancelled. `warn` is given a topic and its trouble, which is empty once over."""
        while self._meters:
            await asyncio.sleep(self._seconds)
            # Out of touch, the agent cannot know what is its own. The readings then start afresh.
            works = settled_work(self._session.desired) if self._session.link.is_in_step else []
            found = []
            for meter, rates in self._meters:
                topic = f"meter {type(meter).__name__}"
                try:
                    found.append(await _measure(meter, rates, works))
                    warn(topic, "")
                except Failure as failure:
                    warn(topic, f"Cannot measure what the work uses: {failure}")
            if members := entries(found):
                warn("usage", await self._send(members))

    async def _send(self, members: list[Json]) -> str:
        """What went wrong, if anything. The report is then dropped, as the next replaces it."""
        try:
            await self._client.report_usage(members)
        except MoorageError as error:
            return f"Cannot report what the work uses: {error}"
        return ""


async def _measure(meter: Meter, rates: Rates, works: Sequence[Json]) -> dict[Member, Json]:
    """All on the thread, so that a plug-in's malformed answer is a `Failure` too."""
    return await on_thread(lambda: rates.take(works, meter.read_usage(works) if works else {}))
