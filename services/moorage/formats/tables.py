"""Tables as people type them and spreadsheets save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

from moorage.formats.text import decode
from moorage.formats.words import counted
from moorage.formats.workbooks import Cells, Workbook, is_workbook

MAX_FILE_BYTES = 256 * 1024 * 1024
SAMPLE_LINES = 50

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_QUOTED = re.compile(r'"[^"]*"')
_SPACED_NUMBERS = re.compile(r"\d+(,\d+)?( +\d+(,\d+)?)+")
_GROUPING_SPACES = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER_WITH = {
    point: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{point}]\d*)?|[{point}]\d+)"
        r"(?:[eE][-+]?\d+)?"
    )
    for point, group in (".,", ",.")
}
_UNIT = re.compile(r"(?<=\d)\s*(?:[KMGTP]i?[Bo]?|ms|s|min|h|d)$", re.IGNORECASE)
_SUMMARY = re.compile(
    r"(?:(?:grand|sub|row|column)_?)?(?:totals?|sums?|totale|totaal|totalt|summe|summa|gesamt"
    r"|gesamtergebnis|somme|suma|soma|average|avg|mean|median|\u03c3|\u2211)_?[:.=]?"
)
_TOTAL_OF = re.compile(r"(?:grand |sub ?)?totals?[ :(].*|.* (?:sub)?totals?:?", re.IGNORECASE)
"""Such as "Total (2 hosts)", or a spreadsheet's subtotal "Prod Total"."""
_YES = frozenset(
    {
        "true",
        "yes",
        "1",
        "wahr",
        "vrai",
        "verdadero",
        "verdadeiro",
        "vero",
        "waar",
        "sant",
        "prawda",
    }
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


class TableError(ValueError):
    """Its text names the place and the cause."""


class Hints(NamedTuple):
    """What flags say of a table, where it could be read in two ways."""

    decimal: str | None = None
    """The decimal mark."""
    sheet: str | None = None
    """Of a workbook."""
    skip: Collection[str] = ()
    """The names of rows and columns to leave out."""
    keep: Collection[str] = ()
    """The names of those that only look like sums or row numbers."""

    def skips(self, name: str) -> bool:
        return bool(self.skip) and heading(name) in map(heading, self.skip)

    def keeps(self, name: str) -> bool:
        return heading(name) in map(heading, self.keep)


NO_HINTS = Hints()


class Row(NamedTuple):
    line: int
    """In the file, from 1."""
    cells: list[str]

    def fault(self, column: int, cause: str) -> TableError:
        """An error about the cell at this index."""
        return TableError(f"row {self.line}, column {column + 1}: {cause}")

    def require_width(self, header: Row, needed: int = 0) -> None:
        """It must have the `needed` first cells, and nothing beyond the header's last."""
        count, width = len(self.cells), len(header.cells)
        if count != width and (count < needed or any(self.cells[width:])):
            cause = f"the row has {counted(count, 'cell')}, but the header has {width}"
            raise self.fault(min(width, count), cause)

    def columns(self, *names: str) -> list[int]:
        """Where a header has these columns, in whatever letter case."""
        found = [heading(cell) for cell in self.cells]
        for name in names:
            if (count := found.count(heading(name))) != 1:
                raise TableError(f"row {self.line}: needs one column named {name}, not {count}")
        return [found.index(heading(name)) for name in names]


class Table:
    def __init__(self, text: str, hints: Hints = NO_HINTS) -> None:
        self.hints = hints
        self.text = text.replace("\r\n", "\n").replace("\r", "\n")
        self.separator = _separator(self.text)
        """None if cells are parted by spaces."""

    @classmethod
    def read(cls, file: BinaryIO, hints: Hints = NO_HINTS) -> Table:
        """Text, or a sheet of a workbook."""
        data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise TableError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        try:
            if is_workbook(data):
                return WorkbookTable(_chosen_sheet(Workbook(data), hints.sheet), hints)
            return cls(decode(data), hints)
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
        try:
            return self.value_of(row.cells[column])
        except ValueError as error:
            raise row.fault(column, str(error)) from None

    def value_of(self, cell: str) -> float:
        """By the decimal mark that the whole table uses. Raises ValueError with the cause."""
        cell = _GROUPING_SPACES.sub("", cell)
        if not is_number(cell):
            raise ValueError(f"{cell[:40]!r} is not a number" if cell else "it is empty")
        point = self.decimal_mark
        # Only the spreadsheets that part cells by semicolons group thousands by points.
        doubtful = "," in cell or self.separator == ";"
        if point is None and doubtful and EITHER_WAY.fullmatch(cell):
            raise ValueError(either_way(cell))
        point = point or "."
        if not _NUMBER_WITH[point].fullmatch(cell):
            raise ValueError(f"{cell[:40]} lacks the decimal mark {point!r} of other cells")
        return float(cell.replace("," if point == "." else ".", "").replace(",", "."))

    @cached_property
    def decimal_mark(self) -> str | None:
        """As told, or that of the first number which can be read in one way only."""
        if self.hints.decimal:
            return self.hints.decimal
        for row in self.rows():
            for cell in row.cells:
                if "." in cell or "," in cell:
                    cell = _GROUPING_SPACES.sub("", _UNIT.sub("", cell))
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


class WorkbookTable(Table):
    """One sheet. It has no `text`, and its rows are numbered as the spreadsheet shows them."""

    def __init__(self, cells: Cells, hints: Hints = NO_HINTS) -> None:
        self.text, self.separator, self._cells = "", "\t", cells.rows
        self.hints = hints
        if cells.has_fractions:
            self.decimal_mark = "."

    def _filled_rows(self) -> Iterator[Row]:
        filled = [Row(n, cells) for n, cells in enumerate(self._cells, 1) if any(cells)]
        margin = 0  # of empty columns to the left
        while filled and not any(row.cells[margin] for row in filled):
            margin += 1
        return (Row(line, cells[margin:]) for line, cells in filled)


def _chosen_sheet(book: Workbook, name: str | None) -> Cells:
    names = ", ".join(book.names)
    if name is not None:
        if name not in book.names:
            raise TableError(f"it has no sheet {name!r}; its sheets are: {names}")
        return book.cells(name)
    filled = list(islice((c for c in map(book.cells, book.visible) if any(map(any, c.rows))), 2))
    if len(filled) > 1:
        raise TableError(f"it has several sheets; choose one with --sheet: {names}")
    return filled[0] if filled else Cells([], False)


def either_way(cell: str) -> str:
    """The cause for refusing a number such as 4.096."""
    own, other = ("comma", "point") if "," in cell else ("point", "comma")
    return (
        f"{cell} is ambiguous; if it is {re.sub('[.,]', '', cell)}, write that or give "
        f"--decimal {other}; if it has a fraction, give --decimal {own}"
    )


def is_yes(cell: str) -> bool:
    """A spreadsheet saves TRUE in its own language."""
    return cell.casefold() in _YES


def is_summary(name: str) -> bool:
    """Whether a row or a column of this name would sum up the others."""
    return bool(_SUMMARY.fullmatch(heading(name)) or _TOTAL_OF.fullmatch(name))


def skip_or_keep(name: str) -> str:
    """The end of a refusal of a row or a column that may not be data."""
    return f"give --skip {name[:40]!r} to leave it out, or --keep {name[:40]!r}"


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
