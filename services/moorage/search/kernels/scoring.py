"""Gives a run of nodes their keys for one shape of request.

`devices` is None where none matter. Numba then leaves their code out, and compiles much sooner.
"""

import numpy as np

from moorage.search.kernels.compiled import Floats, Ints, inner, integer
from moorage.search.kernels.devices import FREE_SEATS, KIND, fit, load
from moorage.search.kernels.layout import (
    BY_FULLEST,
    BY_PACE,
    CLAIMS,
    DEMANDS,
    DEVICE_SIZES,
    DYNAMIC,
    EXTRA_WEIGHT,
    EXTRAS,
    FLOORS,
    IMPERFECT,
    NEARLY,
    NOWHERE,
    NUDGE,
    OPEN,
    PACE,
    PERFECT_FIT,
    POLICY_TERMS,
    PRICE,
    PRICED_TERMS,
    ROWS,
    SCORE_BITS,
    SCORE_SCALE,
    SIGN,
    SIZE_AMOUNT,
    SIZE_FIELD,
    SIZE_KIND,
    SIZE_TERMS,
    SIZE_UNIT,
    SIZES,
    SLOT_BITS,
    STATIC,
    STRIDE,
    WORTH,
)
from moorage.search.kernels.programs import judge, penalised

NEARLY_A_COPY = 0.5
"""What it costs, in copies, to fill a node that is left to open up."""
DEAREST = 12.0
"""Above any difference in utilisation, and below the weight of an extra resource."""
HOT, HOTTER, HOTTEST = 14.0, 8.0, 32.0
"""For a node under its floor, which outweighs any price; for each whole node under; at most."""
MOST_EXTRAS = 4
SCRATCH_ROWS = 5


def new_scratch() -> Floats:
    return np.empty((SCRATCH_ROWS, STRIDE), np.float32)


@inner
def _price_lost_copies(
    columns: Ints, query: Ints, policy: Floats, scratch: Floats, first: int, width: int
) -> None:
    """Add to each score the root of the price of the copies that would no longer fit.

    Prices are variances, and scores are utilisations.
    """
    score, cost, before, after = scratch[0], scratch[2], scratch[3], scratch[4]
    rows, nudge = int(policy[ROWS]), np.float32(NUDGE)
    for i in range(width):
        cost[i] = 0
    for size in range(int(policy[SIZES])):
        at = POLICY_TERMS + rows + size * (rows + PRICED_TERMS)
        for i in range(width):
            before[i] = after[i] = 1e6
        for term in range(rows):
            inverse = policy[at + PRICED_TERMS + term]
            if inverse == 0:
                continue
            row, taken = int(policy[POLICY_TERMS + term]), np.float32(0)
            for pair in range(DEMANDS, query[CLAIMS], 2):
                if query[pair] == row:
                    taken = np.float32(max(query[pair + 1], 0))
            free = columns[row, first:]
            for i in range(width):
                before[i] = min(before[i], np.float32(free[i]) * inverse)
                after[i] = min(after[i], (np.float32(free[i]) - taken) * inverse)
        price, nearly, zero = policy[at + PRICE], policy[at + NEARLY], np.float32(0)
        for i in range(width):
            room = max(before[i], zero) + nudge
            lost = np.floor(room) - np.floor(max(after[i], zero) + nudge)
            recovering = np.float32(NEARLY_A_COPY) if room - np.floor(room) >= nearly else zero
            cost[i] += price * (lost + recovering)
    for i in range(width):
        score[i] += min(np.sqrt(cost[i]), np.float32(DEAREST))


@inner
def amount_on(columns: Ints, query: Ints, amount: int, node: int) -> int:
    return amount if amount >= 0 else int(query[query[BY_PACE] + columns[PACE, node]])


@inner
def _weigh_heat(
    columns: Ints, weights: Floats, query: Ints, policy: Floats, score: Floats, first: int,
    width: int,
) -> None:  # fmt: skip
    for at in range(FLOORS, POLICY_TERMS, 2):
        row, floors, amount = int(policy[at]), int(policy[at + 1]), integer(0)
        for pair in range(DEMANDS, query[CLAIMS], 2):
            if query[pair] == row:
                amount = query[pair + 1]
        for node in range(first, first + width):
            floor = columns[floors, node]
            under = floor - columns[row, node] + amount_on(columns, query, amount, node)
            if floor and under > 0:
                score[node - first] += HOT + min(HOTTER * under * weights[row, node], HOTTEST)


@inner
def _usable(
    columns: Ints, workspace: Ints, count: int, query: Ints, policy: Floats, node: int, end: int
) -> float:
    """The worth of the devices on the workspace that copies of the learned sizes could still use.

    The query's demands up to `end` count as taken.
    """
    rows, worth = int(policy[ROWS]), 0.0
    at = POLICY_TERMS + rows + int(policy[SIZES]) * (rows + PRICED_TERMS)
    for _ in range(int(policy[DEVICE_SIZES])):
        kind, field, pieces = int(policy[at + SIZE_KIND]), int(policy[at + SIZE_FIELD]), 0.0
        per_unit = 1 / policy[at + SIZE_UNIT]
        for device in range(count):
            if workspace[device, KIND] == kind and workspace[device, FREE_SEATS] > 0:
                pieces += np.floor(max(workspace[device, field], 0) * per_unit + NUDGE / 10)
        copies = pieces * policy[at + SIZE_UNIT] / policy[at + SIZE_AMOUNT]
        for term in range(rows if pieces else 0):
            if policy[at + SIZE_TERMS + term]:
                row = int(policy[POLICY_TERMS + term])
                free = columns[row, node]
                for pair in range(DEMANDS, end, 2):
                    if query[pair] == row:
                        free -= amount_on(columns, query, query[pair + 1], node)
                copies = min(copies, max(free, 0) * policy[at + SIZE_TERMS + term])
        worth += np.floor(copies + NUDGE) * policy[at + WORTH]
        at += SIZE_TERMS + rows
    return worth


@inner
def _weigh_devices(
    columns: Ints, devices: Ints, workspace: Ints, query: Ints, policy: Floats, score: Floats,
    out: Ints, first: int, width: int,
) -> None:  # fmt: skip
    none = integer(0)
    for i in range(width):
        if out[i] < NOWHERE:
            count = load(workspace, devices, first + i)
            before = _usable(columns, workspace, count, query, policy, first + i, none)
            out[i] = penalised(out[i], fit(workspace, count, query, query[CLAIMS], query[BY_PACE]))
            if before and out[i] < NOWHERE:
                after = _usable(columns, workspace, count, query, policy, first + i, query[CLAIMS])
                score[i] += max(before - after, 0)


@inner
def may_fit(columns: Ints, query: Ints, first: int, width: int) -> bool:
    """Whether each amount is free on some node of a run. A full pool is passed over quickly."""
    for pair in range(DEMANDS, query[CLAIMS], 2):
        free, most = columns[query[pair], first:], integer(0)
        for i in range(width):
            most = max(most, free[i])
        if most < query[pair + 1]:
            return False
    return True


@inner
def score_run(
    columns: Ints, weights: Floats, cells: Ints, devices: Ints | None, workspace: Ints, query: Ints,
    policy: Floats, scratch: Floats, keys: Ints, first: int, width: int,
) -> None:  # fmt: skip
    """Write the keys of a run of nodes, one column at a time so that each loop is vectorised."""
    score, scored, lefts, fullest = scratch[0], scratch[1], scratch[2], scratch[3]
    out, is_open = keys[first:], columns[OPEN, first:]
    zero, one = np.float32(0), np.float32(1)
    imperfect = IMPERFECT if policy[PERFECT_FIT] else 0
    for i in range(width):
        out[i] = 0 if is_open[i] else NOWHERE
        score[i] = scored[i] = zero
        fullest[i] = one
    for pair in range(DEMANDS, query[CLAIMS], 2):
        free, weight = columns[query[pair], first:], weights[query[pair], first:]
        amount = query[pair + 1]
        short, over = NOWHERE * (amount != 0), imperfect * (amount != 0)
        if amount < 0:
            for i in range(width):
                left = free[i] - amount_on(columns, query, amount, first + i)
                out[i] |= short if left < 0 else over if left > 0 else 0
                lefts[i] = left
        else:
            for i in range(width):
                left = free[i] - amount
                out[i] |= short if left < 0 else over if left > 0 else 0
                lefts[i] = left
        for i in range(width):
            share, present = max(lefts[i] * weight[i], zero), weight[i] > 0
            score[i] += share
            scored[i] += one if present else zero
            fullest[i] = min(fullest[i], share if present else one)
    sign, by_fullest = policy[SIGN], policy[BY_FULLEST]
    # Every node that fits has the extras that are asked for, so only the others tell nodes apart.
    extra_weight, extras = policy[EXTRA_WEIGHT], columns[EXTRAS, first:]
    for i in range(width):
        aside = extra_weight * np.float32(min(extras[i], MOST_EXTRAS))
        mean = score[i] / max(scored[i], one)
        score[i] = one - sign * (mean + by_fullest * (min(fullest[i], mean) - mean)) + aside
    if policy[SIZES]:
        _price_lost_copies(columns, query, policy, scratch, first, width)
    if policy[FLOORS + 1]:
        _weigh_heat(columns, weights, query, policy, score, first, width)
    if devices is not None:
        _weigh_devices(columns, devices, workspace, query, policy, score, out, first, width)
    most = np.float32((1 << SCORE_BITS) - 64)
    for i in range(width):
        rounded = np.int32(min(score[i] * np.float32(SCORE_SCALE), most))
        out[i] |= np.int64(rounded) << SLOT_BITS | (first + i)
    start, end, every = query[STATIC], query[DYNAMIC], integer(0)
    if start < end:
        for i in range(width):
            if out[i] < NOWHERE:
                penalty = judge(columns, cells, query, start, end, first + i, every)
                out[i] = penalised(out[i], penalty)
