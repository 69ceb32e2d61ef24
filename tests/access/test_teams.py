"""Teams' names, their share of the events, and the gateway's relay on topics in memory."""

import asyncio
import json
import re
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from moorage.adapters.event_tail import PartitionTail
from moorage.adapters.ports import Unavailable
from moorage.adapters.team_relay import Relay
from moorage.cli.main import main
from moorage.messaging.leader_epochs import LeaderEpochs, Position
from moorage.messaging.protocol import EVENTS
from moorage.messaging.team_records import Bookmark, Stretch
from moorage.model.audience import as_seen_by
from moorage.model.cluster_state import ClusterState
from moorage.model.principals import Principal
from moorage.model.teams import Team, is_team_id, new_team_id
from moorage.placement.placer import Placer
from moorage.placement.rejecting import RejectingPlacer
from moorage.request.intake import read_command
from moorage.validation.validator import Validator
from moorage_schemas.commands.tokens import ACCESS_POOL
from moorage_schemas.limits import MAX_TEAMS

RED = Principal("red", "member", "red")
TEAM = Team(new_team_id(RED, "0" * 64, 1.0))


def test_no_name_gives_a_team_a_topic_or_a_group_that_is_not_its_own():
    names = ["red", "Red", "red.", "red_", "red.requests", "*", "..", "紅", "x" * 1024, TEAM.id]
    teams = [Team(new_team_id(Principal(name, "viewer"), "0" * 64, 1.0)) for name in names]
    assert len(set(teams)) == len(names)
    for team in teams:
        assert is_team_id(team.id)
        assert re.fullmatch(r"moorage\.[a-z0-9.-]{1,200}", team.requests)
        others = [acl.name for other in teams if other != team for acl in other.acls]
        others += [EVENTS, "moorage.requests", "moorage-request", team.group]
        assert not any(name.startswith(acl.name) for acl in team.acls for name in others)


class Pool:
    def __init__(self, placer):
        self._placer, self._validator = placer, Validator(ClusterState(placer.state.pool))

    def send(self, now=1.0, by=None, origin=(), **fields):
        record = json.dumps(fields | {"pool": self._placer.state.pool}).encode()
        decision = self._placer.decide(read_command(record, origin, by=by), now)
        return json.loads(self._validator.replay(decision)[0])


def test_a_token_keeps_its_topics_until_it_ends_and_only_so_many_have_any():
    pool = Pool(Placer(ClusterState(ACCESS_POOL)))

    def make(n, now, **more):
        token = {"id": f"t{n}", "digest": f"{n:064x}", "role": "viewer", "topics": True}
        return pool.send(now, type="token", **token | more)

    first = make(0, 1.0, expires_in=10)["team"]
    assert make(0, 2.0)["team"] == first
    assert make(0, 2.0, topics=False)["reason"] == "conflict"
    assert all("team" in make(n, 3.0) for n in range(1, MAX_TEAMS))
    assert make(MAX_TEAMS, 3.0)["reason"] == "refused"
    assert "team" in make(MAX_TEAMS, 12.0)
    pool.send(13.0, type="revoke_token", id="t0")
    pool.send(13.0, type="revoke_token", id="t1")
    assert make(0, 14.0)["team"] != first


def test_a_name_that_would_be_taken_for_a_teams_id_gets_no_topics():
    pool, token = Pool(Placer(ClusterState(ACCESS_POOL))), {"digest": "0" * 64, "role": "viewer"}
    assert pool.send(type="token", id=TEAM.id, topics=True, **token)["reason"] == "refused"
    assert pool.send(type="token", id=TEAM.id, **token)["type"] == "accepted"


def test_a_name_that_has_passed_on_shows_nothing_of_its_former_tenant():
    evicted = {"type": "evicted", "pool": "p", "tenant": "red"}
    assert as_seen_by(RED, evicted | {"by": "red", "by_tenant": "blue", "ref": "r"}) == evicted


@pytest.mark.parametrize("kind", ["release", "nonsense"])
def test_a_pool_that_can_take_no_command_still_answers_a_member(kind):
    pool = Pool(RejectingPlacer("p", "internal", "damaged"))
    answer = pool.send(by=RED, origin=(-12345, 7), type=kind, id="a")
    assert as_seen_by(RED, answer) == answer
    assert (answer["partition"], answer["offset"]) == (-1, 7)


def event(seq, **fields):
    return json.dumps(
        {"type": "accepted", "pool": "p", "seq": seq, "tenant": "red"} | fields
    ).encode()


def test_a_ref_and_an_offset_on_a_teams_topic_are_its_own_in_any_role():
    refused = {"type": "rejected", "ref": "r", "offset": 7}
    values = [
        event(1, **refused, by="ops", partition=-1),
        event(2, **refused, by="ops", partition=0),
        event(3, **refused, by="other", partition=-1),
        event(4, pool=ACCESS_POOL),
        b"stray",
        None,
    ]
    share = Stretch(0, 6, enumerate(values)).share_of(Principal("ops", "operator"), 0)
    seen = [json.loads(value) for _, value in share]
    assert [(each.get("ref"), each.get("partition"), each.get("offset")) for each in seen] == [
        ("r", 0, 7),
        ("r", None, None),
        (None, None, None),
    ]


def test_the_acls_quote_the_user_and_are_never_for_everyone():
    def acls(user):
        return CliRunner().invoke(main, ["token", "acls", TEAM.id, "--user", user])

    assert acls("CN=red team,O=$x").stdout.count("--allow-principal 'User:CN=red team,O=$x'") == 3
    assert [acls(user).exit_code for user in ("*", "User:*", "", "a\nb")] == [2] * 4


class Log:
    def __init__(self):
        self.values, self.starts = [], [Position(0, 0)]

    def cut(self, end):
        del self.values[end:]
        self.starts.append(Position(len(self.starts), end))

    @property
    def epochs(self):
        return LeaderEpochs(tuple(self.starts), len(self.values))


class Topics:
    """The two logs of a relay, and a bus over them."""

    def __init__(self):
        self.logs = {EVENTS: Log(), TEAM.events: Log()}
        self.bookmarks = {(topic, 0): Bookmark.at(Position(0, 0)) for topic in self.logs}

    async def send(self, topic, partition, records):
        self.logs[topic].values += [value for _, value in records]
        return len(self.logs[topic].values)

    async def first_offset(self, topic, partition):
        return 0

    async def leader_epochs(self, topic, partition):
        return self.logs[topic].epochs

    async def end_of_log(self, topic, partition):
        return Position(self.logs[topic].epochs.current, len(self.logs[topic].values))

    async def scan(self, topic, partition, start, end):
        for offset in range(start, end):
            yield SimpleNamespace(offset=offset, value=self.logs[topic].values[offset])

    def relay(self, *seqs):
        """Publish these under a new worker, and return all that the team's topic then has."""
        source = self.logs[EVENTS]
        tail = PartitionTail(source.epochs)
        source.values += map(event, seqs)
        tail.add(Stretch(tail.end, len(source.values), [*enumerate(source.values)][tail.end :]))

        async def stands():
            pass

        async def run():
            shared = SimpleNamespace(partitions={0: tail}, grown=asyncio.Event())
            relay = Relay(self, TEAM, RED, self.bookmarks, stands)
            with pytest.raises(TimeoutError):  # nothing here waits, until all is copied
                await asyncio.wait_for(relay.run(shared), 0.01)

        asyncio.run(run())
        return [json.loads(value)["seq"] for value in self.logs[TEAM.events].values]


def test_a_successor_catches_up_from_what_was_saved():
    topics = Topics()
    topics.relay(1, 2)
    saved = dict(topics.bookmarks)
    topics.relay(3)
    topics.bookmarks = saved
    assert topics.relay(4) == [1, 2, 3, 3, 4]


def test_events_at_offsets_that_kafka_gives_out_again_are_not_skipped():
    topics = Topics()
    topics.relay(1, 2, 2, 2)
    topics.logs[EVENTS].cut(1)
    topics.logs[EVENTS].values += map(event, (2, 3, 4, 5))
    assert topics.relay(6) == [1, 2, 2, 2, 2, 3, 4, 5, 6]


def test_what_the_teams_topic_loses_is_written_again_before_anything_later():
    topics = Topics()
    topics.relay(1, 2, 3)
    topics.logs[TEAM.events].cut(1)
    with pytest.raises(Unavailable, match="has lost records"):
        topics.relay(4)
    assert topics.relay(5) == [1, 1, 2, 3, 4, 5]
