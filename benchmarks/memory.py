"""The daemon's resident memory: by expected users, and over a long stream of events."""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.processes import measure, megabytes, print_table, resident_bytes
from benchmarks.throughput.queries import QUERY
from benchmarks.workloads import USERS, json_events, load, rows
from tests.support.daemon import PANSTREAM, Daemon, write_config
from tests.support.servers.apache_kafka import ApacheKafka
from tests.support.servers.topics import Topic

DAYS = 10
PARTITIONS = 4
ZSTD = {"compression.type": "zstd"}


def peaks(kafka: ApacheKafka, folder: Path, events: int) -> Iterator[list[str]]:
    """Two days, so that one window is open while another is measured and estimated."""
    topic = Topic(kafka, PARTITIONS)
    load(topic, json_events(rows(events, users=events, days=2)))
    for users in (10**6, 10**7, 10**8):
        (home := folder / str(users)).mkdir()
        query = QUERY | {"expected_users": users}
        config = write_config(home, topic, [query], kafka={"group_id": f"peak-{users}"})
        usage = measure([*PANSTREAM, "run", str(config), "--finalize"])
        yield [f"{users:,}", megabytes(usage.peak_bytes)]


def course(kafka: ApacheKafka, folder: Path, events: int) -> Iterator[list[str]]:
    """A day's events at a time, each day with a million users who have never come before."""
    topic, daily = Topic(kafka, PARTITIONS), events // DAYS
    daemon = Daemon(write_config(folder, topic, [QUERY]), "daemon")
    try:
        for day in range(DAYS):
            visits = list(json_events(rows(min(daily, USERS), first_day=day)))
            load(topic, itertools.islice(itertools.cycle(visits), daily), ZSTD)
            daemon.wait_records(read := (day + 1) * daily)
            daemon.wait_releases(max(day - 1, 0))
            sizes = [resident_bytes(daemon.process.pid, name) for name in ("VmRSS", "VmHWM")]
            yield [f"{read:,}", *map(megabytes, sizes)]
        daemon.stop()
    finally:
        daemon.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000_000)
    events = parser.parse_args().events
    with tempfile.TemporaryDirectory() as folder, ApacheKafka(folder) as kafka:
        print_table(["Expected users", "Peak memory"], peaks(kafka, Path(folder), events // 20))
        print_table(["Events read", "Memory", "Peak so far"], course(kafka, Path(folder), events))


if __name__ == "__main__":
    main()
