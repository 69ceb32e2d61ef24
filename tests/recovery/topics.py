"""One partition of the topics, in memory."""

from collections import defaultdict
from types import SimpleNamespace

import orjson
from msgspec.json import decode

from moorage.messaging.envelopes import Envelope
from moorage.messaging.protocol import EVENTS, PROPOSALS, Head, split_proposal
from moorage.model.changes import Stop
from moorage.model.rows import copy_of
from moorage.model.wire import Decision, encode
from moorage.placement.partition import Proposer
from moorage.request.intake import read_command
from moorage.validation.partition import Ledger


class Topics:
    def __init__(self):
        self.records = defaultdict(list)
        self.deleted = 0

    async def first_offset(self, topic, _):
        return self.deleted

    async def end_offset(self, topic, _):
        return len(self.records[topic])

    async def scan(self, topic, _, start, end):
        for offset in range(max(start, self.deleted), end):
            key, value = self.records[topic][offset]
            yield SimpleNamespace(offset=offset, key=key, value=value)


class Services:
    """Placement and validation, a step at a time."""

    def __init__(self):
        self.topics, self.ledger, self.tables = Topics(), Ledger(Head()), {}
        self.ledger.load("default", {})

    def placement(self, epoch, head=None, tables=None):
        """A worker that has raised the epoch, and loaded this state."""
        proposer, head = Proposer(), head or self.ledger.head
        proposer.rewind(Head(epoch, head.number, head.cursor), {})
        proposer.load("default", head.link, copy_of(self.tables if tables is None else tables))
        return proposer

    def propose(self, proposer, command, spoil=False, by=None):
        offset = len(self.topics.records[PROPOSALS])
        proposer.receive(offset, Envelope([read_command(orjson.dumps(command), (), by=by)]))
        proposal = sent_and_read(proposer.propose(1.0))
        if spoil:
            proposal.decisions[0].changes.append(Stop("nobody", 0, "released"))
        self.topics.records[PROPOSALS] += split_proposal(proposal)
        return proposal, offset

    def commit(self, proposed, publish=True):
        for pool in self.ledger.missing({"default", *proposed[0].pools}):
            self.ledger.load(pool, copy_of(self.tables if pool == "default" else {}))
        commit = self.ledger.judge([proposed])
        for table, rows in commit.rows.get("default", {}).items():
            stored = self.tables.setdefault(table, {})
            stored |= {key.encode(): row for key, row in rows.items()}
            self.tables[table] = {key: row for key, row in stored.items() if row is not None}
        events = [event for each in commit.outbox for event in each.events]
        if publish:
            self.topics.records[EVENTS] += [(b"default", event) for event in events]
        return events


def sent_and_read(proposal):
    return proposal._replace(decisions=decode(encode(proposal.decisions), type=list[Decision]))
