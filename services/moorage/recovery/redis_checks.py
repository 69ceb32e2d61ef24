"""Whether Redis is set to keep what it acknowledges."""

from moorage.adapters.redis_server import SAFE_SETTINGS, RedisServer
from moorage.recovery.findings import Finding


async def check_redis(redis: RedisServer) -> list[Finding]:
    return await _redis_settings(redis) + await _redis_replication(redis)


async def _redis_settings(redis: RedisServer) -> list[Finding]:
    unsafe = await redis.unsafe_settings()
    findings = [Finding("fault", f"Redis can lose commits. Set {each}.") for each in unsafe]
    for address, shown in (await redis.durability()).items():
        if hidden := [name for name in SAFE_SETTINGS if name not in shown]:
            why = "hides some settings" if shown else "forbids CONFIG GET"
            text = f"Redis {why}, so these are unchecked at {address}: {', '.join(hidden)}."
            findings.append(Finding("warning", text))
    return findings or [Finding("ok", "Redis syncs every write, and evicts nothing.")]


async def _redis_replication(redis: RedisServer) -> list[Finding]:
    answers = (await redis.ask_primaries("INFO", "replication")).values()
    if None in answers:
        return [Finding("warning", "Redis forbids INFO, so its replication is unchecked.")]
    replicas = max(about.get("connected_slaves", 0) for about in answers)
    awaited, has_sentinels = redis.access.replicas, redis.access.topology == "sentinel"
    if awaited and replicas < awaited:
        text = (
            f"Commits wait for replicas={awaited}, as MOORAGE_REDIS asks, and Redis has {replicas}."
        )
        return [Finding("fault", text)]
    if not replicas:
        alone = Finding("warning", "Redis has no replica for the sentinels to promote.")
        return [alone] if has_sentinels else []
    awaits_all = awaited is None and redis.access.topology != "cluster"
    if has_sentinels or awaits_all or replicas == awaited:
        return [Finding("ok", "Commits wait for Redis's replicas.")]
    return [Finding("warning", "Redis has replicas. A failover may need `moorage recover`.")]
