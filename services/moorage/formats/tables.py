"""Tables as people type them and spreadsheets save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

from moorage.formats.text import decode

MAX_FILE_BYTES = 256 * 1024 * 1024
SAMPLE_LINES = 50

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_QUOTED = re.compile(r'"[^"]*"')
_SPACED_NUMBERS = re.compile(r"\d+(,\d+)?( +\d+(,\d+)?)+")
_GROUPING_SPACES = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER_WITH = {
    point: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{point}]\d*)?|[{point}]\d+)"
        r"(?:[eE][-+]?\d+)?"
    )
    for point, group in (".,", ",.")
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


class TableError(ValueError):
    """Its text names the place and the cause."""


class Row(NamedTuple):
    line: int
    """In the file, from 1."""
    cells: list[str]

    def fault(self, column: int, cause: str) -> TableError:
        """An error about the cell at this index."""
        return TableError(f"row {self.line}, column {column + 1}: {cause}")

    def columns(self, *names: str) -> list[int]:
        """Where a header has these columns, in whatever letter case."""
        found = [heading(cell) for cell in self.cells]
        for name in names:
            if (count := found.count(heading(name))) != 1:
                raise TableError(f"row {self.line}: needs one column named {name}, not {count}")
        return [found.index(heading(name)) for name in names]


class Table:
    def __init__(self, text: str) -> None:
        self.text = text.replace("\r\n", "\n").replace("\r", "\n")
        self.separator = _separator(self.text)
        """None if cells are parted by spaces."""

    @classmethod
    def read(cls, file: BinaryIO) -> Table:
        data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise TableError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        try:
            return cls(decode(data))
        except ValueError as error:
            raise TableError(str(error)) from None

    def rows(self) -> Iterator[Row]:
        """With trimmed cells, and without blank rows or the title lines at the top."""
        rows = self._filled_rows()
        top = list(islice(rows, SAMPLE_LINES))
        while len(top) > 1 and _is_title(top[0], top[1:]):
            del top[0]
        return chain(top, rows)

    def number(self, row: Row, column: int) -> float:
        """A cell's value, by the decimal mark that the whole table uses."""
        cell = _GROUPING_SPACES.sub("", row.cells[column])
        if not is_number(cell):
            raise row.fault(column, f"{cell[:40]!r} is not a number" if cell else "it is empty")
        point = self.decimal_mark
        # Only the spreadsheets that part cells by semicolons group thousands by points.
        doubtful = "," in cell or self.separator == ";"
        if point is None and doubtful and _EITHER_WAY.fullmatch(cell):
            whole = re.sub("[.,]", "", cell)
            raise row.fault(column, f"{cell} is ambiguous; write {whole} or {cell}0")
        point = point or "."
        if not _NUMBER_WITH[point].fullmatch(cell):
            raise row.fault(column, f"{cell[:40]} lacks the decimal mark {point!r} of other cells")
        return float(cell.replace("," if point == "." else ".", "").replace(",", "."))

    @cached_property
    def decimal_mark(self) -> str | None:
        """That of the first number which can be read in one way only."""
        for row in self.rows():
            for cell in row.cells:
                if "." in cell or "," in cell:
                    cell = _GROUPING_SPACES.sub("", cell)
                    marks = [mark for mark, form in _NUMBER_WITH.items() if form.fullmatch(cell)]
                    if len(marks) == 1:
                        return marks[0]
        return None

    def _filled_rows(self) -> Iterator[Row]:
        lines = (match[0] for match in _LINE.finditer(self.text))
        if self.separator is None:
            yield from (Row(n, cells) for n, line in enumerate(lines, 1) if (cells := _words(line)))
            return
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        try:
            for cells in reader:
                if any(cells := list(map(str.strip, cells))):
                    yield Row(reader.line_num, cells)
        except csv.Error as error:
            raise TableError(f"row {reader.line_num}: {error}") from None


def is_number(cell: str) -> bool:
    """By either decimal mark."""
    cell = _GROUPING_SPACES.sub("", cell)
    return any(form.fullmatch(cell) for form in _NUMBER_WITH.values())


def heading(cell: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


def as_text(name: str) -> str:
    """A cell that a spreadsheet neither runs as a formula nor rewrites as a number or a date."""
    rewritten = re.fullmatch(r"\d[\d.,:/eE%-]*", name) and not re.fullmatch(r"0|[1-9]\d{,10}", name)
    return f"'{name}" if rewritten or name.startswith(_FORMULA_STARTS) else name


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def _words(line: str) -> list[str]:
    return [word.strip('"') for word in line.split()] if '"' in line else line.split()


def _separator(text: str) -> str | None:
    if declared := re.match(r'"?sep=([^\n"])"?\n', text, re.IGNORECASE):
        return declared[1]
    filled = (match[0] for match in _LINE.finditer(text) if match[0].strip())
    lines = [_QUOTED.sub("q", line).strip() for line in islice(filled, SAMPLE_LINES)]
    for separator in "\t;|,":
        parted = [line for line in lines if separator in line]
        if 2 * len(parted) > len(lines) or (len(parted) > 1 and separator in lines[-1]):
            return None if separator == "," and _has_decimal_commas(lines) else separator
    return next((mark for mark in "\t;|," if lines and mark in lines[-1]), None)


def _has_decimal_commas(lines: list[str]) -> bool:
    """Whether spaces part the numbers, so that the commas lie within them."""
    spaced = [line for line in lines if _SPACED_NUMBERS.fullmatch(line)]
    return bool(spaced) and (lines[0] in spaced or 2 * len(spaced) > len(lines))


def _is_title(row: Row, below: list[Row]) -> bool:
    filled = [cell for cell in row.cells if cell]
    if filled[0].startswith("#") and filled[0] != "#":
        return not any(map(is_number, filled[1:])) and len(filled) != len(below[-1].cells)
    if len(filled) > 1 or not row.cells[0] or all(map(is_number, filled[0].split())):
        return False
    # A name with empty cells beside it is a row of data, unless a header follows.
    if len(row.cells) > 1 and any(map(is_number, below[0].cells)):
        return False
    return any(len(other.cells) > 1 for other in below)
