"""CPU per event of one `single` daemon, and of one and two sharded workers, on Apache Kafka."""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from confluent_kafka import Producer

from benchmarks.processes import cpu_seconds, print_table
from benchmarks.workloads import USERS, json_events, rows
from tests.support.daemon import Daemon, write_config
from tests.support.servers.apache_kafka import ApacheKafka
from tests.support.servers.topics import Topic
from tests.support.shards import held
from tests.support.system import wait_for

PARTITIONS = 12
_OPENING_EVENTS = 1000
_USER = re.compile(rb"user-\d+")
SETUPS = {"single": ("single", 1), "one worker": ("sharded", 1), "two workers": ("sharded", 2)}


def records(count: int) -> Iterator[tuple[bytes, bytes]]:
    """The throughput benchmark's small events, each keyed by its user."""
    for value in json_events(rows(count)):
        yield _USER.findall(value)[0], value


def start(folder: Path, topic: Any, scale: str, workers: int) -> list[Any]:
    folder.mkdir()
    query = {"name": "daily", "window": "1d", "epsilon": 1, "expected_users": USERS}
    config = write_config(folder, topic, [query], kafka={"scale": scale, "group_id": folder.name})
    return [Daemon(config, f"worker-{number}") for number in range(workers)]


def settled(daemons: Sequence[Any], scale: str) -> bool:
    split = scale == "single" or {len(held(d)) for d in daemons} == {PARTITIONS // len(daemons)}
    return split and all(daemon.get("/-/ready")[0] == 200 for daemon in daemons)


def begin_with(producer: Producer, topic: Any, events: Sequence[tuple[bytes, bytes]]) -> None:
    producer.begin_transaction()
    for count, (key, value) in enumerate(events, 1):
        producer.produce(topic.name, value, key)
        if count % 50_000 == 0:
            producer.flush(60)
    producer.flush(60)


def await_records(daemons: Sequence[Any], count: int) -> None:
    while sum(daemon.metric("panstream_records_total") for daemon in daemons) < count:
        time.sleep(0.5)


def measure(
    folder: Path, topic: Any, scale: str, workers: int, events: Sequence[tuple[bytes, bytes]]
) -> float:
    """Microseconds of CPU per event, once the group has settled and the window is planned.

    The events are in one transaction, which commits only then, so that all read a full backlog.
    """
    daemons = start(folder, topic, scale, workers)
    try:
        settings = {"partitioner": "murmur2", "transactional.id": folder.name, "linger.ms": 200}
        producer = Producer(topic.settings | settings | {"transaction.timeout.ms": 900_000})
        producer.init_transactions(60)
        begin_with(producer, topic, events[:_OPENING_EVENTS])
        wait_for(lambda: settled(daemons, scale), "the group to settle", 120)
        producer.commit_transaction(60)
        begin_with(producer, topic, events[_OPENING_EVENTS:])
        await_records(daemons, _OPENING_EVENTS)
        before = cpu_seconds(d.process.pid for d in daemons)
        producer.commit_transaction(60)
        await_records(daemons, len(events))
        seconds = cpu_seconds(d.process.pid for d in daemons) - before
        if any(d.metric("panstream_records_rejected_total", reason="misplaced") for d in daemons):
            raise SystemExit("some events were misplaced, and so not counted")
        return 1e6 * seconds / (len(events) - _OPENING_EVENTS)
    finally:
        for daemon in daemons:
            daemon.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=4_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    events = list(records(options.events))
    costs: dict[str, list[float]] = {name: [] for name in SETUPS}
    with tempfile.TemporaryDirectory() as folder, ApacheKafka(folder) as kafka:
        for _ in range(options.rounds):
            for name, (scale, workers) in SETUPS.items():
                topic = Topic(kafka, PARTITIONS)
                own = Path(folder, topic.name)
                costs[name].append(measure(own, topic, scale, workers, events))
                print(f"{name}: {costs[name][-1]:.2f}", file=sys.stderr, flush=True)
                topic.delete()

    print(f"{options.events:,} events on {PARTITIONS} partitions; {options.rounds} rounds\n")
    one = statistics.median(costs["one worker"])
    print_table(
        ["Setup", "CPU µs per event, median", "Range", "Against one worker"],
        (
            [
                name,
                f"{statistics.median(found):.2f}",
                f"{min(found):.2f} to {max(found):.2f}",
                f"{statistics.median(found) / one - 1:+.0%}",
            ]
            for name, found in costs.items()
        ),
    )


if __name__ == "__main__":
    main()
