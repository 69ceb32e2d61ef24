"""The kernels of the default solver: replicas that walk at different temperatures.

The makespan is the LP bound, plus the reduced costs of the chosen machines, plus the priced time
that machines stand idle. So a replica minimises reduced costs, and is fined for load over a target.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from moorage.batch.problem import Assignment, Times
from moorage.search.kernels.compiled import Floats, Ints, kernel

COMPANIONS = 8
"""Every way to reassign this many other tasks between the two machines is tried."""
LOOKED_AT = 64
WAYS = 1 << COMPANIONS
TIME_ON_FIRST, TIME_ON_SECOND, DEARER_ON_SECOND = range(3)
Random = NDArray[np.uint64]


@kernel
def draw(random: Random) -> float:
    """Uniform in [0, 1), by SplitMix64: each run has its own stream, whatever thread it is on."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = random[0]
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(bits >> np.uint64(11)) * 2.0**-53)


@kernel
def _best_way(ways: Floats, count: int, fine_a: float, fine_b: float) -> int:
    """Row 0 to 2 of `ways` start with the excess on each machine and the cost, and from column
    WAYS hold what each companion would add. Returns the best subset, and leaves its energy."""
    over_a, over_b, cost, energy = ways[0], ways[1], ways[2], ways[3]
    for bit in range(count):
        size = np.uint64(1 << bit)
        for row in range(3):
            line, added = ways[row], ways[row, WAYS + bit]
            for way in range(size):
                line[size + way] = line[way] + added
    zero, on_a, on_b = np.float32(0), np.float32(fine_a), np.float32(fine_b)
    least = np.int64(1 << 62)
    for way in range(np.uint64(1 << count)):
        energy[way] = cost[way] + on_a * max(over_a[way], zero) + on_b * max(over_b[way], zero)
        # The index rides in the low bits, so that finding the least is one vectorised loop.
        least = min(
            least, np.int64(energy[way] * np.float32(1 << 36)) << COMPANIONS | np.int64(way)
        )
    return int(least & (WAYS - 1))


@kernel
def walk(
    etc: Times, reduced: Times, choices: Ints, pair_starts: Ints, pair_tasks: Ints,
    pair_terms: Floats, homes: Assignment, loads: Times, fines: Times, target: float,
    temperature: float, steps: int, random: Random, ways: Floats, marks: Ints,
    best: Assignment, record: Times,
) -> float:  # fmt: skip
    """Take steps, keeping the best makespan in `record`. Returns the change in reduced cost."""
    machines, gained, above = len(loads), 0.0, 0
    for machine in range(machines):
        above += loads[machine] >= record[0]
    for _ in range(steps):
        choice = int(draw(random) * len(choices))
        task, b = choices[choice, 0], choices[choice, 1]
        a = homes[task]
        if a == b:
            continue
        over_a, over_b = loads[a] - etc[task, a] - target, loads[b] + etc[task, b] - target
        forced = reduced[task, b] - reduced[task, a]
        before = fines[a] * max(loads[a] - target, 0) + fines[b] * max(loads[b] - target, 0)
        # What Metropolis's rule will allow is drawn first: most steps can then be dropped at once,
        # and companions that could not be afforded do not take the place of those that could.
        allowed = -temperature * np.log(1 - draw(random))
        affordable = allowed + min(before, 6 * temperature) - forced + temperature
        if affordable < 0 and (loads[a] <= target or forced > before):
            continue
        affordable = max(affordable, temperature)
        pair = min(a, b) * machines + max(a, b)
        first, listed = pair_starts[pair], pair_starts[pair + 1] - pair_starts[pair]
        side = int(a > b)
        count, swapped, swap_energy = 0, -1, 1e30
        at = int(draw(random) * listed)
        for _ in range(min(listed, LOOKED_AT)):
            at = at + 1 if at + 1 < listed else 0
            other = pair_tasks[first + at]
            home = homes[other]
            if (home == a) | (home == b) and other != task:
                sign = 1 if home == a else -1
                to_a = -sign * pair_terms[first + at, side]
                to_b = sign * pair_terms[first + at, 1 - side]
                cost = sign * (1 - 2 * side) * pair_terms[first + at, DEARER_ON_SECOND]
                if count < COMPANIONS and cost < affordable:
                    marks[count] = other
                    ways[0, WAYS + count], ways[1, WAYS + count] = to_a, to_b
                    ways[2, WAYS + count] = cost
                    count += 1
                else:
                    cost += fines[a] * max(over_a + to_a, 0) + fines[b] * max(over_b + to_b, 0)
                    if cost < swap_energy:
                        swapped, swap_energy = other, cost
        ways[0, 0], ways[1, 0], ways[2, 0] = over_a, over_b, 0
        way = _best_way(ways, count, fines[a], fines[b])
        energy = ways[3, way]
        if swap_energy < energy:
            marks[0], way, energy = swapped, 1, swap_energy
        if forced + energy - before > allowed:
            continue
        above -= (loads[a] >= record[0]) + (loads[b] >= record[0])
        marks[COMPANIONS] = task
        for bit in range(COMPANIONS + 1):
            if (way | WAYS) >> bit & 1:
                moved = marks[bit]
                old = homes[moved]
                new = homes[moved] = a + b - old
                loads[old] -= etc[moved, old]
                loads[new] += etc[moved, new]
                gained += reduced[moved, new] - reduced[moved, old]
        above += (loads[a] >= record[0]) + (loads[b] >= record[0])
        if not above:
            highest = 0.0
            for machine in range(machines):
                highest = max(highest, loads[machine])
            record[0] = highest * (1 - 1e-12)
            for each in range(len(homes)):
                best[each] = homes[each]
            for machine in range(machines):
                above += loads[machine] >= record[0]
    return gained
