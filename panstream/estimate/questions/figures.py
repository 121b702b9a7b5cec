"""Released counts of users, kept for as long as later releases refer to them. They are public."""

import zlib
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from panstream.core.budget.circle import POINTS, Arcs, folded, length, union
from panstream.core.plan import Condition, Plan
from panstream.estimate.questions.intervals import Normal

# The flags that pass from a count to every release with a figure that rests on it. A count keeps
# only its own, so none passes any further.
INHERITED = frozenset({"partial", "data_loss", "uncounted", "saturated"})


class Figure(msgspec.Struct, frozen=True, array_like=True):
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

    @classmethod
    def of(cls, plan: Plan, users: Normal, flags: Iterable[str]) -> "Figure":
        layout, inherited = plan.layout, tuple(sorted(INHERITED.intersection(flags)))
        salt = None if plan.user_in_group or layout.arcs else layout.salt
        arcs = union(folded(layout.arcs))
        times = plan.start_ms, plan.next_ms, plan.end_ms
        return cls(*times, *users, inherited, arcs, salt, _filters_of(plan))

    @property
    def users(self) -> Normal:
        return Normal(self.value, self.variance)

    @property
    def saturated(self) -> bool:
        return "saturated" in self.flags

    def is_filtered_like(self, earlier: "Figure") -> bool:
        """After an edit of a filter they count different things, and cannot be compared."""
        return earlier.filters in (None, self.filters)

    def can_follow(self, before: "Figure") -> bool:
        """Whether a change means anything, and needs no flag that this figure lacks."""
        return {*before.flags} <= {*self.flags} <= {"uncounted"}

    def covariance(self, other: "Figure", common: float | None = None) -> float:
        """Of the two sampling errors, if so many users are in both.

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


class Lost(msgspec.Struct, frozen=True, array_like=True):
    """The table over two windows. Its figure is the share of cells that are set."""

    figure: Figure
    spread: float
    dense: bool
    clears: bool


class Figures(msgspec.Struct):
    # By query and then by group, in order of time.
    users: dict[str, dict[str, list[Figure]]] = {}
    lost: dict[str, dict[str, Lost]] = {}
    # For each ratio, the starts of the windows that it has been released for.
    rated: dict[str, list[int]] = {}

    def copy(self) -> "Figures":
        """The lists are only ever replaced, so they can be shared."""
        users = {query: dict(groups) for query, groups in self.users.items()}
        return Figures(users, dict(self.lost), dict(self.rated))

    def of(self, query: str, labels: dict[str, str]) -> list[Figure]:
        return self.users.get(query, {}).get(key_of(labels), [])

    def keep(self, query: str, labels: dict[str, str], figure: Figure, for_ms: int) -> None:
        kept = [item for item in self.of(query, labels) if item.end_ms > figure.end_ms - for_ms]
        self.users.setdefault(query, {})[key_of(labels)] = [*kept, figure]


def _filters_of(plan: Plan) -> int:
    """In any order. A cohort's own condition is left out, since it moves with the window."""

    def text(item: Condition) -> bytes:
        one_of, none_of = (own and tuple(sorted(own)) for own in (item.one_of, item.none_of))
        return msgspec.json.encode(replace(item, one_of=one_of, none_of=none_of))

    (group,) = plan.groups
    own = group.where[:-1] if plan.questions.cohorts and group.labels else group.where
    filters = [sorted(map(text, part)) for part in ((*plan.where, *own), *group.unless)]
    return zlib.crc32(msgspec.json.encode([filters[0], sorted(filters[1:])]))


def key_of(labels: dict[str, str]) -> str:
    return msgspec.json.encode(labels, order="sorted").decode()
