"""Reads an envelope of commands, fetching its earlier pieces if it has any."""

import logging
from contextlib import aclosing, suppress

from moorage.adapters.ports import Bus
from moorage.messaging.envelopes import Envelope, Label, read_label, unpack_commands
from moorage.messaging.protocol import COMMANDS, Record, Unreadable

log = logging.getLogger(__name__)


async def read_envelope(bus: Bus, partition: int, record: Record) -> Envelope:
    """An envelope counts as being at its last piece. Other records hold no commands."""
    try:
        label = read_label(record.key)
        if label.pieces == 1:
            return unpack_commands(label, record.value)
        if label.piece == label.pieces - 1:
            return unpack_commands(label, await _whole(bus, partition, label, record.offset + 1))
    except Unreadable as why:
        where = f"offset {record.offset} of {COMMANDS}, partition {partition}"
        log.error("Skipped %s: %s.", where, why)
    return Envelope([])


async def _whole(bus: Bus, partition: int, last: Label, end: int) -> bytes:
    """From the topic, since the cursor may have passed some pieces before this worker began."""
    first, span = await bus.first_offset(COMMANDS, partition), 2 * last.pieces
    pieces: dict[int, bytes] = {}
    while len(pieces) < last.pieces:
        if end <= first:
            raise Unreadable("its earlier pieces are gone")
        start = max(first, end - span)
        async with aclosing(bus.scan(COMMANDS, partition, start, end)) as records:
            async for record in records:
                with suppress(Unreadable):
                    if (label := read_label(record.key)).digest == last.digest:
                        pieces[label.piece] = record.value or b""
        end, span = start, 4 * span
    return b"".join(piece for _, piece in sorted(pieces.items()))
