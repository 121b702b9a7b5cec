"""The facts of a config that a privacy officer asks for, in plain words. See docs/privacy.md."""

import contextlib
import math
from collections.abc import Mapping
from typing import NamedTuple

from panstream.config.budget import most_epsilons, own_loss
from panstream.config.model import Config
from panstream.config.query import QueryConfig
from panstream.config.sinks import FileSinkConfig, KafkaSinkConfig, SinkConfig, SqlSinkConfig
from panstream.config.values import Period, Span, period_ms
from panstream.core.names import Role, Unit
from panstream.planning.budget.spent import Spent
from panstream.questions.catalogue import fields_of, statistics
from panstream.questions.funnels import ON_ITS_OWN
from panstream.report import words
from panstream.report.html import render
from panstream.state.store import Store

_YEAR = "12mo"


class QueryFacts(NamedTuple):
    name: str
    what: str
    window: str
    kept: str
    cost: str


def render_statement(
    name: str, config: Config, spent: Spent | str, retention: Mapping[str, str], made_ms: int
) -> str:
    """Write the statement. `spent` may say why it is unknown, and `retention` is by topic.

    No value of a filter or a group is shown, since one could be an id.
    """
    budget = config.budget
    period = budget.period if budget else _YEAR
    epsilon = budget.epsilon if budget else float(own_loss(_of_people(config), period_ms(period)))
    events = config.events
    return render(
        "statement.html",
        name=name,
        config=config,
        made_ms=made_ms,
        other_fields=sorted({path for query in config.queries for path in _paths(query)}),
        user_fields=events.user,
        published=[_published(query, period) for query in config.queries],
        surveyed=list(dict.fromkeys(query.top.field for query in config.queries if query.top)),
        sinks=[_sink(sink) for sink in config.sinks],
        retention=retention,
        period=words.period(period),
        epsilon=epsilon,
        has_people=bool(_of_people(config)),
        has_delta=any(query.draws for query in config.queries),
        event_queries=[query.name for query in config.queries if query.unit is Unit.EVENT],
        beliefs={prior: _belief(prior / 100, epsilon) for prior in (1, 10, 50)},
        spent=spent,
        masked=any(query.masked for query in config.queries),
        own_queries=[query.name for query in config.queries if not query.draws],
        had_noisy=isinstance(spent, Spent) and bool(spent.state or spent.own),
        had_masked=isinstance(spent, Spent) and spent.keeper,
        one_machine=_is_on_one_machine(config),
    )


def _is_on_one_machine(config: Config) -> bool:
    if config.keeper and config.keeper.is_on_loopback:
        return True
    with contextlib.suppress(OSError):
        return bool(config.keeper and config.state and Store(config.state).has_keeper_here)
    return False


def _paths(query: QueryConfig) -> set[str]:
    listed = [query.top.field] if query.top else []
    return {path for path, _ in query.conditions}.union(listed, *fields_of(query))


def _of_people(config: Config) -> list[QueryConfig]:
    return [query for query in config.queries if query.unit is Unit.USER]


def _belief(prior: float, epsilon: float) -> str:
    """How sure an observer can become. It is rounded up, so that it never claims too much."""
    percent = math.ceil(1000 * prior / (prior + (1 - prior) * math.exp(-epsilon))) / 10
    return f"{percent:g}% sure" if percent < 100 else "all but certain"


def _published(query: QueryConfig, period: str) -> QueryFacts:
    parts = dict.fromkeys(statistics()[name].words.format(query=query) for name in query.statistics)
    what = "how many events there were" if query.unit is Unit.EVENT else ", ".join(parts)
    what += ", in some events only" * bool(query.where)
    if query.group_by and query.top:
        what += f", for up to {words.counted(query.top.count, 'value')} of {query.top.field}"
        what += " that surveys find, each named"
        what += ", and for the other values together" * query.group_by.other
        what += ", and in total" * query.group_by.total
    elif query.group_by:
        what += f", in {words.counted(len(query.groups), 'group')}"
    if query.group_by and query.group_by.steps and query.unit is Unit.USER:
        what += f". {ON_ITS_OWN}"
    cost = "shares the budget"
    if query.epsilon and query.unit is Unit.EVENT:
        cost = f"{query.epsilon:g} for each event"
    elif query.epsilon:
        times = words.counted(most_epsilons(query, period_ms(period)), "time")
        cost = f"{query.epsilon:g}, up to {times}"
    return QueryFacts(query.name, what, _window(query), _kept(query), cost)


def _window(query: QueryConfig) -> str:
    if isinstance(query.window, Span):
        return words.window(query.window)
    if not isinstance(query.window, Period):
        return "all events"
    return _length(query.window) + (f", every {_length(query.slide)}" if query.slide else "")


def _length(period: Period) -> str:
    if period.unit == "ms":
        return words.exact_duration(period.count)
    return words.period(f"{period.count}{period.unit}")


def _kept(query: QueryConfig) -> str:
    """Until when a window's events are in some table. A growth table spans the next window too."""
    if query.window == "all":
        return "the run ends"
    end = "the next window ends" if Role.GROWTH in query.roles else "the window ends"
    return f"{words.exact_duration(query.grace_ms)} after {end}" if query.grace_ms else end


def _sink(sink: SinkConfig) -> str:
    if isinstance(sink, FileSinkConfig):
        return f"the file {sink.path.name}"
    if isinstance(sink, SqlSinkConfig):
        return f"the table {sink.table} in {sink.place}"
    return f"the topic {sink.topic}" if isinstance(sink, KafkaSinkConfig) else "standard output"
