"""What is the largest new workload that fits, now and after a few moves? Dry runs find out."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from moorage.audit.findings import Fit, Largest
from moorage.audit.subject import Subject, steps_of
from moorage.prediction.dry_run import dry_run
from moorage.prediction.rehearsal import Rehearsal
from moorage_schemas.limits import MAX_PRIORITY
from moorage_schemas.quantities import published

FEW_MOVES = 5
SEARCH_WORK = 200_000
STEPS = {"memory": 1 << 30, "cpu": 1000}
STEPS_OF_A_POD = {"memory": 128 << 20, "cpu": 100}
PROBE = "the largest that fits"

Size = dict[str, int]
"""In steps."""


class _Found(NamedTuple):
    size: Size
    fit: Fit


def largest(subject: Subject) -> list[Largest]:
    """By memory, and by CPU if that is another workload."""
    found: list[Largest] = []
    search = _Search(subject)
    for name in search.steps:
        each = search.most(name)
        if not (found and _has_as_much(found[0], each)):
            found.append(each)
    return found


def _has_as_much(one: Largest, other: Largest) -> bool:
    def amounts(each: Largest) -> list[float]:
        fits = each.now, each.after_moves or each.now
        return [fit.resources[other.most] if fit else 0 for fit in fits]

    return all(a >= b for a, b in zip(amounts(one), amounts(other), strict=True))


class _Search:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        is_pod = subject.system == "kubernetes"
        nodes = [node for node in subject.state.nodes.values() if node.open and not node.taints]
        self.steps = {
            name: step
            for name, step in (STEPS_OF_A_POD if is_pod else STEPS).items()
            if any(name in node.limits for node in subject.state.nodes.values())
        }
        self._highest = {
            name: max((node.largest(name) for node in nodes), default=0) // step
            for name, step in self.steps.items()
        }
        self._besides = {"pods": 1} if is_pod and all("pods" in n.limits for n in nodes) else {}

    def most(self, name: str) -> Largest:
        subject, least = self._subject, dict.fromkeys(self.steps, 1)
        now = self._without_moves(least, sorted(self.steps, key=lambda each: each != name))
        reached, after = now.size[name] if now else 0, None
        with subject.rehearsal() as rehearsal:
            rehearsal.send(
                subject.command({"type": "configure", "make_room": True, "paused": False})
            )
            moved = self._bisect(least, name, reached + 1, lambda size: self._try(rehearsal, size))
        if moved:
            with subject.after(steps_of(moved.fit.moves)) as moves:
                after = self._without_moves(moved.size, [each for each in least if each != name])
            if after:
                after.fit.moves, reached = moves, after.size[name]
        return Largest(
            most=name,
            now=now.fit if now else None,
            after_moves=after.fit if after else None,
            exact=reached == self._highest[name],
        )

    def _without_moves(self, least: Size, names: list[str]) -> _Found | None:
        """Grows each resource in turn."""
        with self._subject.rehearsal() as rehearsal:
            rehearsal.send(self._subject.command({"type": "configure", "make_room": False}))
            found = self._try(rehearsal, least)
            for name in names:
                if found:
                    grown = self._bisect(
                        found.size, name, found.size[name] + 1, lambda s: self._try(rehearsal, s)
                    )
                    found = grown or found
        return found

    def _bisect(
        self, size: Size, name: str, low: int, attempt: Callable[[Size], _Found | None]
    ) -> _Found | None:
        best, high = None, self._highest[name]
        while low <= high:
            middle = (low + high) // 2
            if found := attempt(size | {name: middle}):
                best, low = found, middle + 1
            else:
                high = middle - 1
        return best

    def _try(self, rehearsal: Rehearsal, size: Size) -> _Found | None:
        subject = self._subject
        if rehearsal.work > subject.allowance(SEARCH_WORK):
            return None
        resources = {name: published(name, n * self.steps[name]) for name, n in size.items()}
        name = PROBE
        while name in subject.state.requests or name in subject.state.tables.tenants:
            name += "'"
        # With the lowest priority it evicts nobody, and a tenant of its own has no quota.
        place = {"type": "place", "id": name, "tenant": name, "priority": -MAX_PRIORITY}
        place["resources"] = resources | self._besides
        with rehearsal.attempt():
            outcome = dry_run(rehearsal, subject.command(place), "chains")
            if not (outcome.request and outcome.request.members):
                return None
            if len(outcome.moves) > FEW_MOVES or outcome.evicted:
                return None
            moves = [subject.move(m.id, m.index, m.source, m.to) for m in outcome.moves]
            node = outcome.request.members[0].node.id
        return _Found(size, Fit(resources=dict(resources), node=node, moves=moves))
