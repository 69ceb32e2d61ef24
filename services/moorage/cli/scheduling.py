"""What `moorage schedule` does: read, solve, and write."""

import io
import json
import math
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any, BinaryIO, NamedTuple, cast

import click
import numpy as np

from moorage.batch.problem import Problem, Schedule, Times
from moorage.batch.redo import GONE, Slot, redo, wait_for_left_out
from moorage.cli.outputs import check_outputs
from moorage.formats import batch_file
from moorage.formats.batch_file import Batch, Booking
from moorage.formats.gantt import gantt
from moorage.formats.tables import NO_HINTS, Hints, Table
from moorage.formats.words import counted, inert

LISTED_TASKS = 40


class Options(NamedTuple):
    file: str
    hints: Hints
    machines: int | None
    speeds: str | None
    ready: str | None
    seconds: float | None
    steps: int | None
    solver: str
    similarity: str | None
    with_min_min: bool
    seed: int
    flowtime_weight: float
    redo: str | None
    at: float | None
    as_json: bool
    csv: str | None
    gantt: str | None


class Refusal(click.ClickException):
    exit_code = 2


def run_schedule(options: Options) -> None:
    check_outputs([(options.csv, ".csv"), (options.gantt, ".svg")], [options.file])
    batch, last = _load(options), []
    if options.redo:
        with _reading(options.redo) as table:
            last = batch_file.read_bookings(table)
    with _refusing("Cannot schedule"), _interruptible() as stop, _progress() as report:
        result, machines = _solve(batch, last, options, stop=stop, report=report)
    bookings = batch_file.bookings_of(result, batch.tasks, machines)
    # A file that cannot be written does not cost the answer, nor does a closed pipe cost the files.
    try:
        if options.csv:
            text = io.StringIO()
            batch_file.write_schedule(text, bookings)
            _save(options.csv, text.getvalue())
        if options.gantt:
            _save(options.gantt, gantt(bookings, machines))
    finally:
        if options.as_json:
            click.echo(_as_json(result, batch.tasks, machines))
        else:
            click.echo("\n".join(map(inert, _summary(result, bookings, len(machines), options))))


def _solve(
    batch: Batch, last: list[Booking], options: Options, **hooks: Any
) -> tuple[Schedule, list[str]]:
    """The schedule, and the machines to which its assignment points."""
    from moorage.batch.solve import schedule

    names = "solver", "seconds", "steps", "seed", "flowtime_weight", "similarity", "with_min_min"
    settings: dict[str, Any] = {name: getattr(options, name) for name in names} | hooks

    def solve(etc: Times, ready: Times | None) -> Schedule:
        return schedule(etc, ready, **settings)

    if options.at is None:
        return solve(batch.etc, batch.ready), batch.machines
    return _redo(batch, last, options.at, solve)


def _redo(
    batch: Batch, last: list[Booking], now: float, solve: Callable[[Times, Times], Schedule]
) -> tuple[Schedule, list[str]]:
    """Machines that are gone, but on which tasks ended, are listed after the others."""
    slots = {booking.task: Slot(*booking[1:]) for booking in last}
    for kind, names, before in (
        ("machines", batch.machines, {booking.machine for booking in last}),
        ("tasks", batch.tasks, set(slots)),
    ):
        if names == batch_file.numbers(len(names)) and not before <= set(names):
            raise ValueError(f"the {kind} have changed, and need names to tell which are left")
    earlier = [slots.pop(task, None) for task in batch.tasks]
    columns = {name: column for column, name in enumerate(batch.machines)}
    times = np.zeros(len(columns)) if batch.ready is None else batch.ready
    ready = dict(zip(batch.machines, times.tolist(), strict=True))
    wait_for_left_out(ready, slots.values(), now)
    result = redo(
        Problem(batch.etc, np.array([*ready.values()])), batch.machines, earlier, now, solve
    )
    for task, slot in enumerate(earlier):
        if slot and result.assignment[task] == GONE:
            result.assignment[task] = columns.setdefault(slot.machine, len(columns))
    return result, list(columns)


def _load(options: Options) -> Batch:
    with _reading(options.file, options.hints) as table:
        columns = 1 if options.speeds else options.machines
        batch = batch_file.read_batch(table, columns, runnable=not options.redo)
    if options.speeds:
        from moorage.batch.solve import etc_from

        speeds = _by_machine("--speeds", options.speeds)
        if options.machines not in (None, len(speeds)):
            raise Refusal(f"--speeds has {len(speeds)} machines, not {options.machines}.")
        if batch.ready is not None:
            raise Refusal("With --speeds, give ready times by --ready.")
        with _refusing("Cannot use --speeds"):
            etc = etc_from(batch.etc[:, 0], np.array(list(speeds.values())))
        batch = Batch(etc, batch.tasks, list(speeds))
    if options.ready:
        given = _by_machine("--ready", options.ready)
        if "=" not in options.ready:
            if len(given) != len(batch.machines):
                wanted = counted(len(batch.machines), "machine")
                raise Refusal(f"--ready has {counted(len(given), 'time')} for {wanted}.")
            given = dict(zip(batch.machines, given.values(), strict=True))
        if unknown := given.keys() - batch.machines:
            raise Refusal(f"--ready names {min(unknown)!r}, which is not among the machines.")
        ready = np.zeros(len(batch.machines)) if batch.ready is None else batch.ready
        times = [given.get(name, time) for name, time in zip(batch.machines, ready, strict=True)]
        batch = batch._replace(ready=np.array(times))
    return batch


def _by_machine(flag: str, text: str) -> dict[str, float]:
    values: dict[str, float] = {}
    for index, item in enumerate(text.split(",")):
        name, equals, number = (part.strip() for part in item.rpartition("="))
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise Refusal(f"{flag}, item {index + 1}: {number!r} is not a number of 0 or more.")
        if name in values or bool(name) != ("=" in text) or (equals and not name):
            raise Refusal(f"{flag}, item {index + 1}: name each machine once, or name none.")
        values[name or str(index)] = value
    return values


def _save(path: str, text: str) -> None:
    with _refusing(f"Cannot write {path}"):
        Path(path).write_text(text, encoding="utf-8")


@contextmanager
def _refusing(doing: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise Refusal(inert(f"{doing}: {cause}.")) from None


@contextmanager
def _reading(path: str, hints: Hints = NO_HINTS) -> Iterator[Table]:
    name = "standard input" if path == "-" else path
    with _refusing(f"Cannot read {name}"), click.open_file(path, "rb") as file:
        yield Table.read(cast(BinaryIO, file), hints)


@contextmanager
def _interruptible() -> Iterator[Event]:
    """The first Ctrl-C asks for the best so far, and the second ends the process."""
    stop = Event()

    def ask_to_stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        stop.set()

    before = signal.signal(signal.SIGINT, ask_to_stop)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def _progress() -> Iterator[Callable[[float, float], None] | None]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        bar.console.show_cursor()  # a second Ctrl-C would leave it hidden
        task = bar.add_task("Starting", total=1)
        yield lambda share, makespan: bar.update(
            task, completed=min(share, 1), description=f"Makespan {makespan:,.10g}"
        )


def _as_json(result: Schedule, tasks: list[str], machines: list[str]) -> str:
    figures = "makespan", "flowtime", "lower_bound", "gap"
    arrays = "assignment", "starts", "ends"
    return json.dumps(
        {name: float(getattr(result, name)) for name in figures}
        | {name: getattr(result, name).tolist() for name in arrays}
        | {"tasks": tasks, "machines": machines}
    )


def _summary(
    result: Schedule, bookings: list[Booking], machines: int, options: Options
) -> Iterator[str]:
    yield f"{counted(len(bookings), 'task')} on {counted(machines, 'machine')}, by {options.solver}"
    yield ""
    # Unix times need ten digits for their whole seconds alone.
    shape = ",.13g" if result.origin >= 1e6 else ",.10g"
    yield f"  makespan     {result.makespan:{shape}}"
    yield f"  lower bound  {result.lower_bound:{shape}}"
    yield f"  gap          {result.gap:.3%}"
    yield f"  flowtime     {result.flowtime:{shape}}"
    if len(bookings) <= LISTED_TASKS:
        yield ""
        ordered = sorted(bookings, key=lambda booking: (booking.machine, booking.start))
        rows = [
            batch_file.COLUMNS,
            *((t, m, format(s, shape), format(e, shape)) for t, m, s, e in ordered),
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield from ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    elif not options.csv:
        yield ""
        yield "Add --csv FILE or --json for each task's machine."
