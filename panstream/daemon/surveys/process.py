"""Runs surveys in a process of its own, which reads the topic again, wipes its memory and exits.

Only the values that pass come back to the daemon, with their noisy counts.
"""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import time

import msgspec

from panstream.daemon.kafka.connection import KafkaUnavailableError, connected, make_lone_consumer
from panstream.daemon.kafka.source import KafkaSource, assign_all
from panstream.daemon.poller import Poller
from panstream.daemon.surveys.rereading import Job, Outcome, take_surveys
from panstream.state import allocator, hygiene

# The process gives up and wipes its memory after the first, and is killed after the second.
_GIVES_UP_SECONDS, MOST_SECONDS = 8.5, 10


async def survey_afresh(job: Job) -> Outcome:
    """Runs the job in a new process. It returns within `MOST_SECONDS`, whatever becomes of that."""
    given = bytearray(pickle.dumps((job, time.monotonic() + _GIVES_UP_SECONDS)))
    try:
        child = await asyncio.to_thread(allocator.run_afresh, __name__, given, MOST_SECONDS)
        return msgspec.json.decode(child.stdout, type=Outcome)
    except subprocess.TimeoutExpired:
        return Outcome.failure(job, f"its process did not finish within {MOST_SECONDS} s")
    except OSError as error:
        return Outcome.failure(job, f"its process could not be started: {error.strerror}")
    except msgspec.DecodeError:
        return Outcome.failure(job, f"its process ended with status {child.returncode}")


async def _from_kafka(job: Job, deadline: float) -> Outcome:
    kafka = job.config.kafka
    async with connected(make_lone_consumer(kafka), kafka) as consumer:
        counts = await assign_all(consumer, kafka)
        source = KafkaSource(consumer, kafka)
        source.share_fetches(sum(counts.values()))
        return await take_surveys(job, Poller(source, kafka), deadline)


def _main() -> None:
    """Says nothing of an error but its type, since its text could quote a record."""
    signal.alarm(MOST_SECONDS)  # the daemon may be gone by then
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    hygiene.protect_process()
    job, deadline = pickle.load(sys.stdin.buffer)
    try:
        outcome = asyncio.run(_from_kafka(job, deadline))
    except KafkaUnavailableError as error:
        outcome = Outcome.failure(job, str(error))
    except Exception as error:
        outcome = Outcome.failure(job, f"its process met an unexpected {type(error).__name__}")
    hygiene.scrub()
    sys.stdout.buffer.write(msgspec.json.encode(outcome))


if __name__ == "__main__":
    _main()
