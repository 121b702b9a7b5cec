"""Lists for tests: a query, visitors to its pages, and what was released of them."""

import contextlib
import itertools
from pathlib import Path

from tests.support.core import MARCH, nearly_exact

# A value passes with about 7 voters, and fails with 1 or 2.
VAST = {"epsilon": 1e6, "period": "12mo"}


def top(count=3, name="q", **settings):
    listed = {"top": {"field": "url", "count": count, "as": "path"}}
    return nearly_exact(name=name, group_by=listed | settings.pop("group_by", {}), **settings)


def visits(time_ms=MARCH, **visitors):
    """So many visitors for each page, in turn. No two have the same URL, or the same page."""
    columns = (
        [
            {"user": f"{page}-{n}", "time": time_ms, "url": f"https://a.example/{page}?v={n}"}
            for n in range(count)
        ]
        for page, count in visitors.items()
    )
    return [event for row in itertools.zip_longest(*columns) for event in row if event]


def entries(releases, name="q"):
    """For each window in turn, its entries' users, rounded to tens."""
    windows = {}
    for item in releases:
        if item["query"] == name and item["final"]:
            page = item["group"].get("url", "total").lstrip("/")
            own = windows.setdefault(item["window"]["start"], {})
            own[page] = round(item["distinct_users"]["value"], -1)
    return [windows[start] for start in sorted(windows)]


def surveys_of(daemon):
    """The ids of the daemon's own children that are surveys."""
    found = []
    for listing in Path(f"/proc/{daemon.process.pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for pid in listing.read_text().split():
                found += [int(pid)] * (b"surveys" in Path(f"/proc/{pid}/cmdline").read_bytes())
    return found
