"""Reads the topic's newest records again, and counts the votes of some surveys from them.

All the records are fetched before any is decoded, and then all are decoded or the surveys fail. So
the time that one user's values take to decode cannot choose which of the others' records vote.
"""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from panstream.config.groups import MOST_SURVEYED
from panstream.config.model import DaemonConfig
from panstream.config.values import Span
from panstream.core.samplers import SYSTEM_ENTROPY
from panstream.core.survey import Survey
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.kafka.record_batches import RawRecords
from panstream.daemon.poller import Poller
from panstream.daemon.reader import reading_of
from panstream.daemon.source import Extent
from panstream.input.columns import BatchBuilder
from panstream.input.decoder import Decoder
from panstream.input.registry.client import RegistryUnavailableError
from panstream.windows.batch import Batch
from panstream.windows.lists.ballots import BallotBox
from panstream.windows.needs import query_needs
from panstream.windows.partitions import Partition

_FETCHING_SECONDS, _MOST_BYTES = 3, 128 << 20
# Beyond so many surveys at once, each gets fewer records.
_FULL_SURVEYS = 8
# The clock is looked at after so many records.
_AT_ONCE = 2000
# Junk can name a new schema in every record. Records whose schema is not looked up are rejected.
_MOST_LOOKUPS = 100


class Job(NamedTuple):
    config: DaemonConfig
    # They have been charged for.
    surveys: Sequence[Survey]
    # How far the daemon has read, in the partitions that it owns.
    positions: Mapping[Partition, int]


class Outcome(msgspec.Struct, frozen=True):
    # For each survey, the values that passed.
    votes: list[dict[str, int]]
    events: int = 0
    # Why they failed, in words that are safe to log.
    problem: str | None = None

    @classmethod
    def failure(cls, job: Job, problem: str) -> "Outcome":
        return cls([{} for _ in job.surveys], problem=problem)


async def take_surveys(job: Job, poller: Poller, deadline: float) -> Outcome:
    """Fails at this monotonic time. The poller has every partition."""
    surveys, names = job.surveys, {survey.query for survey in job.surveys}
    queries = [query for query in job.config.queries if query.name in names]
    span = Span(min(item.start_ms for item in surveys), max(item.end_ms for item in surveys))
    most = MOST_SURVEYED * _FULL_SURVEYS // max(len(surveys), _FULL_SURVEYS)
    needs = functools.reduce(operator.or_, map(query_needs, queries))
    decoder = Decoder(BatchBuilder(job.config.events, needs), job.config.kafka.topics)
    box, votes = BallotBox(queries, span), []

    def require_time() -> None:
        if poller.clock.monotonic() > deadline:
            raise TimeoutError

    try:
        extents = newest(await poller.extents(), job.positions, most)
        for batch in _decoded(await _fetched(job.config, poller, extents), decoder, most):
            box.add(batch)
            batch.wipe()
            require_time()
        for survey in surveys:
            votes.append(box.count(survey, SYSTEM_ENTROPY))
            require_time()
    except TimeoutError:
        return Outcome.failure(job, "its records took too long to read")
    except RegistryUnavailableError as error:
        return Outcome.failure(job, error.loggable)
    finally:
        box.wipe()
        decoder.forget()
    return Outcome(votes, box.events)


def newest(
    extents: Mapping[Partition, Extent], positions: Mapping[Partition, int], most: int
) -> dict[Partition, Extent]:
    """The records to read: the newest, or in a backlog those that the daemon comes to next.

    It goes by offsets alone. Another worker's partition is taken to be as far behind as our own.
    """
    total = max(sum(end - first for first, end in extents.values()), 1)
    lags = {part: extents[part].end - at for part, at in positions.items() if part in extents}
    usual_lag, chosen = sum(lags.values()) // max(len(lags), 1), {}
    for part, (first, end) in extents.items():
        share = most * (end - first) // total
        until = min(max(end - lags.get(part, usual_lag), first) + share, end)
        chosen[part] = Extent(max(until - share, first), until)
    return chosen


async def _fetched(
    config: DaemonConfig, poller: Poller, extents: Mapping[Partition, Extent]
) -> list[RawRecords]:
    """The records of these extents, or those of them that the brokers give in time."""
    for partition, extent in extents.items():
        poller.seek(partition, extent.first)
    parts, sizes = list[RawRecords](), dict[int, int]()
    until, reading = poller.clock.monotonic() + _FETCHING_SECONDS, reading_of(config.events)
    try:
        while poller.clock.monotonic() < until and sum(sizes.values()) < _MOST_BYTES:
            done = {part for part, own in extents.items() if poller.positions[part] >= own.end}
            if done == poller.partitions:
                break
            for partition, records in (await poller.fetch(done, reading)).items():
                parts.append(records.between(*extents[partition]))
                sizes[id(parts[-1].buffer)] = parts[-1].size_bytes
    except KafkaUnavailableError:
        if not parts:  # otherwise retention may just have overtaken one partition
            raise
    finally:
        poller.source.drop_prefetched()
    return parts


def _decoded(parts: Sequence[RawRecords], decoder: Decoder, most: int) -> Iterator[Batch]:
    """The first so many events, rejected ones included. One record can wrap many."""
    lookups = _MOST_LOOKUPS
    for rows in (
        part[at : at + _AT_ONCE] for part in parts for at in range(0, len(part), _AT_ONCE)
    ):
        keys = rows.keys if decoder.reads_keys else None
        for lookup in decoder.lookups(rows.values, keys)[:lookups]:
            lookup.run()
            lookups -= 1
        batch = decoder.decode(rows.values, rows.keys, rows.times_ms).batch
        yield batch[:most]
        if (most := most - len(batch)) <= 0:
            return
