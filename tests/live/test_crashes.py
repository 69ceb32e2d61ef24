"""Services that are stopped go on from what was committed."""

import asyncio
import json
import os

from moorage.adapters.kafka_topics import KafkaTopics
from moorage.adapters.membership import has_died, member_name
from moorage.adapters.settings import read_settings
from tests.live.client import Client, kinds, node, place
from tests.live.test_process import ready
from tests.stack import SERVICES


def test_services_stop_cleanly_and_go_on_from_redis(shared_stack):
    alone = {"tags": ["db"], "rules": [{"kind": "anti_affinity", "tag": "db"}]}
    with Client(shared_stack) as client:
        before = client.ask([node("a"), place("first", **alone), place("second", **alone)])
        assert kinds(before) == ["accepted", "placed", "pending"]
        for name in SERVICES:
            ready(shared_stack[name], name)
            shared_stack[name].terminate()
        for name in SERVICES:
            assert shared_stack[name].wait(10) == 0
            assert json.loads(shared_stack[name].output().splitlines()[-1])["message"] == "Stopped."
            shared_stack[name].start()
        after = client.ask([place("first", 2), {"type": "release", "id": "first"}])
    assert [(event["type"], event["id"]) for event in after] == [
        ("rejected", "first"),
        ("released", "first"),
        ("placed", "second"),
    ]


def test_a_dead_worker_is_dismissed_from_its_group_and_a_live_one_is_not(shared_stack):
    async def members_left(group):
        topics = KafkaTopics(read_settings(shared_stack.environment))
        await topics.start()
        await topics.dismiss_dead(group)
        await topics.close()
        async with shared_stack.kafka.admin() as admin:
            (answer,) = await admin.describe_consumer_groups([group])
        return len(answer.to_object()["groups"][0]["members"])

    with Client(shared_stack) as client:
        client.ask([node("a")])
        for name in "placement", "validation":
            assert asyncio.run(members_left(f"moorage-{name}")) == 1
            shared_stack[name].kill()
            assert asyncio.run(members_left(f"moorage-{name}")) == 0
            shared_stack[name].start()
            assert kinds(client.ask([place(name)])) == ["placed"]


def test_only_a_member_of_this_machine_can_be_known_dead():
    here = member_name().removesuffix(str(os.getpid()))
    assert has_died(member_name()), "in a container, the last worker had this pid too"
    assert not has_died(f"{here}{os.getppid()}")
    assert not any(map(has_died, ["moorage", "moorage-00000000-99999999", f"{here}x"]))
