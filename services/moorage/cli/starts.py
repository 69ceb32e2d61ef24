"""What `place`, `start` and `scale` share: waiting for nodes, and then for the drivers."""

import time
from collections.abc import Callable

from moorage.cli.exits import NOT_YET, give_up
from moorage.cli.remote import Remote
from moorage.model.plain_json import Json


def send_and_await(
    remote: Remote, command: Json, has_ended: Callable[[Json], bool], seconds: float
) -> Json:
    """The request, once it waits no more. A start that fails or hangs ends the program."""
    name, deadline = command["id"], time.monotonic() + seconds
    before = remote.find(name) if seconds and remote.client.reads_state else None
    answer = remote.send_before_poll(seconds, **command)
    request = remote.poll("request", name, has_ended, seconds)
    if not seconds:
        return request
    from moorage.client.resizing import UNCONFIRMED_SECONDS
    from moorage.client.starting import Starting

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
        remote.follow(starting, left if confirms else min(left, UNCONFIRMED_SECONDS))
        if starting.refusal:
            give_up(f"It failed to start, and will be tried again. {starting.refusal}", NOT_YET)
        if confirms and not starting.is_settled:
            give_up(f"{name} has its nodes, but its driver has yet to start it.", NOT_YET)
    return remote.find(name) or request  # it may have ended meanwhile
