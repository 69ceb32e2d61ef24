"""Events as validation words them, and what history must make of them."""

import json
import random
import time

import orjson

from moorage.history.search import Query

NOW = time.time()
DAY = 86_400


class Story:
    def __init__(self, pool="default", seed=0):
        self.pool, self.seq, self.random, self.kept = pool, 0, random.Random(seed), []

    def event(self, kind, at=NOW, **fields):
        self.seq += 1
        ref = self.random.randbytes(12).hex()
        event = {"type": kind, **fields, "pool": self.pool, "seq": self.seq, "ref": ref, "at": at}
        if fields.get("command") != "heartbeat":
            self.kept.append(event)
        return orjson.dumps(event)

    def beat(self):
        return self.event("accepted", node="n1", command="heartbeat")

    def job(self, at=NOW):
        return self.event("placed", at, id=f"job-{self.seq}", index=0, node="n1")

    def anything(self):
        name, (one, two) = (
            f"v{self.random.randrange(20)}",
            self.random.sample(["n1", "n2", "n3"], 2),
        )
        return self.random.choice(
            [
                self.beat,
                lambda: self.event("placed", id=name, node=one, meta={"command": "heartbeat"}),
                lambda: self.event("moved", id=name, to=one, **{"from": two}),
                lambda: self.event("unreachable", node=one),
            ]
        )()


def read_all(search, **query):
    """Page after page. `search` takes a Query."""
    items, after = [], None
    while True:
        page = json.loads(search(Query(after=after, **query)))
        items += page["items"]
        if page["next"] is None:
            return items
        assert page["items"]
        after = int(page["next"])
