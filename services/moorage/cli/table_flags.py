"""The flags that settle how a table is read, for every command that reads one."""

import functools
from collections.abc import Callable
from typing import Any

import click

_MARKS = {"point": ".", "comma": ","}
_OPTIONS = (
    click.option("--sheet", metavar="NAME", help="Which sheet of a workbook to read."),
    click.option("--decimal", type=click.Choice([*_MARKS]), help="A table's decimal mark."),
    click.option("--skip", multiple=True, metavar="NAME", help="Leave out a row or a column."),
    click.option(
        "--keep",
        multiple=True,
        metavar="NAME",
        help="Read a row or a column that looks like a sum or like row numbers.",
    ),
)


def table_options(function: Callable[..., None]) -> Callable[..., None]:
    """The function gets them all as `hints`."""

    @functools.wraps(function)
    def with_hints(*first: Any, **given: Any) -> None:
        from moorage.formats.tables import Hints

        decimal, *others = (given.pop(name) for name in ("decimal", "sheet", "skip", "keep"))
        function(*first, hints=Hints(_MARKS.get(decimal), *others), **given)

    command: Callable[..., None] = with_hints
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
