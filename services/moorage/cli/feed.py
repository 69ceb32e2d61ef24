"""Takes a file's lines through the engine, and hands on their events in large pieces."""

from collections.abc import Callable

import orjson

from moorage.cli.outcome import Outcome
from moorage.embedded.engine import Engine
from moorage.formats.command_file import LONGEST_LINE_BYTES, LineBatch, layout_advice
from moorage.model.wire import Command
from moorage.request.intake import read_command
from moorage_schemas.fields import DEFAULT_POOL
from moorage_schemas.limits import MAX_RECORD_BYTES

HELD_EVENTS = 4096
"""A batch of large gangs is handed on in parts, once it has this many."""

Sink = Callable[[list[bytes], bytes], None]
"""Takes events, and the same events as JSON Lines."""


class Feed:
    def __init__(self, sink: Sink, manual_moves: bool = False) -> None:
        self.engine = Engine(manual_moves)
        self.outcome = Outcome()
        self.commands = 0
        self._sink = sink

    def take(self, batch: LineBatch) -> None:
        if batch.cut:
            self.commands += 1
            return self._hand_on(self.engine.handle(_too_long(batch.first)), batch)
        handle, blank = self.engine.handle, 0
        events: list[bytes] = []
        for number, line in enumerate(batch.lines, batch.first):
            if not line or line.isspace():
                blank += 1
                continue
            events += handle(read_command(line, (number,)))
            if len(events) >= HELD_EVENTS:
                self._hand_on(events, batch)
                events = []
        self.commands += len(batch.lines) - blank
        return self._hand_on(events, batch)

    def end(self) -> list[str]:
        """Returns a warning for each import that the input has left unfinished."""
        pools = self.engine.pools
        cut_off = [name for name in pools if pools[name].placer.state.tables.is_half_imported]
        for name in cut_off:
            self._hand_on(pools[name].outwait_import())
        return [
            f"The import into the pool {name!r} has no last `prune` of nodes, so it may be cut "
            "off. What it held up was decided at the end, from the part that came."
            for name in cut_off
        ]

    def _hand_on(self, events: list[bytes], batch: LineBatch | None = None) -> None:
        if events:
            text, outcome = b"\n".join([*events, b""]), self.outcome
            for number in outcome.note(events, text):
                if batch and not outcome.advice:
                    outcome.advice = layout_advice(batch.lines[number - batch.first])
            self._sink(events, text)


def _too_long(line: int) -> Command:
    detail = f"the line takes over {LONGEST_LINE_BYTES:,} bytes; the limit is {MAX_RECORD_BYTES:,}"
    body = orjson.dumps({"detail": detail}).decode()
    return Command("invalid", DEFAULT_POOL, body=body, origin=(line,))
