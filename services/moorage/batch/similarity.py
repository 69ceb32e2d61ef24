"""Which individual a child is most like: by a measure against everyone, or by a hash key."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator
from numpy.typing import NDArray

from moorage.batch.problem import Times

Genes = NDArray[np.int32]
"""A machine for each task, or a row of them for each individual."""

SIMILARITIES = ("hamming", "euclidean", "cosine", "a", "b", "c")
HAMMING, EUCLIDEAN, COSINE, KEY_A, KEY_B, KEY_C = range(len(SIMILARITIES))
SAMPLED = 3
"""How many random individuals stand in for an empty bucket."""


class Table(NamedTuple):
    """A bucket for each individual. A bucket is a chain of individuals that ends at -1."""

    keys: Times
    bounds: Times
    """The least and the greatest key when the table was last filled."""
    first: NDArray[np.int64]
    following: NDArray[np.int64]

    @classmethod
    def of(cls, keys: Times) -> Table:
        table = cls(keys, np.zeros(2), np.empty(len(keys), np.int64), np.empty(len(keys), np.int64))
        refill(table)
        return table


@njit(cache=True, nogil=True)
def below(rng: Generator, limit: int) -> int:
    """A random index; Generator.integers is far slower in Numba."""
    return int(rng.random() * limit)


@njit(cache=True, nogil=True)
def distance(measure: int, one: Genes, other: Genes) -> float:
    """Less is more alike. Euclidean distance is left squared, which keeps the order."""
    total = 0
    if measure == HAMMING:
        for task in range(len(one)):
            total += one[task] != other[task]
        return float(total)
    if measure == EUCLIDEAN:
        for task in range(len(one)):
            total += (one[task] - other[task]) ** 2
        return float(total)
    one_squared = other_squared = 0
    for task in range(len(one)):
        # Machines count from 1 here, so that no vector is zero.
        x, y = one[task] + 1, other[task] + 1
        total += x * y
        one_squared += x * x
        other_squared += y * y
    return float(1 - total / np.sqrt(float(one_squared) * other_squared))


@njit(cache=True, nogil=True)
def key_of(similarity: int, genes: Genes, makespan: float, machines: int) -> float:
    tasks, total = len(genes), 0
    if similarity == KEY_B:
        cells = np.zeros(machines + 1, np.int64)
        for machine in genes:
            cells[machine + 1] += 1
        for machine in range(machines):
            cells[machine + 1] += cells[machine]
        for task in range(tasks):
            shift = task - cells[genes[task]]
            total += shift + tasks * (shift < 0)
            cells[genes[task]] += 1
        return float(total)
    if similarity == KEY_C:
        for task in range(tasks - 1):
            total += abs(genes[task + 1] - genes[task])
        return float(total + abs(genes[0] - genes[-1]))
    return makespan


@njit(cache=True, nogil=True)
def bucket_of(table: Table, key: float) -> int:
    least, greatest = table.bounds[0], table.bounds[1]
    if key <= least:
        return 0
    if key >= greatest:
        return len(table.keys) - 1
    return min(int(len(table.keys) * (key - least) / (greatest - least)), len(table.keys) - 1)


@njit(cache=True, nogil=True)
def _link(table: Table, individual: int) -> None:
    bucket = bucket_of(table, table.keys[individual])
    table.following[individual] = table.first[bucket]
    table.first[bucket] = individual


@njit(cache=True, nogil=True)
def refill(table: Table) -> None:
    """Spread the buckets over the keys as they are now."""
    table.bounds[0], table.bounds[1] = table.keys.min(), table.keys.max()
    table.first[:] = -1
    for individual in range(len(table.keys)):
        _link(table, individual)


@njit(cache=True, nogil=True)
def rekey(table: Table, individual: int, key: float) -> None:
    bucket = bucket_of(table, table.keys[individual])
    previous = table.first[bucket]
    if previous == individual:
        table.first[bucket] = table.following[individual]
    else:
        while table.following[previous] != individual:
            previous = table.following[previous]
        table.following[previous] = table.following[individual]
    table.keys[individual] = key
    _link(table, individual)


@njit(cache=True, nogil=True)
def most_similar(measure: int, population: Genes, child: Genes) -> int:
    least, found = np.inf, 0
    for individual in range(len(population)):
        apart = distance(measure, population[individual], child)
        if apart < least:
            least, found = apart, individual
    return found


@njit(cache=True, nogil=True)
def look_up(table: Table, key: float, population: Genes, child: Genes, rng: Generator) -> int:
    """The nearest key in the child's bucket or, if that is empty, the most like of a few."""
    least, found = np.inf, 0
    individual = table.first[bucket_of(table, key)]
    if individual < 0:
        for _ in range(SAMPLED):
            drawn = below(rng, len(population))
            apart = distance(HAMMING, population[drawn], child)
            if apart < least:
                least, found = apart, drawn
    while individual >= 0:
        apart = abs(table.keys[individual] - key)
        if apart < least:
            least, found = apart, individual
        individual = table.following[individual]
    return found
