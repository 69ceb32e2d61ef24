"""Reports of use through Kafka and HTTP, and the move that they bring about."""

from msgspec.json import decode

from moorage.client import BlockingClient
from moorage.model.forecasts import Forecast
from tests.live.client import Client, kinds
from tests.live.test_moves import expect
from tests.stack import EVERY_SERVICE, wait_until
from tests.support.usage import HOT, host, usage, vm


def forecasts(stack, client):
    rows = {}
    for partition in range(8):
        key = f"moorage:v1:{{{partition}}}:table:forecasts:{client.pool}"
        rows |= stack.redis.client().hgetall(key)
    return {key: decode(row, type=Forecast).cpu for key, row in rows.items()}


def test_reports_become_forecasts_and_a_move_but_never_events(idle_stack):
    idle_stack.start(["all"])
    url = idle_stack.start_web()
    with Client(idle_stack) as client, BlockingClient(url, pool=client.pool) as owner:
        # As an import sends them: the one report follows its members at once.
        on_b = usage(b1=0.2, b2=0.2, b3=0.2, nobody=1)
        client.send([host("a"), host("b"), *(vm(name, name[0]) for name in HOT), on_b])
        wait_until(lambda: len(forecasts(idle_stack, client)) == 3, "the first forecasts")
        before = len(client.ask([])) + 1
        client.send_raw([b"junk"], topic="moorage.usage")
        owner.report_usage(usage(**HOT)["members"])
        wait_until(lambda: len(forecasts(idle_stack, client)) == 6, "the forecasts sent over HTTP")
        assert kinds(client.ask([usage() | {"ref": "mine"}])) == ["accepted"]
        assert len(client.events) == before + 2

        client.send([{"type": "configure", "auto_balance": True}])
        started = expect(client, "move_started")
        assert (started["from"], started["use"]["from_used"]) == ("a", 10.4)
        assert started["why"] in [e.get("why") for e in owner.read("history", node="a")["items"]]


def test_the_usage_service_is_killed_and_goes_on_from_the_stored_forecasts(idle_stack):
    idle_stack.start(EVERY_SERVICE)
    with Client(idle_stack) as client:
        members = (vm(name, name[0]) for name in HOT)
        client.send([host("a"), host("b"), *members, usage(a1=0.5)])
        wait_until(lambda: forecasts(idle_stack, client), "the first forecast")
        [before] = forecasts(idle_stack, client).values()

        idle_stack["usage"].kill()
        client.ask([usage(**HOT) | {"ref": "unheard"}, vm("late", "b")])
        assert "late" in [event.get("id") for event in client.events]
        assert forecasts(idle_stack, client) == {"a1/0": before}

        idle_stack["usage"].start()
        wait_until(lambda: len(forecasts(idle_stack, client)) == 6, "the reports that waited")
        after = forecasts(idle_stack, client)["a1/0"]
        assert after.since == before.since < after.at
        assert before.mean < after.mean < 3800
        client.send([{"type": "configure", "auto_balance": True}])
        assert expect(client, "move_started")["from"] == "a"
