"""Commands with a `source`: records of what another system runs, which each import corrects.

The steps of an import pass through states that never were, such as half of a swap. So none of them
reports a violation, and the last `prune` reports those that stand.
"""

from __future__ import annotations

from operator import attrgetter
from typing import cast

import orjson

from moorage.model import audit, checker, commands, homes
from moorage.model.changes import Admit, Adopt, Emit, SetNode
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Request
from moorage.model.equipment import SEPARATOR
from moorage.model.nodes import NodeFields
from moorage.model.plain_json import Json
from moorage.model.terms import text_of
from moorage.model.wire import Command
from moorage.placement import terms
from moorage.placement.controllers.facts import Facts
from moorage.placement.controllers.importing import Importing
from moorage.placement.controllers.moves import Moves
from moorage.placement.handlers import adoption, lifecycle, nodes, requests
from moorage.placement.rejection import Rejection, known_node, require_in_range
from moorage.scheduling.cycle import Scheduler
from moorage.scheduling.violations import report_broken_rules, report_violation
from moorage_schemas.quantities import readable

_UPDATABLE = ("tags", "rules", "movable", "priority", "evictable", "on_exit", "max_moving")
"""What an operator's `update` has set stays, until the source changes that field. Added tags and
rules stay even then."""


def adopt(importing: Importing, facts: Facts, command: Command, fields: Json) -> None:
    state, request_id, meta = facts.state, command.id, command.meta
    before, source = state.requests.get(request_id), fields["source"]
    node = known_node(state, fields["node"])
    importing.go_on()
    if node.facts or (before and not _may_replace(before, source)):
        # An agent knows its host better than an export does.
        return adoption.adopt(facts, command, commands.Adopt(fields))
    if before:
        fields, meta = _with_updates(before, fields), meta or before.meta
    del fields["node"]
    fields.pop("recovered", None)
    is_stopped = fields.pop("stopped", False)
    if node.down and not is_stopped:
        raise Rejection("refused", f"{node.id} is down, so nothing runs there")
    fields, grant = terms.as_adopted(fields, node)
    text = terms.with_settings(fields, state.settings, adopted=True)
    if before:
        is_alike = before.was_adopted and (before.spec.text, before.meta) == (text, meta)
        if _is_being_moved(state, before) or (is_alike and _is_at(state, before, node, is_stopped)):
            return state.emit("accepted", id=request_id)
        is_as_large = before.spec.published == state.spec(text).published
        for member in before.members.values():
            if member.node is not node or is_stopped or not is_as_large:
                importing.close(member.node, source)
        lifecycle.end(state, request_id, None, "forgotten", reports=False)
    request = state.admit(Admit(request_id, text, meta, command.body))
    if is_stopped:
        return adoption.book_stopped(state, request, node, grant)
    require_in_range(node, request.spec.charge(node, grant))
    state.start(Adopt(request_id, 0, node.id, grant))
    return None


def place(scheduler: Scheduler, command: Command, text: str, source: str) -> None:
    """Of work that waits in its source."""
    state = scheduler.selector.state
    before = state.requests.get(command.id)
    if (
        before
        and _may_replace(before, source)
        and (before.asked, before.meta) != (text, command.meta)
    ):
        lifecycle.end(state, command.id, None, "forgotten")
    requests.place(scheduler, command, command.id, text)


def _may_replace(request: Request, source: str) -> bool:
    """Its own records, and those that were adopted by hand or from an inventory."""
    own = request.spec.terms
    if own.facts and own.facts.names:
        return False
    return own.source == source or (own.source is None and adoption.was_adopted(request))


def _with_updates(before: Request, fields: Json) -> Json:
    if before.spec.terms.source is None:
        return fields
    said, now = orjson.loads(before.asked), before.spec.fields
    same = [name for name in _UPDATABLE if fields.get(name) == said.get(name)]
    kept = {name: now[name] for name in same if name in now}
    for name in {"tags", "rules"}.difference(same):
        theirs = [*said.get(name, ()), *(new := fields.get(name, []))]
        if added := [each for each in now.get(name, ()) if each not in theirs]:
            kept[name] = sorted(new + added) if name == "tags" else new + added
    return {name: value for name, value in fields.items() if name not in same} | kept


def _is_being_moved(state: ClusterState, request: Request) -> bool:
    """By a connector, which settles the move itself."""
    return bool(state.settings.connector) and any(m.move for m in request.members.values())


def _is_at(state: ClusterState, request: Request, node: Node, is_stopped: bool) -> bool:
    phase = "stopped" if is_stopped else "running"
    return request.phase(0) == phase and homes.last_node(state, request, 0) == node.id


def describe_node(importing: Importing, node_id: str, fields: Json) -> None:
    """The labels, taints, ratios and cordon that an operator has added stay."""
    state = importing.state
    node = state.nodes.get(node_id)
    now: Json = dict(node.fields) if node else {"slot": nodes.slot_for(state, node_id, fields)}
    last: Json = now.get("imported", {})
    said: Json = last | {"source": fields.pop("source")}
    is_closed = fields.pop("closed", False)
    fields.pop("closed_because", None)
    is_unseen = fields.pop("keep", False)
    if is_unseen and node:
        fields = {}
    if (labels := fields.get("labels")) is not None:
        own = {k: v for k, v in now.get("labels", {}).items() if k not in last.get("labels", ())}
        fields["labels"], said["labels"] = own | labels, sorted(labels)
    if (taints := fields.get("taints")) is not None:
        added = set(now.get("taints", ())).difference(last.get("taints", ()))
        fields["taints"], said["taints"] = sorted(added.union(taints)), taints
    if (ratios := fields.get("overcommit")) is not None:
        earlier = last.get("overcommit", {})
        same = {
            k: v for k, v in now.get("overcommit", {}).items() if ratios.get(k) == earlier.get(k)
        }
        new = {k: v for k, v in ratios.items() if v != earlier.get(k)}
        fields["overcommit"], said["overcommit"] = same | new, ratios
    if now.get("down") and not is_unseen:
        fields |= {"down": False, "cordoned": True}  # as any node that comes back
    elif is_closed and not last.get("closed"):
        fields["cordoned"], said["owns_cordon"] = True, not now.get("cordoned")
    elif not is_closed and said.pop("owns_cordon", False) and node_id not in state.tables.drains:
        fields["cordoned"] = False
    fields = now | fields | {"imported": said | {"closed": is_closed}}
    state.emit("accepted", id=node_id)
    if node is None or text_of(fields) != text_of(now):
        state.apply(SetNode(node_id, cast(NodeFields, fields)))
    importing.close(state.nodes[node_id], said["source"])


def prune(importing: Importing, scheduler: Scheduler, moves: Moves, body: commands.Prune) -> None:
    state, keep = moves.state, set(body.keep)
    importing.go_on()

    def is_gone(name: str) -> bool:
        in_part = (body.after is None or name > body.after) and name <= (body.through or name)
        return in_part and name not in keep

    if body.of == "work":
        gone = sorted(each.id for each in _work_of(state, body.source) if is_gone(each.id))
        state.emit("accepted", forgotten=len(gone))
        for request_id in gone:
            lifecycle.end(state, request_id, None, "forgotten", reports=False)
        return
    left = [node for node in _nodes_of(state, body.source) if is_gone(node.id)]
    # The answer comes first, and its counts are known only once the moves have ended.
    answer: Json = {"type": "accepted"}
    state.apply(Emit(answer))
    for node in left:
        for move in sorted(seat.allocation.move for seat in node.members if seat.incoming):
            moves.settle(move, "failed", f"{node.id} has left its cluster")
    in_use = [node for node in left if nodes.what_keeps(state, node)]
    answer |= {"removed": len(left) - len(in_use), "cordoned": len(in_use)}
    for node in left:
        if node not in in_use:
            nodes.remove(state, node.id)
        elif not node.fields.get("cordoned"):
            said = node.fields["imported"] | {"closed": True, "owns_cordon": True}
            state.apply(SetNode(node.id, node.fields | {"cordoned": True, "imported": said}))
    if body.through is None:
        importing.end(body.source)
        _place_anew(scheduler, body.source)
        _report_violations(state, body.source)


def _place_anew(scheduler: Scheduler, source: str) -> None:
    """What only waits in its source gives way to what really runs where Moorage had put it."""
    state = scheduler.selector.state
    misplaced = [
        request
        for request in _work_of(state, source)
        if not request.was_adopted
        if any(_is_unsound(member.node) for member in request.members.values())
    ]
    for request in misplaced:
        lifecycle.end(state, request.id, None, "forgotten", reports=False)
    for request in misplaced:
        again = Command("place", state.pool, request.id, request.asked, meta=request.meta)
        requests.place(scheduler, again, request.id, request.asked)


def _is_unsound(node: Node) -> bool:
    return bool(audit.overfill(node)) or any(map(checker.unmet, node.members))


def _report_violations(state: ClusterState, source: str) -> None:
    for node in _nodes_of(state, source):
        for key, amount in sorted(audit.overfill(node).items()):
            takers = (seat.allocation for seat in node.members if key in dict(seat.charge))
            if newest := max(takers, key=attrgetter("generation"), default=None):
                name = key.rpartition(SEPARATOR)[2]
                report_violation(state, newest, f"{name} is overfilled by {readable(name, amount)}")
    report_broken_rules(
        state, (m for each in _work_of(state, source) for m in each.members.values())
    )


def _work_of(state: ClusterState, source: str) -> list[Request]:
    return [each for each in state.requests.values() if each.spec.terms.source == source]


def _nodes_of(state: ClusterState, source: str) -> list[Node]:
    known = (node for _, node in sorted(state.nodes.items()) if "imported" in node.fields)
    return [node for node in known if node.fields["imported"]["source"] == source]
