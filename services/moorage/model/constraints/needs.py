"""The rule that a request's facts stand for: its node has the storage, networks and features."""

from __future__ import annotations

from moorage.model.constraints.label import Label, first_few
from moorage.model.facts import FACTS, NO_FACTS, Hosts, WorkFacts
from moorage.model.nodes import Machine


class Needs(Label):
    """A label rule whose values follow the pool's nodes."""

    __slots__ = ("_hosts", "_values", "_version", "work")

    def __init__(self, work: WorkFacts, hosts: Hosts) -> None:
        self.work, self._hosts, self._version = work, hosts, -1
        self.source, self.key, self.wanted = {"kind": "needs", "of_host": repr(work)}, FACTS, True

    @property
    def values(self) -> frozenset[str]:  # type: ignore[override]
        if self._version != self._hosts.version:
            self._version, hosts = self._hosts.version, self._hosts.items()
            self._values = frozenset(name for name, host in hosts if not any(host.lacks(self.work)))
        return self._values

    def admits(self, node: Machine, source: Machine | None = None) -> bool:
        return not any((node.facts or NO_FACTS).lacks(self.work))

    def overrun(self, node: Machine) -> int:
        """It binds only on arrival: where a member runs, it evidently can."""
        return 0

    def describe(self) -> str:
        """Only what some node lacks, since a guest may need a hundred features of the CPU."""
        lacked = {each for host in self._hosts.values() for each in host.lacks(self.work)}
        named = sorted(lacked) or list(NO_FACTS.lacks(self.work))
        return f"that its node has {first_few(named)}"
