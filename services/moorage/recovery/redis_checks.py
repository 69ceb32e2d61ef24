"""Whether Redis is set to keep what it acknowledges."""

from redis.exceptions import ResponseError

from moorage.adapters.redis_server import RedisServer
from moorage.recovery.findings import Finding


async def check_redis(redis: RedisServer) -> list[Finding]:
    return await _redis_settings(redis) + await _redis_replication(redis)


async def _redis_settings(redis: RedisServer) -> list[Finding]:
    if unsafe := await redis.unsafe_settings():
        return [Finding("fault", f"Redis can lose commits. Set {each}.") for each in unsafe]
    with redis.reaching():
        try:
            await redis.client.config_get("appendfsync")
        except ResponseError:
            return [Finding("warning", "Redis forbids CONFIG GET, so its settings are unchecked.")]
    return [Finding("ok", "Redis syncs every write, and evicts nothing.")]


async def _redis_replication(redis: RedisServer) -> list[Finding]:
    with redis.reaching():
        try:
            about = await redis.client.info("replication")
        except ResponseError:
            return [Finding("warning", "Redis forbids INFO, so its replication is unchecked.")]
    if about.get("role") == "slave":
        return [Finding("fault", "MOORAGE_REDIS names a replica. Name its primary.")]
    if about.get("connected_slaves"):
        return [Finding("warning", "Redis has replicas. A failover may need `moorage recover`.")]
    return []
