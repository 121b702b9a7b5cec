"""One entry of `queries`."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    GetPydanticSchema,
    PlainValidator,
    PrivateAttr,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from panstream.clock import UNIT_MS
from panstream.config import values
from panstream.config.filters import ConditionConfig, Where
from panstream.config.groups import TOTAL, CohortConfig, Declared, GroupByConfig, TopConfig
from panstream.config.section import (
    Duration,
    FieldPath,
    KeyedError,
    OneOrMore,
    PositiveDuration,
    Section,
    Zone,
)
from panstream.config.sketches import SketchesConfig
from panstream.config.values import Period, Span, Weekday
from panstream.core.names import NEVER_MS, Role, Unit

# Those that a query has unless it lists its own.
STATISTICS: tuple[str, ...] = (
    "distinct_users",
    "incidence",
    "heavy_hitters",
    "cropped_mean",
    "pbd",
)
MUST_TUMBLE = "it needs windows that follow each other, such as `window: 1w` with no slide"

MOST_RELEASES_PER_WINDOW = 10_000
MOST_OVERLAP = 400
_FEWEST_DENSE_IDS = 10
WEAK_EPSILON = 10
# What masked tables expect of each group where the config does not say.
UNGUESSED_USERS = 10_000
# A step is this many default graces long. Growth needs a noisier table under any longer grace.
GRACES_PER_STEP = 24
# A list's first entry is taken to have this share of the query's users, and the others to follow
# Zipf's law.
_FIRST_ENTRY = 0.25
# It is read as a keyword, so that a wrong one is reported as other keywords are.
_UNIT_WORD = Annotated[Literal["user", "event"], AfterValidator(lambda word: Unit(word))]
_UNIT = GetPydanticSchema(lambda _, read: read(_UNIT_WORD))
Users = Annotated[int, Field(gt=0, le=10**12)]


_USERS = TypeAdapter(Users)
_USERS_BY_GROUP = TypeAdapter(dict[str, Users])


def _users_or_map(value: object) -> int | dict[str, int]:
    """Read a number or a map of them. A union would report a bad value once for each form."""
    if isinstance(value, dict):
        return _USERS_BY_GROUP.validate_python(value)
    return int(_USERS.validate_python(value))


def _default_grace_ms(earlier: dict[str, Any]) -> int:
    """A share of the time from one final count to the next, from a minute to an hour.

    `earlier` has the keys that are declared before `grace`.
    """
    step = earlier.get("slide") or earlier.get("window")
    step_ms = step.longest_ms if isinstance(step, Period | Span) else 0
    if earlier.get("unit") == "event":
        step_ms = earlier.get("publish_every_ms") or step_ms
    seconds = step_ms // GRACES_PER_STEP // UNIT_MS["s"]
    return min(max(seconds * UNIT_MS["s"], UNIT_MS["m"]), UNIT_MS["h"])


class UniverseConfig(Section):
    size: Annotated[int, Field(ge=10, le=10**12)]
    dense_ids: bool = False


class AmountConfig(Section):
    field: Annotated[tuple[FieldPath, ...], Field(min_length=1, max_length=20), OneOrMore]
    cap: Annotated[float, Field(gt=0, le=1e18)]
    scale: Annotated[float, Field(ge=-1e18, le=1e18)] = 1.0

    @field_validator("scale")
    @classmethod
    def _not_zero(cls, value: float) -> float:
        if not value:
            raise ValueError("0 would leave no amount; use 0.01 for cents, or -1 for refunds")
        return value


class QueryConfig(Section):
    """A query's keys, and the rules that hold whatever it asks. `CheckedQuery` adds the rest."""

    # A question can describe further tables as a subclass, with other values of these.
    role: ClassVar[Role] = Role.MAIN
    users_factor: ClassVar[float] = 1
    weight_factor: ClassVar[float] = 1

    name: Annotated[str, Field(min_length=1, max_length=100)]
    timezone: Zone = "UTC"
    window: Period | Span | Literal["all"]
    slide: Period | None = None
    week_starts: Weekday = "monday"
    # Without one, the query draws on the config's budget.
    epsilon: Annotated[float, Field(gt=0, le=100)] | None = None
    weight: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    unit: Annotated[Unit, _UNIT] = Unit.USER
    # Required, unless events are counted or the tables are masked.
    expected_users: Annotated[int | dict[str, int], PlainValidator(_users_or_map)] = Field(
        default_factory=lambda: UNGUESSED_USERS
    )
    statistics: tuple[str, ...] = STATISTICS
    max_count: Annotated[int, Field(gt=0, le=1000)] = 10
    crop: Annotated[int, Field(gt=0, le=100)] = 5
    event_cap: Annotated[int, Field(gt=0, le=1000)] | None = None
    publish_every_ms: PositiveDuration | None = Field(None, alias="publish_every")
    interim_statistics: tuple[str, ...] = ("distinct_users",)
    grace_ms: Duration = Field(default_factory=_default_grace_ms, alias="grace")
    provisional_after_ms: Duration | None = Field(None, alias="provisional_after")
    where: Where = Field({})
    amount: AmountConfig | None = None
    group_by: GroupByConfig | None = None
    min_users: Users | None = None
    universe: UniverseConfig | None = None
    sketches: SketchesConfig = SketchesConfig()
    _masked: bool = PrivateAttr(default=False)
    _entries: tuple[str, ...] | None = PrivateAttr(default=None)

    @field_validator("window", mode="plain")
    @classmethod
    def _window(cls, value: object, info: ValidationInfo) -> Period | Span | Literal["all"]:
        return values.window(value, info.data.get("timezone", "UTC"))

    @field_validator("slide", mode="plain")
    @classmethod
    def _slide(cls, value: object, info: ValidationInfo) -> Period | None:
        window, timezone = info.data.get("window"), info.data.get("timezone", "UTC")
        if value is None or window is None:
            return None
        slide = values.window(value, timezone)
        if not isinstance(slide, Period) or not isinstance(window, Period):
            raise ValueError("a rolling window and its slide are both lengths, such as 28d and 1d")
        units = {window.unit, slide.unit}
        if len(units) > 1 and ("mo" in units or ("ms" in units and timezone != "UTC")):
            raise ValueError("months and local days vary in length; use one unit in both keys")
        overlap, rest = divmod(window.longest_ms, slide.longest_ms)
        if rest or overlap > MOST_OVERLAP:
            raise ValueError(f"the window must be 1 to {MOST_OVERLAP} whole slides long")
        return slide

    @field_validator("name")
    @classmethod
    def _printable(cls, value: str) -> str:
        if not value.isprintable():
            raise ValueError(f"{value!r} holds a control character")
        return value

    @field_validator("epsilon", mode="before")
    @classmethod
    def _given(cls, value: object) -> object:
        if value is None:
            raise ValueError("a value is required; to draw on the budget, leave the key out")
        return value

    @field_validator("epsilon")
    @classmethod
    def _measurable(cls, value: float | None) -> float | None:
        if value is not None and value < 0.001:
            raise ValueError(f"{value} is below 0.001, where only noise is left")
        return value

    @field_validator("publish_every_ms")
    @classmethod
    def _fits_window(cls, value: int | None, info: ValidationInfo) -> int | None:
        window = info.data.get("window")
        if value is None or window is None:
            return value
        if window == "all":
            raise ValueError("the window `all` has no interim releases")
        if info.data.get("slide"):
            raise ValueError("a rolling window has no interim releases; use a shorter slide")
        if value > window.longest_ms:
            raise ValueError("it is longer than the window")
        if (releases := math.ceil(window.longest_ms / value)) > MOST_RELEASES_PER_WINDOW:
            raise ValueError(
                f"{releases:,} releases per window is more than {MOST_RELEASES_PER_WINDOW:,}"
            )
        return value

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.unit is Unit.USER and not (self.draws or self.has_guess):
            raise KeyedError(("expected_users",), "this key is required")
        if self.draws and self.sketches.released_share:
            raise KeyedError(("sketches", "released_share"), "the budget has one split for all")
        if not self.draws and self.weight != 1:
            raise KeyedError(("weight",), "it is for a query with no `epsilon` of its own")
        step = self.slide or self.window
        in_days = isinstance(step, Period) and step.unit == "d" and step.count % 7 == 0
        if in_days and "week_starts" in self.model_fields_set:
            raise KeyedError(("week_starts",), "it moves windows in weeks, so write 1w for 7d")
        after_ms = self.provisional_after_ms
        if after_ms is not None and (after_ms >= self.grace_ms or self.window == "all"):
            raise KeyedError(("provisional_after",), "it needs a window with a longer `grace`")
        return self

    @model_validator(mode="after")
    def _every_group_has_room(self) -> Self:
        names = [group.name for group in self.groups]
        if isinstance(given := self.expected_users, dict):
            if self.top:
                raise KeyedError(("expected_users",), "give one number, for the whole query")
            if not self.group_by:
                raise KeyedError(("expected_users",), "a map needs `group_by`; give one number")
            for name in given.keys() - {*names, "default"}:
                raise KeyedError(("expected_users", name), f"no such group; one is {names[0]!r}")
            for group in self.groups:
                if group.labels and not given.keys() & {group.name, "default"}:
                    reason = f"give a number for {group.name!r}, or a `default`"
                    raise KeyedError(("expected_users",), reason)
        sharing = len(names) if self.splits_users else 1
        if self.dense_size and self.dense_size < _FEWEST_DENSE_IDS * sharing:
            reason = f"dense ids need {_FEWEST_DENSE_IDS} for each of the {sharing} groups"
            raise KeyedError(("universe", "size"), reason)
        return self

    @model_validator(mode="after")
    def _primes_tell_counts_apart(self) -> Self:
        primes, key = self.sketches.primes, ("sketches", "primes")
        if primes is None:
            return self
        if len(set(primes)) < len(primes):
            raise KeyedError(key, "a prime is listed twice")
        if len(primes) == 2:
            raise KeyedError(key, "give one prime, or at least three")
        highest = max(self.crop, self.max_count if len(primes) == 1 else 0)
        if min(primes) <= 2 * highest:
            raise KeyedError(key, f"{min(primes)} is not above twice the count {highest}")
        return self

    @cached_property
    def groups(self) -> list[Declared]:
        if self.group_by and self._entries is not None:
            return self.group_by.listed(self._entries)
        return self.group_by.declared() if self.group_by else [Declared({})]

    @cached_property
    def users_by_group(self) -> list[int]:
        """The users that each group expects. By default the total expects those of all groups."""
        given = self.expected_users
        if self.top and isinstance(given, int):
            entries = [math.ceil(_FIRST_ENTRY * given / (n + 1)) for n in range(self.top.count)]
            return [entries[slot] if slot < len(entries) else given for slot in self.slots]
        numbers = given if isinstance(given, dict) else {"default": given}
        own = [numbers.get(g.name) or numbers["default"] for g in self.groups if g.labels]
        if len(own) < len(self.groups):
            own.append(numbers.get(TOTAL) or sum(own) or numbers["default"])
        return own

    @property
    def conditions(self) -> list[tuple[str, ConditionConfig]]:
        """The conditions of all its filters, with the field that each reads."""
        filters = [part for group in self.groups for part in (*group.where, *group.unless)]
        return [item for where in (self.where, *filters) for item in where.items()]

    @property
    def cohort(self) -> CohortConfig | None:
        return self.group_by.cohort if self.group_by else None

    @property
    def top(self) -> TopConfig | None:
        return self.group_by.top if self.group_by else None

    def with_entries(self, values: Sequence[str]) -> Self:
        """The query as one window takes it: with the values of its list, the largest first."""
        query = self.model_copy()
        query._entries = tuple(values)
        for cached in ("groups", "users_by_group"):
            vars(query).pop(cached, None)
        return query

    @property
    def slots(self) -> Sequence[int]:
        """Each group's place among those that the config has room for. A list may not be full."""
        if not self.top or self._entries is None:
            return range(len(self.groups))
        others = len(self.groups) - len(self._entries)
        return [*range(len(self._entries)), *range(self.top.count, self.top.count + others)]

    @property
    def draws(self) -> bool:
        return self.epsilon is None

    @property
    def masked(self) -> bool:
        """Whether its tables are masked, as those that draw on the budget are with a `keeper`."""
        return self._masked

    def with_keeper(self, *, has_one: bool = True) -> Self:
        query = self.model_copy()
        query._masked = has_one and self.draws
        return query

    @property
    def is_funnel(self) -> bool:
        return bool(self.group_by and self.group_by.funnel)

    @property
    def has_guess(self) -> bool:
        return "expected_users" in self.model_fields_set

    @property
    def roles(self) -> set[Role]:
        """The roles of the tables that share its epsilon."""
        return {Role.MAIN, self.role, *(role for role in Role if role in self.statistics)}

    @property
    def tumbles(self) -> bool:
        """Whether its windows follow each other, with no overlap."""
        return isinstance(self.window, Period) and self.overlap == 1

    @property
    def length_ms(self) -> int:
        """The longest that one of its windows can be."""
        return NEVER_MS if self.window == "all" else self.window.longest_ms

    def interims(self, length_ms: int) -> int:
        """How many releases a window this long can have before its final one."""
        every_ms = self.publish_every_ms
        on_grid = math.ceil(length_ms / every_ms) - 1 if every_ms else 0
        return on_grid + (self.provisional_after_ms is not None)

    @property
    def steps(self) -> int:
        """The most releases that a window can have."""
        if self.window == "all" or not self.publish_every_ms:
            return 1
        return math.ceil(self.window.longest_ms / self.publish_every_ms)

    @property
    def splits_users(self) -> bool:
        """Whether each user is sampled into one group, so that the groups share one epsilon."""
        return self.draws or not self.group_by or self.group_by.unit == "user"

    @property
    def epsilons_per_window(self) -> int:
        return 1 if self.splits_users else len(self.groups)

    @property
    def overlap(self) -> int:
        """How many windows hold each instant."""
        if self.slide is None or self.window == "all":
            return 1
        return self.window.longest_ms // self.slide.longest_ms

    @property
    def dense_size(self) -> int | None:
        """How many ids get a cell of their own. Under a budget, even dense ids are hashed."""
        return None if self.draws else self.ids_below

    @property
    def ids_below(self) -> int | None:
        return self.universe.size if self.universe and self.universe.dense_ids else None

    @property
    def fixed_span(self) -> Span | None:
        return self.window if isinstance(self.window, Span) else None

    def warning(self) -> str | None:
        if self.draws and self.group_by and self.group_by.unit != "user":
            return "group_by.unit: it has no effect, since the budget covers all groups together"
        if self.epsilon and self.epsilon > WEAK_EPSILON:
            return f"epsilon: {self.epsilon:g} is above {WEAK_EPSILON}, which protects very little"
        if self.group_by and self.group_by.order_can_change:
            return (
                "group_by.steps: tools such as Helm sort a map, which would change the order of "
                "the steps; write them as a list, as in [{name: viewed, where: {event: view}}]"
            )
        has_total = not self.group_by or self.group_by.total
        if self.unit is Unit.EVENT and not self.where and has_total:
            return (
                "unit: with no `where`, the count of all events is not protected, since the "
                "metrics and the offsets show the number of records exactly"
            )
        return None
