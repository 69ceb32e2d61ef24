"""The genetic solvers' individuals: their fitness, and how children are made from them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from moorage.batch.problem import Problem, Times
from moorage.batch.similarity import Genes, below

PARTNERS = 4
"""How many lighter machines a mutation tries."""
CANDIDATES = 40
"""How many tasks of each machine it tries."""


class Rates(NamedTuple):
    tournament: int = 2
    crossover: float = 0.8
    segment: float = 0.05
    """The greatest share of the tasks that a child takes from its second parent."""
    mutation: float = 0.3


class Population(NamedTuple):
    genes: Genes
    makespans: Times
    flowtimes: Times
    """NaN until a tie calls for it."""

    @classmethod
    def of(cls, problem: Problem, genes: Genes) -> Population:
        finishes = np.empty(len(problem.ready))
        makespans = np.array([_load(problem, row, finishes)[0] for row in genes])
        return cls(genes, makespans, np.full(len(genes), np.nan))


@njit(cache=True, nogil=True)
def _load(problem: Problem, genes: Genes, finishes: Times) -> tuple[float, int]:
    """Fill in the finishes; give the makespan and a machine that sets it."""
    etc, used = problem.etc, np.zeros(len(finishes), np.bool_)
    for machine in range(len(finishes)):
        finishes[machine] = problem.ready[machine]
    for task in range(len(genes)):
        machine = genes[task]
        finishes[machine] += etc[task, machine]
        used[machine] = True
    makespan, busiest = -1.0, 0
    for machine in range(len(finishes)):
        if used[machine] and finishes[machine] > makespan:
            makespan, busiest = finishes[machine], machine
    return makespan, busiest


@njit(cache=True, nogil=True)
def flowtime_of(problem: Problem, group: Population, individual: int) -> float:
    if np.isnan(group.flowtimes[individual]):
        genes = group.genes[individual]
        times = np.empty(len(genes))
        for task in range(len(genes)):
            times[task] = problem.etc[task, genes[task]]
        ends, total = problem.ready.copy(), 0.0
        for task in np.argsort(times):
            ends[genes[task]] += times[task]
            total += ends[genes[task]]
        group.flowtimes[individual] = total
    return float(group.flowtimes[individual])


@njit(cache=True, nogil=True)
def fitter(problem: Problem, ours: Population, one: int, theirs: Population, other: int) -> bool:
    """By makespan, then by flowtime."""
    if ours.makespans[one] != theirs.makespans[other]:
        return bool(ours.makespans[one] < theirs.makespans[other])
    genes, rival, differences = ours.genes[one], theirs.genes[other], 0
    for task in range(len(genes)):
        differences += genes[task] != rival[task]
    return differences > 0 and flowtime_of(problem, ours, one) < flowtime_of(problem, theirs, other)


@njit(cache=True, nogil=True)
def _tasks_on(genes: Genes, machine: int, tasks: Genes, rng: Generator) -> int:
    """Fill `tasks` with the machine's, from a random place on, and count them."""
    count, task = 0, below(rng, len(genes))
    for _ in range(len(genes)):
        if genes[task] == machine:
            tasks[count] = task
            count += 1
            if count == len(tasks):
                break
        task = task + 1 if task + 1 < len(genes) else 0
    return count


@njit(cache=True, nogil=True)
def _speed(etc: Times, ours: Genes, theirs: Genes, heavy: int, light: int) -> float:
    """How fast the light machine is beside the heavy one, on the tasks that the two hold."""
    on_heavy = on_light = 0.0
    for tasks in (ours, theirs):
        for task in tasks:
            if etc[task, heavy] + etc[task, light] < np.inf:
                on_heavy += etc[task, heavy]
                on_light += etc[task, light]
    return on_heavy / on_light if on_heavy and on_light else 1.0


@njit(cache=True, nogil=True)
def _rebalance(problem: Problem, genes: Genes, finishes: Times, rng: Generator) -> None:
    """Move a task off a most loaded machine, or swap it with one on a lighter machine.

    Of the changes that leave both below the makespan, take the one that adds least work;
    if there is none, the one that overshoots least.
    """
    etc = problem.etc
    makespan, heavy = _load(problem, genes, finishes)
    ours, theirs = np.empty(CANDIDATES, np.int32), np.empty(CANDIDATES, np.int32)
    our_count = _tasks_on(genes, heavy, ours, rng)
    least_over, least_work, moved, target, returned = np.inf, np.inf, -1, -1, -1
    for _ in range(PARTNERS):
        light, other = below(rng, len(finishes)), below(rng, len(finishes))
        if light == heavy or finishes[other] < finishes[light]:
            light = other
        if light == heavy:
            continue
        their_count = _tasks_on(genes, light, theirs, rng)
        speed = _speed(etc, ours[:our_count], theirs[:their_count], heavy, light)
        for slot in range(-1, their_count):
            back, on_heavy, on_light = -1, 0.0, 0.0
            if slot >= 0:
                back = theirs[slot]
                on_heavy, on_light = etc[back, heavy], etc[back, light]
            for place in range(our_count):
                task = ours[place]
                to_heavy, to_light = on_heavy - etc[task, heavy], etc[task, light] - on_light
                over = max(to_heavy, finishes[light] + to_light - makespan, 0.0)
                work = to_heavy + speed * to_light
                if over < least_over or (over == least_over and work < least_work):
                    least_over, least_work, moved, target, returned = over, work, task, light, back
    if moved >= 0:
        genes[moved] = target
    if returned >= 0:
        genes[returned] = heavy


@njit(cache=True, nogil=True)
def _select(makespans: Times, entrants: int, rng: Generator) -> int:
    winner = below(rng, len(makespans))
    for _ in range(entrants - 1):
        entrant = below(rng, len(makespans))
        if makespans[entrant] < makespans[winner]:
            winner = entrant
    return winner


@njit(cache=True, nogil=True)
def breed(
    problem: Problem, parents: Population, brood: Population, rates: Rates, rng: Generator
) -> None:
    """Fill the brood by tournaments, two-point crossover and mutation."""
    tasks, finishes = len(problem.etc), np.empty(len(problem.ready))
    for child in range(len(brood.genes)):
        genes = brood.genes[child]
        first = parents.genes[_select(parents.makespans, rates.tournament, rng)]
        for task in range(tasks):
            genes[task] = first[task]
        if rng.random() < rates.crossover:
            second = parents.genes[_select(parents.makespans, rates.tournament, rng)]
            start = below(rng, tasks)
            for cell in range(start, start + 1 + below(rng, max(int(rates.segment * tasks), 2))):
                genes[cell % tasks] = second[cell % tasks]
        if rng.random() < rates.mutation:
            _rebalance(problem, genes, finishes, rng)
        brood.makespans[child] = _load(problem, genes, finishes)[0]
        brood.flowtimes[child] = np.nan
