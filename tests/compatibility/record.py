"""Records what this version stores and offers, for the tests of all later versions.

When making a release, add a query for each new feature to a file in tests/compatibility/configs,
and run

    .venv/bin/python -m tests.compatibility.record

That runs a daemon for each of those files, with a keeper if the file names one, and writes
tests/fixtures/release-VERSION.
"""

import argparse
import asyncio
import json
import os
import shutil
import tempfile
import time
import tomllib
from pathlib import Path

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from tests.compatibility import scenario, surface
from tests.support import daemon as command
from tests.support.servers.apache_kafka import ApacheKafka
from tests.support.servers.topics import Topic
from tests.support.system import ROOT

CONFIGS = sorted(Path(__file__).with_name("configs").glob("*.yaml"))
REQUESTS = [
    "GET /",
    "GET /metrics",
    "GET /-/healthy",
    "GET /-/ready",
    "GET /api/v1/releases",
    "GET /api/v1/releases?query=countries&group.country=DE&total=false&final=true",
    "GET /api/v1/releases?since=2025-03-01T00:00:00Z&until=2025-03-03T00:00:00Z&limit=1&cursor=9",
    "GET /api/v1/releases.csv?final=true",
    "GET /health",
    "POST /-/reload",
]
KEEPER_REQUESTS = [
    "GET /metrics",
    "GET /-/healthy",
    "GET /-/ready",
    "POST /v1/registrations",
    f"POST /v1/registrations/{'0' * 32}/readings/1",
    "POST /v1/contact",
]
# Long enough for the releases that are due, and for a checkpoint after them.
_SETTLING_SECONDS = 15


def record(kafka, kept, folder, keeper):
    """Runs the config that is in `folder`, and adds to `kept` what the daemon and keeper stored.

    A keeper is stopped before the last events, so that a window is left awaiting its answer. Those
    events then bring no release, so the sinks fail one step earlier.
    """
    section = scenario.kafka_section(kept)
    topic = Topic(kafka, scenario.PARTITIONS, section["group_id"])
    shard_topic = Topic(kafka, 1, f"{topic.name}.shards")

    def feed(events):
        scenario.send(topic, events)
        time.sleep(_SETTLING_SECONDS)

    if keeper:
        keeper.start()
    with scenario.running(folder) as daemon:
        daemon.wait_ready()
        feed(scenario.UNTIL_INTRUSION)
        assert command.panstream("intrusion", folder / "config.yaml").returncode == 0
        if not keeper:
            feed(scenario.UNTIL_SINK_FAILS)
        daemon.wait_metric("panstream_releases_unsent", 0)
        surface.write(kept / "served.tsv", surface.served(daemon, REQUESTS))
        # From here on these sinks fail, and releases stay in the checkpoint. If one went on,
        # the checkpoint would name it by its absolute path.
        sinks = [folder / "releases.jsonl", *folder.glob("*.db")]
        for sink in sinks:
            shutil.move(sink, kept)
            sink.mkdir()
        if keeper:
            feed(scenario.UNTIL_SINK_FAILS)
            _stop_and_keep(keeper, kept)
        feed(scenario.UNTIL_STOP)
        assert keeper or daemon.metric("panstream_records_total") == len(scenario.BEFORE)
        assert daemon.metric("panstream_releases_unsent") > 0
        daemon.process.terminate()
        daemon.exit_status()
        printed = (folder / "daemon.out").read_text().splitlines()
    for sink in sinks:
        sink.rmdir()
    if keeper:
        receipts = (folder / "state").rglob("ledger.json")
        assert any(json.loads(path.read_text()).get("frozen") for path in receipts)
        keeper.start()

    sent = (kept / "releases.jsonl").read_text().splitlines()
    _write_lines(kept / "unsent.jsonl", [line for line in printed if line not in sent])
    shutil.copytree(folder / "state", kept / "state", ignore=shutil.ignore_patterns("lock"))
    commits = asyncio.run(_commits(topic))
    _write_lines(kept / "commits.json", [json.dumps(commits, indent=2)])
    if section["scale"] == "sharded":
        messages = shard_topic.read(shard_topic.offsets()[1])
        _write_lines(kept / "shard-topic.jsonl", [item.value().decode() for item in messages])

    scenario.send(topic, scenario.AFTER)
    _write_lines(kept / "remaining.jsonl", scenario.headings(scenario.finalize(folder)))


def _stop_and_keep(keeper, kept):
    surface.write(kept / "keeper-served.tsv", surface.served(keeper, KEEPER_REQUESTS))
    keeper.stop()
    shutil.copytree(keeper.folder, kept / "keeper", ignore=shutil.ignore_patterns("lock"))


async def _commits(topic):
    """Not by confluent-kafka, which can give a commit's metadata with stray bytes at its end."""
    partitions = [TopicPartition(topic.name, n) for n in range(scenario.PARTITIONS)]
    admin = AIOKafkaAdminClient(bootstrap_servers=topic.address)
    await admin.start()
    try:
        found = await admin.list_consumer_group_offsets(topic.name, partitions=partitions)
    finally:
        await admin.close()
    return [{"partition": item.partition} | found[item]._asdict() for item in partitions]


def _write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines))


def main():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    parser = argparse.ArgumentParser(description="Record this version for the tests of later ones.")
    parser.add_argument("version", nargs="?", default=project["version"])
    recording = scenario.FIXTURES / f"release-{parser.parse_args().version}"
    if recording.exists():
        raise SystemExit(f"{recording} has been recorded, and a release is never recorded again")
    with tempfile.TemporaryDirectory() as scratch, ApacheKafka(scratch) as kafka:
        os.environ["KAFKA"] = kafka.address
        # Moved into place last, so that a failure leaves no half of a recording.
        draft = Path(scratch, recording.name)
        for config in CONFIGS:
            kept, folder = draft / config.stem, Path(scratch, config.stem)
            kept.mkdir(parents=True)
            folder.mkdir()
            text = config.read_text().replace("RECORDING", f"{recording.name}-{config.stem}")
            (kept / "config.yaml").write_text(text)
            shutil.copy(kept / "config.yaml", folder)
            with scenario.keeper_of(folder) as keeper:
                record(kafka, kept, folder, keeper)
        (draft / "configs").mkdir()
        for config in (ROOT / "configs").glob("*.yaml"):
            shutil.copy(config, draft / "configs")
        surface.write(draft / "surface.tsv", surface.offline())
        shutil.move(draft, recording)


if __name__ == "__main__":
    main()
