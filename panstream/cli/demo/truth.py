"""The exact answers to a config's queries over the made-up traffic."""

from datetime import datetime
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

from panstream.cli.demo.traffic import COUNTRIES, EVENTS, STEPS, Integers, Traffic
from panstream.clock import UNIT_MS, to_ms
from panstream.config.model import Config
from panstream.config.query import QueryConfig
from panstream.release import Release

Group = tuple[tuple[str, str], ...]


class Truth:
    """It knows the filters and groups of an app's report: events, countries, steps and cohorts."""

    def __init__(self, traffic: Traffic, config: Config) -> None:
        self._traffic, self._config = traffic, config
        self._queries = {query.name: query for query in config.queries}
        self._users = cache(self._find_users)

    def of(self, release: Release) -> dict[str, Any]:
        """By the figure's path in the release."""
        start_ms, end_ms = (
            to_ms(datetime.fromisoformat(str(at))) for at in (release.window.start, release.as_of)
        )
        if release.ratio:
            return {"ratio": self._ratio(release.query, start_ms, end_ms)}
        name, length_ms = release.query, end_ms - start_ms

        def users(back: int = 0, **labels: str) -> Integers:
            group, back_ms = tuple((release.group | labels).items()), back * length_ms
            return self._users(name, group, start_ms - back_ms, end_ms - back_ms)

        count = users().size
        truth: dict[str, Any] = {"distinct_users": count}
        if release.change:
            truth["change.difference"] = count - users(1).size
            truth["change.relative"] = count / users(1).size - 1
        if release.growth:
            retained = np.intersect1d(users(), users(1), assume_unique=True).size
            truth |= {"growth.gained": count - retained, "growth.retained": retained}
            truth |= {"growth.lost": users(1).size - retained}
            truth["growth.retention"] = retained / users(1).size
        if release.retention and (age := int(release.group["age"])):
            truth["retention"] = count / users(age, age="0").size
        if release.conversion:
            previous = STEPS[STEPS.index(release.group["step"]) - 1]
            truth["conversion.from_first"] = count / users(step=STEPS[0]).size
            truth["conversion.from_previous"] = count / users(step=previous).size
        if release.amount or release.incidence:
            rows = self._rows(self._queries[name], tuple(release.group.items()), start_ms, end_ms)
            places = np.unique(self._traffic.users[rows], return_inverse=True)[1]
            if release.amount:
                totals = np.bincount(places, self._traffic.details[rows]).clip(
                    0, release.amount.cap
                )
                truth |= {"amount.total": float(totals.sum()), "amount.mean": float(totals.mean())}
            if release.incidence:
                counts = np.bincount(places)
                truth["incidence"] = [int(np.sum(counts == item.k)) for item in release.incidence]
        return truth

    def _ratio(self, name: str, start_ms: int, end_ms: int) -> float:
        (ratio,) = (item for item in self._config.ratios if item.name == name)
        window = self._queries[ratio.of].window
        step_ms = (
            end_ms - start_ms if window == "all" else min(window.longest_ms, end_ms - start_ms)
        )
        parts = [
            self._users(ratio.of, (), at, at + step_ms).size
            for at in range(start_ms, end_ms, step_ms)
        ]
        return fmean(parts) / self._users(ratio.to, (), start_ms, end_ms).size

    def _find_users(self, name: str, group: Group, start_ms: int, end_ms: int) -> Integers:
        seen = np.zeros(self._traffic.countries.size, bool)
        seen[self._traffic.users[self._rows(self._queries[name], group, start_ms, end_ms)]] = True
        return np.flatnonzero(seen)

    def _rows(self, query: QueryConfig, group: Group, start_ms: int, end_ms: int) -> Integers:
        traffic, labels = self._traffic, dict(group)
        rows = np.arange(*np.searchsorted(traffic.times_ms, [start_ms, end_ms]))
        listed = query.where["event"].one_of if query.where else None
        if (
            event := labels.get("step")
            or (listed and listed[0])
            or ("feature" in labels and "used")
        ):
            rows = rows[traffic.events[rows] == EVENTS.index(event)]
        if "feature" in labels and query.group_by:
            number = query.group_by.fields["feature"].index(labels["feature"])
            rows = rows[traffic.details[rows] == number]
        if "country" in labels:
            rows = rows[
                traffic.countries[traffic.users[rows]] == COUNTRIES.index(labels["country"])
            ]
        if "age" in labels:
            joined_ms = start_ms - int(labels["age"]) * UNIT_MS["w"]
            rows = rows[traffic.signed_up_ms[traffic.users[rows]] == joined_ms]
        return rows
