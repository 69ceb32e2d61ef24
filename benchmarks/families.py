"""Families of generated traces on which to compare policies. A seed draws one of a family."""

from typing import NamedTuple

import numpy as np

CPU, MEMORY = 96, 384
"""Of one node, in cores and GiB."""


class Trace(NamedTuple):
    """Each array but `nodes` has a row for each request, in the order of arrival."""

    nodes: np.ndarray
    arrivals: np.ndarray
    ends: np.ndarray
    sizes: np.ndarray
    groups: np.ndarray
    limits: np.ndarray
    """The most of its group on one node, or 0."""


def many_sizes(random):
    """Hundreds of sizes, of which a few are common, in a pool with 1 to 3% spare at its peak."""
    kinds = int(random.integers(400, 1000))
    cpu = np.clip(random.lognormal(1.7, 0.9, kinds), 0.5, CPU * random.choice([0.35, 0.5, 0.7]))
    memory = np.clip(cpu * random.lognormal(1.0, 0.6, kinds), 1, 0.7 * MEMORY)
    sizes = np.stack([np.ceil(2 * cpu) / 2, np.ceil(memory)], 1)
    weights = 1 / np.arange(3, kinds + 3)
    return _drawn(random, sizes, weights, random.uniform(0.01, 0.03), burst=3, swing=0.25)


def services(random):
    """A few dozen sizes, some near a whole node, in groups with limits a node. 10 to 20% spare."""
    kinds = int(random.integers(24, 48))
    cpu = random.choice([2, 4, 8, 8, 12, 16, 16, 24, 32, 48, 64, 64, 90, 96], kinds)
    memory = np.minimum(cpu * random.choice([2, 3, 4, 4, 5], kinds), 0.98 * MEMORY)
    weights = random.lognormal(0, 1, kinds) / cpu ** random.uniform(0.3, 1)
    sizes, spare = np.stack([cpu, memory], 1), random.uniform(0.1, 0.2)
    return _drawn(random, sizes, weights, spare, burst=4, swing=0.12, limited=0.6)


def flavours(random):
    """A cloud's flavours, the large ones rare, under a load that grows. 3 to 10% spare."""
    cpu = np.repeat([1, 2, 4, 8, 16, 32, 64], 3)
    sizes = np.stack([cpu, np.minimum(cpu * np.tile([2, 4, 8], 7), MEMORY)], 1)
    weights = random.lognormal(0, 0.7, len(cpu)) / cpu ** random.uniform(0.8, 1.3)
    weights *= np.tile([1, 1, 0.4], 7)
    return _drawn(random, sizes, weights, random.uniform(0.03, 0.1), 5, swing=0.1, growth=0.5)


def batch(random):
    """Arrays of jobs, some of whole nodes, that come in waves. 5 to 15% spare."""
    cpu = random.choice([1, 2, 4, 6, 8, 12, 16, 24, 48, 96], 60)
    sizes = np.stack([cpu, np.minimum(np.ceil(cpu * random.uniform(1, 5, 60)), MEMORY)], 1)
    weights = random.lognormal(0, 1, 60) / cpu**1.2
    return _drawn(random, sizes, weights, random.uniform(0.05, 0.15), burst=8, swing=0.4)


def unlike_nodes(random):
    """`flavours` on nodes of three shapes."""
    trace = flavours(random)
    shapes = np.array([[0.5, 0.5], [1, 1.5], [1.5, 1]])[np.arange(len(trace.nodes)) % 3]
    return trace._replace(nodes=trace.nodes * shapes)


FAMILIES = {each.__name__: each for each in (many_sizes, services, flavours, batch, unlike_nodes)}


def draw(family, seed):
    return FAMILIES[family](np.random.default_rng([seed, list(FAMILIES).index(family)]))


def _drawn(random, sizes, weights, spare, burst, swing, growth=0.0, limited=0.0, requests=20_000):
    """Bursts of one size over ten days. The rate swings by the day, and may grow."""
    counts = np.minimum(random.geometric(1 / random.uniform(1, 2 * burst, requests)), 60)
    kinds = random.choice(len(sizes), requests, p=weights / weights.sum())
    bulks = (sizes / [CPU, MEMORY]).max(1)[kinds]
    counts = np.minimum(counts, np.ceil(3 / bulks)).astype(int)
    bursts = np.searchsorted(counts.cumsum(), requests)
    counts, kinds = counts[:bursts], kinds[:bursts]

    days = np.linspace(0, 10, 2400)
    rate = (1 + swing * np.sin(2 * np.pi * days)) * (1 + growth * days / 10)
    times = np.interp(np.sort(random.uniform(0, rate.sum(), bursts)), rate.cumsum(), days)
    # Scaled so that the load needs some 100 to 250 nodes.
    lives = random.lognormal(0, 1.3, bursts) * random.lognormal(0, 0.5, len(sizes))[kinds]
    lives *= random.uniform(100, 250) * 10 / (lives * counts * bulks[:bursts]).sum()
    arrivals, kinds = np.repeat(times, counts), np.repeat(kinds, counts)
    ends = arrivals + np.repeat(lives, counts) * random.lognormal(0, 0.4, len(kinds))

    order = np.argsort(np.concatenate([ends, arrivals]), kind="stable")
    loads = np.concatenate([-sizes[kinds], sizes[kinds]])[order].cumsum(0)
    nodes = int(np.ceil((loads.max(0) / [CPU, MEMORY]).max() * (1 + spare)))
    limits = random.choice([2, 4, 8], len(sizes)) * (random.random(len(sizes)) < limited)
    shapes = np.tile([float(CPU), MEMORY], (nodes, 1))
    return Trace(shapes, 86_400 * arrivals, 86_400 * ends, sizes[kinds], kinds, limits[kinds])
