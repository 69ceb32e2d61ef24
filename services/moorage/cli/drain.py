"""`moorage drain`."""

import sys
import time

import click

from moorage.cli.exits import NOT_YET
from moorage.cli.pool import whole_result
from moorage.cli.remote import Remote, ids_of, patience, remote_command, timeout_option
from moorage.formats.words import inert
from moorage.model.plain_json import Json

PLAN_SECONDS = 30.0
"""How long a drain that is not to wait gives the search, so as to say what is stuck."""


@remote_command
@click.argument("names", metavar="NODE...", nargs=-1, required=True, shell_complete=ids_of("nodes"))
@click.option(
    "--evict", is_flag=True, help="Work with nowhere to go may evict, as a new one would."
)
@click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
@click.option("--wait", is_flag=True, help="Return when the node is empty, or the rest is stuck.")
@timeout_option
def drain(
    remote: Remote,
    names: tuple[str, ...],
    evict: bool,
    dry_run: bool,
    wait: bool,
    timeout: float | None,
) -> None:
    """Close nodes to new work, and move their work away. Several are planned as one.

    If something cannot leave, this says why and exits with status 3. The drain stays in force.

    \b
    Examples:
      moorage drain oak ash --dry-run
      moorage drain oak --timeout 600 && ssh oak reboot
    """
    named = list(dict.fromkeys(names))
    command = {
        "type": "drain",
        "node": named if len(named) > 1 else named[0],
        "evict": evict or None,
    }
    if dry_run:
        plan = whole_result(remote, remote.send(**command, dry_run=True), "moves", type="planned")
        remote.show(plan, "plan")
        sys.exit(NOT_YET if plan["blocked"] else 0)
    remote.send(**command)
    waits, said = wait or timeout is not None, set[str]()

    def say_once(sentence: str) -> None:
        if sentence not in said:
            said.add(sentence)
            click.echo(inert(sentence), err=True)

    def has_ended(node: Json) -> bool:
        from moorage.cli.event_lines import plan_quality

        if (progress := node["drain"]) is None:
            return True
        if not waits:
            return bool(progress["planned"])
        if timeout is None and progress["blocked"]:
            return True
        if progress["plan"]:
            say_once(f"Plan: {plan_quality(progress['plan'])}")
        for cause in progress["stuck"]:
            say_once(f"Stuck for now: {cause}")
        return False

    deadline = time.monotonic() + patience(wait, timeout, PLAN_SECONDS)
    nodes = [remote.poll("node", name, has_ended, deadline - time.monotonic()) for name in named]
    remote.show(nodes if len(names) > 1 else nodes[0], "drains" if len(names) > 1 else "drain")
    sys.exit(max(_status(node, waits) for node in nodes))


def _status(node: Json, waits: bool) -> int:
    if progress := node["drain"]:
        return NOT_YET if waits or progress["stuck"] or not progress["planned"] else 0
    return NOT_YET if node["work"] or node["state"] == "open" else 0
