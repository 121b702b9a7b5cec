"""Released counts of users, kept for as long as later releases refer to them. They are public."""

import math
import zlib
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from panstream.core.budget.circle import POINTS, Arcs, folded, length, union
from panstream.core.plan import Condition, Plan
from panstream.numerics.chance import FLAG_ERRORS
from panstream.numerics.intervals import Normal, bounded, quotient, ratio
from panstream.release import Estimate

# The flags that pass from a count to every release with a figure that rests on it. A count keeps
# only its own, so none passes any further.
INHERITED = frozenset({"partial", "data_loss", "uncounted", "saturated"})
# Two windows in a row are alike if their lengths differ by less than this, as months do.
_ALIKE = 1.15
# The rest of the variance of a funnel's step is taken to come from collisions, which are its own.
_SHARED_NOISE = 0.8


class Measured(msgspec.Struct, frozen=True, array_like=True):
    """One figure of one group and window, as a ratio needs it."""

    # Before it was held in range, and as it was released.
    value: float
    shown: float
    variance: float
    # The most that one user adds to it, and the flags that are about it alone.
    unit: float = 1
    flags: tuple[str, ...] = ()
    cap: float | None = None
    # Whether it is a plain sum over users. Only such a figure has the fields that follow.
    is_sum: bool = False
    # The standard error of a bias that the query's other windows would have too.
    doubt: float = 0
    # Its covariance with the count of its own group's users, in units.
    with_users: float = 0

    @property
    def units(self) -> float:
        return abs(self.value) / self.unit if self.unit else 0


class Count(msgspec.Struct, frozen=True, array_like=True):
    """The users of one group and window, and what is needed to compare them with others."""

    start_ms: int
    next_ms: int
    end_ms: int
    value: float
    variance: float
    flags: tuple[str, ...]
    # Who was measured: the ids on these arcs, or in one of the groups that share this salt.
    arcs: Arcs
    salt: int | None
    # A checksum of the filters that it was counted under. Older checkpoints have none.
    filters: int | None = None
    # The other figures of its release that ratios name, by their paths.
    figures: dict[str, Measured] = {}
    # The zone that its window was cut in. Older checkpoints have none.
    timezone: str | None = None

    @classmethod
    def of(cls, plan: Plan, users: Normal, flags: Iterable[str]) -> "Count":
        layout, inherited = plan.layout, tuple(sorted(INHERITED.intersection(flags)))
        salt = None if plan.user_in_group or layout.arcs else layout.salt
        arcs = union(folded(layout.arcs))
        times = plan.start_ms, plan.next_ms, plan.end_ms
        filters, zone = _filters_of(plan), plan.questions.timezone
        return cls(*times, *users, inherited, arcs, salt, filters, timezone=zone)

    @property
    def users(self) -> Normal:
        return Normal(self.value, self.variance)

    @property
    def as_figure(self) -> Measured:
        return Measured(self.value, self.value, self.variance, is_sum=True)

    @property
    def saturated(self) -> bool:
        return "saturated" in self.flags

    def is_filtered_like(self, earlier: "Count") -> bool:
        """Whether both count the same events. After an edit of a filter they cannot be compared."""
        return earlier.filters in (None, self.filters)

    def follows(self, earlier: "Count") -> bool:
        """Whether that is the count of the window before this one, and the two are alike."""
        short, long = sorted(item.end_ms - item.start_ms for item in (earlier, self))
        in_turn = earlier.next_ms == self.start_ms and long < _ALIKE * short
        return in_turn and self.is_filtered_like(earlier)

    def exceeds(self, whole: "Count") -> bool:
        """Whether it clearly has more users than a count that should hold all of them."""
        variance = self.variance + whole.variance - 2 * min(self.shared_with(whole), 0)
        return self.value - whole.value > FLAG_ERRORS * math.sqrt(variance)

    def share_of(self, whole: "Count", *, nested: bool = False) -> Estimate:
        """Its share of the whole, or the plain ratio where it `exceeds` that.

        If noise took the share above 1, its whole margin lies below.
        """
        together = self.shared_with(whole, nested=nested)
        if self.exceeds(whole):
            value, low, high = quotient(self.users, whole.users, together)
            return bounded(max(value, low), low, high)
        inside = Normal(min(self.value, whole.value), self.variance)
        return ratio(inside, whole.users, together, most=1)

    def shared_with(self, whole: "Count", *, nested: bool = False) -> float:
        """Its covariance with a count that holds all its users.

        With `nested`, the whole is this count and some more bins, so it has this one's noise.
        """
        together = self.covariance(whole, min(self.value, whole.value))
        return together + nested * min(self.variance, whole.variance) * _SHARED_NOISE

    def covariance(self, other: "Count", common: float | None = None) -> float:
        """The covariance of the two sampling errors, if so many users are in both.

        Where that is not known, it errs toward a wider interval for the difference.
        """
        factor = -1.0 if self.salt is not None and self.salt == other.salt else 0.0
        if self.arcs and other.arcs:
            own, theirs = length(self.arcs), length(other.arcs)
            factor = (
                own + theirs - length(union(self.arcs + other.arcs))
            ) * POINTS / own / theirs - 1
        if common is None:
            common = min(self.value, other.value) * (0.25 if factor > 0 else 0.5)
        return factor * common


class GrowthCells(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """What a growth table measured. The value of its count is the share of cells that are set."""

    count: Count
    spread: float
    dense: bool
    clears: bool
    # From masked tables instead: the lost, retained and gained users, and then their covariance.
    parts: tuple[tuple[float, ...], ...] = ()


class Counts(msgspec.Struct):
    """All that later releases need of earlier ones. It is part of a checkpoint."""

    # By query and then by group, in order of time.
    users: dict[str, dict[str, list[Count]]] = {}
    lost: dict[str, dict[str, GrowthCells]] = {}
    # For each ratio, the starts of the windows that it has been released for.
    rated: dict[str, list[int]] = {}

    def copy(self) -> "Counts":
        """A copy to change. The lists are only ever replaced, so it can share them."""
        users = {query: dict(groups) for query, groups in self.users.items()}
        return Counts(users, dict(self.lost), dict(self.rated))

    def of(self, query: str, labels: dict[str, str]) -> list[Count]:
        return self.users.get(query, {}).get(key_of(labels), [])

    def groups(self, query: str) -> list[dict[str, str]]:
        """The labels of each of the query's groups that has a count."""
        return [msgspec.json.decode(key) for key in self.users.get(query, {})]

    def starts(self, query: str) -> set[int]:
        return {item.start_ms for counts in self.users.get(query, {}).values() for item in counts}

    def forget(self, query: str, labels: dict[str, str], until_ms: int) -> None:
        """Drop a group that has had no count since then, as an entry that has left its list."""
        if all(item.end_ms <= until_ms for item in self.of(query, labels)):
            del self.users[query][key_of(labels)]

    def keep(self, query: str, labels: dict[str, str], count: Count, for_ms: int) -> None:
        kept = [item for item in self.of(query, labels) if item.end_ms > count.end_ms - for_ms]
        self.users.setdefault(query, {})[key_of(labels)] = [*kept, count]


def _filters_of(plan: Plan) -> int:
    """A checksum of the filters in any order, without a cohort's, which moves with the window."""

    def text(item: Condition) -> bytes:
        one_of, none_of = (own and tuple(sorted(own)) for own in (item.one_of, item.none_of))
        return msgspec.json.encode(replace(item, one_of=one_of, none_of=none_of))

    (group,) = plan.groups
    own = group.where[:-1] if plan.questions.cohorts and group.labels else group.where
    filters = [sorted(map(text, part)) for part in ((*plan.where, *own), *group.unless)]
    return zlib.crc32(msgspec.json.encode([filters[0], sorted(filters[1:])]))


def key_of(labels: dict[str, str]) -> str:
    return msgspec.json.encode(labels, order="sorted").decode()
