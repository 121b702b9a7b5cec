"""The group's assignment rule in `single` mode."""

from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)

_OWNER = b"owner"


class SingleOwnerAssignor:
    """One member takes every partition, since sketches of the same users cannot be merged.

    The member that had them keeps them; the others stand by.
    """

    name = "panstream-single"

    def __init__(self) -> None:
        self._owner = False

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), _OWNER if self._owner else b"")

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        owner = min(members, key=lambda member: (members[member].user_data != _OWNER, member))
        everything = [
            (topic, sorted(partitions))
            for topic in sorted(members[owner].subscription)
            if (partitions := cluster.partitions_for_topic(topic))
        ]
        return {
            member: ConsumerProtocolMemberAssignment(0, everything if member == owner else [], b"")
            for member in members
        }

    def on_assignment(self, assignment: Any) -> None:
        self._owner = bool(assignment.partitions())
