"""How much of what nodes physically have is measured to be in use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node
from moorage.model.forecasts import MEASURED
from moorage.model.usage import has_reports, node_use, physical

HOT_SHARE = 0.9


class Heat(NamedTuple):
    """Of one resource, on a node or in a pool."""

    used: int = 0
    physical: int = 0
    reporting: int = 0
    silent: int = 0
    """The members whose use is not known, and so is not in `used`."""

    @property
    def share(self) -> float:
        return self.used / self.physical if self.physical else 0.0


def heat_of(state: ClusterState, node: Node) -> dict[str, Heat]:
    """A resource is left out where nothing is known of it: members run, and none reports it."""
    return known(every_heat_of(state, node)) if has_reports(state) else {}


def known(found: Mapping[str, Heat]) -> dict[str, Heat]:
    return {name: heat for name, heat in found.items() if heat.reporting or not heat.silent}


def every_heat_of(state: ClusterState, node: Node) -> dict[str, Heat]:
    found = {}
    for name in MEASURED:
        if has := physical(node, name):
            use = node_use(state, node, name)
            found[name] = Heat(use.used, has, use.reporting, use.silent)
    return found


def is_hot(heat: Mapping[str, Heat]) -> bool:
    return any(each.share >= HOT_SHARE for each in heat.values())


def total(heats: Iterable[Mapping[str, Heat]]) -> dict[str, Heat]:
    by_name: dict[str, list[Heat]] = {}
    for heat in heats:
        for name, each in heat.items():
            by_name.setdefault(name, []).append(each)
    return {name: Heat(*map(sum, zip(*each, strict=True))) for name, each in by_name.items()}


def of_nodes_up(state: ClusterState) -> list[dict[str, Heat]]:
    """Empty in a pool with no reports. A scrape calls it on another thread, so it copies."""
    nodes = list(state.nodes.values()) if has_reports(state) else []
    return [every_heat_of(state, node) for node in nodes if not node.down]
