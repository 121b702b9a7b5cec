"""What a row is. Every way out of panstream takes its rows from here."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from panstream.clock import to_text
from panstream.questions.catalogue import estimates
from panstream.release import CountEstimate, Estimate, Quantile, Release
from panstream.report.days import instant_ms, local_window

TIMES = ("window_start", "window_end", "as_of")
DAYS = ("first_day", "last_day")
NUMBERS = ("k", "value", "low", "high", "cap")
# A spreadsheet runs a cell of a CSV file that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# Where lists are written with semicolons, a spreadsheet starts a cell after each, even in quotes.
_SEMICOLON_FORMULA = re.compile(r";(?= *[=+\-@])")


class Row(NamedTuple):
    """One estimate of one release. Times are ISO 8601 in UTC, and an unbounded `high` is None."""

    release_id: str
    query: str
    group: str
    window_start: str | None
    window_end: str | None
    as_of: str | None
    final: bool
    statistic: str
    # What tells the estimates of one statistic apart: a number of events, or a quantile's q.
    k: float | None
    value: float
    low: float
    high: float | None
    flags: str
    # The window's dates as the page names them, and the zone that they are in.
    first_day: str | None
    last_day: str | None
    timezone: str | None
    # The most that one user counts for in the figure.
    cap: float | None


def rows_of(releases: Iterable[Release]) -> Iterator[Row]:
    for release in releases:
        group = msgspec.json.encode(release.group, order="sorted").decode()
        start, end, as_of = (
            None if text is None else to_text(instant_ms(text))
            for text in (release.window.start, release.window.end, release.as_of)
        )
        local = local_window(release.window, release.as_of)
        first_day, last_day = (str(x) if x else None for x in (local.first_day, local.last_day))
        for figure, estimate in estimates(release):
            yield Row(
                release_id=release.id,
                query=release.query,
                group=group,
                window_start=start,
                window_end=end,
                as_of=as_of,
                final=release.final,
                statistic=figure.path,
                k=_k(estimate),
                value=estimate.value,
                low=estimate.low,
                high=estimate.high if math.isfinite(estimate.high) else None,
                flags=",".join(release.flags),
                first_day=first_day,
                last_day=last_day,
                # An offset that was inferred is no zone, and PostgreSQL would reverse its sign.
                timezone=local.zone if release.window.timezone else None,
                cap=figure.cap_in(release),
            )


def as_csv(rows: Iterable[Row], *, header: bool = True) -> bytes:
    """The rows with only their fixed columns, so that they can be sent a piece at a time."""
    return csv_lines([Row._fields] * header) + csv_lines(map(without_formula, rows))


def csv_lines(lines: Iterable[Iterable[object]]) -> bytes:
    """Lines of CSV in which no cell starts a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_csv_cell, line) for line in lines)
    return text.getvalue().encode()


def _k(estimate: Estimate) -> float | None:
    if isinstance(estimate, CountEstimate):
        return estimate.k
    return estimate.q if isinstance(estimate, Quantile) else None


def without_formula(row: Row) -> Row:
    """The row with another spelling of its group's JSON, if a formula could start inside that."""
    if ";" not in row.group:
        return row
    return row._replace(group=_SEMICOLON_FORMULA.sub(r"\\u003b", row.group))


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
