"""What members really ask of their nodes over time, and how much of that goes unserved."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.model.cluster_state import ClusterState
from moorage.model.commands import Sample, Usage, read_body
from moorage.model.forecasts import MEASURED
from moorage.model.usage import physical
from moorage.model.wire import Command
from moorage.simulation.unserved import unserved
from moorage_schemas.fields import DEFAULT_POOL

PLOTTED = 72
STEP = "step"
"""The kind of a stand-in among the commands. Its id is the number of a step."""
Floats = NDArray[np.float64]


class Use(NamedTuple):
    """Readings of one resource, in stored units."""

    member: NDArray[np.intp]
    time: Floats
    amount: Floats


class Demand:
    """Readings in steps. Those of one step are taken to be of one instant."""

    def __init__(
        self, members: Sequence[tuple[str, int]], uses: Mapping[str, Use], is_fed: bool
    ) -> None:
        self.members, self.is_fed = members, is_fed
        """`is_fed` is false where the workload's own `usage` commands tell the pool."""
        self.step = usual_step(uses.values())
        self.times, times = _steps(uses, self.step)
        self._readings: dict[str, tuple[NDArray[np.intp], NDArray[np.intp], Floats]] = {}
        self.last_steps: dict[str, NDArray[np.intp]] = {}
        for resource, use in uses.items():
            keys = np.searchsorted(self.times, times[resource]) * len(members) + use.member
            keys, alike, counts = np.unique(keys, return_inverse=True, return_counts=True)
            steps, member = np.divmod(keys, len(members))
            starts = np.searchsorted(steps, np.arange(len(self.times) + 1))
            self._readings[resource] = starts, member, np.bincount(alike, use.amount) / counts
            self.last_steps[resource] = np.full(len(members), -1)
            np.maximum.at(self.last_steps[resource], member, steps)

    def woven_into(self, commands: Iterable[Command]) -> Iterator[Command]:
        """A step follows the other commands of its time, and comes before any report of it."""
        times = enumerate(self.times.tolist())
        steps = deque(Command(STEP, DEFAULT_POOL, str(n), at=time) for n, time in times)
        for command in commands:
            at, is_report = command.at or 0.0, command.kind == "usage" and not self.is_fed
            while steps and ((time := steps[0].at or 0.0) < at or (is_report and time == at)):
                yield steps.popleft()
            yield command
        yield from steps

    def at(self, step: int, resource: str) -> tuple[NDArray[np.intp], Floats]:
        starts, member, amount = self._readings[resource]
        return member[starts[step] : starts[step + 1]], amount[starts[step] : starts[step + 1]]

    def samples(self, step: int) -> list[Sample]:
        samples: dict[int, Sample] = {}
        for resource in self._readings:
            members, amounts = self.at(step, resource)
            for member, amount in zip(members.tolist(), amounts.tolist(), strict=True):
                request_id, index = self.members[member]
                sample = samples.setdefault(member, Sample(request_id, index, None, None))
                setattr(sample, resource, round(amount))
        return list(samples.values())


def reported_in(commands: Iterable[Command]) -> Demand | None:
    """By a workload's own `usage` commands, if they tell of more than one instant."""
    places: dict[tuple[str, int], int] = {}
    rows: dict[str, list[tuple[int, float, int]]] = {resource: [] for resource in MEASURED}
    for command in commands:
        if command.kind == "usage" and isinstance(body := read_body(command), Usage):
            for sample in body.members:
                place = places.setdefault((sample.id, sample.index), len(places))
                for resource, found in rows.items():
                    if (amount := getattr(sample, resource)) is not None:
                        found.append((place, command.at or 0.0, amount))
    uses = {
        resource: Use(*map(np.array, zip(*found, strict=True)))
        for resource, found in rows.items()
        if found
    }
    return Demand([*places], uses, is_fed=False) if usual_step(uses.values()) else None


def usual_step(uses: Iterable[Use]) -> float:
    """The usual time between two readings of a member, or 0 if none has two."""
    medians = []
    for use in uses:
        order = np.lexsort((use.time, use.member))
        gaps = np.diff(use.time[order])[np.diff(use.member[order]) == 0]
        if (gaps > 0).any():
            medians.append(float(np.median(gaps[gaps > 0])))
    return min(medians, default=0.0)


def _steps(uses: Mapping[str, Use], step: float) -> tuple[Floats, dict[str, Floats]]:
    """The times of the steps, and of each reading. Members that report out of step are aligned."""
    times = {resource: use.time for resource, use in uses.items()}
    distinct = np.unique(np.concatenate([*times.values()]))
    if step and np.median(np.diff(distinct)) < step / 2:
        first = distinct[0]
        # A tenth of a step early is jitter, and does not put a reading into the step before.
        times = {r: first + step * np.floor((t - first) / step + 0.1) for r, t in times.items()}
        distinct = np.unique(np.concatenate([*times.values()]))
    return distinct, times


class Meter:
    """Judges each step where the members run when it comes, before the pool hears of it."""

    def __init__(self, demand: Demand) -> None:
        self.demand = demand
        self._held = {resource: np.zeros(len(demand.members)) for resource in demand.last_steps}
        self._asked = {resource: np.zeros(len(demand.times)) for resource in self._held}
        self._unserved = {resource: np.zeros(len(demand.times)) for resource in self._held}

    def judge(self, step: int, state: ClusterState) -> None:
        """A moving member counts at its source, and one that waits is not served at all."""
        places = {name: place for place, name in enumerate(state.nodes)}
        node_of = np.full(len(self.demand.members), -1)
        for n, (request_id, index) in enumerate(self.demand.members):
            if request := state.requests.get(request_id):
                if member := request.members.get(index):
                    node_of[n] = places[member.node.id]
                elif request.phase(index) == "waiting":
                    node_of[n] = len(places)
        for resource, held in self._held.items():
            members, amounts = self.demand.at(step, resource)
            held[members] = amounts  # over a gap in its readings, a member stays as it was
            held[self.demand.last_steps[resource] < step] = 0
            capacity = [*(physical(node, resource) for node in state.nodes.values()), 0]
            self._asked[resource][step] = held[node_of >= 0].sum()
            self._unserved[resource][step] = unserved(held, node_of, capacity)

    def shares(self) -> dict[str, float]:
        return {
            resource: float(self._unserved[resource].sum() / (asked.sum() or 1))
            for resource, asked in self._asked.items()
        }

    def series(self) -> dict[str, list[float]]:
        times = self.demand.times
        starts = np.unique(np.linspace(0, len(times), PLOTTED, endpoint=False).astype(int))
        series = {"time": times[starts].tolist()}
        for resource, asked in self._asked.items():
            missed = np.add.reduceat(self._unserved[resource], starts)
            series[resource] = (missed / np.maximum(np.add.reduceat(asked, starts), 1)).tolist()
        return series
