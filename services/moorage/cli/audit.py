"""`moorage audit FILE...`."""

from __future__ import annotations

import io
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import click

from moorage.cli.exits import REFUSED, give_up
from moorage.cli.importing import file_options, read_files
from moorage.cli.outputs import check_outputs
from moorage.formats.words import counted, inert

if TYPE_CHECKING:
    from moorage.audit.findings import Audit
    from moorage.audit.scripts import Goal
    from moorage.estates.sources import Flags

_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@file_options
@click.option("--html", type=_OUTPUT, metavar="FILE", help="Write the audit as one web page.")
@click.option("--plan", type=_OUTPUT, metavar="FILE", help="Write the moves as a script.")
@click.option(
    "--goal",
    type=click.Choice(["balance", "repair", "switch-off", "largest"]),
    help="Which moves --plan writes. Left out, balance.",
)
@click.option(
    "--max-moves", type=click.IntRange(0, 10**9), metavar="N", help="The most moves to even it out."
)
@click.option(
    "--scope", "scopes", multiple=True, metavar="LABEL", help="Also try losing each of its values."
)
@click.option("--all", "in_full", is_flag=True, help="Print every row and every move.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def audit(
    files: tuple[str, ...],
    flags: Flags,
    html: Path | None,
    plan: Path | None,
    goal: Goal | None,
    max_moves: int | None,
    scopes: tuple[str, ...],
    in_full: bool,
    as_json: bool,
) -> None:
    """Say what a cluster can lose, hold and spare. Needs no server, and changes nothing.

    FILE is an export of RVTools, Proxmox or Kubernetes, or any other file that `apply` takes.

    \b
    Examples:
      moorage audit examples/cluster
      moorage audit RVTools_export.xlsx --html audit.html
      moorage audit resources.json --plan moves.sh --goal switch-off
      kubectl get nodes,pods -A -o json | moorage audit -

    \b
    Exit status:
      0  it was audited, whatever was found
      1  a file was refused
      2  it could not run
    """
    from moorage.formats.reading import InputError
    from moorage.model.memory import tune_collector

    if goal and not plan:
        raise click.UsageError("--goal says which moves --plan writes, so give that too.")
    check_outputs([(html, ".html"), (plan, None)], files)
    try:
        with _progress() as tell:
            sources = read_files(files, flags, None, "Nothing was audited.")
            commands = (each.command for each in sources.commands())
            tell("starting (a first run compiles)", 0)
            import numba  # noqa: F401 (it loads faster here than deep in a chain of imports)

            from moorage.audit import survey

            tune_collector()
            found = survey.audit(
                commands, sources.estate, survey.Questions(scopes, max_moves), tell
            )
    except InputError as error:
        give_up(f"Nothing was audited: {error}.", REFUSED)
    try:
        _print(found, as_json, in_full)
    finally:  # a closed pipe does not cost the files
        if html:
            _write_page(html, found, files)
        if plan:
            _write_plan(plan, found, goal or "balance")


@contextmanager
def _progress() -> Iterator[Callable[[str, float], None]]:
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    from moorage.cli.terminal import plain_console

    console = plain_console(stderr=True)
    what = TextColumn("{task.description}", markup=False)
    bar = Progress(
        BarColumn(30), TaskProgressColumn(), TimeElapsedColumn(), what,
        console=console, transient=True, refresh_per_second=4, redirect_stdout=False,
    )  # fmt: skip
    task = bar.add_task("reading the files", total=1)
    with ExitStack() as stack:
        # Compiled code and the solver would delay a KeyboardInterrupt, or swallow it.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        if console.is_terminal:
            # Warnings and errors would land on the bar's line, so they wait until it is gone.
            console.file, said = sys.stderr, io.StringIO()
            stack.callback(lambda: click.echo(said.getvalue(), err=True, nl=False))
            stack.enter_context(bar)
            stack.enter_context(redirect_stderr(said))
            console.show_cursor()  # Ctrl-C leaves no chance to bring it back
        yield lambda doing, done: bar.update(task, description=inert(doing), completed=done)


def _print(found: Audit, as_json: bool, in_full: bool) -> None:
    if as_json:
        import orjson

        click.echo(orjson.dumps(found, option=orjson.OPT_INDENT_2))
    else:
        from moorage.cli.audit_lines import audit_lines
        from moorage.cli.layout import show

        show(audit_lines(found, in_full))


def _write_page(path: Path, found: Audit, files: tuple[str, ...]) -> None:
    from moorage.audit.page import page

    names = ["standard input" if each == "-" else Path(each).resolve().name for each in files]
    _write(path, page(found, names, date.today()).encode(), "the page")


def _write_plan(path: Path, found: Audit, goal: Goal) -> None:
    from moorage.audit.scripts import script

    try:
        text, moves, encoding = script(found.pools, goal)
    except ValueError as error:
        give_up(f"No plan was written: {error}.")
    _write(path, text.encode(encoding), f"a plan of {counted(moves, 'move')}")


def _write(path: Path, data: bytes, what: str) -> None:
    try:
        path.write_bytes(data)
    except OSError as error:
        give_up(f"Cannot write {path}: {error.strerror or error}.")
    click.echo(inert(f"Wrote {what} to {path}."), err=True)
