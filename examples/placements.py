"""Print where each member of a pool runs, from the topic moorage.state alone.

python examples/placements.py POOL
"""

import asyncio
import json
import os
import sys

from aiokafka import AIOKafkaConsumer

TABLES = "pool", "allocations"


def apply(changes, rows):
    while changes:
        name, value = changes.popitem()
        if value is None:
            rows.pop(name, None)
        else:
            rows[name] = json.loads(value)


async def read_rows(pool):
    """The pool's rows as of the last checkpoint, by table and key."""
    servers = os.environ.get("MOORAGE_KAFKA", "localhost:9092").split(",")
    rows, since, home = {}, {}, None
    settled = set()  # the partitions in which a checkpoint has come
    async with AIOKafkaConsumer(
        "moorage.state", bootstrap_servers=servers, auto_offset_reset="earliest"
    ) as consumer:
        for partition, end in (await consumer.end_offsets(consumer.assignment())).items():
            while await consumer.position(partition) < end:
                record = await consumer.getone(partition)
                match json.loads(record.key):
                    case [1, name, table, key] if name == pool and table in TABLES:
                        since[table, key], home = record.value, partition
                        if partition not in settled:
                            apply(since, rows)
                    case [1] if json.loads(record.value)["offset"] == record.offset:
                        settled.add(partition)
                        if partition == home:
                            apply(since, rows)
    return rows if home in settled else {}


rows = asyncio.run(read_rows(sys.argv[1]))
for (table, member), row in sorted(rows.items()):
    if table == "allocations":
        print(member, row["node"])
print("Follow moorage.events after seq", rows.get(("pool", "seq"), 0))
