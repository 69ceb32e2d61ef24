"""The sheets of a workbook, with each cell as the text that a CSV file would have."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, time, timedelta
from typing import NamedTuple

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 20_000_000
"""In one sheet, from A1 to its last cell."""

_ZIP, _OLE = b"PK\3\4", b"\xd0\xcf\x11\xe0"
_CHUNK_BYTES = 1 << 20
_TIME_IN_HEADER = slice(10, 14)
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si[\s/>]")
_USE_OF_SHARED_TEXT = re.compile(rb"""t=["']s["'][^<>]{0,200}>\s*<[\w:]*v>(\d{1,9})""")


class Cells(NamedTuple):
    rows: list[list[str]]
    has_fractions: bool
    """Whether some were stored as numbers with a fraction, and so have a decimal point."""


def is_workbook(data: bytes) -> bool:
    return data.startswith((_ZIP, _OLE))


class Workbook:
    """Raises ValueError with the cause, as does `cells`."""

    def __init__(self, data: bytes) -> None:
        from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

        with _refusing():
            if data.startswith(_ZIP):
                with zipfile.ZipFile(io.BytesIO(data)) as archive:
                    _check(archive)
                    data = _with_times_alike(data, archive)
            self._book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [s for s in self._book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        self.names = [sheet.name for sheet in sheets]
        self.visible = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]

    def cells(self, name: str) -> Cells:
        with _refusing():
            sheet = self._book.get_sheet_by_name(name, load_merged_cells=False)
        last_row, last_column = sheet.end or (0, 0)
        if (last_row + 1) * (last_column + 1) > MAX_CELLS:
            raise ValueError(
                f"its sheet {name!r} reaches row {last_row + 1:,} and column {last_column + 1:,}; "
                f"the limit is {MAX_CELLS:,} cells"
            )
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        return Cells(
            [[c.strip() if type(c) is str else _as_text(c) for c in row] for row in rows],
            any(type(cell) is float and cell % 1 for row in rows for cell in row),
        )


@contextmanager
def _refusing() -> Iterator[None]:
    from python_calamine import CalamineError, PasswordError

    try:
        yield
    except PasswordError:
        raise ValueError("it is encrypted; save it with no password or protecting label") from None
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"it is not a workbook that can be read ({error})") from None


def _check(archive: zipfile.ZipFile) -> None:
    parts = archive.infolist()
    if not any(part.filename.endswith(".xml") for part in parts):
        raise ValueError("it is a zip archive and not a workbook; unpack it first")
    _require_within_limit(sum(part.file_size for part in parts))
    # zipfile stops at a part's stated size and checks it there. calamine would read on.
    lengths: list[int] = []
    uses = Counter[bytes]()
    for part in parts:
        with archive.open(part) as file:
            if part.filename.lower().endswith("sharedstrings.xml"):
                lengths = [*map(len, _SHARED_TEXT.split(file.read(part.file_size))[1:])]
            while chunk := file.read(_CHUNK_BYTES):
                uses.update(_USE_OF_SHARED_TEXT.findall(chunk))
    # A text is stored once, but calamine copies it into each cell that shows it.
    _require_within_limit(sum(lengths[int(n)] * uses[n] for n in uses if int(n) < len(lengths)))


def _require_within_limit(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        most = f"{MAX_UNPACKED_BYTES >> 30} GiB"
        raise ValueError(f"it unpacks to {size / 2**30:,.1f} GiB; the limit is {most}")


def _with_times_alike(data: bytes, archive: zipfile.ZipFile) -> bytes:
    """A zip file dates each part twice. Some of RVTools' differ, which calamine refuses."""
    mended = bytearray(data)
    for part in archive.infolist():
        header = memoryview(mended)[part.header_offset :]
        header[_TIME_IN_HEADER] = part.FileHeader()[_TIME_IN_HEADER]
    return bytes(mended)


def _as_text(cell: object) -> str:
    match cell:
        case float():
            return f"{cell:.15g}"  # the digits that a spreadsheet shows
        case date() | time():
            return cell.isoformat()
        case timedelta():
            minutes, seconds = divmod(abs(cell).total_seconds(), 60)
            sign = "-" * (cell < timedelta())
            return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(getattr(cell, "value", cell))  # an error such as #N/A has a value
