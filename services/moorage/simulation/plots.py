"""Where the marks of a plot go. The templates draw them."""

import math
from typing import NamedTuple

from moorage.simulation.figures import FIGURES, Figure, number
from moorage.simulation.result import Outcomes

_HEADLINE = ("blocked", "moves", "unevenness", "nodes_in_use")
_HEADLINE_WITHOUT_MOVES = ("blocked", "unevenness", "nodes_in_use", "peak_nodes_in_use")
_OVER_TIME = (
    FIGURES["unevenness"],
    FIGURES["utilisation"],
    FIGURES["nodes_in_use"],
    Figure("waiting", "Waiting", number),
)
_TIME_UNITS = ((86400, "days"), (3600, "hours"), (60, "minutes"))


class Bar(NamedTuple):
    """`median` and `p95` are shares of the longest bar."""

    name: str
    median: float
    p95: float
    label: str


class Axis(NamedTuple):
    top: float
    ticks: list[float]


class Timeline(NamedTuple):
    """Positions run from 0 to 1 along each axis."""

    title: str
    unit: str
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]
    lines: dict[str, list[tuple[float, float]]]


def headline(outcomes: Outcomes) -> dict[str, list[Bar]]:
    moved = any(result.moves for results in outcomes.values() for result in results)
    fields = _HEADLINE if moved else _HEADLINE_WITHOUT_MOVES
    return {FIGURES[field].title: _bars(FIGURES[field], outcomes) for field in fields}


def timelines(outcomes: Outcomes) -> list[Timeline]:
    """The first seed of each variant, since each seed has its own times."""
    series = {name: results[0].series for name, results in outcomes.items()}
    end = max((time for each in series.values() for time in each["time"]), default=0)
    seconds, unit = next((pair for pair in _TIME_UNITS if end >= 3 * pair[0]), (1, "seconds"))
    across = _axis(end / seconds, least=1)
    plots = []
    for figure in _OVER_TIME:
        highest = max((max(each[figure.field], default=0) for each in series.values()), default=0)
        up = _axis(highest, least=5 if figure.show is number else 0.01)
        lines = {
            name: [
                (time / seconds / across.top, value / up.top)
                for time, value in zip(each["time"], each[figure.field], strict=True)
            ]
            for name, each in series.items()
        }
        plots.append(
            Timeline(
                figure.title,
                unit,
                [(tick / across.top, number(tick)) for tick in across.ticks],
                [(tick / up.top, figure.show(tick)) for tick in up.ticks],
                lines,
            )
        )
    return plots


def _bars(figure: Figure, outcomes: Outcomes) -> list[Bar]:
    spreads = {name: figure.over(results) for name, results in outcomes.items()}
    longest = max(spread.p95 for spread in spreads.values()) or 1
    return [
        Bar(name, median / longest, p95 / longest, figure.worded(outcomes[name]))
        for name, (median, p95) in spreads.items()
    ]


def _axis(highest: float, least: float) -> Axis:
    """From zero, in at most five round steps."""
    highest = max(highest, least)
    decade = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(decade * size for size in (1, 2, 5, 10) if 5 * decade * size >= highest)
    steps = math.ceil(highest / step)
    return Axis(steps * step, [index * step for index in range(steps + 1)])
