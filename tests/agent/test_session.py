"""An agent's decisions for work that a stop ends, against the real core; and its ledger."""

from contextlib import closing
from pathlib import Path

import pytest

from moorage.agent import state_file
from moorage.agent.desired import DesiredState
from moorage.agent.ports import Failure, Guest, Key, Seen, Unsettled, key_of
from moorage.agent.session import Session
from moorage.agent.state_file import StateFile
from moorage.client.resizing import Resizing
from moorage.web import views
from tests.agent.fleet.world import World
from tests.support.harness import Harness, adopt, node, place, release
from tests.support.seeds import seeds


class Bench:
    """The agent of node `a`, and a host that runs whatever it is told to."""

    def __init__(self, *commands):
        self.pool, self.events, self.now = Harness(manual_moves=True), [], 0
        self.seen, self.done, self.failures = [], [], {}
        self.session = Session(DesiredState("default", "a", "agent"), {"capacity": {"cpu": 8}}, 5)
        self.tell(node("a", cpu=8), *commands)

    def tell(self, *commands):
        for command in commands:
            events = self.pool.send(command | {"at": self.now})
            self.events += events
        return next(each for each in events if "ref" in each)

    def run(self, *commands):
        """Returns the actions that follow these commands."""
        session, self.done = self.session, []
        for command in commands:
            self.tell(command)
        for _ in range(12):
            self.now += 1
            self._talk()
            if session.wants_snapshot:
                self.pool.pool.placer.state.seq = self.pool.state.seq
                session.resume(views.snapshot(self.pool.pool.placer.selector), self.seen)
            session.begin_round()
            for action in session.plan(self.seen, self.now):
                session.finished(action, self._perform(action), self.now)
        return self.done

    def _talk(self):
        session = self.session
        while True:
            for event in self.events[session.desired.seq :] if session.link.listens else ():
                if event["seq"] > session.link._received:
                    session.link.receive(event)
            if not (command := session.next_command(self.now)):
                return
            session.answered(command, self.tell(command), self.now)

    def _perform(self, action):
        self.done.append(action.kind)
        if failure := self.failures.get(action.kind):
            return failure
        if action.kind in ("start", "receive"):
            self.seen.append(Seen(key_of(action.work)))
        elif action.kind in ("stop", "move"):
            gone = [key_of(each) for each in action.copies or [action.work]]
            self.seen = [each for each in self.seen if each.key not in gone]
        return None

    def said(self, kind):
        return [each for each in self.events if each["type"] == kind]


def test_a_first_agent_starts_what_is_booked_and_not_what_has_ended():
    bench = Bench(place("web"), place("brief"), release("brief"), adopt("old", "a"))
    assert bench.run().count("start") == 1 and [each.key.id for each in bench.seen] == ["web"]
    assert [(each["id"], each["kind"]) for each in bench.said("drift")] == [("old", "missing")]


def test_unbooked_work_is_adopted_if_it_has_fields_and_forgotten_work_is_left_alone():
    bench = Bench()
    bench.seen = [Seen(Key("db", 0, 0), unbooked={"resources": {"cpu": 1}}), Seen(Key("x", 0, 0))]
    assert not bench.run() and [*bench.pool.state.requests] == ["db"]
    assert not bench.run({"type": "forget", "id": "db"}) and not bench.pool.state.requests


def test_a_guest_is_not_taken_for_another_by_a_listing_that_its_claim_overtakes():
    bench, facts = Bench(), {"facts": {"storage": {}, "networks": [], "features": []}}
    session = bench.session = Session(bench.session.desired, facts, 5)
    bench.run(adopt("db", "a"))
    guest = Guest(("db", "1234", "db-1234"), {"cpu": 1, "memory": 0}, {}, needs_claim=True)
    unmarked = [Seen(Key("db-1234", 0, 1), unbooked={}, guest=guest)]
    session.begin_round()
    [claim] = session.plan(unmarked, bench.now)
    session.begin_round()
    session.finished(claim, None, bench.now)
    assert session.plan(unmarked, bench.now) == []
    assert session.next_command(bench.now) is None


def test_a_stop_is_confirmed_only_when_it_worked():
    bench = Bench(place("web"))
    bench.run()
    bench.failures["stop"] = Failure("stuck")
    assert set(bench.run({"type": "stop", "id": "web"}, {"type": "start", "id": "web"})) == {"stop"}
    assert len(bench.said("action_failed")) == len(bench.said("placed")) == 1
    bench.failures.clear()
    assert bench.run() == ["stop", "start"]


def test_an_unsettled_move_is_tried_again_and_is_no_exit():
    bench = Bench(place("web"), node("b", cpu=8))
    bench.run()
    bench.failures["move"] = Unsettled("who knows")
    bench.run({"type": "move", "id": "web", "to": "b"})
    bench.seen, bench.failures = [bench.seen[0]._replace(running=False)], {}
    bench.run()
    assert bench.said("moved") and not bench.said("exited")


def test_a_refused_resize_is_not_left_booked():
    bench = Bench(place("web"))
    bench.run()
    bench.failures["resize"] = Failure("no")
    bench.run({"type": "resize", "id": "web", "resources": {"cpu": 4}})
    assert [each["resources"] for each in bench.said("resized")] == [{"cpu": 4}, {"cpu": 1}]


@pytest.mark.parametrize("failure", [None, Failure("no")])
def test_a_resize_is_settled_only_by_the_drivers_word(failure):
    bench = Bench(place("web", count=2))
    bench.run()
    bench.failures["resize"] = failure
    answer = bench.tell({"type": "resize", "id": "web", "resources": {"cpu": 4}})
    resizing = Resizing(answer, [0, 1])
    for event in bench.events[resizing.seq :]:
        resizing.follow(event)
    assert resizing.outcome == "applying"
    bench.run()
    for event in bench.events[resizing.seq :]:
        resizing.follow(event)
    assert resizing.refusal == ("web[0] on a: no" if failure else None)
    assert failure or resizing.outcome == "confirmed"
    assert not bench.run()


def test_after_a_gap_it_stops_what_went_elsewhere_and_starts_nothing():
    bench = Bench(place("web"), node("b", cpu=1))
    bench.run()
    bench.tell(
        {"type": "node_down", "node": "a"}, node("a", cpu=8), {"type": "uncordon", "node": "a"}
    )
    bench.tell(place("db"))
    bench.session.lose_events()
    assert "start" not in bench.run() and not bench.seen
    assert [(each["id"], each["kept"]) for each in bench.said("exited")] == [("db", True)]


@pytest.mark.parametrize("seed", seeds(12))
def test_no_vm_runs_twice_or_is_lost(seed):
    """`python -m tests.agent.fleet 1 --first SEED` prints a seed's history."""
    World(seed).run()


def test_the_ledger_keeps_one_node_for_one_agent(tmp_path):
    bench = Bench(place("web"), place("old"), {"type": "forget", "id": "old"})
    bench.run()
    with closing(StateFile(tmp_path)) as ledger:
        ledger.save(bench.session.desired)
        assert ledger.load("default", "a") == bench.session.desired
        with pytest.raises(Failure, match="its own --state"):
            ledger.load("default", "b")
        with pytest.raises(Failure, match="another agent"):
            StateFile(tmp_path)
        for content, words in (('{"version": 3}', "version 3"), ("[", "damaged")):
            (tmp_path / "ledger.json").write_text(content)
            with pytest.raises(Failure, match=words):
                ledger.load("default", "a")


def test_format_1_of_the_ledger_is_read():
    desired = state_file.decode(Path(__file__).with_name("ledger_1.json").read_bytes())
    assert (desired.agent, desired.seq, desired.left_alone) == ("agent", 2, {("old", 0)})
    assert desired.members["web", 0].departure["to"] == "b"
    assert state_file.decode(state_file.encode(desired)) == desired
