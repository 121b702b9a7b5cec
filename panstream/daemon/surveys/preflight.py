"""Tells `check --connect` whether the topics keep enough for each list's surveys.

It goes by offsets, the topics' settings and the config, and reads no record.
"""

from collections.abc import AsyncIterator

from panstream.clock import now_ms
from panstream.config.calendar import span_from
from panstream.config.groups import MOST_SURVEYED
from panstream.config.model import DaemonConfig
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.budget.spending import Spending
from panstream.core.samplers import SYSTEM_ENTROPY
from panstream.daemon.kafka.connection import KafkaUnavailableError, connected, make_lone_consumer
from panstream.daemon.kafka.retention import duration_text, kept_ms
from panstream.daemon.kafka.source import KafkaSource, assign_all
from panstream.errors import PanstreamError
from panstream.planning.budget.allocator import Allocator
from panstream.planning.budget.refusals import SkippedError
from panstream.planning.inputs import Inputs
from panstream.questions.catalogue import tables_of
from panstream.windows.sizing import users_by_query

# A survey is of use if it can name a value that one voter in so many has.
_VOTERS_FOR_EACH = 10


async def survey_findings(config: DaemonConfig) -> AsyncIterator[str]:
    kafka = config.kafka
    if not (lists := [query for query in config.queries if query.top]):
        return
    try:
        async with connected(make_lone_consumer(kafka), kafka) as consumer:
            await assign_all(consumer, kafka)
            extents = await KafkaSource(consumer, kafka).extents()
    except KafkaUnavailableError as error:
        raise PanstreamError(str(error)) from None
    records = min(sum(end - first for first, end in extents.values()), MOST_SURVEYED)
    times_ms = [await kept_ms(kafka, topic) for topic in kafka.topics]
    longest_ms = None if None in times_ms else max(ms or 0 for ms in times_ms)
    for query in lists:
        try:
            threshold = _threshold(config, query)
        except SkippedError as error:
            yield f"warning: {error}"
            continue
        subject = f"a survey of query {query.name!r}, in which a value needs {threshold:,} votes"
        if lack := _lack(config, query, _VOTERS_FOR_EACH * threshold, records, longest_ms):
            yield f"warning: Kafka keeps too little for {subject}: {lack}"
        else:
            yield f"Kafka has {records:,} records for {subject}"


def _threshold(config: DaemonConfig, query: QueryConfig) -> int:
    tables = {table.name: table for table in tables_of(config.queries)}
    inputs = Inputs(Spending(), users_by_query(tables, {})[0])
    window = query.fixed_span or span_from(query, now_ms()) or Span(0, 1)
    allocator = Allocator(tables.values(), config.budget, SYSTEM_ENTROPY)
    return allocator.survey(query, window, inputs, window.start_ms).threshold


def _lack(
    config: DaemonConfig, query: QueryConfig, voters: int, records: int, longest_ms: int | None
) -> str | None:
    """Why a survey cannot expect so many voters, if it cannot."""
    if config.kafka.trim_source:
        return "kafka.trim_source deletes the records that it would read again"
    assert isinstance(query.expected_users, int)
    if query.has_guess and longest_ms is not None and longest_ms < query.length_ms:
        users = query.expected_users * longest_ms // query.length_ms
        if users < voters:
            return (
                f"records are kept for {duration_text(longest_ms)} (retention.ms), in which as few "
                f"as {users:,} of its users may come. Keep them for longer"
            )
    return f"the topics hold only {records:,} records now" if records < voters else None
