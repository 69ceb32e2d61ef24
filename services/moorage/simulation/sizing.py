"""Finds the fewest nodes that carry a workload, by doubling and then bisection."""

from __future__ import annotations

from dataclasses import dataclass, field

from moorage.formats.reading import InputError
from moorage.simulation.clusters import always_kept, cluster_of, fails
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


def size(runner: Runner, scenarios: dict[str, Scenario]) -> dict[str, Sizing]:
    """For each scenario, a count that meets its limits with every seed, where one fewer fails."""
    found = {name: Sizing(_surely_too_few(scenario)) for name, scenario in scenarios.items()}
    while True:
        counts = {
            name: count
            for name, sizing in found.items()
            if (count := _next_count(sizing, len(scenarios[name].nodes)))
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
            if found[name].enough is None and count >= _most(len(scenarios[name].nodes)):
                raise InputError(
                    f"even {count:,} such nodes do not meet the limits under {name}: "
                    + runner.objection(trials[name])
                )


def _next_count(sizing: Sizing, given: int) -> int | None:
    if sizing.enough is not None:
        middle = (sizing.too_few + sizing.enough) // 2
        return middle if middle > sizing.too_few else None
    return given if sizing.too_few < given else min(2 * sizing.too_few, _most(given))


def _most(given: int) -> int:
    return min(max(given * MOST_GROWTH, 4096), MOST_NODES)


def _surely_too_few(scenario: Scenario) -> int:
    kept = always_kept(scenario)
    all_fail = all(fails(node, scenario.failures) for node in scenario.nodes if node["id"] in kept)
    return len(kept) if all_fail else len(kept) - 1
