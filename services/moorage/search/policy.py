"""What makes one node better than another, as the terms that the scan weighs.

`adaptive` spreads, and spends a fixed allowance of unevenness on room for the sizes that arrive.

Room for one more copy of a size, on a node that is a share `d` emptier than the rest, adds `d`
squared to the variance of their load. Each size has a price for such a copy, which rises as its
copies run out. A copy is kept while its price is above that cost. And while it is, the nodes
nearest to holding one more are left alone, so that departures open them up.

Where hardly anything leaves, room that is stranded never comes back. It then also keeps nodes from
growing lopsided, and from cutting into copies of the size that takes the most room in all.
"""

from __future__ import annotations

from functools import lru_cache
from math import ceil, log2, sqrt
from typing import Any

import numpy as np
import orjson
from msgspec.structs import replace

from moorage.model.cluster_state import ClusterState
from moorage.model.forecasts import MEASURED
from moorage.model.plain_json import Json
from moorage.model.terms import size_of
from moorage.search.claims import unit_of
from moorage.search.index.columns import Columns
from moorage.search.index.totals import count_copies, count_when_empty
from moorage.search.kernels.compiled import Floats, Ints
from moorage.search.kernels.layout import NUDGE

REMEMBERED_SIZES = 128
PRICED_SIZES = 12
HALF_LIFE = 20_000
"""In arrivals."""
FORGOTTEN = 0.05
EXPECTED_WEIGHT = 1000
"""The sizes that a pool is told to expect count as this many arrivals, and never fade."""
ALLOWANCE = 0.003
"""The price of a copy of a whole node, if those copies were all the pool. It is the one dial."""
LEAST_PRICE, MOST_PRICE = 0.01, 4.0
SMALL_SHARE = 1 / 8
"""With this much of the pool in use, by members of at most this much of a node, a copy's price is
far below the least."""
CLAIMING_SIZES = 32
DEVICE_WEIGHT = 12.0
"""For a device's worth of room that the sizes which claim devices could no longer use."""
BY_FULLEST = 0.99
"""`adaptive` judges a node by its fullest resource, and ties by the mean."""
FILLING_ABOVE, YOUNG = 0.9, 16
"""A pool is filling while it still has that share of all the requests that it has admitted."""
LOPSIDED = 4.0
"""`BY_FULLEST` while it is filling: past 1, it counts against a node that is left lopsided."""
STAPLE_PRICE = 4.0
LAST, ON_A_TIE = 20.0, 4e-6
"""When a node is taken that has a resource, such as a GPU, which the request does not ask for."""
NO_RECOVERY = 2.0
CACHED_SIZES, SAMPLED_ABOVE = 80, 8192
"""With more sizes on more nodes, most requests would cost a scan of the pool. They get a sample."""


def lesson_interval(state: ClusterState) -> int:
    """Requests between two lessons. A lesson reads every node, so larger pools wait longer.

    So do those with many sizes. A young pool has much to learn, and few requests over which to
    spread the cost. The largest must soon learn whether to sample.
    """
    nodes, sizes = len(state.nodes), len(state.tables.learned.get("sizes", ()))
    young = min(nodes // 64, max(state.admitted, 2 * CACHED_SIZES))
    return min(max(16, nodes // 8, sizes // 2), max(1 + state.admitted // 16, young))


def is_too_early(columns: Columns) -> bool:
    """Whether a small pool's first arrivals are so few and so small that no room has a price."""
    state = columns.state
    if state.tables.learned or state.settings.expected_sizes or lesson_interval(state) > 1:
        return False
    columns.sync()
    taken, nodes = 0.0, state.nodes.values()
    for size, count in state.tables.arrivals.items():
        bulk = _bulk(columns, size)
        if bulk * len(nodes) > SMALL_SHARE or _device(size):
            return False
        taken += bulk * count
    return taken <= SMALL_SHARE and all(node.open for node in nodes)


def learn(columns: Columns) -> Json:
    """Fold the latest arrivals into the sizes remembered, and price the room for them."""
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
    known = sorted(sorted(filter(bulk.get, bulk)), key=bulk.__getitem__)
    sampling = len(known) > CACHED_SIZES and len(columns.state.nodes) > SAMPLED_ABOVE
    if len(known) > REMEMBERED_SIZES:
        weights = _condensed(known, weights, bulk, REMEMBERED_SIZES // 2)
        known = list(weights)
    plain = {size: bulk[size] for size in known if _amounts(size) and not _device(size)}
    state, prices = columns.state, _prices(columns, plain, weights)
    is_filling = len(plain) > 1 and len(state.requests) > max(FILLING_ABOVE * state.admitted, YOUNG)
    if is_filling:
        staple = max(plain, key=lambda size: weights[size] * plain[size])
        prices[staple] = [STAPLE_PRICE, prices.get(staple, [0, NO_RECOVERY])[1]]
    return {
        "sizes": {size: weights[size] for size in known},
        "prices": dict(sorted(prices.items())),
        "filling": is_filling,
        "sampling": sampling,
        "claiming": _claiming({size: weights[size] for size in known if _device(size)}),
    }


def terms(columns: Columns, **instead: object) -> Floats:
    """The pool's policy, or one with other settings, laid out for the scan."""
    columns.sync()
    settings = replace(columns.state.settings, **instead)
    adaptive = settings.policy == "adaptive"
    learned = columns.state.tables.learned if adaptive else {}
    prices = learned.get("prices", {})
    claiming = {
        size: share for size, share in learned.get("claiming", {}).items() if _bulk(columns, size)
    }
    names = sorted({name for size in (*prices, *claiming) for name in _amounts(size)})
    values = [
        -1 if settings.policy == "pack" else 1,
        settings.perfect_fit,
        LOPSIDED if learned.get("filling") and not claiming else BY_FULLEST if adaptive else 0,
        LAST if adaptive else ON_A_TIE,
        learned.get("sampling", False),
        len(prices),
        len(claiming),
        len(names),
        *_floor_rows(columns, is_tight=instead.get("policy") == "pack"),
        *map(columns.resource_row, names),
    ]
    for size, (price, nearly) in prices.items():
        values += price, nearly, *_inverses(size, names)
    device_table = columns.device_table
    for size, share in claiming.items():
        kind, resource, amount, spans = _device(size)
        device = device_table.capacity[kind, resource] / device_table.count[kind]
        unit = min(unit_of(resource), amount) if spans else amount
        worth = DEVICE_WEIGHT * share * amount / device
        values += worth, device_table.kinds[kind], device_table.field(resource), amount, unit
        values += _inverses(size, names)
    return np.array(values, np.float32)


def _floor_rows(columns: Columns, is_tight: bool) -> list[int]:
    """A search that packs tightly does so to find any way at all, so it heeds no heat."""
    if is_tight or not columns.state.tables.pressure:
        return [0] * 2 * len(MEASURED)
    pairs = zip(map(columns.resource_row, MEASURED), columns.floor_rows(), strict=True)
    return [row for pair in pairs for row in pair]


@lru_cache(maxsize=4096)
def _read_size(size: str) -> tuple[dict[str, int], list[Any]]:
    fields = orjson.loads(size)
    amounts: dict[str, int] = fields["resources"]
    if "ecu" in amounts or not all(amounts.values()):
        amounts = {name: amount for name, amount in amounts.items() if amount and name != "ecu"}
    return amounts, fields.get("device", [])


def _amounts(size: str) -> dict[str, int]:
    return _read_size(size)[0]


def _device(size: str) -> list[Any]:
    """Of its first claim: the kind, the resource, the amount, and whether it may span devices."""
    return _read_size(size)[1]


def _inverses(size: str, names: list[str]) -> list[float]:
    amounts = _amounts(size)
    return [1 / amounts[name] if name in amounts else 0 for name in names]


def _claiming(weights: dict[str, float]) -> dict[str, float]:
    """The commonest sizes that claim devices, and their shares."""
    common = sorted(sorted(weights, key=lambda size: (-weights[size], size))[:CLAIMING_SIZES])
    total = sum(weights[size] for size in common)
    return {size: _rounded(weights[size] / total) for size in common}


def _rounded(number: float) -> float:
    """So as to change seldom: with each change, every node is scored again."""
    return float(2 ** (round(2 * log2(number)) / 2))


def _bulk(columns: Columns, size: str) -> float:
    """The largest share of the pool's resources that a size takes; zero if the pool lacks one."""
    bulk, capacity = 0.0, columns.capacity
    amounts, device = _read_size(size)
    if device:
        if not (total := columns.device_table.capacity.get((device[0], device[1]))):
            return 0
        bulk = device[2] / total
    for name, amount in amounts.items():
        if not (total := capacity.get(name)):
            return 0
        if amount / total > bulk:
            bulk = amount / total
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


def _prices(
    columns: Columns, bulk: dict[str, float], weights: dict[str, float]
) -> dict[str, list[float]]:
    """For the dearest sizes: a copy's price, and the part of one that has a node left alone."""
    parts, nodes = np.empty(len(columns.nodes), np.float32), len(columns.state.nodes)
    demands = {size: columns.demands(_amounts(size).items()) for size in bulk}
    copies = {size: count_copies(columns.values, demands[size], parts) for size in bulk}
    # The allowance is shared by what each asks of the pool, over the copies that it has left.
    claims = {
        size: weights[size] * bulk[size] / (copies[size] + 1)
        for size in bulk
        if copies[size] or could_fit(columns, demands[size])
    }
    total, prices = sum(claims.values()), {}
    for size, claim in claims.items():
        # Judged as if one were lost already: the next lesson may come too late for the last.
        left = max(copies[size] - 1, NUDGE) * bulk[size]
        prices[size] = ALLOWANCE * claim / total * sqrt(min(bulk[size] * nodes, 1)) / left**2
    found = {}
    for size in sorted(sorted(prices, key=prices.__getitem__, reverse=True)[:PRICED_SIZES]):
        if (price := prices[size]) < LEAST_PRICE:
            continue
        pooled = min([columns.free(name).total / n for name, n in _amounts(size).items()])
        gap = max(min(bulk[size] * nodes, 1) - pooled * bulk[size], NUDGE)
        # With so many copies, the price would have fallen to what one costs.
        wanted = min(max(copies[size] - 1, NUDGE) * sqrt(price) / gap, pooled)
        nearly = NO_RECOVERY
        if (short := min(ceil(wanted) - copies[size], len(parts))) > 0:
            count_copies(columns.values, demands[size], parts)
            nearly = float(np.partition(parts, -short)[-short]) - NUDGE / 2
        found[size] = [_rounded(min(price, MOST_PRICE)), nearly]
    return found


def could_fit(columns: Columns, demands: Ints) -> bool:
    """Whether some node is large enough. A size that none could take is a slip, not a need."""
    slots = columns.unlike()
    return count_when_empty(columns.weights, demands, slots, np.empty(len(slots), np.float32)) >= 0
