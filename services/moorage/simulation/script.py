"""A file of commands as a workload."""

from collections import Counter
from collections.abc import Iterable, Mapping
from io import BufferedIOBase

import orjson
from msgspec.structs import replace

from moorage.formats.command_file import layout_advice, read_batches
from moorage.model.plain_json import Json
from moorage.model.terms import text_of
from moorage.model.wire import Command, invalid_because
from moorage.request.intake import read_command
from moorage.simulation.adoptions import read_adoption
from moorage.simulation.demand import reported_in
from moorage.simulation.workload import Workload
from moorage_schemas.fields import DEFAULT_POOL

_NAMES_A_NODE = {
    "node": "id", "drain": "node", "node_down": "node", "remove_node": "node", "move": "to",
}  # fmt: skip
"""The commands that would do something else without their node, and the field that names it."""


class Script(Workload):
    """The commands of one pool, in the order of their file. They run in the default pool."""

    def __init__(self, file: BufferedIOBase, wait: bool, pool: str | None = None) -> None:
        super().__init__()
        self._commands: list[Command] = []
        self._pool, self._is_pool_chosen = pool, pool is not None
        self._first: float | None = None
        self._clock = 0.0
        self._started = False
        self._wait = wait
        self._described: dict[str, Json] = {}
        """Each node, as the file has it so far."""
        self._cluster: dict[str, Json] = {}
        self._added: list[tuple[Command, Json]] = []
        """The `node` commands since the first work."""
        for batch in read_batches(file):
            for number, line in enumerate(batch.lines, batch.first):
                if batch.cut:
                    raise ValueError(f"line {number}: it is too long for a command")
                if line.strip():
                    self._take(line, number)
        if not self._commands:
            raise ValueError("it has no work to replay" + f" in the pool {pool!r}" * bool(pool))
        self._settle_cluster()
        self.began = self._first or 0.0
        self.demand = reported_in(self._commands)

    def commands(self, seed: int) -> Iterable[Command]:
        return iter(self._commands)

    def weights(self) -> Mapping[str, float]:
        placed = Counter(command.body for command in self._commands if command.kind == "place")
        adopted = (each.anew.body for each in self.adoptions.values() if not each.is_stopped)
        return placed + Counter(adopted)

    def _take(self, line: bytes, number: int) -> None:
        command = read_command(line, (number,))
        kind, body, at = command.kind, command.body, command.at
        if cause := invalid_because(command):
            raise ValueError(f"line {number}: {layout_advice(line) or cause}")
        self._pool = self._pool or command.pool
        if command.pool != self._pool:
            if self._is_pool_chosen:
                return
            cause = "a simulation has one pool, but this is a second; choose one with --pool"
            raise ValueError(f"line {number}: {cause}, such as {self._pool!r} or {command.pool!r}")
        if kind == "node":
            head = ("pool", "at", "ref", "once")
            fields = {name: v for name, v in orjson.loads(line).items() if name not in head}
            node = self._described[command.id] = self._described.get(command.id, {}) | fields
            if not self._started:
                self._cluster[command.id] = node
                return
            self._added.append((command, node))
        self._started |= kind not in ("configure", "tenant")
        if self._first is None:
            self._first = at if at is not None or not self._started else 0.0
        if at is not None and self._first is not None:
            self._clock = max(self._clock, at - self._first)
        if kind == "place" and not self._wait:
            body = text_of(orjson.loads(body) | {"wait": False})
        elif kind == "adopt":
            fields = orjson.loads(line)
            node = self._described.get(fields["node"], {})
            self.adoptions[command.origin] = read_adoption(fields, node, self._wait)
        self._commands.append(replace(command, pool=DEFAULT_POOL, body=body, at=self._clock))

    def _settle_cluster(self) -> None:
        """An inventory may list each node with its work. All those nodes are the cluster."""
        at_start = [each for each in self._commands if each.kind == "adopt" and not each.at]
        last = at_start[-1].origin if at_start else ()
        self._cluster |= {each.id: node for each, node in self._added if each.origin < last}
        self._commands = [c for c in self._commands if c.kind != "node" or c.origin > last]
        self.opening = sum(command.origin <= last for command in self._commands)
        self.nodes = list(self._cluster.values())
        self.later_nodes = len(self._described) - len(self._cluster)
        self.needed_nodes = {each.node for each in self.adoptions.values() if each.is_tied}
        for command in self._commands:
            if field := _NAMES_A_NODE.get(command.kind):
                named = command.id if field == "id" else orjson.loads(command.body)[field]
                self.needed_nodes.update([named] if isinstance(named, str) else named)
