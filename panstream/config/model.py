"""A whole config, its smaller sections, and the rules that span several."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    model_validator,
)

from panstream.config import values
from panstream.config.budget import least_bytes, most_epsilons, windows_open
from panstream.config.events import EventsConfig
from panstream.config.http import HttpConfig
from panstream.config.kafka import KafkaConfig
from panstream.config.query import QueryConfig
from panstream.config.section import KeyedError, LocalPath, PositiveDuration, Section
from panstream.config.sinks import KafkaSinkConfig, SinkConfig, StdoutSinkConfig
from panstream.config.sketches import MOST_OPEN_BYTES, MOST_OPEN_WINDOWS

# The ledger is also kept in Kafka's offset metadata, which holds 4 KiB.
_MOST_NAME_BYTES = 1000


class BudgetConfig(Section):
    epsilon: Annotated[float, Field(gt=0)]
    period_ms: Annotated[int, PlainValidator(values.period_ms)] = Field(alias="period")


class StateConfig(Section):
    dir: LocalPath
    key_dir: LocalPath | None = None
    checkpoint_every_ms: PositiveDuration = Field(30_000, alias="checkpoint_every")
    on_missing: Literal["fail", "start_fresh"] = "fail"


class Config(Section):
    """Enough for `replay`."""

    version: Annotated[Literal["1"], BeforeValidator(str)] = "1"
    kafka: KafkaConfig | None = None
    events: EventsConfig
    queries: Annotated[tuple[QueryConfig, ...], Field(min_length=1, max_length=50)]
    budget: BudgetConfig | None = None
    state: StateConfig | None = None
    sinks: Annotated[tuple[SinkConfig, ...], Field(min_length=1)] = (
        StdoutSinkConfig(type="stdout"),
    )
    http: HttpConfig = HttpConfig()

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        names = [query.name for query in self.queries]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise KeyedError(("queries", index, "name"), f"{name!r} names two queries")
        if (size := len("".join(names).encode())) > _MOST_NAME_BYTES:
            raise KeyedError(
                ("queries",), f"the names take {size:,} bytes; the limit is {_MOST_NAME_BYTES:,}"
            )
        for index, sink in enumerate(self.sinks):
            if sink in self.sinks[:index]:
                raise KeyedError(("sinks", index), "this sink is listed twice")
        return self

    @model_validator(mode="after")
    def _within_budget(self) -> Self:
        if self.budget is None:
            return self
        for query in self.queries:
            if query.counts_events:
                reason = f"{query.name!r} has `unit: event`, so what one id can lose has no limit"
                raise KeyedError(("budget",), reason)
        period_ms = self.budget.period_ms
        counts = [(q, most_epsilons(q, period_ms)) for q in self.queries]
        loss = sum(Decimal(repr(query.epsilon)) * count for query, count in counts)
        if loss > Decimal(repr(self.budget.epsilon)):
            parts = " + ".join(f"{count:,} x {q.epsilon:g} for {q.name!r}" for q, count in counts)
            raise KeyedError(
                ("budget", "epsilon"),
                f"one id can lose {float(loss):,g} in the period, which is above "
                f"{self.budget.epsilon:g}: {parts} (the windows that the period can touch, "
                "times the groups under user_in_group, x epsilon)",
            )
        return self

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        windows = sum(map(windows_open, self.queries))
        size = sum(windows_open(query) * least_bytes(query) for query in self.queries)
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
            if query.counts_events:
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
        return [f"queries[{index}].{warning}" for index, warning in warnings if warning]


class DaemonConfig(Config):
    """What `run` needs besides."""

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
