"""Which nodes to add to a pool that lacks headroom."""

from __future__ import annotations

from typing import cast

from moorage.model.changes import SetNode
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Spec
from moorage.model.equipment import SEPARATOR
from moorage.model.nodes import CLOSERS, NODE, NodeFields
from moorage.model.settings import Headroom
from moorage.scheduling.pins import could_return

MOST_NEW_NODES = 32


def model_node(state: ClusterState, spec: Spec | None = None) -> Node | None:
    """The largest, of those that could hold that work."""
    able = (each for each in state.nodes.values() if not spec or could_return(spec, each))
    return max(able, key=_size, default=None)


def spare_labels(model: Node, headroom: Headroom, name: str) -> dict[str, str]:
    """A copy is in a domain of its own, or it would fail with its model."""
    own = {} if headroom.scope == NODE else {headroom.scope: name}
    return model.fields.get("labels", {}) | own


def spares_in_words(count: int, model: Node, headroom: Headroom) -> str:
    own = f"{', each' * (count > 1)} in a new {headroom.scope}" * (headroom.scope != NODE)
    return f"{count} node{'s' * (count > 1)} like {model.id}{own}"


def add_spare(state: ClusterState, model: Node, headroom: Headroom) -> None:
    """On a trial."""
    name = f"{SEPARATOR}spare {len(state.nodes)}"
    labels, slot = spare_labels(model, headroom, name), state.spare_slot()
    state.apply(SetNode(name, opened(model.fields) | {"labels": labels, "slot": slot}))


def opened(fields: NodeFields) -> NodeFields:
    return cast(NodeFields, {name: each for name, each in fields.items() if name not in CLOSERS})


def _size(node: Node) -> tuple[bool, int, int, int]:
    return not node.taints, node.limits.get("memory", 0), node.limits.get("cpu", 0), -node.slot
