"""A window's plan and its measurements. Both are public, and both are stored in checkpoints."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from panstream.core.counters import Counters
from panstream.core.names import Statistic
from panstream.core.sketches import Cropped, Density, Guard, Incidence
from panstream.core.sums import NoisySums
from panstream.core.table import AnySketch, Layout

_NEEDS: dict[Statistic, set[type[AnySketch]]] = {
    "distinct_users": {Density},
    "incidence": {Incidence},
    "heavy_hitters": {Density, Incidence},
    "cropped_mean": {Density, Cropped},
    "pbd": {Density, Incidence},
}
# The cropped sketch is given up, and the counters grow too noisy to tell a PBD from anything else.
_LOST_TO_INTRUSION = ("cropped_mean", "pbd")


def sketches_for(statistics: Iterable[Statistic]) -> set[type[AnySketch]]:
    return {kind for statistic in statistics for kind in (Guard, *_NEEDS[statistic])}


class Budget(msgspec.Struct, frozen=True):
    state_nanos: int
    final_nanos: int
    # The cost of each interim release, and how many there can be.
    interim_nanos: int = 0
    interims: int = 0

    @property
    def released_nanos(self) -> int:
        return self.final_nanos + self.interim_nanos * self.interims


class Condition(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    one_of: tuple[str, ...] | None = None
    none_of: tuple[str, ...] | None = None
    exists: bool | None = None
    gt: float | None = None
    gte: float | None = None
    lt: float | None = None
    lte: float | None = None


# All of these must hold.
Filter = tuple[Condition, ...]


class Group(msgspec.Struct, frozen=True, kw_only=True):
    """It counts the events that pass `where` and none of `unless`."""

    labels: dict[str, str]
    where: Filter
    unless: tuple[Filter, ...]
    layout: Layout


class Sharding(msgspec.Struct, frozen=True, kw_only=True):
    """Which one shard may count a user in this window."""

    shards: int
    partitioner: str
    id_rules: tuple[str, ...]
    # Equal where two definitions of a query cut time into the same windows.
    calendar: str


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """A window obeys this until it closes, whatever becomes of the config that it came from."""

    query: str
    start_ms: int
    end_ms: int
    # Where the query's next window starts: at `end_ms`, unless its windows roll.
    next_ms: int
    grace_ms: int
    publish_every_ms: int | None
    where: Filter
    statistics: tuple[Statistic, ...]
    interim_statistics: tuple[Statistic, ...]
    max_count: int
    crop: int
    universe_size: int | None
    epsilon: float
    budget: Budget
    groups: tuple[Group, ...]
    # Set when a user has a cell in every group, so that each group costs `epsilon` anew.
    user_in_group: bool = False
    min_users: int | None = None
    # Equal in plans whose releases say how many users the other should expect.
    sizing_key: str = ""
    # Set when the layouts are those of one shard among several.
    sharding: Sharding | None = None
    # Of the rules that turn a record's value into an id. Other rules could give a second cell.
    id_edition: int = 1

    def narrowed(self, group: Group) -> "Plan":
        return replace(self, groups=(group,))

    @property
    def layout(self) -> Layout:
        """Of a plan with one group, as that of a measurement is."""
        (group,) = self.groups
        return group.layout

    @property
    def counts_events(self) -> bool:
        return isinstance(self.groups[0].layout.sketches[0], Counters)

    @property
    def size_bytes(self) -> int:
        return sum(group.layout.size_bytes for group in self.groups)

    @property
    def paths(self) -> set[str]:
        filters = [part for group in self.groups for part in (group.where, *group.unless)]
        return {condition.path for part in (self.where, *filters) for condition in part}


class Measurement(msgspec.Struct, frozen=True, kw_only=True):
    """All that one group's release is computed from. The budget for it has been spent."""

    id: str
    plan: Plan
    # One entry for each of the plan's sketches; None where this release does not read it.
    sums: tuple[NoisySums | None, ...]
    as_of_ms: int
    sequence: int
    final: bool
    spent_nanos: int
    intrusions: int
    flags: tuple[str, ...]

    @property
    def statistics(self) -> tuple[Statistic, ...]:
        asked = self.plan.statistics if self.final else self.plan.interim_statistics
        lost = _LOST_TO_INTRUSION if self.plan.layout.rerandomised else ()
        return tuple(statistic for statistic in asked if statistic not in lost)
