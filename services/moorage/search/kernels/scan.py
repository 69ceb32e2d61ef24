"""The kernels that choose a node.

Each node has a key for each shape of request: its preferences, then the policy's score, then its
slot, so that the least key wins. Keys are cached, and only the nodes that have changed are scored
again. Tag rules change too often to cache: they are tested last, on those nodes alone that would
beat the best so far.
"""

import numpy as np

from moorage.search.kernels.compiled import Floats, Ints, Mask, inner, integer, kernel
from moorage.search.kernels.devices import fit, load
from moorage.search.kernels.layout import (
    BLOCK,
    BY_PACE,
    CLAIMS,
    COARSE,
    DEMANDS,
    DYNAMIC,
    IMPERFECT,
    LEAST_PENALTY,
    MOST_COPIES,
    NOWHERE,
    OPEN,
    PENALTY,
    SLOTS,
    STACK,
    STALE_PART,
    STATIC,
    STRIDE,
    UNSETTLED,
    WORST_PENALTY,
)
from moorage.search.kernels.programs import judge, penalised
from moorage.search.kernels.scoring import amount_on, may_fit, score_run

MEMO_DOMAINS = 64
SAMPLE = 4096
"""Nodes, in runs that have room."""
_RUNS = (SLOTS + 1) // STRIDE
_RUN_STEP, _TURN_STEP = 1265, 849
"""Odd, so that every run is reached; near the golden and silver ratios, so that they scatter."""


def new_memo() -> Ints:
    return np.empty(2 * MEMO_DOMAINS, np.int64)


@inner
def _least(keys: Ints, first: int, width: int) -> int:
    least, run = NOWHERE, keys[first:]
    for i in range(width):
        least = min(least, run[i])
    return least


@kernel
def best_key(
    columns: Ints, weights: Floats, cells: Ints, devices: Ints | None, workspace: Ints, log: Ints,
    policy: Floats, scratch: Floats, query: Ints, keys: Ints, allowed: Mask, seen: int, now: int,
) -> int:  # fmt: skip
    """The key of the best node, or `UNSETTLED` if the mask or a tag rule is against the least key.

    `log` holds the slots that changed from `seen` until `now`.
    """
    size = columns.shape[1]
    blocks = size // BLOCK
    afresh = seen < 0 or now - seen > min(len(log), size // STALE_PART)
    for step in range((size + STRIDE - 1) // STRIDE if afresh else now - seen):
        first = step * STRIDE if afresh else log[(seen + step) & (len(log) - 1)]
        width = min(STRIDE, size - first) if afresh else 1
        if afresh and not may_fit(columns, query, first, width):
            for node in range(first, first + width):
                keys[node] = NOWHERE
        else:
            score_run(
                columns,
                weights,
                cells,
                devices,
                workspace,
                query,
                policy,
                scratch,
                keys,
                first,
                width,
            )
        for block in range(first // BLOCK, (first + width - 1) // BLOCK + 1):
            keys[size + block] = _least(keys, block * BLOCK, integer(BLOCK))

    hope = _least(keys, size, blocks)
    if hope == NOWHERE:
        return NOWHERE
    if len(allowed) and not allowed[hope & SLOTS]:
        return UNSETTLED
    start, end, every = query[DYNAMIC], query[STACK], integer(0)
    penalty = judge(columns, cells, query, start, end, hope & SLOTS, every)
    return penalised(hope, penalty) if penalty == query[LEAST_PENALTY] else UNSETTLED


@inner
def _improve(
    columns: Ints, cells: Ints, query: Ints, keys: Ints, allowed: Mask, memo: Ints, listed: Ints,
    first: int, width: int, least: int, best: int,
) -> int:  # fmt: skip
    """Better `best` by a run of nodes, or of those listed. None has a penalty below `least`."""
    start, end, coarse, every = query[DYNAMIC], query[STACK], query[COARSE], integer(0)
    for at in range(first, first + width):
        node = listed[at] if len(listed) else at
        key = keys[node]
        if key + least >= best or (len(allowed) and not allowed[node]):
            continue
        if coarse:
            # What the rules say of a whole zone is worked out once, not for each of its nodes.
            domain = columns[coarse, node]
            cell = 2 * (domain & (MEMO_DOMAINS - 1))
            if memo[cell] != domain:
                memo[cell] = domain
                memo[cell + 1] = judge(columns, cells, query, start, end, node, coarse)
            if penalised(key, memo[cell + 1]) >= best:
                continue
        best = min(best, penalised(key, judge(columns, cells, query, start, end, node, every)))
    return best


@inner
def _begin(query: Ints, memo: Ints, more: int) -> int:
    """Empty the memo. Returns the least that the tag rules add to a key, with `more` penalties."""
    for cell in range(len(memo)):
        memo[cell] = -1
    return int(min(query[LEAST_PENALTY] + more, WORST_PENALTY // 2) * PENALTY)


@kernel
def lawful_key(
    columns: Ints, cells: Ints, query: Ints, keys: Ints, allowed: Mask, memo: Ints, likely: Ints,
    elsewhere: int,
) -> int:  # fmt: skip
    """The key of the best node, when `best_key` has brought the keys up to date but not settled.

    Any node but the `likely` ones has a penalty of `elsewhere`, or is forbidden if that is -1.
    """
    size, zero = columns.shape[1], integer(0)
    best, least = integer(NOWHERE), _begin(query, memo, zero)
    best = _improve(
        columns, cells, query, keys, allowed, memo, likely, zero, len(likely), least, best
    )
    if elsewhere >= 0:
        least, width, none = _begin(query, memo, elsewhere), integer(BLOCK), likely[:0]
        for block in range(size // BLOCK):
            if keys[size + block] + least < best:
                best = _improve(
                    columns, cells, query, keys, allowed, memo, none, block * BLOCK, width, least,
                    best,
                )  # fmt: skip
    return int(best)


@kernel
def sampled_key(
    columns: Ints, weights: Floats, cells: Ints, devices: Ints | None, workspace: Ints,
    policy: Floats, scratch: Floats, query: Ints, keys: Ints, allowed: Mask, memo: Ints, turn: int,
) -> int:  # fmt: skip
    """The best key in some runs of nodes, which differ with each turn. No keys are kept.

    It reads on for as long as a node could do better by anything that outranks the policy.
    """
    size, none = columns.shape[1], memo[:0]
    best, least, sampled = integer(NOWHERE), _begin(query, memo, integer(0)), 0
    for step in range(_RUNS):
        first = (turn * _TURN_STEP + step * _RUN_STEP) % _RUNS * STRIDE
        width = min(STRIDE, size - first)
        if width <= 0 or not may_fit(columns, query, first, width):
            continue
        score_run(
            columns, weights, cells, devices, workspace, query, policy, scratch, keys, first, width
        )
        hope = _least(keys, first, width)
        sampled += STRIDE * (hope < NOWHERE)
        if hope + least < best:
            best = _improve(
                columns, cells, query, keys, allowed, memo, none, first, width, least, best
            )
        if sampled >= SAMPLE and best < least + IMPERFECT:
            break
    return int(best)


@kernel
def survey(
    columns: Ints,
    cells: Ints,
    devices: Ints | None,
    workspace: Ints,
    query: Ints,
    copies: Ints,
    verdicts: Ints,
) -> None:
    """For each node, how many copies it has room for, and what the rules say of the first.

    `verdicts` is as `judge` gives it, and is written only for open nodes.
    """
    for node in range(len(copies)):
        copies[node] = columns[OPEN, node] << 20
    for pair in range(DEMANDS, query[CLAIMS], 2):
        if query[pair + 1]:
            free = columns[query[pair]]
            for node in range(len(copies)):
                amount = amount_on(columns, query, query[pair + 1], node)
                # Floats hold every quantity exactly, and their division is vectorised.
                most = np.int64(max(free[node], 0) / amount + 1e-9)
                copies[node] = min(copies[node], most - (most * amount > max(free[node], 0)))
    if devices is not None:
        for node in range(len(copies)):
            most, copies[node] = min(copies[node], query[MOST_COPIES]), 0
            count = load(workspace, devices, node) if most else 0
            while (
                copies[node] < most
                and fit(workspace, count, query, query[CLAIMS], query[BY_PACE]) >= 0
            ):
                copies[node] += 1
    start, end, every = query[STATIC], query[STACK], integer(0)
    if start < end:
        for node in range(len(copies)):
            if columns[OPEN, node]:
                verdicts[node] = judge(columns, cells, query, start, end, node, every)
