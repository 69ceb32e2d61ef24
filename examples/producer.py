"""Send Moorage two nodes and some work, with nothing but a Kafka client.

python examples/producer.py [POOL]
"""

import asyncio
import json
import os
import sys

from aiokafka import AIOKafkaProducer

COMMANDS = [
    {"type": "node", "id": "host-1", "capacity": {"cpu": 8, "memory": "32Gi"}},
    {"type": "node", "id": "host-2", "capacity": {"cpu": 8, "memory": "32Gi"}},
    {
        "type": "place",
        "id": "web",
        "count": 2,
        "resources": {"cpu": 2, "memory": "4Gi"},
        "tags": ["web"],
        "rules": [{"kind": "anti_affinity", "tag": "web"}],
    },
    {"type": "place", "id": "db", "resources": {"cpu": 7, "memory": "16Gi"}},
]


async def main(pool: str) -> None:
    servers = os.environ.get("MOORAGE_KAFKA", "localhost:9092").split(",")
    async with AIOKafkaProducer(bootstrap_servers=servers, enable_idempotence=True) as producer:
        for command in COMMANDS:
            # The key keeps a pool on one partition. The ref comes back in the answer.
            record = json.dumps(command | {"pool": pool, "ref": command["id"]}).encode()
            await producer.send_and_wait("moorage.requests", record, key=pool.encode())
    print(f"Sent {len(COMMANDS)} commands to the pool {pool}.")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "example"))
