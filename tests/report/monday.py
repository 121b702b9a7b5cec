"""A year of a product team's releases, with made-up numbers of the usual sizes and errors."""

import functools
import itertools
import math
import random

from tests.report.samples import release
from tests.support.core import DAY, at

BUDGET = {"epsilon": 8, "state": 5.6, "released": 2.4, "intrusions": 0}
BUDGET |= {"delta": 1e-6, "period": "12mo"}
COUNTRIES = {"BR": 21, "DE": 38, "FR": 26, "IN": 55, "JP": 17, "US": 83}
STEPS = {"opened": 80_000, "registered": 60_000, "connected": 45_000, "finished": 30_000}
RETENTION = [1, 0.4, 0.3, 0.26, 0.24]
_MONDAY = at("2025-12-29T00:00Z")
_MONTHS = [at(f"{2026 + month // 12}-{month % 12 + 1:02}-01T00:00Z") for month in range(13)]


def year():
    rolls = random.Random(0)

    def near(value, error):
        value *= 1 + rolls.gauss(0, error)
        digits = 0 if value > 1000 else 3
        edges = {"value": value, "low": value * (1 - 2 * error), "high": value * (1 + 2 * error)}
        return {name: round(edge, digits) for name, edge in edges.items()}

    def against(users, before, error):
        share = users["value"] / before - 1
        relative = {"value": share, "low": share - 2 * error, "high": share + 2 * error}
        return {"relative": relative, "difference": {k: x * before for k, x in relative.items()}}

    last = {}

    def made(span, query, size=None, error=0.0, **fields):
        if size:
            key, grown = (query, str(fields.get("group"))), 0.7 + (span[0] - _MONDAY) / DAY / 1000
            users = fields["distinct_users"] = near(size * grown, error)
            if key in last:
                fields["change"] = against(users, last[key], error)
            last[key] = users["value"]
        start_ms, length_ms = span[0] - at("2026-03-01T00:00Z"), span[1] - span[0]
        return release(
            start_ms, None, length_ms=length_ms, step_ms=1, query=query, privacy=BUDGET, **fields
        )

    for day in range(3, 368):
        span = _MONDAY + day * DAY, _MONDAY + (day + 1) * DAY
        yield made(span, "daily", 100_000 * (0.82 if day % 7 > 4 else 1), 0.02)
    for week in range(52):
        make = functools.partial(made, (_MONDAY + week * 7 * DAY, _MONDAY + (week + 1) * 7 * DAY))
        size = 175_000 + 1750 * week
        growth = {"gained": near(0.37 * size, 0.04), "retained": near(0.63 * size, 0.03)}
        growth |= {"lost": near(0.36 * size, 0.04), "retention": near(0.64, 0.03)}
        yield make("weekly", 250_000, 0.015, growth=growth if week else None)
        for country, thousands in COUNTRIES.items():
            yield make("countries", 1000 * thousands, 0.045, group={"country": country})
        for age, share in enumerate(RETENTION):
            kept = near(share, 0.08) if 0 < age <= week else None
            yield make("cohorts", 20_000 * share, 0.06, group={"age": str(age)}, retention=kept)
    for span in itertools.pairwise(_MONTHS):
        make = functools.partial(made, span)
        yield make("monthly", 500_000, 0.012)
        for number in range(20):
            yield make(
                "features", 150_000 / math.sqrt(number + 1), 0.05, group={"feature": f"f{number}"}
            )
        quantiles = [near(x, 0.1) | {"q": q} for q, x in [(0.25, 9), (0.5, 24), (0.9, 81)]]
        amount = {"cap": 100, "total": near(1_000_000, 0.07), "mean": near(38, 0.07)}
        amount |= {"quantiles": quantiles, "at_cap": near(1900, 0.2)}
        yield make("revenue", 25_000, 0.04, amount=amount)
        before = None
        for step, size in STEPS.items():
            shares = before and {"from_first": size / 80_000, "from_previous": size / before}
            conversion = shares and {name: near(share, 0.04) for name, share in shares.items()}
            yield make("onboarding", size, 0.035, group={"step": step}, conversion=conversion)
            before = size
        for variant, size in {"a": 40_000, "b": 47_000, "c": 40_400}.items():
            versus = None if variant == "a" else against({"value": size}, 40_000, 0.04)
            yield make("trial", size, 0.03, group={"variant": variant}, versus_baseline=versus)
        yield make("stickiness", ratio=near(0.19, 0.015))
        yield make("paying", ratio=near(0.05, 0.045))
