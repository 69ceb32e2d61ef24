"""A comparison in words: its answer, and what was simulated."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage.formats.words import counted
from moorage.simulation.clusters import worded_mix
from moorage.simulation.figures import (
    FIGURES,
    duration,
    moment,
    most_seeds,
    percent,
    size,
    unserved_figures,
)
from moorage.simulation.result import Outcomes, Result
from moorage.simulation.scenario import Limits, Scenario
from moorage.simulation.workload import Workload

MOST_NAMED = 3
CLOSE = 1.25
"""A variant that leaves at most so many times as much unserved is worth naming for fewer moves."""
_RESOURCES = {"unserved_cpu": "CPU", "unserved_memory": "memory"}
_RANKED_BY = ("never_placed", "blocked", "mean_wait_seconds", "moves")


class Study(NamedTuple):
    """What was simulated, and what came of it."""

    title: str
    workload: Workload
    given: Scenario
    """With the nodes that were given. Only its settings differ between the variants."""
    outcomes: Outcomes
    sized: dict[str, Scenario]
    """When sizing: each variant on its fewest nodes, in the order of `outcomes`."""
    assumed: Sequence[tuple[str, str]] = ()
    """More to say of the input, under headings."""


class Summary(NamedTuple):
    title: str
    answer: list[str]
    """Sentences. The first is the answer, and the others qualify it."""
    simulated: dict[str, str]


def summarise(study: Study) -> Summary:
    simulated = dict(_simulated(study))
    names, shared = _short_names([*(study.sized or study.outcomes)])
    if shared:
        simulated["Settings of all"] = " ".join(shared)
    outcomes = dict(zip(names, study.outcomes.values(), strict=True))
    sized = dict(zip(names, study.sized.values(), strict=False))
    study = study._replace(outcomes=outcomes, sized=sized)
    if sized:
        best, lead = min(sized, key=lambda name: len(sized[name].nodes)), [*_sizing(study)]
    elif figures := unserved_figures(outcomes):
        fields = [*(figure.field for figure in figures), "moves"]
        ranked = sorted(outcomes, key=lambda name: [_median(outcomes[name], f) for f in fields])
        best, lead = ranked[0], _serving(outcomes, ranked)
    else:
        best = min(outcomes, key=lambda name: [_median(outcomes[name], f) for f in _RANKED_BY])
        lead = _blocking(outcomes, best)
    answer = [*lead, *_qualifications(study, best)]
    return Summary(study.title, answer, simulated)


def _short_names(names: list[str]) -> tuple[list[str], list[str]]:
    """Each without the settings that all of them have, and those settings."""
    parts = [re.split(r" (?=\w+=)", name) for name in names]
    shared = set.intersection(*(set(each[1:]) for each in parts))
    return [" ".join(part for part in each if part not in shared) for each in parts], sorted(shared)


def _median(results: list[Result], field: str) -> float:
    return FIGURES[field].over(results).median


def _count(results: list[Result], field: str) -> int:
    return math.ceil(_median(results, field))


def _listed(names: Sequence[str]) -> str:
    shown = [*names] if len(names) <= MOST_NAMED else [*names[:2], counted(len(names) - 2, "other")]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _sizing(study: Study) -> Iterator[str]:
    counts = {name: len(scenario.nodes) for name, scenario in study.sized.items()}
    fewest = min(counts.values())
    best = [name for name, count in counts.items() if count == fewest]
    failing = [name for failure in study.given.failures for name in failure.named()]
    despite = f", even after losing {_listed(failing)}" if failing else ""
    yield (
        f"{counted(fewest, 'node')} {'is' if fewest == 1 else 'are'} enough under {_listed(best)} "
        f"for {_limits(study.given.limits or Limits())}{despite}."
    )
    yield f"The mix is {worded_mix(study.sized[best[0]])}."
    if (most := max(counts.values())) > fewest:
        worst = [name for name, count in counts.items() if count == most]
        yield f"Under {_listed(worst)} it takes {most:,}."


def _limits(limits: Limits) -> str:
    if limits.blocked_share is None:
        words = ["no request waiting for capacity"]
    elif limits.blocked_share:
        words = [f"at most {limits.blocked_share * 100:g}% of requests blocked"]
    else:
        words = ["no request blocked"]
    if limits.unserved_share is not None:
        words.insert(0, f"at most {limits.unserved_share * 100:g}% of demand unserved")
    if limits.moves is not None:
        words.append(f"at most {counted(limits.moves, 'move')}" if limits.moves else "no move")
    return _listed(words)


def _serving(outcomes: Outcomes, ranked: list[str]) -> list[str]:
    figures = unserved_figures(outcomes)

    def shares(name: str) -> list[float]:
        return [_median(outcomes[name], figure.field) for figure in figures]

    def moves(name: str) -> int:
        return _count(outcomes[name], "moves")

    def left(name: str) -> str:
        pairs = zip(figures, shares(name), strict=True)
        words = [f"{percent(share)} of {_RESOURCES[figure.field]}" for figure, share in pairs]
        return f"{_listed(words)} demand unserved, with {counted(moves(name), 'move')}"

    best, worst = ranked[0], ranked[-1]
    if left(best) == left(worst):
        return [f"Running {_listed(ranked)} left {left(best)}{' each' * (len(ranked) > 1)}."]
    sentences = [f"The most was served under {best}, which left {left(best)}."]
    close = [name for name in ranked if sum(shares(name)) <= CLOSE * sum(shares(best))]
    if (thrifty := min(close, key=moves)) not in (best, worst):
        sentences.append(f"Close behind, {thrifty} left {left(thrifty)}.")
    return [*sentences, f"The least was served under {worst}, which left {left(worst)}."]


def _blocking(outcomes: Outcomes, best: str) -> list[str]:
    def scores(name: str) -> list[float]:
        return [_median(outcomes[name], field) for field in _RANKED_BY[:3]]

    def blocked(name: str) -> str:
        results = outcomes[name]
        if not _median(results, "blocked"):
            return f"none of {counted(_count(results, 'arrivals'), 'request')} was blocked"
        share = _median(results, "blocked") / (_median(results, "arrivals") or 1)
        wait = _median(results, "mean_wait_seconds")
        return (
            f"{_count(results, 'blocked'):,} of {counted(_count(results, 'arrivals'), 'request')} "
            f"({percent(share)}) {'was' if _count(results, 'blocked') == 1 else 'were'} blocked"
            + (f", and the mean wait was {duration(wait)}" if wait else "")
        )

    tied = [name for name in outcomes if scores(name) == scores(best)]
    if len(tied) == len(outcomes):
        return [f"Under {_listed(tied)}{' alike' * (len(tied) > 1)}, {blocked(best)}."]
    worst = max(outcomes, key=scores)
    return [
        f"Work fared best under {_listed(tied)}: {blocked(best)}.",
        f"Under {worst}, {blocked(worst)}.",
    ]


def _qualifications(study: Study, best: str) -> Iterator[str]:
    """What the answer must not be read without, for the variant that it names."""
    results = study.outcomes[best]
    clauses = []
    if any(result.outages for result in results):
        lost, gone = _count(results, "lost"), _count(results, "never_restarted")
        fate = f"{gone:,} never restarted" if gone else "all restarted"
        clauses.append(
            f"{counted(lost, 'member')} went down with the failed nodes, and {fate}"
            if lost
            else "no work ran on the nodes when they failed"
        )
    if never := _count(results, "never_placed"):
        clauses.append(f"{counted(never, 'request')} never found a place")
    if anew := _count(results, "placed_anew"):
        clauses.append(f"{counted(anew, 'adopted member')} had to be placed anew")
    if refused := _count(results, "refused"):
        clauses.append(f"the pool rejected {counted(refused, 'command')} of the workload")
    if clauses:
        words = "; ".join(clauses)
        yield f"Under {best}, {words}." if len(study.outcomes) > 1 else f"{words.capitalize()}."


def _simulated(study: Study) -> Iterator[tuple[str, str]]:
    given, results = study.given, next(iter(study.outcomes.values()))
    span = results[0].span_seconds
    over = f" over {duration(span)}" if span else ", all at the start"
    yield "Workload", f"{study.title}: {counted(_count(results, 'arrivals'), 'request')}{over}"
    yield from study.assumed
    later = study.workload.later_nodes
    joining = f"; the workload adds {counted(later, 'node')} later, besides" if later else ""
    yield "Nodes given" if study.sized else "Nodes", worded_mix(given) + joining
    for name, scenario in study.sized.items():
        yield f"Nodes for {name}", worded_mix(scenario)
    if given.limits:
        yield "Limit", f"{_limits(given.limits)}, with every seed"
    if given.failures:
        failures = (f"{', '.join(each.named())} {moment(each.at)}" for each in given.failures)
        yield "Failures", "; ".join(failures)
    rate = given.move_rate
    yield "Moves", f"each copies {size(rate)} a second" if rate else "they take no time"
    if (seeds := most_seeds(study.outcomes)) > 1:
        yield "Seeds", f"{seeds:,}; the answer gives medians"
