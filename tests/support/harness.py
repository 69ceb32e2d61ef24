"""One pool in this process: commands go in as dicts, and events come out as dicts."""

import orjson

from moorage.embedded.engine import Engine, Pool
from moorage.model.rows import load_state
from moorage.placement.placer import Placer
from moorage.request.intake import read_command
from moorage.validation.validator import Validator
from moorage_schemas.events import EVENTS


def node(node_id, labels=None, **capacity):
    return {"type": "node", "id": node_id, "capacity": capacity, "labels": labels}


def place(request_id, resources=None, **fields):
    return {"type": "place", "id": request_id, "resources": resources or {"cpu": 1}, **fields}


def adopt(request_id, node_id, resources=None, **fields):
    return place(request_id, resources, **fields) | {"type": "adopt", "node": node_id}


def release(request_id, **fields):
    return {"type": "release", "id": request_id, **fields}


def configure(**settings):
    return {"type": "configure", **settings}


def rule(kind, tag, scope="node", **fields):
    return {"kind": kind, "tag": tag, "scope": scope, **fields}


class Harness:
    """Checks, of every command, what holds for all: it is answered, in valid, numbered events."""

    def __init__(self, *commands, manual_moves=False):
        self.engine = Engine()
        self.pool = self.engine.pools["default"] = Pool("default", manual_moves)
        self._seqs = {}
        self.send(*commands)

    @classmethod
    def restarted(cls, tables, manual_moves=False):
        """A pool that goes on from stored rows."""
        harness = cls(manual_moves=manual_moves)
        harness.pool.placer = Placer(load_state("default", tables), idles=False)
        harness.pool.validator = Validator(load_state("default", tables))
        harness._seqs["default"] = harness.state.seq
        return harness

    @property
    def state(self):
        """The committed state."""
        return self.pool.validator.state

    def send(self, *commands):
        return [event for command in commands for event in self._send(command)]

    def send_as(self, by, *commands):
        """As the holder of a token."""
        read = (read_command(orjson.dumps(command), (), by=by) for command in commands)
        events = [orjson.loads(text) for command in read for text in self.engine.handle(command)]
        self._seqs |= {event["pool"]: event["seq"] for event in events}
        return events

    def send_together(self, *commands):
        """As in one HTTP request: no search ends and no move is confirmed between them."""
        placer, validator = self.pool.placer, self.pool.validator
        read = (read_command(orjson.dumps(command), ()) for command in commands)
        answers = [validator.replay(placer.decide(command, 0))[0] for command in read]
        self._seqs["default"] = self.state.seq
        return list(map(orjson.loads, answers))

    def _send(self, command):
        texts = self.engine.read(orjson.dumps({"ref": "asked"} | command), 1)
        events = [orjson.loads(text) for text in texts]
        refs = [event.get("ref") for event in events]
        assert [ref for ref in refs if ref] == [command.get("ref", "asked")], command
        assert refs[0] or "at" in command, "only timers may speak before the answer"
        for text, event in zip(texts, events, strict=True):
            EVENTS[event["type"]].model_validate_json(text)
            self._seqs[event["pool"]] = self._seqs.get(event["pool"], 0) + 1
            assert event["seq"] == self._seqs[event["pool"]]
        return events
