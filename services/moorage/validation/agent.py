"""Serves one partition of the proposals topic, as the Faust agent delivers it.

Offsets are only a hint. The chain in Redis drops a proposal that comes twice, and one that Faust
skips is proposed again.
"""

import asyncio

from moorage.adapters.faust_agent import Inbox
from moorage.validation.service import ValidationWorker

SWEEP_SECONDS = 1.0


async def validate(validation: ValidationWorker, inbox: Inbox) -> None:
    loop = asyncio.get_running_loop()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(validation.keep_mirrored())
        tasks.create_task(validation.keep_recorded())
        tasks.create_task(validation.keep_sampled())
        while True:
            if (offset := await validation.sweep()) is not None:
                await inbox.seek(offset)
            next_sweep = loop.time() + SWEEP_SECONDS
            while loop.time() < next_sweep and (record := await inbox.take(next_sweep)):
                await validation.handle(record)
                inbox.uncommitted = record.offset + 1
