"""Made-up years of traffic, and a daemon's core that lives through them without Kafka."""

import dataclasses
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from panstream.core.plan import Measurement
from panstream.windows.batch import Batch, Quantities, Texts, TimeField
from tests.support.core import DAY, HOUR, MARCH, batch, chunk
from tests.support.saved import Life
from tests.support.system import ROOT

THREE_YEARS = 1096
# A Monday, so long ago that all the years are past.
START_MS: int = MARCH - 1280 * DAY
YEARLY = {"epsilon": 4, "period": "12mo"}
_WEEKEND = 0.35


class Traffic(NamedTuple):
    queries: Sequence[Mapping[str, Any]]
    budget: Mapping[str, Any]
    # One event for each of a day's users, at its noon.
    events: Callable[[int], Batch]


def dip(day: int) -> float:
    return _WEEKEND if day % 7 >= 5 else 1


def filtered(
    windows: Sequence[Any], users: Callable[[int], Sequence[float]], budget: Mapping[str, Any]
) -> Traffic:
    """Query `qN` has the Nth of the windows, and on each day the Nth of those numbers of users."""
    queries = [
        {"name": f"q{place}", "window": window, "grace": "1h", "where": {f"q{place}": "in"}}
        | {"expected_users": round(size), "statistics": ["distinct_users"]}
        for place, (window, size) in enumerate(zip(windows, users(0), strict=True))
    ]

    def events(day: int) -> Batch:
        sizes = [round(size) for size in users(day)]
        ids = np.arange(max(sizes))
        fields = {
            f"q{place}": Texts((ids < size).astype(np.intp), ["out", "in"])
            for place, size in enumerate(sizes)
        }
        return dataclasses.replace(_at_noon(ids, day), fields=fields)

    return Traffic(queries, budget, events)


def dipping(day: int, count: int = 20, users: int = 50_000) -> list[float]:
    """Each query's weekend dips in its own way, to between a fifth and a half."""
    depths = np.linspace(0.2, 0.5, count) if dip(day) < 1 else np.ones(count)
    return [users * depth for depth in depths]


def drifting(day: int, count: int = 20, users: int = 50_000) -> list[float]:
    """Sizes ten times apart, of which some double each year and some halve."""
    sizes = users * np.geomspace(0.1, 1, count)
    yearly = np.geomspace(0.5, 2, count)[np.arange(count) * 7 % count]
    return list(sizes * yearly ** (day / 365) * dip(day))


def app(users: int, yearly: float = 1.6) -> Traffic:
    """`configs/app.yaml` as it is, with so many daily users at first and a weekend dip.

    They grow by a factor each year, and the buyers among them by that factor again.
    """
    config = yaml.safe_load((ROOT / "configs/app.yaml").read_text())
    values = {
        path: listed
        for query in config["queries"]
        for path, listed in query.get("group_by", {}).get("fields", {}).items()
    }
    steps = ["opened", "registered", "connected", "finished", "purchase", "other"]

    def events(day: int) -> Batch:
        random, growth = np.random.default_rng(day), yearly ** (day / 365)
        ids = random.integers(0, 5 * users * growth, round(users * growth * dip(day)))
        odds = np.array([8, 6, 4, 3, 2 * growth, 200])
        fields = {path: Texts(ids % len(listed), listed) for path, listed in values.items()}
        fields["event"] = Texts(random.choice(len(steps), ids.size, p=odds / odds.sum()), [*steps])
        amounts = {"amount": Quantities(ids % 2, [5.0, 20.0])}
        signed_up = START_MS + (day - ids % 100) * DAY
        times = {TimeField("signed_up", "UTC"): signed_up}
        return dataclasses.replace(
            _at_noon(ids, day), fields=fields, times=times, quantities=amounts
        )

    return Traffic(config["queries"], config["budget"], events)


def _at_noon(ids: Any, day: int) -> Batch:
    rows: Batch = batch(ids, START_MS + day * DAY + 12 * HOUR)
    return rows


class Years:
    """The real stream, engine, checkpoints and receipts, a day at a time."""

    def __init__(self, folder: Path, traffic: Traffic) -> None:
        self.folder, self.traffic, self.day = folder, traffic, 0
        self.kafka: list[str] = []
        self.restart()

    def restart(self) -> None:
        queries, budget, _ = self.traffic
        self.life = Life(self.folder, queries, self.kafka, budget=budget, on_missing="start_fresh")

    def lose_folder(self) -> None:
        shutil.rmtree(self.folder)
        self.restart()

    def live(self, days: int = 1) -> list[Measurement]:
        """There is a checkpoint after each close, and one more at the end of each day."""
        released = []
        for _ in range(days):
            rows = self.traffic.events(self.day)
            records = chunk(rows.numbers, rows.times_ms, self.life.offset, rows.times_ms)
            released += self.life.offer(dataclasses.replace(records, batch=rows))
            self.life.commit()
            self.day += 1
        return released

    @property
    def ledger_bytes(self) -> int:
        return (self.folder / "ledger.json").stat().st_size
