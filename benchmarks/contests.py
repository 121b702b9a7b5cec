"""Real logs of events, and above all a year of LeetCode's contests, with scores and first days."""

import argparse
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyarrow import csv

import panstream
from panstream.clock import to_ms
from panstream.release import Release


def add_argument(parser: argparse.ArgumentParser) -> None:
    text = "a CSV file with the columns user_id, timestamp, score and first_seen; it may be gzipped"
    parser.add_argument("--contests", type=Path, metavar="FILE", help=text)


class Log:
    """A CSV file with the columns user_id and timestamp. Rows without a user are left out."""

    def __init__(self, path: Path) -> None:
        table = csv.read_csv(path)
        self._table = table.filter(table["user_id"].is_valid())
        self.users, self.times_ms = self._table["user_id"].to_numpy(), self._times_ms("timestamp")

    def events_per_user(self, *, by_month: bool) -> list[NDArray[np.int64]]:
        """Each user's number of events, in each month or in the whole log."""
        months = self.times_ms.astype("datetime64[ms]").astype("datetime64[M]")
        parts = [self.users[months == month] for month in np.unique(months)]
        return [np.unique_counts(users).counts for users in (parts if by_month else [self.users])]

    def _times_ms(self, name: str) -> NDArray[np.int64]:
        """A column of times, of days, or of seconds since 1970."""
        times: NDArray[np.int64] = self._table[name].to_numpy().astype("datetime64[s]").view("i8")
        return 1000 * times


class Contests(Log):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.scores, self.first_seen_ms = (
            self._table["score"].to_numpy(),
            self._times_ms("first_seen"),
        )

    def releases(self, epsilon: float, queries: list[dict[str, Any]], **keys: Any) -> list[Release]:
        events, budget = (
            {"user": "user_id", "time": "timestamp"},
            {"epsilon": epsilon, "period": "12mo"},
        )
        timed = [{"grace": "1h"} | query for query in queries]
        return panstream.run_config(
            {"events": events, "budget": budget, "queries": timed} | keys, self._table
        )

    def rows(self, release: Release, back: int = 0) -> NDArray[np.bool_]:
        """Those of the release's window, or of one so many before it."""
        start_ms, end_ms = self.span(release, back)
        rows: NDArray[np.bool_] = (self.times_ms >= start_ms) & (self.times_ms < end_ms)
        return rows

    @staticmethod
    def span(release: Release, back: int = 0) -> tuple[int, int]:
        start_ms, end_ms = (
            to_ms(datetime.fromisoformat(str(at)))
            for at in (release.window.start, release.window.end)
        )
        return start_ms - back * (end_ms - start_ms), end_ms - back * (end_ms - start_ms)
