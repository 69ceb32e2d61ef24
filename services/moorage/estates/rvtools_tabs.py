"""Finds the tabs of an RVTools export, in workbooks and CSV files, whatever version wrote them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

from moorage.estates.files import ExportFile
from moorage.formats.reading import InputError
from moorage.formats.tables import Row, Table, TableError, WorkbookTable, from_text, is_yes
from moorage.formats.workbooks import is_workbook

# Each field's headings, as `_key` spells them. Some versions write their internal names, such as
# vHostNumCpuCores, which come second here.
_OF_A_VM = {
    "vm": "vm vmname",
    "id": "vmid objectid",
    "host": "host",
    "vcenter": "visdkserver",
}
FIELDS = {
    "vInfo": _OF_A_VM
    | {
        "power": "powerstate",
        "template": "template",
        "placeholder": "srmplaceholder",
        "connection": "connectionstate",
        "cpus": "cpus",
        "memory": "memory memorymib memorymb",
        "cluster": "cluster",
        "datacenter": "datacenter",
        "path": "path",
        "restart": "harestartpriority",
        "rules": "clusterrules clusterrule",
        "rule_names": "clusterrulenames clusterrulename",
        "owner": "owner tenant",
        "tags": "tags",
    },
    "vHost": {
        "host": "host name",
        "vcenter": "visdkserver",
        "cluster": "cluster",
        "datacenter": "datacenter",
        "maintenance": "inmaintenancemode",
        "quarantine": "inquarantinemode",
        "zone": "zone vsanfaultdomainname",
        "rack": "rack",
        "speed": "speed cpumhz",
        "sockets": "#cpu numcpu",
        "per_socket": "corespercpu",
        "cores": "#cores numcpucores",
        "memory": "#memory memorysize memorysizemib",
    },
    "vCPU": _OF_A_VM | {"cpus": "cpus", "used_mhz": "overall overallcpuusage"},
    "vMemory": _OF_A_VM | {"memory": "sizemib sizemb", "consumed": "consumed"},
    "vDisk": _OF_A_VM | {"path": "diskpath path", "bus": "sharedbus"},
    "vDatastore": {"name": "name", "hosts": "hosts", "vcenter": "visdkserver"},
}
MAPPABLE = {"owner": "vInfo", "tags": "vInfo", "rack": "vHost", "zone": "vHost"}
"""The fields that a site keeps in custom attributes, under names of its own."""

_SIGNS = {
    "vInfo": {"vm", "power", "cpus", "memory"},
    "vHost": {"host", "sockets", "memory"},
    "vCPU": {"vm", "cpus", "used_mhz"},
    "vMemory": {"vm", "memory", "consumed"},
    "vDatastore": {"name", "hosts"},
}
"""The fields by which a tab is known once its file has been renamed."""
_AFTER_CUSTOM_ATTRIBUTES = {"host", "cluster", "datacenter"}
"""In the tabs about VMs. An attribute may have the same name."""
_TAB_NAME = re.compile(r"(?:^|[\W_])(?:tab)?(v[a-z]+)(?![a-z])", re.IGNORECASE)
_CSV_NAME = re.compile(r"(?i:rvtools.*tabd?v)|(?<![A-Za-z])tabd?v[A-Z]")
_LAST_COLUMNS = re.compile(r"\A[^{\n]*VI SDK Server\W+VI SDK UUID")
"""Of the header of nearly every tab."""
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,' \u2019\u00a0\u202f])(?:\d{2,3}\1)*\d{3})")
_HEADER_ROWS = 10
_HEADER_CHARACTERS = 1 << 16


class Tab(NamedTuple):
    kind: str
    place: str
    """For messages: its file, and its sheet."""
    table: Table
    header: Row
    columns: dict[str, int]

    def records(self) -> Iterator[Record]:
        needed = max(self.columns.values()) + 1
        try:
            for row in self.table.rows():
                if row.line <= self.header.line or row.cells == self.header.cells:
                    continue
                row.require_width(self.header, needed)
                yield Record(self, row.line, {f: row.cells[n] for f, n in self.columns.items()})
        except TableError as error:
            raise InputError(f"{self.place}: {error}") from None


class Record:
    """One row of a tab. A field that the tab lacks is empty."""

    __slots__ = ("_cells", "line", "tab")

    def __init__(self, tab: Tab, line: int, cells: dict[str, str]) -> None:
        self.tab, self.line, self._cells = tab, line, cells

    def __getitem__(self, field: str) -> str:
        cell = self._cells.get(field, "")
        return from_text(cell) if cell[:1] == "'" else cell

    def is_set(self, field: str) -> bool:
        if is_yes(cell := self[field]):
            return True
        if cell.casefold().startswith(("f", "n", "0", "onwaar", "us", "ep")) or not cell:
            return False  # FALSE, in the languages whose TRUE is known
        raise self.fault(field, f"{cell[:40]!r} is neither True nor False")

    def number(self, field: str) -> float | None:
        """RVTools writes whole numbers here, so any mark before three digits parts thousands."""
        if not (cell := self[field]):
            return None
        if cell.isascii() and cell.isdecimal():
            return float(cell)
        if _GROUPED.fullmatch(cell):
            return float(re.sub(r"\D", "", cell))
        try:
            return self.tab.table.value_of(cell)
        except ValueError as error:
            raise self.fault(field, str(error)) from None

    def fault(self, field: str, cause: str) -> InputError:
        tab, column = self.tab, self.tab.columns[field]
        where = f"row {self.line}, column {column + 1} ({tab.header.cells[column][:40]!r})"
        return InputError(f"{tab.place}: {where}: {cause}")


def is_of_an_export(file: ExportFile) -> bool:
    """Also of one of the many tabs that are not needed."""
    if is_workbook(file.data):
        return any(map(_kind_named, file.workbook.names))
    name = PurePath(file.name).name
    is_named = _CSV_NAME.search(name) or _kind_named(name)
    return bool(
        is_named or _kind_shown(file) or _LAST_COLUMNS.search(file.text[:_HEADER_CHARACTERS])
    )


def tabs_in(file: ExportFile) -> Iterator[Tab]:
    if is_workbook(file.data):
        for name in file.workbook.names:
            if kind := _kind_named(name):
                try:
                    table: Table = WorkbookTable(file.workbook.cells(name))
                except ValueError as error:
                    raise file.fault(str(error)) from None
                yield from _tab(kind, f"{file.name}, sheet {name}", table, file.columns)
        return
    name = PurePath(file.name).name
    if found := _kind_named(name) or (not _CSV_NAME.search(name) and _kind_shown(file)):
        if file.data and not file.text:
            raise file.fault("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
        yield from _tab(found, file.name, Table(file.text), file.columns)


def _tab(kind: str, place: str, table: Table, mapped: Mapping[str, str]) -> Iterator[Tab]:
    """Unless it is empty."""
    try:
        top = list(islice(table.rows(), _HEADER_ROWS))
        header = max(top, key=lambda row: len(_columns(kind, row)), default=None)
        if header and (columns := _columns(kind, header)):
            for field, name in mapped.items():
                if MAPPABLE.get(field) == kind:
                    columns.pop(field, None)
                    columns |= {} if name == "-" else {field: header.columns(name)[0]}
            yield Tab(kind, place, table, header, columns)
    except TableError as error:
        raise InputError(f"{place}: {error}") from None


def _kind_named(name: str) -> str | None:
    words = {match[1].casefold() for match in _TAB_NAME.finditer(name)}
    # A file named after a vcpu or a vhost may be anybody's.
    is_sure = name.casefold().removeprefix("tab") in words or _CSV_NAME.search(name)
    return next((kind for kind in FIELDS if is_sure and kind.casefold() in words), None)


def _kind_shown(file: ExportFile) -> str | None:
    if not file.text.lstrip().startswith(("{", "[")):
        with suppress(TableError):
            for row in islice(Table(file.text[:_HEADER_CHARACTERS]).rows(), _HEADER_ROWS):
                for kind, signs in _SIGNS.items():
                    if signs <= _columns(kind, row).keys():
                        return kind
                if {"vm", "disk", "capacitymib"} <= {_key("vDisk", cell) for cell in row.cells}:
                    return "vDisk"
    return None


def _columns(kind: str, header: Row) -> dict[str, int]:
    keys = [_key(kind, cell) for cell in header.cells]
    columns = {}
    for field, names in FIELDS[kind].items():
        if places := [n for name in names.split() for n, key in enumerate(keys) if key == name]:
            is_last = "vm" in FIELDS[kind] and field in _AFTER_CUSTOM_ATTRIBUTES
            columns[field] = places[-1 if is_last else 0]
    return columns


def _key(kind: str, heading: str) -> str:
    return re.sub(r"[^\w#%]|_", "", heading[:80].casefold()).removeprefix(kind.casefold())
