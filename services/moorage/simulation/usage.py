"""Joins tables of measured use to the workload that they are about, or makes one for them."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import orjson

from moorage.formats.reading import InputError, checked_body, opened
from moorage.formats.words import counted
from moorage.model.memory import collector_paused
from moorage.model.plain_json import Json
from moorage.simulation.demand import Demand, Use, usual_step
from moorage.simulation.figures import duration
from moorage.simulation.trace import Trace
from moorage.simulation.usage_columns import measure_named
from moorage.simulation.usage_tables import Readings, Told, read_usage_table
from moorage.simulation.workload import Life, Workload
from moorage_schemas.quantities import published, stored

_ROUNDED_TO = {"cpu": 1000, "memory": 2**30}
_LEAST_OVERCOMMIT, _ROOM_TO_MOVE = 4, 1.5


def path_of(text: str) -> str:
    """Of FILE or FILE:UNIT."""
    return text if os.path.exists(text) or ":" not in text else text.rpartition(":")[0]


def read_usage(texts: Sequence[str], told: Told) -> list[Readings]:
    """Raises InputError."""
    tables = []
    for text in texts:
        unit = text[len(path := path_of(text)) + 1 :]
        if unit and not measure_named(unit):
            raise InputError(f"{unit!r} is not a unit of use, such as percent, cores or Mi")
        with opened(path) as file, collector_paused():
            tables += read_usage_table(file, told._replace(measure=measure_named(unit)))
    return tables


def workload_for(tables: list[Readings], size: Json, wait: bool) -> Trace:
    """Each VM runs from its first reading to its last, booked at its size or else at its peak."""
    firsts: dict[str, float] = {}
    lasts: dict[str, float] = {}
    peaks: dict[str, Counter[str]] = {}
    for table in tables:
        for place, first, last, peak, share in _extremes(table):
            name, resource = table.names[place], table.resource
            firsts[name] = min(firsts.get(name, first), first)
            lasts[name] = max(lasts.get(name, last), last)
            unit = _ROUNDED_TO[resource]
            booking = Counter({resource: unit * max(math.ceil(peak / unit), 1)})
            peaks[name] = peaks.get(name, Counter()) | booking
            if share and resource not in size and not _listed(tables, resource, name):
                raise InputError(
                    f"the {resource} of {name!r} is a share of its size, which nothing gives; "
                    "add a workload, or say --size cpu=4,memory=8Gi"
                )
    step = usual_step(Use(table.member, table.time, table.amount) for table in tables)
    start, end = min(firsts.values()), max(lasts.values())
    lives: list[Life] = []
    for order, (name, peak_of) in enumerate(peaks.items()):
        listed = {r: n for r in _ROUNDED_TO if (n := _listed(tables, r, name))}
        amounts = {r: published(r, round(n)) for r, n in peak_of.items()} | size
        amounts |= {r: published(r, round(n)) for r, n in listed.items()}
        body = checked_body({"type": "place", "id": name, "resources": amounts, "wait": wait})
        leaves = None if lasts[name] + 2 * step >= end else lasts[name] + step - start
        arrives = 0.0 if firsts[name] < start + step else firsts[name] - start
        lives.append((arrives, leaves, name, body, order))
    return Trace(sorted(lives, key=lambda life: life[0]), lifetimes=False, began=start)


def _extremes(table: Readings) -> list[tuple[int, float, float, float, float]]:
    """For each member: its first and last time, and its largest amount and share."""
    columns = np.full((4, len(table.names)), -np.inf)
    for column, values in zip(
        columns, (-table.time, table.time, table.amount, table.share), strict=True
    ):
        np.maximum.at(column, table.member, values)
    rows = enumerate(columns.T.tolist())
    return [(n, -first, last, peak, share) for n, (first, last, peak, share) in rows if peak >= 0]


def _listed(tables: list[Readings], resource: str, name: str) -> float:
    return max(table.sizes.get(resource, {}).get(name, 0) for table in tables)


def roomy_overcommit(workload: Workload, nodes: Sequence[Json]) -> dict[str, float]:
    """For a workload that was made from readings, whose bookings should not be what limits it."""
    bodies = workload.weights().items()
    booked = sum(orjson.loads(body)["resources"].get("cpu", 0) * n for body, n in bodies)
    cores = sum(stored("cpu", node["capacity"].get("cpu", 0)) for node in nodes) or math.inf
    return {"cpu": max(_LEAST_OVERCOMMIT, math.ceil(_ROOM_TO_MOVE * booked / cores))}


def demand_of(
    workload: Workload, tables: list[Readings], files: Sequence[str]
) -> tuple[Demand, str]:
    """The readings as the workload's members' demand, and that in words."""
    if workload.varies:
        raise InputError("a distribution draws new requests, so no usage can be about them")
    members, booked, end = _members(workload)
    places = {request_id: n for n, (request_id, index) in enumerate(members) if not index}
    for n, (request_id, index) in enumerate(members):
        for name in f"{request_id}/{index}", f"{request_id}[{index}]":
            places.setdefault(name, n)
    first, last = min(t.time.min() for t in tables), max(t.time.max() for t in tables)
    shares_clock = last > workload.began and first <= workload.began + end
    start = workload.began if shares_clock else first
    parts: dict[str, list[Use]] = {}
    for table in tables:
        use = _use(table, _places_of(table, places, members), booked[table.resource], start)
        parts.setdefault(table.resource, []).append(use)
    uses = {r: Use(*map(np.concatenate, zip(*each, strict=True))) for r, each in parts.items()}
    demand = Demand(members, uses, is_fed=True)
    names = ", ".join(Path(path_of(file)).name for file in files)
    words = f"{names}, with {tables[0].layout}: {described(demand)}"
    if not shares_clock and end:
        words += "; its times lie outside the workload's, so both begin together"
    if (
        unknown := {t.names[n] for t in tables if t.is_named for n in np.unique(t.member)}
        - places.keys()
    ):
        words += f"; {counted(len(unknown), 'name')}, such as {min(unknown)!r}, matched no request"
    return demand, words


def described(demand: Demand) -> str:
    measured = int((np.max([*demand.last_steps.values()], axis=0) >= 0).sum())
    words = (
        f"{' and '.join(demand.last_steps)} of {counted(measured, 'member')}, "
        f"at {counted(len(demand.times), 'time')}, {duration(demand.step)} apart"
    )
    if silent := len(demand.members) - measured:
        words += f"; {counted(silent, 'member')} with no reading taken as idle"
    return words


def _members(workload: Workload) -> tuple[list[tuple[str, int]], dict[str, list[int]], float]:
    """In the order of their file, with what each first books; and the time of the last command."""
    bodies: dict[str, str] = {}
    commands = list(workload.commands(0))
    for command in sorted(commands, key=lambda each: each.origin):
        adoption = workload.adoptions.get(command.origin)
        made = {command.id: adoption.anew.body} if adoption else workload.made_by(command)
        for request_id, body in made.items():
            bodies.setdefault(request_id, body)
    members: list[tuple[str, int]] = []
    booked: dict[str, list[int]] = {"cpu": [], "memory": []}
    for request_id, body in bodies.items():
        fields = orjson.loads(body)
        count, size = fields.get("count", 1), fields["resources"]
        members += [(request_id, index) for index in range(count)]
        booked["cpu"] += [size.get("cpu", 0) + 1000 * fields.get("cores", 0)] * count
        booked["memory"] += [size.get("memory", 0)] * count
    return members, booked, max(command.at or 0.0 for command in commands)


def _places_of(
    table: Readings, places: Mapping[str, int], members: list[tuple[str, int]]
) -> list[int]:
    """For each of the table's names, its member or -1."""
    if table.is_named:
        found = [places.get(name, -1) for name in table.names]
        if max(found) < 0:
            example = f", such as {members[0][0]!r}" if members else ""
            raise InputError(
                f"no name in the usage, such as {table.names[0]!r}, is a request's id{example}"
            )
        return found
    if set(table.names) >= {request_id for request_id, _ in members}:  # it was made from the rows
        return [places.get(name, -1) for name in table.names]
    if len(table.names) != len(members):
        raise InputError(
            f"the usage has {counted(len(table.names), 'row')} with no names, and the workload "
            f"{counted(len(members), 'member')}; they go together in order, so must be as many"
        )
    return list(range(len(members)))


def _use(table: Readings, places: list[int], sizes: list[int], start: float) -> Use:
    member = np.array(places)[table.member]
    if not (kept := (member >= 0) & (table.time >= start)).any():
        raise InputError("no reading is about the workload, from its start on")
    booked = np.array(sizes, dtype=float)[member[kept]]
    amount, share = table.amount[kept], table.share[kept]
    if (unsized := (share > 0) & (booked == 0)).any():
        name = table.names[table.member[kept][unsized][0]]
        raise InputError(f"{name!r} books no {table.resource}, so its use cannot be a share of it")
    if not table.is_unit_told:
        _check_plausible(table.resource, amount, booked)
    return Use(member[kept], table.time[kept] - start, amount + share * booked)


def _check_plausible(resource: str, amount: np.ndarray, booked: np.ndarray) -> None:
    """A column with no unit is taken as cores or bytes, but percent and megabytes are common."""
    if resource == "cpu" and np.mean((amount > 2 * booked) & (booked > 0)) > 0.1:
        cause, units = "often over twice the cores that are booked", "percent, or COLUMN:cores"
    elif resource == "memory" and 0 < amount.max() < 2**20:
        cause, units = "always under 1 MiB", "Mi, or COLUMN:percent"
    else:
        return
    advice = f"give its unit, as in --usage-column {resource}=COLUMN:{units}"
    raise InputError(f"the {resource} in the usage is {cause}; {advice}")
