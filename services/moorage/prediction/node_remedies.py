"""Remedies that open or enlarge the nodes that a pool has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from math import ceil

import numpy as np

from moorage.model import checker, room
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Request
from moorage.prediction.draft import Draft, quantities, rounded, waiting_partners
from moorage.prediction.new_nodes import device_fields, devices_for, made_to_measure
from moorage.scheduling.capacity import free_on_open_nodes
from moorage.scheduling.obstacles import in_words, some_of
from moorage.search.kernels.layout import OPEN
from moorage_schemas.limits import MAX_DEVICES

MOST_CHANGED_NODES = 16


def uncordon(draft: Draft) -> None:
    _open(draft, lambda node: not (node.open or _is_out_of_reach(node) or _barring(draft, node)))


def remove_taints(draft: Draft) -> None:
    _open(draft, lambda node: node.open and bool(_barring(draft, node)))


def open_any(draft: Draft) -> None:
    """Whatever keeps them closed to it: being down, a cordon or a taint."""
    _open(draft, lambda node: not node.open or bool(_barring(draft, node)))


def open_too_small(draft: Draft) -> None:
    """The same for one node that lacks room, to be enlarged next."""
    for node in _by_slot(draft.state) if draft.request.waiting else ():
        if _might_do(draft, node):
            return _open_node(draft, node)
    return None


def reopen_homes(draft: Draft) -> None:
    """Bring back the nodes that members are pinned to."""
    state = draft.state
    for node_id, members in _homes(draft).items():
        if (node := state.nodes.get(node_id)) is None:
            fields, size = made_to_measure(state, draft.request.spec, members, node_id)
            draft.send("node", **fields | {"id": node_id})
            draft.say(f"add {node_id} again with {size}")
        else:
            _open_node(draft, node)


def enlarge_homes(draft: Draft) -> None:
    for node_id, members in _homes(draft).items():
        _enlarge(draft, draft.state.nodes[node_id], members)


def enlarge_nearest(draft: Draft) -> None:
    """Of the nodes that its rules allow, the one that lacks the least."""
    selector, request = draft.selector, draft.request
    partners = waiting_partners(draft)[:MOST_CHANGED_NODES]
    selector.columns.sync()
    allowed = selector.columns.values[OPEN] > 0
    if partners:  # which would meet its minimums on any node
        allowed &= [bool(node and _might_do(draft, node)) for node in selector.columns.nodes]
    else:
        allowed &= selector.survey(request.spec).verdicts >= 0
    lack = np.where(allowed, 0, np.inf)
    for name, amount in request.spec.amounts:
        lack += np.maximum(1 - free_on_open_nodes(selector, name) / amount, 0)
    if request.waiting and allowed.any() and (node := selector.columns.nodes[int(lack.argmin())]):
        _enlarge(draft, node, request.unplaced(), partners)


def _open(draft: Draft, is_closed: Callable[[Node], bool]) -> None:
    """Open such nodes as would then take a member."""
    spec, opened = draft.request.spec, 0
    for node in _by_slot(draft.state):
        if not draft.request.waiting or opened == MOST_CHANGED_NODES:
            break
        if is_closed(node) and _has_room(draft, node):
            if _barring(draft, node):  # which the checker would stop at
                is_allowed = all(rule.admits(node) for rule in spec.rules)
            else:
                is_allowed = not checker.objection(spec, node)
            if is_allowed:
                _open_node(draft, node)
                opened += 1


def _open_node(draft: Draft, node: Node) -> None:
    if _is_out_of_reach(node) or node.fields.get("cordoned"):
        verb = "bring back " if _is_out_of_reach(node) else "uncordon "
        if node.down:
            draft.send("node", id=node.id)
        if node.fields.get("silent"):
            draft.send("heartbeat", node=node.id, agent=draft.state.tables.agents[node.id].agent)
        if node.fields.get("cordoned"):
            draft.send("uncordon", node=node.id)
        draft.say(verb, node.id)
    if (barring := _barring(draft, node)) and not draft.has_started:
        draft.send("node", id=node.id, taints=sorted(node.taints - barring))
        draft.say(f"take the taint {some_of(sorted(barring))} off ", node.id)


def _enlarge(draft: Draft, node: Node, members: int, partners: Sequence[Request] = ()) -> None:
    spec, needed = draft.request.spec, Counter[str]()
    for each, count in (spec, members), *((each.spec, each.need()) for each in partners):
        needed.update({name: amount * count for name, amount in each.charge(node)})
    capacity, ratios = node.fields.get("capacity", {}), node.fields.get("overcommit", {})
    larger = {
        name: rounded(name, capacity.get(name, 0) + ceil(short / ratios.get(name, 1)), True)
        for name, amount in needed.items()
        if (short := amount - node.unused(name)) > 0
    }
    for name, _ in node.physical.amounts if node.physical else ():
        if (own := room.physical_needs(spec, node.pace[0]).get(name, 0)) > capacity[name]:
            larger[name] = max(larger.get(name, 0), rounded(name, own, True))
    if larger:
        draft.send("node", id=node.id, capacity=quantities(capacity | larger))
        draft.say(f"enlarge {node.id} to {in_words(larger)}")
    if spec.claims and not draft.has_started and len(spec.claims) * members <= MAX_DEVICES:
        more = devices_for(spec, members, node.devices)
        devices = [*node.fields.get("devices", ()), *more]
        draft.send("node", id=node.id, devices=list(map(device_fields, devices)))
        kinds = some_of(sorted({device["kind"] for device in more}))
        draft.say(f"give {node.id} {len(more)} more {kinds} device{'s' * (len(more) > 1)}")


def _might_do(draft: Draft, node: Node) -> bool:
    spec = draft.request.spec
    return all(rule.admits(node) for rule in spec.rules if rule not in spec.minimums)


def _barring(draft: Draft, node: Node) -> frozenset[str]:
    return node.taints - draft.request.spec.tolerates


def _has_room(draft: Draft, node: Node) -> bool:
    spec = draft.request.spec
    return not room.misfit(spec, node, draft.selector.grant(spec, node))


def _is_out_of_reach(node: Node) -> bool:
    return node.down or node.fields.get("silent", False)


def _homes(draft: Draft) -> dict[str, int]:
    """How many members are pinned to each node."""
    return dict(sorted(Counter(pin.node for pin in draft.request.pins.values()).items()))


def _by_slot(state: ClusterState) -> list[Node]:
    return sorted(state.nodes.values(), key=lambda node: node.slot)
