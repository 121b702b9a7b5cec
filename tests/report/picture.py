"""Remakes the README's picture from the real daemon: python -m tests.report.picture"""

import io
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from panstream.cli.demo.broker import EmbeddedBroker
from panstream.clock import now_ms
from tests.report.browser import Visit, chromium
from tests.support.core import DAY
from tests.support.daemon import Daemon, panstream, write_config
from tests.support.servers.topics import Topic
from tests.support.system import ROOT

DAYS, PEOPLE = 100, 400_000
COUNTRIES = {"US": 0.35, "IN": 0.22, "DE": 0.15, "BR": 0.12, "FR": 0.09, "JP": 0.07}
PAGES = ("/", "/pricing", "/docs", "/blog", "/download", "/changelog")
STEPS = list(enumerate(["viewed", "added to cart", "checked out", "paid"]))
USERS = {"grace": "1h", "statistics": ["distinct_users"]}
QUERIES = [
    USERS | {"name": "daily", "window": "1d", "expected_users": 45_000},
    USERS
    | {"name": "weekly", "window": "1w", "expected_users": 150_000}
    | {"statistics": ["distinct_users", "growth"]},
    USERS | {"name": "monthly", "window": "1mo", "expected_users": 250_000},
    USERS
    | {"name": "pages", "window": "1w", "expected_users": 150_000}
    | {"group_by": {"top": {"field": "url", "count": len(PAGES)}}},
    USERS
    | {"name": "countries", "window": "1w", "expected_users": 150_000}
    | {"group_by": {"top": {"field": "country", "count": len(COUNTRIES)}}},
    USERS
    | {"name": "checkout", "window": "1mo", "expected_users": 120_000}
    | {"group_by": {"steps": [{"name": x, "where": {"depth": {"gte": n}}} for n, x in STEPS]}},
    {"name": "revenue", "window": "1mo", "grace": "1h", "expected_users": 100_000}
    | {"where": {"paid": {"gt": 0}}, "amount": {"field": "paid", "cap": 50}}
    | {"statistics": ["amount"]},
]
SECTIONS = {
    "budget": {"epsilon": 8, "period": "12mo"},
    "ratios": [{"name": "stickiness", "of": "daily", "to": "monthly"}],
    "sinks": [{"type": "file", "path": "releases.jsonl"}],
}


def traffic():
    """A product that grows, and is quieter at weekends."""
    rolls, today = np.random.default_rng(0), now_ms() // DAY
    habit, joined = rolls.beta(0.6, 3, PEOPLE), rolls.integers(-2 * DAYS, DAYS, PEOPLE)
    country = rolls.choice([*COUNTRIES], PEOPLE, p=[*COUNTRIES.values()])
    for day in range(today - DAYS, today + 1):
        busy = 0.75 if day % 7 in (2, 3) else 1
        came = (joined <= day - today + DAYS) & (rolls.random(PEOPLE) < busy * habit)
        users = np.flatnonzero(came)
        times_ms = day * DAY + np.sort(rolls.integers(DAY, size=users.size))
        depth = rolls.choice(len(STEPS), users.size, p=[0.8, 0.08, 0.04, 0.08])
        paid = rolls.integers(5, 20, users.size) * (depth == len(STEPS) - 1)
        events = {"user": users, "time": times_ms, "country": country[users], "paid": paid}
        events["depth"] = depth
        events["url"] = rolls.choice(PAGES, users.size, p=[0.4, 0.2, 0.15, 0.11, 0.08, 0.06])
        yield pa.table(events).filter(times_ms < now_ms())


def screenshot(folder):
    pq.write_table(pa.concat_tables(traffic()), folder / "events.parquet")
    with EmbeddedBroker() as broker, chromium() as browser:
        config = write_config(folder, Topic(broker), QUERIES, **SECTIONS)
        panstream("backfill", config, folder / "events.parquet").check_returncode()
        daemon = Daemon(config, "daemon")
        try:
            daemon.wait_ready()
            page = Visit(browser, f"{daemon.url}/?period=90d", device_scale_factor=1.5).page
            cut = page.locator("#cards .default").bounding_box()["y"] - 2
            area = {"x": 0, "y": 0, "width": page.viewport_size["width"], "height": cut}
            return page.screenshot(full_page=True, clip=area)
        finally:
            daemon.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        picture = Image.open(io.BytesIO(screenshot(Path(folder)))).convert("RGB")
    path = ROOT / "docs" / "images" / "status.png"
    picture.quantize(256, Image.Quantize.MEDIANCUT).save(path, optimize=True)
