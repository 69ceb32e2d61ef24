"""Real processes under real agents grow hot, and the pool sees it and moves one."""

import fcntl

from tests.agent.test_agent import DRIVER, site, until  # noqa: F401


def test_one_move_cools_a_hot_node(site):  # noqa: F811
    def node(name):
        return site.client.read("node", id=name)

    for name in "ab":
        site.send("node", id=name, capacity={"cpu": 1.25}, overcommit={"cpu": 4})
        site.agent(name, *DRIVER, "--usage-every", "0.2")
    site.place("idle", "b", count=2)  # so that the bookings are even
    until(lambda: site.client.read("top")["reporting"] == 2 and node("a")["agent"])
    with (site.folder / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        # Its waiting counts, so it is measured at one core however busy the machine is.
        spin = ["flock", "--shared", gate.name, "sh", "-c", "while :; do :; done"]
        site.send("cordon", node="b")
        for name in "web", "db":
            site.place(name, command=spin)
        site.send("uncordon", node="b")
        until(lambda: site.client.read("top")["reporting"] == 4)
        until(lambda: not node("a")["hot"])  # a first report may hold their wait to start

    until(lambda: node("a")["measured"]["cpu"]["share"] > 1.05)
    hottest = site.client.read("top")["nodes"]
    assert [(each["id"], each["hot"]) for each in hottest] == [("a", True), ("b", False)]
    site.send("configure", auto_balance=True)
    move = site.event("move_started")
    assert (move.to, move.cause) == ("b", "balance")
    assert move.why
    site.event("moved", id=move.id)
    assert not node("a")["hot"]
    assert not node("b")["hot"]
    asked = site.send("rebalance")
    assert site.event("planned", **{"for": asked.ref}).moves == []
    assert [len(node(name)["work"]) for name in "ab"] == [1, 3]
