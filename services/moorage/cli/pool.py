"""`moorage status`, `rebalance`, `check-failover`, `watch` and `remove-pool`."""

import sys
from collections.abc import Iterator
from itertools import islice

import click

from moorage.cli.exits import COULD_NOT_RUN, REFUSED, give_up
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
@click.option(
    "--goal",
    type=click.Choice(["balance", "consolidate", "repair"]),
    default="balance",
    help="Even out load (the default), empty nodes, or mend broken rules, hard and soft.",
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
    plan = whole_result(remote, answer, "moves", type="planned")
    remote.show(plan, "plan")


@remote_command
@click.option("--scope", default="node", help="What fails as one: node (the default), or a label.")
def check_failover(remote: Remote, scope: str) -> None:
    """Say whether all work could restart, whichever node or domain failed.

    It changes nothing, and exits with status 1 if some work could not.

    \b
    Examples:
      moorage check-failover
      moorage check-failover --scope rack --json
    """
    answer = remote.send_whole({"type": "check_failover", "scope": scope}, COULD_NOT_RUN)
    checked = whole_result(remote, answer, "failures", type="failover_checked", scope=scope)
    remote.show(checked, "failover")
    sys.exit(0 if checked["survives"] else REFUSED)


def whole_result(remote: Remote, answer: Json, items: str, **fields: object) -> Json:
    """A search's result follows the answer, in parts, and perhaps behind the rest of another's."""
    if fields["type"] == "planned":
        fields["for"] = answer["ref"]
    parts = _results(remote.events(answer["seq"] - 1), fields)
    whole = next(part for part in parts if part["part"] == 1)
    for part in islice(parts, whole["parts"] - 1):
        whole[items] += part[items]
    del whole["part"], whole["parts"]
    return whole


def _results(events: Iterator[Json], fields: Json) -> Iterator[Json]:
    for event in events:
        if event["type"] == "rejected" and event["reason"] == "internal":
            give_up(f"No answer came: {event['detail']}")
        if all(event.get(name) == value for name, value in fields.items()):
            yield event


@remote_command
@click.option("--after", type=click.IntRange(0), metavar="SEQ", help="Left out, from now on.")
@click.option("--limit", type=click.IntRange(1), help="Stop after this many events.")
def watch(remote: Remote, after: int | None, limit: int | None) -> None:
    """Print the pool's events as they happen, until Ctrl-C.

    Only --json shows the answers to heartbeats.

    \b
    Examples:
      moorage watch
      moorage watch --after 0 --json | jq .type
    """
    from moorage.history.entries import CHATTER

    events = remote.events(after)
    if not remote.as_json:
        events = (e for e in events if e["type"] != "accepted" or e.get("command") not in CHATTER)
    for event in islice(events, limit):
        remote.show(event, "event")


@remote_command
@click.argument("failures", type=click.IntRange(0))
@click.option("--scope", default="node", help="What fails as one: node (the default), or a label.")
def headroom(remote: Remote, failures: int, scope: str) -> None:
    """Keep room to restart all work after the loss of so many nodes, racks or zones.

    \b
    Examples:
      moorage headroom 1
      moorage headroom 1 --scope rack
      moorage headroom 0
    """
    remote.send(type="configure", headroom={"scope": scope, "failures": failures})
    remote.show(remote.client.read("status"), "status")


@remote_command
def remove_pool(remote: Remote) -> None:
    """Forget a pool that has no node and no request, with its settings and tenants.

    \b
    Example:
      moorage remove-pool --pool stagnig
    """
    remote.tell("Removed the pool.", type="remove_pool")


COMMANDS = status, rebalance, check_failover, headroom, watch, remove_pool
