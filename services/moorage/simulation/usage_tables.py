"""Reads a table of measured use: long, with a row for each VM, or with a column for each."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from io import BufferedIOBase
from typing import BinaryIO, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from moorage.formats.sheets import Column
from moorage.formats.tables import (
    NO_HINTS,
    Hints,
    Row,
    Table,
    TableError,
    from_text,
    is_number,
    is_summary,
    skip_or_keep,
)
from moorage.simulation import usage_columns
from moorage.simulation.times import moments
from moorage.simulation.usage_columns import Columns, Measure, is_blank, recognise, unit_in, use_in

log = logging.getLogger(__name__)
Floats = NDArray[np.float64]

_DATE_OR_CLOCK = re.compile(r"\d+[-/.]\d+[-/.]\d+([ T].*)?|\d+:\d\d.*")
_SIZES = {"vcpus": "cpu", "memory_size": "memory"}
_USUAL_UNITS = {"cpu": "cores", "memory": "bytes"}


class Readings(NamedTuple):
    """Of one resource. The arrays have an entry for each reading."""

    resource: str
    names: list[str]
    member: NDArray[np.intp]
    """An index into `names`."""
    time: Floats
    amount: Floats
    share: Floats
    """Of what is booked. The use is this and `amount` together."""
    sizes: dict[str, dict[str, float]]
    """What the table says is booked: by resource, by name."""
    layout: str
    is_named: bool = True
    """If not, the names only number the rows."""
    is_unit_told: bool = True


class Told(NamedTuple):
    """What the user says of a table."""

    measure: Measure | None
    columns: Mapping[str, str]
    step: float
    """Seconds between readings that have no times."""
    hints: Hints = NO_HINTS


def read_usage_table(file: BufferedIOBase, told: Told) -> list[Readings]:
    """Raises TableError."""
    table = Table.read(cast(BinaryIO, file), told.hints)
    return [_only_data(readings, told.hints) for readings in _by_layout(table, told)]


def _by_layout(table: Table, told: Told) -> list[Readings]:
    if not (rows := list(table.rows())):
        raise TableError("it is empty")
    header, *below = rows
    for row in below:
        row.require_width(header)
        row.cells.extend([""] * (len(header.cells) - len(row.cells)))
    first, *others = header.cells
    if first and not recognise(first) and all(_is_reading(cell) for cell in others):
        return [_by_row(_headerless(table, rows), told)]
    if not below:
        raise TableError("it has a header, and no readings")
    sheet = Columns(table, header, below)
    _match(sheet, told.columns)
    found = sheet.columns
    if "id" in found and found.keys() & {"time", "step"}:
        return _long(sheet, told)
    corner = below[0].cells[0]
    is_name = not ("time" in found or _is_reading(corner) or _is_moment(corner))
    if "id" in found or is_name or (not first and all(map(_is_moment, others))):
        found.setdefault("id", Column(0, ""))
        return [_by_row(sheet, told)]
    return [_by_column(sheet, told)]


def _is_reading(cell: str) -> bool:
    return is_blank(cell) or is_number(cell[: len(cell) - len(unit_in(cell))].strip())


def _is_moment(cell: str) -> bool:
    return bool(cell) and (_is_reading(cell) or bool(_DATE_OR_CLOCK.fullmatch(cell)))


def _headerless(table: Table, rows: list[Row]) -> Columns:
    sheet = Columns(table, Row(0, [""] * len(rows[0].cells)), rows)
    if _DATE_OR_CLOCK.fullmatch(rows[0].cells[0]):
        raise rows[0].fault(0, "times in a column need a header above them, with the VMs' names")
    if not _is_reading(rows[0].cells[0]):
        sheet.columns["id"] = Column(0, "")
    return sheet


def _match(sheet: Columns, mapping: Mapping[str, str]) -> None:
    for field, target in mapping.items():
        if field not in usage_columns.FIELDS:
            raise TableError(f"{field!r} is not among {', '.join(usage_columns.FIELDS)}")
        if target == "-":
            continue
        name, _, unit = target.rpartition(":")
        if unit.lower() not in usage_columns.units_of(field):
            name, unit = target, (recognise(target) or ("", ""))[1]
        sheet.columns[field] = Column(sheet.header.columns(name)[0], unit.lower())
    taken = {column.place for column in sheet.columns.values()}
    for place, cell in enumerate(sheet.header.cells):
        found = recognise(cell) if cell and place not in taken else None
        if not found or found[0] in mapping:
            continue
        field, column = found[0], Column(place, found[1])
        if other := sheet.columns.get(field):
            # Beside a percentage, a number of cores is what that is a percentage of.
            size, use = sorted((other, column), key=lambda each: usage_columns.is_share(each.unit))
            if field == "cpu" and size.unit == "cores" and usage_columns.is_share(use.unit):
                sheet.columns |= {"cpu": use, "vcpus": sheet.columns.get("vcpus", size)}
                continue
            cause = f"both this and {cell!r} could be the {field}; "
            raise sheet.fault(sheet.header, field, f"{cause}say --usage-column {field}=COLUMN")
        sheet.columns[field] = column


def _long(sheet: Columns, told: Told) -> list[Readings]:
    found = sheet.columns
    fields: list[str] = [field for field in ("cpu", "memory") if field in found] or [
        *found.keys() & {"value"}
    ]
    if not fields:
        cause = "no column is cpu or memory; name one, as in --usage-column cpu=COLUMN:percent"
        raise TableError(f"row {sheet.header.line}: {cause}")
    used = {column.place for column in found.values()}
    if unused := [repr(c[:40]) for n, c in enumerate(sheet.header.cells) if c and n not in used]:
        log.warning("columns of the usage not used: %s", ", ".join(unused))
    of_row = _names(sheet)
    places = {name: place for place, name in enumerate(dict.fromkeys(of_row))}
    member, time = np.array([*map(places.__getitem__, of_row)]), _times(sheet, told.step)
    sizes, tables = _sizes(sheet, of_row), []
    for field in fields:
        whole = told.measure if told.measure and field in (told.measure.resource, "value") else None
        if field == "value":
            measure = whole or _measure_in(sheet.cells(field))
        else:
            measure = whole or Measure(field, found[field].unit or _USUAL_UNITS[field])
        amount, share = np.array(sheet.read(field, partial(use_in, sheet, measure))).T
        readings = Readings(
            measure.resource,
            [*places],
            member,
            time,
            amount,
            share,
            sizes,
            "a row for each reading",
        )
        is_told = bool(whole or found[field].unit or any(map(unit_in, sheet.cells(field)[:100])))
        tables.append(readings._replace(is_unit_told=is_told))
    return tables


def _by_row(sheet: Columns, told: Told) -> Readings:
    leading = {field: c for field, c in sheet.columns.items() if field in ("id", "index", *_SIZES)}
    sheet.columns, taken = leading, {column.place for column in leading.values()}
    places = [place for place in range(len(sheet.header.cells)) if place not in taken]
    places = [place for place in places if not told.hints.skips(sheet.header.cells[place])]
    headings = [sheet.header.cells[place] for place in places]
    if any(headings):
        places = [place for place in places if sheet.header.cells[place]]
        headings = [*filter(None, headings)]
    counts = [[str(n + start) for n in range(len(places))] for start in (0, 1)]
    if all(map(_is_moment, headings)) and headings not in counts:
        time: Floats = _times_in_header(sheet, headings, told)
    elif strays := [cell for cell in headings if cell and not re.search(r"\d", cell)]:
        cause = "is no time; --skip it, or in a long table say --usage-column time=COLUMN"
        raise sheet.header.fault(sheet.header.cells.index(strays[0]), f"{strays[0][:40]!r} {cause}")
    else:
        time = np.arange(len(places), dtype=float) * told.step
    is_named = "id" in leading
    names = _names(sheet) if is_named else [f"vm-{n}" for n in range(1, len(sheet.rows) + 1)]
    resource, amount, share = _grid(sheet, places, told)
    member, times = np.repeat(np.arange(len(names)), len(places)), np.tile(time, len(names))
    sizes, layout = _sizes(sheet, names), "a row for each VM"
    return Readings(resource, names, member, times, amount, share, sizes, layout, is_named)


def _by_column(sheet: Columns, told: Told) -> Readings:
    found = {field: c for field, c in sheet.columns.items() if field in ("time", "step")}
    cells = [row.cells[0] for row in sheet.rows]
    if not found and (not sheet.header.cells[0] or _DATE_OR_CLOCK.fullmatch(cells[0])):
        is_count = cells == [*map(str, range(len(cells)))]
        found = {"step" if is_count else "time": Column(0, "")}
    sheet.columns, taken = found, {column.place for column in found.values()}
    places = [n for n, cell in enumerate(sheet.header.cells) if cell and n not in taken]
    names = [from_text(sheet.header.cells[place]) for place in places]
    time = _times(sheet, told.step) if found else np.arange(len(cells)) * told.step
    resource, amount, share = _grid(sheet, places, told)
    member, times = np.tile(np.arange(len(names)), len(time)), np.repeat(time, len(names))
    return Readings(resource, names, member, times, amount, share, {}, "a column for each VM")


def _grid(sheet: Columns, places: list[int], told: Told) -> tuple[str, Floats, Floats]:
    """The resource, and the amounts and shares in these columns, row by row."""
    cells = [row.cells[place] for row in sheet.rows for place in places]
    measure = told.measure or _measure_in(cells)
    use, values = cache(partial(use_in, sheet, measure)), np.empty((len(cells), 2))
    for n, cell in enumerate(cells):
        try:
            values[n] = use(cell)
        except ValueError as error:
            raise sheet.rows[n // len(places)].fault(places[n % len(places)], str(error)) from None
    return measure.resource, values[:, 0], values[:, 1]


def _measure_in(cells: Sequence[str]) -> Measure:
    """By the first cell that has a unit. A bare 40 may as well be cores as percent."""
    for cell in dict.fromkeys(cells):
        if measure := usage_columns.measure_named(unit_in(cell)):
            return Measure(measure.resource, measure.unit if measure.unit == "%" else "")
    raise TableError(
        "nothing says what its numbers are; put the unit after the file's name, "
        "as in FILE:percent or FILE:cores for cpu, or FILE:Mi for memory"
    )


def _only_data(readings: Readings, hints: Hints) -> Readings:
    """Without empty cells, and the VMs that are to be skipped."""
    skipped = [n for n, name in enumerate(readings.names) if hints.skips(name)]
    for name in filter(is_summary, readings.names):
        if not (hints.skips(name) or hints.keeps(name)):
            raise TableError(f"{name!r} looks like a sum of the VMs; {skip_or_keep(name)}")
    if not (has := ~np.isnan(readings.amount) & ~np.isin(readings.member, skipped)).any():
        raise TableError(f"it has no readings of {readings.resource}")
    arrays = "member", "time", "amount", "share"
    return readings._replace(**{name: getattr(readings, name)[has] for name in arrays})


def _names(sheet: Columns) -> list[str]:
    names = sheet.read("id", from_text)
    if "" in names:
        raise sheet.fault(sheet.rows[names.index("")], "id", "it is empty")
    if "index" not in sheet.columns:
        return names
    indexes = sheet.read("index", lambda cell: f"/{sheet.number(cell or '0'):.0f}")
    return [name + index for name, index in zip(names, indexes, strict=True)]


def _sizes(sheet: Columns, names: list[str]) -> dict[str, dict[str, float]]:
    sizes = {}
    for field in _SIZES.keys() & sheet.columns.keys():
        resource = _SIZES[field]
        measure = Measure(resource, sheet.columns[field].unit or _USUAL_UNITS[resource])
        given = zip(names, sheet.read(field, partial(use_in, sheet, measure)), strict=True)
        sizes[resource] = {name: amount for name, (amount, _) in given if amount > 0}
    return sizes


def _times(sheet: Columns, step: float) -> Floats:
    if "time" not in sheet.columns:
        return np.array([count * step for count in sheet.read("step", sheet.number)])
    column = sheet.columns["time"]
    if not column.unit and re.fullmatch(r"1\d{12}", sheet.rows[0].cells[column.place]):
        sheet.columns["time"] = column._replace(unit="ms")  # as seconds, it is past any limit
    (times,) = moments(sheet, ["time"])
    if None in times:
        raise sheet.fault(sheet.rows[times.index(None)], "time", "it has no time")
    return np.array(times)


def _times_in_header(sheet: Columns, headings: list[str], told: Told) -> Floats:
    line = sheet.header.line
    turned = Columns(sheet.table, Row(line, [""]), [Row(line, [cell]) for cell in headings])
    turned.columns["time"] = Column(0, "")
    try:
        return _times(turned, told.step)
    except TableError as error:
        raise TableError(f"row {line}: {str(error).partition(': ')[2]}") from None
