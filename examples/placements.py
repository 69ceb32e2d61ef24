"""Print where each member of a pool runs, from the topic moorage.state alone.

python examples/placements.py POOL
"""

import asyncio
import json
import os
import sys

from aiokafka import AIOKafkaConsumer

TABLES = "pool", "allocations"


async def read_rows(pool):
    """The pool's rows as of the last checkpoint, by table and key."""
    servers = os.environ.get("MOORAGE_KAFKA", "localhost:9092").split(",")
    rows, since, home = {}, {}, None
    async with AIOKafkaConsumer(
        "moorage.state", bootstrap_servers=servers, auto_offset_reset="earliest"
    ) as consumer:
        for partition, end in (await consumer.end_offsets(consumer.assignment())).items():
            while await consumer.position(partition) < end:
                record = await consumer.getone(partition)
                match json.loads(record.key):
                    case [1, name, table, key] if name == pool and table in TABLES:
                        since[table, key], home = record.value, partition
                    case [1] if partition == home:
                        if json.loads(record.value)["offset"] == record.offset:
                            rows |= since
                            since.clear()
    return {name: json.loads(value) for name, value in rows.items() if value is not None}


rows = asyncio.run(read_rows(sys.argv[1]))
for (table, member), row in sorted(rows.items()):
    if table == "allocations":
        print(member, row["node"])
print("Follow moorage.events after seq", rows.get(("pool", "seq"), 0))
