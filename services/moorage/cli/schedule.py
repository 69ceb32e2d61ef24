"""`moorage schedule FILE` and `moorage generate`."""

import math
from collections.abc import Callable
from typing import Any, TextIO

import click

from moorage.cli.table_flags import table_options

MAX_GENERATED_TIMES = 2**24
_Command = Callable[..., None]
_OUTPUT = click.Path(dir_okay=False, writable=True)
_VARIATION = click.Choice(["high", "low"], case_sensitive=False)
# Written out, since the modules that define them take a second to import.
SOLVER_NAMES = ("tempering", "struggle", "steady-state", "mct", "min-min", "ljfr-sjfr")


def _finite(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("it must be a finite number.")
    return value


def _amount(name: str, help: str, **more: Any) -> Callable[[_Command], _Command]:
    return click.option(name, type=click.FloatRange(0), callback=_finite, help=help, **more)


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, dir_okay=False))
@click.option("--machines", type=click.IntRange(1), help="For a column of times with no header.")
@click.option("--speeds", metavar="LIST", help="FILE has workloads. 4,2,1 or oak=4,ash=2,elm=1.")
@click.option("--ready", metavar="LIST", help="When machines come free: 0,30,0 or ash=30.")
@_amount("--seconds", "Time to search.  [default: 10, unless --steps is given]")
@click.option("--steps", type=click.IntRange(1), help="A budget with which a seed repeats exactly.")
@click.option(
    "--solver",
    type=click.Choice(SOLVER_NAMES, case_sensitive=False),
    default=SOLVER_NAMES[0],
    show_default=True,
)
@click.option(
    "--similarity", metavar="NAME", help="For struggle: hamming, euclidean, cosine, a, b or c."
)
@click.option("--with-min-min", is_flag=True, help="Put Min-Min among a genetic solver's seeds.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="For the random choices."
)
@_amount("--flowtime-weight", "How much flowtime counts against makespan, up to 1.", default=0.0)
@table_options
@click.option("--redo", type=click.Path(dir_okay=False), help="The CSV of the last schedule.")
@_amount("--at", "With --redo, the time now. Tasks that have started stay in place.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@click.option("--csv", type=_OUTPUT, help="Write each task's machine, start and end.")
@click.option("--gantt", type=_OUTPUT, help="Write a Gantt chart, as SVG.")
def schedule(**options: Any) -> None:
    """Schedule a batch of independent tasks on unlike machines.

    FILE has each task's expected time on each machine, in the Braun format or as CSV; - is standard
    input. x marks a machine that a task cannot use. Ctrl-C gives the best schedule so far.
    """
    if (options["redo"] is None) != (options["at"] is None):
        raise click.UsageError("--redo and --at go together.")
    if options["similarity"] and options["solver"] != "struggle":
        raise click.UsageError("--similarity needs --solver struggle.")
    if options["with_min_min"] and options["solver"] not in ("struggle", "steady-state"):
        raise click.UsageError("--with-min-min needs --solver struggle or steady-state.")
    from moorage.cli.scheduling import Options, run_schedule

    run_schedule(Options(**options))


@click.command()
@click.argument("file", type=click.File("w", lazy=True), default="-")
@click.option("--tasks", type=click.IntRange(1), default=512, show_default=True)
@click.option("--machines", type=click.IntRange(1), default=16, show_default=True)
@click.option(
    "--consistency",
    type=click.Choice(["consistent", "semi-consistent", "inconsistent"], case_sensitive=False),
    default="inconsistent",
    show_default=True,
)
@click.option("--task-variation", type=_VARIATION, default="high", show_default=True)
@click.option("--machine-variation", type=_VARIATION, default="high", show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def generate(file: TextIO, **options: Any) -> None:
    """Write a random batch, in the Braun format, to FILE or standard output."""
    if options["tasks"] * options["machines"] > MAX_GENERATED_TIMES:
        raise click.UsageError(f"Tasks times machines is at most {MAX_GENERATED_TIMES:,}.")
    from moorage.batch.generate import generate
    from moorage.formats.batch_file import write_braun

    write_braun(file, generate(**options))
