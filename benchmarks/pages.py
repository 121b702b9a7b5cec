"""How long the page takes to show a year of `configs/site.yaml`, from a daemon and from a file."""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.lists.site import Site, site_config
from benchmarks.lists.weeks import released
from panstream.cli.demo.broker import EmbeddedBroker
from panstream.config.ratios import RatioConfig
from panstream.daemon.publish.history import ReleaseHistory
from panstream.report.page import render_page
from tests.report.browser import chromium
from tests.support.daemon import Daemon, write_config
from tests.support.servers.topics import Topic

VIEWS_EACH = {"name": "views_per_visitor", "of": "daily.event_total.total", "to": "daily"}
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weeks", type=int, default=52)
    parser.add_argument("--runs", type=int, default=9)
    arguments = parser.parse_args()
    ratios = {"ratios": [RatioConfig.model_validate(VIEWS_EACH)]}
    config = site_config(keeper=True).model_copy(update=ratios)
    releases = list(released(Site(arguments.weeks), config))
    names = dict.fromkeys(release.query for release in releases)
    queries = [{"name": name, "window": "1d", "epsilon": 1, "expected_users": 99} for name in names]
    with tempfile.TemporaryDirectory() as name, EmbeddedBroker() as broker, chromium() as browser:
        folder = Path(name)
        (folder / "state").mkdir()
        ReleaseHistory(folder / "state").add((item, item.to_json()) for item in releases)
        (report := folder / "report.html").write_text(render_page(releases), "utf-8")
        (empty := folder / "empty.html").write_text(render_page([]), "utf-8")
        daemon = Daemon(write_config(folder, Topic(broker), queries), "run")
        try:
            daemon.wait_ready()
            print(f"{len(releases):,} releases; the report has {report.stat().st_size:,} bytes\n")
            print("| Page | Median | Longest |\n|---|---|---|")
            for label, url, cards in [
                ("A report without releases", empty.as_uri(), 0),
                ("The report", report.as_uri(), 4),
                ("The daemon's", f"{daemon.url}/", 4),
            ]:
                seconds = [seconds_to_show(browser, url, cards) for _ in range(arguments.runs)]
                print(f"| {label} | {statistics.median(seconds):.2f} s | {max(seconds):.2f} s |")
        finally:
            daemon.kill()


if __name__ == "__main__":
    main()
