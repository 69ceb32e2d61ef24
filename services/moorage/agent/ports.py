"""What the agent asks of its plug-ins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

Json = dict[str, Any]
Member = tuple[str, int]
Cause = Literal["shutdown", "crash", "missing"]
DRIVERS, ISOLATIONS = "moorage.drivers", "moorage.isolations"
"""Entry point groups. An entry is called with a `Setup`; it raises `Failure` if it cannot work."""


class Failure(Exception):
    """One action did not succeed. The message goes into the event."""


class Unsettled(Failure):
    """The outcome of a move or a start is unknown. A copy may run, so it is tried again."""


class Setup(NamedTuple):
    pool: str
    node: str
    folder: Path
    """For state that must outlive the agent."""
    options: Mapping[str, str]
    servers: Mapping[str, Sequence[str]] = {}
    """The IP addresses of each host name at which the agent reaches Moorage."""
    url: str | None = None
    """Where the agent reaches Moorage over HTTP, if it does."""
    ca: str | None = None
    has_own_topics: bool = False
    """It reaches Moorage over Kafka topics that are only for it."""


class Key(NamedTuple):
    id: str
    member: int
    generation: int


def key_of(work: Json) -> Key:
    return Key(work["id"], work["index"], work["generation"])


class Guest(NamedTuple):
    """What a `GuestDriver` knows of one guest, whether it runs or not."""

    names: tuple[str, ...]
    """What an inventory may call it. It is adopted as the last, or else as the one before."""
    size: Json
    """The virtual CPUs (`cpu`) and the `memory` that it really holds, in whole MiB."""
    facts: Json
    definition: str | None = None
    """What another host needs to start it."""
    cause: Cause = "missing"
    detail: str | None = None
    """With `cause`, why it is off."""
    needs_claim: bool = False
    is_tied: bool = False
    """No other host can run it."""
    in_transit: bool = False
    """It is arriving or leaving, so nothing can be said of it yet."""
    forgotten: Member | None = None
    """The member that it was until it was disowned."""
    terms: Json | None = None
    """Its `tenant` and the `terms` of its last `placed`, should the pool lose its request."""


class Seen(NamedTuple):
    """Work that a driver has on this host."""

    key: Key
    running: bool = True
    status: int | None = None
    """How it ended, if it has and that is known."""
    unbooked: Json | None = None
    """For work that Moorage did not start: the fields of its `adopt`, such as `resources`."""
    guest: Guest | None = None


class Driver(Protocol):
    """Methods may block, and run on threads. Each is safe to repeat.

    `work` has the fields of a `placed` event: id, index, generation, tenant, resources, and any
    meta, cores and devices. It also has `cpus`, the host's logical CPUs behind its dedicated
    cores, and `confinement`, what `Isolation.confine` returned.
    """

    def labels(self) -> dict[str, str]:
        """Facts about this host, added to its node's labels."""

    def list(self) -> list[Seen]: ...

    def start(self, work: Json) -> None: ...

    def stop(self, work: Json) -> None:
        """Return only once it no longer runs. It may have `id`, `index` and `generation` alone."""

    def resize(self, work: Json) -> None: ...

    def move(self, work: Json, move: Json, labels: Mapping[str, str]) -> None:
        """On the source, given `move_started` and the destination's labels."""

    def receive(self, work: Json, move: Json) -> None:
        """On the destination, after `moved`."""


@runtime_checkable
class GuestDriver(Driver, Protocol):
    """A driver of work that outlasts a stop, such as VMs. It has one copy of a member at most.

    `stop` keeps the guest, and `list` goes on showing it. With `"force": true` it does not wait
    for a shutdown. `start` boots the kept guest, or else makes it from `definition` or `meta`; it
    raises `Failure` only if nothing runs.
    """

    def facts(self) -> Json:
        """The `facts` of the `node` command."""

    def claim(self, key: Key, work: Json) -> None:
        """List that guest as this work from now on, and keep the host from starting it."""

    def disown(self, work: Json) -> None:
        """Hand it back to the host, as it is."""

    def remove(self, work: Json) -> None:
        """A person has released it, and it is off."""

    def discard(self, work: Json) -> None:
        """It is off, and has been started elsewhere: see that it cannot start here too."""

    def recall(self, work: Json, labels: Mapping[str, str]) -> None:
        """A move went on after it was called off: stop it there, and keep it here again."""


class Isolation(Protocol):
    def confine(self, work: Json) -> Json:
        """Set the work's limits, or change them. Returns what a driver needs to put it inside."""

    def free(self, work: Json) -> None: ...


class Reading(NamedTuple):
    """What one member has used. What cannot be measured is None, and not zero."""

    at: float
    """The `time.monotonic()` at which it was read."""
    cpu_seconds: float | None = None
    """A counter of the time that it has run, summed over all CPUs."""
    waited_seconds: float = 0.0
    """A counter of the time that it was ready to run, and had no CPU."""
    memory: int | None = None
    """The bytes that it now takes of the host."""
    run: object = None
    """Anything that changes when the counters start again, such as a process's id."""


@runtime_checkable
class Meter(Protocol):
    """A driver or an isolation may also be this. The agent then reports what its work uses."""

    def read_usage(self, works: Sequence[Json]) -> Mapping[Member, Reading]:
        """It runs beside the other methods. It may leave members out, and others are ignored."""
