"""Says in words what keeps a node from draining, and what would unblock it."""

from __future__ import annotations

from collections import Counter
from operator import attrgetter

from moorage.model import audit, room
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Node, Spec
from moorage.model.moves import MOST_FAILURES
from moorage.model.plan_requests import Blockage
from moorage.model.tables import member_key
from moorage.scheduling.diagnosis import forbidden
from moorage.scheduling.obstacles import describe_rules, needs, some_of
from moorage.search.kernels.compiled import Mask
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector
from moorage_schemas.quantities import readable

NAMED = 10


def what_is_stuck(selector: NodeSelector, node: Node) -> tuple[list[Member], list[str]]:
    """The members that no move takes off a node, and sentences on them and on unbooked work."""
    with Sandbox(selector) as box:
        members = sorted(node.members, key=attrgetter("generation"))
        # What is on its way out, or in another plan, is not stuck.
        stuck = [m for m in members if box.settled(m) or not (m.move or m.request.spec.movable)]
        causes = [f"{member.name} {_why_stuck(box, member)}" for member in stuck[:NAMED]]
    unbooked = audit.unbooked_work(selector.state, node)
    more = len(stuck[NAMED:]) + len(unbooked[NAMED:])
    return stuck, causes + unbooked[:NAMED] + [f"and {more} more"] * (more > 0)


def outlook(state: ClusterState, blockage: Blockage) -> str | None:
    """Whether a plan might exist, and the least that would give one."""
    if others := [member for key in blockage.in_the_way if (member := state.member(*key))]:
        names = some_of([f"{member.name} on {member.node.id}" for member in others])
        return (
            f"A plan would have to move {names}, which failed to move {MOST_FAILURES} times. "
            "To try again, name it or its node in a command, such as `update`"
        )
    members = [member for key in blockage.left if (member := state.member(*key))]
    if not members:
        return None
    amounts: Counter[str] = Counter()
    for member in members:
        amounts.update(dict(member.request.spec.usage))
    size = " and ".join(f"{readable(name, n)} {name}" for name, n in sorted(amounts.items()) if n)
    verdict = "No plan exists" if blockage.is_certain else "No plan was found, but one may exist"
    least = "least" if blockage.is_fewest else "least found"
    them = "it" if len(members) == 1 else "them"
    names = some_of([member.name for member in members])
    words = f"{verdict}. The {least} that would unblock it, of the work there: stop {names}"
    failed = state.tables.failed_moves
    if any(
        not m.request.spec.movable or member_key(m.request.id, m.index) in failed for m in members
    ):
        return words
    return f"{words}, or add room for {them}{f' ({size})' if size else ''} where rules allow"


def _why_stuck(box: Sandbox, member: Member) -> str:
    spec = member.request.spec
    if spec.terms.cannot_migrate:
        return f"cannot migrate: {spec.terms.cannot_migrate}"
    if not spec.movable:
        tie = spec.terms.facts and spec.terms.facts.tie
        return f"is tied to its node by {tie}" if tie else "is not movable"
    if (failures := box.failures(member)) >= MOST_FAILURES:
        return f"has failed to move {failures} times; send `drain` or `move` to try again"
    box.state.unseat(member)  # or it would count against itself
    try:
        return _why_no_node(box, member)
    finally:
        box.state.seat(member)


def _why_no_node(box: Sandbox, member: Member) -> str:
    spec = member.request.spec
    survey = box.selector.survey(spec)
    fitting, allowed = survey.copies > 0, survey.verdicts >= 0
    fitting[member.node.slot] = False
    able = {node.id for node in box.selector.nodes_at(fitting & allowed)}
    if (fitting & allowed & ~box.targets).any() or not able.isdisjoint(box.avoids(member)):
        return "waits, because a move to the node that could take it has just failed"
    fitting &= box.targets
    if not fitting.any():
        holders = _holders_in_the_way(box.state, spec, allowed & box.targets)
        reserved = f" (some is reserved for {some_of(holders)})" if holders else ""
        return f"needs {needs(spec)}, and no open node has room{reserved}"
    if not (fitting & allowed).any():
        return f"cannot go: {describe_rules(forbidden(box.selector, spec, survey, fitting))}"
    if spec.minimums or any(tag_count.watchers for tag_count in spec.counted_in):
        return "cannot leave without partners that need it, and they cannot all follow"
    return "could go now, but could not when moves were last sought"


def _holders_in_the_way(state: ClusterState, spec: Spec, allowed: Mask) -> list[str]:
    """Those with a reservation on a node that would have the room, were none held there."""

    def is_in_the_way(node: Node, held: dict[str, int]) -> bool:
        charge = spec.charge(node)
        is_short = room.lack_of_room(tuple(each for each in charge if held.get(each[0])), node)
        return bool(allowed[node.slot] and is_short) and all(
            amount <= node.unused(name) for name, amount in charge
        )

    return sorted(
        holder
        for holder, by_node in state.tables.reservations.items()
        if any(
            is_in_the_way(state.nodes[n], held) for n, held in by_node.items() if n in state.nodes
        )
    )
