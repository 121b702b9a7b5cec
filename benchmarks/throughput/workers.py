"""What a second worker adds to the CPU time of each event, in a backlog."""

import itertools
import statistics
from collections.abc import Iterable
from pathlib import Path

from confluent_kafka import Producer

from benchmarks.processes import cpu_seconds, print_table
from benchmarks.throughput.live import await_counted, running
from benchmarks.throughput.queries import QUERY
from benchmarks.workloads import PARTITIONS, json_events, rows, user_of
from tests.support.servers.apache_kafka import ApacheKafka
from tests.support.servers.topics import Topic

_OPENING_EVENTS = 1000


def race(kafka: ApacheKafka, folder: Path, events: int, runs: int) -> None:
    rounds = [[_measure(kafka, folder, workers, events) for workers in (1, 2)] for _ in range(runs)]
    costs = list(zip(*rounds, strict=True))
    one = statistics.median(costs[0])
    print_table(
        [f"Workers ({events:,} events)", "CPU µs per event", "Range", "Against one worker"],
        (
            [str(count), f"{cost:.2f}", f"{min(found):.2f} to {max(found):.2f}", f"{change:+.0%}"]
            for count, found in enumerate(costs, 1)
            for cost in [statistics.median(found)]
            for change in [cost / one - 1]
        ),
    )


def _measure(kafka: ApacheKafka, folder: Path, workers: int, count: int) -> float:
    """Microseconds of CPU per event, once the group has settled and the window is planned.

    The events are in one transaction, which commits only then, so that all read a full backlog.
    """
    topic, events = Topic(kafka, PARTITIONS), json_events(rows(count))
    with running(folder, topic, [QUERY], "sharded", workers, idle_after="1h") as daemons:
        settings = {"partitioner": "murmur2", "transactional.id": topic.name, "linger.ms": 200}
        producer = Producer(topic.settings | settings | {"transaction.timeout.ms": 900_000})
        producer.init_transactions(60)
        _begin(producer, topic, itertools.islice(events, _OPENING_EVENTS))
        producer.commit_transaction(60)
        _begin(producer, topic, events)
        await_counted(daemons, _OPENING_EVENTS)
        before = cpu_seconds(daemon.process.pid for daemon in daemons)
        producer.commit_transaction(60)
        await_counted(daemons, count)
        seconds = cpu_seconds(daemon.process.pid for daemon in daemons) - before
    topic.delete()
    return 1e6 * seconds / (count - _OPENING_EVENTS)


def _begin(producer: Producer, topic: Topic, events: Iterable[bytes]) -> None:
    producer.begin_transaction()
    for count, event in enumerate(events, 1):
        producer.produce(topic.name, event, user_of(event))
        if count % 50_000 == 0:
            producer.flush(60)
    producer.flush(60)
