"""Consumers that keep up with a producer. All read the same events at the same time."""

import contextlib
import itertools
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from confluent_kafka import Producer

from benchmarks.processes import cpu_seconds, print_table
from benchmarks.throughput.queries import TEN_FILTERED
from benchmarks.workloads import PARTITIONS, json_events, rows
from tests.support.daemon import Daemon, write_config
from tests.support.servers.apache_kafka import ApacheKafka
from tests.support.servers.topics import Topic
from tests.support.shards import held
from tests.support.system import wait_for

RATES = (2000, 200, 0)
PEER = "confluent-kafka, orjson and an HLL"
# By name: `kafka.scale`, and the number of workers.
SETUPS = {
    "panstream": ("single", 1),
    "panstream, 48 shards on one worker": ("sharded", 1),
    "panstream, 48 shards on two workers": ("sharded", 2),
}
_WARMING_SECONDS = 12


class Traffic:
    """Each event is sent at once, keyed by its user, and stamped with the present."""

    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        sending = {"linger.ms": 0, "partitioner": "murmur2"}
        self._producer = Producer(topic.settings | sending)
        self._rows = itertools.cycle(rows(300_000))
        self.sent = 0

    def flow(self, rate: int, seconds: float) -> None:
        started, first = time.monotonic(), self.sent
        while (elapsed := time.monotonic() - started) < seconds:
            while self.sent - first < rate * elapsed:
                user, _, kind, page = next(self._rows)
                (event,) = json_events([(user, b"%d" % (time.time() * 1000), kind, page)])
                self._producer.produce(self._topic.name, event, b"user-%012d" % user)
                self.sent += 1
            self._producer.poll(0)
            time.sleep(0.001 if rate else 0.1)
        self._producer.flush(60)


def race(kafka: ApacheKafka, folder: Path, seconds: int, runs: int) -> None:
    topic = Topic(kafka, PARTITIONS)
    traffic = Traffic(topic)
    with contextlib.ExitStack() as stack:
        ours = {
            name: stack.enter_context(running(folder, topic, TEN_FILTERED, *SETUPS[name]))
            for name in SETUPS
        }
        command = [sys.executable, "-m", "benchmarks.peers.hll", topic.address, topic.name]
        peer = subprocess.Popen([*command, str(sys.maxsize)])
        stack.callback(peer.kill)
        pids = {name: [daemon.process.pid for daemon in daemons] for name, daemons in ours.items()}
        pids[PEER] = [peer.pid]

        def spent(rate: int) -> dict[str, float]:
            before = {name: cpu_seconds(group) for name, group in pids.items()}
            traffic.flow(rate, seconds)
            return {name: cpu_seconds(group) - before[name] for name, group in pids.items()}

        for rate in RATES:
            traffic.flow(rate, _WARMING_SECONDS)
            found = [spent(rate) for _ in range(runs)]
            medians = {name: statistics.median(run[name] for run in found) for name in pids}
            for daemons in ours.values():
                await_counted(daemons, traffic.sent)
            figures = ["CPU-seconds a minute", "Share of a core", "Speed per CPU-second"]
            print_table(
                [f"{rate:,} events a second", *figures],
                (
                    [name, f"{60 * share:.2f}", f"{share:.1%}", f"{medians[PEER] / cpu:.2f}"]
                    for name, cpu in medians.items()
                    for share in [cpu / seconds]
                ),
            )


@contextlib.contextmanager
def running(
    folder: Path,
    topic: Topic,
    queries: list[Any],
    scale: str,
    workers: int,
    idle_after: str = "10s",
) -> Iterator[list[Any]]:
    (own := folder / uuid.uuid4().hex).mkdir()
    kafka = {"group_id": own.name, "scale": scale, "idle_after": idle_after}
    config = write_config(own, topic, queries, kafka=kafka)
    daemons = [Daemon(config, f"worker-{number}") for number in range(workers)]
    try:
        for daemon in daemons:
            daemon.wait_ready()
        if scale == "sharded":
            wait_for(lambda: {len(held(d)) for d in daemons} == {PARTITIONS // workers}, "shards")
        yield daemons
    finally:
        for daemon in daemons:
            daemon.kill()


def await_counted(daemons: Sequence[Any], sent: int) -> None:
    def counted() -> float:
        return float(sum(daemon.metric("panstream_records_total") for daemon in daemons))

    deadline = time.monotonic() + 600
    while counted() != sent:
        if time.monotonic() > deadline:
            raise SystemExit(f"{counted():,.0f} records were read, not {sent:,}")
        time.sleep(1)  # a scrape takes CPU time too
    if any(d.metric("panstream_records_rejected_total", reason="misplaced") for d in daemons):
        raise SystemExit("some events were misplaced, and so not counted")
