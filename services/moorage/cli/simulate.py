"""`moorage simulate`."""

from typing import Any

import click

from moorage.cli.table_flags import table_options

_OUTPUT = click.Path(dir_okay=False, writable=True)


@click.command()
@click.argument("file", type=click.Path(readable=False), required=False)
@click.option("--nodes", multiple=True, help="A CSV file, or as in '50x cpu=96,memory=192Gi'.")
@click.option(
    "--node-column",
    "node_columns",
    multiple=True,
    metavar="FIELD=HEADING",
    help="As --column, for --nodes.",
)
@click.option("--pool", metavar="NAME", help="Which pool of a command file, if it has several.")
@click.option(
    "--column", "columns", multiple=True, metavar="FIELD=HEADING", help="Map a trace's column."
)
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="NAME",
    help="Built in or a plug-in; repeat to compare.  [default: adaptive, spread and pack]",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="A setting of the pool; repeat a name to compare its values.",
)
@click.option(
    "--usage",
    multiple=True,
    metavar="FILE[:UNIT]",
    help="A table of measured use. UNIT is that of bare numbers, such as percent, cores or Mi.",
)
@click.option(
    "--usage-column",
    "usage_columns",
    multiple=True,
    metavar="FIELD=HEADING",
    help="As --column, for --usage.",
)
@click.option(
    "--usage-step",
    default="5min",
    metavar="TIME",
    show_default=True,
    help="Between readings that have no times.",
)
@click.option("--size", metavar="cpu=4,memory=8Gi", help="What each VM books, if there is no FILE.")
@click.option("--overcommit", metavar="cpu=4", help="Set these ratios on every node.")
@click.option("--prime", is_flag=True, help="Tell adaptive the workload's sizes beforehand.")
@click.option("--wait/--no-wait", default=True, help="Whether a trace's blocked requests queue.")
@click.option(
    "--seeds", type=click.IntRange(1, 10_000), default=1, show_default=True, help="Runs of each."
)
@click.option(
    "--move-rate",
    default="1Gi",
    metavar="MEMORY",
    show_default=True,
    help="What a move copies in a second, or instant.",
)
@click.option(
    "--fail",
    "failures",
    multiple=True,
    metavar="NODES[@TIME]",
    help="Take nodes down, by id or LABEL=VALUE, at the start or at that second.",
)
@click.option(
    "--max-blocked", metavar="SHARE", help="Find the fewest nodes that block at most 0.01, or 1%."
)
@click.option(
    "--max-moves", type=click.IntRange(0), help="Find the fewest nodes with at most so many moves."
)
@click.option(
    "--max-unserved", metavar="SHARE", help="Find the fewest nodes that serve all but that share."
)
@click.option("--jobs", type=click.IntRange(1), help="Processes.  [default: one for each core]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@click.option(
    "--csv",
    type=click.Path(dir_okay=False, writable=True, allow_dash=True),
    help="Write the figures as CSV; - prints them in place of the table.",
)
@click.option("--html", type=_OUTPUT, help="Write a report with plots, which opens offline.")
@click.option("--picture", type=_OUTPUT, help="Write the comparison as one SVG picture.")
@table_options
def simulate(**options: Any) -> None:
    """Replay a workload, to compare policies or to size a cluster.

    FILE is a CSV trace, a file of commands, or a distribution of sizes, arrivals and lifetimes.
    The real placement, validation and migration code decides, on a virtual clock. With --usage it
    weighs unserved demand against moves, and FILE may be left out.
    """
    if not options["file"] and not options["usage"]:
        raise click.UsageError("Give a FILE, or --usage.")
    if options["as_json"] and options["csv"] == "-":
        raise click.UsageError("--json and --csv - cannot both have standard output.")
    from moorage.cli.simulating import Options, run_simulation

    run_simulation(Options(**options))
