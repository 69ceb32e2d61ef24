"""An audit as lines for a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import wrap

from rich.text import Text

from moorage.audit.findings import Audit
from moorage.audit.wording import Answer, Table, Wording
from moorage.cli.layout import Lines, console, table, text
from moorage.formats.words import inert

SHOWN_ROWS, WIDEST = 3, 100
_STYLES = {"good": "green", "warning": "yellow", "bad": "bold red", "plain": "bold"}
_MARKS = {"bad": "!", "warning": "?"}


def audit_lines(audit: Audit, in_full: bool) -> Lines:
    for pool in audit.pools:
        words = Wording(pool)
        yield text(f"{pool.pool}: ", "bold").append(text(words.size()))
        if load := words.load():
            yield text(load, "dim")
        yield Text()
        answers = words.answers()
        width = max(len(inert(answer.topic)) for answer in answers) + 4
        for answer in answers:
            yield from _answer(answer, width, in_full)
        yield Text()
    yield from _notes("Assumed", audit.assumed)
    yield from _notes("Not carried over", audit.left_out)
    if not in_full:
        yield text(
            "For every row and move, add --all, or --html FILE. --plan FILE writes a script.", "dim"
        )


def _answer(answer: Answer, width: int, in_full: bool) -> Lines:
    lead = f"{_MARKS.get(answer.tone, ' ')} {inert(answer.topic)}".ljust(width)
    for line in _wrapped(" ".join(answer.sentences), width):
        yield Text.assemble((lead, _STYLES[answer.tone]), line)
        lead = " " * width
    for each in answer.tables:
        if in_full or not each.is_plan:
            yield from (Text(" " * (width + 2)) + line for line in _rows(each, in_full))


def _rows(found: Table, in_full: bool) -> Lines:
    rows = found.rows if in_full else found.rows[:SHOWN_ROWS]
    lines = table([each * in_full for each in found.headings], rows, "")
    headings = next(lines)
    if in_full:
        yield text(f"{found.title}:", "dim")
        yield headings
    yield from lines
    if more := len(found.rows) - len(rows):
        yield text(f"and {more:,} more", "dim")


def _notes(title: str, sentences: Sequence[str]) -> Lines:
    if sentences:
        yield text(f"{title}:", "bold")
    for sentence in sentences:
        for number, line in enumerate(_wrapped(sentence, 4)):
            yield Text(f"  {' ' if number else '-'} {line}")


def _wrapped(words: str, indent: int) -> list[str]:
    width = min(console.width, WIDEST) if console.is_terminal else WIDEST
    return wrap(
        inert(words), max(width - indent, 30), break_long_words=False, break_on_hyphens=False
    )
