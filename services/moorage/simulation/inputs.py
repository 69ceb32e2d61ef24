"""Reads what a simulation replays: a CSV trace, a command file or a distribution."""

from collections.abc import Mapping
from pathlib import Path

from moorage.formats.reading import opened
from moorage.formats.tables import NO_HINTS, Hints
from moorage.model.memory import collector_paused
from moorage.simulation.distribution import read_distribution
from moorage.simulation.script import Script
from moorage.simulation.trace import read_trace
from moorage.simulation.workload import Workload


def read_workload(
    path: str | Path,
    columns: Mapping[str, str] | None = None,
    wait: bool = True,
    hints: Hints = NO_HINTS,
    pool: str | None = None,
) -> Workload:
    """The kind of input goes by the ending of its name. Raises InputError."""
    name = str(path).lower().removesuffix(".gz")
    with opened(path) as file, collector_paused():
        is_script = name.endswith((".jsonl", ".ndjson", ".json"))
        if pool and not is_script:
            raise ValueError("only a command file has pools to choose from")
        if not is_script and not name.endswith(".toml"):
            return read_trace(file, columns or {}, wait, hints)
        if columns:
            raise ValueError("only a CSV trace has columns to map")
        return read_distribution(file, wait) if name.endswith(".toml") else Script(file, wait, pool)
