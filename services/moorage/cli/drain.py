"""`moorage drain`."""

import sys

import click

from moorage.cli.exits import NOT_YET
from moorage.cli.nodes import node_id
from moorage.cli.remote import Remote, patience, remote_command, timeout_option
from moorage.formats.words import inert
from moorage.model.plain_json import Json

PLAN_SECONDS = 30.0
"""How long a drain that is not to wait gives the search, so as to say what is stuck."""


@remote_command
@node_id
@click.option("--wait", is_flag=True, help="Return when the node is empty, or the rest is stuck.")
@timeout_option
def drain(remote: Remote, name: str, wait: bool, timeout: float | None) -> None:
    """Close a node to new work, and move its work away.

    If something cannot leave, this says why and exits with status 3. The drain stays in force.

    \b
    Examples:
      moorage drain oak
      moorage drain oak --timeout 600 && ssh oak reboot
    """
    remote.send(type="drain", node=name)
    waits, said = wait or timeout is not None, set[str]()

    def has_ended(node: Json) -> bool:
        if (progress := node["drain"]) is None:
            return True
        if not waits:
            return bool(progress["planned"])
        if timeout is None and progress["blocked"]:
            return True
        for cause in progress["stuck"]:
            if cause not in said:
                said.add(cause)
                click.echo(inert(f"Stuck for now: {cause}"), err=True)
        return False

    node = remote.poll("node", name, has_ended, patience(wait, timeout, PLAN_SECONDS))
    remote.show(node, "drain")
    if progress := node["drain"]:
        sys.exit(NOT_YET if waits or progress["stuck"] or not progress["planned"] else 0)
    sys.exit(NOT_YET if node["work"] or node["state"] == "open" else 0)
