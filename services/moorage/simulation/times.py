"""The moments and spans of time in a trace."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from dateutil import parser

from moorage.formats.sheets import TIME_UNITS, Sheet, split_unit
from moorage.formats.tables import is_number
from moorage_schemas.limits import MAX_AT_SECONDS

_NEVER = frozenset({"", "never", "inf", "null", "none", "nan", "n/a", "na", "-"})
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_NUMERIC_DATE = re.compile(r"(\d{1,4})[./-] ?(\d{1,2})[./-] ?(\d{1,4})(?![\d:])")
_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[+-])", re.IGNORECASE)
"""dateutil reads GMT+3 as POSIX does, with the sign that people do not mean."""
_SERIAL_DAYS = 36_526, 54_789
"""From 2000 to 2050, in days since 1900."""


def spans(sheet: Sheet, field: str) -> list[float | None]:
    """In seconds, or None for never."""
    return sheet.read(field, lambda cell: _seconds(sheet, field, cell))


def moments(sheet: Sheet, fields: list[str]) -> list[list[float | None]]:
    """Columns that share a clock, in seconds, or None for never."""
    orders = _date_orders(sheet, fields)
    forms: list[str] = []

    def moment(field: str, cell: str) -> float | None:
        if cell.lower() in _NEVER:
            return None
        if sheet.is_plain(cell) or is_number(split_unit(cell)[0]) or _CLOCK.fullmatch(cell):
            form, seconds = "a count of time", _seconds(sheet, field, cell)
        else:
            date = _date(cell, orders, field)
            form = "a date with a time zone" if date.tzinfo else "a date with no time zone"
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
        if not forms:
            forms.append(form)
        if form != forms[0]:
            raise ValueError(f"{cell[:40]!r} is {form}, but the first arrival is {forms[0]}")
        return seconds

    def column(field: str) -> list[float | None]:
        return sheet.read(field, lambda cell: moment(field, cell))

    columns = list(map(column, fields))
    for field, values in zip(fields, columns, strict=True):
        if field == fields[0] or sheet.columns[fields[0]].unit in ("d", "day", "days"):
            _refuse_serial_dates(sheet, field, values)
    return columns


def _refuse_serial_dates(sheet: Sheet, field: str, values: list[float | None]) -> None:
    """A spreadsheet may save a date as its count of days, which would pass for seconds."""
    first, last = _SERIAL_DAYS
    times = (value for value in values if value is not None)
    if sheet.columns[field].unit or not all(first <= value <= last for value in times):
        return
    for row, cell in zip(sheet.rows, sheet.cells(field), strict=True):
        if is_number(cell):
            cause = (
                f"{cell[:40]} may be a spreadsheet's date, in days; "
                f"map it as {field}=COLUMN:d, or as {field}=COLUMN:s if it is seconds"
            )
            raise sheet.fault(row, field, cause)


def _seconds(sheet: Sheet, field: str, cell: str) -> float | None:
    if cell.lower() in _NEVER:
        return None
    if sheet.is_plain(cell):
        seconds = float(cell) * TIME_UNITS.get(sheet.columns[field].unit, 1)
    elif clock := _CLOCK.fullmatch(cell):
        days, hours, minutes, rest = (float(part.replace(",", ".")) for part in clock.groups("0"))
        seconds = ((days * 24 + hours) * 60 + minutes) * 60 + rest
    elif re.fullmatch(r"\d+:\d\d", cell):
        raise ValueError(f"{cell[:40]} may be hours or minutes; write it as H:MM:SS")
    else:
        number, unit = split_unit(cell)
        if unit and unit.lower() not in TIME_UNITS:
            raise ValueError(f"{cell[:40]!r} has an unknown unit; use ms, s, min, h or d")
        seconds = sheet.number(number) * TIME_UNITS.get(
            unit.lower() or sheet.columns[field].unit, 1
        )
    if seconds < 0:
        raise ValueError(f"{cell[:40]} is negative")
    if seconds > MAX_AT_SECONDS:
        raise ValueError(
            f"{cell[:40]} is over the limit of {MAX_AT_SECONDS:,} seconds; "
            f"if it is in milliseconds, map it as {field}=COLUMN:ms"
        )
    return seconds


def _date_orders(sheet: Sheet, fields: list[str]) -> set[str]:
    """Which of day and month comes first: as told, or as the first date that shows it."""
    if told := {sheet.columns[field].unit for field in fields} & {"dmy", "mdy"}:
        return told
    for field in fields:
        for cell in dict.fromkeys(sheet.cells(field)):
            if (match := _NUMERIC_DATE.match(cell)) and len(match[1]) <= 2:
                if int(match[1]) > 12:
                    return {"dmy"}
                if int(match[2]) > 12:
                    return {"mdy"}
    return {"dmy", "mdy"}


def _date(cell: str, orders: set[str], field: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(cell.upper().replace(" UTC", "Z"))
    numeric = _NUMERIC_DATE.match(cell)
    year_last = numeric is not None and len(numeric[1]) <= 2
    day_first = year_last and "dmy" in orders
    parse = partial(parser.parse, _BEFORE_OFFSET.sub("", cell), dayfirst=day_first, tzinfos=_offset)
    try:
        date = parse(default=datetime(2000, 1, 1))
        # dateutil fills in what is missing, and swaps a day and a month that do not fit.
        if numeric:
            is_whole = date.month == int(numeric[1 if year_last and not day_first else 2])
        else:
            is_whole = date == parse(default=datetime(2004, 3, 2))
    except (parser.ParserError, ArithmeticError):
        is_whole = False
    if not is_whole:
        raise ValueError(f"{cell[:40]!r} is neither seconds nor a date such as 2024-03-01 09:30:00")
    if year_last and len(orders) > 1 and date.day != date.month:
        raise ValueError(
            f"{cell[:40]!r} is ambiguous: the day or the month may come first; "
            f"write YYYY-MM-DD, or map it as {field}=COLUMN:dmy or {field}=COLUMN:mdy"
        )
    return date


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise ValueError(f"{name} may be any of several time zones; write an offset such as -05:00")
    return seconds
