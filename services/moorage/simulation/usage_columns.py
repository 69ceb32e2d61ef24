"""What the headings and cells of a usage trace mean."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from moorage.formats import sizes
from moorage.formats.sheets import TIME_UNITS, Column, Sheet, split_unit
from moorage.formats.tables import Row, Table, heading
from moorage_schemas.limits import MAX_AMOUNT
from moorage_schemas.quantities import measured

_SCALES = {
    "cpu": {"cores": 1000, "millicores": 1, "m": 1, "milli": 1},
    "memory": {unit: measured("memory", f"1{meant}") for unit, meant in sizes.UNITS.items()},
}
"""What each unit is in thousandths of a core, or in bytes."""
_SHARES = {"percent": 0.01, "pct": 0.01, "%": 0.01, "share": 1.0, "ratio": 1.0, "fraction": 1.0}
_NO_READING = frozenset({"", "-", "nan", "null", "none", "n/a", "na", "undefined"})
_NAMES = {
    "time": "time timestamp ts at date datetime date_time when t",
    "step": "step interval sample tick slot",
    "id": "id name vm vmid vm_id vm_name guest instance container pod job request member",
    "index": "index",
    "cpu": "cpu cores cpu_cores",
    "memory": "memory mem ram",
    "value": "value",
    "vcpus": "vcpus vcpu cpus num_cpu num_cpus ncpus maxcpu cpu_size",
    "memory_size": "memory_size mem_size maxmem memory_capacity memory_capacity_provisioned",
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names.split()}
_FILLER = {"usage", "use", "used", "util", "utilization", "utilisation", "avg", "mean", "in"}
FIELDS = tuple(_NAMES)


class Measure(NamedTuple):
    resource: str
    unit: str
    """Empty if each cell must give its own."""


class Columns(Sheet):
    """Rows whose columns have been told apart already."""

    def __init__(self, table: Table, header: Row, rows: list[Row]) -> None:
        self.table, self.header, self.rows = table, header, rows
        self.columns: dict[str, Column] = {}


def units_of(field: str) -> list[str]:
    if field in ("time", "step"):
        return [*TIME_UNITS, "dmy", "mdy", "utc"]
    if field in ("cpu", "memory"):
        return [*_SCALES[field], *_SHARES]
    return {"memory_size": [*_SCALES["memory"]]}.get(field, [])


def recognise(cell: str) -> tuple[str, str] | None:
    """The field that a heading names, and its unit. `CPU usage [%]` is cpu, in percent."""
    words = heading(re.sub(r"[()\[\]]", " ", cell.replace("%", " % "))).split("_")
    *front, last = [word for word in words if word not in _FILLER] or ["value"]
    if field := _FIELDS.get("_".join([*front, last])):
        return field, "cores" if last == "cores" else ""
    field = _FIELDS.get("_".join(front))
    return (field, last) if field and last in units_of(field) else None


def measure_named(unit: str) -> Measure | None:
    """Of a whole file. A share is of cpu, unless it is written as in `memory-percent`."""
    resource, _, unit = unit.lower().rpartition("-")
    resource = resource or ("cpu" if unit in units_of("cpu") else "memory")
    return Measure(resource, unit) if resource in _SCALES and unit in units_of(resource) else None


def is_share(unit: str) -> bool:
    return unit in _SHARES


def unit_in(cell: str) -> str:
    return "%" if cell.endswith("%") else split_unit(cell)[1].lower()


def is_blank(cell: str) -> bool:
    return cell.lower() in _NO_READING


def use_in(columns: Sheet, measure: Measure, cell: str) -> tuple[float, float]:
    """A stored amount, and a share of what is booked. One is zero; with no reading both are NaN."""
    if is_blank(cell):
        return math.nan, math.nan
    own = unit_in(cell)
    number, unit = columns.number(cell[: len(cell) - len(own)].strip()), own or measure.unit
    if unit not in units_of(measure.resource):
        cause = f"the unit {own!r}" if own else "no unit"
        example = "35% or 0.4 cores" if measure.resource == "cpu" else "35% or 3Gi"
        raise ValueError(f"{cell[:40]!r} has {cause}; {measure.resource} is written as {example}")
    value = number * (_SHARES.get(unit) or _SCALES[measure.resource][unit])
    if not 0 <= value <= (1000 if is_share(unit) else MAX_AMOUNT):
        raise ValueError(f"{cell[:40]} is {'negative' if value < 0 else 'too large'}")
    return (0.0, value) if is_share(unit) else (value, 0.0)
