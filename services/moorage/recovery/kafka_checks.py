"""Whether Kafka is set to keep what it acknowledges."""

from collections.abc import Mapping

from moorage.adapters.kafka_topics import RETENTION_DAYS, KafkaTopics
from moorage.recovery.findings import Finding


async def check_kafka(topics: KafkaTopics) -> list[Finding]:
    configs = await topics.configs()
    return [each for name, found in configs.items() for each in judge_topic(name, *found)]


def judge_topic(name: str, config: Mapping[str, str], replicas: int) -> list[Finding]:
    found = []
    if "compact" in config["cleanup.policy"]:
        found.append(Finding("fault", f"{name} is compacted. Set cleanup.policy=delete."))
    if 0 <= int(config["retention.ms"]) < RETENTION_DAYS * 86_400_000:
        found.append(
            Finding("fault", f"{name} is kept under {RETENTION_DAYS} days. Raise retention.ms.")
        )
    if int(config["retention.bytes"]) >= 0:
        found.append(Finding("warning", f"{name} has retention.bytes, which can delete early."))
    if config["unclean.leader.election.enable"] == "true":
        found.append(Finding("fault", f"{name} needs unclean.leader.election.enable=false."))
    if replicas < 2:
        found.append(Finding("warning", f"{name} has one replica, and is lost with its broker."))
    elif int(config["min.insync.replicas"]) < 2:
        found.append(Finding("warning", f"{name} needs min.insync.replicas=2 to lose no write."))
    return found or [Finding("ok", f"{name} is replicated, and kept long enough.")]
