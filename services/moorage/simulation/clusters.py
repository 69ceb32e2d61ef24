"""Clusters of other sizes after the pattern of one, and the mix of nodes in each."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from moorage.formats.words import counted
from moorage.model.plain_json import Json
from moorage.model.terms import text_of
from moorage.simulation.scenario import Failure, Scenario
from moorage_schemas.quantities import published, readable, stored

MOST_KINDS_SHOWN = 8


class Kind(NamedTuple):
    nodes: int
    failing: int
    capacity: dict[str, int | float]
    overcommit: dict[str, float]
    devices: dict[str, int]
    """How many of each kind."""
    labels: dict[str, str]

    def worded(self) -> str:
        words = [f"{n}={readable(n, stored(n, amount))}" for n, amount in self.capacity.items()]
        words += [counted(count, f"{kind} device") for kind, count in self.devices.items()]
        words += [f"{name} overcommit {ratio:g}" for name, ratio in self.overcommit.items()]
        words += [f"{key}={value}" for key, value in self.labels.items()]
        fail = f" ({self.failing:,} failing)" if self.failing else ""
        return f"{self.nodes:,} \u00d7 {', '.join(words)}{fail}"


def mix(scenario: Scenario) -> list[Kind]:
    """The commonest kind first."""
    groups: dict[str, list[Json]] = defaultdict(list)
    for node in scenario.nodes:
        groups[text_of(_kind_of(node, scenario.failures))].append(node)
    kinds = [
        Kind(
            len(alike),
            sum(fails(node, scenario.failures) for node in alike),
            **_kind_of(alike[0], scenario.failures),
        )
        for alike in groups.values()
    ]
    return sorted(kinds, key=lambda kind: -kind.nodes)


def worded_mix(scenario: Scenario) -> str:
    kinds = mix(scenario)
    words = [kind.worded() for kind in kinds[:MOST_KINDS_SHOWN]]
    if rest := kinds[MOST_KINDS_SHOWN:]:
        words.append(f"{sum(kind.nodes for kind in rest):,} of {counted(len(rest), 'other kind')}")
    return "; ".join(words)


def fails(node: Json, failures: Sequence[Failure]) -> bool:
    return any(each.takes(node["id"], node.get("labels") or {}) for each in failures)


def always_kept(scenario: Scenario) -> set[str]:
    """The nodes that the workload or a failure names, and one of each domain that fails."""
    named = {name for failure in scenario.failures for name in failure.nodes}
    kept = (named | scenario.needed_nodes) & {node["id"] for node in scenario.nodes}
    for label in {label for failure in scenario.failures for label in failure.labels}:
        domain = [n["id"] for n in scenario.nodes if label in (n.get("labels") or {}).items()]
        if kept.isdisjoint(domain):
            kept.update(domain[:1])
    return kept


def cluster_of(count: int, scenario: Scenario) -> list[Json]:
    """That many, with each open kind in proportion. A copy is in the domains of its model."""
    always = always_kept(scenario)
    opened = [node for node in scenario.nodes if not node.get("closed")] or scenario.nodes
    # Labels such as a rack can make every node a kind of its own, so they only order alike ones.
    in_turn = _interleaved(opened, lambda node: node | {"id": ""})
    in_turn = _interleaved(in_turn, lambda node: _kind_of(node, scenario.failures))
    others = [node["id"] for node in in_turn if node["id"] not in always]
    kept = always.union(others[: max(count - len(always), 0)])
    nodes = [node for node in scenario.nodes if node["id"] in kept]
    for index in range(len(in_turn), len(in_turn) + count - len(nodes)):
        model = in_turn[index % len(in_turn)]
        # With its model's source, a copy would be pruned as a node that the source does not list.
        copy = {name: value for name, value in model.items() if name != "source"}
        nodes.append(copy | {"id": f"{model['id']}+{index // len(in_turn)}"})
    return nodes


def _interleaved(nodes: Sequence[Json], kind_of: Callable[[Json], Json]) -> list[Json]:
    """So that any first few hold the kinds in proportion."""
    kinds: dict[str, list[Json]] = defaultdict(list)
    for node in nodes:
        kinds[text_of(kind_of(node))].append(node)
    turns = {
        node["id"]: (index + 0.5) / len(alike)
        for alike in kinds.values()
        for index, node in enumerate(alike)
    }
    return sorted(nodes, key=lambda node: turns[node["id"]])


def _kind_of(node: Json, failures: Sequence[Failure]) -> Json:
    keys = {"zone", *(key for failure in failures for key, _ in failure.labels)}
    capacity = sorted((node.get("capacity") or {}).items())
    return {
        "capacity": {name: published(name, stored(name, amount)) for name, amount in capacity},
        "overcommit": {
            n: ratio for n, ratio in (node.get("overcommit") or {}).items() if ratio != 1
        },
        "devices": dict(Counter(device["kind"] for device in node.get("devices") or ())),
        "labels": {key: v for key, v in (node.get("labels") or {}).items() if key in keys},
    }
