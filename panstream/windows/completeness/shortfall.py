"""Decides whether what a window lacks is large enough to flag one of its figures.

It reads the traffic's shape and noisy sums, so it costs no privacy.
"""

import msgspec
from msgspec.structs import replace

from panstream.core.cells.density import Density, Guard
from panstream.core.names import Unit
from panstream.core.plan import Measurement
from panstream.numerics.total import levels, rough_total

# A window is `partial` if it lacks more than this share, however noisy its figures are.
MOST_UNSEEN = 0.1
# Below that, it is `partial` if the share is above both this and the figure's relative error.
_LEAST_UNSEEN = 0.002
# Stands in for that error where a release reads no density bits.
_UNKNOWN_ERROR = 0.01
# A window is `uncounted` if more than this share of its records could not be counted.
MOST_UNCOUNTED = 0.01


class Shortfall(msgspec.Struct, frozen=True, array_like=True):
    # The share of its records that a window seems to lack, in holes and in time that was not read.
    unseen: float = 0
    # How many records went uncounted for each that was counted.
    uncounted: float = 0

    def rough(self) -> "Shortfall":
        """With two digits, since an exact ratio would give away the counts."""
        return Shortfall(float(f"{self.unseen:.2g}"), float(f"{self.uncounted:.2g}"))

    @classmethod
    def mean(cls, parts: "list[Shortfall]") -> "Shortfall":
        """Of the shards, which have about as many records each."""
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
