"""Runs the rules of a query on one node."""

from moorage.search.index.count_table import look_up
from moorage.search.kernels.compiled import Ints, inner
from moorage.search.kernels.layout import (
    AMONG,
    EITHER,
    NOWHERE,
    PENALTY,
    PREFER,
    REQUIRE,
    STACK,
    WITHIN,
    WORST_PENALTY,
)


@inner
def judge(columns: Ints, cells: Ints, query: Ints, at: int, end: int, node: int, only: int) -> int:
    """What the soft rules hold against a node; below zero, the complement of a broken rule.

    If `only` is a row, tests of other rows are taken to hold.
    """
    top, penalty = query[STACK] - 1, 0
    while at < end:
        step = query[at]
        if step == REQUIRE:
            if query[top]:
                return int(~query[at + 1])
            top -= 1
            at += 2
            continue
        if step == PREFER:
            penalty += query[top]
            top -= 1
            at += 1
            continue
        if step >= EITHER:
            top -= 1
            last = query[top + 1]
            query[top] = min(query[top], last) if step == EITHER else query[top] + last
            at += 1
            continue
        top += 1
        if only and query[at + 1] != only:
            query[top] = 0
            at += 4 + query[at + 3] if step == AMONG else 5
            continue
        domain = columns[query[at + 1], node]
        if step == AMONG:
            low, high = at + 4, at + 4 + query[at + 3]
            after = high
            while high - low > 1:
                middle = (low + high) >> 1
                if query[middle] <= domain:
                    low = middle
                else:
                    high = middle
            query[top] = (low < after and query[low] == domain) != query[at + 2]
            at = after
            continue
        count = look_up(cells, query[at + 2], domain) if domain else 0
        if step == WITHIN:
            short = query[at + 3] - count
            if count and query[at + 3] > 0:
                short += look_up(cells, -query[at + 2], domain)
            query[top] = max(short, count - query[at + 4], 0) if domain else 1
        elif count > query[at + 4] and look_up(cells, query[at + 3], domain):
            query[top] = count - query[at + 4]
        else:
            query[top] = 0
        at += 5
    return penalty


@inner
def penalised(key: int, penalty: int) -> int:
    if penalty < 0:
        return NOWHERE
    return key + min(penalty, WORST_PENALTY - key // PENALTY) * PENALTY
