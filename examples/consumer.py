"""Print a pool's events from the first, each once, with nothing but a Kafka client.

python examples/consumer.py [POOL [HOW_MANY]]
"""

import asyncio
import contextlib
import json
import math
import os
import sys

from aiokafka import AIOKafkaConsumer


async def main(pool: str, how_many: float) -> None:
    servers = os.environ.get("MOORAGE_KAFKA", "localhost:9092").split(",")
    handled = 0  # a real consumer saves this together with the work that it does
    async with AIOKafkaConsumer(
        "moorage.events", bootstrap_servers=servers, auto_offset_reset="earliest"
    ) as consumer:
        async for record in consumer:
            if record.key != pool.encode():
                continue
            event = json.loads(record.value)
            if event["seq"] <= handled:  # a repeat, after a crash
                continue
            print(json.dumps(event), flush=True)
            handled = event["seq"]
            if handled >= how_many:
                return


if __name__ == "__main__":
    name = sys.argv[1] if len(sys.argv) > 1 else "example"
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main(name, int(sys.argv[2]) if len(sys.argv) > 2 else math.inf))
