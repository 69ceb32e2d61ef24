"""The request service goes back to the first command that may have no answer."""

import orjson

from moorage.messaging.leader_epochs import LeaderEpochs, Position
from moorage.messaging.protocol import Cursor, Head
from moorage.request.forwarding import Forwarder
from tests.faults.servers import Record
from tests.support.harness import node

CUT_AT_FOUR = LeaderEpochs((Position(0, 0), Position(1, 4)), end=10)


def forwarding():
    forwarder = Forwarder(0, 0, CUT_AT_FOUR, lambda pool: 0, 10_000)
    forwarder.route(Record(at, None, orjson.dumps(node("a"))) for at in range(10))
    return forwarder


def head(epoch, offset, cursor=0):
    return Head(cursor=Cursor(cursor, 0), watermarks={0: offset}, watermark_epochs={0: epoch})


def test_an_answer_to_a_lost_record_does_not_vouch_for_the_one_at_its_offset():
    forwarder = forwarding()
    for watermark, first in ((0, 8), 4), ((1, 6), 7), ((1, 9), 10):
        forwarder.note_head(0, head(*watermark))
        assert forwarder.answered == Position(1, first)


def test_a_command_is_lost_once_placement_has_read_past_it_without_an_answer():
    forwarder, end = forwarding(), Position(0, 2)
    assert not forwarder.was_lost(0, head(1, 6, cursor=2), end)  # it may have been on its way
    assert not forwarder.was_lost(0, head(1, 6, cursor=1), end)
    assert forwarder.was_lost(0, head(1, 6, cursor=2), end)
