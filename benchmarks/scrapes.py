"""How long a scrape takes while the daemon reads at full speed, checkpoints and releases."""

import argparse
import json
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tests.support.daemon import Daemon, write_config
from tests.support.servers.apache_kafka import ApacheKafka
from tests.support.servers.topics import Topic

USERS = 1_000_000
START_MS = 1_772_323_200_000
DAYS = 4
TEMPLATE = b'{"user":"user-%012d","time":%d,"event":"page_view","shop":"%d"}'
PAUSE_SECONDS = 0.02


def records(count: int, groups: int) -> Iterator[bytes]:
    for number, user in enumerate(np.random.default_rng(0).integers(USERS, size=count).tolist()):
        yield TEMPLATE % (user, START_MS + number * DAYS * 86_400_000 // count, user % groups)


def queries(groups: int) -> list[dict[str, object]]:
    daily = {"window": "1d", "epsilon": 1, "expected_users": USERS}
    shops = {"fields": {"shop": list(map(str, range(groups)))}, "unit": "user_in_group"}
    return [
        daily | {"name": "daily", "publish_every": "1h"},
        daily | {"name": "shops", "expected_users": USERS // groups, "group_by": shops},
    ]


def scrape_until_read(daemon: Daemon, events: int) -> tuple[list[float], str]:
    """The seconds of each scrape from the first record to the last, and the last one's text.

    A new connection is made each time, and the pauses are random, so as not to fall in step.
    """
    daemon.wait_records(1)
    pauses, seconds = np.random.default_rng(0), []
    while True:
        started = time.perf_counter()
        _, text = daemon.get("/metrics")
        seconds.append(time.perf_counter() - started)
        match = re.search(r"\npanstream_records_total (\S+)", text)
        if match and float(match[1]) >= events:
            return seconds, text
        time.sleep(pauses.exponential(PAUSE_SECONDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--groups", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ApacheKafka(name) as kafka:
        folder, topic = Path(name), Topic(kafka)
        topic.produce(records(arguments.events, arguments.groups))
        state = {"checkpoint_every": "2s"}
        daemon = Daemon(write_config(folder, topic, queries(arguments.groups), state=state), "run")
        try:
            seconds, text = scrape_until_read(daemon, arguments.events)
            checkpoints = json.loads((folder / "state/ledger.json").read_text())["generation"]
            releases = len(daemon.releases)
            daemon.stop()
        finally:
            daemon.kill()

    series = sum(not line.startswith("#") for line in text.splitlines())
    print(
        f"{len(seconds):,} scrapes of up to {series:,} series, during {arguments.events:,} events, "
        f"{checkpoints:,} checkpoints and {releases:,} releases\n"
    )
    print("| Median | 90th percentile | 99th percentile | Longest |")
    print("|---" * 4 + "|")
    print(*(f"| {1000 * s:.0f} ms" for s in np.percentile(seconds, [50, 90, 99, 100])), "|")


if __name__ == "__main__":
    main()
