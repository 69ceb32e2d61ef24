"""Remembers where residents' `any` rules refuse a spec, so that a gang asks each of them once."""

from __future__ import annotations

import numpy as np

from moorage.model.entities import Node, Spec
from moorage.search.index.columns import Columns
from moorage.search.kernels.compiled import Mask


class Refusals:
    """They stand while nothing but that spec's own members arrive, and those help no resident."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self.spec: Spec | None = None
        self.found = 0
        """How many there have been. Each costs a search and a check."""
        self._as_of, self._found_before = (0, 0), 0
        self._open: Mask = np.ones(0, np.bool_)

    def not_refused(self, spec: Spec) -> Mask:
        """The slots where no refusal is known. The caller clears and counts those it finds."""
        self._columns.sync()
        if spec is not self.spec or self._as_of != self._version():
            self.spec, self._as_of = spec, self._version()
            if self.found != self._found_before or len(self._open) != len(self._columns.nodes):
                self._open = np.ones(len(self._columns.nodes), np.bool_)
                self._found_before = self.found
        return self._open

    def outlast(self, spec: Spec, node: Node) -> bool:
        """Whether they will still stand once a member has started on this node."""
        if self._as_of != self._version():
            return False
        for tag_count in spec.counted_in:
            if nested := tag_count.nested:
                domain = node.domains.get(tag_count.scope)
                if nested.is_self_affinity and tag_count.total <= 1:
                    return False
                if domain in tag_count.watchers and tag_count.staying(domain) < max(nested.lows):
                    return False
        return True

    def carry_over(self) -> None:
        self._as_of = self._version()

    def forget(self) -> None:
        self.spec = None

    def _version(self) -> tuple[int, int]:
        return self._columns.descriptions, self._columns.state.tag_counts.suspects.changes
