"""Releases with chosen numbers, and the text of a page."""

import html
import math
import re

import msgspec

from panstream.clock import to_text
from panstream.release import Release
from tests.support.core import DAY, HOUR, MARCH

SCRIPT = "<script>alert('\"&amp;')</script><img src=x onerror=alert(1)>"
# Values that a list could be made to name.
HOSTILE = [
    *("w" * 200, SCRIPT, "https://example.com/", "javascript:alert(1)", '" onmouseover="alert(1)'),
    *("</title></svg>{{ 7 * 7 }}", "/a\u202egnp.exe", "[red]:smile:[/x][link=https://example.com]"),
    *("=1+1", "-2;@SUM(A1); +3", "'); DROP TABLE panstream_releases; --", '"} 1\nup{a="\\', " "),
    *("\x1b[2J\t=1\r", "e" + "\u0301" * 199, "%s %(x)s ${HOME}"),
]


def estimate(value, margin=10, **fields):
    return {"value": value, "low": max(value - margin, 0), "high": value + margin} | fields


def by_count(*values):
    return [estimate(value, k=k) for k, value in enumerate(values, 1)]


def pbd(*masses, first=1, **fields):
    pmf = [{"k": k, "p": p} for k, p in enumerate(masses, first)]
    shape = {"form": "binomial", "mean": 1.2, "variance": 0.5, "probabilities": []}
    return shape | {"pmf": pmf, "distance": 0.02, "fits": True} | fields


def release(day=0, users=1000, *, hour=None, length_ms=DAY, step_ms=DAY, **fields):
    """Final, unless it is made at an `hour`. A `day` of None is the window `all`."""
    times = {"window": {"start": None, "end": None}, "as_of": None}
    if day is not None:
        start_ms = MARCH + day * step_ms
        end_ms = start_ms + length_ms
        times["window"] = {"start": to_text(start_ms), "end": to_text(end_ms)}
        times["as_of"] = to_text(end_ms if hour is None else start_ms + hour * HOUR)
    record = times | {
        "schema": 1,
        "source": "panstream",
        "query": "daily",
        "group": {},
        "sequence": hour or 24,
        "final": hour is None,
        "confidence": 0.95,
        "distinct_users": None if users is None else estimate(users),
        "privacy": {"epsilon": 1, "state": 0.8, "released": 0.1 if hour else 0.2, "intrusions": 0},
        "flags": [],
    }
    record |= fields
    name = f"{record['query']} {record['group']} {day} {hour}"
    return msgspec.convert({"id": name} | record, Release)


def withheld(day=0, **fields):
    return release(day, None, flags=["withheld"], **fields)


def saturated(day=0, **fields):
    users = {"value": 900, "low": 700, "high": math.inf}
    bins = [{"k": 1, "value": 900, "low": 0, "high": math.inf}]
    return release(day, distinct_users=users, incidence=bins, flags=["saturated"], **fields)


def words_of(page):
    body = re.sub(r"<(style|title|script)[ >].*?</\1>", " ", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", body)).split())
