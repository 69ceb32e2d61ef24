"""Which nodes' agents have fallen silent. Silence closes a node, and does nothing to its work.

A node counts as silent only if the pool has heard other commands meanwhile, and every node has a
fresh allowance once the pool hears again after a gap. So an outage of the broker closes none.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import orjson

if TYPE_CHECKING:
    from moorage.placement.desk import Desk


class Heartbeats:
    """Each record in `agents` has a node's `agent`, and when it was last `heard`."""

    def __init__(self, desk: Desk) -> None:
        self._desk, self._books = desk, desk.books
        records, nodes = desk.books.records["agents"], desk.books.nodes
        listening = [node for node in records if not nodes[node].fields.get("silent")]
        self._heard = {
            node: records[node]["heard"]
            for node in sorted(listening, key=lambda node: (records[node]["heard"], node))
        }
        """The longest silent first."""
        self._last_command = self._resumed = float("-inf")

    def note_command(self) -> None:
        now, timeout = self._books.clock, self._books.settings["agent_timeout"]
        if now - self._last_command > timeout / 2 and now > self._resumed + timeout:
            self._resumed = now
        self._last_command = now

    def due(self) -> float | None:
        timeout = self._books.settings["agent_timeout"]
        for heard in self._heard.values():
            if self._last_command > heard + timeout / 2:
                return float(max(heard, self._resumed) + timeout)
            break
        return None

    def close_the_silent(self) -> None:
        books = self._books
        while (due := self.due()) is not None and due <= books.clock:
            node = books.nodes[next(iter(self._heard))]
            del self._heard[node.id]
            self._desk.say("unreachable", node=node.id)
            self._desk.describe(node.id, node.fields | {"silent": True})

    def forget(self, node_id: str) -> None:
        self._heard.pop(node_id, None)
        for table in "agents", "drift":
            if node_id in self._books.records[table]:
                self._books.apply(("put", table, node_id, None))

    def beat(self, node_id: str, agent: str) -> None:
        desk, books = self._desk, self._books
        node, before = desk.node(node_id), books.records["agents"].get(node_id)
        lively = before and books.clock - before["heard"] <= books.settings["agent_timeout"]
        if before and lively and before["agent"] != agent:
            desk.reject("", "conflict", f"{node_id} already has the agent {before['agent']!r}")
            if before.get("rival") != agent:
                books.apply(("put", "agents", node_id, before | {"rival": agent}))
                desk.say("contested", node=node_id, agent=before["agent"], rival=agent)
            return
        desk.say("accepted", node=node_id)
        books.apply(("put", "agents", node_id, {"agent": agent, "heard": books.clock}))
        self._heard.pop(node_id, None)
        self._heard[node_id] = books.clock
        if node.fields.get("silent"):
            desk.say("reachable", node=node_id)
            desk.describe(node_id, node.fields | {"silent": False})


def heartbeat(desk: Desk, _: str, body: str, meta: str | None) -> None:
    terms = orjson.loads(body)
    desk.heartbeats.beat(terms["node"], terms["agent"])
