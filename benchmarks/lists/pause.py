"""How long a daemon's survey of the site's four lists takes on Apache Kafka, and in what memory."""

import contextlib
import re
import time
from collections.abc import Iterator
from pathlib import Path

import orjson

from benchmarks.lists.site import EPSILON, LISTS, Site
from benchmarks.processes import megabytes, resident_bytes
from benchmarks.workloads import PARTITIONS, load
from tests.support.daemon import PANSTREAM, Daemon, write_config
from tests.support.lists import surveys_of, top
from tests.support.servers.apache_kafka import ApacheKafka
from tests.support.servers.topics import Topic


def pauses(kafka: ApacheKafka, folder: Path, site: Site) -> Iterator[list[str]]:
    """Without `as`, every URL is a value of its own, which is the most work for a survey."""
    yield ["Records in the topic", "Values tidied", "Events surveyed", "Seconds", "Peak memory"]
    for days, tidies in (1, True), (5, True), (5, False):
        topic = Topic(kafka, PARTITIONS)
        for day in site.days[:days]:
            columns = day.columns() | {"time": day.times_ms.tolist()}
            rows = zip(*columns.values(), strict=True)
            load(topic, (orjson.dumps(dict(zip(columns, row, strict=True))) for row in rows))
        tops = {n: {"field": x.field, "as": x.tidied if tidies else None} for n, x in LISTS.items()}
        queries = [top(name=name, window="1w", group_by={"top": own}) for name, own in tops.items()]
        (home := folder / topic.name).mkdir()
        budget = {"epsilon": EPSILON, "period": "12mo"}
        config = write_config(home, topic, queries, budget=budget, events={"user": "id"})
        records = sum(day.users.size for day in site.days[:days])
        yield [f"{records:,}", "yes" if tidies else "no", *_first_survey(config)]


def _first_survey(config: Path) -> list[str]:
    daemon, peak_bytes = Daemon(config, "daemon", command=PANSTREAM), 0
    try:
        (pid,) = daemon.wait(lambda: surveys_of(daemon), "a survey")
        began = time.monotonic()
        with contextlib.suppress(OSError):
            while size_bytes := resident_bytes(pid, "VmHWM"):
                peak_bytes = size_bytes
                time.sleep(0.02)
        seconds = time.monotonic() - began
        events = daemon.wait(lambda: re.search(r"values? in (\S+) events", daemon.log), "votes")[1]
    finally:
        daemon.kill()
    return [events, f"{seconds:.1f}", megabytes(peak_bytes)]
