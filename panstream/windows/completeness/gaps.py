"""The stretches of time whose windows miss events, and so are flagged."""

from collections.abc import Iterable

import msgspec

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.core.plan import Plan


class Gap(msgspec.Struct, frozen=True):
    """Windows that start in [`from_ms`, `until_ms`) miss events: one query's, or every query's."""

    flag: str
    until_ms: int
    query: str | None = None
    from_ms: int = DAWN_MS
    # Where records were deleted: windows from this time on are released even with no event.
    deleted_from_ms: int = NEVER_MS

    def covers(self, start_ms: int) -> bool:
        return self.from_ms <= start_ms < self.until_ms

    @property
    def precedes_topic(self) -> bool:
        """Whether it is the time before the first record that could be read from the topic."""
        return (self.flag, self.query, self.from_ms) == ("partial", None, DAWN_MS)


def with_gap(gaps: Iterable[Gap], new: Gap) -> list[Gap]:
    """One gap stands for those of its kind that it meets."""
    kept = []
    for old in gaps:
        alike = (old.flag, old.query) == (new.flag, new.query)
        if alike and old.from_ms <= new.until_ms and new.from_ms <= old.until_ms:
            until_ms, from_ms = max(old.until_ms, new.until_ms), min(old.from_ms, new.from_ms)
            deleted_ms = min(old.deleted_from_ms, new.deleted_from_ms)
            new = Gap(new.flag, until_ms, new.query, from_ms, deleted_ms)
        else:
            kept.append(old)
    return [*kept, new]


def flags_of(gaps: Iterable[Gap], plan: Plan) -> set[str]:
    return {
        gap.flag for gap in gaps if gap.covers(plan.start_ms) and gap.query in (None, plan.query)
    }
