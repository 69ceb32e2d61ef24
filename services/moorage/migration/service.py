"""The migration service: answers placement's plan requests."""

from moorage.adapters.answering import AnsweringWorker
from moorage.adapters.ports import Bus, Feed, Store
from moorage.messaging.follower import Answerer, Follower
from moorage.model.tables import PLAN_REQUESTS


async def serve(answerer: Answerer, bus: Bus, store: Store, feed: Feed) -> None:
    await AnsweringWorker(bus, store, feed, Follower(PLAN_REQUESTS, answerer)).run()
