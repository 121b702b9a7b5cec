"""A year of a web site's releases, with made-up numbers and entries that come and go."""

import itertools
import random

from tests.report.monday import BUDGET
from tests.report.samples import release
from tests.support.core import DAY, MARCH, at

MONDAY = at("2025-12-29T00:00Z")
_MONTHS = [at(f"{2026 + month // 12}-{month % 12 + 1:02}-01T00:00Z") for month in range(13)]
# The field, the count and the values of each list.
LISTS = {
    "pages": ("url", 20, ["/", "/pricing", "/docs", *(f"/blog/post-{n}" for n in range(40))]),
    "sources": ("referrer", 20, [f"site-{n}.example" for n in range(40)]),
    "countries": ("country", 20, [a + b for a in "BCDEF" for b in "AEIORU"]),
    "versions": ("version", 10, [f"2.{n}.0" for n in range(24)]),
}
VIEWS_EACH = {
    "of": {"query": "daily", "figure": "event_total.total", "cap": 20},
    "to": {"query": "daily", "figure": "distinct_users"},
    "share": False,
}


def year():
    rolls, last = random.Random(0), {}
    privacy = BUDGET | {"keeper": True}

    def near(value, error):
        value = round(max(value + rolls.gauss(0, error), 0), 3)
        return {"value": value, "low": max(value - 2 * error, 0), "high": value + 2 * error}

    def made(start_ms, end_ms, query, size=None, error=0, **fields):
        if size:
            users = fields["distinct_users"] = near(size, error)
            key = query, str(fields.get("group"))
            if before := last.get((*key, start_ms)):
                rise = users["value"] - before
                change = {"value": rise, "low": rise - 3 * error, "high": rise + 3 * error}
                relative = {name: edge / before for name, edge in change.items()}
                fields["change"] = {"difference": change, "relative": relative}
            last[*key, end_ms] = users["value"]
        times = {"length_ms": end_ms - start_ms, "step_ms": 1}
        return release(start_ms - MARCH, None, query=query, privacy=privacy, **times, **fields)

    for day in range(364):
        span = MONDAY + day * DAY, MONDAY + (day + 1) * DAY
        size = (24_000 + 25 * day) * (0.8 if day % 7 > 4 else 1)
        views = {"cap": 20, "total": near(2.1 * size, 1200), "mean": near(2.1, 0.04)}
        yield made(*span, "daily", size, 180, event_total=views)
        yield made(*span, "views_per_visitor", ratio=near(2.1, 0.04), divides=VIEWS_EACH)
    for span in itertools.pairwise(_MONTHS):
        yield made(*span, "monthly", 500_000, 1500)
    for week in range(52):
        span = MONDAY + 7 * week * DAY, MONDAY + 7 * (week + 1) * DAY
        yield made(*span, "weekly", 130_000 + 500 * week, 500)
        for name, (field, count, values) in LISTS.items():
            if name == "versions":
                values = values[: week // 4 + 11][::-1]
            sizes = {
                x: 40_000 / rank * rolls.lognormvariate(0, 0.12) for rank, x in enumerate(values, 1)
            }
            for value in sorted(sizes, key=sizes.get, reverse=True)[:count]:
                yield made(*span, name, sizes[value], 120, group={field: value}, top=count)
