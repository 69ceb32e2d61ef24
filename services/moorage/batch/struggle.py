"""The Struggle genetic algorithm, and the steady-state one that is its baseline.

After Xhafa, Duran, Abraham and Dahal, "Tuning Struggle Strategy in Genetic Algorithms for
Scheduling in Computational Grids".
"""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np
from numba import njit
from numpy.random import Generator

from moorage.batch.breeding import Population, Rates, breed, fitter, flowtime_of
from moorage.batch.heuristics import ljfr_sjfr, mct, mct_in_order, min_min
from moorage.batch.problem import Assignment, Budget, Problem
from moorage.batch.similarity import (
    KEY_A,
    SIMILARITIES,
    Genes,
    Table,
    key_of,
    look_up,
    most_similar,
    refill,
    rekey,
)

__all__ = ["DEFAULT", "POPULATION", "SIMILARITIES", "steady_state", "struggle"]

DEFAULT = "c"
POPULATION = 60
RATES = Rates()
WORST = -1
"""In place of a similarity: the child challenges the least fit."""
SLICE_SECONDS = 0.01


def struggle(
    problem: Problem,
    budget: Budget,
    similarity: str = DEFAULT,
    with_min_min: bool = False,
    population: int = POPULATION,
) -> Assignment:
    """A child replaces the individual most similar to it, if it is fitter. A step is one child."""
    if similarity not in SIMILARITIES:
        raise ValueError(f"similarity is {similarity!r}; choose from {', '.join(SIMILARITIES)}")
    return _solve(problem, budget, SIMILARITIES.index(similarity), with_min_min, population)


def steady_state(
    problem: Problem, budget: Budget, with_min_min: bool = False, population: int = POPULATION
) -> Assignment:
    """A child replaces the worst individual, if it is fitter. A step is one child."""
    return _solve(problem, budget, WORST, with_min_min, population)


def _solve(
    problem: Problem, budget: Budget, rule: int, with_min_min: bool, size: int
) -> Assignment:
    if size < 2:
        raise ValueError(f"population is {size}; it must be at least 2")
    problem = Problem(*(np.require(part, np.float64, ["C", "W"]) for part in problem))
    if not len(problem.etc) or budget.stop.is_set():
        return mct(problem)
    # A toy run loads or compiles the kernels, and the budget's clock skips that time.
    before = time.monotonic()
    _search(Problem(np.ones((2, 2)), np.zeros(2)), Budget(steps=1), rule, with_min_min, 4)
    budget = replace(budget, began=budget.began + time.monotonic() - before)
    return _search(problem, budget, rule, with_min_min, size)


def _search(
    problem: Problem, budget: Budget, rule: int, with_min_min: bool, size: int
) -> Assignment:
    rng = np.random.default_rng(budget.seed)
    population = Population.of(problem, seeds(problem, budget, with_min_min, size, rng))
    table, size = table_of(problem, population, rule), len(population.genes)
    steps, generations = 0, 1
    while (share := budget.spent(steps)) < 1:
        budget.report(share, float(population.makespans.min()))
        # Slices end between generations, so their length has no bearing on the result.
        children = generations * size
        if budget.steps is not None:
            children = min(children, max(budget.steps, 1) - steps)
        before = time.monotonic()
        _evolve(problem, population, table, rule, RATES, children, rng)
        quick = time.monotonic() - before < SLICE_SECONDS
        generations = generations * 2 if quick else max(generations // 2, 1)
        steps += children
    makespan = float(population.makespans.min())
    budget.report(1.0, makespan)
    tied = np.flatnonzero(population.makespans == makespan).tolist()
    best = min(tied, key=lambda individual: flowtime_of(problem, population, individual))
    return np.asarray(population.genes[best], np.int64)


def seeds(problem: Problem, budget: Budget, with_min_min: bool, size: int, rng: Generator) -> Genes:
    """MCT, LJFR-SJFR and variations of them; fewer than `size` only if the budget runs out."""
    plain = [mct(problem), ljfr_sjfr(problem)]
    rows = ([min_min(problem), *plain] if with_min_min else plain)[:size]
    tasks = len(problem.etc)
    while len(rows) < size and budget.spent(0) < 1:
        varied = mct_in_order(problem.etc, problem.ready, rng.permutation(tasks))
        if len(rows) % 4 == 0:
            varied = np.where(rng.random(tasks) < rng.random(), varied, plain[1])
        rows.append(varied)
    return np.array(rows, np.int32)


def table_of(problem: Problem, population: Population, rule: int) -> Table:
    individuals = zip(population.genes, population.makespans, strict=True)
    keys = [key_of(rule, genes, makespan, len(problem.ready)) for genes, makespan in individuals]
    return Table.of(np.array(keys))


@njit(cache=True, nogil=True)
def _evolve(
    problem: Problem,
    population: Population,
    table: Table,
    rule: int,
    rates: Rates,
    children: int,
    rng: Generator,
) -> None:
    while children > 0:
        size = min(children, len(population.genes))
        brood = Population(
            np.empty((size, len(problem.etc)), np.int32), np.empty(size), np.empty(size)
        )
        breed(problem, population, brood, rates, rng)
        challenge(problem, population, table, rule, brood, rng)
        children -= size


@njit(cache=True, nogil=True)
def challenge(
    problem: Problem,
    population: Population,
    table: Table,
    rule: int,
    brood: Population,
    rng: Generator,
) -> None:
    """Each child in turn takes its rival's place, if it is the fitter."""
    for child in range(len(brood.genes)):
        genes, key = brood.genes[child], 0.0
        if rule == WORST:
            rival = _worst(problem, population)
        elif rule < KEY_A:
            rival = most_similar(rule, population.genes, genes)
        else:
            key = key_of(rule, genes, brood.makespans[child], len(problem.ready))
            rival = look_up(table, key, population.genes, genes, rng)
        if fitter(problem, brood, child, population, rival):
            place = population.genes[rival]
            for task in range(len(genes)):
                place[task] = genes[task]
            population.makespans[rival] = brood.makespans[child]
            population.flowtimes[rival] = brood.flowtimes[child]
            if rule >= KEY_A:
                rekey(table, rival, key)
    # Once a generation, which is a constant cost for each child.
    if rule >= KEY_A:
        refill(table)


@njit(cache=True, nogil=True)
def _worst(problem: Problem, population: Population) -> int:
    makespans, worst = population.makespans, 0
    for individual in range(1, len(makespans)):
        if makespans[individual] > makespans[worst] or (
            makespans[individual] == makespans[worst]
            and flowtime_of(problem, population, individual)
            > flowtime_of(problem, population, worst)
        ):
            worst = individual
    return worst
