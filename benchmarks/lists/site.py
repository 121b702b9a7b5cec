"""A made-up web site: its dashboard's config, twelve weeks of its events, and their true figures.

It has 30,000 visitors a day, about 150,000 a week and 500,000 a month. They view two pages a day on
average. Values follow Zipf's law, and on the first of each month a new version takes the lead.
"""

import itertools
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.keeper.configs import config_of, counting
from benchmarks.workloads import DAY_MS, START_MS
from panstream.config.model import Config
from panstream.input.columns import BatchBuilder
from panstream.windows.batch import Batch
from panstream.windows.engine import Engine

Numbers = NDArray[np.int64]

WEEKS, VISITORS, CAP, EPSILON = 12, 30_000, 20, 8
MONDAY_MS = START_MS + DAY_MS
# Each day so many come of a small pool of regulars, and the others of a large pool.
_REGULARS, _REGULAR_POOL, _OTHER_POOL = 11_000, 20_000, 2_000_000


class Listed(NamedTuple):
    field: str
    entries: int
    tidied: str | None
    values: int
    # A value as it is released, and as the nth record spells it.
    name: Callable[[int], str]
    spelling: str = "{name}"


LISTS = {
    "pages": Listed("url", 20, "path", 5000, "/page/{}".format, "https://a.example{name}?v={n}"),
    "sources": Listed("referrer", 20, "host", 300, "s{}.example".format, "https://{name}/r/{n}"),
    "countries": Listed("country", 20, None, 150, "C{}".format),
    "versions": Listed("version", 10, None, 40, "1.{}.0".format),
}


def site_config(*, keeper: bool) -> Config:
    queries = [
        counting("daily", "1d", VISITORS, "event_total", event_cap=CAP),
        counting("weekly", "1w", 150_000),
        counting("monthly", "1mo", 500_000),
    ]
    for name, item in LISTS.items():
        top = {"field": item.field, "count": item.entries, "as": item.tidied}
        queries.append(counting(name, "1w", 150_000, group_by={"top": top}))
    return config_of(queries, EPSILON, keeper=keeper)


class Day(NamedTuple):
    """Its events in order of time: the user of each, and the number of its value in each list."""

    start_ms: int
    times_ms: Numbers
    users: Numbers
    values: dict[str, Numbers]

    @property
    def views(self) -> int:
        return int(np.unique_counts(self.users).counts.clip(max=CAP).sum())

    def columns(self) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {"id": [f"user-{user:012}" for user in self.users.tolist()]}
        for name, item in LISTS.items():
            names = map(item.name, self.values[name].tolist())
            columns[item.field] = [item.spelling.format(name=x, n=n) for n, x in enumerate(names)]
        return columns


def leading_version(time_ms: int) -> int:
    month = np.datetime64(time_ms, "ms").astype("datetime64[M]") - np.datetime64("2026-01")
    return LISTS["versions"].values + int(month.astype(int))


class Site:
    def __init__(self, weeks: int = WEEKS) -> None:
        self._random, everyone = np.random.default_rng(0), _REGULAR_POOL + _OTHER_POOL
        self._countries, self._lags = (self._zipf(n, everyone) for n in ("countries", "versions"))
        self.days = [self._day(MONDAY_MS + day * DAY_MS) for day in range(7 * weeks)]
        self.weeks = range(weeks)

    @cached_property
    def batches(self) -> list[Batch]:
        """Each day's events, as the daemon would decode their text."""
        config = site_config(keeper=False)
        builder = BatchBuilder(config.events, Engine(config.queries).needs)
        return [
            builder.build(day.columns(), np.zeros(day.users.size, np.uint8), day.times_ms)
            for day in self.days
        ]

    @cached_property
    def pairs(self) -> dict[tuple[str, int], tuple[Numbers, Numbers]]:
        """For each list and week, the distinct pairs of a user and a value, by user."""
        found = {}
        for name, week in itertools.product(LISTS, self.weeks):
            days, most = self.days[7 * week :][:7], 2 * LISTS[name].values
            both = np.concatenate([day.users * most + day.values[name] for day in days])
            found[name, week] = np.divmod(np.unique(both, return_counts=True)[0], most)
        return found

    @cached_property
    def top_tens(self) -> dict[tuple[str, int], dict[str, int]]:
        """For each list and week, the users of its ten largest values."""
        found = {}
        for (name, week), (_, values) in self.pairs.items():
            users = np.bincount(values)
            largest = np.argsort(-users)[:10].tolist()
            found[name, week] = {LISTS[name].name(value): int(users[value]) for value in largest}
        return found

    def _zipf(self, name: str, count: int) -> Numbers:
        odds = 1 / np.arange(1, LISTS[name].values + 1)
        return self._random.choice(odds.size, count, p=odds / odds.sum())

    def _day(self, start_ms: int) -> Day:
        random = self._random
        others = _REGULAR_POOL + random.choice(_OTHER_POOL, VISITORS - _REGULARS, replace=False)
        visitors = np.concatenate([random.choice(_REGULAR_POOL, _REGULARS, replace=False), others])
        visits = random.permutation(np.repeat(np.arange(VISITORS), random.geometric(0.5, VISITORS)))
        users = visitors[visits]
        values = {
            "pages": self._zipf("pages", users.size),
            "sources": self._zipf("sources", VISITORS)[visits],
            "countries": self._countries[users],
            "versions": leading_version(start_ms) - self._lags[users],
        }
        return Day(
            start_ms, start_ms + np.sort(random.integers(0, DAY_MS, users.size)), users, values
        )
