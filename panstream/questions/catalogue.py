"""All the questions, and what they add up to for a query."""

from collections.abc import Collection, Iterable, Sequence

from panstream.config.query import QueryConfig
from panstream.core.plan import Layout
from panstream.core.prices import Price
from panstream.numerics.noise import NoiseModel
from panstream.numerics.readings import Floats
from panstream.questions.amounts import AmountQuestion
from panstream.questions.cohorts import CohortQuestion
from panstream.questions.comparisons import ComparisonQuestion
from panstream.questions.event_totals import EventTotalQuestion
from panstream.questions.events import EventQuestion
from panstream.questions.figures import Figure
from panstream.questions.frequency import FrequencyQuestion, PbdQuestion
from panstream.questions.funnels import FunnelQuestion
from panstream.questions.growth import GrowthQuestion
from panstream.questions.lists import ListQuestion
from panstream.questions.question import Fields, Question, Sizing, Statistic, Wanted
from panstream.questions.ratios import RatioQuestion
from panstream.questions.users import UniverseQuestion, UserQuestion
from panstream.release import Estimate, Release

# They are answered and shown in this order, and their cells lie in a table in this order.
QUESTIONS: list[Question] = [
    UserQuestion(),
    FrequencyQuestion(),
    PbdQuestion(),
    UniverseQuestion(),
    EventQuestion(),
    EventTotalQuestion(),
    AmountQuestion(),
    GrowthQuestion(),
    ListQuestion(),
    CohortQuestion(),
    FunnelQuestion(),
    ComparisonQuestion(),
]
QUESTIONS.append(RatioQuestion(QUESTIONS))


def statistics() -> dict[str, Statistic]:
    return {item.name: item for question in QUESTIONS for item in question.statistics}


def figures() -> list[Figure]:
    return [figure for question in QUESTIONS for figure in question.figures]


def estimates(release: Release) -> list[tuple[Figure, Estimate]]:
    """Every estimate in a release, with the figure that it belongs to."""
    return [(figure, item) for figure in figures() for item in figure.estimates(release)]


def sizings(names: Iterable[str]) -> list[Sizing]:
    """The kinds of cell that these statistics need, in their order in a table."""
    known = statistics()
    needed = {sizing.kind for name in names for sizing in known[name].cells}
    every = {sizing.kind: sizing for item in known.values() for sizing in item.cells}
    return [sizing for kind, sizing in every.items() if kind in needed]


def variances(
    layout: Layout, users: float, names: Collection[str], crop: int, price: Price
) -> dict[str, Floats]:
    """The relative variances of one reading for these statistics, for typical traffic."""
    known = statistics()
    kinds = {sizing.kind for name in names for sizing in known[name].cells}
    model = NoiseModel(layout, kinds, users, crop, price)
    return {name: known[name].variance(model) for name in names}


def readings_of(query: QueryConfig, names: Collection[str], users: Sequence[float]) -> list[Wanted]:
    return [item for question in QUESTIONS for item in question.readings(query, names, users)]


def fields_of(query: QueryConfig) -> Fields:
    numbers, times = zip(*(question.fields(query) for question in QUESTIONS), strict=True)
    return Fields(frozenset().union(*numbers), frozenset().union(*times))


def tables_of(queries: Iterable[QueryConfig]) -> list[QueryConfig]:
    """All that is counted for these queries. A query's other tables come before its main one."""
    return [
        table
        for query in queries
        for table in (*(own for question in QUESTIONS for own in question.tables(query)), query)
    ]
