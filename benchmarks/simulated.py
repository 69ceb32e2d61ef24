"""Plays a workload through the reader and the replay of `moorage simulate`, in this process.

The command itself shows no events, and could not be timed apart from its start and its set-up.
"""

import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.phases import Tally
from benchmarks.sessions import json_lines
from moorage.simulation.inputs import read_workload
from moorage.simulation.replay import replay
from moorage.simulation.scenario import Scenario


def rate(workload):
    _, reading = _read(workload.timed.commands)
    script, _ = _read(workload.commands)
    unshown = Counter(accepted=len(script.nodes))
    set_up, events = Tally(workload.set_up.expected - unshown), []

    def watch(latest):
        if events or set_up.is_complete:
            events.append(latest)
        else:
            set_up.add(b"\n".join(latest))

    replay(script, Scenario(script.nodes, {}), watch=watch)
    ended = time.perf_counter()
    set_up.require_complete()
    timed = Tally(workload.timed.expected)
    timed.add(b"\n".join(event for latest in events for event in latest))
    timed.require_complete()
    return workload.timed.weight / (reading + ended - set_up.began - set_up.seconds)


def _read(commands):
    """A simulation confirms its own moves."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "workload.jsonl")
        path.write_bytes(json_lines(each for each in commands if each["type"] != "move_done"))
        began = time.perf_counter()
        return read_workload(path), time.perf_counter() - began
