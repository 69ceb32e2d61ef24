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
from moorage.simulation.workload import Workload
from moorage_schemas.fields import DEFAULT_POOL


class Script(Workload):
    """The commands of one pool, in the order of their file. They run in the default pool."""

    def __init__(self, file: BufferedIOBase, wait: bool) -> None:
        super().__init__()
        self._commands: list[Command] = []
        self._pool: str | None = None
        self._first: float | None = None
        self._clock = 0.0
        self._started = False
        nodes: dict[str, Json] = {}
        for batch in read_batches(file):
            for number, line in enumerate(batch.lines, batch.first):
                if batch.cut:
                    raise ValueError(f"line {number}: it is too long for a command")
                if line.strip():
                    self._take(line, number, wait, nodes)
        self.nodes = list(nodes.values())
        if not self._commands:
            raise ValueError("it has no work to replay")

    def commands(self, seed: int) -> Iterable[Command]:
        return iter(self._commands)

    def weights(self) -> Mapping[str, float]:
        return Counter(command.body for command in self._commands if command.kind == "place")

    def _take(self, line: bytes, number: int, wait: bool, nodes: dict[str, Json]) -> None:
        command = read_command(line, (number,))
        kind, pool, name, body, at = (
            command.kind,
            command.pool,
            command.id,
            command.body,
            command.at,
        )
        if cause := invalid_because(command):
            raise ValueError(f"line {number}: {layout_advice(line) or cause}")
        self._pool = self._pool or pool
        if pool != self._pool:
            raise ValueError(f"line {number}: a simulation has one pool, but this is a second")
        if kind == "node" and not self._started:
            fields = orjson.loads(line).items()
            head = ("pool", "at", "ref", "once")
            nodes.setdefault(name, {}).update(item for item in fields if item[0] not in head)
            return
        self._started |= kind not in ("configure", "tenant")
        if self._first is None:
            self._first = at if at is not None or not self._started else 0.0
        if at is not None and self._first is not None:
            self._clock = max(self._clock, at - self._first)
        if kind == "place" and not wait:
            body = text_of(orjson.loads(body) | {"wait": False})
        self._commands.append(replace(command, pool=DEFAULT_POOL, body=body, at=self._clock))
