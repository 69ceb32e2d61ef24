"""Remedies that add nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator
from itertools import count, islice
from math import ceil

from moorage.model import indexes
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Bound, Group, Label, Leaf, Rule, stands_for_facts
from moorage.model.entities import Node, Spec
from moorage.model.facts import NO_FACTS
from moorage.model.nodes import NODE, Device, cpu_for
from moorage.model.plain_json import Json
from moorage.prediction.draft import Draft, quantities, rounded
from moorage.prediction.fact_remedies import facts_with
from moorage.scheduling.more_nodes import more_nodes
from moorage.scheduling.obstacles import in_words
from moorage_schemas.limits import MAX_AMOUNT, MAX_CORES, MAX_DEVICES

MOST_NEW_NODES = 5000


def add_copies(draft: Draft) -> None:
    """Add nodes like one that the pool has."""
    request, added = draft.request, Counter[str]()
    for _ in range(draft.rounds):
        more = request.waiting and more_nodes(
            draft.selector, request, indexes.size(request.waiting)
        )
        if not more or added.total() + more[0] > MOST_NEW_NODES:
            break
        copies, model = more
        fields, taken = description(draft.state.nodes[model]), _taken(draft.state)
        for node_id in islice(new_names(draft.state), copies):
            draft.send("node", id=node_id, **fields)
        added[model] += copies
        if _taken(draft.state) == taken:
            break
    if added:
        draft.say("add " + " and ".join(f"{_nodes(n)} like {like}" for like, n in added.items()))


def add_made_to_measure(draft: Draft) -> None:
    """Add nodes with just the room and the labels that it needs."""
    request, sizes = draft.request, Counter[str]()
    each = members_a_node(request.spec, indexes.size(request.waiting))
    wanted = ceil(indexes.size(request.waiting) / max(each, 1))
    if wanted > MOST_NEW_NODES or _lacks_company(draft):
        return
    names = new_names(draft.state)
    for _ in range(min(draft.rounds, MOST_NEW_NODES // max(wanted, 1))):
        taken = _taken(draft.state)
        for node_id in islice(names, wanted):
            if request.waiting:
                fields, size = made_to_measure(draft.state, request.spec, each, node_id)
                draft.send("node", **fields)
                sizes[size] += 1
        if _taken(draft.state) == taken:  # nobody could use them
            break
    if sizes:
        draft.say("add " + " and ".join(f"{_nodes(n)} with {size}" for size, n in sizes.items()))


def made_to_measure(
    state: ClusterState, spec: Spec, members: int, node_id: str
) -> tuple[Json, str]:
    """The fields of a `node` command, and the same in words."""
    capacity = Counter({name: amount * members for name, amount in spec.amounts})
    capacity["cpu"] += cpu_for(spec.ecu, spec.cores, (1, 1)) * members
    sizes = {name: rounded(name, amount, True) for name, amount in (+capacity).items()}
    devices = devices_for(spec, members, ())
    labels, own_domains = _labels(spec)
    words = [in_words(sizes)] * bool(sizes)
    words += [
        f"{n} {kind} device{'s' * (n > 1)}"
        for kind, n in Counter(d["kind"] for d in devices).items()
    ]
    words += [f"the label {key}={value}" for key, value in labels.items() if key != NODE]
    words += [f"a {scope} of its own" for scope in own_domains]
    words += NO_FACTS.lacks(spec.terms.facts) if spec.terms.facts else ()
    labels |= dict.fromkeys(own_domains, node_id)
    if (named := labels.pop(NODE, None)) and named not in state.nodes:
        node_id = named
        words.append(f"the name {named}")
    fields: Json = {"id": node_id, "capacity": quantities(sizes)}
    fields |= {"labels": labels} if labels else {}
    fields |= {"devices": list(map(device_fields, devices))} if devices else {}
    fields |= {"facts": facts_with(None, spec.terms.facts)} if spec.terms.facts else {}
    return fields, " and ".join(words) or "any capacity"


def devices_for(spec: Spec, members: int, taken: Container[str]) -> list[Device]:
    names = (name for number in count() if (name := f"d{number}") not in taken)
    return [
        Device(capacity=dict(option.amounts), id=next(names), kind=option.kinds[0])
        for option in (claim.options[0] for claim in spec.claims * members)
    ]


def _labels(spec: Spec) -> tuple[dict[str, str], list[str]]:
    """The labels that its rules ask for, and the scopes at which any new domain would do."""
    labels: dict[str, str] = {}
    written = [rule for rule in spec.rules if not stands_for_facts(rule)]
    leaves = [leaf for rule in written for leaf in _one_way(rule)]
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


def members_a_node(spec: Spec, waiting: int) -> int:
    bounds = [leaf for rule in spec.rules for leaf in _one_way(rule) if isinstance(leaf, Bound)]
    most = [waiting, *(leaf.high for leaf in bounds if leaf.own)]
    most += [MAX_AMOUNT // amount for _, amount in spec.usage if amount]
    most += [MAX_DEVICES // len(spec.claims)] if spec.claims else []
    most += [MAX_CORES // spec.cores] if spec.cores else []
    return min(most)


def description(node: Node) -> Json:
    """The fields of a `node` command that makes another like it."""
    names = "labels", "overcommit", "core_speed", "taints", "facts"
    fields: Json = {name: value for name, value in node.fields.items() if name in names and value}
    if devices := node.fields.get("devices"):
        fields["devices"] = list(map(device_fields, devices))
    return {"capacity": quantities(node.fields.get("capacity", {})), **fields}


def device_fields(device: Device) -> Json:
    return {"id": device["id"], "kind": device["kind"], "capacity": quantities(device["capacity"])}


def _lacks_company(draft: Draft) -> bool:
    """Whether it needs a tag that nothing carries. Each new node wakes the whole queue in vain."""
    carriers = draft.state.tag_counts.carriers_of
    return any(
        isinstance(rule, Bound) and not any(each.requests for each in carriers(rule.tag_count))
        for rule in draft.request.spec.minimums
    )


def _taken(state: ClusterState) -> int:
    """Rises whenever anything starts on a node, or is to move to one."""
    return state.generation + state.moves + len(state.tables.holds)


def new_names(state: ClusterState) -> Iterator[str]:
    return (name for number in count(1) if (name := f"new-{number}") not in state.nodes)


def _nodes(number: int) -> str:
    return f"{number} node{'s' * (number > 1)}"
