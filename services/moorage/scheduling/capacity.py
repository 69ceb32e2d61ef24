"""What the open nodes have room for: now, in total, and if they were empty."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from moorage.model import checker, room
from moorage.model.changes import SetNode
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Request, Spec
from moorage.model.equipment import Claim, Option
from moorage.model.nodes import NODE, PHYSICAL, NodeFields, cpu_for
from moorage.scheduling.obstacles import NoSuchDevice, Obstacle, ShortOfCores, ShortOfDevices
from moorage.search.index.columns import Columns
from moorage.search.index.totals import count_when_empty
from moorage.search.kernels.compiled import Floats, Ints
from moorage.search.kernels.layout import NOTHING, OPEN, PACE, SLOTS
from moorage.search.policy import could_fit
from moorage.search.selector import NodeSelector

SPECS_LOOKED_AT = 64
SHAPES_TRIED = 8
"""Unlike nodes on which several claims are fitted, before one is taken to be large enough."""


def fits_nowhere(selector: NodeSelector, spec: Spec) -> bool:
    """Whether it asks for more of some resource than any open node has free."""
    columns = selector.columns
    return any(columns.free(name).most < amount for name, amount in spec.amounts)


def plainly_fits(state: ClusterState, spec: Spec, node: Node) -> bool:
    """The checker's word, where that is enough and quicker than the search's."""
    if spec.equipped or spec.depends_on or state.tables.stopping or state.tables.holds:
        return False
    if state.nodes.get(node.id) is not node:  # one that has been removed still reads as open
        return False
    return node.open and not (room.misfit(spec, node, None) or checker.objection(spec, node))


def free_on_open_nodes(selector: NodeSelector, name: str) -> Ints:
    columns = selector.columns
    row = columns.resource_row(name)
    free: Ints = np.maximum(columns.values[row], 0) * columns.values[OPEN]
    return free


def has_room_in_total(selector: NodeSelector, spec: Spec, need: int) -> bool:
    """If not, no moves can help."""
    if not has_in_total(selector, spec.amounts, need):
        return False
    return not (spec.equipped and lack_of_equipment(selector, spec, need))


def has_in_total(
    selector: NodeSelector, amounts: Iterable[tuple[str, int]], times: int = 1
) -> bool:
    for name, each in amounts:  # noqa: SIM110 (a generator takes as long as the test)
        if each * times > selector.columns.free(name).total:
            return False
    return True


def could_move_anything(selector: NodeSelector) -> bool:
    """False if no movable member fits on any node, so that no plan could have a first move."""
    specs = selector.state.specs
    if len(specs) > SPECS_LOOKED_AT:
        return True
    return any(
        spec.movable and not fits_nowhere(selector, spec)
        for spec in specs.values()
        if spec.requests
    )


def could_grow(selector: NodeSelector, request: Request, spec: Spec) -> bool:
    """Whether moves might make the room: the pool has it in total, and some node is that large."""
    columns = selector.columns
    columns.sync()
    more: Counter[str] = Counter()
    for node, amounts in room.growth(request, spec).items():
        for name, amount in amounts.items():
            more[name] += amount if node.open else amount - max(node.free.get(name, 0), 0)
    if any(amount > columns.free(name).total for name, amount in more.items()):
        return False
    if columns.too_small_for(spec) and room.outgrows_a_node(request, spec):
        return not is_too_large(selector, spec)
    return not spec.amounts or could_fit(columns, columns.demands(spec.amounts))


def lack_of_equipment(selector: NodeSelector, spec: Spec, need: int) -> Obstacle | None:
    """Too little in total of what its `ecu`, cores or claims take."""
    columns = selector.columns
    columns.sync()
    if spec.ecu or spec.cores:
        plain = dict(spec.amounts).get("cpu", 0)
        costs = np.array([plain + cpu_for(spec.ecu, spec.cores, pace) for pace in columns.paces])
        if (free_on_open_nodes(selector, "cpu") / costs[columns.values[PACE]]).sum() < need - 1e-9:
            return ShortOfCores(columns.free("cpu").total)
    for options, _ in spec.claims:
        kinds = _kinds(options)
        if not any(columns.device_table.count[kind] for kind in kinds):
            return NoSuchDevice(kinds)
        if all(option.amounts == options[0].amounts for option in options):
            for name, amount in options[0].amounts:
                total = _total(
                    columns.device_table.free(kinds, name) * columns.values[OPEN][:, None]
                )
                if total < amount * need:
                    return ShortOfDevices(kinds, name, amount, total)
    return None


def is_too_large(selector: NodeSelector, spec: Spec) -> bool:
    """Whether no open node could hold one member even when empty, rules aside."""
    selector.columns.sync()
    first = selector.columns.nodes[0]
    if first and first.open and not spec.equipped and room.could_hold(spec, first):
        return False
    for tried, node in enumerate(_large_enough(selector, spec), 1):
        if len(spec.claims) < 2 or tried > SHAPES_TRIED or _holds_all_claims(selector, spec, node):
            return False
    return True


def largest_limit(selector: NodeSelector, resource: str) -> int:
    """The most that one member could have of a resource on any open node."""
    columns = selector.columns
    if columns.scope_row(PHYSICAL) != NOTHING:
        return max(
            (n.largest(resource) for n in selector.state.nodes.values() if n.open), default=0
        )
    row = columns.resource_row(resource)
    inverses = np.where(columns.values[OPEN] > 0, columns.weights[row], 0)
    if not inverses.any():
        return 0
    node = columns.nodes[int(np.where(inverses > 0, inverses, np.inf).argmin())]
    return node.limits[resource] if node else 0


def room_when_empty(selector: NodeSelector, spec: Spec) -> Floats:
    """For each slot, no fewer members than an empty node of its capacity has room for."""
    if not spec.amounts:
        return (selector.domains(NODE) > 0) * np.float32(SLOTS)
    columns = selector.columns
    return copies_when_empty(columns, columns.demands(spec.amounts), np.arange(len(columns.nodes)))


def copies_when_empty(columns: Columns, demands: Ints, slots: Ints) -> Floats:
    copies = np.empty(len(slots), np.float32)
    count_when_empty(columns.weights, demands, slots, copies)
    return copies


def add_empty_copy(state: ClusterState, model: Node, number: int) -> Node:
    """For a trial: add a node like another."""
    state.apply(SetNode(copy_id(number), blank_fields(model, state.spare_slot())))
    return state.nodes[copy_id(number)]


def copy_id(number: int) -> str:
    return f"\0{number}"


def blank_fields(model: Node, slot: int) -> NodeFields:
    """What a node is, without the state that it is in."""
    fields = model.fields | {"slot": slot, "cordoned": False, "down": False, "silent": False}
    fields.pop("importing", None)
    return fields


def _large_enough(selector: NodeSelector, spec: Spec) -> Iterator[Node]:
    """One of each shape of open node that could hold its resources, and each claim by itself."""
    seen = []
    for slot in _hopeful_slots(selector, spec):
        node = selector.columns.nodes[slot]
        if node is None or spec.cores > node.whole_cores:
            continue
        if not room.could_hold(spec, node):
            continue
        devices = node.fields.get("devices")
        if devices not in seen and all(_could_meet(claim, node) for claim in spec.claims):
            seen.append(devices)
            yield node


def _hopeful_slots(selector: NodeSelector, spec: Spec) -> Iterator[int]:
    """The open slots that may be large enough. The first of each kind usually settles it."""
    columns = selector.columns
    columns.sync()
    if spec.amounts:
        demands, samples = columns.demands(spec.amounts), columns.unlike()
        if not len(large := samples[copies_when_empty(columns, demands, samples) >= 1]):
            return
        if not spec.claims:
            yield from large[columns.values[OPEN, large] > 0]
    hopeful = (room_when_empty(selector, spec) >= 1) & (columns.values[OPEN] > 0)
    for options, _ in spec.claims:
        hopeful &= columns.device_table.with_kind(_kinds(options))
    yield from map(int, np.flatnonzero(hopeful))


def _could_meet(claim: Claim, node: Node) -> bool:
    for option in claim.options:
        devices = node.fields.get("devices", ())
        sizes = [device["capacity"] for device in devices if device["kind"] in option.kinds]
        if claim.span != "one":
            sizes = [sum(map(Counter, sizes), Counter[str]())]
        if any(all(size.get(name, 0) >= n for name, n in option.amounts) for size in sizes):
            return True
    return False


def _holds_all_claims(selector: NodeSelector, spec: Spec, model: Node) -> bool:
    with selector.state.trial():
        copy = add_empty_copy(selector.state, model, 0)
        return room.misfit(spec, copy, selector.grant(spec, copy)) is None


def _kinds(options: list[Option]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(kind for option in options for kind in option.kinds))


def _total(amounts: Ints) -> int:
    """Summed in halves, because the whole may overflow 64 bits and a float would round it."""
    return (int((amounts >> 32).sum()) << 32) + int((amounts & 0xFFFFFFFF).sum())
