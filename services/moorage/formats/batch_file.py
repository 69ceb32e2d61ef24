"""Reads a batch from a table, and reads and writes a schedule as CSV."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple, TextIO

import numpy as np

from moorage.batch.problem import Schedule, Times
from moorage.formats import margins
from moorage.formats.tables import (
    SAMPLE_LINES,
    Row,
    Table,
    TableError,
    as_text,
    from_text,
    heading,
    is_number,
    is_summary,
    skip_or_keep,
)

BRAUN_SHAPE = (512, 16)
CANNOT = frozenset({"inf", "+inf", "infinity", "\u221e", "x", "-", "\u2013", "\u2014"})
CORNERS = frozenset({"task", "tasks", "task_id", "task_name", "name", "id", "job", "#"})
COLUMNS = ("task", "machine", "start", "end")

_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none"})
_CANNOT_LINE = re.compile(r"\n[xX-](?=\n|$)")


class Batch(NamedTuple):
    etc: Times
    tasks: list[str]
    machines: list[str]
    """Both are numbers from 0 where the file has no names."""
    ready: Times | None = None
    lines: Sequence[int] = ()
    """Where each task is in the file, if it has a row of its own."""


class Booking(NamedTuple):
    task: str
    machine: str
    start: float
    end: float


def read_batch(table: Table, machines: int | None = None, runnable: bool = True) -> Batch:
    """`machines` gives a bare column of times its shape, and any other file must agree with it.

    `runnable` requires a machine for each task, which one that has ended does not need.
    """
    rows = table.rows()
    top = list(islice(rows, SAMPLE_LINES))
    while len(top) > 1 and _is_caption(top, spaced=table.separator is None):
        del top[0]
    if not top:
        raise TableError("it has no times")
    if shape := _braun_header(table, top):
        batch = _numbered(_braun_body(table, top[0], chain(top[1:], rows), shape))
    elif all(len(row.cells) == 1 for row in top) and (
        (machines or 1) > 1 or not _is_word(top[0].cells[0])
    ):
        top = top[1:] if len(top) > 1 and _is_word(top[0].cells[0]) else top
        times = _column(table, top[0].line - 1, chain(top, rows))
        batch = _numbered(times.reshape(-1, _machines_of(len(times), machines)))
    else:
        trimmed = margins.trimmed(table, chain(top, rows))
        batch = _grid(table, list(islice(trimmed, SAMPLE_LINES)), trimmed)
    if machines not in (None, width := len(batch.machines)):
        raise TableError(f"it has times for {width} machines, not {machines}")
    if runnable and len(stuck := np.flatnonzero(np.isinf(batch.etc).all(axis=1))):
        task = stuck[0]
        row = f"row {batch.lines[task]}" if batch.lines else f"matrix row {task + 1}"
        raise TableError(f"{row}, every column: no machine can run task {batch.tasks[task]!r}")
    return batch


def read_bookings(table: Table) -> list[Booking]:
    """A schedule that `write_schedule` wrote."""
    rows = table.rows()
    header = next(rows, Row(1, []))
    task, machine, start, end = columns = header.columns(*COLUMNS)
    bookings: dict[str, Booking] = {}
    for row in rows:
        for column in columns:
            if column >= len(row.cells) or not row.cells[column]:
                raise row.fault(column, "it is empty")
        name = from_text(row.cells[task])
        times = table.number(row, start), table.number(row, end)
        if name in bookings:
            raise row.fault(task, f"the task {name!r} is listed twice")
        if not 0 <= times[0] <= times[1] < math.inf:
            raise row.fault(start, "a start must lie between 0 and its end")
        bookings[name] = Booking(name, from_text(row.cells[machine]), *times)
    return list(bookings.values())


def bookings_of(result: Schedule, tasks: Sequence[str], machines: Sequence[str]) -> list[Booking]:
    chosen = [machines[machine] for machine in result.assignment]
    return list(map(Booking, tasks, chosen, result.starts.tolist(), result.ends.tolist()))


def write_schedule(file: TextIO, bookings: Sequence[Booking]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows((as_text(b.task), as_text(b.machine), b.start, b.end) for b in bookings)


def write_braun(file: TextIO, etc: Times) -> None:
    file.write(f"{etc.shape[0]} {etc.shape[1]} 0\n")
    for times in etc:
        file.write("".join(f"{time:.6f}\n" for time in times.tolist()))


def numbers(count: int) -> list[str]:
    return list(map(str, range(count)))


def _numbered(etc: Times) -> Batch:
    return Batch(etc, numbers(etc.shape[0]), numbers(etc.shape[1]))


def _is_word(cell: str) -> bool:
    return cell.casefold() not in CANNOT | _MISSING and not is_number(cell)


def _is_caption(top: list[Row], spaced: bool) -> bool:
    """A title that the table took for cells, as it has spaces or separators in it."""
    first, second = top[0].cells, top[1].cells
    if not _is_word(first[0]) or all(map(is_number, first[0].split())):
        return False
    if len(first) > 1 and not any(map(_is_word, first[1:])):
        return False
    if sum(map(_is_word, second)) > 1 and not any(map(is_number, second)):
        return True
    return spaced and len(top[-1].cells) - len(first) not in (0, 1)


def _braun_header(table: Table, top: list[Row]) -> tuple[int, int] | None:
    """The numbers of tasks and machines, unless the first row is one of times."""
    words = " ".join(top[0].cells).split()
    if len(top) < 2 or len(words) not in (2, 3):
        return None
    if not all(re.fullmatch("[0-9]{1,9}", word) for word in words):
        return None
    tasks, machines, *flag = map(int, words)
    widths = {len(row.cells) for row in top[1:]}
    if not tasks or not machines:
        return None
    if widths == {1} and (len(top) > 2 or tasks == machines == 1):
        return tasks, machines
    if flag not in ([], [0], [1]) or machines not in widths:
        return None
    if len(top[0].cells) not in widths:
        return tasks, machines
    # The header is as wide as a row of times, so only what follows can tell them apart.
    if table.separator not in (None, "\t"):
        return None
    fits = sum(row.line > top[0].line for row in table.rows()) == tasks
    # Whole numbers above nothing but fractions are the header of a file that was cut short.
    cut = len(top) > 2 and all("." in cell for row in top[1:] for cell in row.cells)
    return (tasks, machines) if fits or cut else None


def _braun_body(table: Table, header: Row, rows: Iterator[Row], shape: tuple[int, int]) -> Times:
    first = next(rows)
    rows = chain([first], rows)
    if len(first.cells) == 1:
        times = _column(table, header.line, rows)
    else:
        times = np.concatenate([_times(table, row, 0, shape[1]) for row in rows])
    if len(times) != (wanted := shape[0] * shape[1]):
        task, machine = divmod(len(times), shape[1])
        place = f"; they stop before matrix row {task + 1}, column {machine + 1}"
        raise TableError(
            f"row {header.line} promises {shape[0]} tasks on {shape[1]} machines, or {wanted} "
            f"times, but there are {len(times)}{place if len(times) < wanted else ''}"
        )
    return times.reshape(shape)


def _column(table: Table, lines_above: int, rows: Iterator[Row]) -> Times:
    """One time a line. A clean file is read in one call; any other, cell by cell."""
    if table.text and table.hints.decimal != ",":
        with suppress(ValueError):
            text = io.BytesIO(_CANNOT_LINE.sub("\ninf", table.text).encode())
            times = np.loadtxt(text, skiprows=lines_above, comments=None, ndmin=2, encoding="utf-8")
            if times.shape[1] == 1 and (times >= 0).all():
                return times.ravel()
    return np.fromiter((_time(table, _of_width(row, 1), 0) for row in rows), np.float64)


def _machines_of(count: int, machines: int | None) -> int:
    if machines is None:
        if count == math.prod(BRAUN_SHAPE):
            return BRAUN_SHAPE[1]
        if any(count % divisor == 0 for divisor in range(2, math.isqrt(count) + 1)):
            raise TableError(f"its {count} times have no header, so give --machines")
        return 1
    if left := count % machines:
        raise TableError(
            f"matrix row {count // machines + 1}, column {left + 1}: the time is missing, "
            f"as {count} times do not divide among {machines} machines"
        )
    return machines


def _grid(table: Table, top: list[Row], rest: Iterator[Row]) -> Batch:
    """One task in each row, with or without names above and to the left."""
    if not top:
        raise TableError("it has no times")
    first = top[0].cells
    left = [row.cells[0] for row in top[1:] or top if heading(row.cells[0]) != "ready"]
    indexed = first[0] == "" and left == numbers(len(left))  # pandas's index column
    cornered = len(first) > 1 and (
        heading(first[0]) in CORNERS or indexed or margins.numbers_rows(table, first[0])
    )
    named = cornered or sum(map(_is_word, left)) > sum(map(is_number, left))
    skip = int(named and len(top[-1].cells) > 1)
    labels = first[skip:] or first
    worded = any(map(_is_word, labels)) and not any(map(is_number, labels))
    headed = cornered or worded or bool(skip and not first[0])
    # A separator at the end of every line is no column.
    spare = int(len(top) > 1 and not any(row.cells[-1] for row in top))
    width = len(first) - spare
    if headed and skip and not cornered and {len(r.cells) for r in top[1:]} == {len(first) + 1}:
        width += 1  # the header has no cell above the names
    if width <= skip:
        raise top[0].fault(width, "the time is missing")
    machines = numbers(width - skip)
    if headed:
        seen: dict[str, None] = {}
        for column in range(len(first) - spare - len(machines), len(first) - spare):
            _add_name(table, seen, top[0], column, "machine")
        machines = list(seen)
    tasks: dict[str, None] = {}
    etc, lines, ready = [], [], None
    for row in chain(top[headed:], rest):
        if spare and not row.cells[-1]:
            row.cells.pop()
        times = _times(table, row, skip, width)
        if skip and heading(row.cells[0]) == "ready":
            if ready is not None or np.isinf(times).any():
                raise row.fault(0, "ready times are one row, with a number for each machine")
            ready = times
            continue
        if skip:
            _add_name(table, tasks, row, 0, "task")
        lines.append(row.line)
        etc.append(times)
    if not etc:
        raise TableError("it has no times")
    matrix = np.array(etc)
    if headed:
        margins.refuse_computed(table, matrix, list(tasks), machines, lines, skip)
    return Batch(matrix, list(tasks) or numbers(len(etc)), machines, ready, lines)


def _add_name(table: Table, names: dict[str, None], row: Row, column: int, kind: str) -> None:
    name = row.cells[column]
    if is_summary(name) and not table.hints.keeps(name):
        raise row.fault(column, f"{name!r} looks like a sum, not a {kind}; {skip_or_keep(name)}")
    if not name or name in names:
        raise row.fault(column, f"a second {kind} is named {name!r}" if name else "it has no name")
    names[name] = None


def _of_width(row: Row, width: int) -> Row:
    if len(row.cells) < width or any(row.cells[width:]):
        cause = f"the row has {len(row.cells)} cells instead of {width}"
        raise row.fault(min(len(row.cells), width), cause)
    return row


def _times(table: Table, row: Row, skip: int, width: int) -> Times:
    cells = _of_width(row, width).cells[skip:width]
    text = "|".join(cells)
    mark: str | None = table.hints.decimal or "."
    if table.separator == ";" or "," in text:
        mark = table.decimal_mark
    if mark == "," and "." not in text:
        cells = [cell.replace(",", ".") for cell in cells]
    elif mark != "." and ("." in text or "," in text):
        cells = [""]  # their value depends on the table's decimal mark
    with suppress(ValueError):
        times = np.array(["inf" if cell in CANNOT else cell for cell in cells], np.float64)
        if (times >= 0).all() and "_" not in text:
            return times
    return np.array([_time(table, row, column) for column in range(skip, width)])


def _time(table: Table, row: Row, column: int) -> float:
    cell = row.cells[column].casefold()
    if cell in CANNOT:
        return math.inf
    if cell in _MISSING:
        raise row.fault(column, "the time is missing; write x if the task cannot use the machine")
    if (time := table.number(row, column)) < 0:
        raise row.fault(column, f"the time {cell} is negative")
    return time
