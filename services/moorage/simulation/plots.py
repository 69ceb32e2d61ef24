"""Where the marks of a plot go. The templates draw them."""

import math
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from rich.cells import chop_cells

from moorage.formats.words import counted, inert
from moorage.simulation.figures import FIGURES, Figure, moment, number, percent, unserved_figures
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
_NAME_WIDTH = 40

Ticks = list[tuple[float, str]]


class Bar(NamedTuple):
    """`median` and `p95` are shares of the longest bar."""

    name: list[str]
    """In lines. Variants may differ anywhere in their names, so none is cut."""
    median: float
    p95: float
    label: str


class Axis(NamedTuple):
    top: float
    steps: int

    def ticks(self, show: Callable[[float], str]) -> Ticks:
        places = (step / self.steps for step in range(self.steps + 1))
        return [(place, show(place * self.top)) for place in places]


class Timeline(NamedTuple):
    """Positions run from 0 to 1 along each axis."""

    title: str
    unit: str
    across: Ticks
    up: Ticks
    lines: dict[str, list[tuple[float, float]]]
    failures: Ticks


class Point(NamedTuple):
    """Variants with the same figures share one."""

    x: float
    y: float
    variants: list[int]
    tip: str


class TradeOff(NamedTuple):
    title: str
    across: Ticks
    up: Ticks
    points: list[Point]
    frontier: list[Point]
    """Those that no other beats on both counts."""


def wrapped(text: str, width: int) -> list[str]:
    lines = textwrap.wrap(inert(text), width, break_on_hyphens=False)
    return [part for line in lines for part in chop_cells(line, width)]


def height(bars: list[Bar]) -> int:
    return 32 + sum(20 + 16 * len(bar.name) for bar in bars)


def headline(outcomes: Outcomes) -> dict[str, list[Bar]]:
    results = [result for each in outcomes.values() for result in each]
    fields = [*(_HEADLINE if any(each.moves for each in results) else _HEADLINE_WITHOUT_MOVES)]
    if unserved := [figure.field for figure in unserved_figures(outcomes)]:
        fields = [*unserved, "moves"] + ["blocked"] * any(each.blocked for each in results)
    if any(each.outages for each in results):
        fields += ["lost", "never_restarted"]
    return {FIGURES[field].title: _bars(FIGURES[field], outcomes) for field in fields}


def timelines(outcomes: Outcomes) -> list[Timeline]:
    """The first seed of each variant, since each seed has its own times. None if no time passed."""
    firsts = {name: results[0] for name, results in outcomes.items()}
    end = max((time for each in firsts.values() for time in each.series["time"]), default=0)
    if not end:
        return []
    seconds, unit = next((pair for pair in _TIME_UNITS if end >= 3 * pair[0]), (1, "seconds"))
    across = axis(end / seconds, least=1)
    span = across.top * seconds
    failures = [(at / span, words) for at, words in _failures(outcomes).items()]
    of_load = {name: each.series for name, each in firsts.items()}
    series = dict.fromkeys(_OVER_TIME, of_load)
    if unserved := unserved_figures(outcomes):
        of_use = {name: each.unserved_series or {} for name, each in firsts.items()}
        leading = {f._replace(field=f.field.removeprefix("unserved_")): of_use for f in unserved}
        series = leading | {Figure("moves", "Moves so far", number): of_load} | series
    plots = []
    for figure, by_variant in series.items():
        points = {
            # A variant that has settled stays as it is while the others go on.
            name: [*zip(each["time"], values, strict=True), (end, values[-1])]
            for name, each in by_variant.items()
            if (values := each[figure.field])
        }
        highest = max(value for each in points.values() for _, value in each)
        up = axis(highest, least=5 if figure.show is number else 0.01)
        lines = {name: [(t / span, v / up.top) for t, v in each] for name, each in points.items()}
        ticks = across.ticks(number), up.ticks(figure.show)
        plots.append(Timeline(figure.title, unit, *ticks, lines, failures))
    return plots


def trade_offs(outcomes: Outcomes) -> list[TradeOff]:
    """Unserved demand against moves, with a point for each variant."""
    plots = []
    for figure in unserved_figures(outcomes):
        alike: dict[tuple[float, float], list[int]] = {}
        for index, results in enumerate(outcomes.values()):
            figures = FIGURES["moves"].over(results).median, figure.over(results).median
            alike.setdefault(figures, []).append(index)
        across = axis(max(moves for moves, _ in alike), least=5)
        up = axis(max(share for _, share in alike), least=1e-4)
        points, frontier = [], list[Point]()
        for (moves, share), variants in sorted(alike.items()):
            tip = f"{percent(share)} unserved, with {number(moves)} moves"
            points.append(Point(moves / across.top, share / up.top, variants, tip))
            if not frontier or points[-1].y < frontier[-1].y:
                frontier.append(points[-1])
        title = f"{figure.title}, against moves"
        plots.append(TradeOff(title, across.ticks(number), up.ticks(percent), points, frontier))
    return plots


def _failures(outcomes: Outcomes) -> dict[float, str]:
    """By time, what failed. Sized variants may lose different numbers of nodes."""
    counts: dict[float, set[int]] = {}
    for first, *_ in outcomes.values():
        for at, _nodes in first.outages:
            counts.setdefault(at, set()).add(sum(n for when, n in first.outages if when == at))
    return {
        at: f"{f'{min(each):,} to ' * (len(each) > 1)}{counted(max(each), 'node')} down "
        + moment(at)
        for at, each in sorted(counts.items())
    }


def _bars(figure: Figure, outcomes: Outcomes) -> list[Bar]:
    spreads = {name: figure.over(results) for name, results in outcomes.items()}
    longest = max(spread.p95 for spread in spreads.values()) or 1
    labels = {name: figure.worded(results) for name, results in outcomes.items()}
    mark = "{}. " if unserved_figures(outcomes) else ""  # as on the points of the trade-off
    width = min(_NAME_WIDTH, max(52 - max(map(len, labels.values())), 20))
    return [
        Bar(wrapped(mark.format(n) + name, width), median / longest, p95 / longest, labels[name])
        for n, (name, (median, p95)) in enumerate(spreads.items(), 1)
    ]


def axis(highest: float, least: float) -> Axis:
    """From zero, in at most five round steps."""
    highest = max(highest, least)
    decade = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(decade * size for size in (1, 2, 5, 10) if 5 * decade * size >= highest)
    steps = math.ceil(highest / step)
    return Axis(steps * step, steps)
