"""Consumers that read a full topic as fast as they can."""

import argparse
import contextlib
import json
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.processes import Usage, measure, megabytes, print_table
from benchmarks.throughput.queries import QUERY, REPORT, REPORT_QUERIES, TEN_QUERIES
from benchmarks.workloads import PARTITIONS, json_events, load, rows, write_csv
from tests.support.daemon import PANSTREAM, write_config
from tests.support.kernels import WITHOUT_KERNELS
from tests.support.servers.apache_kafka import ApacheKafka
from tests.support.servers.registry import MockRegistry
from tests.support.servers.topics import Topic

FIGURES = ["Events per CPU-second", "Events per second", "Peak memory"]


class Bench:
    def __init__(self, kafka: ApacheKafka, folder: Path, options: argparse.Namespace) -> None:
        self._kafka, self._folder = kafka, folder
        self._events: int = options.events
        self._runs: int = options.runs
        self._quix_python: str | None = options.quix_python

    def small(self) -> None:
        with self._topic(json_events(rows(self._events))) as topic:
            self._race("100-byte events", topic, self._daemon(topic), everyone=True)

    def zstd(self) -> None:
        with self._topic(json_events(rows(self._events)), {"compression.type": "zstd"}) as topic:
            self._race("100-byte events, zstd", topic, self._daemon(topic))

    def large(self) -> None:
        with self._topic(json_events(rows(self._events), large=True)) as topic:
            self._race("1 KB events", topic, self._daemon(topic))

    def report(self) -> None:
        with self._topic(workloads.product_events(self._events)) as topic:
            ours = self._daemon(topic, REPORT_QUERIES, **REPORT)
            self._race("1 KB events, a weekly report", topic, ours, "product")

    def formats(self) -> None:
        with self._topic(workloads.wrapped(json_events(rows(self._events)))) as topic:
            ours = self._daemon(topic, events={"batch": "batch"})
            self._race("JSON, ten events to a record", topic, ours, "wrapped")
        for name, write in {"avro": workloads.avro, "protobuf": workloads.protobuf}.items():
            with MockRegistry() as registry, self._topic(write(registry, self._events)) as topic:
                events = {"format": name, "registry": {"url": registry.url}}
                ours = self._daemon(topic, events=events)
                self._race(name.capitalize(), topic, ours, name, registry.url)

    def variants(self) -> None:
        found = self._variants()
        name, base = next(found)
        print_table(
            ["panstream, 100-byte events", *FIGURES, "CPU time", "Users"],
            (
                [name, *self._figures(usage), f"{usage.cpu_seconds / base.cpu_seconds:.2f}", users]
                for name, usage in [(name, base), *found]
                for users in [_users(usage)]
            ),
        )

    def _variants(self) -> Iterator[tuple[str, Usage]]:
        with self._topic(json_events(rows(self._events))) as topic:
            yield "as above", self._daemon(topic)
            yield "ten queries", self._daemon(topic, TEN_QUERIES)
            yield "without the kernels", self._daemon(topic, command=WITHOUT_KERNELS)
            write_csv(path := self._folder / "events.csv", rows(self._events))
            replay = [*PANSTREAM, "replay", self._config(topic, [QUERY]), str(path)]
            yield "`replay` of the same events as CSV", self._median([replay] * self._runs)
        with self._topic(json_events(rows(self._events, iso=True))) as topic:
            yield "ISO 8601 times", self._daemon(topic)
        with self._topic(json_events(rows(self._events)), {"batch.num.messages": 20}) as topic:
            yield "20 records to a batch", self._daemon(topic)

    @contextlib.contextmanager
    def _topic(
        self, events: Iterable[bytes], settings: dict[str, Any] | None = None
    ) -> Iterator[Topic]:
        topic = Topic(self._kafka, PARTITIONS, config={"file.delete.delay.ms": "0"})
        load(topic, events, settings)
        yield topic
        topic.delete()

    def _race(
        self, title: str, topic: Topic, ours: Usage, *format_: str, everyone: bool = False
    ) -> None:
        peers = {"confluent-kafka and an HLL": self._peer(sys.executable, "hll", topic, *format_)}
        if everyone:
            peers["aiokafka, doing nothing"] = self._peer(sys.executable, "bare", topic)
        if everyone and self._quix_python:
            peers["Quix Streams and an HLL"] = self._peer(self._quix_python, "quix", topic)
        base = next(iter(peers.values())).cpu_seconds
        counted = [("panstream", ours, _users(ours))] + [
            (name, usage, f"{float(usage.output):,.0f}" if usage.output else "")
            for name, usage in peers.items()
        ]
        print_table(
            [title, *FIGURES, "Speed per CPU-second", "Users"],
            (
                [name, *self._figures(usage), f"{base / usage.cpu_seconds:.2f}", users]
                for name, usage, users in counted
            ),
        )

    def _daemon(
        self,
        topic: Topic,
        queries: Sequence[Any] = (QUERY,),
        command: Sequence[str] = PANSTREAM,
        **sections: Any,
    ) -> Usage:
        return self._median(
            [*command, "run", self._config(topic, queries, **sections), "--finalize"]
            for _ in range(self._runs)
        )

    def _config(self, topic: Topic, queries: Sequence[Any], **sections: Any) -> str:
        folder = self._folder / uuid.uuid4().hex
        folder.mkdir()
        kafka = {"group_id": folder.name}
        return str(write_config(folder, topic, list(queries), kafka=kafka, **sections))

    def _peer(self, python: str, name: str, topic: Topic, *format_: str) -> Usage:
        arguments = [topic.address, topic.name, str(self._events), *format_]
        return self._median([[python, "-m", f"benchmarks.peers.{name}", *arguments]] * self._runs)

    def _median(self, commands: Iterable[Sequence[str]]) -> Usage:
        return sorted(map(measure, commands))[self._runs // 2]

    def _figures(self, usage: Usage) -> list[str]:
        speeds = [self._events / usage.cpu_seconds, self._events / usage.seconds]
        return [*(f"{round(speed, -3):,.0f}" for speed in speeds), megabytes(usage.peak_bytes)]


PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__: part
    for part in (Bench.small, Bench.zstd, Bench.large, Bench.report, Bench.formats, Bench.variants)
}


def _users(usage: Usage) -> str:
    """What a daily query without a filter found. It shows that the events were counted."""
    releases = map(json.loads, usage.output.splitlines())
    release = next(item for item in releases if item["query"] in ("daily", "all-1"))
    return f"{release['distinct_users']['value']:,.0f}"
