"""What a question has to say about itself, and what it is given at each stage.

The stages come in this order. The config is checked. The planner sizes the cells that each
statistic needs. Events are weighed, if the question wants that. Each group's noisy sums are then
answered by themselves, and last they are set beside the counts of other groups and windows.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

from panstream.config.query import QueryConfig
from panstream.config.ratios import RatioConfig
from panstream.config.sketches import FEWEST_MASKED_CELLS, SketchesConfig
from panstream.core.cells.sketch import Indices
from panstream.core.keeper.readings import Reading
from panstream.core.names import Role, Unit
from panstream.core.plan import Allowance, AnySketch, Filter, Measurement, Plan
from panstream.core.samplers import Entropy
from panstream.numerics.masked.noise import MaskedModel
from panstream.numerics.noise import NoiseModel
from panstream.numerics.population import Population
from panstream.numerics.readings import Floats
from panstream.questions.figures import Figure
from panstream.questions.shared.counts import Count, Counts
from panstream.release import Estimate, Release, Statistics

# Fields of a release by their names. One that is None is left out. One that is `Measured` is not
# released: it tells ratios more of the figure at that path than its estimate can.
Answers = dict[str, Any]
# From each event's number to its weight. It must wipe the numbers.
Weigher = Callable[[Floats, Entropy], Indices]


class Requirements(NamedTuple):
    """The parts of a query that its layouts depend on."""

    final: tuple[str, ...]
    interim: tuple[str, ...]
    max_count: int
    crop: int
    dense_size: int | None
    settings: SketchesConfig
    event_cap: int | None = None

    def asks(self, statistic: str) -> bool:
        return statistic in self.final + self.interim


class Room(NamedTuple):
    """What the planner gives one kind of cell in one table."""

    required: Requirements
    allowance: Allowance
    size: int
    stride: int
    # How many users the whole table expects to see.
    users: float


class Sizing(NamedTuple):
    """How the planner sizes one kind of cell. Several questions can share one."""

    kind: type[AnySketch]
    sketches: Callable[[Room], Sequence[AnySketch]]
    # The sizes to try, beside those of the table's other kinds.
    shares: Callable[[SketchesConfig], Sequence[float]]
    # The most values that one cell can have.
    values: Callable[[QueryConfig], int]
    # What having it in a table does to the variance from sampling, and to that from release noise.
    factors: tuple[float, float] = (1, 1)


class Wanted(NamedTuple):
    """A reading of masked tables, before the planner has sized those and priced it."""

    # Makes it from the tables' places in the window, and its rho.
    make: Callable[[tuple[int, ...], int], Reading]
    # Each table, as its group and its place, 0 or 1, among that group's. The first counts events.
    tables: tuple[tuple[int, int], ...]
    # The relative variance of its figures at a rho of 1, summed over its groups.
    variance: float
    # The fewest cells for each user that keep collisions harmless.
    cells_per_user: float = FEWEST_MASKED_CELLS
    # Totals need wider cells than counts. A table is as wide as any of its readings needs.
    bits: int = 16


class Statistic(NamedTuple):
    """One word of a query's `statistics`."""

    name: str
    cells: tuple[Sizing, ...]
    # Its relative variances under a layout, and how much those count in choosing one.
    variance: Callable[[NoiseModel], Floats]
    weight: float
    # What it tells of people, for the privacy statement. {query} is the query's config.
    words: str
    # Its column in `plan`. Without one, `plan` shows the error of `made_of` in its place.
    heading: str = ""
    made_of: str = ""
    # What its error is a share of, given the crop, where the variance is not relative already.
    scale: Callable[[int], float] = lambda _: 1
    # Others whose errors the planner should mind for its sake.
    rests_on: tuple[str, ...] = ()
    survives_intrusion: bool = True
    # Its relative variance with a keeper. Without this or `made_of`, it cannot be asked of one.
    masked_variance: Callable[[MaskedModel], float] | None = None


class Fields(NamedTuple):
    """The fields of a record that a question reads, beside those that filters read."""

    numbers: frozenset[str] = frozenset()
    times: frozenset[str] = frozenset()


class Asked(Protocol):
    """The part of a config that asks questions."""

    @property
    def queries(self) -> Sequence[QueryConfig]: ...
    @property
    def ratios(self) -> Sequence[RatioConfig]: ...


class Observation(NamedTuple):
    """One group's noisy sums, and what they say of its users."""

    measurement: Measurement
    # The statistics to give. There are none where the release is withheld, or counts events.
    wanted: tuple[str, ...] = ()
    population: Population | None = None
    # The wanted counts, and the users whether or not they are wanted.
    counts: Statistics = Statistics()

    @property
    def users(self) -> Estimate:
        assert self.counts.distinct_users
        return self.counts.distinct_users


@dataclass
class Comparison:
    """One group's count of users, beside those of the reading's other groups and of the past.

    A figure that would rest on a saturated count is left out, since that flag would disown the
    release's own count too.
    """

    release: Release
    plan: Plan
    count: Count
    # By `key_of` their labels.
    beside: Mapping[str, Count]
    # The same groups' releases, with the figures that rest on their own sums alone.
    releases: Mapping[str, Release]
    past: Counts
    # None once the config has dropped it.
    query: QueryConfig | None
    # The flags of the other counts that the answers rest on, and those that comparing raises.
    flags: set[str] = field(default_factory=set)

    def rests_on(self, *others: Count) -> bool:
        """Take over the flags of these counts, unless a saturated one rules the figure out."""
        if any(item.saturated for item in (self.count, *others)):
            return False
        self.flags.update(flag for item in others for flag in item.flags)
        return True

    def share_of(self, whole: Count) -> Estimate:
        """Its users as a share of these, with a flag if they clearly cannot all be among them."""
        if self.count.exceeds(whole):
            self.flags.add("not_nested")
        return self.count.share_of(whole, nested=self.plan.questions.nested)

    @property
    def before(self) -> Count | None:
        """The count of the window before, if this one is final and the two are alike."""
        counts = self.past.of(self.plan.query, self.release.group) if self.release.final else []
        return next((item for item in counts if self.count.follows(item)), None)


class Question:
    """A question overrides the stages that it needs. Each is called for every query."""

    statistics: ClassVar[tuple[Statistic, ...]] = ()
    figures: ClassVar[tuple[Figure, ...]] = ()
    # The heading and the footnote of its default card.
    title: ClassVar[str] = ""
    note: ClassVar[str] = ""
    # The role of the tables that it keeps beside a query's main ones.
    role: ClassVar[Role | None] = None

    def check(self, query: QueryConfig) -> None:
        """Raise KeyedError if the query asks for it in a way that cannot be answered."""

    def check_together(self, config: Asked) -> None:
        """Raise KeyedError for a fault that spans several queries."""

    def gives(self, query: QueryConfig, path: str) -> bool:
        """Whether the query's final releases can have this one of its figures."""
        return query.unit is Unit.USER and path.partition(".")[0] in query.statistics

    def fields(self, query: QueryConfig) -> Fields:
        return Fields()

    def tables(self, query: QueryConfig) -> list[QueryConfig]:
        """The tables of its role that the query needs, each described as a query of its own."""
        return []

    def settings(self, query: QueryConfig) -> dict[str, Any]:
        """What a window must remember of the config, as fields of the plan's `Questions`."""
        return {}

    def conditions(self, query: QueryConfig, labels: dict[str, str], start_ms: int) -> Filter:
        """What a group's events must also meet in the window that starts at this time."""
        return ()

    def readings(
        self, query: QueryConfig, names: Collection[str], users: Sequence[float]
    ) -> Iterable[Wanted]:
        """What the keeper must add up for these statistics, if the groups have so many users."""
        return ()

    def weigher(self, plan: Plan) -> Weigher | None:
        """How to weigh events by the number at the plan's `weight_path`, if it set that."""
        return None

    def answer(self, seen: Observation) -> Answers:
        """The figures that rest on one group's sums alone."""
        return {}

    def note_table(self, groups: Sequence[Measurement], past: Counts) -> None:
        """Keep what a table of its role has measured. Such a table has no release."""

    def compare(self, group: Comparison) -> Answers:
        """The figures that rest on other counts too. The release has all earlier answers."""
        return {}

    def keeps_ms(self, query: QueryConfig, labels: dict[str, str], config: Asked) -> int:
        """How long it needs a group's counts for. Those of the latest window are always kept."""
        return 0

    def keeps_figures(self, query: QueryConfig, config: Asked) -> list[Figure]:
        """The figures that it needs kept with the query's counts."""
        return []

    def conclude(self, final: Measurement, config: Asked, past: Counts) -> list[Release]:
        """Any releases of its own that fall due once this window's counts have been kept."""
        return []
