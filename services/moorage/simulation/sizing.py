"""Finds the fewest nodes that carry a workload, by doubling and then bisection."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from moorage.formats.reading import InputError
from moorage.model.plain_json import Json
from moorage.model.terms import text_of
from moorage.simulation.compare import Runner
from moorage.simulation.result import Result
from moorage.simulation.scenario import Scenario

MOST_NODES = 100_000
MOST_GROWTH = 64
"""The search gives up at this many times the nodes given, or at 4,096 if that is more."""


@dataclass
class Sizing:
    too_few: int
    enough: int | None = None
    results: list[Result] = field(default_factory=list)
    """With `enough` nodes."""


def cluster_of(count: int, scenario: Scenario) -> list[Json]:
    """That many nodes: those that fail, and others of each kind in proportion."""
    failing = _failing(scenario)
    kinds: dict[str, list[Json]] = defaultdict(list)
    for node in scenario.nodes:
        kinds[text_of(node | {"id": ""})].append(node)
    turns = {
        node["id"]: (index + 0.5) / len(alike)
        for alike in kinds.values()
        for index, node in enumerate(alike)
    }
    in_turn = sorted(scenario.nodes, key=lambda node: turns[node["id"]])
    kept = set(sorted(turns, key=lambda name: (name not in failing, turns[name]))[:count])
    nodes = [node for node in scenario.nodes if node["id"] in kept]
    for index in range(len(nodes), count):
        model = in_turn[index % len(in_turn)]
        nodes.append(model | {"id": f"{model['id']}+{index // len(in_turn)}"})
    return nodes


def size(runner: Runner, scenarios: dict[str, Scenario]) -> dict[str, Sizing]:
    """For each scenario, a count that meets its limits with every seed, where one fewer fails."""
    found = {name: Sizing(len(_failing(scenario))) for name, scenario in scenarios.items()}
    while True:
        counts = {
            name: count
            for name, sizing in found.items()
            if (count := _next_count(name, sizing, len(scenarios[name].nodes)))
        }
        if not counts:
            return found
        trials = {
            name: scenarios[name]._replace(nodes=cluster_of(count, scenarios[name]))
            for name, count in counts.items()
        }
        outcomes = runner.compare(trials)
        for name, count in counts.items():
            if name in outcomes:
                found[name].enough, found[name].results = count, outcomes[name]
            else:
                found[name].too_few = count


def _next_count(name: str, sizing: Sizing, given: int) -> int | None:
    if sizing.enough is not None:
        middle = (sizing.too_few + sizing.enough) // 2
        return middle if middle > sizing.too_few else None
    most = min(max(given * MOST_GROWTH, 4096), MOST_NODES)
    if sizing.too_few >= most:
        raise InputError(
            f"even {sizing.too_few:,} such nodes do not meet the limits under {name}; "
            "some requests may fit no node, or be held back by a rule or a quota"
        )
    return given if sizing.too_few < given else min(2 * sizing.too_few, most)


def _failing(scenario: Scenario) -> set[str]:
    return {name for failure in scenario.failures for name in failure.nodes}
