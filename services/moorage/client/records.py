"""Writes commands as records, and groups those for sending."""

from collections.abc import Iterator

import orjson

from moorage.client.errors import MoorageError
from moorage.client.transport import Json
from moorage.model.plain_json import encoded

BATCH_COMMANDS = 1000
BATCH_BYTES = 512 * 1024


def dump(fields: Json) -> bytes:
    try:
        return encoded(fields)
    except orjson.JSONEncodeError as error:
        raise MoorageError(f"A command must be plain JSON, and one is not: {error}.") from None


def batches(records: list[bytes], most_bytes: int = BATCH_BYTES) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for record in records:
        if batch and (len(batch) == BATCH_COMMANDS or size + len(record) > most_bytes):
            yield batch
            batch, size = [], 0
        batch.append(record)
        size += len(record)
    if batch:
        yield batch
