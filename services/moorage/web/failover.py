"""Views of whether a pool would survive a failure, and of the order of a maintenance."""

from __future__ import annotations

import time
from dataclasses import asdict
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

from moorage import observe
from moorage.prediction import waves
from moorage.prediction.node_losses import version_of
from moorage.prediction.survival import survival
from moorage.search.selector import NodeSelector
from moorage.web import shapes
from moorage.web.backend import Backend, Down
from moorage_schemas.commands.tokens import ACCESS_POOL

SLOW_SECONDS, REST_RATIO = 0.05, 20
"""An answer that is slow to work out is kept for so many times as long, whatever changes."""
SCRAPE_SECONDS = 0.5


class _Kept(NamedTuple):
    answer: shapes.Survival
    version: object
    cost: float
    until: float


_kept: WeakKeyDictionary[NodeSelector, _Kept] = WeakKeyDictionary()


def survives(selector: NodeSelector) -> shapes.Survival:
    kept, began = _kept.get(selector), time.monotonic()
    if kept and (kept.version == version_of(selector) or began < kept.until):
        return kept.answer
    cpu = time.thread_time()
    answer = cast(shapes.Survival, asdict(survival(selector)) | {"seq": selector.state.seq})
    cost = time.thread_time() - cpu
    usual = min(cost, kept.cost) if kept else 0  # the first may have loaded kernels
    until = time.monotonic() + REST_RATIO * usual if usual > SLOW_SECONDS else 0
    if answer["survives"] is None:  # go on with it soon
        _kept[selector] = _Kept(answer, None, cost, time.monotonic() + cost)
    else:
        _kept[selector] = _Kept(answer, version_of(selector), cost, until)
    return answer


def _label(selector: NodeSelector) -> str:
    """Nobody expects one node to survive its own loss, unless headroom has been asked for."""
    state, answer = selector.state, survives(selector)["survives"]
    if answer is False and len(state.nodes) == 1 and not state.settings.headroom:
        return "single_node"
    return "unknown" if answer is None else "yes" if answer else "no"


class Survivals:
    """Each scrape looks at as many pools as it has time for, in turn."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._known: dict[str, str] = {}

    async def refresh(self) -> None:
        deadline = time.monotonic() + SCRAPE_SECONDS
        try:
            pools = set(await self._backend.pools()) - {ACCESS_POOL}
            known = {name: each for name, each in self._known.items() if name in pools}
            self._known = dict.fromkeys(sorted(pools - known.keys()), "unknown") | known
            for name in list(self._known):
                answer = await self._backend.view(name, _label)
                self._known.pop(name, None)
                self._known[name] = answer
                if time.monotonic() > deadline:
                    break
        except Down:
            self._known = dict.fromkeys(self._known, "unknown")
        observe.note_survival(list(self._known.values()))


def maintenance(
    selector: NodeSelector, nodes: list[str], at_once: int | None, most: int
) -> shapes.Maintenance:
    planned = waves.plan(selector, nodes, at_once, most)
    return {
        "seq": selector.state.seq,
        "waves": [cast(shapes.Wave, asdict(each)) for each in planned],
        "obstacles": waves.obstacles(selector, nodes),
    }
