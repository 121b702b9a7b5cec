"""A whole config, its smaller sections, and the rules that span several."""

import math
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticKnownError

from panstream.config import values
from panstream.config.budget import (
    LEAST_TO_DRAW,
    BudgetConfig,
    least_bytes,
    most_epsilons,
    own_loss,
    windows_open,
)
from panstream.config.events import EventsConfig
from panstream.config.http import HttpConfig
from panstream.config.kafka import KafkaConfig
from panstream.config.keeper import KeeperConfig
from panstream.config.query import STATISTICS, QueryConfig
from panstream.config.ratios import RatioConfig
from panstream.config.section import KeyedError, LocalPath, OneOrMore, PositiveDuration, Section
from panstream.config.sinks import KafkaSinkConfig, SinkConfig, StdoutSinkConfig
from panstream.config.sketches import MOST_OPEN_BYTES, MOST_OPEN_WINDOWS
from panstream.core.names import MOST_TIMED_PADS, Unit
from panstream.questions.catalogue import QUESTIONS, statistics, tables_of

MOST_QUERIES = 200


def _statistic(name: object) -> str:
    *others, last = names = list(statistics())
    if not isinstance(name, str) or name not in names:
        expected = f"{', '.join(map(repr, others))} or {last!r}"
        raise PydanticKnownError("literal_error", {"expected": expected})
    return name


Statistics = Annotated[
    tuple[Annotated[str, PlainValidator(_statistic)], ...], Field(min_length=1), OneOrMore
]


class CheckedQuery(QueryConfig):
    """A query that every question has checked."""

    statistics: Statistics = STATISTICS
    interim_statistics: Statistics = ("distinct_users",)

    @model_validator(mode="before")
    @classmethod
    def _of_a_funnel(cls, keys: object) -> object:
        """A funnel counts users alone, so that is its default."""
        if isinstance(keys, dict) and isinstance(groups := keys.get("group_by"), dict):
            return {"statistics": ["distinct_users"]} | keys if groups.get("funnel") else keys
        return keys

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        for question in QUESTIONS:
            question.check(self)
        return self


class StateConfig(Section):
    dir: LocalPath
    key_dir: LocalPath | None = None
    checkpoint_every_ms: PositiveDuration = Field(30_000, alias="checkpoint_every")
    on_missing: Literal["fail", "start_fresh"] = "fail"
    accept_unwiped_memory: bool = False


class Config(Section):
    """A whole config, with all that `replay` needs."""

    version: Annotated[Literal["1"], BeforeValidator(str)] = "1"
    kafka: KafkaConfig | None = None
    events: EventsConfig
    keeper: KeeperConfig | None = None
    queries: Annotated[tuple[CheckedQuery, ...], Field(min_length=1, max_length=MOST_QUERIES)]
    ratios: Annotated[tuple[RatioConfig, ...], Field(max_length=MOST_QUERIES)] = ()
    budget: BudgetConfig | None = None
    state: StateConfig | None = None
    sinks: Annotated[tuple[SinkConfig, ...], Field(min_length=1)] = (
        StdoutSinkConfig(type="stdout"),
    )
    http: HttpConfig = HttpConfig()

    @field_validator("keeper", mode="before")
    @classmethod
    def _given(cls, value: object, info: ValidationInfo) -> object:
        """Refuse a blank section in a file, since a template's gap would change the guarantee."""
        if value is None and info.context:
            raise ValueError("give its url and token, or leave the key out")
        return value

    @field_validator("queries")
    @classmethod
    def _masking(cls, queries: tuple[CheckedQuery, ...], info: ValidationInfo) -> object:
        has_one = info.data.get("keeper") is not None
        return tuple(query.with_keeper(has_one=has_one) for query in queries)

    @model_validator(mode="after")
    def _suits_its_cells(self) -> Self:
        if self.keeper and not self.budget:
            raise KeyedError(("keeper",), "it serves queries that draw on a `budget`, so add one")
        for index, query in enumerate(self.queries):
            if query.unit is Unit.USER and not (query.masked or query.has_guess):
                raise KeyedError(("queries", index, "expected_users"), "this key is required")
            for name in (*query.statistics, *query.interim_statistics) if query.masked else ():
                if not statistics()[statistics()[name].made_of or name].masked_variance:
                    raise KeyedError(("queries", index, "statistics"), f"no keeper can read {name}")
        return self

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        names = [query.name for query in self.queries]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise KeyedError(("queries", index, "name"), f"{name!r} names two queries")
        for question in QUESTIONS:
            question.check_together(self)
        for index, sink in enumerate(self.sinks):
            if sink in self.sinks[:index]:
                raise KeyedError(("sinks", index), "this sink is listed twice")
        return self

    @model_validator(mode="after")
    def _within_budget(self) -> Self:
        drawing = [index for index, query in enumerate(self.queries) if query.draws]
        if self.budget is None:
            for index in drawing:
                reason = "this key is required, unless the config has a `budget` to draw on"
                raise KeyedError(("queries", index, "epsilon"), reason)
            return self
        for query in self.queries:
            if query.unit is Unit.EVENT:
                reason = (
                    f"{query.name!r} has `unit: event`, so what one id can lose has no limit: it "
                    "protects each event and no person. Count events in a config of their own"
                )
                raise KeyedError(("budget",), reason)
        period_ms, breaches = self.budget.period_ms, self.budget.breaches
        loss, limit = (
            breaches * own_loss(self.queries, period_ms),
            Decimal(repr(self.budget.epsilon)),
        )
        if not self.budget.has_room_for(self.queries):
            parts = " + ".join(
                f"{breaches * most_epsilons(q, period_ms):,} x {q.epsilon:g} for {q.name!r}"
                for q in self.queries
                if q.epsilon
            )
            verdict = "is above" if loss > limit else "leaves the other queries nothing of"
            raise KeyedError(
                ("budget", "epsilon"),
                f"one id can lose {float(loss):,g} in the period, which {verdict} "
                f"{self.budget.epsilon:g}: {parts} (the windows that the period can touch, "
                "times the groups under user_in_group and the breaches, x epsilon)"
                if parts
                else f"it is below {LEAST_TO_DRAW}, where only noise is left",
            )
        return self

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        queries = tables_of(self.queries)
        windows = sum(map(windows_open, queries))
        size = sum(windows_open(query) * least_bytes(query) for query in queries)
        if windows > MOST_OPEN_WINDOWS or size > MOST_OPEN_BYTES:
            raise KeyedError(
                ("queries",),
                f"{windows:,} windows would be open at once, in at least {size / 2**30:,.1f} GiB; "
                f"the limits are {MOST_OPEN_WINDOWS:,} and {MOST_OPEN_BYTES >> 30} GiB. Use fewer "
                "groups, a shorter grace, a longer slide, or a lower sketches.max_cells",
            )
        return self

    @model_validator(mode="after")
    def _shardable(self) -> Self:
        if self.kafka is None or not self.kafka.sharded:
            return self
        for index, query in enumerate(self.queries):
            if query.unit is Unit.EVENT:
                reason = "events cannot be counted in shards; use `scale: single`"
                raise KeyedError(("queries", index, "unit"), reason)
            if query.dense_size:
                raise KeyedError(
                    ("queries", index, "universe", "dense_ids"),
                    "every shard would need a cell for every id; leave it out, "
                    "or use `scale: single`",
                )
        if values.KEY in self.events.user and self.events.key_format != "text":
            raise KeyedError(
                ("events", "key_format"),
                f"producers partition by the bytes of a {self.events.key_format} key, and shards "
                "by the id's text; key the topic by that text, or use `scale: single`",
            )
        for index, sink in enumerate(self.sinks):
            if isinstance(sink, KafkaSinkConfig) and sink.topic == self.kafka.reports_topic:
                raise KeyedError(("sinks", index, "topic"), f"{sink.topic!r} is kafka.shard_topic")
        return self

    def warnings(self) -> list[str]:
        warnings = [(index, query.warning()) for index, query in enumerate(self.queries)]
        texts = [f"queries[{index}].{warning}" for index, warning in warnings if warning]
        return [*texts, *self._pad_warnings()]

    def _pad_warnings(self) -> list[str]:
        masked = [q for q in tables_of(self.queries) if q.masked and q.window != "all"]
        longest_ms = max((query.length_ms + query.grace_ms for query in masked), default=0)
        if not self.keeper or longest_ms <= MOST_TIMED_PADS * self.keeper.pad_every_ms:
            return []
        return [
            f"keeper.pad_every: a window takes at most {MOST_TIMED_PADS:,} timed pads, so the "
            "longest windows go without them towards their end; set it to "
            f"{math.ceil(longest_ms / MOST_TIMED_PADS / 1000)}s or more"
        ]


class DaemonConfig(Config):
    """A config with what `run` needs besides."""

    kafka: KafkaConfig
    state: StateConfig

    @model_validator(mode="after")
    def _streamable(self) -> Self:
        for index, query in enumerate(self.queries):
            if query.window == "all":
                raise KeyedError(
                    ("queries", index, "window"),
                    "`all` is for replay alone; give a length, or {start: ..., end: ...}",
                )
        for index, sink in enumerate(self.sinks):
            if isinstance(sink, KafkaSinkConfig) and sink.topic in self.kafka.topics:
                raise KeyedError(("sinks", index, "topic"), f"{sink.topic!r} is a source topic")
        return self
