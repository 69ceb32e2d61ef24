"""Any mix of files that describe pools: exports, inventories and files of commands."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import NamedTuple

from moorage.estates.commands import pool_commands
from moorage.estates.estate import Estate, some
from moorage.estates.files import ExportFile, load
from moorage.estates.reading import adjusted, estate_in, reader_of
from moorage.formats.manifest import read_manifest
from moorage.formats.reading import InputError, checked_body
from moorage.formats.tables import NO_HINTS, Hints
from moorage.formats.workbooks import is_workbook
from moorage.model.plain_json import Json

_FORMS = {".yaml": "yaml", ".yml": "yaml", ".csv": "csv", ".tsv": "csv"}
_LIKELY_TABLES = (".txt", ".xls")
"""Excel gives its tab-separated text the first ending, and other programs give it the second."""


@dataclass(frozen=True, kw_only=True)
class Flags:
    form: str | None = None
    """If given, no file is taken for an export."""
    columns: Mapping[str, str] = field(default_factory=dict)
    hints: Hints = NO_HINTS
    clusters: Sequence[str] = ()
    overcommit: Mapping[str, float] = field(default_factory=dict)


class Sourced(NamedTuple):
    command: Json
    form: str
    """One of `jsonl`, `yaml`, `csv` and `export`."""
    file: str = ""
    line: int = 0
    """Of an export, neither is known."""

    @property
    def place(self) -> str:
        if self.line:
            return f"{self.file}: line {self.line}"
        return f"pool {self.command['pool']}: {self.command.get('id', self.command['type'])}"


class Sources(NamedTuple):
    estate: Estate
    """It has no pools if no file is an export."""
    others: Sequence[Sourced]
    """The commands of the other files. The nodes of inventories come first."""

    def commands(self) -> Iterator[Sourced]:
        for pool in self.estate.pools:
            yield from (Sourced(command, "export") for command in pool_commands(pool))
        yield from self.others


def read_sources(
    paths: Iterable[str],
    flags: Flags,
    pool: str | None = None,
    reading: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> Sources:
    """Every command is checked. `reading` is entered with each file's name. Raises InputError."""
    exports: list[ExportFile] = []
    others: list[Sourced] = []
    passed_over: list[str] = []
    files = load(paths)
    for file in files:
        with reading(file.name):
            if not flags.form and reader_of(file):
                file.columns = flags.columns
                exports.append(file)
            elif file.is_named:
                others += _commands_in(file, flags)
            elif cause := file.damage():
                raise file.fault(cause)
            else:
                passed_over.append(file.name)
    for file in files if exports else ():
        if file.is_named and file not in exports and not file.data.strip():
            raise file.fault("it is empty, as a failed export is")
    estate = Estate(pools=())
    if exports or not any(file.is_named for file in files):
        estate = adjusted(estate_in(exports), flags.clusters, pool, flags.overcommit)
    elif flags.clusters or flags.overcommit:
        raise InputError("--cluster and --overcommit are for exports, and no file is one")
    if passed_over:
        sentence = f"In a folder only exports are read, and not {some('file', passed_over)}."
        estate = replace(estate, left_out=[*estate.left_out, sentence])
    for each in Sources(estate, ()).commands():
        try:
            checked_body(each.command)
        except (InputError, TypeError) as error:
            raise InputError(f"{each.place[:200]}: {error}") from None
    others.sort(key=lambda each: each.form != "csv" or each.command["type"] != "node")
    return Sources(estate, others)


def _form_of(file: ExportFile) -> str:
    ending = PurePath(file.name.lower().removesuffix(".gz")).suffix
    is_table = ending in _LIKELY_TABLES and file.text.lstrip()[:1] not in "{["
    return "csv" if is_table or is_workbook(file.data) else _FORMS.get(ending, "jsonl")


def _commands_in(file: ExportFile, flags: Flags) -> list[Sourced]:
    form = flags.form or _form_of(file)
    try:
        numbered = read_manifest(io.BytesIO(file.data), form, flags.columns, flags.hints)
    except ValueError as error:
        raise file.fault(file.damage() or str(error)) from None
    return [Sourced(command, form, file.name, line) for line, command in numbered]
