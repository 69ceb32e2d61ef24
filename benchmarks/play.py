"""Plays a workload through a session, as its producer and its executor, and times it."""

import asyncio
import re
import time
from contextlib import aclosing, suppress

from benchmarks.phases import Tally
from benchmarks.sessions import PATIENCE_SECONDS

MOVE_STARTED = re.compile(rb'^(?=.*"type":"move_started").*"move":(\d+)', re.M)
SEQ = re.compile(rb'"seq":(\d+)')


async def rate(session, workload, patience=PATIENCE_SECONDS):
    await play(session, workload.set_up)
    return workload.timed.weight / (await play(session, workload.timed, patience)).seconds


async def play(session, phase, patience=PATIENCE_SECONDS):
    """The tally of a phase that had just the events it should. Raises NotDone."""
    encoded = session.encode(phase.commands)
    tally = Tally(phase.expected)
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            await (_ask if session.answers else _stream)(session, phase, encoded, tally)
    tally.require_complete()
    return tally


async def _stream(session, phase, encoded, tally):
    await asyncio.gather(session.send(encoded), _follow(session, session.events(), phase, tally))


async def _ask(session, phase, encoded, tally):
    """Unless a search goes on, the clock stops at the last answer, and events are read after."""
    answers = await session.send(encoded)
    seconds = time.perf_counter() - tally.began
    text = b"\n".join(answers)
    if phase.expected.total() == len(phase.commands):
        tally.add(text)
    else:
        await _follow(session, session.events(int(SEQ.search(text)[1]) - 1), phase, tally)
    if not phase.searches:
        tally.seconds_until = dict.fromkeys(tally.seconds_until, seconds)


async def _follow(session, events, phase, tally):
    started = asyncio.Queue()
    executor = asyncio.create_task(_confirm(session, started))
    try:
        async with aclosing(events):
            async for text in events:
                tally.add(text)
                if tally.is_complete:
                    return
                for move in MOVE_STARTED.findall(text) if phase.needs_executor else ():
                    started.put_nowait(int(move))
    finally:
        if not executor.cancel():
            executor.result()


async def _confirm(session, started):
    """Confirm all the moves that have started, while the events go on being read."""
    while True:
        moves = [await started.get(), *(started.get_nowait() for _ in range(started.qsize()))]
        await session.send(session.encode([{"type": "move_done", "move": n} for n in moves]))
