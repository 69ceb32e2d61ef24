"""`moorage nodes`, the `node` commands, `cordon` and `uncordon`."""

import shlex
import time
from contextlib import suppress
from typing import Any

import click

from moorage.cli.exits import REFUSED, give_up
from moorage.cli.remote import (
    POLL_SECONDS,
    Remote,
    amounts_in,
    checked_id,
    ids_of,
    pairs,
    remote_command,
)
from moorage.formats.words import inert
from moorage.model.plain_json import Json

node_id = click.argument("name", metavar="NODE", shell_complete=ids_of("nodes"))


@remote_command
@click.argument("name", metavar="[NODE]", required=False, shell_complete=ids_of("nodes"))
@click.option("--drift", is_flag=True, help="List only those that differ from the records.")
def nodes(remote: Remote, name: str | None, drift: bool) -> None:
    """List the nodes, or show one with its work and devices.

    \b
    Examples:
      moorage nodes
      moorage nodes oak --json
    """
    if name is None:
        remote.show(list(remote.client.items("nodes", drift=drift or None)), "nodes")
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
    from moorage.client import Forbidden, NotFound

    fields: Json = {
        "capacity": amounts_in(capacity),
        "labels": pairs(label, "zone=east"),
        "taints": list(taint),
    }
    before = None
    if remote.client.reads_state:
        with suppress(NotFound, Forbidden):
            before = remote.client.read("node", id=name)
    remote.tell(f"Node {name} is in the pool.", type="node", id=name, **fields)
    if before:
        _say_what_went(name, before, remote.client.read("node", id=name))


def _say_what_went(name: str, before: Json, after: Json) -> None:
    """The command replaces each field that it gives, as a whole."""
    gone = {
        field: [key for key in before[field] if key not in after[field]]
        for field in ("labels", "taints", "capacity")
    }
    said = []
    if keys := gone["labels"]:
        words = shlex.join([name, *(f"{key}={before['labels'][key]}" for key in keys)])
        said.append(f"Its other labels were removed. To put them back: moorage node label {words}")
    if keys := gone["taints"]:
        words = shlex.join([name, *keys])
        said.append(f"Its other taints were removed. To put them back: moorage node taint {words}")
    if keys := gone["capacity"]:
        said.append(f"{name} no longer has any {' or '.join(keys)}.")
    for line in said:
        click.echo(inert(line), err=True)


_remove = click.option("--remove", multiple=True, metavar="NAME", help="Take this one away.")


@remote_command
@node_id
@click.argument("labels", nargs=-1, metavar="[KEY=VALUE]...")
@_remove
def label(remote: Remote, name: str, labels: tuple[str, ...], remove: tuple[str, ...]) -> None:
    """Set or remove some of a node's labels, and keep the others.

    \b
    Example:
      moorage node label oak rack=r2 --remove spare
    """
    added = pairs(labels, "zone=east")
    had = _to_edit(remote, name, "labels", labels, remove)
    kept = {key: value for key, value in had.items() if key not in remove}
    _replace(remote, name, "labels", kept | added)


@remote_command
@node_id
@click.argument("taints", nargs=-1, metavar="[TAINT]...")
@_remove
def taint(remote: Remote, name: str, taints: tuple[str, ...], remove: tuple[str, ...]) -> None:
    """Add or remove some of a node's taints, and keep the others.

    \b
    Example:
      moorage node taint oak gpu --remove slow
    """
    had = _to_edit(remote, name, "taints", taints, remove)
    _replace(remote, name, "taints", sorted({*had} - {*remove} | {*taints}))


def _to_edit(
    remote: Remote, name: str, field: str, added: tuple[str, ...], removed: tuple[str, ...]
) -> Any:
    if not (added or removed):
        raise click.UsageError(f"Give {field} to set, or --remove NAME.")
    node = remote.client.read("node", id=name)
    if node["state"] == "down":  # a `node` command would declare it up again
        give_up(f"{name} is down. If it runs again: moorage node up {shlex.quote(name)}", REFUSED)
    if missing := [each for each in removed if each not in node[field]]:
        give_up(f"{missing[0]!r} is not among the {field} of {name}.", REFUSED)
    return node[field]


def _replace(remote: Remote, name: str, field: str, value: object) -> None:
    answer = remote.send_whole({"type": "node", "id": name, field: value})  # even if it is empty
    remote.show(answer if remote.as_json else f"Changed the {field} of {name}.", "sentence")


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
@click.argument("names", metavar="NODE...", nargs=-1, required=True, shell_complete=ids_of("nodes"))
@click.option("--force", is_flag=True, help="Do not listen for the nodes' agents first.")
def down(remote: Remote, names: tuple[str, ...], force: bool) -> None:
    """Say that nodes have failed and are powered off. Their work starts elsewhere.

    A node that still runs would then run its work a second time, so this first listens for a
    heartbeat, and refuses if one comes. Name together the nodes that failed together.

    \b
    Example:
      moorage node down oak
    """
    nodes = [remote.client.read("node", id=name) for name in dict.fromkeys(names)]
    if not force:
        _require_silent(remote, nodes)
    answer = remote.send(type="node_down", node=list(names) if len(names) > 1 else names[0])
    lost = dict.fromkeys(member["id"] for node in nodes for member in node["work"])
    requests = [] if remote.as_json else [each for name in lost if (each := remote.find(name))]
    remote.show(answer if remote.as_json else {"nodes": names, "requests": requests}, "down")


@remote_command
@node_id
@click.option("--cordoned", is_flag=True, help="Leave it closed to new work.")
def up(remote: Remote, name: str, cordoned: bool) -> None:
    """Bring back a node that was down, as it was, and open it.

    \b
    Example:
      moorage node up oak
    """
    if (state := remote.client.read("node", id=name)["state"]) != "down":
        return remote.show(f"{name} is not down: it is {state}.", "sentence")
    answer = remote.send(type="node", id=name)
    return _say_state(remote, name, answer if cordoned else remote.send(type="uncordon", node=name))


def _say_state(remote: Remote, name: str, answer: Json) -> None:
    """A node that is not cordoned may still be closed."""
    state = remote.client.read("node", id=name)["state"] if remote.client.reads_state else None
    if state == "down":
        give_up(f"{name} is down. If it runs again: moorage node up {shlex.quote(name)}", REFUSED)
    remote.show(answer if remote.as_json else f"{name} is {state or 'uncordoned'}.", "sentence")


def _require_silent(remote: Remote, nodes: list[Json]) -> None:
    heard = {
        node["id"]: node["heard"]
        for node in nodes
        if node["agent"] and node["state"] not in ("down", "unreachable")
    }
    if not heard:
        return
    # An agent beats at least three times in the pool's timeout.
    seconds = remote.client.read("status")["settings"]["agent_timeout"] / 3 + 1
    click.echo(f"Listening up to {seconds:.0f} s for a heartbeat.", err=True)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        for name, before in heard.items():
            if remote.client.read("node", id=name)["heard"] != before:
                give_up(
                    f"The agent of {name} still sends heartbeats, so its work would run twice. "
                    f"Power {name} off first, or empty it with: moorage drain {name}",
                    REFUSED,
                )


@remote_command
@node_id
@click.option(
    "--away-for",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="Do not fence it if it falls silent within this time.",
)
def cordon(remote: Remote, name: str, away_for: float | None) -> None:
    """Close a node to new work. What runs there stays.

    \b
    Example:
      moorage cordon oak
    """
    remote.tell(f"{name} is closed to new work.", type="cordon", node=name, away_for=away_for)


@remote_command
@node_id
def uncordon(remote: Remote, name: str) -> None:
    """Open a node to new work again.

    \b
    Example:
      moorage uncordon oak
    """
    _say_state(remote, name, remote.send(type="uncordon", node=name))


node = click.Group(
    "node",
    [add, label, taint, remove, down, up],
    help="Add, change or remove a node, or say that it is down or back.",
)
COMMANDS = nodes, node, cordon, uncordon
