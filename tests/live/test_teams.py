"""Teams under the ACLs that `moorage token acls` prints, and tokens on two web workers."""

import asyncio
import json
import os
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import httpx
import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    MessageSizeTooLargeError,
    TopicAuthorizationFailedError,
)
from aiokafka.producer import message_accumulator
from click.testing import CliRunner

from moorage.adapters.kafka_internals import Consumer
from moorage.adapters.settings import read_settings
from moorage.cli.main import main
from moorage.client import BlockingClient, StillWaiting, Unreachable
from moorage.model.principals import OWNER, header_of
from moorage.model.teams import Team
from moorage.request.service import TEAM_COMMANDS
from tests.agent.test_agent import DRIVER, site_at
from tests.live.client import node, place, wait_forwarded
from tests.stack import Stack
from tests.stack.process import wait_until
from tests.stack.secured import SecuredKafka, SecuredRedis, login, make_certificates, redis_tls
from tests.support.records import MARK, BatchWithBadNames

pytestmark = pytest.mark.live

ADMIN = "the-admins-token"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teams")
    certificates = make_certificates(folder)
    kafka, redis = SecuredKafka(folder, certificates), SecuredRedis(folder, certificates)
    try:
        redis.start()
        kafka.start()
        asyncio.run(kafka.grant())
        with Stack(kafka, redis, folder) as stack:
            stack.environment |= kafka.environment_of_services | redis_tls(certificates)
            stack.environment |= {"MOORAGE_PARTITIONS": "2", "MOORAGE_LOG": "text"}
            for service in ("request", "placement", "validation"):
                stack.spawn(service)
            lesser = login() | {"MOORAGE_REDIS": redis.url_of("reader"), "MOORAGE_TOKEN": ADMIN}
            stack.urls = [stack.start_web(**lesser) for _ in range(2)]
            stack.wait_ready()
            yield stack
            print(stack.tails())
    finally:
        kafka.kill()
        redis.kill()


def moorage(stack, line):
    environment = {"MOORAGE_URL": stack.urls[0], "MOORAGE_TOKEN": ADMIN}
    done = CliRunner().invoke(main, line, env=environment, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def admin(stack, pool):
    return BlockingClient(stack.urls[0], pool=pool, token=ADMIN)


def new_pool(stack, pool, cpu=100):
    with admin(stack, pool) as client:
        client.send(node("n", cpu))
    return pool


class Member(NamedTuple):
    """A team, as the Kafka user to whom its topics are open."""

    stack: Stack
    team: Team
    user: str
    token: str

    @property
    def environment(self):
        return self.stack.environment | login(user=self.user)

    @property
    def address(self):
        return f"kafka://{self.stack.kafka.sasl_address}/{self.team.id}"

    @property
    def options(self):
        return read_settings(self.environment).kafka.options()

    def client(self, pool, **options):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self.environment.items():
                patch.setenv(name, value)
            return BlockingClient(self.address, pool=pool, **options)

    def send(self, commands, topic=None, headers=None, **options):
        """With a plain producer. Returns the offsets."""

        async def send():
            async with AIOKafkaProducer(**self.options, **options) as producer:
                values = (c if isinstance(c, bytes) else json.dumps(c).encode() for c in commands)
                where = topic or self.team.requests
                sent = [await producer.send(where, each, headers=headers) for each in values]
                return [each.offset for each in await asyncio.gather(*sent)]

        return asyncio.run(send())

    def read(self, until=None, topic=None, **options):
        """Its events, each once, up to the one with that `ref` or else to the end."""

        async def read():
            where, seen = TopicPartition(topic or self.team.events, 0), {}
            consumer = Consumer(**self.options, auto_offset_reset="earliest", **options)
            async with asyncio.timeout(60), consumer:
                consumer.assign([where])
                end = (await consumer.end_offsets([where]))[where]
                events, latest = [], {}
                while until or await consumer.position(where) < end:
                    record = await consumer.getone()
                    event = json.loads(record.value)
                    pool, seq = event["pool"], event["seq"]
                    if seq and (pool, seq) in seen:
                        assert seen[pool, seq] == record.value
                        continue
                    assert seq > latest.get(pool, 0) or seq == latest.get(pool, 0) == 0
                    assert record.key == pool.encode()
                    seen[pool, seq], latest[pool] = record.value, seq
                    events.append(event)
                    if until and event.get("ref") == until:
                        break
                return events

        return asyncio.run(read())


def new_team(stack, name, flags, user):
    token = moorage(stack, f"token create {name} {flags} --topics").strip()
    comment, *lines = moorage(stack, f"token acls {name} --user {user}").splitlines()
    for words in map(shlex.split, lines):
        assert words.pop(words.index("--add")) and words.pop(0) == "kafka-acls.sh"
        flags = dict(zip(words[::2], words[1::2], strict=True))
        resource = "topic" if "--topic" in flags else "group"
        pattern = flags[f"--{resource}"] + "*" * ("--resource-pattern-type" in flags)
        rule = flags["--allow-principal"].removeprefix("User:"), resource, pattern
        asyncio.run(stack.kafka.grant([(*rule, flags["--operation"])]))
    team = Team(comment.rpartition("/")[2])
    wait_until(lambda: f"{team.id} is served" in logs_of_request(stack), "the team's topics")
    return Member(stack, team, user, token)


def logs_of_request(stack):
    return "".join(each.output() for name, each in stack.processes.items() if "request" in name)


@pytest.fixture(scope="module")
def red(stack):
    return new_team(stack, "red", "--role member --tenant red", "red")


@pytest.fixture(scope="module")
def blue(stack):
    """Its name is chosen to look like a topic of the other."""
    return new_team(stack, "red.requests", "--role member --tenant blue", "blue")


def test_each_team_acts_as_itself_and_hears_of_its_own(stack, red, blue):
    pool = new_pool(stack, "shared")
    with red.client(pool) as reds, blue.client(pool) as blues:
        [first] = reds.place("web", {"cpu": 1})
        assert (first.tenant, first.by) == ("red", "red")
        placed = blues.place("secret-db", {"cpu": 1}, count=2)
        assert [each.tenant for each in placed] == ["blue", "blue"]
        assert blues.send({"type": "release", "id": "web"}).reason == "forbidden"
        assert reds.place("web", {"cpu": 1}) == [first]
        forged = {"type": "cordon", "node": "n", "pool": pool, "ref": "forged"}
        red.send([forged], headers=[header_of(OWNER)])
        assert red.read("forged")[-1]["reason"] == "forbidden"
        with admin(stack, pool) as client:
            client.send({"type": "release", "id": "web", "ref": "the-admins"})
        for event in reds.events(first.seq, seconds=20):
            if event.type == "released":
                break
        assert (event.type, event.by, event.ref) == ("released", "owner", None)
    assert "secret-db" not in str(red.read())


def test_a_made_up_pool_is_answered_and_leaves_nothing_in_the_store(stack, red):
    with red.client("made-up") as reds:
        answers = [reds.send({"type": "release", "id": "web"}) for _ in range(2)]
    assert [(each.reason, each.seq) for each in answers] == [("unknown", 0)] * 2
    with red.client("born-later") as reds:
        assert reds.send({"type": "release", "id": "web"}).seq == 0
        new_pool(stack, "born-later")
        assert reds.place("web", {"cpu": 1})[0].seq == 2
    with admin(stack, "born-later") as client:
        assert client.read("history", limit=1)["items"][0]["seq"] == 1
    redis = stack.redis.client()
    assert not redis.keys("*made-up*")
    assert not any("made-up" in str(redis.hkeys(key)) for key in redis.scan_iter(_type="hash"))


def test_the_command_line_takes_a_teams_address(stack, red):
    place_at = f"--pool {new_pool(stack, 'typed')} --json --url {red.address}"

    def run(line):
        done = CliRunner().invoke(main, f"{line} {place_at}", env=red.environment)
        return done.exit_code, [json.loads(each)["type"] for each in done.stdout.splitlines()]

    assert run("place web cpu=40 -n 2 --wait") == (0, ["placed", "placed"])
    assert run("place web cpu=1") == (1, ["rejected"])
    assert run("scale web 3 --wait") == (2, [])
    assert run("scale web 3") == (0, ["accepted"])
    assert run("place more cpu=40") == (3, ["pending"])
    assert run("watch --after 0 --limit 3") == (0, ["placed", "placed", "rejected"])


def test_a_team_can_use_no_other_topic(red, blue):
    others = [blue.team.requests, blue.team.events, "moorage.requests", "moorage.events"]
    for topic in [*others, red.team.events, "moorage.commands"]:
        with pytest.raises(TopicAuthorizationFailedError):
            red.send([b"{}"], topic)

    async def fetch(topic, **options):
        async with Consumer(
            topic, **red.options, auto_offset_reset="earliest", **options
        ) as reader:
            await asyncio.wait_for(reader.getone(), 20)

    for topic in [*others, "moorage.state"]:
        with pytest.raises(TopicAuthorizationFailedError):
            asyncio.run(fetch(topic))
    red.send([b"so that there is an event"])
    asyncio.run(fetch(red.team.events, group_id=f"moorage.team.{red.team.id}.app"))
    for group in (red.team.group, f"moorage.team.{blue.team.id}.app"):
        with pytest.raises(GroupAuthorizationFailedError):
            asyncio.run(fetch(red.team.events, group_id=group))


def test_a_bad_record_is_rejected_with_its_place_in_the_teams_topic(red):
    large = json.dumps(place("large", meta={"text": "x" * 600_000})).encode()
    offsets = red.send([b"{not json", large, b"", {"type": "nonsense", "ref": "last-bad"}])
    answers = red.read("last-bad")[-4:]
    assert [(each["reason"], each["partition"], each["offset"]) for each in answers] == [
        ("invalid", 0, offset) for offset in offsets
    ]
    with pytest.raises(MessageSizeTooLargeError):  # however small it is when compressed
        red.send([b" " * 2**23], compression_type="gzip", max_request_size=2**24)


def test_a_header_whose_name_is_not_utf_8_stops_no_topic(stack, red, monkeypatch):
    pool, odd = new_pool(stack, "headers"), [(MARK, b"")]
    monkeypatch.setattr(message_accumulator, "DefaultRecordBatchBuilder", BatchWithBadNames)
    operator = red._replace(user="client")
    operator.send([place("a", pool=pool, tenant="red")], "moorage.requests", odd)
    red.send([place("b", pool=pool)], headers=odd)
    with admin(stack, pool) as client:
        wait_until(lambda: len(list(client.items("requests"))) == 2, "both requests")


def test_a_flood_is_answered_once_through_a_crash_and_holds_up_no_other(stack, red, blue):
    pool, count = new_pool(stack, "flooded"), 4 * TEAM_COMMANDS
    flood = [
        (place("x") if n % 2 == 0 else {"type": "release", "id": "x"})
        | {"pool": pool, "ref": f"f{n}"}
        for n in range(count)
    ]
    with blue.client(pool, timeout=60) as blues, admin(stack, pool) as client:
        stack["placement"].send_signal(signal.SIGSTOP)
        red.send(flood)
        blue.send([place("between", pool=pool, ref="between")])
        wait_forwarded(stack, b"between")
        stack["request"].kill()  # with commands under way, which its successor sends again
        stack["placement"].send_signal(signal.SIGCONT)
        stack.spawn("request")
        assert blue.read("between")[-1]["seq"] < 2 * TEAM_COMMANDS
        answers = [each for each in red.read(f"f{count - 1}") if each["pool"] == pool]
        assert [each["ref"] for each in answers] == [each["ref"] for each in flood]
        assert [each["type"] for each in answers] == ["placed", "released"] * (count // 2)
        assert blues.send({"type": "release", "id": "between"}).type == "released"
        assert client.send({"type": "configure"}).seq == count + 4


def test_topics_that_are_deleted_come_back(stack, blue):
    pool = new_pool(stack, "remade")
    blue.send([place("before", pool=pool, ref="before")])
    before = blue.read("before")
    served = logs_of_request(stack).count(f"{blue.team.id} is served")

    async def delete():
        async with stack.kafka.admin() as client:
            await client.delete_topics([blue.team.requests, blue.team.events])

    asyncio.run(delete())
    wait_until(lambda: logs_of_request(stack).count(f"{blue.team.id} is served") > served, "topics")
    assert blue.send([place("after", pool=pool, ref="after")]) == [0]
    *again, after = blue.read("after")
    assert after["type"] == "placed"
    assert all(event in again for event in before if event["pool"] == pool)


def test_a_revoked_team_stops_and_its_name_passes_nothing_on(stack):
    pool = new_pool(stack, "reused")
    old = new_team(stack, "ci", "--role member --tenant old", "red")
    old.send([place("kept", pool=pool, ref="kept")])
    heard = old.read("kept")
    moorage(stack, "token revoke ci")
    old.send([place("late", pool=pool)])
    with admin(stack, pool) as client:
        client.send({"type": "release", "id": "kept"})
        client.place("earlier", {"cpu": 1}, tenant="new")
        new = new_team(stack, "ci", "--role member --tenant new", "blue")
        new.send([place("fresh", pool=pool, ref="fresh")])
        assert [each["id"] for each in new.read("fresh")] == ["fresh"]
        assert [each["id"] for each in client.items("requests")] == ["earlier", "fresh"]
    with new.client(pool) as client, pytest.raises(StillWaiting, match="may be running"):
        client.place("earlier", {"cpu": 1}, timeout=0)
    assert old.read() == heard
    with pytest.raises(TopicAuthorizationFailedError):
        old.send([b"{}"], new.team.requests)
    with old.client(pool, timeout=5) as client, pytest.raises(Unreachable, match="has not ended"):
        client.send(place("later"))


def test_an_agent_runs_work_through_its_topics(stack, tmp_path, monkeypatch):
    oak = new_team(stack, "oak", "--role agent --node oak", "oak")
    for name, value in (oak.environment | {"MOORAGE_TOKEN": ADMIN}).items():
        monkeypatch.setenv(name, value)
    with site_at(stack.urls[0], tmp_path) as site:
        site.send("node", id="other", capacity={"cpu": 1})
        site.place("elsewhere", "other")
        site.url = oak.address
        agent = site.agent("oak", *DRIVER)
        site.place("web", "oak", cpu=0.1)
        site.runs("web", "oak")
        site.send("release", id="elsewhere")
        site.send("release", id="web")
        site.runs("web", None)
        assert "elsewhere" not in str(oak.read())

        # What happens between two tokens is on neither's topic.
        site.place("db", "oak", cpu=0.1)
        site.runs("db", "oak")
        agent.kill()
        agent.wait()
        moorage(stack, "token revoke oak")
        site.send("stop", id="db")
        site.url = new_team(stack, "oak", "--role agent --node oak", "oak").address
        site.agent("oak", *DRIVER, "--web", stack.urls[0])
        site.runs("db", None)


def test_tokens_hold_on_every_web_worker(stack):
    pool, (one, two) = new_pool(stack, "web"), stack.urls
    tokens = {
        name: moorage(stack, f"token create {name} --role member --tenant {name}").strip()
        for name in ("ann", "bob")
    }

    def send(name, url, command):
        with BlockingClient(url, pool=pool, token=tokens[name]) as client:
            return client.send(command)

    with ThreadPoolExecutor() as threads:
        for urls in ((one, two), (two, two)):
            ids = [f"{name}-{os.urandom(4).hex()}" for name in tokens]
            answers = threads.map(send, tokens, urls, [place(id, ref="same") for id in ids])
            assert [(each.id, each.by, each.tenant, each.ref) for each in answers] == [
                (id, name, name, "same") for id, name in zip(ids, tokens, strict=True)
            ]
    assert send("ann", two, {"type": "release", "id": ids[1]}).reason == "forbidden"
    assert send("ann", two, {"type": "cordon", "node": "n"}).reason == "forbidden"
    assert send("ann", two, {"type": "nonsense"}).reason == "invalid"

    headers = {"authorization": f"Bearer {tokens['ann']}"}
    with httpx.Client(base_url=two, headers=headers, trust_env=False, timeout=20) as http:
        page = http.get("/v1/events/page", params={"pool": pool, "wait": 15}).json()
        assert page["next"] > 0
        assert {event["by"] for event in page["items"]} <= {"ann"}
        with http.stream("GET", "/v1/events", params={"pool": pool, "after": 0}) as stream:
            lines = stream.iter_lines()
            assert "ann-" in next(line for line in lines if line.startswith("data:"))
            moorage(stack, "token revoke ann")
            assert '"bob"' not in "".join(lines)  # which ends only with the stream
        assert http.get("/v1/status").status_code == 401
    assert send("bob", two, {"type": "release", "id": ids[1]}).type == "released"
