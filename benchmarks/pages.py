"""How long the page takes to show a year of `configs/site.yaml`, from a daemon and from a file."""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks.lists.site import LISTS, Day, Site
from benchmarks.workloads import DAY_MS
from panstream.cli.demo.broker import EmbeddedBroker
from tests.report.browser import chromium
from tests.support.daemon import Daemon, panstream, write_config
from tests.support.keeper import KeeperProcess
from tests.support.servers.topics import Topic
from tests.support.system import ROOT

# The site's days are moved this far back, so that a year of them lies in the past.
_EARLIER_MS = 104 * 7 * DAY_MS
# From the start of the navigation until a frame with all the cards has been painted.
_PAINTED = """() => new Promise(done =>
    requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000))))"""


def seconds_to_show(browser: Any, url: str, cards: int) -> float:
    """In a new profile, which has nothing cached."""
    page = browser.new_page()
    page.goto(url)
    seconds = float(page.evaluate(_PAINTED))
    assert page.locator(".ranking").count() == cards
    page.close()
    return seconds


def events_of(day: Day) -> pa.Table:
    columns = {"user": day.users, "time": day.times_ms - _EARLIER_MS}
    for name, item in LISTS.items():
        texts = (item.spelling.format(name=item.name(n), n=0) for n in range(2 * item.values))
        columns[item.field] = pa.array(texts).take(day.values[name])
    return pa.table(columns)


def backfill(config: Path, weeks: int) -> None:
    """Makes the real releases, history and ledger, thirteen weeks at a time."""
    days = Site(weeks).days
    for first in range(0, len(days), 91):
        path = config.with_name(f"{first}.parquet")
        pq.write_table(pa.concat_tables(map(events_of, days[first : first + 91])), path)
        panstream("backfill", config, path).check_returncode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weeks", type=int, default=52)
    parser.add_argument("--runs", type=int, default=9)
    arguments = parser.parse_args()
    site = yaml.safe_load((ROOT / "configs" / "site.yaml").read_text())
    sections = {"budget": site["budget"], "ratios": site["ratios"]}
    sections["sinks"] = [{"type": "file", "path": "releases.jsonl"}]
    with (
        tempfile.TemporaryDirectory() as name,
        EmbeddedBroker() as broker,
        KeeperProcess(folder := Path(name)) as keeper,
        chromium() as browser,
    ):
        sections["keeper"] = keeper.section
        config = write_config(folder, Topic(broker), site["queries"], **sections)
        backfill(config, arguments.weeks)
        releases, report = folder / "releases.jsonl", folder / "report.html"
        panstream("report", releases, "-o", report).check_returncode()
        (empty := folder / "empty.html").write_text("<!doctype html><p>Nothing")
        count = len(releases.read_text().splitlines())
        print(f"{count:,} releases, whose report has {report.stat().st_size:,} bytes\n")
        print("| Page | Median | Longest |\n|---|---|---|")
        daemon = Daemon(config, "run")
        try:
            daemon.wait_ready()
            for label, url, cards in [
                ("One word, for comparison", empty.as_uri(), 0),
                ("The report", report.as_uri(), len(LISTS)),
                ("The daemon's", f"{daemon.url}/", len(LISTS)),
            ]:
                seconds = [seconds_to_show(browser, url, cards) for _ in range(arguments.runs)]
                print(f"| {label} | {statistics.median(seconds):.2f} s | {max(seconds):.2f} s |")
        finally:
            daemon.kill()


if __name__ == "__main__":
    main()
