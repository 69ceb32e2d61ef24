"""The LP relaxation, in which a task may be split: a lower bound, and a price for each machine.

For any prices y >= 0, no makespan C can have sum(y * (C - ready)) below the sum of each task's
cheapest y * time. The best prices are found by Newton's method on a smoothed form of that sum,
which has one unknown for each machine; a general LP solver has one for each task and machine.

A task that would end after some *horizon* even if it ran first cannot run there in any schedule
that ends sooner. So the bound without such pairs holds too, up to that horizon.
"""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from moorage.batch.problem import Budget, Problem, Times

SMOOTHINGS = 0.3 ** np.arange(1, 13)
NEWTON_STEPS = 12
SHARE_OF_BUDGET = 0.3
LEAST_PRICE = 0.4
HORIZON = 1.02
"""A multiple of the bound so far. It applies once the smoothing is fine, and the bound steady."""


class Relaxation(NamedTuple):
    bound: float
    prices: Times
    """They sum to one."""


def relax(problem: Problem, ceiling: float, budget: Budget) -> Relaxation:
    """`ceiling` is a makespan that has been reached. The bound holds however early this stops."""
    etc, ready = problem
    usable = np.isfinite(etc)
    typical = np.where(usable, etc, 0).sum(axis=0) / np.maximum(usable.sum(axis=0), 1)
    prices = 1 / np.maximum(typical, max(typical.max() * 1e-9, 1e-300))
    best = Relaxation(_bound(problem, prices := prices / prices.sum(), np.inf), prices)
    longest, rough = float((etc + ready).min(axis=1).max()), prices
    for smoothing in SMOOTHINGS:
        if budget.spent(0) > SHARE_OF_BUDGET or best.bound >= ceiling * (1 - 1e-12):
            break
        # A machine that comes free after the end is simply idle.
        level = np.minimum(ready, best.bound)
        horizon = HORIZON * max(best.bound, longest) if smoothing < HORIZON - 1 else np.inf
        prices = _ascend(etc, horizon - ready, level, prices, smoothing, best.bound or ceiling)
        if (bound := _bound(problem, prices, horizon)) > best.bound:
            best = Relaxation(bound, prices)
        if horizon == np.inf:
            rough = prices
    # One machine that is a bottleneck takes the whole price, but a search must heed the others too.
    prices = np.maximum(best.prices, LEAST_PRICE * rough)
    return Relaxation(min(max(best.bound * (1 - 1e-12), longest), ceiling), prices / prices.sum())


def _bound(problem: Problem, prices: Times, horizon: float) -> float:
    """The level at which the priced work fills the machines, from their ready times up."""
    work = _cheapest(problem.etc, horizon - problem.ready, prices).sum()
    order = np.argsort(problem.ready)
    paid, start = prices[order], problem.ready[order]
    return min(float(((work + np.cumsum(paid * start)) / np.cumsum(paid)).min()), horizon)


def _ascend(
    etc: Times, rooms: Times, ready: Times, prices: Times, smoothing: float, scale: float
) -> Times:
    cheapest, machines = _cheapest(etc, rooms, prices), len(prices)
    widths = smoothing * np.maximum(cheapest, 1e-3 * cheapest.mean() + 1e-300)
    barrier = 0.01 * smoothing * scale / machines  # keeps every price above zero

    def assess(at: Times) -> tuple[float, Times, Times]:
        value, loads, curvature = _smoothed(etc, rooms, at, widths)
        value += at @ ready + barrier * np.log(at).sum()
        # In relative steps, so that prices of very different sizes are alike to the solver.
        return value, (loads + ready) * at + barrier, curvature * np.outer(at, at)

    value, slope, curvature = assess(prices)
    for _ in range(NEWTON_STEPS):
        curvature[np.diag_indices(machines)] += barrier + 1e-12 * curvature.trace()
        uphill, sideways = np.linalg.solve(curvature, np.stack([slope, prices], axis=1)).T
        step = uphill - sideways * (prices @ uphill) / (prices @ sideways)
        if slope @ step < 1e-3 * smoothing * scale:
            break
        length = min(1, 0.8 / max(-step.min(), 1e-9))
        for _ in range(20):
            tried = prices * (1 + length * step)
            if (result := assess(tried))[0] > value:
                prices, (value, slope, curvature) = tried, result
                break
            length /= 3
        else:
            break
    return np.asarray(prices / prices.sum())


@numba.njit(cache=True, nogil=True)
def _cheapest(etc: Times, rooms: Times, prices: Times) -> Times:
    cheapest = np.full(len(etc), np.inf)
    for task in range(len(etc)):
        for machine in range(len(prices)):
            if etc[task, machine] <= rooms[machine]:
                cheapest[task] = min(cheapest[task], etc[task, machine] * prices[machine])
    return cheapest


@numba.njit(cache=True, nogil=True)
def _smoothed(etc: Times, rooms: Times, prices: Times, widths: Times) -> tuple[float, Times, Times]:
    """The sum of the tasks' soft minima, its gradient (the loads), and its negated Hessian."""
    machines = len(prices)
    value, loads, curvature = 0.0, np.zeros(machines), np.zeros((machines, machines))
    near, parts, cheapest = (
        np.empty(machines, np.int64),
        np.empty(machines),
        _cheapest(etc, rooms, prices),
    )
    for task in range(len(etc)):
        count, total, width = 0, 0.0, widths[task]
        for machine in range(machines):
            above = etc[task, machine] * prices[machine] - cheapest[task]
            if above < 20 * width and etc[task, machine] <= rooms[machine]:
                near[count], parts[count] = machine, np.exp(-above / width)
                total += parts[count]
                count += 1
        value += cheapest[task] - width * np.log(total)
        for i in range(count):
            parts[i] *= etc[task, near[i]] / total
            loads[near[i]] += parts[i]
        for i in range(count if count > 1 else 0):
            row, part = curvature[near[i]], parts[i] / width
            row[near[i]] += part * etc[task, near[i]]
            for j in range(count):
                row[near[j]] -= part * parts[j]
    return value, loads, curvature
