"""A window's plan and its measurements. Both are public, and both are stored in checkpoints."""

import itertools
from collections.abc import Iterable
from typing import Self, TypeVar, cast, get_args

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from panstream.core.budget.circle import POINTS, Arcs, folded, length, union
from panstream.core.budget.terms import Terms
from panstream.core.cells.amounts import Amounts, Tallies
from panstream.core.cells.counters import Counters
from panstream.core.cells.cropped import Cropped
from panstream.core.cells.density import Density, Guard
from panstream.core.cells.incidence import Incidence
from panstream.core.cells.masked import Masked
from panstream.core.keeper.readings import Reading
from panstream.core.keeper.registration import Registration
from panstream.core.names import Role, Unit, role_of
from panstream.core.prices import Epsilon, NoisySums, Price, Rho

# The kinds of cell that the proof covers, and their names in stored files.
AnySketch = Density | Guard | Cropped | Amounts | Tallies | Incidence | Counters | Masked
KINDS = {kind: str(kind.__struct_config__.tag) for kind in get_args(AnySketch)}
Kind = TypeVar("Kind", bound=AnySketch)
Asked = TypeVar("Asked", bound=Reading)

# The cells that these statistics read, which a stored plan leaves unsaid. For any other statistic
# the plan says it, in `Questions.reads`.
IMPLIED_READS = {
    "distinct_users": ("density",),
    "incidence": ("incidence",),
    "heavy_hitters": ("density", "incidence"),
    "cropped_mean": ("density", "cropped"),
    "pbd": ("density", "incidence"),
    "growth": ("density",),
    "amount": ("density", "amounts"),
    "amount_quantiles": ("density", "amounts"),
}


class Layout(msgspec.Struct, frozen=True):
    """Users spread evenly over `slots`, and the sketches take them in turn from `first_slot` on.

    The other slots belong to other groups, or to nobody: the table sees a sample of the users.

    Masked tables each have all the slots. Their salt is secret, so `salt` only names the plan.
    """

    salt: int
    slots: int
    dense: bool
    # The main sketches, which have one stride, and then the guards.
    sketches: tuple[AnySketch, ...]
    first_slot: int = 0
    # Where the query draws on the budget, the table counts only the ids on these.
    arcs: Arcs = ()
    # What the keeper adds up for this group. A reading may be that of several groups.
    interim_readings: tuple[Reading, ...] | UnsetType = UNSET
    final_readings: tuple[Reading, ...] | UnsetType = UNSET

    def readings(self, *, final: bool) -> tuple[Reading, ...]:
        return (self.final_readings if final else self.interim_readings) or ()

    @property
    def sample(self) -> float:
        """The share of all ids that the arcs hold."""
        return length(union(folded(self.arcs))) / POINTS if self.arcs else 1

    def spread(self, sketch: AnySketch | None = None) -> float:
        """All users, divided by the mean number in a cell of this sketch, or of the main ones."""
        return self.slots / (sketch or self.sketches[0]).stride / self.sample

    def of(self, *kinds: type[Kind]) -> list[Kind]:
        """The sketches of exactly these kinds."""
        return [cast(Kind, sketch) for sketch in self.sketches if type(sketch) in kinds]

    @property
    def bounds(self) -> list[int]:
        """The first slot of each sketch, and the one after the last sketch."""
        widths = (sketch.size * sketch.stride for sketch in self.sketches)
        return list(itertools.accumulate(widths, initial=self.first_slot))

    @property
    def state_nanos(self) -> int:
        """The largest of the sketches' costs, not their sum: a user is in only one of them."""
        return max(sketch.state_nanos for sketch in self.sketches)

    @property
    def rerandomised(self) -> bool:
        return any(sketch.intrusions for sketch in self.sketches)

    @property
    def size_bytes(self) -> int:
        return sum(sketch.size * sketch.dtype.itemsize for sketch in self.sketches)


class Allowance(msgspec.Struct, frozen=True):
    """What one table may cost an id that it counts: an epsilon for its state, and its readings."""

    state_nanos: int
    final_nanos: int
    # The cost of each interim release, and how many there can be.
    interim_nanos: int = 0
    interims: int = 0
    # This is how `currency` is stored.
    in_rho: bool = msgspec.field(default=False, name="gaussian")

    @classmethod
    def of(cls, state_nanos: int, final: Price, interim_nanos: int = 0, interims: int = 0) -> Self:
        return cls(state_nanos, final.nanos, interim_nanos, interims, isinstance(final, Rho))

    @property
    def currency(self) -> type[Price]:
        return Rho if self.in_rho else Epsilon

    @property
    def final(self) -> Price:
        return self.currency(self.final_nanos)

    @property
    def interim(self) -> Price:
        return self.currency(self.interim_nanos)

    def price(self, *, final: bool) -> Price:
        return self.final if final else self.interim

    @property
    def released_nanos(self) -> int:
        return self.final_nanos + self.interim_nanos * self.interims


class Condition(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    one_of: tuple[str, ...] | None = None
    none_of: tuple[str, ...] | None = None
    exists: bool | None = None
    # A bound that is text is a version.
    gt: float | str | None = None
    gte: float | str | None = None
    lt: float | str | None = None
    lte: float | str | None = None
    # Set where the bounds are times, in milliseconds: the zone of values that state none.
    zone: str | None = None
    like: tuple[str, ...] | None = None
    not_like: tuple[str, ...] | None = None
    # Set for a list: `one_of` and `none_of` are then compared with the value tidied to this form.
    form: str | None = None


# All of these must hold.
Filter = tuple[Condition, ...]


class Group(msgspec.Struct, frozen=True, kw_only=True):
    """One table of a window, which counts the events that pass `where` and none of `unless`."""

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
    """What a window's events and releases are to mean. The guarantee holds whatever it says."""

    # The field that an event's weight is read from, and the most that a user's weights count for.
    weight_path: str | None = msgspec.field(default=None, name="amount_path")
    cap: float | None = None
    # The fields that are tried where that one has no number, and what the number is multiplied by.
    later_paths: tuple[str, ...] = ()
    scale: float = 1
    # Set in the table of lost users: events from `next_ms` on clear their cells.
    clears: bool = False
    steps: tuple[str, ...] = ()
    # Set where each step counts only those who did the earlier ones too.
    nested: bool = False
    cohorts: bool = False
    # Set where surveys find the groups: the most that a window has.
    top: int | None = None
    # The label and the value of the groups that others are compared with.
    baseline: tuple[str, str] | None = None
    # The last interim reading is made this long after the window's end.
    provisional_ms: int | None = None
    # Ids that are not numbers below this are blanks, though the cells are hashed.
    ids_below: int | None = None
    # The part of the query's own epsilon that this table takes.
    share: float = 1
    # The kinds of cell that each statistic reads, unless `IMPLIED_READS` has them.
    reads: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # The zone of the calendar that the window was cut from. Plans before 0.7.0 have none.
    timezone: str | None = None

    @property
    def weight_paths(self) -> tuple[str, ...]:
        return (self.weight_path, *self.later_paths) if self.weight_path else ()


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """All that a window obeys until it closes, whatever becomes of the config it came from."""

    # The query and the role of its tables, as `table_name` spells them.
    query: str
    start_ms: int
    end_ms: int
    # Where the query's next window starts: at `end_ms`, unless its windows roll.
    next_ms: int
    grace_ms: int
    publish_every_ms: int | None
    where: Filter
    statistics: tuple[str, ...]
    interim_statistics: tuple[str, ...]
    max_count: int
    crop: int
    universe_size: int | None
    epsilon: float
    allowance: Allowance = msgspec.field(name="budget")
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
        """The layout of a plan with one group, such as the plan of a measurement."""
        (group,) = self.groups
        return group.layout

    @property
    def role(self) -> Role:
        return role_of(self.query)

    @property
    def unit(self) -> Unit:
        return self.groups[0].layout.sketches[0].unit

    @property
    def draws(self) -> bool:
        """Whether it draws on the budget, and so has no epsilon of its own."""
        return self.allowance.currency is Rho

    @property
    def masked(self) -> bool:
        return type(self.groups[0].layout.sketches[0]) is Masked

    @property
    def shares_circle(self) -> bool:
        """Whether its cells are noisy and on arcs, which other such tables must keep off."""
        return self.draws and not self.masked

    def registration(self, name: str) -> Registration:
        """The terms of a masked plan. A reading that several groups list is made once."""
        layouts = [group.layout for group in self.groups]
        interim, final = (
            tuple(dict.fromkeys(r for layout in layouts for r in layout.readings(final=is_final)))
            for is_final in (False, True)
        )
        return Registration(
            version=1,
            name=name,
            tables=tuple(table for layout in layouts for table in layout.of(Masked)),
            interim=interim,
            interims=self.allowance.interims,
            final=final,
            due_ms=self.end_ms + self.grace_ms,
        )

    @property
    def memberships(self) -> int:
        """How many of its tables can have a cell for one user, under an epsilon of its own."""
        return len(self.groups) if self.user_in_group else 1

    def kinds_read(self, statistics: Iterable[str]) -> set[type[AnySketch]]:
        """The kinds of cell that a reading for these statistics sums. Guards go with any."""
        reads = IMPLIED_READS | dict(self.questions.reads)
        names = {name for statistic in statistics for name in ("guard", *reads.get(statistic, ()))}
        return {kind for kind, name in KINDS.items() if name in names}

    @property
    def arcs(self) -> Arcs:
        return union(arc for group in self.groups for arc in group.layout.arcs)

    @property
    def state_nanos(self) -> int:
        return self.allowance.state_nanos

    @property
    def exposure_nanos(self) -> int:
        """What reading it while it is open adds to ln(1 / delta). See `Terms`."""
        kinds = self.kinds_read(self.interim_statistics if self.allowance.interims else ())
        sketches = {sketch for group in self.groups for sketch in group.layout.of(*kinds)}
        return max((sketch.exposure_nanos for sketch in sketches), default=0)

    @property
    def size_bytes(self) -> int:
        return sum(group.layout.size_bytes for group in self.groups)


class Measurement(msgspec.Struct, frozen=True, kw_only=True):
    """All that one group's release is computed from. The budget for it has been spent."""

    id: str
    plan: Plan
    # One entry for each of the plan's sketches; None where this release does not read it. A masked
    # plan has one for each reading instead, which is None where the keeper refused.
    sums: tuple[NoisySums | None, ...]
    as_of_ms: int
    sequence: int
    final: bool
    spent_nanos: int
    intrusions: int
    flags: tuple[str, ...]

    def read(self, *kinds: type[Kind]) -> list[tuple[Kind, NoisySums]]:
        """The sketches of exactly these kinds that were read, each with its sums."""
        if self.plan.masked:
            return []
        pairs = zip(self.plan.layout.sketches, self.sums, strict=True)
        return [
            (cast(Kind, sketch), sums) for sketch, sums in pairs if sums and type(sketch) in kinds
        ]

    def answered(self, kind: type[Asked]) -> list[tuple[Asked, NoisySums]]:
        """The keeper's readings of this kind, each with its sums."""
        pairs = zip(self.plan.layout.readings(final=self.final), self.sums, strict=False)
        return [(reading, sums) for reading, sums in pairs if sums and isinstance(reading, kind)]
