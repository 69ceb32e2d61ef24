"""`moorage import FILE...`, and the reading of files that `apply` and `audit` share with it."""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from moorage.cli.exits import CLOSED_PIPE, COULD_NOT_RUN, REFUSED, discard_output, give_up
from moorage.cli.remote import pairs
from moorage.cli.table_flags import table_options
from moorage.formats.words import counted, inert

if TYPE_CHECKING:
    from moorage.estates.estate import Estate
    from moorage.estates.sources import Flags, Sources
    from moorage.model.plain_json import Json

_OPTIONS = (
    click.argument("files", nargs=-1, required=True, metavar="FILE..."),
    click.option("--cluster", multiple=True, metavar="NAME", help="Only this one of an export."),
    click.option(
        "--overcommit",
        multiple=True,
        metavar="NAME=RATIO",
        help="For an export's nodes, such as cpu=6.",
    ),
    click.option(
        "--format",
        "form",
        type=click.Choice(["jsonl", "yaml", "csv"]),
        help="Not an export, but this. Left out, content and ending decide, or else it is jsonl.",
    ),
    click.option(
        "--column",
        multiple=True,
        metavar="NAME=COLUMN",
        help="Say which column of a table is which, and its unit: memory=RAM:Gi.",
    ),
)


def file_options(function: Callable[..., None]) -> Callable[..., None]:
    """The function gets `files`, and as `flags` all that says how to read them."""

    @functools.wraps(function)
    def with_flags(*first: Any, **given: Any) -> None:
        from moorage.estates.sources import Flags

        flags = Flags(
            form=given.pop("form"),
            columns=pairs(given.pop("column"), "cpu=Cores"),
            hints=given.pop("hints"),
            clusters=given.pop("cluster"),
            overcommit=ratios_in(given.pop("overcommit")),
        )
        function(*first, flags=flags, **given)

    command = table_options(with_flags)
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def read_files(files: Iterable[str], flags: Flags, pool: str | None, outcome: str = "") -> Sources:
    """A fault ends the program, with `outcome` before its cause."""
    from moorage.estates.sources import read_sources
    from moorage.formats.reading import InputError, Unreadable

    try:
        return read_sources(files, flags, pool, _warnings_about)
    except Unreadable as error:
        give_up(f"Cannot read {error}.", COULD_NOT_RUN)
    except InputError as error:
        give_up(f"{outcome} {error}".lstrip(), REFUSED)


def tell_of(estate: Estate) -> None:
    """On standard error: what was read, what was assumed, and what was not carried over."""
    lines = []
    for pool in estate.pools:
        running = sum(bool(work.running and work.node) for work in pool.work)
        waiting = sum(not work.node for work in pool.work)
        closed = sum(bool(node.closed) for node in pool.nodes)
        stopped = len(pool.work) - running - waiting
        nodes = counted(len(pool.nodes), "node") + f" ({closed:,} closed)" * bool(closed)
        others = f", {stopped:,} stopped" * bool(stopped) + f", {waiting:,} waiting" * bool(waiting)
        lines.append(f"Pool {pool.name}: {nodes}, {running:,} running{others}.")
    for title, sentences in (("Assumed:", estate.assumed), ("Not carried over:", estate.left_out)):
        lines += [title, *(f"  {sentence}" for sentence in sentences)] if sentences else []
    for line in lines:
        click.echo(inert(line), err=True)


def print_commands(commands: Iterable[Json]) -> None:
    import orjson

    try:
        sys.stdout.buffer.writelines(orjson.dumps(command) + b"\n" for command in commands)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        discard_output()
        sys.exit(CLOSED_PIPE)


@click.command("import")
@file_options
@click.option("--pool", metavar="NAME", help="Left out, each cluster's own name, or else default.")
def import_(files: tuple[str, ...], flags: Flags, pool: str | None) -> None:
    """Print the commands that describe an export.

    FILE is an export of RVTools, Proxmox or Kubernetes, a folder of them, or anything else that
    `apply` takes; - is standard input. The commands are JSON Lines. What was assumed and what was
    left out goes to standard error.

    \b
    Examples:
      moorage import examples/rvtools | moorage run -
      moorage import RVTools_export_all.xlsx --cluster Prod --overcommit cpu=6
    """
    sources = read_files(files, flags, pool)
    if not (sources.estate.pools or sources.others):
        names = ", ".join("standard input" if name == "-" else name for name in files)
        give_up(f"{names}: there is nothing to import; did the export fail?", REFUSED)
    tell_of(sources.estate)
    in_pool = {"pool": pool} if pool else {}
    print_commands(each.command | in_pool | each.command for each in sources.commands())


def ratios_in(words: Iterable[str]) -> dict[str, float]:
    from moorage_schemas.limits import MAX_OVERCOMMIT

    ratios = {}
    for name, text in pairs((part for word in words for part in word.split(",")), "cpu=6").items():
        try:
            ratios[name] = float(text)
        except ValueError:
            ratios[name] = 0
        if not 0 < ratios[name] <= MAX_OVERCOMMIT:
            raise click.UsageError(f"{text!r} is not a ratio above 0 and up to {MAX_OVERCOMMIT}.")
    return ratios


class _Warnings(logging.Handler):
    def __init__(self, file: str) -> None:
        super().__init__()
        self._file, self._said = file, set[str]()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            click.echo(inert(f"{self._file}: {message}"), err=True)


@contextmanager
def _warnings_about(file: str) -> Iterator[None]:
    """The readers of tables do not know their file's name."""
    logger, handler = logging.getLogger("moorage.formats"), _Warnings(file)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
