"""Users' own policies. One is shown only the nodes that would do, so it cannot break a rule."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike, NDArray

from moorage.model.entities import Spec
from moorage.model.plugins import load_plugin
from moorage.search.index.columns import Columns
from moorage.search.kernels.compiled import Ints
from moorage.search.kernels.layout import MEMBERS
from moorage_schemas.quantities import BYTE_RESOURCES

GROUP = "moorage.policies"
BUILT_IN = ("adaptive", "spread", "pack")

log = logging.getLogger(__name__)


class Choice:
    """A member, and the nodes that it may take. Each array has one entry for each of them.

    Amounts are in the units of events: bytes of memory and disk, and units of all else.
    """

    def __init__(self, columns: Columns, spec: Spec, slots: Ints) -> None:
        self._columns, self._slots = columns, slots
        self.resources: Mapping[str, float] = MappingProxyType(spec.published)
        self.tags = tuple(spec.tags)
        self.tenant = spec.tenant

    def free(self, resource: str) -> NDArray[np.float64]:
        """Before the member is placed."""
        row = self._columns.resource_row(resource)
        return np.asarray(self._columns.values[row, self._slots] / _scale(resource))

    def capacity(self, resource: str) -> NDArray[np.float64]:
        """To about seven digits."""
        row = self._columns.resource_row(resource)
        weights = np.asarray(self._columns.weights[row, self._slots], np.float64)
        np.divide(1 / _scale(resource), weights, out=weights, where=weights > 0)
        return weights

    def members(self) -> Ints:
        """How many run on each."""
        return np.asarray(self._columns.values[MEMBERS, self._slots])

    def labels(self, key: str) -> list[str | None]:
        """Each node's label; the key `node` gives its id."""
        nodes = self._columns.nodes
        return [node.domains.get(key) for slot in self._slots.tolist() if (node := nodes[slot])]


Policy = Callable[[Choice], ArrayLike]
"""Gives each node a score. The lowest wins."""


class Chooser:
    """A plug-in that fails is passed over for `spread`, so that it stops no work."""

    def __init__(self, name: str) -> None:
        self._name, self._complained = name, False

    def choose(self, columns: Columns, spec: Spec, slots: Ints) -> int | None:
        try:
            policy: Policy = load_plugin(GROUP, self._name)
            scores = np.asarray(policy(Choice(columns, spec, slots)), np.float64)
            if scores.shape != slots.shape or np.isnan(scores).any():
                raise ValueError(f"it must give one number for each of {len(slots)} nodes")
        except Exception as error:
            if not self._complained:
                log.error("The policy %r failed, so spread decides: %r", self._name, error)
            self._complained = True
            return None
        return int(slots[scores.argmin()])


def _scale(resource: str) -> int:
    return 1 if resource in BYTE_RESOURCES else 1000
