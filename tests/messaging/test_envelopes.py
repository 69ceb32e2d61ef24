"""Envelopes fit the topic's records, whatever their commands take."""

import asyncio
import json
import os

import pytest

from moorage.adapters.envelope_reading import read_envelope
from moorage.messaging.envelopes import Sender, pack_commands, read_label, unpack_commands
from moorage.messaging.leader_epochs import Position
from moorage.messaging.protocol import COMMANDS, Halt, Unreadable
from moorage.request.intake import read_command
from tests.faults.servers import Record
from tests.recovery.topics import Topics
from tests.support.harness import node, place


def commands(*messages):
    return [read_command(json.dumps(each).encode(), (0, at)) for at, each in enumerate(messages)]


def opened(records):
    return [unpack_commands(read_label(key), value) for key, value in records]


def test_envelopes_keep_their_order_and_each_names_the_command_before_it():
    sent = commands(*(node(f"n{i}") for i in range(40)))
    records = list(pack_commands(sent, 500, Sender(0, 7, None)))
    assert max(len(value) for _, value in records) <= 500
    count = 0
    for envelope in opened(records):
        assert envelope.sender == Sender(0, 7, Position(7, count - 1) if count else None)
        count += len(envelope.commands)
    whole = opened(pack_commands(sent))[0].commands
    assert [command for each in opened(records) for command in each.commands] == whole


def test_a_large_command_comes_in_pieces_between_which_others_may_stand():
    large = commands(place("web", meta={"noise": os.urandom(4000).hex()}))
    *early, last = pack_commands(large, 500)
    assert len(early) > 5 and max(len(value) for _, value in early) <= 500
    topics = Topics()
    log = topics.records[COMMANDS] = [*early, *[(b"junk", b"")] * 200, last]

    def read(offset):
        return asyncio.run(read_envelope(topics, 0, Record(offset, *log[offset]))).commands

    assert read(0) == []
    assert read(len(log) - 1) == opened(pack_commands(large))[0].commands
    topics.deleted = 1
    assert read(len(log) - 1) == []


def test_a_cut_envelope_is_unreadable_and_a_newer_one_halts():
    ((key, value),) = pack_commands(commands(place("web", meta={"text": "x" * 9000})), 500)
    with pytest.raises(Unreadable, match="not compressed"):
        unpack_commands(read_label(key), value[:-1])
    with pytest.raises(Halt, match="format 3"):
        read_label(b"[3]")
