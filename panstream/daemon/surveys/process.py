"""Runs surveys in a process of its own, which reads the topic again, wipes its memory and exits.

Only the values that pass come back to the daemon, with their noisy counts.
"""

import asyncio
import contextlib
import functools
import operator
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from panstream.config.model import DaemonConfig
from panstream.config.values import Span
from panstream.core.samplers import SYSTEM_ENTROPY
from panstream.core.survey import Survey
from panstream.daemon.kafka.connection import KafkaUnavailableError, connected, make_lone_consumer
from panstream.daemon.kafka.source import KafkaSource, assign_all
from panstream.daemon.poller import Poller
from panstream.daemon.probing import Probe
from panstream.daemon.source import Extent
from panstream.daemon.threads import JobThread
from panstream.state import allocator, hygiene
from panstream.windows.lists.ballots import MOST_RECORDS, BallotBox
from panstream.windows.needs import query_needs
from panstream.windows.partitions import Partition

# The process is killed after the first. It reads for the second at most, and stops reading by
# the third, which leaves it time to count and to wipe.
MOST_SECONDS, _READING_SECONDS, _READ_BY_SECONDS = 10, 3, 7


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
    # What went wrong, in words that are safe to log. Votes may have been counted all the same.
    problem: str | None = None

    @classmethod
    def failure(cls, job: Job, problem: str) -> "Outcome":
        return cls([{} for _ in job.surveys], problem=problem)


async def survey_afresh(job: Job) -> Outcome:
    """Runs the job in a new process. It returns within `MOST_SECONDS`, whatever becomes of that."""
    given = bytearray(pickle.dumps((job, time.monotonic() + _READ_BY_SECONDS)))
    try:
        child = await asyncio.to_thread(allocator.run_afresh, __name__, given, MOST_SECONDS)
        return msgspec.json.decode(child.stdout, type=Outcome)
    except subprocess.TimeoutExpired:
        return Outcome.failure(job, f"its process did not finish within {MOST_SECONDS} s")
    except OSError as error:
        return Outcome.failure(job, f"its process could not be started: {error.strerror}")
    except msgspec.DecodeError:
        return Outcome.failure(job, f"its process ended with status {child.returncode}")


def newest(
    extents: Mapping[Partition, Extent], positions: Mapping[Partition, int]
) -> dict[Partition, Extent]:
    """The records to read: the newest, or in a backlog those that the daemon comes to next.

    It goes by offsets alone. Another worker's partition is taken to be as far behind as our own.
    """
    total = max(sum(end - first for first, end in extents.values()), 1)
    lags = {part: extents[part].end - at for part, at in positions.items() if part in extents}
    usual_lag, chosen = sum(lags.values()) // max(len(lags), 1), {}
    for part, (first, end) in extents.items():
        share = MOST_RECORDS * (end - first) // total
        until = min(max(end - lags.get(part, usual_lag), first) + share, end)
        chosen[part] = Extent(max(until - share, first), until)
    return chosen


async def take_surveys(job: Job, poller: Poller, thread: JobThread, seconds: float) -> Outcome:
    """Reads for so long at most, and counts the votes. The poller has every partition."""
    surveys, names = job.surveys, {survey.query for survey in job.surveys}
    queries = [query for query in job.config.queries if query.name in names]
    span = Span(min(item.start_ms for item in surveys), max(item.end_ms for item in surveys))
    box, problem = BallotBox(queries, span), None
    needs = functools.reduce(operator.or_, map(query_needs, queries))
    try:
        try:
            extents = newest(await poller.extents(), job.positions)
            probe = Probe(job.config, extents, needs, lambda turn: box.add(turn.rows.batch))
            await probe.run(poller, thread, seconds)
        except KafkaUnavailableError as error:
            problem = str(error)
        return Outcome([box.count(item, SYSTEM_ENTROPY) for item in surveys], box.events, problem)
    finally:
        box.wipe()


async def _from_kafka(job: Job, read_by: float) -> Outcome:
    kafka = job.config.kafka
    with contextlib.closing(JobThread("survey")) as thread:
        async with connected(make_lone_consumer(kafka), kafka) as consumer:
            counts = await assign_all(consumer, kafka)
            source = KafkaSource(consumer, kafka)
            source.share_fetches(sum(counts.values()))
            seconds = min(read_by - time.monotonic(), _READING_SECONDS)
            return await take_surveys(job, Poller(source, kafka), thread, seconds)


def _main() -> None:
    """Says nothing of an error but its type, since its text could quote a record."""
    signal.alarm(MOST_SECONDS)  # the daemon may be gone by then
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    hygiene.protect_process()
    job, read_by = pickle.load(sys.stdin.buffer)
    try:
        outcome = asyncio.run(_from_kafka(job, read_by))
    except KafkaUnavailableError as error:
        outcome = Outcome.failure(job, str(error))
    except Exception as error:
        outcome = Outcome.failure(job, f"its process met an unexpected {type(error).__name__}")
    hygiene.scrub()
    sys.stdout.buffer.write(msgspec.json.encode(outcome))


if __name__ == "__main__":
    _main()
