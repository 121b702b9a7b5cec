"""A year of LeetCode's contests: who took part, their score, and when they were first seen."""

import argparse
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

import panstream
from panstream.clock import to_ms
from panstream.release import Release


def add_argument(parser: argparse.ArgumentParser) -> None:
    text = "a CSV file with the columns user_id, timestamp, score and first_seen; it may be gzipped"
    parser.add_argument("--contests", type=Path, metavar="FILE", help=text)


class Contests:
    def __init__(self, path: Path) -> None:
        self._table = csv.read_csv(path)
        self.users, self.scores = (self._table[name].to_numpy() for name in ("user_id", "score"))
        self.times_ms, self.first_seen_ms = (
            self._table[name]
            .cast(pa.timestamp("ms", "UTC" if name == "timestamp" else None))
            .cast(pa.int64())
            .to_numpy()
            for name in ("timestamp", "first_seen")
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
