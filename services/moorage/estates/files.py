"""The files of an export, as a reader gets them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from moorage.formats.reading import InputError, opened
from moorage.formats.text import decode
from moorage.formats.workbooks import Workbook, is_workbook

MAX_EXPORT_BYTES = 1 << 30
_ENDINGS_IN_A_FOLDER = (".csv", ".xlsx", ".xls", ".json", ".cfg")
_FIELD_OF_AN_EXPORT = re.compile(r'"(?:apiVersion|maxmem|maxcpu|digest|sid)" ?:')
_KUBECTL_YAML = re.compile(r"apiVersion: v1\s+items:")


class ExportFile:
    def __init__(self, name: str, data: bytes, is_named: bool = True) -> None:
        self.name, self.data = name, data
        self.columns: Mapping[str, str] = {}
        """For a table: the headings that the user has named, by field."""
        self.is_named = is_named
        """False if it only lay in a folder that was named."""

    @cached_property
    def text(self) -> str:
        """Empty if it is not text."""
        try:
            return "" if is_workbook(self.data) else decode(self.data)
        except ValueError:
            return ""

    @cached_property
    def json(self) -> Any:
        """None unless it is one JSON object or array."""
        if not self.text.lstrip().startswith(("{", "[")):
            return None
        try:
            return orjson.loads(self.text)
        except orjson.JSONDecodeError:
            return None

    @cached_property
    def workbook(self) -> Workbook:
        try:
            return Workbook(self.data)
        except ValueError as error:
            raise self.fault(str(error)) from None

    def damage(self) -> str | None:
        """Of a file that no reader takes: why, if it was meant to be an export."""
        if _KUBECTL_YAML.match(self.text):
            return "it is kubectl's YAML; export it with `-o json`"
        is_json_lines = not _json_fault(self.text.lstrip().partition("\n")[0])
        if is_json_lines or not _FIELD_OF_AN_EXPORT.search(self.text):
            return None
        if error := _json_fault(self.text):
            return (
                f"line {error.lineno}, column {error.colno}: it looks like an export that was "
                f"cut off, or has other output in it ({error.msg}); export it again"
            )
        return None

    def fault(self, cause: str) -> InputError:
        return InputError(f"{self.name}: {cause}")


def _json_fault(text: str) -> orjson.JSONDecodeError | None:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError as error:
        return error
    return None


def load(paths: Iterable[str | Path]) -> list[ExportFile]:
    """Each file once. A folder stands for the files in it, and - for standard input."""
    found: dict[str, tuple[str, bool]] = {}
    for path in map(str, paths):
        if not os.path.isdir(path):
            found[os.path.realpath(path)] = path, True
            continue
        for inner in sorted(Path(path).glob("[!.~]*")):
            if inner.name.lower().removesuffix(".gz").endswith(_ENDINGS_IN_A_FOLDER):
                found.setdefault(os.path.realpath(inner), (str(inner), False))
    return [_loaded(path, is_named) for path, is_named in found.values()]


def _loaded(path: str, is_named: bool) -> ExportFile:
    with nullcontext(sys.stdin.buffer) if path == "-" else opened(path) as source:
        data = source.read(MAX_EXPORT_BYTES + 1)
    file = ExportFile("standard input" if path == "-" else path, data, is_named)
    if len(data) > MAX_EXPORT_BYTES:
        raise file.fault(f"it is over the limit of {MAX_EXPORT_BYTES >> 30} GiB")
    return file
