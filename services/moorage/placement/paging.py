"""Spreads a long list over several events."""

import orjson

from moorage.model.cluster_state import ClusterState
from moorage.model.plain_json import Json

EVENT_BYTES = 256 * 1024


def in_parts(items: list[Json]) -> list[list[Json]]:
    parts: list[list[Json]] = [[]]
    size = 0
    for item in items:
        if size > EVENT_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(item)
        size += len(orjson.dumps(item))
    return parts


def emit_in_parts(
    state: ClusterState, kind: str, fields: Json, name: str, items: list[Json]
) -> None:
    parts = in_parts(items)
    for number, part in enumerate(parts, 1):
        state.emit(kind, **fields, **{name: part}, part=number, parts=len(parts))
