"""Made-up users for one query, and the true value of each of its figures."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.config.calendar import slide_at
from panstream.config.groups import AGE, STEP
from panstream.config.query import QueryConfig
from panstream.release import Estimate, Release
from panstream.windows.batch import Batch, Quantities, Texts, TimeField

# The share of a window's users who come back in the next.
_RETAINED = 0.7
# Beside those who follow a funnel, this many times as many do a later step alone.
_SKIPPERS = 0.35
_MOST_EVENTS = 40


class Truth(NamedTuple):
    figure: str
    estimate: Estimate | None
    value: float


class Crowd:
    """The same numbers of users in every window. Each group has as many as `users` gives it."""

    def __init__(self, query: QueryConfig, users: list[int], seed: int) -> None:
        self._query, self._users, generator = query, users, np.random.default_rng(seed)
        self._first_id, self._is_funnel = (
            int(generator.integers(2**40)),
            STEP in query.groups[0].labels,
        )
        members = [np.arange(count) for count in users]
        if self._is_funnel:
            for step in range(1, len(users)):
                strangers = (step + 1) * users[0] + np.arange(int(_SKIPPERS * users[step]))
                members[step] = np.concatenate([members[step], strangers])
        self._events = np.ones(users[0], np.int64)
        if {"incidence", "cropped_mean"} & {*query.statistics}:
            self._events = np.minimum(generator.zipf(2, users[0]), _MOST_EVENTS)
            members = [np.repeat(members[0], self._events)]
        self._ids = np.concatenate(members)
        self._groups = np.repeat(np.arange(len(users)), list(map(len, members)))
        # These prices are a third of the cap on average, once they are capped.
        cap = query.amount.cap if query.amount else 1
        self._prices = cap * 0.261 * generator.lognormal(0, 0.8, 2000)
        self._bought = generator.integers(
            self._prices.size, size=self._ids.size * bool(query.amount)
        )

    def batch(self, start_ms: int, turn: int) -> Batch:
        """The events of the window that starts then, which is so many after the first."""
        query, size = self._query, self._ids.size
        hashes = (self._ids + self._first_id + turn * self._left).astype(np.uint64)
        fields = {
            path: Texts(np.zeros(size, np.intp), [*(item.one_of or ())[:1]])
            for path, item in query.where.items()
        }
        for label in query.groups[0].labels.keys() - {AGE}:
            names: list[str | None] = [group.labels[label] for group in query.groups]
            fields["event" if label == STEP else label] = Texts(self._groups, names)
        amounts = {
            path: Quantities(self._bought, list(map(float, self._prices)))
            for path in (query.amount.field if query.amount else ())
        }
        times: dict[TimeField, NDArray[np.int64]] = {}
        if query.cohort:
            joined = [slide_at(query, start_ms, -age).start_ms for age in query.cohort.ages]
            times[TimeField(query.cohort.field, query.timezone)] = np.array(joined)[self._groups]
        reasons, times_ms = np.zeros(size, np.uint8), np.full(size, start_ms)
        return Batch(
            reasons,
            times_ms,
            hashes,
            None,
            fields,
            coarse_hashes=hashes,
            times=times,
            quantities=amounts,
        )

    def truths(self, release: Release) -> Iterator[Truth]:
        place = [group.labels for group in self._query.groups].index(release.group)
        users = self._users[place]
        yield Truth("users", release.distinct_users, users)
        if release.conversion:
            share = users / self._users[place - 1]
            yield Truth("conversion", release.conversion.from_previous, share)
        if release.growth:
            yield Truth("lost", release.growth.lost, self._left)
            yield Truth("retention", release.growth.retention, 1 - self._left / users)
        for item in (release.incidence or [])[:3]:
            yield Truth("incidence", item, int(np.sum(self._events == item.k)))
        for item in (release.heavy_hitters or [])[4:5]:
            yield Truth("heavy hitters", item, int(np.sum(self._events >= item.k)))
        if mean := release.cropped_mean:
            yield Truth("cropped mean", mean, float(np.minimum(self._events, mean.crop).mean()))
        if amount := release.amount:
            totals = np.minimum(self._prices[self._bought[self._groups == place]], amount.cap)
            yield Truth("total", amount.total, float(totals.sum()))
            yield Truth("mean", amount.mean, float(totals.mean()))
            yield Truth("at the cap", amount.at_cap, int(np.sum(totals == amount.cap)))
            for quantile in amount.quantiles or []:
                yield Truth("quantile", quantile, float(np.quantile(totals, quantile.q)))

    @property
    def _left(self) -> int:
        """How many users each window loses, and gains."""
        return round((1 - _RETAINED) * self._users[0])
