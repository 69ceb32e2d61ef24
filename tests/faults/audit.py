"""A consumer of one pool that trusts nothing, and keeps its own records from the events."""

from collections import Counter, defaultdict, deque

import orjson

from moorage.model.rows import load_state
from moorage_schemas.events import EVENTS
from tests.support.naive_moves import NaiveMovingPool
from tests.support.state import check_published_counts


class Audit:
    def __init__(self, pool):
        self.pool, self.naive = pool, NaiveMovingPool()
        self.events, self.kinds = [], Counter()
        self.unanswered = {}
        self.may_be_lost = set()  # the refs that the requests topic has lost
        self._turns = defaultdict(deque)  # the refs sent to each partition of the requests
        self._command, self._unfollowed = None, []

    def expect(self, command, source):
        self.unanswered[command["ref"]] = command, source
        self._turns[source].append(command["ref"])

    def hear(self, event, text):
        seq = event["seq"]
        if seq <= len(self.events):
            assert text == self.events[seq - 1], f"a repeat differs: {event}"
            return
        assert seq == len(self.events) + 1, f"a gap after {len(self.events)}: {event}"
        EVENTS[event["type"]].model_validate_json(text)
        assert event.get("reason") != "internal", f"a command failed: {event}"
        self.events.append(text)
        self.kinds[event["type"]] += 1
        if ref := event.get("ref"):
            assert ref in self.unanswered, f"answered twice: {event}"
            self._follow()
            self._command, source = self.unanswered.pop(ref)
            turns = self._turns[source]
            while turns[0] != ref and turns[0] in self.may_be_lost:
                turns.popleft()
            assert ref == turns.popleft(), f"answered out of turn: {event}"
        self._unfollowed.append(event)

    def _follow(self):
        """Judge the last answer, which is known to be whole only when the next begins."""
        events, self._unfollowed = self._unfollowed, []
        if events := [event for event in events if event["type"] != "retried"]:
            events[0]["ref"] = self._command["ref"]
            self.naive.follow(self._command, events)

    def recount(self, tables):
        """The stored rows say what the events said."""
        self._follow()
        naive, state = self.naive, load_state(self.pool, tables)
        assert state.seq == len(self.events), "committed, and never announced"
        check_published_counts(state, tables)
        stored = [
            (member.request.id, member.index, node.id)
            for node in state.nodes.values()
            for member in node.members
        ]
        assert sorted(stored) == sorted((c.work.id, c.index, c.node.id) for c in naive.copies)
        assert state.requests.keys() == naive.works.keys()
        assert state.nodes.keys() == naive.nodes.keys()
        assert {int(number) for number in state.tables.moves} == naive.moves.keys()
        for node in naive.nodes.values():
            used = orjson.loads(tables["nodes"][node.id.encode()])["used"]
            for name, capacity in node.capacity.items():
                assert used.get(name, 0) == 1000 * (capacity - naive.free(node, name))
        if not state.tables.plans and not naive.moves:
            naive.check_at_rest()
