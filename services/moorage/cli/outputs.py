"""Checks the files that a command is to write, before the work, which may take a while."""

import os
from collections.abc import Iterable
from pathlib import Path

from moorage.cli.exits import give_up

_FORMATS = {".csv": "CSV", ".html": "HTML", ".htm": "HTML", ".svg": "SVG"}
_NEVER_WRITTEN = {
    *(".avif", ".bmp", ".eps", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"),
    *(".doc", ".docx", ".md", ".ods", ".pdf", ".pptx", ".ps", ".xls", ".xlsm", ".xlsx"),
    *(".gz", ".json", ".parquet", ".tsv", ".zip"),
}

Output = tuple[str | Path | None, str | None]
"""A name, if one was given, and the usual ending of the format that will be written there."""


def check_outputs(outputs: Iterable[Output], inputs: Iterable[str | None]) -> None:
    taken = set(map(os.path.realpath, filter(None, inputs)))
    for name, ending in outputs:
        if not name or name == "-":
            continue
        real = os.path.realpath(name)
        if real in taken:
            give_up(f"Cannot write {name}: it is named twice, and would be overwritten.")
        if ending and _promises_another(Path(name).suffix.lower(), ending):
            give_up(f"Cannot write {name}: it would hold {_FORMATS[ending]}, so name it {ending}.")
        if not os.path.exists(name) and not os.access(os.path.dirname(real), os.W_OK):
            give_up(f"Cannot write {name}: its folder is missing or read-only.")
        taken.add(real)


def _promises_another(given: str, ending: str) -> bool:
    """An ending that stands for no format, such as a temporary file's, is free to use."""
    return given in _NEVER_WRITTEN or _FORMATS.get(given, _FORMATS[ending]) != _FORMATS[ending]
