"""Remedies that open, enlarge or add nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import count, islice
from math import ceil

import numpy as np

from moorage.model import checker, indexes, room
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Bound, Group, Label, Leaf, Rule
from moorage.model.entities import Node, Spec
from moorage.model.nodes import NODE, Device, cpu_for
from moorage.model.wire import Json
from moorage.prediction.draft import Draft, quantities, rounded
from moorage.scheduling.capacity import free_on_open_nodes
from moorage.scheduling.more_nodes import more_nodes
from moorage.scheduling.obstacles import in_words, some_of
from moorage.search.kernels.layout import OPEN
from moorage_schemas.limits import MAX_AMOUNT, MAX_CORES, MAX_DEVICES

MOST_NEW_NODES = 1000
MOST_CHANGED_NODES = 16
ROUNDS = 4
"""Requests that are ahead in the queue may take the first new nodes."""


def reopen(draft: Draft) -> None:
    """Uncordon nodes that would take a member."""
    spec, nodes = draft.request.spec, _by_slot(draft.state) if draft.request.waiting else []
    opened: list[str] = []
    for node in nodes:
        if draft.has_started or len(opened) == MOST_CHANGED_NODES:
            break
        is_only_cordoned = not (node.open or _is_out_of_reach(node))
        if is_only_cordoned and _has_room(draft, node) and not checker.objection(spec, node):
            draft.send("uncordon", node=node.id)
            opened.append(node.id)
    if opened:
        draft.say(f"uncordon {some_of(opened)}")


def remove_taints(draft: Draft) -> None:
    spec = draft.request.spec
    for node in _by_slot(draft.state) if draft.selector.columns.taints else ():
        barring = node.taints - spec.tolerates
        is_allowed = barring and node.open and all(rule.admits(node) for rule in spec.rules)
        if is_allowed and _has_room(draft, node):
            draft.send("node", id=node.id, taints=sorted(node.taints - barring))
            draft.say(f"take the taint {some_of(sorted(barring))} off {node.id}")
            return


def reopen_homes(draft: Draft) -> None:
    """Bring back the nodes that members are pinned to."""
    state = draft.state
    for node_id, members in _homes(draft).items():
        if (node := state.nodes.get(node_id)) is None:
            fields, size = _made_to_measure(state, draft.request.spec, members, node_id)
            draft.send("node", **fields | {"id": node_id})
            draft.say(f"add {node_id} again with {size}")
        elif not node.open:
            draft.say(f"{'bring back' if _is_out_of_reach(node) else 'uncordon'} {node_id}")
            if node.down:
                draft.send("node", id=node_id)
            if node.fields.get("silent"):
                draft.send("heartbeat", node=node_id, agent=state.tables.agents[node_id].agent)
            if node.fields.get("cordoned"):
                draft.send("uncordon", node=node_id)


def enlarge_homes(draft: Draft) -> None:
    for node_id, members in _homes(draft).items():
        _enlarge(draft, draft.state.nodes[node_id], members)


def enlarge_nearest(draft: Draft) -> None:
    """Of the nodes that its rules allow, the one that lacks the least."""
    selector, request = draft.selector, draft.request
    allowed = (selector.survey(request.spec).verdicts >= 0) & (selector.columns.values[OPEN] > 0)
    lack = np.where(allowed, 0, np.inf)
    for name, amount in request.spec.amounts:
        lack += np.maximum(1 - free_on_open_nodes(selector, name) / amount, 0)
    if allowed.any() and (node := selector.columns.nodes[int(lack.argmin())]):
        _enlarge(draft, node, request.unplaced())


def add_copies(draft: Draft) -> None:
    """Add nodes like one that the pool has."""
    request, added = draft.request, Counter[str]()
    for _ in range(ROUNDS):
        more = request.waiting and more_nodes(
            draft.selector, request, indexes.size(request.waiting)
        )
        if not more or added.total() + more[0] > MOST_NEW_NODES:
            break
        copies, model = more
        fields = _description(draft.state.nodes[model])
        for node_id in islice(_new_names(draft.state), copies):
            draft.send("node", id=node_id, **fields)
        added[model] += copies
    if added:
        draft.say("add " + " and ".join(f"{_nodes(n)} like {like}" for like, n in added.items()))


def add_made_to_measure(draft: Draft) -> None:
    """Add nodes with just the room and the labels that it needs."""
    request, sizes = draft.request, Counter[str]()
    each = _members_a_node(request.spec, indexes.size(request.waiting))
    wanted = ceil(indexes.size(request.waiting) / max(each, 1))
    if wanted > MOST_NEW_NODES:
        return
    for node_id in islice(_new_names(draft.state), wanted * ROUNDS):
        if not request.waiting:
            break
        fields, size = _made_to_measure(draft.state, request.spec, each, node_id)
        draft.send("node", **fields)
        sizes[size] += 1
    if sizes:
        draft.say("add " + " and ".join(f"{_nodes(n)} with {size}" for size, n in sizes.items()))


def _made_to_measure(
    state: ClusterState, spec: Spec, members: int, node_id: str
) -> tuple[Json, str]:
    """The fields of a `node` command, and the same in words."""
    capacity = Counter({name: amount * members for name, amount in spec.amounts})
    capacity["cpu"] += cpu_for(spec.ecu, spec.cores, (1, 1)) * members
    sizes = {name: rounded(name, amount, True) for name, amount in (+capacity).items()}
    devices = [
        Device(capacity=dict(option.amounts), id=f"d{number}", kind=option.kinds[0])
        for number, option in enumerate(claim.options[0] for claim in spec.claims * members)
    ]
    labels, own_domains = _labels(spec)
    words = [in_words(sizes)] * bool(sizes)
    words += [
        f"{n} {kind} device{'s' * (n > 1)}"
        for kind, n in Counter(d["kind"] for d in devices).items()
    ]
    words += [f"the label {key}={value}" for key, value in labels.items() if key != NODE]
    words += [f"a {scope} of its own" for scope in own_domains]
    labels |= dict.fromkeys(own_domains, node_id)
    if (named := labels.pop(NODE, None)) and named not in state.nodes:
        node_id = named
        words.append(f"the name {named}")
    fields: Json = {"id": node_id, "capacity": quantities(sizes)}
    fields |= {"labels": labels} if labels else {}
    fields |= {"devices": list(map(_device, devices))} if devices else {}
    return fields, " and ".join(words) or "any capacity"


def _labels(spec: Spec) -> tuple[dict[str, str], list[str]]:
    """The labels that its rules ask for, and the scopes at which any new domain would do."""
    labels: dict[str, str] = {}
    leaves = [leaf for rule in spec.rules for leaf in _one_way(rule)]
    for leaf in leaves:
        if isinstance(leaf, Label) and leaf.wanted:
            same_key = [each for each in leaves if isinstance(each, Label) and each.key == leaf.key]
            allowed = (v for v in leaf.values if all((v in r.values) == r.wanted for r in same_key))
            labels[leaf.key] = min(allowed, default=min(leaf.values))
    for leaf in leaves:
        if isinstance(leaf, Bound) and leaf.low > leaf.own and leaf.scope != NODE:
            at = leaf.tag_count.at
            labels.setdefault(leaf.scope, max(sorted(at), key=at.__getitem__, default="new"))
    scopes = {leaf.scope for leaf in leaves if not isinstance(leaf, Label)}
    return labels, sorted(scopes - labels.keys() - {NODE})


def _one_way(rule: Rule) -> Iterator[Leaf]:
    """Rules that between them satisfy this one."""
    if isinstance(rule, Group):
        for part in rule.parts[:1] if rule.any else rule.parts:
            yield from _one_way(part)
    else:
        yield rule


def _members_a_node(spec: Spec, waiting: int) -> int:
    bounds = [leaf for rule in spec.rules for leaf in _one_way(rule) if isinstance(leaf, Bound)]
    most = [waiting, *(leaf.high for leaf in bounds if leaf.own)]
    most += [MAX_AMOUNT // amount for _, amount in spec.usage if amount]
    most += [MAX_DEVICES // len(spec.claims)] if spec.claims else []
    most += [MAX_CORES // spec.cores] if spec.cores else []
    return min(most)


def _enlarge(draft: Draft, node: Node, members: int) -> None:
    capacity, ratios = node.fields.get("capacity", {}), node.fields.get("overcommit", {})
    larger = {
        name: rounded(name, capacity.get(name, 0) + ceil(short / ratios.get(name, 1)), True)
        for name, amount in draft.request.spec.charge(node)
        if (short := amount * members - node.unused(name)) > 0
    }
    if larger:
        draft.send("node", id=node.id, capacity=quantities(capacity | larger))
        draft.say(f"enlarge {node.id} to {in_words(larger)}")


def _description(node: Node) -> Json:
    """The fields of a `node` command that makes another like it."""
    names = "labels", "overcommit", "core_speed", "taints"
    fields: Json = {name: value for name, value in node.fields.items() if name in names and value}
    if devices := node.fields.get("devices"):
        fields["devices"] = list(map(_device, devices))
    return {"capacity": quantities(node.fields.get("capacity", {})), **fields}


def _device(device: Device) -> Json:
    return {"id": device["id"], "kind": device["kind"], "capacity": quantities(device["capacity"])}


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


def _new_names(state: ClusterState) -> Iterator[str]:
    return (name for number in count(1) if (name := f"new-{number}") not in state.nodes)


def _nodes(number: int) -> str:
    return f"{number} node{'s' * (number > 1)}"
