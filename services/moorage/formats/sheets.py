"""Tables of work or of nodes: columns found by name, with the units that their headers give."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from io import BufferedIOBase
from typing import BinaryIO, NamedTuple, TypeVar, cast

from moorage.formats import sizes
from moorage.formats.tables import (
    NO_HINTS,
    Hints,
    Row,
    Table,
    TableError,
    either_way,
    from_text,
    heading,
    is_number,
    is_summary,
    skip_or_keep,
)
from moorage.formats.words import counted
from moorage_schemas.limits import MAX_COUNT
from moorage_schemas.quantities import BYTE_RESOURCES, published, stored

T = TypeVar("T")
log = logging.getLogger(__name__)

RESOURCES = {
    "cpu": "cpu cpus vcpu vcpus core cores cpu_cores num_cpu num_cpus ncpus",
    "memory": "memory mem ram",
    "disk": "disk storage",
    "gpu": "gpu gpus num_gpu num_gpus",
    **{name: name for name in ("ecu", "iops", "slots", "vdisks", "bandwidth")},
}
TIME_UNITS = {
    unit: seconds
    for units, seconds in (
        ("us", 1e-6),
        ("ms millis milliseconds", 1e-3),
        ("s sec secs second seconds", 1.0),
        ("m min mins minute minutes", 60.0),
        ("h hr hrs hour hours", 3600.0),
        ("d day days", 86400.0),
    )
    for unit in units.split()
}
_FILLERS = re.compile(r"^(?:#|total)|(?:size|capacity|total)?(?:in)?$")
_COUNT_UNITS = {"m": "m", "milli": "m", "millicores": "m", "cores": "", "count": ""}


class Column(NamedTuple):
    place: int
    unit: str


class Sheet:
    """A table with a header. Any field that is not among `fields` is a resource or a label."""

    def __init__(
        self,
        file: BufferedIOBase,
        fields: Mapping[str, str],
        mapping: Mapping[str, str],
        times: Collection[str] = (),
        hints: Hints = NO_HINTS,
    ) -> None:
        self.table = Table.read(cast(BinaryIO, file), hints)
        self._fields, self._times = fields, times
        self._known = {
            name: field
            for field, names in {**RESOURCES, **fields}.items()
            for name in names.split()
        }
        self._known_run_together = {_letters(name): field for name, field in self._known.items()}
        self.rows = list(self.table.rows())
        if len(self.rows) < 2:
            raise TableError("needs a header, and at least one row below it")
        top = range(min(10, len(self.rows) - 1))
        start = max(top, key=lambda n: self._likeness(self.rows[n], mapping))
        for row in self.rows[:start]:
            log.warning("row %d is above the header, and is taken for a title", row.line)
        self.header = self.rows[start]
        del self.rows[: start + 1]
        self.columns: dict[str, Column] = {}
        self._match(mapping)
        self._leave_out_totals()
        self._check_widths()

    def fault(self, row: Row, field: str, cause: str) -> TableError:
        place, name = self.columns[field].place, self.heading_of(field)[:40]
        return TableError(f"row {row.line}, column {place + 1} ({name!r}): {cause}")

    def cells(self, field: str) -> list[str]:
        place = self.columns[field].place
        return [row.cells[place] for row in self.rows]

    def read(self, field: str, parse: Callable[[str], T]) -> list[T]:
        """A column's values. Each distinct cell is parsed once; a ValueError gains its place."""
        cells = self.cells(field)
        values = {}
        for cell in dict.fromkeys(cells):
            try:
                values[cell] = parse(cell)
            except ValueError as error:
                raise self.fault(self.rows[cells.index(cell)], field, str(error)) from None
        return list(map(values.__getitem__, cells))

    def is_plain(self, cell: str) -> bool:
        """Whether `float` reads it as it was meant."""
        return cell.isdecimal() or (
            cell.replace(".", "", 1).isdecimal() and self.table.decimal_mark == "."
        )

    def number(self, cell: str) -> float:
        return float(cell) if self.is_plain(cell) else self.table.value_of(cell)

    def count(self, cell: str) -> int:
        count = self.number(cell or "1")
        if not 1 <= count <= MAX_COUNT or count % 1:
            raise ValueError(f"{cell[:40]} is not a whole number from 1 to {MAX_COUNT:,}")
        return int(count)

    def heading_of(self, field: str) -> str:
        return self.header.cells[self.columns[field].place]

    def drop(self, fields: Iterable[str]) -> None:
        """Name those of these columns that it has as unused, and forget them."""
        present = [field for field in fields if field in self.columns]
        _note_unused([repr(self.heading_of(field)[:40]) for field in present])
        for field in present:
            del self.columns[field]

    def note_empty(self, field: str, meaning: str) -> None:
        """Name the rows that have nothing in a column."""
        if field in self.columns:
            place = self.columns[field].place
            if empty := [row for row in self.rows if not row.cells[place]]:
                more = f" (and in {counted(len(empty) - 1, 'more row')})" * (len(empty) > 1)
                log.warning("%s", self.fault(empty[0], field, f"it is empty{more}, so {meaning}"))

    def resources(self, least_bytes: int = sizes.LEAST_FOR_WORK) -> dict[str, list[int | float]]:
        """By resource, each row's bytes or units.

        Sizes with no unit are bytes only if one in their column reaches `least_bytes`.
        """
        names = [f for f in self.columns if f not in self._fields and not f.startswith("label:")]
        if not names:
            raise TableError(
                f"row {self.header.line}: no column is a resource, such as cpu or memory; "
                "rename one, or map it as cpu=COLUMN"
            )
        return {name: self._amounts(name, least_bytes) for name in names}

    def _amounts(self, name: str, least_bytes: int) -> list[int | float]:
        units, table = self._units(name), self.table
        unit_of_column = units.get(self.columns[name].unit, "")
        if name in BYTE_RESOURCES and not unit_of_column:
            self._require_unit(name, least_bytes)

        def amount(cell: str) -> int | float:
            number, unit = split_unit(cell or "0")
            unit = units.get(unit.lower(), unit) if len(unit) > 1 else unit or unit_of_column
            is_open = name in BYTE_RESOURCES and not table.hints.decimal
            if is_open and "." in number and sizes.may_be_grouped(number, unit, table.decimal_mark):
                raise ValueError(either_way(number))
            value = self.number(number)
            try:
                return published(name, stored(name, f"{value!r}".removesuffix(".0") + unit))
            except ValueError as error:
                raise ValueError(f"{name} {error}") from None

        return self.read(name, amount)

    def _require_unit(self, name: str, least_bytes: int) -> None:
        bare = self.read(name, lambda cell: self.number(cell) if is_number(cell) else 0)
        if 0 < (most := max(bare, default=0)) < least_bytes:
            first = next(n for n, value in enumerate(bare) if value > 0)
            cause = sizes.ask_for_unit(name, self.heading_of(name), bare[first], most)
            raise self.fault(self.rows[first], name, cause)

    def _leave_out_totals(self) -> None:
        hints = self.table.hints
        if hints.skip:
            self.rows = [row for row in self.rows if not hints.skips(_name_of(row))]
        if not self.rows:
            raise TableError("--skip leaves no row")
        names = [_name_of(row) for row in self.rows]
        for name in dict.fromkeys(names):
            if (
                (" " in name or not name[-1].isdigit())
                and is_summary(name)
                and not hints.keeps(name)
            ):
                row = self.rows[names.index(name)]
                cause = f"this looks like a row of totals; {skip_or_keep(name)}"
                raise row.fault(row.cells.index(name), cause)

    def _units(self, field: str) -> Mapping[str, str]:
        if field in self._times:
            return dict.fromkeys([*TIME_UNITS, "dmy", "mdy", "utc"], "")
        if field in self._fields or field.startswith("label:"):
            return {}
        return sizes.UNITS if field in BYTE_RESOURCES else _COUNT_UNITS

    def _recognise(self, cell: str) -> tuple[str, str] | None:
        """The field that a header's cell names, and its unit."""
        kind, _, name = map(str.strip, cell.partition(":"))
        if name and kind.lower() in ("label", "resource"):
            return f"label:{name}" if kind.lower() == "label" else name, ""
        name = heading(re.sub(r"[()\[\]]", " ", cell))
        if name in self._known:
            return self._known[name], ""
        name, _, unit = name.rpartition("_")
        field = self._known.get(name.removesuffix("_in"))
        return (field, unit) if field and unit in self._units(field) else None

    def _recognise_loosely(self, cell: str) -> tuple[str, str] | None:
        """The same for such headings as MemoryGB, HostName and Disk size (GiB)."""
        letters = _letters(cell)
        for cut in range(len(letters), 0, -1):
            unit = letters[cut:]
            for name in (letters[:cut], _FILLERS.sub("", letters[:cut])):
                field = self._known_run_together.get(name)
                # One letter is too little to go by: "times" is no time in seconds.
                if field and (not unit or (len(unit) > 1 and unit in self._units(field))):
                    return field, unit
        return None

    def _likeness(self, row: Row, mapping: Mapping[str, str]) -> int:
        mapped = {heading(target.partition(":")[0]) for target in mapping.values()}
        return sum(
            bool(self._recognise(cell) or self._recognise_loosely(cell)) or heading(cell) in mapped
            for cell in row.cells
        )

    def _match(self, mapping: Mapping[str, str]) -> None:
        header = self.header
        mapped = {self._known.get(heading(field), field): to for field, to in mapping.items()}
        for field, target in mapped.items():
            if target != "-":
                self.columns[field] = self._mapped(field, target)
        taken = {column.place for column in self.columns.values()}
        taken |= {place for place, cell in enumerate(header.cells) if self.table.hints.skips(cell)}
        exact = {n: self._recognise(cell) for n, cell in enumerate(header.cells) if n not in taken}
        exactly_named = {found[0] for found in exact.values() if found}
        unused = []
        for place, found in exact.items():
            cell = header.cells[place]
            if not found and (like := self._recognise_loosely(cell)):
                found = None if like[0] in exactly_named else like
            if not found or found[0] in mapped:
                if cell or any(any(row.cells[place : place + 1]) for row in self.rows):
                    unused.append(repr(cell[:40]) if cell else f"column {place + 1}")
            elif (field := found[0]) in self.columns:
                cause = f"both this and {cell!r} could be the {field}; map it as {field}=COLUMN"
                raise self.fault(header, field, cause)
            else:
                self.columns[field] = Column(place, sizes.unit_meant(cell, found[1]))
        _note_unused(unused)

    def _mapped(self, field: str, target: str) -> Column:
        name, unit = target, ""
        if ":" in target and heading(target) not in map(heading, self.header.cells):
            name, _, unit = target.rpartition(":")
        [place] = self.header.columns(name)
        units = self._units(field)
        if unit and unit.lower() not in units:
            choice = ", ".join(units) or "none"
            raise TableError(f"{unit!r} is not a unit of {field}; its units are: {choice}")
        # The last word, which may follow the others with no space, as in ReservedGiB.
        words = re.sub(r"(?<=[a-z])(?=[KMGTP]i?B$)|[()\[\]]", " ", name)
        ending = heading(words).rpartition("_")[2]
        ending = sizes.unit_meant(self.header.cells[place], ending) if ending in units else ""
        return Column(place, unit.lower() or ending)

    def _check_widths(self) -> None:
        needed = max((column.place + 1 for column in self.columns.values()), default=0)
        for row in self.rows:
            row.require_width(self.header, needed)


def _note_unused(names: list[str]) -> None:
    if names:
        log.warning("columns not used: %s (map one as NAME=COLUMN)", ", ".join(names))


def _letters(heading: str) -> str:
    return re.sub(r"[\s_()\[\].,/-]+", "", heading[:80].casefold())


def _name_of(row: Row) -> str:
    return row.cells[0] or next(filter(None, row.cells))


def split_unit(cell: str) -> tuple[str, str]:
    """The number and the letters after it, or else the whole cell and no unit."""
    number = cell.rstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz")
    if number != cell and is_number(number.strip()):
        return number.strip(), cell[len(number) :]
    return cell, ""


def names_in(cell: str) -> tuple[str, ...]:
    """Those of a list within one cell."""
    return tuple(filter(None, map(str.strip, re.split("[;,|]", from_text(cell)))))
