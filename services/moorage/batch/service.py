"""The batch service: solves the batches that wait for a schedule."""

from functools import partial
from threading import Event

from moorage.adapters.answering import AnsweringWorker
from moorage.adapters.ports import Bus, Feed, Store
from moorage.batch.answer import answer
from moorage.messaging.follower import Follower
from moorage.model.tables import BATCHES


async def serve(bus: Bus, store: Store, feed: Feed) -> None:
    ended = Event()
    follower = Follower(BATCHES, lambda state: partial(answer, state, is_abandoned=ended.is_set))
    try:
        await AnsweringWorker(bus, store, feed, follower).run()
    finally:
        ended.set()  # the partition's next owner solves it afresh
