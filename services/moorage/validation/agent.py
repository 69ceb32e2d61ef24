"""Serves one partition of the proposals topic, as the Faust agent delivers it.

Offsets are only a hint. The chain in Redis drops a proposal that comes twice, and one that Faust
skips is proposed again.
"""

import asyncio
from random import uniform

from moorage.adapters.faust_agent import Inbox
from moorage.validation.service import ValidationWorker

SWEEP_SECONDS = 1.0
COMMIT_BYTES = 256 * 1024
"""About the most, of proposals that share a commit."""


async def validate(validation: ValidationWorker, inbox: Inbox) -> None:
    loop = asyncio.get_running_loop()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(validation.keep_mirrored())
        tasks.create_task(validation.keep_recorded())
        tasks.create_task(validation.keep_sampled())
        while True:
            if (offset := await validation.sweep()) is not None:
                await inbox.seek(offset)
            next_sweep = loop.time() + SWEEP_SECONDS * uniform(0.8, 1)  # or all would sweep at once
            while loop.time() < next_sweep and (
                records := await inbox.take_some(next_sweep, COMMIT_BYTES)
            ):
                await validation.handle(records)
                inbox.uncommitted = records[-1].offset + 1
