"""Which event answers a command over Kafka, when offsets are given out again."""

import asyncio

import pytest

from moorage.client.answers import Answers

COMMAND = b'{"type": "release", "id": "a", "ref": "mine"}'
ANSWER = {"type": "accepted", "pool": "default", "seq": 2, "ref": "mine"}


def refusal(**fields):
    where = {"pool": "default", "seq": 1, "partition": 0, "offset": 7}
    return {"type": "rejected", "reason": "invalid"} | where | fields


def answer(event, when):
    """The command lands at the offset that this event names."""

    async def send():
        answers = Answers(is_of_team=True)

        def reach(moment):
            if moment == when:
                answers.hear(event)

        reach("before sending")
        with answers.expecting([COMMAND], None) as submission:
            reach("before the receipt")
            answers.note_sent(submission.waits, 0, 7)
            reach("after the receipt")
            answers.hear(ANSWER)
            return submission.answers[0]

    return asyncio.run(send())


@pytest.mark.parametrize("when", ["before the receipt", "after the receipt"])
def test_a_refusal_at_a_commands_offset_answers_it_unless_it_has_another_ref(when):
    assert answer(refusal(), when) == refusal()
    assert answer(refusal(ref="mine"), when) == refusal(ref="mine")
    assert answer(refusal(ref="another"), when) == ANSWER


@pytest.mark.parametrize("event", [refusal(), refusal(ref="mine")])
def test_a_refusal_that_was_heard_earlier_answers_no_command(event):
    assert answer(event, "before sending") == ANSWER
