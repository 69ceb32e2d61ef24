"""What makes one node better than another, as the terms that the scan weighs.

`adaptive` spreads until room for a size that really arrives grows scarce: until, node by node,
far fewer copies of it fit than would fit in the pooled free space. It then also counts against
each node the copies of those sizes that the newcomer would destroy.
"""

from __future__ import annotations

import numpy as np

from moorage.model.requests import Spec
from moorage.model.wire import Json
from moorage.search.compiled import Floats
from moorage.search.finder import Finder
from moorage.search.scan import OPEN

REMEMBERED_SIZES = 256
WATCHED_SIZES = 24
SCARCE_SIZES = 6
MEMORY = 20_000
"""In arrivals: after this many, a size has lost half of its weight."""
FORGOTTEN = 0.05
SCARCE_BELOW = 0.5
COPY_WEIGHT = 1.0
GAP_WEIGHT = 4.0


def lesson_interval(nodes: int) -> int:
    """Requests between two lessons. A lesson reads every node, so larger pools wait longer."""
    return max(16, nodes // 8)


def learn(finder: Finder) -> Json:
    """Fold the latest arrivals into the sizes remembered, and judge which are scarce."""
    records = finder.books.records
    arrivals = records["arrivals"]
    fade = 0.5 ** (sum(arrivals.values()) / MEMORY)
    weights = {size: weight * fade for size, weight in records["learned"].get("sizes", {}).items()}
    for size, count in arrivals.items():
        weights[size] = weights.get(size, 0) + count
    ranked = sorted(weights, key=lambda size: (-weights[size], size))[:REMEMBERED_SIZES]
    sizes = {size: round(weights[size], 4) for size in ranked if weights[size] > FORGOTTEN}
    return {"sizes": sizes, "scarce": _scarce(finder, sizes)}


def _scarce(finder: Finder, sizes: dict[str, float]) -> dict[str, float]:
    ratios = {}
    columns = finder.columns
    for size in list(sizes)[:WATCHED_SIZES]:
        spec = finder.books.spec(size)
        copies = finder.survey(spec).copies.sum()
        pooled = min(
            (
                np.maximum(columns.values[columns.resource_row(name)], 0)
                @ columns.values[OPEN]
                / amount
                for name, amount in spec.amounts
            ),
            default=0,
        )
        if pooled >= 1 and copies <= SCARCE_BELOW * pooled:
            ratios[size] = copies / pooled
    return dict.fromkeys(sorted(sorted(ratios, key=ratios.__getitem__)[:SCARCE_SIZES]), COPY_WEIGHT)


def terms(finder: Finder) -> Floats:
    """The pool's policy, laid out for the scan."""
    settings = finder.books.settings
    adaptive = settings["policy"] == "adaptive"
    scarce = finder.books.records["learned"].get("scarce", {}) if adaptive else {}
    sizes = [(dict(Spec(size).amounts), weight) for size, weight in scarce.items()]
    names = sorted({name for amounts, _ in sizes for name in amounts})
    sign = -1 if settings["policy"] == "pack" else 1
    values = [sign, settings["perfect_fit"], GAP_WEIGHT if sizes else 0, len(sizes), len(names)]
    values += map(finder.columns.resource_row, names)
    for amounts, weight in sizes:
        values += weight, *(1 / amounts[name] if name in amounts else 0 for name in names)
    return np.array(values, np.float32)
