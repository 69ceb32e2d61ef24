"""How many nodes could be switched off, keeping N+1?

`consolidate` says which nodes can be emptied. Those that a rehearsed failure turns out to need are
kept, and a `drain` of the others gives the moves.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from moorage.audit import measured
from moorage.audit.failures import Key, first_new_loss, newly_at_risk, stranded
from moorage.audit.findings import Failover, SwitchOff
from moorage.audit.quorum import Quorum, is_control_plane
from moorage.audit.rebalancing import planned
from moorage.audit.subject import Subject
from moorage.migration.planner import Planner
from moorage.model import homes
from moorage.model.changes import Destination, SetNode
from moorage.model.entities import Node, Spec
from moorage.model.nodes import NODE
from moorage.model.plan_requests import ForDrain
from moorage.scheduling.headroom.guard import guard_of
from moorage.scheduling.pins import could_return
from moorage.scheduling.stopping import stop_members

MANY_MOVES = 2_000
"""A drain of so many is slow to plan, and is worth it only if the packing makes many more."""


def switch_off(subject: Subject, failovers: Sequence[Failover]) -> SwitchOff:
    state, by_node = subject.state, failovers[0]
    if by_node.remedy:  # it needs more nodes
        return SwitchOff(exact=by_node.exact)
    with _without_daemons(subject):
        event = planned(subject, {"goal": "consolidate"})
    known, packing = stranded(by_node), event["steps"]
    nodes = _not_needed(subject, packing, known)
    open_nodes = sum(node.open for node in state.nodes.values())
    # With any one of the others lost, the rest must hold it all.
    is_tight = open_nodes - len(nodes) <= event.get("fewest_nodes", 0) + 1
    is_plain = not known and all(n.open or not subject.guests(n) for n in state.nodes.values())
    exact = is_tight and is_plain
    nodes, limit = _within_limits(subject, nodes)
    exact = limit == "quorum" or (exact and not limit)
    if not nodes:
        return SwitchOff(exact=exact, limited_by=limit)
    ways, overloads = [packing], measured.overloaded(state)
    needed = sum(len(subject.guests(node)) for node in nodes)
    if needed < MANY_MOVES or len(packing) > 1.5 * needed or limit:
        drained = _drain(subject, nodes)
        ways[:0] = [drained] * (len(drained) <= len(packing))
    for steps in ways:
        shortfall = guard_of(subject.selector).shortfall()
        with subject.after(steps) as moves, _closed(subject, nodes):
            if any(node.members for node in nodes) or (
                steps is not packing and _lacks(subject, known, shortfall, []) is not None
            ):
                continue
            return SwitchOff(
                nodes=sorted(node.id for node in nodes),
                moves=moves,
                exact=exact,
                stopped=sum(
                    request.id not in subject.daemons
                    for node in nodes
                    for request, _ in homes.members_at_home_on(state, node.id)
                ),
                limited_by=limit,
                puts_at_risk=newly_at_risk(subject, failovers[1:]),
                overloads=sorted(measured.overloaded(state) - overloads),
            )
    return SwitchOff(exact=False)


def _not_needed(subject: Subject, packing: list[Destination], known: set[Key]) -> list[Node]:
    state, shortfall = subject.state, guard_of(subject.selector).shortfall()
    busy = {node: len(subject.guests(node)) for node in state.nodes.values()}
    suspects: list[str] = []
    with subject.after(packing):
        nodes = [n for n in busy if n.open and not (subject.guests(n) or is_control_plane(n))]
        # Of those that would do as a spare, the largest is kept, and then the one that saves moves.
        nodes.sort(key=lambda n: (n.limits.get("memory", 0), n.limits.get("cpu", 0), busy[n]))
        while nodes:
            with _closed(subject, nodes):
                stuck = _lacks(subject, known, shortfall, suspects)
            if stuck is None:
                break
            nodes.remove(max(reversed(nodes), key=lambda n: _could_take(n, stuck or ())))
    return nodes


def _within_limits(
    subject: Subject, spare: list[Node]
) -> tuple[list[Node], Literal["quorum", "use"] | None]:
    """The first of them, so that after one more failure there is quorum, and enough for the use."""
    count, use = len(spare), measured.total_use(subject.state)
    others = [*{node for node in subject.state.nodes.values() if node.open}.difference(spare)]
    while count and not measured.bear_after_a_loss(others + spare[count:], use):
        count -= 1
    if subject.system == "proxmox" and count > (most := max(Quorum(subject).to_spare - 1, 0)):
        return spare[:most], "quorum"
    return spare[:count], "use" if count < len(spare) else None


def _could_take(node: Node, stuck: Iterable[Spec]) -> int:
    return sum(could_return(spec, node) for spec in stuck)


def _lacks(
    subject: Subject, known: set[Key], shortfall: int, suspects: list[str]
) -> set[Spec] | None:
    """What some failure would newly strand, or None if N+1 and the pool's own headroom hold."""
    if guard_of(subject.selector).shortfall() > shortfall:
        return set()
    if loss := first_new_loss(subject, NODE, known, suspects):
        suspects.insert(0, loss.domain)
        return {subject.state.requests[each.id].spec for each in loss.stuck}
    return None


def _drain(subject: Subject, nodes: list[Node]) -> list[Destination]:
    with _closed(subject, nodes):
        asked = ForDrain(nodes=[node.id for node in nodes if node.members], quick=True)
        return Planner(subject.selector, subject.solver_share).search(asked).steps


@contextmanager
def _closed(subject: Subject, nodes: list[Node]) -> Iterator[None]:
    state = subject.state
    with state.trial():
        for node in nodes:
            _stop_daemons(subject, node)
            state.apply(SetNode(node.id, node.fields | {"cordoned": True}))
        yield


@contextmanager
def _without_daemons(subject: Subject) -> Iterator[None]:
    """They would keep every node in use, so the room that they take counts as not there."""
    state = subject.state
    with state.trial():
        for node in list(state.nodes.values()):
            if not is_control_plane(node) and (taken := _stop_daemons(subject, node)):
                ratios = node.fields.get("overcommit", {})
                capacity = {
                    name: max(amount - int(taken[name] / ratios.get(name, 1)), 0)
                    for name, amount in node.fields["capacity"].items()
                }
                state.apply(SetNode(node.id, node.fields | {"capacity": capacity}))
        yield


def _stop_daemons(subject: Subject, node: Node) -> Counter[str]:
    """Returns what they took."""
    daemons = [each for each in node.members if each.request.id in subject.daemons]
    taken: Counter[str] = Counter()
    for each in daemons:
        taken.update(dict(each.charge))
    stop_members(subject.state, daemons, "released", then="stop")
    return taken
