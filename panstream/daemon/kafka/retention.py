"""Finds out how long Kafka keeps raw events, which are outside the guarantee."""

from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from panstream.clock import UNIT_MS
from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.connection import KafkaUnavailableError, administering, call


async def _settings(kafka: KafkaConfig, topic: str) -> dict[str, str]:
    async with administering(kafka) as admin:
        request = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
        (response,) = await call("read its settings", request)
    return {name: value for name, value, *_ in response.resources[0][4]}


async def kept_ms(kafka: KafkaConfig, topic: str) -> int | None:
    """How long the topic is sure to keep a record. None if that is for ever, or is not known."""
    try:
        settings = await _settings(kafka, topic)
    except KafkaUnavailableError:
        return None
    retention_ms = int(settings.get("retention.ms") or -1)
    deletes = "delete" in settings.get("cleanup.policy", "")
    return retention_ms if deletes and retention_ms >= 0 else None


async def exposure(kafka: KafkaConfig, topic: str, record: str = "raw event") -> str:
    """How long the topic keeps its records, as the end of a sentence about it."""
    try:
        settings = await _settings(kafka, topic)
    except KafkaUnavailableError as error:
        return f"its retention is unknown ({error})"
    if not settings:
        return "its retention is unknown (reading it takes the DescribeConfigs permission)"
    if "delete" not in settings["cleanup.policy"]:
        return f"keeps each key's last {record} for ever (cleanup.policy is compact)"
    retention_ms, retention_bytes = int(settings["retention.ms"]), int(settings["retention.bytes"])
    by_size = f"a partition passes {retention_bytes:,} bytes (retention.bytes)"
    if retention_ms < 0:
        until = f"until {by_size}" if retention_bytes >= 0 else "for ever (retention.ms is -1)"
        return f"keeps {record}s {until}"
    return (
        f"keeps {record}s for {duration_text(retention_ms)} (retention.ms), and up to "
        f"{duration_text(int(settings['segment.ms']))} more while their segment fills (segment.ms)"
    ) + (f", or until {by_size}" if retention_bytes >= 0 else "")


def duration_text(length_ms: int) -> str:
    unit = next((unit for unit in "dhms" if length_ms >= UNIT_MS[unit]), "ms")
    return f"{round(length_ms / UNIT_MS[unit], 1):g}{unit}"
