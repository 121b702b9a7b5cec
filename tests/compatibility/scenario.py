"""Three days of traffic, of which an earlier release read the first one and a half."""

import json
import os
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from unittest import mock

import yaml
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.daemon import Daemon
from tests.support.keeper import KeeperProcess
from tests.support.servers.topics import Topic
from tests.support.system import ROOT

FIXTURES = ROOT / "tests/fixtures"
RECORDINGS = sorted(FIXTURES.glob("release-*"))
# Each is the folder of one daemon of one recording.
RUNS = sorted(path.parent for path in FIXTURES.glob("release-*/*/config.yaml"))
PARTITIONS = 2


def _events(day, hour, users):
    time = datetime(2025, 3, day, hour, tzinfo=UTC).strftime("%FT%TZ")
    return [
        {
            "user": user,
            "time": time,
            "country": "DE" if user % 3 else "FR",
            "hour": hour,
            "price": 1 + user % 3,
            "signed_up": f"2025-03-0{1 + (user >= 260) + (user >= 450)}T00:00:00Z",
        }
        for user in users
    ]


# Every recording rests on these. An event may gain a field, but no event may come, go or move.
# Each day has events in both partitions, so no window of a day or more is empty.
UNTIL_INTRUSION = [*_events(1, 3, range(200)), *_events(1, 15, range(150, 260))]
UNTIL_SINK_FAILS = _events(2, 3, range(100, 350))
UNTIL_STOP = _events(2, 14, range(250, 400))
BEFORE = UNTIL_INTRUSION + UNTIL_SINK_FAILS + UNTIL_STOP
# Most users of the open day come again, and would count twice if their cells had moved.
AFTER = [
    *_events(2, 14, range(380, 420)),
    *_events(2, 20, range(140, 450)),
    *_events(3, 5, range(200, 500)),
]


def kafka_section(folder):
    """The stored state names its topic and group, so these come from the config beside it."""
    return yaml.safe_load((folder / "config.yaml").read_text())["kafka"]


@contextmanager
def keeper_of(folder):
    """The keeper that the folder's config needs, or None. It is yet to be started."""
    if "keeper" not in yaml.safe_load((folder / "config.yaml").read_text()):
        yield None
        return
    keeper = KeeperProcess(folder)
    try:
        with mock.patch.dict(os.environ, KEEPER=keeper.url):
            yield keeper
    finally:
        keeper.kill()


def send(topic, events):
    """Keyed by user and dated by the event, so that the log comes out the same each time."""
    producer = Producer(topic.settings | {"partitioner": "murmur2", "enable.idempotence": True})
    for event in events:
        value, key = json.dumps(event).encode(), str(event["user"]).encode()
        time_ms = int(datetime.fromisoformat(event["time"]).timestamp() * 1000)
        producer.produce(topic.name, value, key, timestamp=time_ms)
    assert producer.flush(60) == 0


def restore_kafka(broker, kept):
    """Makes the topics and the group's commits what they were when the earlier release stopped."""
    kafka = kafka_section(kept)
    topic = Topic(broker, PARTITIONS, kafka["group_id"])
    send(topic, BEFORE)
    commits = json.loads((kept / "commits.json").read_text())
    unread = [topic.offsets(item["partition"])[1] - item["offset"] for item in commits]
    # A daemon that waited for its keeper had left some of the last events in the topic.
    assert min(unread) >= 0
    assert sum(unread) <= len(UNTIL_STOP) * (kept / "keeper").exists()
    with closing(Consumer(topic.settings | {"group.id": topic.name})) as consumer:
        offsets = [TopicPartition(topic.name, **item) for item in commits]
        consumer.commit(offsets=offsets, asynchronous=False)
    if kafka["scale"] == "sharded":
        messages = (kept / "shard-topic.jsonl").read_bytes().splitlines()
        Topic(broker, 1, f"{topic.name}.shards").produce(messages)
    return topic


@contextmanager
def running(folder, *arguments):
    daemon = Daemon(folder / "config.yaml", "daemon", *arguments)
    try:
        yield daemon
    finally:
        daemon.kill()


def finalize(folder):
    with running(folder, "--finalize") as daemon:
        assert daemon.exit_status() == 0, daemon.log
        return daemon.releases


def headings(releases):
    """What each release is about, its cost and its flags: the parts that are free of noise."""
    names = ["query", "group", "window", "as_of", "sequence", "final"]
    return sorted(
        json.dumps(
            {name: item[name] for name in names}
            | {"window": {edge: item["window"][edge] for edge in ("start", "end")}}
            | {"flags": sorted({*item["flags"]} & {"partial", "data_loss", "rerandomised"})}
            | {name: item["privacy"][name] for name in ("epsilon", "intrusions")}
        )
        for item in releases
    )
