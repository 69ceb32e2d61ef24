"""`moorage nodes`, `node add`, `node remove`, `drain`, `cordon` and `uncordon`."""

import sys

import click

from moorage.cli.exits import NOT_YET
from moorage.cli.remote import (
    Remote,
    amounts_in,
    checked_id,
    ids_of,
    pairs,
    patience,
    remote_command,
    timeout_option,
)

node_id = click.argument("name", metavar="NODE", shell_complete=ids_of("nodes"))


@remote_command
@click.argument("name", metavar="[NODE]", required=False, shell_complete=ids_of("nodes"))
def nodes(remote: Remote, name: str | None) -> None:
    """List the nodes, or show one with its work and devices.

    \b
    Examples:
      moorage nodes
      moorage nodes oak --json
    """
    if name is None:
        remote.show(list(remote.client.items("nodes")), "nodes")
    else:
        remote.show(remote.client.read("node", id=name), "node")


@remote_command
@click.argument("name", metavar="NODE", callback=checked_id)
@click.argument("capacity", nargs=-1, required=True, metavar="RESOURCE=AMOUNT...")
@click.option("-l", "--label", multiple=True, metavar="KEY=VALUE", help="A fact for rules to use.")
@click.option("--taint", multiple=True, help="Bars work that does not tolerate it.")
def add(
    remote: Remote,
    name: str,
    capacity: tuple[str, ...],
    label: tuple[str, ...],
    taint: tuple[str, ...],
) -> None:
    """Add a node, or replace its capacity, and its labels or taints if given.

    \b
    Example:
      moorage node add oak cpu=16 memory=64Gi --label zone=east
    """
    remote.tell(
        f"Node {name} is in the pool.",
        type="node",
        id=name,
        capacity=amounts_in(capacity),
        labels=pairs(label, "zone=east"),
        taints=list(taint),
    )


@remote_command
@node_id
def remove(remote: Remote, name: str) -> None:
    """Take an empty node out of the pool.

    \b
    Example:
      moorage drain oak --wait && moorage node remove oak
    """
    remote.tell(f"Removed {name}.", type="remove_node", node=name)


@remote_command
@node_id
@click.option("--wait", is_flag=True, help="Return only when the node is empty.")
@timeout_option
def drain(remote: Remote, name: str, wait: bool, timeout: float | None) -> None:
    """Close a node to new work, and move its work away.

    \b
    Examples:
      moorage drain oak
      moorage drain oak --timeout 600 && ssh oak reboot
    """
    answer = remote.send(type="drain", node=name)
    blocked = answer["type"] == "drain_blocked"
    if blocked and not remote.as_json:
        remote.show(answer, "event")
    seconds = patience(wait, timeout)
    state = remote.poll(
        "node", name, lambda node: not node["work"] or node["state"] == "open", seconds
    )
    remote.show(state, "drain")
    expected_empty = blocked or wait or timeout is not None
    sys.exit(NOT_YET if state["work"] and expected_empty else 0)


@remote_command
@node_id
def cordon(remote: Remote, name: str) -> None:
    """Close a node to new work. What runs there stays.

    \b
    Example:
      moorage cordon oak
    """
    remote.tell(f"{name} is closed to new work.", type="cordon", node=name)


@remote_command
@node_id
def uncordon(remote: Remote, name: str) -> None:
    """Open a node to new work again.

    \b
    Example:
      moorage uncordon oak
    """
    remote.tell(f"{name} is open.", type="uncordon", node=name)


node = click.Group("node", [add, remove], help="Add or remove a node.")
COMMANDS = nodes, node, drain, cordon, uncordon
