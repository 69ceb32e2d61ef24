"""What people add around a batch's times: row numbers and sums, which are no machines or tasks."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from moorage.batch.problem import Times
from moorage.formats.tables import (
    SAMPLE_LINES,
    Row,
    Table,
    TableError,
    heading,
    is_number,
    skip_or_keep,
)

LEAST_SUMMED = 3
LEAST_NUMBERED = 4
"""With fewer, times add up or count up by chance."""

_NUMBERING = re.compile(
    r"(?:(?:task|job|row|line|item|serial|s|sr|sl|lfd)[._/]*)?"
    r"(?:#|no|nr|n[\u00b0\u00ba]|num|number|index|idx)\.?|row|line|s/n|unnamed:_0"
)
log = logging.getLogger(__name__)


def numbers_rows(table: Table, name: str) -> bool:
    """Whether a column of this name does."""
    return bool(_NUMBERING.fullmatch(heading(name))) and not table.hints.keeps(name)


def trimmed(table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    """Less what is to be skipped, and any column of row numbers beside the tasks' names."""
    top, hints = list(islice(rows, SAMPLE_LINES)), table.hints
    header = top[0].cells
    dropped = {place for place, name in enumerate(header) if hints.skips(name)}
    for place, name in enumerate(header):
        if place not in dropped and len(header) > 1 and numbers_rows(table, name):
            if place or _has_names(top, 1):
                log.warning("the column %r is taken for row numbers, and left out", name)
                dropped.add(place)
            elif name != "#":
                log.warning("the column %r is taken for the tasks' numbers", name)
    for row in chain(top, rows):
        if row is top[0] or not any(map(hints.skips, row.cells[:2])):
            if dropped:
                row = Row(row.line, [c for n, c in enumerate(row.cells) if n not in dropped])
            if row.cells:
                yield row


def _has_names(top: list[Row], place: int) -> bool:
    cells = [cell for row in top[1:] for cell in row.cells[place : place + 1]]
    words = sum(len(cell) > 1 and not is_number(cell) and cell != "inf" for cell in cells)
    return heading(top[0].cells[place]) in ("task", "name", "job", "id") or 2 * words > len(cells)


def refuse_computed(
    table: Table,
    etc: Times,
    tasks: Sequence[str],
    machines: Sequence[str],
    lines: Sequence[int],
    first_column: int,
) -> None:
    """Whatever their names: a first column that counts the rows, and a last one that adds up."""
    keeps, counts = table.hints.keeps, np.arange(len(etc))
    doubt = None
    is_counting = (etc[:, 0] == counts).all() or (etc[:, 0] == counts + 1).all()
    if is_counting and len(etc) >= LEAST_NUMBERED and len(machines) > 1 and not keeps(machines[0]):
        doubt = f"column {first_column + 1}", "counts the rows", machines[0]
    if _ends_in_sum(etc.T) and not keeps(machines[-1]):
        doubt = f"column {first_column + len(machines)}", "is the sum of the others", machines[-1]
    if _ends_in_sum(etc) and not keeps(name := tasks[-1] if tasks else f"{etc[-1, 0]:.15g}"):
        doubt = f"row {lines[-1]}", "is the sum of the others", name
    if doubt:
        place, what, name = doubt
        raise TableError(f"{place}: {name[:40]!r} {what}; {skip_or_keep(name)}")


def _ends_in_sum(etc: Times) -> bool:
    if len(etc) <= LEAST_SUMMED or etc.shape[1] < 2 or not etc[-1].all():
        return False
    return np.allclose(etc[-1], np.where(np.isinf(etc[:-1]), 0, etc[:-1]).sum(axis=0), rtol=1e-9)
