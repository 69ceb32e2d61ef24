"""`moorage update`, `resize` and `move`."""

import sys
from typing import Any

import click

from moorage.cli.exits import NOT_YET, REFUSED, give_up
from moorage.cli.guest_flags import guest_flags, meta_in
from moorage.cli.remote import (
    Remote,
    amounts_in,
    ids_of,
    patience,
    remote_command,
    timeout_option,
)
from moorage.cli.requests import max_moving_option, on_exit_option, request_id
from moorage.cli.rule_flags import require_effect, require_tags_kept, rule_flags, rules_in, tags_for
from moorage.model.plain_json import Json

_MOVE_ENDS = {"moved": 0, "move_aborted": REFUSED, "move_stalled": NOT_YET}


@remote_command
@request_id
@rule_flags
@click.option("--no-tags", is_flag=True, help="Take all its tags away.")
@click.option("--no-rules", is_flag=True, help="Take all its rules away.")
@click.option("--min-count", type=int, help="How many must start together.")
@click.option("--priority", type=int, help="The higher starts first.")
@click.option("--evictable/--not-evictable", default=None, help="Whether it may be evicted.")
@click.option("--movable/--not-movable", default=None, help="Whether it may be moved.")
@click.option("--together/--not-together", default=None, help="Whether members stop together.")
@on_exit_option
@max_moving_option
@guest_flags
def update(remote: Remote, name: str, **flags: Any) -> None:
    """Change a request's terms. What runs goes on running.

    Any --tag replaces all its tags, and any rule all its rules. What is not named stays.

    \b
    Examples:
      moorage update db --priority 10 --not-evictable
      moorage update db --tag db --apart db@rack
    """
    request, rules = remote.client.read("request", id=name), rules_in(flags)
    if (flags["no_tags"] and flags["tag"]) or (flags["no_rules"] and rules):
        raise click.UsageError("--no-tags and --no-rules cannot go with new tags or rules.")
    has_tags = flags["tag"] or flags["no_tags"]
    tags = tags_for(name, flags["tag"] if has_tags else request["tags"], flags)
    fields = {
        "tags": tags if has_tags or tags != request["tags"] else None,
        "rules": rules if rules or flags["no_rules"] else None,
        "meta": meta_in(flags, request["meta"]),
        **{field: flags[field] for field in ("on_exit", "together", "max_moving")},
        **{field: flags[field] for field in ("min_count", "priority", "evictable", "movable")},
    }
    if not (changes := {field: value for field, value in fields.items() if value is not None}):
        raise click.UsageError("Name something to change, such as --priority 10.")
    require_effect(remote, name, request["tenant"], tags, flags)
    if "rules" not in changes:
        require_tags_kept(remote, request, tags)
    answer = remote.send_whole({"type": "update", "id": name} | changes)
    remote.show(answer if remote.as_json else f"Updated {name}.", "sentence")


@remote_command
@request_id
@click.argument("resources", nargs=-1, required=True, metavar="RESOURCE=AMOUNT...")
@click.option("--wait", is_flag=True, help="Wait for moves that make room, and for the driver.")
@timeout_option
def resize(
    remote: Remote, name: str, resources: tuple[str, ...], wait: bool, timeout: float | None
) -> None:
    """Change what every member holds. Amounts that are not named stay.

    Where an agent's driver applies the size, this waits up to a minute for its word.

    \b
    Example:
      moorage resize db memory=32Gi --wait
    """
    from moorage.client.resizing import DRIVER_SECONDS, UNCONFIRMED_SECONDS, Resizing

    answer = remote.send(type="resize", id=name, resources=amounts_in(resources))
    members = remote.client.read("request", id=name)["members"]
    resizing = Resizing(answer, [member["index"] for member in members])
    seconds = patience(wait, timeout, 0 if answer["type"] == "pending" else DRIVER_SECONDS)
    remote.follow(resizing, seconds)
    unconfirmed = resizing.unconfirmed_nodes()
    if unconfirmed and remote.client.read("node", id=min(unconfirmed))["agent"] is not None:
        remote.follow(resizing, min(seconds, UNCONFIRMED_SECONDS), to_the_end=True)
    if resizing.refusal:
        give_up(f"{name} was not resized: {resizing.refusal}", REFUSED)
    request = remote.client.read("request", id=name)
    remote.show(request | {"resize": resizing.outcome, "resize_detail": resizing.detail}, "resize")
    sys.exit(0 if resizing.is_settled else NOT_YET)


@remote_command
@request_id
@click.argument("to", metavar="NODE", shell_complete=ids_of("nodes"))
@click.option("--index", type=int, help="The member, from 0. Needed if there are several.")
@click.option("--wait", is_flag=True, help="Return only when the move has ended.")
@timeout_option
def move(
    remote: Remote, name: str, to: str, index: int | None, wait: bool, timeout: float | None
) -> None:
    """Move one member to a node, and nothing else.

    \b
    Examples:
      moorage move db elm --wait
      moorage move web elm --index 2
    """
    if index is None and (count := remote.client.read("request", id=name)["count"]) > 1:
        raise click.UsageError(f"It has {count:,} members; say which with --index.")
    last = started = remote.send(type="move", id=name, index=index, to=to)
    status = 0
    if wait or timeout is not None:
        events = remote.events(started["seq"], patience(wait, timeout))
        last = next((event for event in events if _ends(started, event)), started)
        status = NOT_YET if last is started else _MOVE_ENDS.get(last["type"], REFUSED)
    remote.show(last, "event")
    sys.exit(status)


def _ends(started: Json, event: Json) -> bool:
    """A member that is stopped on its way takes the move with it."""
    is_about = (event.get("id"), event.get("index")) == (started["id"], started["index"])
    return is_about and "to" in event


COMMANDS = update, resize, move
