"""Solves a batch that placement has gathered. No I/O, and the state is left as it was."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable
from threading import Event

import numpy as np
import orjson

from moorage.batch.problem import Problem, Schedule, Times
from moorage.batch.redo import Slot, redo, slots, wait_for_left_out
from moorage.batch.solve import etc_from, schedule
from moorage.model.cluster_state import ClusterState
from moorage.model.plain_json import Json
from moorage.model.tables import WholeBatch
from moorage.model.wire import Command
from moorage_schemas.limits import MAX_SOLVE_SECONDS

DEFAULT_SECONDS = 1.0

log = logging.getLogger(__name__)


def answer(
    state: ClusterState, key: str, is_abandoned: Callable[[], bool] = lambda: False
) -> Command:
    try:
        fields = _solve(state, state.tables.batches[key], is_abandoned)
    except ValueError as error:
        fields = {"reason": "invalid", "detail": str(error)}
    except Exception as error:  # a solver must never stop its pool
        log.exception("the batch %r failed in pool %r", key, state.pool)
        fields = {"reason": "internal", "detail": f"the solver failed: {error!r}"}
    return Command("solved", state.pool, key, orjson.dumps(fields).decode())


def _solve(state: ClusterState, batch: WholeBatch, is_abandoned: Callable[[], bool]) -> Json:
    terms = dict(batch.terms)
    before: dict[str | int, Slot] = {}
    if (now := terms.pop("now", None)) is not None:
        kept = orjson.loads(state.tables.schedules[batch.id].tasks)
        before = {task: Slot(*slot) for task, *slot in kept}
    tasks, etc = _rows(state, batch)
    last = [before.pop(task, None) for task in tasks]

    usable = np.flatnonzero(batch.open)
    ready = {batch.machines[column]: batch.ready[column] for column in usable}
    wait_for_left_out(ready, before.values(), now or 0)
    # A closed node that is not down finishes what it has started, and takes nothing new.
    running = {slot.machine for slot in last if slot}.intersection(batch.alive)
    closed = sorted(running - ready.keys())
    machines = [*ready, *closed]
    problem = Problem(
        np.pad(etc[:, usable], ((0, 0), (0, len(closed))), constant_values=np.inf),
        np.array([ready.get(name, 0) for name in machines], float),
    )

    if "steps" not in terms:
        terms.setdefault("seconds", DEFAULT_SECONDS)
    stop, deadline = Event(), time.monotonic() + MAX_SOLVE_SECONDS

    def watch(share: float, makespan: float) -> None:
        if is_abandoned() or time.monotonic() > deadline:
            stop.set()

    def solve(times: Times, free: Times) -> Schedule:
        width = len(usable)
        return schedule(times[:, :width], free[:width], stop=stop, report=watch, **terms)

    found = redo(problem, machines, last, now or 0, solve)
    placed = zip(tasks, slots(found, machines, last), strict=True)
    return {
        "makespan": found.makespan,
        "flowtime": found.flowtime,
        "lower_bound": found.lower_bound,
        "tasks": [(task, *slot) for task, slot in placed],
    }


def _rows(state: ClusterState, batch: WholeBatch) -> tuple[list[str | int], Times]:
    """Each task's name or number, and its times."""
    names: list[str | int] = []
    blocks = []
    for number in range(1, batch.parts + 1):
        part = orjson.loads(state.tables.batch_parts[f"{batch.id}/{number}"])
        names += part.get("tasks", ())
        if "etc" in part:
            blocks.append(np.nan_to_num(np.array(part["etc"], float), nan=np.inf))
        else:
            blocks.append(etc_from(np.array(part["workloads"], float), np.array(batch.speeds)))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"tasks has the name {repeated[0]!r} in two parts")
    return names or list(range(batch.rows)), np.concatenate(blocks)
