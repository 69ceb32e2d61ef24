"""Runs replays side by side, on all cores."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context

from moorage.model.memory import tune_collector
from moorage.simulation.replay import OverLimitError, replay
from moorage.simulation.result import Outcomes, Result
from moorage.simulation.scenario import Scenario
from moorage.simulation.workload import Workload

_workload: Workload
"""A worker's own copy, sent once."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runner:
    """`on_progress` is told how many replays are done, and how many have been asked for."""

    def __init__(
        self,
        workload: Workload,
        seeds: Sequence[int],
        jobs: int = 1,
        on_progress: Callable[[int, int], object] = lambda done, asked: None,
    ) -> None:
        self._workload, self._seeds, self._on_progress = workload, seeds, on_progress
        self._done = self._asked = 0
        self._workers = None
        if jobs > 1:
            # Not forked: a progress bar's thread may hold a lock.
            self._workers = ProcessPoolExecutor(jobs, get_context("spawn"), _begin, (workload,))

    def close(self) -> None:
        if self._workers:
            self._workers.shutdown(cancel_futures=True)

    def objection(self, scenario: Scenario) -> str:
        """How it passes its limits."""
        try:
            for seed in self._seeds:
                replay(self._workload, scenario, seed)
        except OverLimitError as error:
            return str(error)
        return ""

    def compare(self, scenarios: dict[str, Scenario]) -> Outcomes:
        """A scenario that passes its limits with any seed is left out."""
        runs = [(name, seed) for name in scenarios for seed in self._seeds]
        self._asked += len(runs)
        self._on_progress(self._done, self._asked)
        results: dict[tuple[str, int], Result | None] = {}
        if self._workers:
            submit = self._workers.submit
            futures = {submit(_work, scenarios[name], seed): (name, seed) for name, seed in runs}
            finished = ((futures[future], future.result()) for future in as_completed(futures))
        else:
            finished = ((run, _try(self._workload, scenarios[run[0]], run[1])) for run in runs)
        for run, result in finished:
            results[run] = result
            self._done += 1
            self._on_progress(self._done, self._asked)
        outcomes = {
            name: [result for seed in self._seeds if (result := results[name, seed])]
            for name in scenarios
        }
        return {name: each for name, each in outcomes.items() if len(each) == len(self._seeds)}


def _begin(workload: Workload) -> None:
    global _workload
    _workload = workload
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    tune_collector()


def _work(scenario: Scenario, seed: int) -> Result | None:
    return _try(_workload, scenario, seed)


def _try(workload: Workload, scenario: Scenario, seed: int) -> Result | None:
    try:
        return replay(workload, scenario, seed)
    except OverLimitError:
        return None
