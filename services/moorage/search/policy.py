"""What makes one node better than another, as the terms that the scan weighs.

`adaptive` spreads until room for a size that really arrives grows scarce: until, node by node,
far fewer copies of it fit than would fit in the pooled free space. It then also counts against
each node the copies of those sizes that the newcomer would destroy. If copies run out nonetheless,
it leaves alone the nodes nearest to holding one more, so that departures open them up.

Once it has seen a mix of sizes, it also weighs how lopsided a node would be left. That cannot
wait for scarcity: by then, every node has stranded one resource or another.
"""

from __future__ import annotations

from functools import lru_cache
from math import ceil, log2
from operator import itemgetter
from typing import Any

import numpy as np
import orjson
from msgspec.structs import replace

from moorage.model.cluster_state import ClusterState
from moorage.model.plain_json import Json
from moorage.model.terms import size_of
from moorage.search.claims import unit_of
from moorage.search.index.columns import Columns
from moorage.search.index.totals import count_copies
from moorage.search.kernels.compiled import Floats
from moorage.search.kernels.layout import NUDGE

REMEMBERED_SIZES = 128
WATCHED_SIZES = 24
SCARCE_SIZES = 6
STAPLE_SIZES = 1
"""What takes the most room in all. Its copies always count: crumbs are made early."""
HALF_LIFE = 20_000
"""In arrivals."""
FORGOTTEN = 0.05
EXPECTED_WEIGHT = 1000
"""The sizes that a pool is told to expect count as this many arrivals, and never fade."""
YOUNG = 16
SCARCE_BELOW = 0.5
RECOVER_BELOW = 0.35
"""Both are the copies that fit node by node, over those that would fit in the pooled space."""
GAP_WEIGHT = 4.0
CLAIMING_SIZES = 32
DEVICE_WEIGHT = 12.0
"""For a device's worth of room that the sizes which claim devices could no longer use."""
SPARE_WEIGHT = 8.0
NO_RECOVERY = 2.0
CACHED_SIZES, SAMPLED_ABOVE = 80, 16_384
"""With more sizes on more nodes, most requests would cost a scan of the pool. They get a sample."""


def lesson_interval(state: ClusterState) -> int:
    """Requests between two lessons. A lesson reads every node, so larger pools wait longer.

    So do those with many sizes. A young pool has much to learn, and few requests over which to
    spread the cost.
    """
    nodes, sizes = len(state.nodes), len(state.tables.learned.get("sizes", ()))
    return min(max(16, nodes // 8, sizes // 2), max(1 + state.admitted // 16, nodes // 64))


def learn(columns: Columns) -> Json:
    """Fold the latest arrivals into the sizes remembered, and judge which are scarce."""
    columns.sync()
    tables = columns.state.tables
    arrivals = tables.arrivals
    fade = 0.5 ** (sum(arrivals.values()) / HALF_LIFE)
    weights = {size: weight * fade for size, weight in tables.learned.get("sizes", {}).items()}
    for size, count in arrivals.items():
        weights[size] = weights.get(size, 0) + count
    expected = columns.state.settings.expected_sizes
    total = sum(each.get("weight", 1) for each in expected)
    for each in expected:
        size, weight = (
            size_of(each["resources"]),
            1 + EXPECTED_WEIGHT * each.get("weight", 1) / total,
        )
        weights[size] = max(weights.get(size, 0), weight)
    bulk = {size: _bulk(columns, size) for size, weight in weights.items() if weight > FORGOTTEN}
    known = sorted((size for size in bulk if bulk[size]), key=lambda size: (bulk[size], size))
    sampling = len(known) > CACHED_SIZES and len(columns.state.nodes) > SAMPLED_ABOVE
    if len(known) > REMEMBERED_SIZES:
        weights = _condensed(known, weights, bulk, REMEMBERED_SIZES // 2)
        known = list(weights)
    watched = known
    if len(known) > WATCHED_SIZES:
        watched = list(_condensed(known, weights, bulk, WATCHED_SIZES))
    mixed = len(known) > 1 and columns.state.admitted > YOUNG
    plain = [size for size in watched if _amounts(size) and not _device(size)]
    staples = sorted(plain, key=lambda size: -weights[size] * bulk[size])[: STAPLE_SIZES * mixed]
    return {
        "sizes": {size: weights[size] for size in known},
        "scarce": dict.fromkeys(sorted(staples), NO_RECOVERY) | _scarce(columns, plain),
        "mixed": mixed,
        "sampling": sampling,
        "claiming": _claiming({size: weights[size] for size in known if _device(size)}),
    }


def terms(columns: Columns, **instead: object) -> Floats:
    """The pool's policy, or one with other settings, laid out for the scan."""
    columns.sync()
    settings = replace(columns.state.settings, **instead)
    adaptive = settings.policy == "adaptive"
    learned = columns.state.tables.learned if adaptive else {}
    scarce = learned.get("scarce", {})
    claiming = {
        size: share for size, share in learned.get("claiming", {}).items() if _bulk(columns, size)
    }
    names = sorted({name for size in (*scarce, *claiming) for name in _amounts(size)})
    values = [
        -1 if settings.policy == "pack" else 1,
        settings.perfect_fit,
        GAP_WEIGHT if not claiming and (scarce or learned.get("mixed")) else 0,
        SPARE_WEIGHT if adaptive else 0,
        learned.get("sampling", False),
        len(scarce),
        len(claiming),
        len(names),
        *map(columns.resource_row, names),
    ]
    for size, nearly in scarce.items():
        values += nearly, *_inverses(size, names)
    device_table = columns.device_table
    for size, share in claiming.items():
        kind, resource, amount, spans = _device(size)
        device = device_table.capacity[kind, resource] / device_table.count[kind]
        unit = min(unit_of(resource), amount) if spans else amount
        worth = DEVICE_WEIGHT * share * amount / device
        values += worth, device_table.kinds[kind], device_table.field(resource), amount, unit
        values += _inverses(size, names)
    return np.array(values, np.float32)


@lru_cache(maxsize=4096)
def _amounts(size: str) -> dict[str, int]:
    return {
        name: amount
        for name, amount in orjson.loads(size)["resources"].items()
        if amount and name != "ecu"
    }


@lru_cache(maxsize=4096)
def _device(size: str) -> list[Any]:
    """Of its first claim: the kind, the resource, the amount, and whether it may span devices."""
    device: list[Any] = orjson.loads(size).get("device", [])
    return device


def _inverses(size: str, names: list[str]) -> list[float]:
    amounts = _amounts(size)
    return [1 / amounts[name] if name in amounts else 0 for name in names]


def _claiming(weights: dict[str, float]) -> dict[str, float]:
    """The commonest sizes that claim devices, and their shares, rounded so as to change seldom."""
    common = sorted(sorted(weights, key=lambda size: (-weights[size], size))[:CLAIMING_SIZES])
    total = sum(weights[size] for size in common)
    return {size: 2 ** (round(2 * log2(weights[size] / total)) / 2) for size in common}


def _bulk(columns: Columns, size: str) -> float:
    """The largest share of the pool's resources that a size takes; zero if the pool lacks one."""
    bulk, capacity = 0.0, columns.capacity
    if device := _device(size):
        if not (total := columns.device_table.capacity.get((device[0], device[1]))):
            return 0
        bulk = device[2] / total
    for name, amount in _amounts(size).items():
        if not (total := capacity.get(name)):
            return 0
        bulk = max(bulk, amount / total)
    return bulk


def _condensed(
    ascending: list[str], weights: dict[str, float], bulk: dict[str, float], most: int
) -> dict[str, float]:
    """Let the largest of each band of sizes stand for it. The bands ask for equal room in all."""
    volumes = np.cumsum([weights[size] * bulk[size] for size in ascending])
    edges = np.searchsorted(volumes, volumes[-1] * np.arange(1, most) / most)
    chosen = np.unique([*edges, len(ascending) - 1])
    bands = np.diff(volumes[chosen], prepend=0)
    sizes = [ascending[position] for position in chosen]
    return {size: float(band / bulk[size]) for size, band in zip(sizes, bands, strict=True)}


def _scarce(columns: Columns, sizes: list[str]) -> dict[str, float]:
    """The scarcest sizes, each with the part of a further copy from which a node is left alone."""
    parts, ranked = np.empty(len(columns.nodes), np.float32), []
    for position, size in enumerate(sizes):
        copies = _copies(columns, size, parts)
        pooled = min([columns.free(name).total / n for name, n in _amounts(size).items()])
        # Judged as if one more were lost already: the next lesson may come too late for the last.
        if (ratio := max(copies - 1, 0) / max(pooled, NUDGE)) <= SCARCE_BELOW:
            ranked.append((ratio, position, size, pooled))
    scarce = {}
    for _, _, size, pooled in sorted(sorted(ranked)[:SCARCE_SIZES], key=itemgetter(1)):
        if could_fit(columns, _amounts(size)):
            wanted = min(ceil(RECOVER_BELOW * pooled), SCARCE_BELOW * pooled)
            short = min(int(wanted - _copies(columns, size, parts)), len(parts))
            nearly = np.partition(parts, -short)[-short] - NUDGE / 2 if short > 0 else NO_RECOVERY
            scarce[size] = float(nearly)
    return scarce


def _copies(columns: Columns, size: str, parts: Floats) -> int:
    demands = columns.demands(_amounts(size).items())
    return count_copies(columns.values, demands, parts)


def could_fit(columns: Columns, amounts: dict[str, int]) -> bool:
    """Whether some node is large enough. A size that none could take is a slip, not a need."""
    rows = {columns.resource_row(name): n for name, n in amounts.items()}  # may replace `weights`
    shares = [columns.weights[row] * n for row, n in rows.items()]
    return bool(
        np.logical_and.reduce([(share > 0) & (share <= 1 + 1e-6) for share in shares]).any()
    )
