"""Loads or compiles the kernels before a service starts, rather than under its first request."""

import numpy as np

from moorage.search.index import totals
from moorage.search.index.count_table import CountTable
from moorage.search.kernels import layout, scan, scoring
from moorage.search.kernels.devices import grant


def warm_up() -> None:
    columns, table = np.zeros((layout.FIXED_ROWS, layout.BLOCK), np.int64), CountTable()
    weights, cells = columns.astype(np.float32), table.cells
    query, policy = (
        np.full(layout.DEMANDS, layout.DEMANDS),
        np.zeros(layout.POLICY_TERMS, np.float32),
    )
    query[layout.COARSE] = 0
    ints, mask = np.zeros(layout.BLOCK + 1, np.int64), np.zeros(0, np.bool_)
    device_table, workspace = np.zeros((layout.BLOCK, 0, 4), np.int64), np.zeros((1, 6), np.int64)
    scratch, memo = scoring.new_scratch(), scan.new_memo()
    for devices in None, device_table:
        pool = columns, weights, cells, devices, workspace
        scan.best_key(*pool, ints, policy, scratch, query, ints, mask, -1, 0)
        scan.survey(columns, cells, devices, workspace, query, ints[: layout.BLOCK], ints)
    scan.sampled_key(
        columns, weights, cells, None, workspace, policy, scratch, query, ints, mask, memo, 0
    )
    scan.lawful_key(columns, cells, query, ints, mask, memo, ints[:0], 0)
    grant(workspace, device_table, 0, query, 0, 0)
    totals.add_up(columns, 0, ints, -1, 0, np.zeros((3, 1), np.int64))
    totals.count_copies(columns, np.ones((1, 2), np.int64), weights[0])
    totals.count_when_empty(weights, np.ones((1, 2), np.int64), ints[:0], weights[0])
    for domain in range(1, 20):
        table.store(1, domain, 1)
