"""Reports of use through Kafka and HTTP, and the move that they bring about."""

from moorage.client import BlockingClient
from tests.live.client import Client, kinds
from tests.live.test_moves import expect
from tests.stack import wait_until
from tests.support.usage import HOT, host, usage, vm


def test_reports_become_forecasts_and_a_move_but_never_events(idle_stack):
    idle_stack.start(["all"])
    url = idle_stack.start_web()
    with Client(idle_stack) as client, BlockingClient(url, pool=client.pool) as owner:

        def forecasts():
            rows = {}
            for partition in range(8):
                key = f"moorage:v1:{{{partition}}}:table:forecasts:{client.pool}"
                rows |= idle_stack.redis.client().hgetall(key)
            return rows

        # As an import sends them: the one report follows its members at once.
        on_b = usage(b1=0.2, b2=0.2, b3=0.2, nobody=1)
        client.send([host("a"), host("b"), *(vm(name, name[0]) for name in HOT), on_b])
        wait_until(lambda: len(forecasts()) == 3, "the first forecasts")
        before = len(client.ask([])) + 1
        client.send_raw([b"junk"], topic="moorage.usage")
        owner.report_usage(usage(**HOT)["members"])
        wait_until(lambda: len(forecasts()) == 6, "the forecasts sent over HTTP")
        assert kinds(client.ask([usage() | {"ref": "mine"}])) == ["accepted"]
        assert len(client.events) == before + 2

        client.send([{"type": "configure", "auto_balance": True}])
        started = expect(client, "move_started")
        assert (started["from"], started["use"]["from_used"]) == ("a", 10.4)
        assert started["why"] in [e.get("why") for e in owner.read("history", node="a")["items"]]
