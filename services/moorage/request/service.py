"""The request service: records in, envelopes of commands out, routed by pool."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from moorage import observe
from moorage.adapters.ports import Bus, Feed, Record, Store, persist
from moorage.messaging.protocol import COMMANDS, Keyed, pack_commands
from moorage.model.wire import Command
from moorage.request.intake import read_command

GROUP = "moorage-request"


def route(
    records: Sequence[Record], source: int, partition_of: Callable[[str], int]
) -> dict[int, list[Keyed]]:
    """Make the envelopes for each partition of the commands topic."""
    routed: defaultdict[int, list[Command]] = defaultdict(list)
    for record in records:
        command = read_command(record.value, (source, record.offset), record.key)
        routed[partition_of(command[1])].append(command)
    return {partition: list(pack_commands(commands)) for partition, commands in routed.items()}


async def forward(bus: Bus, store_of: Callable[[int], Store], feed: Feed) -> None:
    """Serve one partition of the requests topic.

    A batch is on the broker before the next is sent: a watermark would drop one that was overtaken.
    """
    while True:
        if records := await persist(partial(feed.read, 1.0)):
            since = min((each.timestamp for each in records if each.timestamp > 0), default=None)
            async with asyncio.TaskGroup() as sends:
                for target, envelopes in route(records, feed.partition, bus.partition_of).items():
                    sends.create_task(
                        persist(partial(bus.send, COMMANDS, target, envelopes, since))
                    )
            observe.note_commands(len(records))
            feed.done(records[-1].offset + 1)
