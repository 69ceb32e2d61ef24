"""`moorage status`, `tenants`, `rebalance`, `watch` and `remove-pool`."""

from collections.abc import Iterator
from itertools import islice

import click

from moorage.cli.exits import give_up
from moorage.cli.remote import Remote, remote_command
from moorage.model.plain_json import Json


@remote_command
def status(remote: Remote) -> None:
    """Show how full the pool is, and how much waits or moves.

    \b
    Examples:
      moorage status
      moorage status --pool gpu --json
    """
    remote.show(remote.client.read("status"), "status")


@remote_command
def tenants(remote: Remote) -> None:
    """List the tenants with their shares and quotas.

    \b
    Example:
      moorage tenants
    """
    remote.show(list(remote.client.items("tenants")), "tenants")


@remote_command
@click.option(
    "--goal",
    type=click.Choice(["balance", "consolidate", "repair"]),
    default="balance",
    help="Even out load (the default), empty nodes, or mend broken rules.",
)
@click.option("--max-moves", type=int, help="The most moves. Left out, any number.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and move nothing.")
def rebalance(remote: Remote, goal: str, max_moves: int | None, dry_run: bool) -> None:
    """Plan moves that improve the pool, and start them.

    \b
    Examples:
      moorage rebalance --dry-run
      moorage rebalance --goal consolidate --max-moves 10
    """
    answer = remote.send(type="rebalance", goal=goal, max_moves=max_moves, dry_run=dry_run)
    # The plan follows the answer, in parts, and perhaps behind the rest of someone else's.
    plans = _plans(remote.events(answer["seq"] - 1), goal, dry_run)
    plan = next(part for part in plans if part["part"] == 1)
    for part in islice(plans, plan["parts"] - 1):
        plan["moves"] += part["moves"]
    del plan["part"], plan["parts"]
    remote.show(plan, "plan")


def _plans(events: Iterator[Json], goal: str, dry_run: bool) -> Iterator[Json]:
    for event in events:
        if event["type"] == "rejected" and event["reason"] == "internal":
            give_up(f"No plan came: {event['detail']}")
        if event["type"] == "planned" and (event["goal"], event["dry_run"]) == (goal, dry_run):
            yield event


@remote_command
@click.option("--after", type=click.IntRange(0), metavar="SEQ", help="Left out, from now on.")
@click.option("--limit", type=click.IntRange(1), help="Stop after this many events.")
def watch(remote: Remote, after: int | None, limit: int | None) -> None:
    """Print the pool's events as they happen, until Ctrl-C.

    \b
    Examples:
      moorage watch
      moorage watch --after 0 --json | jq .type
    """
    for event in islice(remote.events(after), limit):
        remote.show(event, "event")


@remote_command
def remove_pool(remote: Remote) -> None:
    """Forget a pool that has no node and no request, with its settings and tenants.

    \b
    Example:
      moorage remove-pool --pool stagnig
    """
    remote.tell("Removed the pool.", type="remove_pool")


COMMANDS = status, tenants, rebalance, watch, remove_pool
