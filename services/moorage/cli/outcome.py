"""What went wrong in a run, noted from its events at next to no cost for the others."""

from collections import Counter
from operator import attrgetter

import orjson

from moorage.model.plain_json import Json
from moorage.model.wire import event_heads

_NOTED = frozenset({"rejected", "violation"})
KEPT = 10
"""Rejections, and violations, that are kept to be shown."""


class Outcome:
    def __init__(self) -> None:
        self.events = 0
        self.reasons: Counter[str] = Counter()
        self.rejections: list[Json] = []
        self.violation_count = 0
        self.violations: list[Json] = []
        self.first_invalid: Json | None = None
        self.advice: str | None = None

    def note(self, events: list[bytes], text: bytes) -> list[int]:
        """Take in events and their joined text. Returns the lines rejected as invalid."""
        self.events += len(events)
        invalid: list[int] = []
        heads = event_heads.decode_lines(text)
        if _NOTED.isdisjoint(map(attrgetter("type"), heads)):
            return invalid
        for head, raw in zip(heads, events, strict=True):
            if head.type == "rejected":
                event = orjson.loads(raw)
                self.reasons[event["reason"]] += 1
                _keep(self.rejections, event)
                if event["reason"] == "invalid":
                    self.first_invalid = self.first_invalid or event
                    invalid += [event["line"]] if "line" in event else []
            elif head.type == "violation":
                self.violation_count += 1
                _keep(self.violations, orjson.loads(raw))
        return invalid

    def complaint(self) -> str | None:
        """Why the exit status is 1, if it is."""
        if (first := self.first_invalid) is None:
            return None
        count = self.reasons["invalid"]
        # A batch is solved after its lines were accepted, so only its id is known then.
        place = f"line {first['line']}" if "line" in first else f"batch {first['id']!r}"
        lead = f"{count:,} lines are invalid. The first is" if count > 1 else "Invalid"
        return f"{lead} {place}: {first['detail']}"


def _keep(kept: list[Json], event: Json) -> None:
    if len(kept) < KEPT:
        kept.append(event)
