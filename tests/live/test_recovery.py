"""Losing Redis, rolling it back, and carrying pools between stores, on real servers."""

import asyncio

from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewTopic
from click.testing import CliRunner

from moorage.cli.main import main
from moorage.model.teams import Team
from moorage_schemas.commands.tokens import ACCESS_POOL
from tests.live.client import Client, kinds, node, place
from tests.recovery.site import COMMANDS, pools_of


def snapshot(redis):
    """Every key at one instant, as in Redis's own backups, though the services go on writing."""
    script = """
    local found = {}
    for n, key in ipairs(redis.call('KEYS', '*')) do found[n] = {key, redis.call('DUMP', key)} end
    return found
    """
    return dict(redis.execute_command("EVAL", script, 0, NEVER_DECODE=[]))


def moorage(stack, *arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), env=stack.environment)
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


async def leave_behind(kafka, topic):
    async with kafka.admin() as admin, AIOKafkaProducer(bootstrap_servers=kafka.address) as writer:
        await admin.create_topics([NewTopic(topic, 1, 1)])
        await writer.send_and_wait(topic, b"{}")


async def delete(kafka, topic):
    async with kafka.admin() as admin:
        await admin.delete_topics([topic])


def test_recovery_and_restores(idle_stack, tmp_path):
    stack, early, late = idle_stack, tmp_path / "early", tmp_path / "late"
    stack.environment["MOORAGE_PARTITIONS"] = "2"
    services = stack.spawn("all")
    stack.wait_ready()

    def state(name):
        moorage(stack, "export", tmp_path / name)
        return pools_of(tmp_path / name)

    with Client(stack, ACCESS_POOL) as client:
        token = {"type": "token", "id": "t", "role": "viewer", "digest": "0" * 64, "topics": True}
        team = Team(client.ask([token])[0]["team"])
    with Client(stack, "site") as client, stack.redis.client() as redis:
        client.ask(COMMANDS)
        state("early")
        backup = snapshot(redis)
        client.ask([node("late"), place("later")])
        services.stop()
        expected = state("late")
        assert "0 faults" in moorage(stack, "doctor")
        assert "one replica" in moorage(stack, "doctor", "--strict", status=1)
        assert "overwrites nothing" in moorage(stack, "restore", late, "--tokens", status=1)

        redis.flushall()
        for key, value in backup.items():
            redis.restore(key, 0, value)
        assert "moorage recover" in moorage(stack, "doctor", status=1)
        moorage(stack, "recover")
        assert state("rolled-back") == expected

        redis.flushall()
        assert "seq twice" in moorage(stack, "restore", early, "--tokens", status=1)
        moorage(stack, "recover", early)
        assert state("from-export") == expected

        redis.flushall()
        moorage(stack, "recover")
        assert state("from-topics") == expected
        services.start()
        assert kinds(client.ask([{"type": "release", "id": "later"}]))[0] == "released"
        services.stop()

        redis.set("moorage:layout", '{"format": 2}')
        for command in (["recover"], ["export"], ["doctor"], ["restore", late, "--tokens"]):
            assert "has format 2" in moorage(stack, *command, status=1)

    moorage(stack, "restore", late, "--tokens", "--data", tmp_path / "site.db")
    moorage(stack, "export", tmp_path / "embedded", "--data", tmp_path / "site.db")
    stack.kafka.reset()
    stack.redis.reset()
    asyncio.run(leave_behind(stack.kafka, team.events))
    assert f"{team.events} has records" in moorage(stack, "restore", late, "--tokens", status=1)
    asyncio.run(delete(stack.kafka, team.events))
    moorage(stack, "restore", tmp_path / "embedded", "--tokens")
    assert state("round-trip") == expected
    stack.redis.reset()
    assert "from moorage.state" in moorage(stack, "recover")
    assert state("restored-and-recovered") == expected


def test_redis_rolled_back_under_load_with_placement_running_on(idle_stack):
    stack = idle_stack
    stack.environment["MOORAGE_PARTITIONS"] = "1"
    services = stack.spawn("all")
    stack.wait_ready()
    requests = [place(f"w{i}", ref=f"w{i}") for i in range(6000)]
    with Client(stack) as client, stack.redis.client() as redis:
        client.ask([node(f"n{i}", 100) for i in range(60)])
        services.stop()
        backup = snapshot(redis)
        services.start()
        client.send(requests[:3000])
        client.wait_for(lambda: len(client.events) > 100)
        services.kill()
        redis.flushall()
        for key, value in backup.items():
            redis.restore(key, 0, value)
        client.send(requests[3000:])
        placement = stack.spawn("placement")
        placement.wait_for(lambda: "is ready" in placement.output())
        validation = stack.spawn("validation")
        assert validation.wait(60) == 1
        assert "moorage recover" in validation.output()
        placement.stop()
        moorage(stack, "recover")
        services.start()
        client.ask([])
        services.stop()
        redis.flushall()
        moorage(stack, "recover")
        assert f"at event {len(client.events)}." in moorage(stack, "doctor")
    placed = [event["ref"] for event in client.events if event["type"] == "placed"]
    assert placed == [request["ref"] for request in requests]
