"""Gathers a batch of tasks, asks the batch service to solve it, and announces the answer.

A batch is in `uploads` until its last part has come, then in `batches` until it is answered. Its
rows are in `batch_parts` all that time, as text, which is far smaller than parsed numbers.
"""

from __future__ import annotations

import orjson

from moorage.model.books import Books
from moorage.model.wire import Json
from moorage.placement.answers import in_parts
from moorage.placement.desk import Desk
from moorage.placement.rejection import Rejection
from moorage_schemas import limits

UPLOAD_SECONDS = 600
"""How long a batch waits for its next part."""
SCHEDULES_KEPT = 256
SCHEDULE_CHARACTERS_KEPT = 32 * 2**20
_OF_ONE_PART = ("etc", "workloads", "tasks", "part", "parts")


def schedule(desk: Desk, batch_id: str, body: str, meta: str | None) -> None:
    books, fields = desk.books, orjson.loads(body)
    if any(batch["id"] == batch_id for batch in books.records["batches"].values()):
        raise Rejection("conflict", f"the batch {batch_id!r} is still being solved")
    batch = _with_part(books, batch_id, fields, len(body))
    _check_limits(books, batch)
    books.apply(("put", "batch_parts", f"{batch_id}/{batch['got']}", body))
    if batch["got"] < batch["parts"]:
        books.apply(("put", "uploads", batch_id, batch))
    else:
        if "now" in batch["terms"] and batch_id not in books.records["schedules"]:
            raise Rejection("unknown", f"the pool has no schedule {batch_id!r} to redo")
        number = books.records["notes"].get("batches", 0) + 1
        batch |= _machines(desk, batch) | {"number": number}
        books.apply(("put", "notes", "batches", number))
        books.apply(("put", "uploads", batch_id, None))
        books.apply(("put", "batches", str(number), batch))
    desk.say("accepted", id=batch_id)


def solved(desk: Desk, key: str, body: str, meta: str | None) -> None:
    books, answer = desk.books, orjson.loads(body)
    if (batch := books.records["batches"].get(key)) is None:
        return
    close(books, key)
    if "reason" in answer:
        return desk.reject(batch["id"], answer["reason"], answer["detail"])
    tasks = answer.pop("tasks")
    _keep(books, batch, orjson.dumps(tasks).decode())
    columns = {name: column for column, name in enumerate(batch["machines"])}
    parts = in_parts([dict(zip(("task", "node", "start", "end"), t, strict=True)) for t in tasks])
    for number, part in enumerate(parts, 1):
        own = {"assignment": [columns.get(task["node"]) for task in part], "tasks": part}
        desk.say("scheduled", id=batch["id"], **answer, **own, part=number, parts=len(parts))
    return None


def close(books: Books, key: str) -> None:
    _drop(books, "batches", key)


def expire(desk: Desk) -> None:
    books = desk.books
    for batch_id, batch in sorted(books.records["uploads"].items()):
        if batch["since"] + UPLOAD_SECONDS <= books.clock:
            _drop(books, "uploads", batch_id)
            late = f"part {batch['got'] + 1} of {batch['parts']}"
            desk.reject(batch_id, "expired", f"{late} did not come in {UPLOAD_SECONDS} seconds")


def _drop(books: Books, table: str, key: str) -> None:
    if batch := books.records[table].get(key):
        books.apply(("put", table, key, None))
        for part in range(1, batch["got"] + 1):
            books.apply(("put", "batch_parts", f"{batch['id']}/{part}", None))


def _with_part(books: Books, batch_id: str, fields: Json, size: int) -> Json:
    part, parts = fields.get("part", 1), fields.get("parts", 1)
    rows = fields.get("etc") or fields["workloads"]
    form = {"width": len(rows[0]) if "etc" in fields else None, "named": "tasks" in fields}
    batch: Json | None = books.records["uploads"].get(batch_id)
    if part == 1:
        _drop(books, "uploads", batch_id)
        batch = {"id": batch_id, "parts": parts, "rows": 0, "size": 0, "terms": {}} | form
    elif batch is None or (part, parts) != (batch["got"] + 1, batch["parts"]):
        due = f"{batch['got'] + 1} of {batch['parts']}" if batch else "1"
        raise Rejection("invalid", f"this is part {part} of {parts}, but part {due} is next")
    elif (width := form["width"]) and batch["width"] and width != batch["width"]:
        cause = f"has {width} columns, but row 1 has {batch['width']}"
        raise Rejection("invalid", f"etc row {batch['rows'] + 1} {cause}")
    elif not form.items() <= batch.items():
        raise Rejection("invalid", 'each part needs the "etc", "workloads" or "tasks" of part 1')
    terms = batch["terms"] | {name: fields[name] for name in fields if name not in _OF_ONE_PART}
    totals = {"rows": batch["rows"] + len(rows), "size": batch["size"] + size}
    return batch | totals | {"got": part, "since": books.clock, "terms": terms}


def _check_limits(books: Books, batch: Json) -> None:
    if batch["rows"] > limits.MAX_TASKS:
        raise Rejection("invalid", f"a batch has at most {limits.MAX_TASKS:,} tasks")
    waiting = (*books.records["uploads"].values(), *books.records["batches"].values())
    sizes = [each["size"] for each in waiting if each["id"] != batch["id"]] + [batch["size"]]
    if len(sizes) > limits.MAX_OPEN_BATCHES or sum(sizes) > limits.MAX_OPEN_BATCH_CHARACTERS:
        most = f"{limits.MAX_OPEN_BATCHES} batches or {limits.MAX_OPEN_BATCH_CHARACTERS >> 20} MiB"
        raise Rejection("refused", f"a pool holds at most {most} that are not yet scheduled")


def _machines(desk: Desk, batch: Json) -> Json:
    """The nodes as they are now, so that the answer does not depend on when it is worked out."""
    terms = dict(batch["terms"])
    pool = sorted(desk.books.nodes.values(), key=lambda node: node.slot)
    named = terms.pop("machines", None)
    nodes = list(map(desk.node, named)) if named else [node for node in pool if node.open]
    if not any(node.open for node in nodes):
        raise Rejection("no_room", "there is no open node to run the tasks on")
    there = f"machines names {len(nodes)}" if named else f"the pool has {len(nodes)} open nodes"
    if batch["width"] not in (None, len(nodes)):
        raise Rejection("invalid", f"etc row 1 has {batch['width']} columns, but {there}")
    if batch["rows"] * len(nodes) > limits.MAX_BATCH_CELLS:
        most = f"{limits.MAX_BATCH_CELLS:,}"
        raise Rejection("invalid", f"tasks times machines is over the limit of {most}")
    ready = terms.pop("ready", {})
    if isinstance(ready, dict):
        by_node = {desk.node(name): time for name, time in ready.items()}
        ready = [by_node.get(node, 0) for node in nodes]
    elif len(ready) != len(nodes):
        raise Rejection("invalid", f"ready has {len(ready)} times, but {there}")
    return {
        "terms": terms,
        "machines": [node.id for node in nodes],
        "open": [node.open for node in nodes],
        "speeds": [node.pace[0] for node in nodes],
        "ready": ready,
        "alive": [node.id for node in pool if "now" in terms and not node.fields.get("down")],
    }


def _keep(books: Books, batch: Json, tasks: str) -> None:
    """Keep a schedule to be redone, and forget the oldest that no longer fit."""
    books.apply(("put", "schedules", batch["id"], {"number": batch["number"], "tasks": tasks}))
    needed = {batch["id"], *(each["id"] for each in books.records["batches"].values())}
    newest_first = sorted(books.records["schedules"].items(), key=lambda item: -item[1]["number"])
    size = 0
    for count, (name, kept) in enumerate(newest_first, 1):
        size += len(kept["tasks"])
        if (count > SCHEDULES_KEPT or size > SCHEDULE_CHARACTERS_KEPT) and name not in needed:
            books.apply(("put", "schedules", name, None))
