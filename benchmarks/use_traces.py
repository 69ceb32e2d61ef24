"""Days of CPU use by VMs, recorded or generated, on a pool that starts evenly booked."""

import math
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np

from moorage.simulation.unserved import unserved

CORES, READING_SECONDS, READINGS_A_DAY = 32, 300, 288


class Day(NamedTuple):
    sizes: np.ndarray
    """Each VM's vCPUs. It has 2 GiB for each."""
    cores: np.ndarray
    """By reading and VM."""
    homes: np.ndarray
    nodes: int

    @classmethod
    def of(cls, percents, busy):
        """The traces give neither sizes nor nodes. There are as many as it keeps that `busy`."""
        sizes = np.array(random.Random(1).choices([2, 4, 8, 16], [4, 4, 2, 1], k=len(percents)))
        cores = (percents / 100 * sizes[:, None]).T.round(2)
        booked, homes = np.zeros(math.ceil(cores.sum(axis=1).mean() / CORES / busy)), []
        for size in sizes:
            homes.append(booked.argmin())
            booked[homes[-1]] += size
        return cls(sizes, cores, np.array(homes), len(booked))

    def score(self, balancer):
        """The percentage of demand unserved, and the moves. A reading is scored before it is seen.

        `balancer(step, homes)` yields moves, each a VM and a node, given the readings until then.
        """
        homes, short, moves = self.homes.copy(), 0.0, 0
        for step, cores in enumerate(self.cores):
            short += unserved(cores, homes, [CORES] * self.nodes)
            for vm, node in balancer(step, homes):
                homes[vm] = node
                moves += 1
        return 100 * short / self.cores.sum(), moves


def recorded(folder: Path, busy):
    """Each `.csv` or `.csv.gz` has a row for each VM: its use in percent, every five minutes."""
    for path in sorted([*folder.glob("*.csv"), *folder.glob("*.csv.gz")]):
        yield path.name.partition(".")[0], Day.of(np.loadtxt(path, delimiter=","), busy)


def generated(vms=500):
    chance, shape = np.random.default_rng(1), (vms, READINGS_A_DAY)
    days = np.arange(4 * READINGS_A_DAY) / READINGS_A_DAY
    peaks = chance.choice([0, 0.05, 0.1, 0.3, 0.5], (vms, 1)) + chance.normal(0, 0.02, (vms, 1))
    swell = np.maximum(0, np.sin(2 * np.pi * (days - peaks))) ** 2
    level = 3 + chance.lognormal(2.7, 0.8, (vms, 1)) * swell
    yield "daily peaks, four days", _day(level * chance.lognormal(0, 0.15, level.shape), 0.5)

    is_on, has_jobs, readings = chance.random(vms) < 0.2, chance.random(vms) < 0.6, []
    for _ in range(READINGS_A_DAY):  # jobs of two hours, eight hours apart
        is_on = np.where(is_on, chance.random(vms) > 1 / 24, chance.random(vms) < 1 / 96)
        readings.append(np.where(is_on & has_jobs, 80, 5))
    yield "jobs on and off", _day(np.transpose(readings) * chance.lognormal(0, 0.1, shape), 0.72)

    spikes = (chance.random(shape) < 0.02) * chance.pareto(1.5, shape) * 5
    yield "lone spikes", _day(chance.lognormal(2, 0.7, (vms, 1)) * (1 + spikes), 0.72)

    drift = np.cumsum(chance.normal(0, 0.04, shape), axis=1)
    yield "slow drift", _day(np.exp(chance.normal(2.3, 0.7, (vms, 1)) + drift), 0.85)
    yield "quiet", _day(chance.lognormal(2, 0.7, (vms, 1)) * chance.lognormal(0, 0.3, shape), 0.4)


def _day(percents, busy):
    return Day.of(np.clip(percents, 0, 100), busy)
