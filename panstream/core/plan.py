"""A window's plan and its measurements. Both are public, and both are stored in checkpoints."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from panstream.core.budget.circle import Arcs, union
from panstream.core.budget.terms import Terms
from panstream.core.counters import Counters
from panstream.core.names import Statistic
from panstream.core.sketches import Amounts, Cropped, Density, Guard, Incidence
from panstream.core.sums import NoisySums, Price
from panstream.core.table import AnySketch, Layout

_NEEDS: dict[Statistic, set[type[AnySketch]]] = {
    "distinct_users": {Density},
    "incidence": {Incidence},
    "heavy_hitters": {Density, Incidence},
    "cropped_mean": {Density, Cropped},
    "pbd": {Density, Incidence},
    "growth": {Density},
    "amount": {Density, Amounts},
    "amount_quantiles": {Density, Amounts},
}
# Cropped sketches are given up, and the counters grow too noisy to tell a PBD from anything else.
_LOST_TO_INTRUSION = ("cropped_mean", "pbd", "amount", "amount_quantiles")


def sketches_for(statistics: Iterable[Statistic]) -> set[type[AnySketch]]:
    return {kind for statistic in statistics for kind in (Guard, *_NEEDS[statistic])}


class Budget(msgspec.Struct, frozen=True):
    """What one table costs an id that it counts."""

    state_nanos: int
    final_nanos: int
    # The cost of each interim release, and how many there can be.
    interim_nanos: int = 0
    interims: int = 0
    # Set where the query draws on the budget. The readings' costs are then rho, not epsilon.
    gaussian: bool = False

    @property
    def final(self) -> Price:
        return Price(self.final_nanos, self.gaussian)

    @property
    def interim(self) -> Price:
        return Price(self.interim_nanos, self.gaussian)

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
    # Set where the bounds are times, in milliseconds: the zone of values that state none.
    zone: str | None = None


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


class Questions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a window's events and releases are to mean. None of it bears on privacy."""

    amount_path: str | None = None
    cap: float | None = None
    # Set in the table of lost users: events from `next_ms` on clear their cells.
    clears: bool = False
    steps: tuple[str, ...] = ()
    cohorts: bool = False
    # The label and the value of the groups that others are compared with.
    baseline: tuple[str, str] | None = None
    # The last interim reading is made this long after the window's end.
    provisional_ms: int | None = None
    # Ids that are not numbers below this are blanks, though the cells are hashed.
    ids_below: int | None = None
    # The part of the query's own epsilon that this table takes.
    share: float = 1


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
    # Set where the config has a budget, whether or not the query draws on it.
    terms: Terms | None = None
    questions: Questions = Questions()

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
    def arcs(self) -> Arcs:
        return union(arc for group in self.groups for arc in group.layout.arcs)

    @property
    def state_nanos(self) -> int:
        return self.budget.state_nanos

    @property
    def exposure_nanos(self) -> int:
        """What reading it while it is open adds to ln(1 / delta). See `Terms`."""
        kinds = sketches_for(self.interim_statistics) if self.budget.interims else set()
        sketches = {sketch for group in self.groups for sketch in group.layout.sketches}
        return max((item.exposure_nanos for item in sketches if type(item) in kinds), default=0)

    def interim_ms(self, number: int) -> int:
        """The watermark at which this interim reading is due."""
        if self.questions.provisional_ms is not None and number == self.budget.interims:
            return self.end_ms + self.questions.provisional_ms
        assert self.publish_every_ms
        return self.start_ms + number * self.publish_every_ms

    @property
    def size_bytes(self) -> int:
        return sum(group.layout.size_bytes for group in self.groups)

    @property
    def conditions(self) -> set[Condition]:
        filters = [part for group in self.groups for part in (group.where, *group.unless)]
        return {condition for part in (self.where, *filters) for condition in part}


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
