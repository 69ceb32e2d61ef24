"""What can keep a member from starting, and the words for it. Every explanation comes from here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, assert_never

from msgspec import Struct

from moorage.model.entities import OTHERS_WORK, Spec
from moorage.model.settings import Headroom
from moorage.model.shares import Overdraft
from moorage_schemas.quantities import readable

Reason = Literal[
    "capacity", "fragmentation", "rules", "quota", "reserved", "stopping", "back_off", "headroom"
]
BEING_IMPORTED = "an import is under way, and its nodes take no more work until it ends"


class AwaitingStop(Struct):
    node: str


class VolumeHeld(Struct):
    volume: str
    holder: str
    node: str
    is_stopping: bool
    tenant: str | None


class Unreconciled(Struct):
    nodes: list[str]


class ImportUnderWay(Struct):
    pass


class BackingOff(Struct):
    node: str
    detail: str | None = None
    has_exited: bool = False


class PinnedTo(Struct):
    nodes: list[str]
    objection: str | None = None
    """Why the first of them does not take it."""
    reason: Reason = "capacity"
    tie: str | None = None


class RestStopped(Struct):
    waiting: int


class MovesPaused(Struct):
    pass


class OverQuota(Struct):
    overdrafts: list[Overdraft]


class RoomHeld(Struct):
    nodes: list[str]


class NoHeadroom(Struct):
    headroom: Headroom
    lost: list[str]
    """Domains whose work could then not all restart. Empty if too few could ever hold it."""
    is_by_rules: bool = False


class NoOpenNode(Struct):
    pass


class TooLarge(Struct):
    largest: dict[str, int]
    """For each resource of which no open node has enough, the most that one has."""


class NoSuchDevice(Struct):
    kinds: tuple[str, ...]


class ShortInTotal(Struct):
    free: dict[str, int]
    open_nodes: int


class ShortOfCores(Struct):
    free_cpu: int


class ShortOfDevices(Struct):
    kinds: tuple[str, ...]
    resource: str
    wanted: int
    free: int


class ShortOnEachNode(Struct):
    most_free: dict[str, int]
    free: dict[str, int]


class Scattered(Struct):
    """Each resource is free somewhere, but too few nodes have all of them."""

    fitting: int
    nodes_with: dict[str, int]


class TooFewDomains(Struct):
    rule: str
    scope: str
    each: int
    domains: int


class Forbidden(Struct):
    nodes: int
    causes: list[tuple[str, int]]
    """The rules that rule out the most of those nodes. A node counts under the first it fails."""
    further: list[str]
    """More of its rules that those nodes fail."""
    have_room: bool = True
    started: int = 0
    """The members of its gang that came before."""


Obstacle = (
    AwaitingStop | BackingOff | PinnedTo | OverQuota | RoomHeld | NoOpenNode | TooLarge
    | NoSuchDevice | ShortInTotal | ShortOfCores | ShortOfDevices | ShortOnEachNode | Scattered
    | TooFewDomains | Forbidden | MovesPaused | VolumeHeld | Unreconciled | NoHeadroom
    | RestStopped | ImportUnderWay
)  # fmt: skip


class Diagnosis(NamedTuple):
    """Why the next `need` members of a spec cannot start."""

    spec: Spec
    need: int
    obstacles: list[Obstacle]
    """Never empty. The first gives the `reason`."""

    @property
    def reason(self) -> Reason:
        return reason_for(self.obstacles[0])

    @property
    def detail(self) -> str:
        return "; also, ".join([describe(each, self.spec, self.need) for each in self.obstacles])


def reason_for(obstacle: Obstacle) -> Reason:
    match obstacle:
        case ShortInTotal() | ShortOfCores() | ShortOfDevices():
            return "capacity"
        case NoOpenNode() | TooLarge() | NoSuchDevice():
            return "capacity"
        case PinnedTo():
            return obstacle.reason
        case ShortOnEachNode() | Scattered():
            return "fragmentation"
        case Forbidden() | TooFewDomains() | RestStopped():
            return "rules"
        case OverQuota(overdrafts):
            is_held = all(each.enough - each.reserved <= each.quota for each in overdrafts)
            return "reserved" if is_held else "quota"
        case RoomHeld() | MovesPaused():
            return "reserved"
        case AwaitingStop():
            return "stopping"
        case VolumeHeld():
            return "stopping" if obstacle.is_stopping else "rules"
        case Unreconciled() | ImportUnderWay():
            return "capacity"
        case BackingOff():
            return "back_off"
        case NoHeadroom():
            return "headroom"
        case _:
            assert_never(obstacle)


def describe(obstacle: Obstacle, spec: Spec, need: int) -> str:
    for_each = f" for each of {need} members that start together" if need > 1 else ""
    match obstacle:
        case ShortInTotal(free, nodes):
            wanted = in_words({name: n * need for name, n in spec.amounts if name in free})
            together = f" for {need} members that start together" if need > 1 else ""
            have = "the 1 open node has" if nodes == 1 else f"the {nodes} open nodes have"
            return f"needs {wanted}{together}; {have} {in_words(free)} free in total"
        case ShortOnEachNode(most, free):
            wanted = in_words({name: n for name, n in spec.amounts if name in free})
            detail = f"the most that any node has free is {_figures(most)}"
            return f"needs {wanted}; {detail}, of {_figures(free)} in total"
        case Scattered(fitting, nodes_with):
            if fitting:
                return f"needs {needs(spec)}{for_each}; node by node there is room for {fitting}"
            if spec.equipped:
                return f"needs {needs(spec)} on one node, and no node has all of that free"
            each = ", ".join(f"{count} for {name}" for name, count in nodes_with.items())
            return f"needs {needs(spec)} on one node; no node has room for all of it ({each})"
        case TooLarge(largest):
            sizes = f": the largest has {in_words(largest)}" if largest else ""
            return f"needs {needs(spec)}, and no open node could hold that even when empty{sizes}"
        case NoOpenNode():
            return f"needs {needs(spec)}, and the pool has no open node"
        case NoSuchDevice(kinds):
            return f"needs a device of kind {' or '.join(kinds)}, and no node has one"
        case ShortOfCores(free_cpu):
            left = in_words({"cpu": free_cpu})
            return f"needs {needs(spec)}{for_each}; the open nodes have {left} free in total"
        case ShortOfDevices(kinds, name, amount, total):
            wanted = f"{in_words({name: amount})} on {' or '.join(kinds)}{for_each}"
            return f"needs {wanted}; those devices have {readable(name, total)} free in total"
        case Forbidden():
            causes = describe_rules(obstacle)
            if need == 1 or not obstacle.have_room:
                return causes
            started = obstacle.started
            return f"{need} members must start together, and after {started} of them {causes}"
        case TooFewDomains(rule, scope, most_each, domains):
            return (
                f"{need} must start together, but its rule {rule} allows {most_each} in each "
                f"{scope}, and the open nodes make {domains}: room for {domains * most_each}"
            )
        case OverQuota(overdrafts):
            return "; ".join(map(str, overdrafts))
        case RoomHeld(holding):
            whose = "is held for an older request or a plan of moves"
            return f"needs {needs(spec)}; the room on {', '.join(holding[:3])} {whose}"
        case PinnedTo(homes, objection):
            tied = f"it has {obstacle.tie}" if obstacle.tie else "it is not movable"
            waits = f"{tied}, and waits for {', '.join(homes[:5])}"
            return f"{waits}: {objection}" if objection else waits
        case NoHeadroom():
            return describe_headroom(obstacle)
        case RestStopped(waiting):
            return f"{need} must start together; {waiting} wait, and the rest are stopped"
        case MovesPaused():
            return "a plan of moves would make room for it, but the pool is paused"
        case AwaitingStop(node):
            return f"it waits for the agent of {node} to confirm its stop"
        case VolumeHeld(volume, holder, node, is_stopping):
            until = ", whose agent has yet to confirm its stop" * is_stopping
            who = holder if obstacle.tenant == spec.tenant else OTHERS_WORK
            return f"{who} has {volume} open on {node}{until}"
        case Unreconciled(nodes):
            return f"the pool has lost records, and waits to hear what runs on {some_of(nodes)}"
        case ImportUnderWay():
            return BEING_IMPORTED
        case BackingOff(node, said, has_exited):
            what = "ended" if has_exited else "failed to start"
            return f"it {what} on {node}, and is soon tried again" + (f": {said}" if said else "")
        case _:
            assert_never(obstacle)


def describe_headroom(obstacle: NoHeadroom) -> str:
    scope, failures = obstacle.headroom.scope, obstacle.headroom.failures
    kept = f"the pool keeps headroom for the loss of {failures} {scope}{'s' * (failures > 1)}"
    if not obstacle.lost:
        return f'{kept}, and no {scope} would be left that could hold it; set "movable": false'
    lacking = "its rules would let some work restart nowhere" if obstacle.is_by_rules else None
    lacking = lacking or "some work would have no room to restart"
    return f"{kept}, and then without {some_of(obstacle.lost)} {lacking}"


def describe_rules(obstacle: Forbidden) -> str:
    if not obstacle.causes:
        return "no open node has room"
    causes = [f"{cause} rules out {count}" for cause, count in obstacle.causes]
    if (others := obstacle.nodes - sum(count for _, count in obstacle.causes)) > 0:
        causes.append(f"other rules, its own or those of running work, rule out {others}")
    told = " and ".join(causes) + "".join(f", as does {rule}" for rule in obstacle.further)
    if not obstacle.have_room:
        return f"with room or without, no open node is allowed: {told}"
    have = "1 open node has" if obstacle.nodes == 1 else f"{obstacle.nodes} open nodes have"
    return f"{have} room, but {told}"


def needs(spec: Spec) -> str:
    """All that one member takes."""
    parts = [f"{readable(name, amount)} {name}" for name, amount in spec.amounts]
    parts += [f"{readable('ecu', spec.ecu)} ecu"] * bool(spec.ecu)
    parts += [f"{spec.cores} whole cores"] * bool(spec.cores)
    for options, span in spec.claims:
        amounts = ", ".join(f"{readable(name, n)} {name}" for name, n in options[0].amounts)
        kinds = " or ".join(dict.fromkeys(option.kinds[0] for option in options))
        whole = "unshared " * options[0].exclusive
        parts.append(f"{amounts} on {'one ' if span == 'one' else ''}{whole}{kinds}")
    return " and ".join(parts) or "a node"


def in_words(amounts: dict[str, int]) -> str:
    return " and ".join([f"{readable(name, amount)} {name}" for name, amount in amounts.items()])


def some_of(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _figures(amounts: dict[str, int]) -> str:
    return " and ".join(readable(name, amount) for name, amount in amounts.items())
