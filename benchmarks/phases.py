"""Commands with the events that they must cause, and the check that they did."""

import re
import time
from collections import Counter
from typing import NamedTuple

EVENT_TYPE = re.compile(rb'"type":"(\w+)"')
USUAL_EVENT = {
    "place": "placed",
    "adopt": "placed",
    "release": "released",
    "move": "move_started",
    "move_done": "moved",
}


class NotDone(Exception):
    """The work was not done as asked, so its time means nothing."""


class Step(NamedTuple):
    command: dict
    events: tuple[str, ...]
    weight: int = 1
    """What it counts for in a rate."""


def usual(command):
    """The step of a command that succeeds at once. Each member of a gang counts."""
    members = command.get("count", 1)
    return Step(command, (USUAL_EVENT.get(command["type"], "accepted"),) * members, members)


class Phase:
    """Steps that are sent together. A bare command stands for its usual step."""

    def __init__(self, steps):
        self.commands, self.weight, events = [], 0, []
        for step in steps:
            command, caused, weight = step if isinstance(step, Step) else usual(step)
            self.commands.append(command)
            self.weight += weight
            events += caused
        self.expected = Counter(events)

    @property
    def needs_executor(self):
        return "drained" in self.expected

    @property
    def searches(self):
        """Whether its last events come some time after its last answer."""
        return self.needs_executor or "scheduled" in self.expected


class Workload(NamedTuple):
    set_up: Phase
    timed: Phase

    @property
    def commands(self):
        return self.set_up.commands + self.timed.commands


class Tally:
    """Events are searched, not parsed: the benchmark shares its cores with what it measures."""

    def __init__(self, expected):
        self.expected, self.seen = expected, Counter()
        self.began = time.perf_counter()
        self.seconds_until = {}
        """For each type of event, how long it took to see them all."""

    @property
    def is_complete(self):
        return len(self.seconds_until) == len(self.expected)

    @property
    def seconds(self):
        return max(self.seconds_until.values())

    def add(self, text):
        for name, count in Counter(EVENT_TYPE.findall(text)).items():
            kind = name.decode()
            self.seen[kind] += count
            if self.seen[kind] > self.expected[kind]:
                event = re.findall(rb'\{[^{]*"type":"%b".{0,400}' % name, text)[-1]
                raise NotDone(f"an event too many: {event.decode(errors='replace')}")
            if self.seen[kind] == self.expected[kind]:
                self.seconds_until[kind] = time.perf_counter() - self.began

    def require_complete(self):
        if not self.is_complete:
            seen = [f"{self.seen[kind]:,} of {n:,} {kind}" for kind, n in self.expected.items()]
            raise NotDone(f"only {', '.join(seen)} in {time.perf_counter() - self.began:.0f} s")
