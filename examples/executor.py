"""Answer a pool's moves, with nothing but a Kafka client. It only pretends to migrate.

python examples/executor.py [POOL] [--fail-every N] [--seconds S]
"""

import argparse
import asyncio
import contextlib
import json
import os

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


async def migrate(move: dict, options: argparse.Namespace) -> bool:
    """Put the real migration here. Return False only if no copy runs at the destination."""
    await asyncio.sleep(options.seconds)
    return not options.fail_every or move["move"] % options.fail_every != 0


async def carry_out(move: dict, producer: AIOKafkaProducer, options: argparse.Namespace) -> None:
    outcome = "move_done" if await migrate(move, options) else "move_failed"
    pool, number = move["pool"], move["move"]
    # With `once`, an answer that is sent again after a restart does nothing.
    answer = {"type": outcome, "pool": pool, "move": number, "once": f"move-{number}"}
    await producer.send_and_wait("moorage.requests", json.dumps(answer).encode(), pool.encode())
    about = {name: move[name] for name in ("move", "id", "index", "from", "to")}
    print(json.dumps({"type": outcome} | about), flush=True)


async def main(options: argparse.Namespace) -> None:
    servers = os.environ.get("MOORAGE_KAFKA", "localhost:9092").split(",")
    handled = 0  # a real executor saves this, and the moves under way, with the work that it does
    under_way: dict[int, asyncio.Task] = {}
    async with (
        AIOKafkaProducer(bootstrap_servers=servers, enable_idempotence=True) as producer,
        AIOKafkaConsumer(
            "moorage.events", bootstrap_servers=servers, auto_offset_reset="earliest"
        ) as consumer,
        asyncio.TaskGroup() as tasks,
    ):
        async for record in consumer:
            if record.key != options.pool.encode():
                continue
            event = json.loads(record.value)
            if event["seq"] <= handled:  # a repeat, after a crash
                continue
            handled = event["seq"]
            if event["type"] == "move_started":
                under_way[event["move"]] = tasks.create_task(carry_out(event, producer, options))
            elif event["type"] in ("moved", "move_aborted") and event["move"] in under_way:
                under_way.pop(event["move"]).cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Confirm or fail the moves of a pool.")
    parser.add_argument("pool", nargs="?", default="example")
    parser.add_argument("--fail-every", type=int, metavar="N", help="fail every Nth move")
    parser.add_argument("--seconds", type=float, default=0.1, help="how long a move takes")
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main(parser.parse_args()))
