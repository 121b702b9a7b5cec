"""Decides a window's flags, from the events known to be skipped and those that it seems to lack.

It reads the traffic's shape and noisy sums, so it costs no privacy.
"""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.core.cells.density import Density, Guard
from panstream.core.names import Unit
from panstream.core.plan import Measurement, Plan
from panstream.numerics.total import levels, rough_total

# A window is `partial` if it lacks more than this share, however noisy its figures are.
MOST_UNSEEN = 0.1
# Below that, it is `partial` if the share is above both this and the figure's relative error.
_LEAST_UNSEEN = 0.002
# Stands in for that error where a release reads no density bits.
_UNKNOWN_ERROR = 0.01
# A window is `uncounted` if more than this share of its records could not be counted.
MOST_UNCOUNTED = 0.01


class Gap(msgspec.Struct, frozen=True):
    """A loss of events, in one query's or all windows that start in [`from_ms`, `until_ms`)."""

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
    """Adds a gap, and joins it with those of its kind that it meets."""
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


class Shortfall(msgspec.Struct, frozen=True, array_like=True):
    # The share of its records that a window seems to lack, in holes and in time that was not read.
    unseen: float = 0
    # How many records went uncounted for each that was counted.
    uncounted: float = 0

    def rough(self) -> "Shortfall":
        """Rounds it to two digits, since an exact ratio would give away the counts."""
        return Shortfall(float(f"{self.unseen:.2g}"), float(f"{self.uncounted:.2g}"))

    @classmethod
    def mean(cls, parts: "list[Shortfall]") -> "Shortfall":
        """The mean over shards, which have about as many records each."""
        count = max(len(parts), 1)
        return cls(sum(p.unseen for p in parts) / count, sum(p.uncounted for p in parts) / count)

    def flagged(self, measurement: Measurement) -> Measurement:
        flags = set(measurement.flags)
        if self.uncounted > MOST_UNCOUNTED:
            flags.add("uncounted")
        if self.unseen > MOST_UNSEEN or (
            self.unseen > _LEAST_UNSEEN and self.unseen > _relative_error(measurement)
        ):
            flags.add("partial")
        return replace(measurement, flags=tuple(sorted(flags)))


def _relative_error(measurement: Measurement) -> float:
    """One standard error of the count of users. A count of events has next to none."""
    if measurement.plan.unit is Unit.EVENT:
        return 0
    if not levels(measurement, Density, Guard):
        return _UNKNOWN_ERROR
    total = rough_total(measurement)
    low, high = total.interval(errors=1)
    return (high - low) / 2 / max(total.value, 1)
