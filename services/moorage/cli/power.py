"""`moorage stop`, `start` and `scale`."""

import sys

import click

from moorage.cli.exits import NOT_YET
from moorage.cli.remote import Remote, patience, remote_command, timeout_option
from moorage.cli.requests import request_id
from moorage.cli.starts import send_and_await
from moorage.model.plain_json import Json

_index = click.option("--index", type=int, help="Only this member, from 0.")


@remote_command
@request_id
@_index
@click.option("--wait", is_flag=True, help="Return only when its agent has seen it stop.")
@timeout_option
def stop(remote: Remote, name: str, index: int | None, wait: bool, timeout: float | None) -> None:
    """Power work off, and keep it with its rules and its local storage.

    \b
    Examples:
      moorage stop db --wait
      moorage stop web --index 2
    """

    def is_off(request: Json) -> bool:
        return not any(index in (None, each["index"]) for each in request["stopping"])

    seconds = patience(wait, timeout)
    remote.send_before_poll(seconds, type="stop", id=name, index=index)
    request = remote.poll("request", name, is_off, seconds)
    remote.show(request, "request")
    sys.exit(0 if is_off(request) or not (wait or timeout is not None) else NOT_YET)


@remote_command
@request_id
@_index
@click.option("--wait", is_flag=True, help="Return only when it has started.")
@timeout_option
def start(remote: Remote, name: str, index: int | None, wait: bool, timeout: float | None) -> None:
    """Run stopped work again. What cannot start now waits.

    \b
    Example:
      moorage start db --wait
    """

    def runs(request: Json) -> bool:
        if index is None:
            return not (request["waiting"] or request["stopped"])
        return any(member["index"] == index for member in request["members"])

    seconds = patience(wait, timeout)
    command = {"type": "start", "id": name, "index": index}
    request = send_and_await(remote, command, lambda r: runs(r) or not r["waiting"], seconds)
    remote.show(request, "request")
    sys.exit(0 if runs(request) else NOT_YET)


@remote_command
@request_id
@click.argument("count", type=int)
@click.option("--wait", is_flag=True, help="Return only when the new members have started.")
@timeout_option
def scale(remote: Remote, name: str, count: int, wait: bool, timeout: float | None) -> None:
    """Add members, or release those of the highest indexes.

    \b
    Example:
      moorage scale web 5
    """
    if count == 0:
        raise click.UsageError("A request has at least 1 member. To run none, use `moorage stop`.")
    seconds = patience(wait, timeout)
    command = {"type": "scale", "id": name, "count": count}
    request = send_and_await(remote, command, lambda each: not each["waiting"], seconds)
    remote.show(request, "request")
    sys.exit(NOT_YET if request["waiting"] else 0)


COMMANDS = stop, start, scale
