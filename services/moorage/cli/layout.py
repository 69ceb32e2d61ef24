"""Lines and tables for a terminal. Whatever a user named goes through `text`."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from moorage.cli.terminal import plain_console
from moorage.formats.words import inert

Lines = Iterator[Text]
WIDEST_PADDING = 48
console = plain_console(stderr=False)


def show(lines: Iterable[Text]) -> None:
    """Lines are never cut or folded, so that an id can be copied and grep finds a whole row."""
    if console.is_terminal:
        console.print(*lines, sep="\n", soft_wrap=True)
    else:
        sys.stdout.writelines(f"{line.plain}\n" for line in lines)
        sys.stdout.flush()


def section(headings: list[str], rows: Sequence[Sequence[str | Text]]) -> Lines:
    if rows:
        yield Text()
        yield from (Text("  ") + line for line in table(headings, rows, ""))


def table(headings: list[str], rows: Sequence[Sequence[str | Text]], if_empty: str) -> Lines:
    """Rich's own tables fold ids to fit, and take seconds over thousands of rows."""
    if not rows:
        yield Text(if_empty)
        return
    cells = [[text(heading, "dim") for heading in headings]]
    cells += [[text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [
        min(max(cell.cell_len for cell in column), WIDEST_PADDING)
        for column in zip(*cells, strict=True)
    ]
    for row in cells:
        line = Text()
        for cell, width in zip(row, widths, strict=True):
            line.append_text(cell).append(" " * (max(width - cell_len(cell.plain), 0) + 2))
        line.rstrip()
        yield line


def text(words: str, style: str = "") -> Text:
    return Text(inert(words), style)
