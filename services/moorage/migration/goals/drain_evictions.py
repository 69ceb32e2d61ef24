"""Empties nodes with the help of evictions. None is made for a node that would stay blocked."""

from __future__ import annotations

from collections import Counter

from moorage.migration.algorithms.ejection_chains import ChainSearch
from moorage.migration.algorithms.evictions import Evictions
from moorage.migration.algorithms.partners import partners_of
from moorage.migration.algorithms.trials import follow, replay
from moorage.migration.goals.drain import MEMBER_WORK, Emptied
from moorage.migration.goals.make_room import stand_in
from moorage.migration.goals.preemption import victims
from moorage.model import evictions
from moorage.model.changes import Stop
from moorage.model.entities import Member, Node, Spec
from moorage.model.nodes import NODE
from moorage.model.terms import text_of
from moorage.search.sandbox import Sandbox


def drain_by_evictions(box: Sandbox, nodes: list[Node]) -> list[Member]:
    """Make a plan that empties all the nodes, or else one of them, and return its victims."""
    for some in [nodes, *([node] for node in nodes if len(nodes) > 1)]:
        goal, start = Emptied(box, some), box.mark()
        found = _evict_until_empty(goal)
        steps = box.steps[start.steps :]
        box.rewind(start)
        if found is not None:
            gone = _stop(box, found)
            moves = [(member, to) for member, _, to in steps if member not in gone]
            specs = [member.request.spec for member in gone]
            movers = dict.fromkeys(member.request.spec for member, _ in moves)
            has_right = any(
                evictions.justifies(box.state, evictions.Claim(each, 0), specs) for each in movers
            )
            if has_right and follow(box, moves) and goal.made_since(start):
                return found
            box.rewind(start)
    return []


def _evict_until_empty(goal: Emptied) -> list[Member] | None:
    """The free room goes to those who could evict least. As for a `place`, moves come first."""
    box, found = goal.box, list[Member]()
    chains = ChainSearch(box, MEMBER_WORK)
    replay(box, goal.way(deepest=1, lowest_first=True))
    for member in sorted(goal.leavers(), key=lambda each: -each.request.spec.priority):
        if member not in goal.leavers() or chains.relocate(member, box.targets):
            continue
        more = _victims_for(box, partners_of(box, member))
        found += more
        _stop(box, more)
        if more and not chains.relocate(member, box.targets, deepest=1):
            return None
    # An eviction may have left more room than was needed.
    replay(box, goal.way())
    return None if goal.leavers() else found


def _stop(box: Sandbox, members: list[Member]) -> list[Member]:
    """Returns all that have gone with them."""
    gone = [*members, *evictions.taken_along(members)]
    for member in gone:
        box.state.stop(Stop(member.request.id, member.index, "released"))
    return gone


def _victims_for(box: Sandbox, group: list[Member]) -> list[Member]:
    """Those that a `place` of the first would evict. Partners ask for their room together."""
    state, work = box.state, box.work
    with state.trial():
        for member in group:
            state.stop(Stop(member.request.id, member.index, "released"))
        avoided = [*box.avoids(group[0]), *state.tables.avoided]
        rules = [{"kind": "label", "key": NODE, "not_in": avoided}] if avoided else []
        request = stand_in(state, _as_one(box, group), *rules)
        with Evictions(box.selector, request, minds_quota=False) as trial:
            found = victims(trial) if trial.specs else []
        box.work = work + trial.work
    return found


def _as_one(box: Sandbox, group: list[Member]) -> Spec:
    spec = group[0].request.spec
    if len(group) == 1:
        return spec
    resources: Counter[str] = Counter()
    for member in group:
        resources.update(member.request.spec.fields["resources"])
    fields = spec.fields
    rules = [r for r in fields.get("rules", ()) if r["kind"] != "affinity" and "min" not in r]
    return box.state.spec(text_of(fields | {"resources": dict(resources), "rules": rules}))
