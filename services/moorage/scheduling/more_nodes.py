"""Says how many more nodes, like one that the pool has, would let a waiting request start."""

from __future__ import annotations

from bisect import bisect_left
from functools import partial

import numpy as np

from moorage.model import checker, indexes
from moorage.model.constraints import Bound
from moorage.model.entities import Node, Request, Spec
from moorage.model.nodes import NODE
from moorage.model.room import lack_of_room
from moorage.scheduling import capacity
from moorage.search.gangs import one_by_one, room_for, start_members
from moorage.search.index.totals import count_when_empty
from moorage.search.kernels.compiled import Floats, Ints, Mask
from moorage.search.kernels.devices import KIND
from moorage.search.kernels.layout import OPEN, PACE
from moorage.search.queries import Waive
from moorage.search.selector import NodeSelector

MOST_SHAPES = 8
"""The unlike nodes that are tried, the most promising first."""
LARGEST_TRIAL = 1000
"""A larger gang gets advice only if no rule ties its nodes to each other."""
_NEVER = 1 << 40


def more_nodes(selector: NodeSelector, request: Request, need: int) -> tuple[int, str] | None:
    """The fewest more nodes that would let `need` members start, and the node to copy.

    Of the shapes that need equally few, it names the smallest. None if none was found to do.
    """
    spec, columns = request.spec, selector.columns
    columns.sync()
    facts = spec.terms.facts
    if not selector.state.nodes or (facts and facts.tie):  # no new node has what ties it
        return None
    ruled = bool(spec.rules or columns.taints or columns.too_small_for(spec))
    for tag_count in spec.counted_in:
        ruled = ruled or bool(tag_count.maximums or tag_count.watchers)
    has_files = facts and facts.volumes
    if need == 1 and spec.amounts and not (spec.equipped or spec.wakes_on_arrivals or has_files):
        # Rules seldom bar a copy of the smallest, and then no other node need be read.
        if (model := _smallest_with_room(selector, spec)) is None:
            return None
        if not ruled or _count(selector, request, need, model, 1, ruled):
            return 1, model.id
    room = capacity.room_when_empty(selector, spec)
    for options, _ in spec.claims:
        room *= columns.device_table.with_kind(tuple(k for option in options for k in option.kinds))
    if ruled:
        room *= _lawful_when_empty(selector, spec)
    for node in selector.nodes_at(room >= 1) if facts and facts.volumes else ():
        # A copy would not have the files on its local storage.
        if facts and node.facts and any(each.pool in node.facts.local for each in facts.volumes):
            room[node.slot] = 0
    least = _at_least(selector, spec, need, room) if need > 1 else None
    models = (
        columns.nodes.copy()
        if least is not None or spec.wakes_on_arrivals or spec.equipped
        else columns.nodes
    )
    # Fewest nodes first, then the smallest.
    ranks = np.where(room >= 1, room if least is None else least * 2.0**21 + room, np.inf)
    best = None
    for _ in range(MOST_SHAPES):
        slot = int(ranks.argmin())
        fewest, model = 1 if least is None else int(least[slot]), models[slot]
        if model is None or ranks[slot] >= _NEVER or (best and best[0] <= fewest):
            break
        count = _count(selector, request, need, model, fewest, ruled)
        if count and (best is None or count < best[0]):
            best = count, model.id
        if count == fewest:
            break
        ranks[_alike(selector, spec, model)[: len(ranks)]] = np.inf
    return best


def _smallest_with_room(selector: NodeSelector, spec: Spec) -> Node | None:
    """Where only capacity matters, one node of each kind speaks for the rest."""
    columns = selector.columns
    demands = columns.demands(spec.amounts)
    slots = columns.unlike()
    room = np.empty(len(slots), np.float32)
    while (smallest := count_when_empty(columns.weights, demands, slots, room)) >= 0:
        model = columns.nodes[int(slots[smallest])]
        if model and all(amount <= model.limits.get(name, 0) for name, amount in spec.amounts):
            return model
        slots = slots[room[: len(slots)] != room[smallest]]
    return None


def _lawful_when_empty(selector: NodeSelector, spec: Spec) -> Mask:
    """The slots whose copies the rules would let the first member on: same labels, new name."""
    columns = selector.columns
    query = selector.query(spec, Waive.OWN_MINIMUMS)
    names = columns.scope_row(NODE)
    values = columns.values.copy()
    values[OPEN] = values[names] > 0
    values[names] = columns.code(capacity.copy_id(0))
    lawful: Mask = selector.survey_of(values, query).verdicts >= 0
    for lone, scope in checker.lone_carriers(spec):
        lawful &= selector.beside(lone.node, scope) & (scope != NODE)
    return lawful


def _at_least(selector: NodeSelector, spec: Spec, need: int, room: Floats) -> Ints:
    """For each slot, no more copies of its node than a gang needs."""
    present, each = room_for(selector, spec, 0), room.astype(np.int64)
    missing = np.full(len(each), need - present.sum())
    for rule in spec.rules:
        if not isinstance(rule, Bound) or not rule.own:
            continue
        if rule.tag_count.scope == NODE:
            each = np.minimum(each, rule.high) * (
                each >= (need if rule.is_self_affinity else rule.low)
            )
            continue
        codes = selector.domains(rule.tag_count.scope)
        totals = np.minimum(np.bincount(codes, present).astype(np.int64), rule.high)
        elsewhere = 0 if rule.is_self_affinity else totals.sum() - totals[codes]
        missing = np.maximum(missing, need - elsewhere - totals[codes])
        each *= elsewhere + rule.high >= need
    return np.where(each, np.maximum(-(-missing // np.maximum(each, 1)), 1), _NEVER)


def _count(
    selector: NodeSelector, request: Request, need: int, model: Node, fewest: int, ruled: bool
) -> int | None:
    """How many copies of one node it really takes."""
    spec = request.spec
    if need == 1 and not spec.wakes_on_arrivals and not spec.equipped:
        copy = Node(capacity.copy_id(0), capacity.blank_fields(model, model.slot))
        refused = lack_of_room(spec.amounts, copy) or checker.objection(spec, copy)
        return None if refused else 1
    if not spec.wakes_on_arrivals and (need == 1 or _tag_scopes(spec) <= {NODE}):
        return _count_node_by_node(selector, request, need, model, ruled)
    if need > LARGEST_TRIAL:
        return None
    would_start = partial(_would_start, selector, request, need, model)
    if would_start(fewest):
        return fewest
    if fewest >= need or not would_start(need):
        return None
    return bisect_left(range(need), True, fewest + 1, key=would_start)


def _count_node_by_node(
    selector: NodeSelector, request: Request, need: int, model: Node, ruled: bool
) -> int | None:
    """Where no node's members bear on another's, one new node speaks for any number."""
    with selector.state.trial():
        if ruled:
            missing = need - one_by_one(selector, request, need - 1, 0)
        else:
            missing = max(need - int(selector.survey(request.spec).copies.sum()), 1)
        copy = capacity.add_empty_copy(selector.state, model, 0)
        each = one_by_one(selector, request, missing, 0, selector.beside(copy, NODE))
    return -(-missing // each) if each else None


def _would_start(
    selector: NodeSelector, request: Request, need: int, model: Node, count: int
) -> bool:
    with selector.state.trial():
        for number in range(count):
            capacity.add_empty_copy(selector.state, model, number)
        return start_members(selector, request, need, indexes.size(request.waiting), 0) > 0


def _tag_scopes(spec: Spec) -> set[str]:
    minded = [
        tag_count for tag_count in spec.counted_in if tag_count.maximums or tag_count.watchers
    ]
    return {tag_count.scope for tag_count in (*spec.reads, *minded)}


def _alike(selector: NodeSelector, spec: Spec, model: Node) -> Mask:
    """The slots whose copies this spec could not tell from those of the model."""
    columns = selector.columns
    columns.sync()
    alike = np.ones(len(columns.nodes), np.bool_)
    for scope in _tag_scopes(spec) - {NODE}:
        alike = selector.beside(model, scope, alike)
    for name, _ in spec.amounts:
        row = columns.resource_row(name)
        alike &= columns.weights[row] == columns.weights[row, model.slot]
    if spec.equipped:
        alike &= columns.values[PACE] == columns.values[PACE, model.slot]
        kinds = columns.device_table.values[:, :, KIND]
        alike &= (kinds == kinds[model.slot]).all(axis=1)
    return alike
