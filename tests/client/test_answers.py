"""Which event answers a command over Kafka, when offsets are given out again."""

import asyncio
import itertools
from contextlib import ExitStack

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


@pytest.mark.parametrize("types", [*itertools.product(["accepted", "rejected"], repeat=3)])
def test_commands_that_share_a_ref_get_their_own_answers_whenever_the_receipts_come(types):
    events = [
        refusal(seq=n + 1, offset=n, ref="mine") if kind == "rejected" else ANSWER | {"seq": n + 1}
        for n, kind in enumerate(types)
    ]
    for receipts in itertools.combinations(range(6), 3):
        answers, heard, sent = Answers(is_of_team=True), iter(events), iter(range(3))
        with answers.expecting([COMMAND] * 3, None) as submission:
            for step in range(6):
                if step in receipts:
                    answers.note_sent([submission.waits[n := next(sent)]], 0, n)
                else:
                    answers.hear(next(heard))
            assert submission.answers == events


@pytest.mark.parametrize("heard", [1, 2, 3])
def test_the_answer_to_a_command_that_was_given_up_goes_to_no_other(heard):
    events = [ANSWER | {"seq": seq} for seq in (1, 2, 3)]
    for given_up in range(heard):
        answers, stacks = Answers(is_of_team=True), [ExitStack() for _ in events]
        sent = [stack.enter_context(answers.expecting([COMMAND], None)) for stack in stacks]
        for event in events[:heard]:
            answers.hear(event)
        stacks[given_up].close()
        for offset, submission in enumerate(sent):
            answers.note_sent(submission.waits, 0, offset)
        for event in events[heard:]:
            answers.hear(event)
        own = [[] if n == given_up else [event] for n, event in enumerate(events)]
        assert [submission.answers for submission in sent] == own
