"""Plans a rolling maintenance: which nodes can be emptied at the same time, and in what order."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from moorage.model.changes import SetNode
from moorage.model.entities import Member, Node, Request
from moorage.scheduling.headroom.exposure import gives_way
from moorage.scheduling.headroom.guard import guard_of
from moorage.scheduling.obstacles import some_of
from moorage.scheduling.stopping import stop_members
from moorage.search.kernels.compiled import Mask
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

MOVED_TWICE = 0.08
"""While no finished node has room, the share of the members that one wave may move."""
MOST_AT_ONCE = 100
MOST_WORK = 20_000
"""The waves of one plan, times the members and nodes of its pool."""


@dataclass(frozen=True)
class Wave:
    nodes: list[str]
    moves: int
    is_sure: bool
    """If not, single moves do not empty it, and its drain must find chains."""
    keeps_headroom: bool


def obstacles(selector: NodeSelector, names: list[str]) -> dict[str, str]:
    """By node, what is sure to stop its maintenance. An unknown node raises KeyError."""
    found = {}
    for node in map(selector.state.nodes.__getitem__, names):
        if node.down or node.fields.get("silent"):
            found[node.id] = f"it is {'down' if node.down else 'unreachable'}"
        elif tied := sorted(each.name for each in node.members if _is_stuck(each)):
            found[node.id] = f"{some_of(tied)} cannot move; stop that first"
    return found


def plan(selector: NodeSelector, names: list[str], at_once: int | None, most: int) -> list[Wave]:
    """The first waves. The nodes that are not named count as finished."""
    state, waves = selector.state, list[Wave]()
    if state.tables.is_half_imported:
        return waves
    due = {name: state.nodes[name] for name in names}
    # More than a third that were silent together would look like an outage, and stop all fencing.
    widest = min(at_once or MOST_AT_ONCE, MOST_AT_ONCE, max(len(state.nodes) // 3, 1))
    with Sandbox(selector) as box:
        # Each check of the headroom reads the whole pool.
        size = sum(len(node.members) + 1 for node in state.nodes.values())
        most = min(most, max(MOST_WORK // max(size, 1), 1))
        while due and len(waves) < most:
            nodes = _widest(box, _candidates(due, widest), due)
            before = [node.fields for node in nodes]
            moves, _, is_sure = _empty(box, nodes, due)
            names = [node.id for node in nodes]
            waves.append(Wave(names, moves, is_sure, guard_of(selector).holds()))
            for node, fields in zip(nodes, before, strict=True):
                state.apply(SetNode(node.id, fields))
                box.targets[node.slot] = node.open
                del due[node.id]
    return waves


def _is_stuck(member: Member) -> bool:
    return not (member.request.spec.movable or member.request.spec.evictable)


def _candidates(due: dict[str, Node], widest: int) -> list[Node]:
    """The emptiest, but none that would take a request past its `max_moving`."""
    chosen: list[Node] = []
    disturbed: Counter[Request] = Counter()
    for node in sorted(due.values(), key=lambda node: (len(node.members), node.slot)):
        own = Counter(each.request for each in node.members if each.request.spec.terms.max_moving)
        if not any(
            disturbed[each] and disturbed[each] + count > (each.spec.terms.max_moving or 0)
            for each, count in own.items()
        ):
            chosen.append(node)
            disturbed += own
        if len(chosen) == widest:
            break
    return chosen


def _widest(box: Sandbox, candidates: list[Node], due: dict[str, Node]) -> list[Node]:
    """As many as can go with their work moved once, and headroom kept. One can always go."""

    def rehearse(count: int, may_spill: float) -> tuple[bool, int]:
        mark, targets = box.mark(), box.targets.copy()
        _, spilt, is_sure = _empty(box, candidates[:count], due)
        is_fine = is_sure and spilt <= may_spill and guard_of(box.selector).holds()
        box.rewind(mark)
        box.targets[:] = targets
        return is_fine, spilt

    members = sum(len(node.members) for node in due.values())
    may_spill = MOVED_TWICE * members if rehearse(1, 0)[1] else 0
    low, high = 1, len(candidates) if rehearse(min(2, len(candidates)), may_spill)[0] else 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if rehearse(middle, may_spill)[0] else (low, middle - 1)
    return candidates[:low]


def _empty(box: Sandbox, nodes: list[Node], due: dict[str, Node]) -> tuple[int, int, bool]:
    """Returns how many moves it takes, how many go to unfinished nodes, and whether all can go."""
    mark, spilt, is_sure = box.mark(), 0, True
    for node in nodes:
        box.state.apply(SetNode(node.id, node.fields | {"cordoned": True}))
        box.targets[node.slot] = False
    finished: Mask = box.targets.copy()
    finished[[node.slot for node in due.values()]] = False
    members = [each for node in nodes for each in node.members if not each.move]
    for member in sorted(members, key=_largest_first):
        spec = member.request.spec
        if member.request.members.get(member.index) is not member:
            continue  # its gang has been evicted
        to = _home(box, member, finished) if spec.movable else None
        if to:
            box.shift(member, to)
            spilt += to.id in due
        elif spec.evictable:
            stop_members(box.state, [member], "evicted")
        else:
            is_sure = False
    return len(members), spilt, is_sure and box.sound(mark)


def _home(box: Sandbox, member: Member, finished: Mask) -> Node | None:
    """If it has none as things stand, with all that would give way to it gone."""
    state, spec = box.state, member.request.spec
    if to := box.best_home(member, finished) or box.best_home(member):
        return to
    lower = (each for each in state.evictable if each.priority < spec.priority)
    requests = (r for each in lower if gives_way(state, each) for r in each.requests)
    victims = [m for r in requests for m in r.members.values() if m.node.open and not m.move]
    stop_members(state, victims, "evicted")
    return box.best_home(member, finished) or box.best_home(member)


def _largest_first(member: Member) -> tuple[bool, float, int]:
    return member.request.spec.evictable, -member.node.share(member.charge), member.generation
