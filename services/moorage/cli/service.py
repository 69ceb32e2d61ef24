"""`moorage service NAME`."""

import os

import click

NAMES = ("request", "placement", "validation", "migration", "batch")


@click.command()
@click.argument("name", type=click.Choice([*NAMES, "all"]), metavar="NAME")
@click.option(
    "--check",
    is_flag=True,
    help="Start nothing. Exit 0 if that service is healthy on this machine, else 1.",
)
def service(name: str, check: bool) -> None:
    """Run a live service on Kafka and Redis.

    NAME is request, placement, validation, migration or batch, or all to run them in one process.
    It creates the topics, waits for the servers, and stops on SIGTERM or Ctrl-C.

    \b
    MOORAGE_KAFKA       bootstrap servers (localhost:9092)
    MOORAGE_REDIS       a URL (redis://localhost:6379/0)
    MOORAGE_PARTITIONS  partitions of each topic, at the first start (8)
    """
    from moorage.adapters.health import Pulse
    from moorage.adapters.settings import BadSetting, read_settings

    try:
        settings = read_settings(os.environ)
    except BadSetting as error:
        raise click.UsageError(str(error)) from None
    names = NAMES if name == "all" else (name,)
    if check:
        if unwell := [each for each in names if not Pulse(each, settings).is_fresh()]:
            raise click.ClickException(f"Not running, or not ready: {', '.join(unwell)}.")
        click.echo("healthy")
        return

    from moorage.cli.wiring import serve

    if name in ("migration", "batch"):
        os.nice(15)  # on shared cores, a search must not slow a placement
    serve(settings, names)
