"""The running adapter: it queries, matches and reports, round after round."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from moorage.client import Client, MoorageError, Unreachable
from moorage.formats.words import counted
from moorage.model.plain_json import Json
from moorage.prometheus.matching import Directory, Naming, entries, match
from moorage.prometheus.queries import Outage, Prometheus, QueryError

DIRECTORY_SECONDS = 120.0
"""A snapshot is dear in a large pool. A new member waits this long at most for its first report."""

log = logging.getLogger(__name__)


class Round(NamedTuple):
    members: list[Json]
    notes: dict[str, str]
    """By their kind, sentences about what was left out."""


class Adapter:
    def __init__(
        self, source: Prometheus, queries: Mapping[str, str], naming: Naming, client: Client
    ) -> None:
        """`queries` are by resource."""
        self._source, self._queries, self._naming, self._client = source, queries, naming, client
        self._directory: Directory | None = None
        self._directory_read = -inf

    async def read(self) -> Round:
        if self._client.reads_state and time.monotonic() > self._directory_read + DIRECTORY_SECONDS:
            self._directory = Directory((await self._client.read("snapshot"))["allocations"])
            self._directory_read = time.monotonic()
        amounts = {}
        notes: dict[str, str] = {}
        for resource, query in self._queries.items():
            try:
                found = await self._source.query(query)
            except QueryError as error:
                raise type(error)(f"--{resource}: {error}") from None
            amounts[resource], skipped = match(resource, found, self._naming, self._directory)
            notes |= {f"{resource} {kind}": f"--{resource}: {it}" for kind, it in skipped.items()}
        return Round(entries(amounts), notes)

    async def run(self, seconds: float) -> None:
        """Until cancelled. A round that fails is dropped, so nothing piles up in an outage.

        A fault that waiting will not mend is raised, unless a round has succeeded before.
        """
        told: dict[str, str] = {}
        has_worked = False
        while True:
            due = time.monotonic() + seconds
            try:
                members, notes = await self.read()
                await self._client.report_usage(members)
                has_worked = True
                if members:
                    notes["working"] = f"Reporting {counted(len(members), 'member')}."
            except (QueryError, MoorageError) as error:
                if not (has_worked or isinstance(error, Outage | Unreachable)):
                    raise
                notes = {str(error): str(error)}
            for kind, note in notes.items():
                if kind not in told:
                    log.log(logging.INFO if kind == "working" else logging.WARNING, "%s", note)
            told = notes
            await asyncio.sleep(max(due - time.monotonic(), 0))
