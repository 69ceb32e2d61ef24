"""The slots of each domain, so that a rule which names a few domains need not read every node."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from itertools import chain

import numpy as np

from moorage.model.entities import Node
from moorage.model.nodes import NODE
from moorage.search.kernels.compiled import Ints

CACHED_SLOTS = 1 << 21
_ENTRY_SLOTS = 64
"""What an entry of the cache costs beside its slots."""


class Domains:
    def __init__(self, nodes: dict[str, Node]) -> None:
        self._nodes = nodes
        self._slots: dict[str, dict[str, dict[int, None]]] = {}
        """By scope and domain, for the scopes that have been asked about."""
        self._unions: dict[Hashable, tuple[frozenset[str], Ints]] = {}
        self._cached = 0

    def of(self, scope: str) -> dict[str, dict[int, None]]:
        """Each domain's slots, at any scope but the node's own."""
        if (domains := self._slots.get(scope)) is None:
            domains = self._slots[scope] = {}
            for node in self._nodes.values():
                if scope in node.domains:
                    domains.setdefault(node.domains[scope], {})[node.slot] = None
        return domains

    def slots(self, scope: str, domains: Iterable[str]) -> list[int]:
        if scope == NODE:
            return [node.slot for node in map(self._nodes.get, domains) if node]
        known = self.of(scope)
        return list(chain.from_iterable(known.get(domain, ()) for domain in domains))

    def covering(self, scope: str, domains: Collection[str], owner: Hashable) -> Ints:
        """The slots of these domains, and perhaps of some that the owner named before."""
        name = (scope, *domains) if len(domains) == 1 else owner
        found = self._unions.get(name)
        if found is None or not found[0].issuperset(domains):
            slots = np.array(self.slots(scope, domains), np.int64)
            self._cached += len(slots) + _ENTRY_SLOTS * (1 + len(domains))
            if self._cached > CACHED_SLOTS:
                self._forget_unions()
            found = self._unions[name] = frozenset(domains), slots
        return found[1]

    def enter(self, slot: int, labels: dict[str, str]) -> None:
        self._forget_unions()
        for scope, domains in self._slots.items():
            if scope in labels:
                domains.setdefault(labels[scope], {})[slot] = None

    def leave(self, slot: int, labels: dict[str, str]) -> None:
        self._forget_unions()
        for scope, domains in self._slots.items():
            if scope in labels:
                del domains[labels[scope]][slot]
                if not domains[labels[scope]]:
                    del domains[labels[scope]]

    def _forget_unions(self) -> None:
        self._unions.clear()
        self._cached = 0
