"""Gathers a batch of tasks, asks the batch service to solve it, and announces the answer.

A batch is in `uploads` until its last part has come, then in `batches` until it is answered. Its
rows are in `batch_parts` all that time, as text, which is far smaller than parsed numbers.
"""

from __future__ import annotations

import orjson
from msgspec.structs import asdict, replace

from moorage.model import commands
from moorage.model.nodes import is_in_service
from moorage.model.plain_json import Json
from moorage.model.tables import Batch, KeptSchedule, WholeBatch
from moorage.model.watch import Watch
from moorage.model.wire import Command
from moorage.placement.controllers.base import Controller
from moorage.placement.paging import in_parts
from moorage.placement.rejection import Rejection, known_node, rejected
from moorage.search.selector import NodeSelector
from moorage_schemas import limits

UPLOAD_SECONDS = 600
"""How long a batch waits for its next part."""
SCHEDULES_KEPT = 256
SCHEDULE_CHARACTERS_KEPT = 32 * 2**20
_OF_ONE_PART = ("etc", "workloads", "tasks", "part", "parts")


class Batches(Controller):
    """Owns `uploads`, `batches`, `batch_parts` and `schedules`."""

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        self._tables = self.state.tables

    def take_part(self, command: Command, body: commands.Schedule) -> None:
        state, tables, batch_id = self.state, self._tables, command.id
        if any(batch.id == batch_id for batch in tables.batches.values()):
            raise Rejection("conflict", f"the batch {batch_id!r} is still being solved")
        batch = self._with_part(batch_id, body.fields, len(command.body))
        self._check_limits(batch)
        state.put(tables.batch_parts, f"{batch_id}/{batch.got}", command.body)
        if batch.got < batch.parts:
            state.put(tables.uploads, batch_id, batch)
        elif "now" in batch.terms and batch_id not in tables.schedules:
            raise Rejection("unknown", f"the pool has no schedule {batch_id!r} to redo")
        else:
            number = int(tables.counters.get("batches", 0)) + 1
            state.put(tables.counters, "batches", number)
            state.put(tables.uploads, batch_id, None)
            state.put(tables.batches, str(number), self._with_machines(batch, number))
        state.emit("accepted", id=batch_id)

    def take_answer(self, key: str, answer: commands.Solved) -> None:
        if (batch := self._tables.batches.get(key)) is None:
            return
        self.close(key)
        if answer.reason:
            self.state.apply(rejected(answer.reason, answer.detail, batch.id))
            return
        self._keep(batch, orjson.dumps(answer.tasks).decode())
        figures = {name: getattr(answer, name) for name in ("makespan", "flowtime", "lower_bound")}
        columns = {name: column for column, name in enumerate(batch.machines)}
        names = "task", "node", "start", "end"
        parts = in_parts([dict(zip(names, task, strict=True)) for task in answer.tasks])
        for number, part in enumerate(parts, 1):
            own = {"assignment": [columns.get(task["node"]) for task in part], "tasks": part}
            own |= {"part": number, "parts": len(parts)}
            self.state.emit("scheduled", id=batch.id, **figures, **own)

    def close(self, key: str) -> None:
        if batch := self._tables.batches.get(key):
            self.state.put(self._tables.batches, key, None)
            self._drop_parts(batch)

    def due(self) -> float | None:
        uploads = self._tables.uploads
        return min(each.since for each in uploads.values()) + UPLOAD_SECONDS if uploads else None

    def on_timer(self) -> None:
        for batch_id, batch in sorted(self._tables.uploads.items()):
            if batch.since + UPLOAD_SECONDS <= self.state.clock:
                self._drop_upload(batch_id)
                late = f"part {batch.got + 1} of {batch.parts}"
                detail = f"{late} did not come in {UPLOAD_SECONDS} seconds"
                self.state.apply(rejected("expired", detail, batch_id))

    def _drop_upload(self, batch_id: str) -> None:
        if batch := self._tables.uploads.get(batch_id):
            self.state.put(self._tables.uploads, batch_id, None)
            self._drop_parts(batch)

    def _drop_parts(self, batch: Batch) -> None:
        for part in range(1, batch.got + 1):
            self.state.put(self._tables.batch_parts, f"{batch.id}/{part}", None)

    def _with_part(self, batch_id: str, fields: Json, size: int) -> Batch:
        part, parts = fields.get("part", 1), fields.get("parts", 1)
        rows = fields.get("etc") or fields["workloads"]
        width, named = len(rows[0]) if "etc" in fields else None, "tasks" in fields
        batch, now = self._tables.uploads.get(batch_id), self.state.clock
        if part == 1:
            self._drop_upload(batch_id)
            batch = Batch(batch_id, parts, 0, now, 0, 0, width, named, {})
        elif batch is None or (part, parts) != (batch.got + 1, batch.parts):
            due = f"{batch.got + 1} of {batch.parts}" if batch else "1"
            raise Rejection("invalid", f"this is part {part} of {parts}, but part {due} is next")
        elif width and batch.width and width != batch.width:
            cause = f"has {width} columns, but row 1 has {batch.width}"
            raise Rejection("invalid", f"etc row {batch.rows + 1} {cause}")
        elif (width, named) != (batch.width, batch.named):
            cause = 'each part needs the "etc", "workloads" or "tasks" of part 1'
            raise Rejection("invalid", cause)
        terms = batch.terms | {name: fields[name] for name in fields if name not in _OF_ONE_PART}
        size += batch.size
        return replace(
            batch, got=part, since=now, rows=batch.rows + len(rows), size=size, terms=terms
        )

    def _check_limits(self, batch: Batch) -> None:
        if batch.rows > limits.MAX_TASKS:
            raise Rejection("invalid", f"a batch has at most {limits.MAX_TASKS:,} tasks")
        waiting = (*self._tables.uploads.values(), *self._tables.batches.values())
        sizes = [each.size for each in waiting if each.id != batch.id] + [batch.size]
        batches, characters = limits.MAX_OPEN_BATCHES, limits.MAX_OPEN_BATCH_CHARACTERS
        if len(sizes) > batches or sum(sizes) > characters:
            most = f"{batches} batches or {characters >> 20} MiB"
            raise Rejection("refused", f"a pool holds at most {most} that are not yet scheduled")

    def _with_machines(self, batch: Batch, number: int) -> WholeBatch:
        """The nodes as they are now, so that the answer does not depend on when it is solved."""
        state, terms = self.state, dict(batch.terms)
        pool = sorted(state.nodes.values(), key=lambda node: node.slot)
        named = terms.pop("machines", None)
        nodes = [known_node(state, n) for n in named] if named else [*filter(is_in_service, pool)]
        if not any(map(is_in_service, nodes)):
            raise Rejection("no_room", "there is no open node to run the tasks on")
        there = f"machines names {len(nodes)}" if named else f"the pool has {len(nodes)} open nodes"
        if batch.width not in (None, len(nodes)):
            raise Rejection("invalid", f"etc row 1 has {batch.width} columns, but {there}")
        if batch.rows * len(nodes) > limits.MAX_BATCH_CELLS:
            most = f"{limits.MAX_BATCH_CELLS:,}"
            raise Rejection("invalid", f"tasks times machines is over the limit of {most}")
        ready = terms.pop("ready", {})
        if isinstance(ready, dict):
            by_node = {known_node(state, name): time for name, time in ready.items()}
            ready = [by_node.get(node, 0) for node in nodes]
        elif len(ready) != len(nodes):
            raise Rejection("invalid", f"ready has {len(ready)} times, but {there}")
        return WholeBatch(
            **asdict(replace(batch, terms=terms)),
            number=number,
            machines=[node.id for node in nodes],
            open=[*map(is_in_service, nodes)],
            speeds=[node.pace[0] for node in nodes],
            ready=ready,
            alive=[node.id for node in pool if "now" in terms and not node.down],
        )

    def _keep(self, batch: WholeBatch, tasks: str) -> None:
        """Keep a schedule to be redone, and forget the oldest that no longer fit."""
        schedules = self._tables.schedules
        self.state.put(schedules, batch.id, KeptSchedule(batch.number, tasks))
        needed = {batch.id, *(each.id for each in self._tables.batches.values())}
        size = 0
        for count, name in enumerate(sorted(schedules, key=lambda n: -schedules[n].number), 1):
            size += len(schedules[name].tasks)
            if (count > SCHEDULES_KEPT or size > SCHEDULE_CHARACTERS_KEPT) and name not in needed:
                self.state.put(schedules, name, None)
