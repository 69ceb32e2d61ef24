"""What a running process shows of itself: metrics and logs. docs/monitoring.md lists them."""

from moorage.observe.logs import set_up_logging
from moorage.observe.metrics import (
    CONTENT_TYPE,
    metrics_text,
    note_commands,
    note_events,
    note_lag,
    note_latency,
    note_refusal,
    note_survival,
    timing_search,
)
from moorage.observe.pools import WATCHED

__all__ = [
    "CONTENT_TYPE",
    "WATCHED",
    "metrics_text",
    "note_commands",
    "note_events",
    "note_lag",
    "note_latency",
    "note_refusal",
    "note_survival",
    "set_up_logging",
    "timing_search",
]
