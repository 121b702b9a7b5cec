"""Records what this version stores and offers, for the tests of all later versions.

When making a release, create tests/fixtures/release-VERSION/{single,sharded}/config.yaml from
those of the last one, add a query for each new feature, and run

    .venv/bin/python -m tests.compatibility.record
"""

import json
import os
import shutil
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from confluent_kafka import TopicPartition

import panstream
from tests.compatibility import scenario, surface
from tests.support import daemon as command
from tests.support.servers.apache_kafka import ApacheKafka
from tests.support.servers.topics import Topic

RECORDING = scenario.FIXTURES / f"release-{version('panstream')}"
REQUESTS = [
    "GET /",
    "GET /metrics",
    "GET /-/healthy",
    "GET /-/ready",
    "GET /api/v1/releases",
    "GET /api/v1/releases?query=countries&group.country=DE&total=false&final=true",
    "GET /api/v1/releases?since=2025-03-01T00:00:00Z&until=2025-03-03T00:00:00Z&limit=1&cursor=9",
    "POST /-/reload",
]
# Long enough for the releases that are due, and for a checkpoint after them.
_SETTLING_SECONDS = 15


def record(kafka, mode, folder):
    kept, sink = RECORDING / mode, folder / "releases.jsonl"
    topic = Topic(kafka, scenario.PARTITIONS, scenario.group_id(RECORDING, mode))
    shard_topic = Topic(kafka, 1, f"{topic.name}.shards")
    shutil.copy(kept / "config.yaml", folder)

    def feed(events):
        scenario.send(topic, events)
        time.sleep(_SETTLING_SECONDS)

    with scenario.running(folder) as daemon:
        daemon.wait_ready()
        feed(scenario.UNTIL_INTRUSION)
        assert command.panstream("intrusion", folder / "config.yaml").returncode == 0
        feed(scenario.UNTIL_SINK_FAILS)
        daemon.wait_metric("panstream_releases_unsent", 0)
        surface.write(kept / "served.tsv", surface.served(daemon, REQUESTS))
        shutil.move(sink, kept)
        sink.mkdir()  # from here on the file sink fails, and releases stay in the checkpoint
        feed(scenario.UNTIL_STOP)
        assert daemon.metric("panstream_records_total") == len(scenario.BEFORE)
        assert daemon.metric("panstream_releases_unsent") > 0
        daemon.process.terminate()
        daemon.exit_status()
        printed = (folder / "daemon.out").read_text().splitlines()
    sink.rmdir()

    sent = (kept / "releases.jsonl").read_text().splitlines()
    _write_lines(kept / "unsent.jsonl", [line for line in printed if line not in sent])
    shutil.copytree(folder / "state", kept / "state", ignore=shutil.ignore_patterns("lock"))
    with scenario.consumer_of(topic) as consumer:
        partitions = [TopicPartition(topic.name, n) for n in range(scenario.PARTITIONS)]
        commits = [
            {"partition": item.partition, "offset": item.offset, "metadata": item.metadata or ""}
            for item in consumer.committed(partitions)
        ]
    _write_lines(kept / "commits.json", [json.dumps(commits, indent=2)])
    if mode == "sharded":
        messages = shard_topic.read(shard_topic.offsets()[1])
        _write_lines(kept / "shard-topic.jsonl", [item.value().decode() for item in messages])

    scenario.send(topic, scenario.AFTER)
    _write_lines(kept / "remaining.jsonl", scenario.headings(scenario.finalize(folder)))


def _write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines))


def main():
    if (RECORDING / "surface.tsv").exists():
        raise SystemExit(f"{RECORDING} has been recorded, and a release is never recorded again")
    with tempfile.TemporaryDirectory() as folder, ApacheKafka(folder) as kafka:
        os.environ["KAFKA"] = kafka.address
        for mode in scenario.MODES:
            Path(folder, mode).mkdir()
            record(kafka, mode, Path(folder, mode))
    shutil.copytree(Path(panstream.__file__).parents[1] / "configs", RECORDING / "configs")
    surface.write(RECORDING / "surface.tsv", surface.offline())


if __name__ == "__main__":
    main()
