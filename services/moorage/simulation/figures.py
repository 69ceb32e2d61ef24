"""The figures that a comparison reports, and their spread over seeds."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from moorage.simulation.result import Outcomes, Result, Waits

MOST_ROWS = 20


class Spread(NamedTuple):
    median: float
    p95: float


class Figure(NamedTuple):
    field: str
    title: str
    show: Callable[[float], str]

    def over(self, results: Sequence[Result | Waits]) -> Spread:
        values = np.array([getattr(result, self.field) for result in results], dtype=float)
        return Spread(*np.percentile(values, [50, 95]).tolist())

    def worded(self, results: Sequence[Result | Waits]) -> str:
        """The median, and in brackets the 95th percentile if it differs."""
        median, p95 = map(self.show, self.over(results))
        return f"{median} ({p95})" if p95 != median else median


def number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def duration(seconds: float) -> str:
    for length, unit in (86400, "days"), (3600, "h"), (60, "min"):
        if seconds >= (length if unit == "h" else 2 * length):
            return f"{number(seconds / length)} {unit}"
    return "<0.1 s" if 0 < seconds < 0.05 else f"{number(seconds)} s"


def moment(seconds: float) -> str:
    return f"after {duration(seconds)}" if seconds else "at the start"


def percent(share: float) -> str:
    """A small share keeps its digits, and is never shown as none."""
    return "<0.001%" if 0 < share < 1e-5 else f"{round(share * 100, 3):.3g}%"


def size(value: float) -> str:
    for power, unit in (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if value >= 2**power:
            return f"{number(value / 2**power)} {unit}"
    return f"{number(value)} B"


FIGURES = {
    figure.field: figure
    for figure in (
        Figure("arrivals", "Arrivals", number),
        Figure("blocked", "Blocked", number),
        Figure("never_placed", "Never placed", number),
        Figure("mean_wait_seconds", "Mean wait", duration),
        Figure("p95_wait_seconds", "Wait, 95th percentile", duration),
        Figure("moves", "Moves", number),
        Figure("memory_moved_bytes", "Memory moved", size),
        Figure("unevenness", "Unevenness", "{:.3f}".format),
        Figure("utilisation", "Utilisation", "{:.1%}".format),
        Figure("nodes_in_use", "Nodes in use", number),
        Figure("peak_nodes_in_use", "Peak nodes in use", number),
        Figure("longest_wait_seconds", "Longest wait", duration),
        Figure("evictions", "Evictions", number),
        Figure("lost", "Members lost", number),
        Figure("never_restarted", "Never restarted", number),
        Figure("placed_anew", "Adopted, placed anew", number),
        Figure("refused", "Commands rejected", number),
        Figure("unserved_cpu", "CPU unserved", percent),
        Figure("unserved_memory", "Memory unserved", percent),
    )
}
_ONLY_WITH = {
    "lost": "outages",
    "never_restarted": "outages",
    "placed_anew": "placed_anew",
    "refused": "refused",
}
WAIT_FIGURES = [FIGURES[field] for field in Waits._fields]
BREAKDOWNS = {"by_size": "Size", "by_tenant": "Tenant"}


def measured(outcomes: Outcomes) -> list[Figure]:
    first = next(iter(outcomes.values()))[0]
    return [figure for field, figure in FIGURES.items() if getattr(first, field) is not None]


def unserved_figures(outcomes: Outcomes) -> list[Figure]:
    return [figure for figure in measured(outcomes) if figure.field.startswith("unserved_")]


def worth_showing(outcomes: Outcomes) -> list[Figure]:
    """Unserved demand first, and none about something that never happened."""
    results = [result for each in outcomes.values() for result in each]
    return [
        figure
        for figure in dict.fromkeys(unserved_figures(outcomes) + measured(outcomes))
        if not (cause := _ONLY_WITH.get(figure.field)) or any(getattr(r, cause) for r in results)
    ]


def breakdown(results: Sequence[Result], field: str) -> dict[str, list[Waits]]:
    """For each size or tenant, its waits under each seed that has it."""
    groups: dict[str, list[Waits]] = {}
    for result in sorted(results, key=lambda each: -len(getattr(each, field))):
        for name, waits in getattr(result, field).items():
            groups.setdefault(name, []).append(waits)
    return groups


def wait_tables(outcomes: Outcomes) -> Iterator[tuple[str, str, dict[str, list[Waits]]]]:
    """Each variant, heading and breakdown worth showing: one in which unlike requests waited.

    Of many tenants it has those with the longest mean wait.
    """
    mean = FIGURES["mean_wait_seconds"]
    for field, heading in BREAKDOWNS.items():
        for variant, results in outcomes.items():
            groups = breakdown(results, field)
            if len(groups) > MOST_ROWS:
                worst = sorted(groups, key=lambda name: -mean.over(groups[name]).median)
                groups = {name: groups[name] for name in worst[:MOST_ROWS]}
            if len(groups) > 1 and any(result.blocked for result in results):
                yield variant, heading, groups


def most_seeds(outcomes: Outcomes) -> int:
    return max(map(len, outcomes.values()))


def caption(outcomes: Outcomes) -> str:
    seeds = most_seeds(outcomes)
    if seeds == 1:
        return "One seed"
    return f"Median of {seeds:,} seeds (95th percentile, where it differs)"
