"""`moorage top` and `oversized`."""

import click

from moorage.cli.remote import Remote, ids_of, remote_command

MOST_ROWS = 10_000


@remote_command
@click.option(
    "--by", type=click.Choice(["cpu", "memory"]), default="cpu", help="What ranks them (cpu)."
)
@click.option("-n", "--limit", type=click.IntRange(1, MOST_ROWS), help="The most of each (10).")
@click.option("--node", shell_complete=ids_of("nodes"), help="Only this node and its members.")
@click.option("--tenant", help="Only this tenant's members.")
def top(remote: Remote, **query: object) -> None:
    """Show the nodes and the members that are measured to use most.

    \b
    Examples:
      moorage top
      moorage top --by memory --node oak
    """
    remote.show(remote.client.read("top", **query), "top")


@remote_command
@click.option(
    "--days", type=click.FloatRange(0, 366), help="For how long each must have been measured (7)."
)
@click.option("-n", "--limit", type=click.IntRange(1, MOST_ROWS), help="The most requests (100).")
@click.option("--tenant", help="Only this tenant's requests.")
def oversized(remote: Remote, **query: object) -> None:
    """List the requests that are booked far above their use, each with a resize that fits.

    It changes nothing.

    \b
    Examples:
      moorage oversized
      moorage oversized --tenant shop --json
    """
    remote.show(remote.client.read("oversized", **query), "oversized")


COMMANDS = top, oversized
