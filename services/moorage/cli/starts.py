"""What `place`, `start` and `scale` share: waiting for nodes, and then for the drivers."""

import time
from collections.abc import Callable

from moorage.cli.exits import NOT_YET, give_up
from moorage.cli.remote import Remote
from moorage.model.plain_json import Json

BACK_OFF_LOOK_SECONDS = 1.0
SEARCH_SECONDS = 3.0
"""How long a command that does not wait gives the search for evictions or moves that it set off."""


def _is_decided(request: Json) -> bool:
    return request.get("making_room") != "searching"


def send_and_await(
    remote: Remote, command: Json, has_ended: Callable[[Json], bool], seconds: float
) -> Json:
    """The request, once it waits no more. A start that fails or hangs ends the program."""
    name, deadline = command["id"], time.monotonic() + seconds
    before = remote.find(name) if seconds and remote.client.reads_state else None
    answer = remote.send_before_poll(seconds, **command)
    if not seconds:
        return remote.poll("request", name, _is_decided, SEARCH_SECONDS)
    from moorage.client.resizing import UNCONFIRMED_SECONDS
    from moorage.client.starting import Starting

    def follow(starting: Starting, seconds: float, to_the_end: bool = False) -> None:
        remote.follow(starting, seconds, to_the_end)
        if starting.refusal:
            give_up(f"It failed to start, and will be tried again. {starting.refusal}", NOT_YET)

    def has_nodes(request: Json) -> bool:
        if request.get("reason") == "back_off":  # a quick driver fails between two looks
            follow(failures, BACK_OFF_LOOK_SECONDS, to_the_end=True)
        return has_ended(request)

    failures = Starting(name, answer["seq"] - 1, {})
    request = remote.poll("request", name, has_nodes, seconds)
    known = {member["generation"] for member in before["members"]} if before else set()
    new = [member for member in request["members"] if member["generation"] not in known]
    nodes = {each: remote.client.read("node", id=each) for each in {m["node"] for m in new}}
    # An agent that reports facts confirms each start. Any other only tells of a failure.
    for confirms in (True, False):
        awaited = {
            member["index"]: member["generation"]
            for member in new
            if (node := nodes[member["node"]])["agent"] is not None
            and (node["facts"] is not None) == confirms
        }
        starting, left = Starting(name, answer["seq"] - 1, awaited), deadline - time.monotonic()
        follow(starting, left if confirms else min(left, UNCONFIRMED_SECONDS))
        if confirms and not starting.is_settled:
            give_up(f"{name} has its nodes, but its driver has yet to start it.", NOT_YET)
    return remote.find(name) or request  # it may have ended meanwhile
