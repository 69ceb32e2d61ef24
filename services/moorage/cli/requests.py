"""`moorage place`, `release`, `requests` and `why`."""

import sys
from contextlib import suppress
from typing import Any

import click

from moorage.cli.exits import NOT_YET, REFUSED, give_up
from moorage.cli.guest_flags import guest_flags, meta_in
from moorage.cli.remote import (
    Remote,
    amounts_in,
    checked_id,
    given,
    ids_of,
    patience,
    plain,
    remote_command,
    seconds_in,
    timeout_option,
)
from moorage.cli.rule_flags import repeated, require_effect, rule_flags, rules_in, tags_for
from moorage.cli.starts import send_and_await

request_id = click.argument("name", metavar="ID", shell_complete=ids_of("requests"))
on_exit_option = click.option(
    "--on-exit",
    type=click.Choice(["release", "stop", "restart"]),
    help="What follows when a member ends by itself. Without one, a VM is kept.",
)
max_moving_option = click.option(
    "--max-moving", type=int, help="The most of its members that move at once."
)
RECENT_EVENTS = 3
DECISION_SECONDS = 2.0
"""In which the events that came with an answer are read from Kafka."""
_TROUBLES = ("start_failed", "action_failed", "move_aborted", "move_stalled", "exited", "lost")


@remote_command
@click.argument("name", metavar="ID", callback=checked_id)
@click.argument("resources", nargs=-1, required=True, metavar="RESOURCE=AMOUNT...")
@click.option("-n", "--count", type=int, help="How many members. Left out, 1.")
@click.option("--min-count", type=int, help="How many must start together. Left out, all.")
@rule_flags
@repeated("--tolerate", "TAINT", "A taint that does not bar it.")
@guest_flags
@click.option("--tenant", help="Its owner.")
@click.option("--priority", type=int, help="The higher starts first. Left out, 0.")
@click.option("--evictable", is_flag=True, help="Work of higher priority may stop it.")
@click.option("--together", is_flag=True, help="Stop the rest if fewer than --min-count are left.")
@click.option(
    "--runs-for",
    metavar="TIME",
    callback=seconds_in,
    help="Release each member after this: 90, 2h.",
)
@on_exit_option
@max_moving_option
@click.option("--dry-run", is_flag=True, help="Say where it would go, and place nothing.")
@click.option("--wait", is_flag=True, help="Return only when every member has started.")
@timeout_option
def place(remote: Remote, name: str, resources: tuple[str, ...], **flags: Any) -> None:
    """Find nodes for work. What cannot start now waits.

    \b
    Examples:
      moorage place web cpu=2 memory=4Gi --count 3
      moorage place db cpu=4 memory=16Gi -n 2 --tag db --apart db@zone
      moorage place cache cpu=500m --near db --on zone=east --dry-run
      moorage place mail cpu=2 memory=4Gi --disk vms/mail.qcow2 --network default
    """
    tags = tags_for(name, flags["tag"], flags)
    command = given(
        type="place",
        id=name,
        resources=amounts_in(resources),
        tags=tags,
        rules=rules_in(flags),
        meta=meta_in(flags),
        tolerates=list(flags["tolerate"]),
        on_exit=flags["on_exit"],
        max_moving=flags["max_moving"],
        runs_for=flags["runs_for"],
        together=flags["together"] or None,
        evictable=flags["evictable"] or None,
        **{field: flags[field] for field in ("count", "min_count", "tenant", "priority")},
    )
    require_effect(remote, name, flags["tenant"], tags, flags)
    if flags["dry_run"]:
        from moorage.formats.reading import checked_body

        try:
            checked_body(command)
        except ValueError as error:
            give_up(f"Rejected (invalid): {error}", REFUSED)
        state = remote.client.try_place(command)
        remote.show(state, "trial")
        if state["rejected"] and not state["waiting"]:
            sys.exit(REFUSED)
    elif not remote.client.reads_state:
        sys.exit(_place_by_events(remote, command, patience(flags["wait"], flags["timeout"])))
    else:
        seconds = patience(flags["wait"], flags["timeout"])
        state = send_and_await(remote, command, lambda request: not request["waiting"], seconds)
        remote.show(state, "request")
    sys.exit(NOT_YET if state["waiting"] or state.get("stopped") else 0)


def _place_by_events(remote: Remote, command: dict[str, Any], seconds: float) -> int:
    """Over Kafka, which has no state to read. Returns the exit status."""
    from moorage.client import NotPlaced, StillWaiting

    fields = {name: value for name, value in command.items() if name != "type"}
    try:
        placed = remote.client.place(timeout=max(seconds, DECISION_SECONDS), **fields)
        events, status = [*map(plain, placed)], 0
    except StillWaiting as waiting:
        events, status = [plain(each) for each in (*waiting.placed, waiting.event) if each], NOT_YET
        if not events:
            give_up(str(waiting), NOT_YET)
    except NotPlaced as refusal:
        if remote.as_json and refusal.event:
            remote.show(plain(refusal.event), "event")
        give_up(str(refusal), REFUSED)
    for event in events:
        remote.show(event, "event")
    return status


@remote_command
@request_id
@click.option("--index", type=int, help="Only this member, from 0.")
def release(remote: Remote, name: str, index: int | None) -> None:
    """End a request, and free its room.

    \b
    Examples:
      moorage release web
      moorage release web --index 2
    """
    subject = name if index is None else f"{name}[{index}]"
    remote.tell(f"Released {subject}.", type="release", id=name, index=index)


@remote_command
@request_id
def forget(remote: Remote, name: str) -> None:
    """Drop a request from the pool, and leave its work running.

    \b
    Example:
      moorage forget router
    """
    remote.tell(f"Forgot {name}. Nothing was stopped.", type="forget", id=name)


@remote_command
@click.argument("name", metavar="[ID]", required=False, shell_complete=ids_of("requests"))
@click.option(
    "--state", type=click.Choice(["waiting", "running", "stopped"]), help="List only these."
)
@click.option("--tag", help="List only those with this tag.")
@click.option("--tenant", help="List only this tenant's.")
def requests(remote: Remote, name: str | None, **only: str | None) -> None:
    """List the requests, or show where one runs.

    \b
    Examples:
      moorage requests --state waiting
      moorage requests web
    """
    if name is None:
        remote.show(list(remote.client.items("requests", **given(**only))), "requests")
    else:
        remote.show(remote.client.read("request", id=name), "request")


@remote_command
@request_id
def why(remote: Remote, name: str) -> None:
    """Say why a request waits or is stopped, and what would let it start.

    \b
    Example:
      moorage why render
    """
    from moorage.client import MoorageError

    remote.show(answer := remote.client.read("why", id=name), "why")
    if not remote.as_json:
        with suppress(MoorageError):  # the answer stands without history
            page = remote.client.read("history", id=name, order="newest", limit=10 * RECENT_EVENTS)
            # A command that was refused changed nothing, and so explains nothing.
            changes = [e for e in page["items"] if e["type"] != "rejected" or "command" not in e]
            latest = changes[:RECENT_EVENTS][::-1]
            if answer["stopped"] or any(each["type"] in _TROUBLES for each in latest):
                remote.show(latest, "lately")


COMMANDS = place, release, forget, requests, why
