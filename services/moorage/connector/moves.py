"""Says what to do next about an open move. No I/O happens here.

The pool has the move, and Proxmox has its tasks, so the connector stores nothing. Where the guest
is decides how a move has ended: a task may fail after the guest has arrived, and the task of a
guest that HA manages succeeds before it has left.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from moorage.connector.records import Task
from moorage.estates.proxmox_records import Cluster
from moorage.model.plain_json import Json

QUIET_SECONDS = 60
"""How long a migration that was asked for may show no sign of itself. HA acts every ten."""
CLOCK_SLACK_SECONDS = 60
"""By how much the clocks of the pool and of a node may differ."""


class Begin(NamedTuple):
    pass


class Done(NamedTuple):
    pass


class Failed(NamedTuple):
    words: str
    task: Task | None = None


class Wait(NamedTuple):
    words: str | None = None
    """What a person should know, if the wait is not the usual one."""


Step = Begin | Done | Failed | Wait


@dataclass
class Attempt:
    """What this run of the connector remembers of a move."""

    active_at: float
    """When it was first seen, or last seen to be under way."""
    is_inherited: bool
    """Whether an earlier run may have begun it."""
    earlier: frozenset[str] | None = None
    """Once the migration is known to have been asked for, the guest's tasks from before that."""
    said: str | None = None

    @property
    def may_have_begun(self) -> bool:
        return self.is_inherited or self.earlier is not None

    def own(self, move: Json, tasks: Sequence[Task]) -> list[Task]:
        """The oldest first."""
        if self.earlier is not None:
            found = [each for each in tasks if each.upid not in self.earlier]
        else:
            since = move["since"] - CLOCK_SLACK_SECONDS
            found = [each for each in tasks if self.is_inherited and each.starttime >= since]
        return sorted(found, key=lambda each: (each.starttime, each.type != "hamigrate"))


def next_step(
    move: Json, attempt: Attempt, tasks: Sequence[Task] | None, cluster: Cluster, now: float
) -> Step:
    """`tasks` are the guest's on the source, or None if that does not answer.

    They must have been read before `cluster`, or a migration that ended in between would seem to
    have left its guest behind.
    """
    guest, source = cluster.guests.get(move["id"]), move["from"]
    migrations = [each for each in tasks or () if each.migrates]
    is_quiet = now - attempt.active_at >= QUIET_SECONDS
    if guest is None:
        return Failed("the guest is no longer in the cluster") if is_quiet else Wait()
    is_under_way = any(each.is_running for each in migrations)
    if guest.node != source and not is_under_way:
        return Done() if guest.node == move["to"] else Failed(f"it has gone to {guest.node}")
    if is_under_way or guest.hastate in ("migrate", "relocate"):
        attempt.active_at = now
        return Wait()
    if attempt.may_have_begun and tasks is None:
        return Wait(f"{source} does not answer, so a migration may be under way")
    if attempt.may_have_begun and guest.lock == "migrate":
        attempt.earlier = attempt.earlier or frozenset()  # it was begun, though its task is lost
        return Wait(
            f"it is locked for a migration, but no task runs. See that {move['to']} has no copy "
            f"of it, then run `qm unlock {guest.vmid}` on {source}"
        )
    own = attempt.own(move, migrations)
    if own and own[-1].has_failed:
        return Failed(f"Proxmox's task ended with: {own[-1].status}", own[-1])
    if own or attempt.earlier is not None:
        return Failed("it has not left, and no migration is under way") if is_quiet else Wait()
    if tasks is None:
        return Failed(f"{source} does not answer") if is_quiet else Wait()
    if move["state"] == "stalled":
        return Failed("it was not begun within the pool's move_timeout")
    return Begin()
