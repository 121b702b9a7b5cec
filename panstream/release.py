"""The release record: all that panstream ever says about users. See docs/releases.md."""

import math
from typing import Any

import msgspec

from panstream.clock import MIN_MS, NEVER_MS, to_text

SCHEMA = 1
CONFIDENCE = 0.95
UNITS = ("user", "user_in_group", "event")


class _Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Estimate(_Record, frozen=True, kw_only=True):
    """A value and its interval. `high` is infinite, and null in JSON, when nothing bounds it."""

    value: float
    low: float
    high: float


class CountEstimate(Estimate, frozen=True):
    k: int


class CroppedMean(Estimate, frozen=True):
    crop: int


class Quantile(Estimate, frozen=True):
    q: float


class Difference(Estimate, frozen=True):
    """An estimate that can be negative."""


class Change(_Record, frozen=True, kw_only=True):
    """This figure less another, and that as a share of the other, which must then be above 0."""

    difference: Difference
    relative: Difference | None = None


class Contrast(Change, frozen=True, kw_only=True):
    """A group against its baseline: in conversion where there are steps, and otherwise in users."""

    # What the baseline's users were multiplied by, to allow for an uneven `split`.
    scale: float | None = None
    # Of the total for each user: each of the first step, where there are steps.
    amount: Change | None = None


class Growth(_Record, frozen=True, kw_only=True):
    """Against the window before. `retention` is the share of that window's users who came back."""

    gained: Estimate
    retained: Estimate
    lost: Estimate
    retention: Estimate


class Amount(_Record, frozen=True, kw_only=True):
    """Of each user's total in the window, which counts up to `cap`."""

    cap: float
    total: Estimate | None = None
    mean: Estimate | None = None
    quantiles: list[Quantile] | None = None
    at_cap: Estimate | None = None


class EventTotal(_Record, frozen=True, kw_only=True):
    """Of each user's events in the window, which count up to `cap`."""

    cap: int
    total: Estimate
    mean: Estimate


class Operand(_Record, frozen=True, kw_only=True):
    """One side of a ratio. `cap` is set where each user counts in the figure only up to that."""

    query: str
    figure: str
    cap: float | None = None


class Divides(_Record, frozen=True, kw_only=True):
    """What a ratio divides. It is a `share` if both sides are people, or totals of one kind."""

    of: Operand
    to: Operand
    share: bool


class Step(_Record, frozen=True, kw_only=True):
    """A group's place among the steps, from 1. Only those of a `funnel` are `nested`."""

    number: int
    count: int
    nested: bool


class Conversion(_Record, frozen=True, kw_only=True):
    """A share is above 1 only under the flag `not_nested`."""

    from_first: Estimate
    from_previous: Estimate


class Mass(_Record, frozen=True, kw_only=True):
    k: int
    p: float


class Component(_Record, frozen=True, kw_only=True):
    weight: float
    form: str
    mean: float
    variance: float
    probabilities: list[float]


class Mixture(_Record, frozen=True, kw_only=True):
    components: list[Component]
    pmf: list[Mass]
    distance: float
    distance_low: float | None = None
    distance_high: float | None = None


class Pbd(_Record, frozen=True, kw_only=True):
    form: str
    mean: float
    variance: float
    probabilities: list[float]
    pmf: list[Mass]
    distance: float
    # The interval of the curve's distance from the true shares. Releases before 0.5.0 have none.
    distance_low: float | None = None
    distance_high: float | None = None
    # The whole interval is close. Where there is none, noise could explain the distance.
    fits: bool
    # The curve could be close or distant.
    inconclusive: bool = False
    mixture: Mixture | None = None


class Statistics(_Record, frozen=True, kw_only=True):
    """A statistic that the query did not ask for is None, and absent from the JSON."""

    distinct_users: Estimate | None = None
    incidence: list[CountEstimate] | None = None
    heavy_hitters: list[CountEstimate] | None = None
    cropped_mean: CroppedMean | None = None


class Window(_Record, frozen=True, kw_only=True):
    start: str | None
    end: str | None
    # The zone of the query's calendar. Windows that opened before 0.7.0 have none, nor has `all`.
    timezone: str | None = None

    @classmethod
    def of(cls, start_ms: int, end_ms: int, timezone: str | None) -> "Window":
        start = instant(start_ms)
        return cls(start=start, end=instant(end_ms), timezone=timezone if start else None)


class Events(_Record, frozen=True, kw_only=True):
    """The events of one step, and their running total."""

    step: Window
    count: Estimate
    total: Estimate
    # The step's true count, plus one independent draw with P(z) ~ exp(-rate * |z|) for each rate.
    noisy_count: int
    noise_rates: list[float]


class Privacy(_Record, frozen=True, kw_only=True):
    epsilon: float
    state: float
    released: float
    intrusions: int
    # One of UNITS. With "user_in_group" each group costs a user `epsilon` anew. With "event",
    # `epsilon` protects one event, not a user.
    unit: str = "user"
    # Set where the query draws on the budget. All figures are then the whole budget's.
    delta: float | None = None
    period: str | None = None
    # Set where the tables were masked, and the keeper added the noise.
    keeper: bool = False


class Release(_Record, frozen=True, kw_only=True):
    """What one query publishes about one window at one time."""

    schema: int
    id: str
    source: str
    query: str
    group: dict[str, str]
    # Set where the group is an entry of a list that surveys find: the most entries that it has.
    top: int | None = None
    window: Window
    as_of: str | None
    sequence: int
    final: bool
    confidence: float
    distinct_users: Estimate | None = None
    incidence: list[CountEstimate] | None = None
    heavy_hitters: list[CountEstimate] | None = None
    cropped_mean: CroppedMean | None = None
    pbd: Pbd | None = None
    fractions: Statistics | None = None
    events: Events | None = None
    event_total: EventTotal | None = None
    amount: Amount | None = None
    growth: Growth | None = None
    # Of a cohort, against its size at age 0.
    retention: Estimate | None = None
    step: Step | None = None
    conversion: Conversion | None = None
    versus_baseline: Contrast | None = None
    # Of distinct users, against the window before.
    change: Change | None = None
    ratio: Estimate | None = None
    # Releases before 0.6.0 have none, and their ratios are all of users.
    divides: Divides | None = None
    # The figures of a question that has no field of its own. No built-in question uses it.
    extra: dict[str, Estimate] | None = None
    # The share of users that it was measured on, where the query draws on the budget.
    sample: float | None = None
    privacy: Privacy
    flags: list[str]

    def to_json(self) -> str:
        """One line, as the sinks write it."""
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, line: str | bytes) -> "Release":
        """Read one line of a release file. Unknown fields are ignored."""
        try:
            return msgspec.json.decode(line, type=cls)
        except msgspec.ValidationError:  # as with an unbounded `high`, which is null
            return msgspec.convert(_restore_unbounded(msgspec.json.decode(line)), cls)


def instant(instant_ms: int) -> str | None:
    """A time as a release writes it. The bounds of the window `all` are None."""
    return None if instant_ms in (MIN_MS, NEVER_MS) else to_text(instant_ms)


def _restore_unbounded(node: Any) -> Any:
    if isinstance(node, list):
        return [_restore_unbounded(item) for item in node]
    if isinstance(node, dict):
        if "value" in node and node.get("high", 0) is None:
            return node | {"high": math.inf}
        return {key: _restore_unbounded(item) for key, item in node.items()}
    return node
