"""What a simulation replays, whichever kind of file it came from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from heapq import heappop, heappush

import orjson

from moorage.model.plain_json import Json
from moorage.model.wire import Command, Origin
from moorage.simulation.adoptions import Adoption
from moorage.simulation.demand import Demand
from moorage_schemas.fields import DEFAULT_POOL
from moorage_schemas.limits import MAX_EXPECTED_SIZES
from moorage_schemas.quantities import published

Life = tuple[float, float | None, str, str, int]
"""`(arrival, end, id, body, line)`. With no end, it never leaves."""


class Workload(ABC):
    varies = False
    """Whether each seed gives other commands."""
    lifetimes = False
    """Whether the input said how long work runs, rather than when it ends."""

    def __init__(self) -> None:
        self.nodes: list[Json] = []
        """The node commands that a command file starts with. `commands` leaves them out."""
        self.later_nodes = 0
        self.needed_nodes: set[str] = set()
        """Those that its work is tied to, or that its commands act on."""
        self.adoptions: dict[Origin, Adoption] = {}
        self.opening = 0
        """How many commands it takes to record the work that runs at the start."""
        self.began = 0.0
        """The time of its start on its file's own clock."""
        self.demand: Demand | None = None

    @abstractmethod
    def commands(self, seed: int) -> Iterable[Command]:
        """In time order, each with its `at`."""

    @abstractmethod
    def weights(self) -> Mapping[str, float]:
        """How often each body of a `place` comes, adopted work's included."""

    def made_by(self, given: Command) -> dict[str, str]:
        """The body of each request that a command sets running, by its id."""
        if given.kind == "place":
            return {given.id: given.body}
        if given.kind == "place_spec":
            return {given.id + suffix: body for suffix, body in orjson.loads(given.body)["items"]}
        adoption = self.adoptions.get(given.origin)
        return {given.id: adoption.anew.body} if adoption and not adoption.is_stopped else {}

    def sizes(self) -> list[Json]:
        """The commonest sizes, as `expected_sizes` takes them."""
        totals: dict[tuple[tuple[str, int], ...], float] = {}
        for body, weight in self.weights().items():
            fields = orjson.loads(body)
            if size := tuple(fields["resources"].items()):
                totals[size] = totals.get(size, 0) + weight * fields.get("count", 1)
        commonest = sorted(totals, key=lambda size: (-totals[size], size))[:MAX_EXPECTED_SIZES]
        return [
            {"resources": {name: published(name, n) for name, n in size}, "weight": totals[size]}
            for size in commonest
        ]


def in_time_order(lives: Iterable[Life]) -> Iterator[Command]:
    """Each request's `place` and `release`, by time. At one instant, older work leaves first."""
    ends: list[tuple[float, int, str, int]] = []

    def release() -> Command:
        end, _, name, line = heappop(ends)
        return Command("release", DEFAULT_POOL, name, at=end, origin=(line,))

    for order, (arrival, end, name, body, line) in enumerate(lives):
        while ends and ends[0][0] <= arrival:
            yield release()
        yield Command("place", DEFAULT_POOL, name, body, at=arrival, origin=(line,))
        if end is not None:
            heappush(ends, (end, order, name, line))
    while ends:
        yield release()
