"""Event totals, such as page views: amounts in which every event is worth one."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from panstream.config.query import QueryConfig
from panstream.config.section import KeyedError
from panstream.core.cells.amounts import Tallies
from panstream.core.epsilon import HEAVY, light_weight
from panstream.core.keeper.readings import CappedSum, Histogram
from panstream.core.plan import Measurement
from panstream.numerics.amounts.totals import at_least
from panstream.numerics.intervals import Normal
from panstream.numerics.masked.noise import MaskedModel, capped_sum, reading_variance
from panstream.numerics.noise import NoiseModel
from panstream.numerics.readings import Floats
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.question import (
    Answers,
    Observation,
    Question,
    Room,
    Sizing,
    Statistic,
    Wanted,
)
from panstream.questions.shared.capped import (
    AT_CAP_WEIGHT,
    as_figure,
    best_bins,
    total_variance,
    totals_of,
)
from panstream.questions.users import DENSITY
from panstream.release import Estimate, EventTotal

NAME = "event_total"
# A counter with more values could not have its start drawn from one word.
_MOST_CROP = 2000
# Users who share a masked cell share its cap, but few have enough events to reach it together.
_CELLS_PER_USER = 8
# In sharing rho, the mean user counts as having at least this much of the cap. So a high cap costs
# the total its accuracy, and leaves the users theirs.
_LEAST_TYPICAL = 0.2
_MEAN_DIGITS = 4
_ONE = Estimate(value=1, low=1, high=1)


def _typical(cap: int) -> float:
    """The share of the cap that plans expect of the mean user: two events under a cap of 20."""
    return float(cap**-0.77)


def _most_bins(cap: int) -> int:
    return max(1 << n for n in range(11) if math.lcm(cap, 1 << n) <= _MOST_CROP)


def _tallies(room: Room) -> list[Tallies]:
    """The counter has as many values as let both the cap and the bins divide it evenly."""
    cap, light = room.required.event_cap, light_weight(room.allowance.state_nanos)
    assert cap
    sketch = Tallies(light, HEAVY, cap, 1, cap, size=room.size, stride=room.stride)
    bins = min(best_bins(room, sketch, [NAME]), _most_bins(cap))
    return [replace(sketch, crop=math.lcm(cap, bins), bins=bins)]


def _variance(model: NoiseModel) -> Floats:
    (sketch,) = model.layout.of(Tallies)
    return total_variance(model, sketch, _typical(sketch.cap))


def _masked_variance(model: MaskedModel) -> float:
    reading = capped_sum(model.readings, of_events=True)
    assert reading
    typical = _typical(reading.cap)
    noise = reading_variance(reading) / (typical * reading.cap * model.users) ** 2
    filled = typical * model.load
    return noise * math.exp(2 * filled) + (0.15 * filled) ** 2 + model.collisions


class EventTotalQuestion(Question):
    statistics = (
        Statistic(
            NAME,
            (
                DENSITY,
                Sizing(
                    Tallies,
                    _tallies,
                    shares=lambda _: (0.25, 0.35, 0.5, 0.7, 1, 1.5, 2),
                    values=lambda _: 2 * _MOST_CROP,
                    factors=(1.5, 2.25),
                ),
            ),
            _variance,
            3,
            "how many events they had, up to {query.event_cap:,} each",
            "events",
            rests_on=("distinct_users",),
            survives_intrusion=False,
            masked_variance=_masked_variance,
        ),
    )
    figures = (
        Figure(
            "event_total.total",
            Form.COUNT,
            "The sum of the users' events, each user's up to the cap",
            Place.HEADLINE,
            label="events (up to {release.event_total.cap:,} a user)",
            adds_up=True,
            caps=("event_total.cap",),
        ),
        Figure(
            "event_total.mean",
            Form.QUANTITY,
            "The mean capped number of events of the users seen",
            Place.BESIDE_TREND,
            label="events for each user (up to {release.event_total.cap:,})",
            caps=("event_total.cap",),
        ),
    )
    title = "Events"
    note = "The total leaves out the events that users had beyond the cap."

    def check(self, query: QueryConfig) -> None:
        if NAME in (*query.statistics, *query.interim_statistics) and not query.event_cap:
            reason = "event_total needs it: give the most events that one user counts for, as 20"
            raise KeyedError(("event_cap",), reason)
        if query.event_cap and NAME not in query.statistics:
            raise KeyedError(("statistics",), "list event_total, or drop `event_cap`")

    def readings(
        self, query: QueryConfig, names: Collection[str], users: Sequence[float]
    ) -> Iterator[Wanted]:
        """They read the table that counts users, whose cells are widened so that none wraps."""
        if not (NAME in names and (cap := query.event_cap)):
            return
        typical = max(_typical(cap), _LEAST_TYPICAL)
        for place, count in enumerate(users):
            wanted = partial(Wanted, tables=((place, 0),), cells_per_user=_CELLS_PER_USER, bits=32)
            yield wanted(partial(CappedSum, cap=cap), variance=0.5 / (typical * count) ** 2)
            # A user with just as many events as the cap loses none.
            ends = partial(Histogram, edges=(1, cap + 1), signed=True)
            yield wanted(ends, variance=AT_CAP_WEIGHT / count**2)

    def answer(self, seen: Observation) -> Answers:
        if NAME not in seen.wanted:
            return {}
        users, measurement = seen.users, seen.measurement
        if not (totals := totals_of(measurement, Normal.of(users), Tallies)):
            return {}
        cap = _cap_of(measurement)
        # Every user has an event.
        total = at_least(totals.estimate(users, cap, 0), users, math.inf, 0)
        mean = at_least(totals.mean(users, cap, _MEAN_DIGITS), _ONE, cap, _MEAN_DIGITS)
        # Counters cannot tell the cap from more than it, and everyone is at a cap of 1.
        flags = ["capped"] * (totals.is_capped and (cap > 1 or measurement.plan.masked))
        return {
            NAME: EventTotal(cap=cap, total=total, mean=mean),
            "event_total.total": as_figure(totals, cap, flags),
            "flags": flags,
        }


def _cap_of(measurement: Measurement) -> int:
    layout = measurement.plan.layout
    reading = capped_sum(layout.readings(final=measurement.final), of_events=True)
    return (reading or layout.of(Tallies)[0]).cap
