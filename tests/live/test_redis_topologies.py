"""Failovers and many partitions, on one server, under sentinels and on a cluster."""

import asyncio
import signal
from contextlib import contextmanager
from functools import partial

import pytest

from moorage.adapters import redis_clients, redis_sentinels
from moorage.adapters.ports import Stuck, Unavailable, persist
from moorage.messaging.protocol import Halt
from moorage.recovery.redis_checks import check_redis
from tests.live.redis_stories import POOL, commit, tell
from tests.stack import Redis
from tests.stack.process import HOST
from tests.stack.redis import SERVICE, cluster, hurry, running, watched
from tests.stack.secured import PASSWORD, redis_users

pytestmark = pytest.mark.live

MOST_CLIENTS = "--maxclients", "64"


@contextmanager
def patiently():
    """For steps that expect no trouble, so that a slow replica or sentinel is not taken for any."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(redis_clients, "REPLICATION_MILLISECONDS", 20_000)
        patch.setattr(redis_sentinels, "ANSWER_SECONDS", 20)
        yield


async def use_every_partition(server):
    """All at once, and with no retry."""

    async def use(store):
        await store.head()
        assert await store.commit(commit(1))
        assert await store.pools_with_rows("nodes") == [POOL]

    await asyncio.gather(*(use(server.store(partition)) for partition in range(999)))
    await asyncio.gather(*(server.store(partition).snapshot(POOL) for partition in range(120)))


async def read_every_head(server):
    for partition in range(999):
        await server.store(partition).head()


def sentinel_url(sentinels, service=SERVICE):
    return f"redis+sentinel://{','.join(f'{HOST}:{each.port}' for each in sentinels)}/{service}"


def test_999_partitions_share_a_few_connections(tmp_path):
    with running(Redis(tmp_path, *MOST_CLIENTS)) as (redis,):
        tell(use_every_partition, redis.url)


def test_a_cluster_serves_999_partitions_and_has_every_primary_checked(tmp_path):
    with cluster(tmp_path, *MOST_CLIENTS) as nodes:
        url = f"redis+cluster://{HOST}:{nodes[0].port}"
        tell(use_every_partition, url)
        assert [level for level, _ in tell(check_redis, url)] == ["ok"]
        for node in nodes:
            node.do("CONFIG SET", "appendfsync", "no")
        assert sorted(tell(check_redis, url)) == sorted(
            ("fault", f"Redis can lose commits. Set appendfsync always on {HOST}:{node.port}.")
            for node in nodes
        )
        with pytest.raises(Halt, match="is a cluster"):
            tell(read_every_head, nodes[0].url)


def test_reads_and_writes_follow_a_cluster_s_failover(tmp_path):
    async def story(server):
        stores = [*map(server.store, range(12))]
        for store in stores:
            assert await store.commit(commit(1))
        nodes[0].wait_for(lambda: spare.do("DBSIZE") == nodes[0].do("DBSIZE"))
        for node in *nodes, spare:  # only now, or a stall would pass for a failure
            node.do("CONFIG SET", "cluster-node-timeout", 1000)
        nodes[0].kill()
        for store in stores:
            assert (await persist(partial(store.snapshot, POOL))).head.number == 1
            assert await persist(partial(store.commit, commit(2)))

    with cluster(tmp_path, spares=1) as (*nodes, spare):
        tell(story, f"redis+cluster://{HOST}:{nodes[0].port}")


@pytest.mark.parametrize("user", ["moorage", "reader"])
def test_reads_and_writes_follow_a_name_to_the_new_primary(tmp_path_factory, user):
    folder = tmp_path_factory.mktemp("name")  # short, for a socket's path
    pair = [Redis(folder / each, "--unixsocket", "socket", *redis_users()) for each in "ab"]
    (name := folder / "primary").symlink_to("a/socket")

    async def story(server):
        store = server.store(0)
        await asyncio.gather(*(store.head() for _ in range(8)))
        old.follow(new)
        # It answers reads with what it had, as when it cannot reach the new primary.
        new.do("ACL SETUSER", "default", "-psync", "-sync")
        new.do("CLIENT KILL", "TYPE", "replica")
        new.do("HSET", "moorage:v1:{0}:head", "number", 1)
        await asyncio.sleep(0.2)
        with pytest.raises(Unavailable, match="is a replica"):
            await store.head()
        name.unlink()
        name.symlink_to("b/socket")
        heads = await asyncio.gather(*(store.head() for _ in range(8)))
        assert {head.number for head in heads} == {1}
        assert user == "reader" or await store.commit(commit(2))

    with running(*pair) as (old, new):
        tell(story, f"unix://{user}:{PASSWORD}@{name}")


def test_what_the_replicas_lack_is_not_handed_over_to_be_announced(tmp_path):
    async def story(server):
        store = server.store(0)
        with patiently():
            assert await store.commit(commit(1))
        replica.do("REPLICAOF", "NO", "ONE")
        with pytest.raises(Unavailable, match="reached 0 of 1 replicas"):
            await store.commit(commit(2))
        primary.do("CLIENT KILL", "TYPE", "normal")
        with pytest.raises(Unavailable, match="reached 0 of 1 replicas"):
            await store.outbox()
        assert (await check_redis(server))[-1].level == "fault"
        replica.follow(primary)
        with patiently():
            assert [each.number for each in await store.outbox()] == [1, 2]

    with running(Redis(tmp_path / "a"), Redis(tmp_path / "b")) as (primary, replica):
        replica.follow(primary)
        tell(story, f"{primary.url}?replicas=1")


@pytest.mark.parametrize("protocol", [2, 3])
def test_by_default_a_commit_waits_for_the_replicas_that_are_in_sync(
    tmp_path, monkeypatch, protocol
):
    async def story(server):
        store = server.store(0)
        with patiently():
            assert await store.commit(commit(1))
            assert (await check_redis(server))[-1].level == "ok"
        replica.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(Unavailable, match="reached 0 of 1 replicas"):
                await store.commit(commit(2))
            monkeypatch.setattr(redis_clients, "MOST_LAG_SECONDS", -1)  # silent for too long
            assert await store.commit(commit(3))
        finally:
            replica.send_signal(signal.SIGCONT)

    monkeypatch.setattr(redis_clients, "COUNT_SECONDS", 0)
    monkeypatch.setattr(redis_clients, "MOST_LAG_SECONDS", 60)
    with running(Redis(tmp_path / "a"), Redis(tmp_path / "b")) as (primary, replica):
        replica.follow(primary)
        tell(story, f"{primary.url}?protocol={protocol}")


@pytest.mark.parametrize("fault", ["freeze", "switch"])
def test_no_confirmed_commit_is_lost_when_the_sentinels_fail_over(tmp_path, fault):
    """After a switch that an operator asks for, the old primary takes writes for seconds."""

    async def keep_committing(store, confirmed):
        async def attempt():
            try:
                number = (await store.head()).number + 1
                assert number > len(confirmed), "a confirmed commit was lost"
                if await store.commit(commit(number)):
                    confirmed[:] = range(number)
            except Stuck as wrong:
                raise AssertionError(wrong) from None

        while True:
            await persist(attempt)
            await asyncio.sleep(0.01)

    async def until(done):
        while not done():  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    async def story(server):
        confirmed = [[] for _ in range(4)]
        async with asyncio.TaskGroup() as group:
            stores = map(server.store, range(1000, 1004))
            tasks = [*map(group.create_task, map(keep_committing, stores, confirmed))]
            await until(lambda: min(map(len, confirmed)) > 5)
            if fault == "freeze":
                hurry(sentinels)
                sentinels[0].kill()
                old.send_signal(signal.SIGSTOP)
                reading = group.create_task(persist(partial(server.store(0).snapshot, POOL)))
            else:
                sentinels[0].do("SENTINEL", "FAILOVER", SERVICE)
            await until(new.is_primary)
            before = max(map(len, confirmed))
            async with asyncio.timeout(30):  # less than a socket's timeout
                await until(lambda: min(map(len, confirmed)) > before + 20)
                assert fault == "switch" or await reading
            for task in tasks:
                task.cancel()
        for partition, each in enumerate(confirmed, 1000):
            assert int(new.do("HGET", f"moorage:v1:{{{partition}}}:head", "number")) >= len(each)

    with watched(tmp_path, *MOST_CLIENTS) as ((old, new), sentinels):
        url = sentinel_url(sentinels)
        if fault == "switch":
            with patiently():
                tell(use_every_partition, url)
                assert [level for level, _ in tell(check_redis, url)] == ["ok", "ok"]
                with pytest.raises(Halt, match="does not know the service"):
                    tell(use_every_partition, sentinel_url(sentinels, "mistyped"))
                with pytest.raises(Halt, match=r"has \+sentinel if it names sentinels"):
                    tell(lambda server: server.layout(), sentinels[0].url)
        tell(story, url)


def test_commits_go_on_without_the_replica_and_then_without_the_sentinels(tmp_path):
    async def story(server):
        store = server.store(0)
        with patiently():
            assert await store.commit(commit(1))
        hurry(sentinels)
        replica.kill()
        await persist(partial(store.commit, commit(2)))
        for sentinel in sentinels:
            sentinel.kill()
        primary.do("CLIENT KILL", "TYPE", "normal")
        await asyncio.sleep(1.2)
        assert await store.commit(commit(3))

    with watched(tmp_path) as ((primary, replica), sentinels):
        tell(story, sentinel_url(sentinels))
        with pytest.raises(Unavailable, match="The sentinel at"):
            tell(lambda server: server.layout(), sentinel_url(sentinels))
