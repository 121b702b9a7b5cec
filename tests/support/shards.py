"""Sharded deployments: on a broker, or the core and a state folder without one."""

import json
import uuid
from collections import Counter
from contextlib import closing

import numpy as np
from aiokafka.partitioner import murmur2
from confluent_kafka import Consumer, TopicPartition

from panstream.config.model import DaemonConfig
from panstream.daemon.source import Committed, Extent
from panstream.input.columns import BatchBuilder
from panstream.sharding.daemon.restoring import restore
from panstream.sharding.state.plan_book import ShardFolders
from panstream.sharding.state.plan_recovery import open_plans
from panstream.sharding.windows import reports
from panstream.sharding.windows.gathering import Gathering
from panstream.sharding.windows.reports import from_record, to_line, to_record
from panstream.state.snapshot import Outbox, Unsent, capture
from panstream.windows.batch import Tally
from panstream.windows.partitions import Chunk, Partition
from panstream.windows.streams import Streams
from tests.support.core import DAY, MARCH, offer
from tests.support.daemon import write_config
from tests.support.system import wait_for

NOW = MARCH + 30 * DAY


def counting(**settings):
    """Next to no noise, and every user in a counter, so that the sums show each event."""
    return {
        "name": "q",
        "window": "1d",
        "grace": "0s",
        "epsilon": 100,
        "expected_users": 4000,
        "statistics": ["incidence"],
        "interim_statistics": ["incidence"],
        "sketches": {"guards": False, "cells_per_user": 100, "resize": False},
    } | settings


def events_in(sums):
    """Exact under `counting`, even where users share a cell."""
    return sum(events * cells for events, cells in enumerate(sums))


def users_in(release):
    return sum(item["value"] for item in release["incidence"])


def held(daemon):
    lines = daemon.get("/metrics")[1].splitlines()
    return {line.split('"')[1] for line in lines if line.startswith("panstream_shard_held")}


def home(user, shards):
    return (murmur2(str(user).encode()) & 0x7FFFFFFF) % shards


def produce_by_user(topic, events, partitioner="murmur2", batch_bytes=10**6):
    settings = {"partitioner": partitioner, "enable.idempotence": True, "linger.ms": 10}
    producer = topic.producer(settings | {"batch.size": batch_bytes})
    for event in events:
        producer.produce(topic.name, json.dumps(event).encode(), str(event["user"]).encode())
    assert producer.flush(60) == 0


def sharded_config(folder, topic, queries, **sections):
    kafka = {"scale": "sharded", "client": {"session_timeout_ms": 4000}}
    return write_config(
        folder, topic, queries, **sections | {"kafka": kafka | sections.get("kafka", {})}
    )


def reported(topic):
    """The measurements in the shard topic, with their shards, repeats included."""
    handle = TopicPartition(f"group-{topic.name}.shards", 0, 0)
    with closing(Consumer(topic.settings | {"group.id": uuid.uuid4().hex})) as consumer:
        _, end = consumer.get_watermark_offsets(handle, 30)
        consumer.assign([handle])
        found = []
        wait_for(lambda: found.extend(consumer.consume(500, 0.2)) or len(found) >= end, "reports")
    bodies = [json.loads(item.value())["body"] for item in found if item.value().startswith(b"{")]
    return [(body["shard"], body["measurement"]) for body in bodies if body["type"] == "sums"]


def events_by_window(topic):
    """By the shards' final sums. No shard may have measured a slot twice."""
    slots, totals = {}, Counter()
    for shard, item in reported(topic):
        key = (shard, item["plan"]["query"], item["plan"]["start_ms"], item["sequence"])
        assert slots.setdefault(key, item) == item, f"{key} was measured twice"
    for (_, _, start_ms, _), item in slots.items():
        if item["final"]:
            totals[start_ms] += events_in(item["sums"][0]["values"])
    return dict(totals)


class Cluster:
    """What Kafka would hold: the group's commits, and the shard topic."""

    def __init__(self, folder, partitions):
        self.folder, self.partitions = folder, partitions
        self.committed, self.topic = {}, []
        self.gathering, self._read = Gathering({}), 0

    def worker(self, queries, shards=None, **settings):
        return Worker(self, queries, range(self.partitions) if shards is None else shards, settings)

    def merge(self, silent=()):
        for offset, (record, plans_id) in enumerate(self.topic[self._read :], self._read):
            self.gathering.take(from_record(record, plans_id), offset)
        self._read = len(self.topic)
        return [item for groups in self.gathering.release(silent) for item in groups]


class Worker:
    """One spell, driven as the daemon drives it."""

    def __init__(self, cluster, queries, shards, settings):
        self.cluster, self.tally, self.parts = cluster, Tally(), []
        kafka = {"bootstrap_servers": "localhost", "topics": "events", "group_id": "g"}
        self.config = DaemonConfig.model_validate(
            {
                "kafka": kafka | {"scale": "sharded"} | settings.get("kafka", {}),
                "events": {"user": "user"} | settings.get("events", {}),
                "queries": queries,
                "state": {"dir": cluster.folder} | settings.get("state", {}),
            }
            | ({"budget": settings["budget"]} if "budget" in settings else {})
        )
        metadata = [entry.metadata for entry in cluster.committed.values()]
        self.book, self.loss = open_plans(self.config, cluster.partitions, metadata, NOW)
        stores = {shard: ShardFolders(self.config.state).store(shard) for shard in shards}
        for store in stores.values():
            store.prepare()
        extents = {Partition("events", shard): Extent(0, 10**9) for shard in shards}
        self.stores = stores
        self.shards, self.outboxes = restore(
            self.config, self.book, cluster.partitions, stores, cluster.committed, extents
        )
        self.streams = Streams(self.shards)
        self._builder = BatchBuilder(self.config.events, self.streams.needs)

    def send(self, users, time_ms, to=None, reason=0, **fields):
        """To each user's partition, if this worker has it; or else all to the partition `to`."""
        for shard in self.shards:
            count = self.cluster.partitions
            own = [u for u in users if (home(u, count) if to is None else to) == shard]
            if own:
                self._offer(Partition("events", shard), own, time_ms, reason, fields)
        return self

    def pass_time(self, time_ms, shards=None):
        for shard in self.shards if shards is None else shards:
            self.shards[shard].follow_clock(Partition("events", shard), time_ms)
        self.parts += reports.parts(self.shards)
        return self

    def report(self, finalized_ms=None, lose=lambda part: False):
        mark = self.book.mark(self.config.queries)
        for number, stream in self.shards.items():
            unsent = [Unsent(to_line(part)) for part in self.parts if part.shard == number]
            outbox = Outbox(unsent=tuple(unsent))
            state = capture(stream, self.config.events.id_rules, outbox, mark)
            metadata = self.stores[number].commit(state).to_metadata(stream.engine.queries)
            stream.engine.opener.unerased.clear()
            partition = Partition("events", number)
            offset = self.streams.progress[partition].offset
            self.cluster.committed[partition] = Committed(offset, metadata)
        parts, self.parts = [part for part in self.parts if not lose(part)], []
        for message in [*parts, *reports.statuses(self.shards, finalized_ms)]:
            self.cluster.topic.append((to_record(to_line(message), mark.id), mark.id))
        return self

    def finalize(self, now_ms=NOW):
        self.parts += reports.parts(self.shards, now_ms)
        return self.report(now_ms)

    def _offer(self, partition, users, time_ms, reason, fields):
        times = np.full(len(users), time_ms)
        offsets = self.streams.progress[partition].offset + np.arange(len(users))
        columns = {"user": users} | {name: [value] * len(users) for name, value in fields.items()}
        batch = self._builder.build(columns, np.zeros(len(users), np.uint8), times)
        if reason:
            batch.reasons[:] = reason
        records = Chunk(batch, offsets, times, int(offsets[-1]) + 1)
        offer(self.streams, partition, records, NOW, self.tally)
        while self.streams.held or self.streams.due:
            self.streams.advance((), self.tally)
            self.parts += reports.parts(self.shards)
