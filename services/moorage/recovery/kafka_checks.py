"""Whether Kafka is set to keep what it acknowledges."""

from collections.abc import Iterator, Mapping

from moorage.adapters.kafka_topics import COMPACTION_LAG_MS, RETENTION_DAYS, KafkaTopics
from moorage.messaging.protocol import STATE
from moorage.recovery.findings import Finding


async def check_kafka(topics: KafkaTopics) -> list[Finding]:
    configs = await topics.configs()
    found = [each for name, config in configs.items() for each in judge_topic(name, *config)]
    if STATE not in configs:
        found.append(Finding("warning", f"{STATE} is missing. A service creates it as it starts."))
    return found


def judge_topic(name: str, config: Mapping[str, str], replicas: int) -> list[Finding]:
    found = list(_compaction(config) if name == STATE else _retention(name, config))
    if config["unclean.leader.election.enable"] == "true":
        found.append(Finding("fault", f"{name} needs unclean.leader.election.enable=false."))
    if replicas < 2:
        found.append(Finding("warning", f"{name} has one replica, and is lost with its broker."))
    elif int(config["min.insync.replicas"]) < 2:
        found.append(Finding("warning", f"{name} needs min.insync.replicas=2 to lose no write."))
    return found or [Finding("ok", f"{name} is replicated, and kept long enough.")]


def _retention(name: str, config: Mapping[str, str]) -> Iterator[Finding]:
    if "compact" in config["cleanup.policy"]:
        yield Finding("fault", f"{name} is compacted. Set cleanup.policy=delete.")
    if 0 <= int(config["retention.ms"]) < RETENTION_DAYS * 86_400_000:
        yield Finding("fault", f"{name} is kept under {RETENTION_DAYS} days. Raise retention.ms.")
    if int(config["retention.bytes"]) >= 0:
        yield Finding("warning", f"{name} has retention.bytes, which can delete early.")


def _compaction(config: Mapping[str, str]) -> Iterator[Finding]:
    if config["cleanup.policy"] != "compact":
        yield Finding("fault", f"{STATE} loses old records. Set cleanup.policy=compact.")
    if int(config["min.compaction.lag.ms"]) < COMPACTION_LAG_MS:
        advice = f"Set min.compaction.lag.ms={COMPACTION_LAG_MS}."
        yield Finding("fault", f"{STATE} is compacted too soon. {advice}")
