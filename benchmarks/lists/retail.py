"""A real shop's top countries by quarter, beside the truth."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pyarrow import csv

import panstream
from benchmarks.keeper.configs import KEEPER, counting
from benchmarks.lists.site import EPSILON
from panstream.release import Estimate

_SHOWN = 5
_TOP = {"top": {"field": "country", "count": 10}}


def countries(path: Path) -> Iterator[list[str]]:
    """One run with a keeper and one without, for the true first few and all that are listed."""
    table = csv.read_csv(path)
    table = table.filter(table["user_id"].is_valid())
    config = {
        "events": {"user": "user_id", "time": "timestamp"},
        "budget": {"epsilon": EPSILON, "period": "12mo"},
        "queries": [counting("countries", "3mo", 2000, group_by=_TOP)],
    }
    runs = [
        {
            (str(item.window.start)[:7], item.group["country"]): item.distinct_users
            for item in panstream.run_config(config | keys, table)
        }
        for keys in ({"keeper": KEEPER}, {})
    ]
    months = table["timestamp"].to_numpy().astype("datetime64[M]")
    quarters = months - months.astype(int) % 3
    yield ["Quarter from", "Country", "Buyers", "With a keeper", "Without"]
    for quarter in np.unique(quarters):
        own = table.filter(quarters == quarter).group_by("country")
        truth = own.aggregate([("user_id", "count_distinct")]).to_pylist()
        ranked = sorted((-row["user_id_count_distinct"], row["country"]) for row in truth)
        for place, (users, country) in enumerate(ranked):
            found = [run.get((str(quarter), country)) for run in runs]
            if place < _SHOWN or any(found):
                yield [str(quarter), country, f"{-users:,}", *map(_text, found)]


def _text(item: Estimate | None) -> str:
    return f"{item.value:,.0f} ({item.low:,.0f} to {item.high:,.0f})" if item else "not listed"
