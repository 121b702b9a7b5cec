"""The group's assignment rule in `sharded` mode."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)

from panstream.config.model import DaemonConfig


class ShardAssignor:
    """Deals the shards out in turn. Each rebalance has everyone restore, so none need stay put.

    Kafka admits to a group only members whose rules have one name. This one's name covers all that
    the workers must agree on, so one with a state folder of its own is never let in.
    """

    def __init__(self, config: DaemonConfig, plans_id: str) -> None:
        kafka = config.kafka
        agreed = [plans_id, sorted(set(kafka.topics)), kafka.reports_topic, kafka.partitioner]
        digest = hashlib.sha256(repr([*agreed, config.events.id_rules]).encode()).hexdigest()
        self.name = f"panstream-sharded-{digest[:16]}"

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), b"")

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        names = sorted(members)
        topics = sorted(members[names[0]].subscription)
        shards = min(len(cluster.partitions_for_topic(topic) or ()) for topic in topics)
        dealt = {name: list(range(place, shards, len(names))) for place, name in enumerate(names)}
        return {
            name: ConsumerProtocolMemberAssignment(0, [(t, own) for t in topics if own], b"")
            for name, own in dealt.items()
        }

    def on_assignment(self, assignment: Any) -> None:
        """There is nothing to remember."""
