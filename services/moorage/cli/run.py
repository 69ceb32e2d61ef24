"""`moorage run FILE`."""

import gc
import signal
import sys
import time
from contextlib import ExitStack
from io import BufferedIOBase
from typing import cast

import click

from moorage.cli.exits import CLOSED_PIPE, REFUSED, discard_output, give_up
from moorage.formats.words import inert
from moorage.model.memory import collector_paused, tune_collector


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--manual-moves",
    is_flag=True,
    help="Leave each move open until a move_done or move_failed command settles it.",
)
def run(file: str, manual_moves: bool) -> None:
    """Run a file of commands in one process, with no servers.

    FILE has one JSON command a line; - is standard input. Events go to standard output, one JSON
    object a line. A terminal gets readable events or progress instead, and a summary.

    \b
    Exit status:
      0  every line was valid
      1  some were invalid, and all the others were handled
      2  it could not run
    """
    with ExitStack() as stack:
        # Compiled code and the compiler would delay a KeyboardInterrupt, or swallow it.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        name = "standard input" if file == "-" else click.format_filename(file)
        if sys.stdout is None or (file == "-" and sys.stdin is None):
            give_up("Cannot run with standard input or output closed.")
        try:
            source = stack.enter_context(click.open_file(file, "rb"))
            all_valid = _run(cast(BufferedIOBase, source), manual_moves)
        except OSError as error:
            doing = f"read {name}" if error.filename in (None, file) else f"use {error.filename}"
            give_up(f"Cannot {doing}: {error.strerror or error}.")
        except Exception as error:
            give_up(f"Cannot run {name}: {error!r}.")
    gc.freeze()  # or Python would walk the whole state once more on its way out
    sys.exit(0 if all_valid else REFUSED)


def _run(source: BufferedIOBase, manual_moves: bool) -> bool:
    began, terminal = time.monotonic(), None
    with ExitStack() as stack:
        if sys.stdout.isatty() or (sys.stderr and sys.stderr.isatty()):
            from moorage.cli.terminal import Terminal

            terminal = stack.enter_context(Terminal(source))
        with collector_paused():  # the imports are most of a short run
            # First: from deep in a chain of imports it takes up to twice as long, as its loops then
            # cross the edge of a chunk of Python's frame stack again and again.
            import numba  # noqa: F401

            from moorage.cli.feed import Feed
            from moorage.formats.command_file import read_batches

            tune_collector()
        feed = Feed(terminal.show if terminal and sys.stdout.isatty() else _write, manual_moves)
        for batch in read_batches(source):
            feed.take(batch)
            if terminal:
                terminal.advance(feed.commands)
        warnings = feed.end()
    if terminal:
        from moorage.cli.summary import print_summary

        print_summary(terminal.console, feed, time.monotonic() - began, terminal.hid_events)
    complaint = feed.outcome.complaint()
    for sentence in filter(None, (*warnings, complaint, feed.outcome.advice)):
        click.echo(inert(sentence), err=True)
    return complaint is None


def _write(_: list[bytes], text: bytes) -> None:
    try:
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
    except OSError as error:
        discard_output()
        if isinstance(error, BrokenPipeError):
            sys.exit(CLOSED_PIPE)
        give_up(f"Cannot write the events: {error.strerror}.")
