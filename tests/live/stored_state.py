"""What Redis holds of a pool, and what its events say that it should."""

import json
from collections import Counter


def table(stack, client, name):
    with stack.redis.client() as redis:
        keys = redis.keys(f"moorage:v1:*:table:{name}:{client.pool}")
        return {field: json.loads(row) for key in keys for field, row in redis.hgetall(key).items()}


def assert_nothing_is_held(stack, client):
    def left():
        tables = ("holds", "plans", "steps", "asks", "moves")
        return [name for name in tables if table(stack, client, name)]

    client.wait_for(lambda: not left())


def recount(events, capacity):
    """Return each allocation's node and each node's CPU, having checked every step there."""
    homes, sizes, targets, used = {}, {}, {}, Counter()
    for event in events:
        name = f"{event.get('id')}/{event.get('index')}"
        match event["type"]:
            case "placed":
                assert name not in sizes, event
                homes[name], sizes[name] = event["node"], event["resources"]["cpu"]
                used[homes[name]] += sizes[name]
            case "move_started":
                assert homes[name] == event["from"], event
                assert name not in targets, event
                targets[name] = event["to"]
                used[targets[name]] += sizes[name]
            case "moved":
                used[homes[name]] -= sizes[name]
                homes[name] = targets.pop(name)
            case "move_aborted":
                used[targets.pop(name)] -= sizes[name]
            case "released":
                used[homes.pop(name)] -= sizes[name]
        assert max(used.values(), default=0) <= capacity, event
    assert not targets
    return homes, +used
