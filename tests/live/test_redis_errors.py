"""Each thing that Redis can say is an outage, a stuck partition or a halt."""

import asyncio
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from redis import RedisError

from moorage.adapters.ports import Stuck, Unavailable, persist
from moorage.messaging.protocol import Halt
from moorage.recovery.redis_checks import check_redis
from tests.live.redis_stories import commit, tell
from tests.stack import Redis, wait_until
from tests.stack.process import HOST
from tests.stack.redis import running
from tests.stack.secured import PASSWORD, SecuredRedis, make_certificates, redis_tls, redis_users

pytestmark = pytest.mark.live


def first_commit(server):
    return server.store(0).commit(commit(1))


def is_outage(error):
    return not isinstance(error, Stuck)


@pytest.mark.parametrize(
    ("setting", "bad", "good"), [("maxmemory", 1, 0), ("min-replicas-to-write", 1, 0)]
)
def test_refused_writes_are_an_outage(tmp_path, setting, bad, good):
    async def story(server):
        await first_commit(server)  # Redis 6.2 does not hold scripts to min-replicas-to-write
        await server.record_layout({})

    with running(Redis(tmp_path)) as (redis,):
        redis.do("CONFIG SET", setting, bad)
        with pytest.raises(Unavailable, check=is_outage):
            tell(story, redis.url)
        redis.do("CONFIG SET", setting, good)
        tell(story, redis.url)


def test_a_busy_server_is_an_outage(tmp_path):
    def spin():
        with suppress(RedisError):
            redis.do("EVAL", "while true do end", 0)

    with running(Redis(tmp_path, "--lua-time-limit", "10")) as (redis,):
        threading.Thread(target=spin).start()
        wait_until(lambda: "script detected" in redis.output(), "the script to be slow")
        for story in (first_commit, check_redis):
            with pytest.raises(Unavailable, match="BUSY", check=is_outage):
                tell(story, redis.url)


@pytest.mark.parametrize("key", ["head", "pools", "outbox"])
def test_a_key_of_the_wrong_type_stops_only_its_partition(redis, key):
    async def story(server):
        with pytest.raises(Stuck, match=r"moorage:v1:\{0\}:"):
            await first_commit(server)
        assert await server.store(1).commit(commit(1))

    redis.do("SET", f"moorage:v1:{{0}}:{key}", "stray")
    tell(story, redis.url)


def test_a_pool_s_name_is_not_taken_for_the_reply(redis):
    async def story(server):
        with pytest.raises(Stuck), server.reaching():
            await server.client.pipeline().hgetall("NOPERM BUSY unknown command").execute()

    redis.do("SET", "NOPERM BUSY unknown command", "stray")
    tell(story, redis.url)


def test_a_head_that_is_not_json_stops_its_partition(redis):
    redis.do("HSET", "moorage:v1:{0}:head", "cursor", "[1,")
    with pytest.raises(Stuck, match="head' in Redis holds something"):
        tell(lambda server: server.store(0).head(), redis.url)


@pytest.mark.parametrize("limit", ["proto-max-bulk-len", "client-query-buffer-limit"])
def test_a_write_past_the_server_s_limit_is_stuck_until_that_is_raised(redis, limit):
    async def story(server):
        store, large = server.store(0), commit(1, b"1" * 3_000_000)
        with suppress(Unavailable):
            await store.commit(large)
        await asyncio.sleep(0.1)
        with pytest.raises(Stuck, match=limit):
            await store.commit(large)
        redis.do("CONFIG SET", limit, "100mb")
        assert await persist(lambda: store.commit(large))

    redis.do("CONFIG SET", limit, "1mb")
    tell(story, redis.url)


@pytest.mark.parametrize(
    "damage",
    [
        ("HSET", "format", "1"),
        *(("SET", text) for text in ("", "{", "[]", "null", '{"format": "1"}', '{"format": 1}')),
        ("SET", '{"format": 1, "topics": {"moorage.events": 8}}'),
    ],
)
def test_a_damaged_layout_halts_and_says_what_to_do(redis, damage):
    redis.do(damage[0], "moorage:layout", *damage[1:])
    with pytest.raises(Halt, match=r"moorage:layout that is not as .* `moorage recover`"):
        tell(lambda server: server.layout(), redis.url)


@pytest.mark.parametrize(
    ("options", "url", "reason"),
    [
        ([], "redis://{}/99", "has no database of the number"),
        ([], "redis+cluster://{}", "is not a cluster"),
        ([], "redis+sentinel://{}/moorage", "lacks a command"),
        (["--rename-command", "EVALSHA", ""], "redis://{}", "lacks a command"),
        (["--requirepass", ""], "redis://nobody:wrong@{}", "refused the user or password"),
        (
            [word for word in redis_users() if word != "+xlen"],
            f"redis://moorage:{PASSWORD}@{{}}",
            "check the user's ACL",
        ),
    ],
)
def test_a_server_that_can_never_serve_halts(tmp_path, options, url, reason):
    with running(Redis(tmp_path, *options)) as (redis,), pytest.raises(Halt, match=reason):
        tell(first_commit, url.format(f"{HOST}:{redis.port}"))


def test_a_server_that_is_not_redis_halts():
    class Refusing(BaseHTTPRequestHandler):
        default_request_version = "HTTP/1.0"

    with HTTPServer((HOST, 0), Refusing) as web:
        threading.Thread(target=web.handle_request, daemon=True).start()
        with pytest.raises(Halt, match="does not answer as Redis does"):
            tell(first_commit, f"redis://{HOST}:{web.server_port}")


def test_a_refused_client_certificate_halts(tmp_path):
    async def story(server):
        while True:  # the server may hang up before its alert is read
            with suppress(Unavailable):
                await first_commit(server)
            await asyncio.sleep(0.01)

    certificates = make_certificates(tmp_path)
    stranger = {
        "MOORAGE_REDIS_CERT": f"{certificates}/stranger.pem",
        "MOORAGE_REDIS_KEY": f"{certificates}/stranger.key",
    }
    with (
        running(SecuredRedis(tmp_path, certificates)) as (redis,),
        pytest.raises(Halt, match="check MOORAGE_REDIS_CERT"),
    ):
        tell(story, redis.url, **redis_tls(certificates) | stranger)


@pytest.mark.parametrize(
    ("setting", "unsafe", "safe"),
    [
        ("appendonly", "no", "yes"),
        ("appendfsync", "everysec", "always"),
        ("no-appendfsync-on-rewrite", "yes", "no"),
        ("maxmemory-policy", "allkeys-lru", "noeviction"),
    ],
)
def test_each_unsafe_setting_is_found(redis, setting, unsafe, safe):
    assert [level for level, _ in tell(check_redis, redis.url)] == ["ok"]
    redis.do("CONFIG SET", setting, unsafe)
    assert tell(lambda server: server.unsafe_settings(), redis.url) == [f"{setting} {safe}"]
    assert tell(check_redis, redis.url) == [
        ("fault", f"Redis can lose commits. Set {setting} {safe}.")
    ]


def test_settings_that_cannot_be_read_are_not_approved(tmp_path):
    with running(Redis(tmp_path, *redis_users())) as (redis,):
        found = tell(check_redis, f"redis://moorage:{PASSWORD}@{HOST}:{redis.port}")
    assert [(level, re.search("forbids ([A-Z]+)", text)[1]) for level, text in found] == [
        ("warning", "CONFIG"),
        ("warning", "INFO"),
    ]
