"""This process's Prometheus metrics. No label holds a user's text, so their number is bounded."""

import collections
import re
import threading
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import accumulate

import orjson
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
    values,
)
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from moorage.observe.pools import WATCHED

# With PROMETHEUS_MULTIPROC_DIR set for another program, it would keep our values in that folder.
values.ValueClass = values.MutexValue

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, float("inf"))

# Compact JSON holds no line break, and its strings no bare quote, so users' text cannot match.
_TYPE = re.compile(rb'\n\{"type":"(\w+)')
_REASON = re.compile(rb'\n\{"type":"(pending|rejected)".*?"reason":"(\w+)')
_PENDING = re.compile(rb'\n(\{"type":"pending".*)')


class _Latency(Collector):
    """The client's own histogram takes one observation a call, and a batch has thousands."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts, self._sum = [0] * len(SECONDS), 0.0

    def observe(self, seconds: float, count: int) -> None:
        with self._lock:
            self._counts[bisect_left(SECONDS, seconds)] += count
            self._sum += seconds * count

    def collect(self) -> Iterator[HistogramMetricFamily]:
        with self._lock:
            buckets = list(
                zip(map(floatToGoString, SECONDS), accumulate(self._counts), strict=True)
            )
            total = self._sum
        yield HistogramMetricFamily(
            "moorage_latency_seconds", "From a command's arrival to its events.", buckets, total
        )


_registry = CollectorRegistry()
_latency = _Latency()
_registry.register(_latency)
_registry.register(WATCHED)
ProcessCollector(registry=_registry)
_commands = Counter("moorage_commands", "Commands taken in.", registry=_registry)
_events = Counter("moorage_events", "Events committed.", ["type"], registry=_registry)
_reasons = Counter(
    "moorage_reasons", "Pending and rejected events.", ["type", "reason"], registry=_registry
)
_refusals = Counter("moorage_validator_refusals", "Decisions refused.", registry=_registry)
_lag = Gauge("moorage_lag_records", "Records not yet handled.", ["service"], registry=_registry)
_pools = Gauge(
    "moorage_pools",
    "Pools, by whether they would survive a failure.",
    ["survives"],
    registry=_registry,
)
_searches = Histogram(
    "moorage_search_seconds", "Searches, by length.", ["kind"], buckets=SECONDS, registry=_registry
)


def note_commands(count: int) -> None:
    _commands.inc(count)


def note_events(events: list[bytes]) -> None:
    """Count a batch of events. Only a `pending` of a process that watches pools is parsed."""
    lines = b"\n".join([b"", *events])
    kinds = collections.Counter(_TYPE.findall(lines))
    for kind, count in kinds.items():
        _events.labels(kind.decode()).inc(count)
    if b"pending" in kinds or b"rejected" in kinds:
        for (kind, reason), count in collections.Counter(_REASON.findall(lines)).items():
            _reasons.labels(kind.decode(), reason.decode()).inc(count)
    if b"pending" in kinds and WATCHED:
        for event in map(orjson.loads, _PENDING.findall(lines)):
            WATCHED.note_pending(event["pool"], event["id"], event["reason"])


def note_latency(seconds: float, count: int) -> None:
    """Note that so many commands each took that long."""
    _latency.observe(max(0.0, seconds), count)


def note_refusal() -> None:
    _refusals.inc()


def note_lag(service: str, records: float) -> None:
    _lag.labels(service).set(records)


def note_survival(answers: list[str]) -> None:
    for label in "yes", "no", "single_node", "unknown":
        _pools.labels(label).set(answers.count(label))


def timing_search(kind: str) -> AbstractContextManager[object]:
    return _searches.labels(kind).time()


def metrics_text() -> bytes:
    return generate_latest(_registry)
