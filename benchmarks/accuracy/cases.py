"""Amounts of several shapes, and comparisons of two arms, one window at a time."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.accuracy.trials import Rows
from benchmarks.scores import HEADINGS, Score
from panstream.config.model import Config
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.windows.batch import Batch, Quantities, Texts
from panstream.windows.engine import Engine

CAP = 100
Draw = Callable[[np.random.Generator, int], NDArray[np.float64]]
AMOUNTS: dict[str, Draw] = {
    "log-normal": lambda generator, size: generator.lognormal(3, 1, size),
    "Pareto, index 1.1": lambda generator, size: 5 + 8 * generator.pareto(1.1, size),
    "three prices": lambda generator, size: generator.choice([9.99, 39.0, 250], size),
}


def one_window(query: dict[str, Any], epsilon: float, users: Any, **fields: Any) -> list[Any]:
    """Of a monthly query that has a year's budget to itself. Fields have a value for each event."""
    config = Config.model_validate(
        {
            "events": {"user": "user"},
            "budget": {"epsilon": epsilon, "period": "12mo"},
            "queries": [{"name": "q", "window": "1mo", "grace": "1h"} | query],
        }
    )
    hashes = np.asarray(users, np.uint64)
    amounts = {"amount": Quantities.of(fields.pop("amount"))} if "amount" in fields else {}
    columns = {name: Texts.of(map(str, values)) for name, values in fields.items()}
    times_ms, reasons = np.zeros(hashes.size, np.int64), np.zeros(hashes.size, np.uint8)
    engine = Engine(config.queries, budget=config.budget)
    engine.add(Batch(reasons, times_ms, hashes, None, columns, None, hashes, quantities=amounts))
    return list(releases_of(engine.close_all(), config, Counts()))


def amounts(runs: int, generator: np.random.Generator) -> Rows:
    yield ["Amounts", "Figure", *HEADINGS]
    query = {"amount": {"field": "amount", "cap": CAP}, "expected_users": 25_000}
    for name, draw in AMOUNTS.items():
        users = np.repeat(np.arange(25_000), generator.geometric(0.7, 25_000))
        paid = np.round(draw(generator, users.size), 1)
        totals, found = np.bincount(users, paid).clip(0, CAP), defaultdict[str, Score](Score)
        for _ in range(runs):
            sums, spread = (
                one_window(query | {"statistics": [wanted]}, 4, users, amount=paid.tolist())[
                    0
                ].amount
                for wanted in ("amount", "amount_quantiles")
            )
            found["total"].add(sums.total, totals.sum())
            found["mean"].add(sums.mean, totals.mean())
            found["users at the cap"].add(spread.at_cap, int(np.sum(totals == CAP)))
            for item in spread.quantiles:
                found["quantiles"].add(item, float(np.quantile(totals, item.q)))
        yield from ([name, figure, *score.cells()] for figure, score in found.items())


def comparisons(runs: int, generator: np.random.Generator) -> Rows:
    """Two arms that are exactly equal, so an interval that misses is a claimed difference."""
    yield ["Compared", "Claims a difference", "Runs"]
    for seen, paid in ((20_000, 4000), (1500, 150)):
        users = np.concatenate([np.arange(2 * seen), np.arange(2 * paid)])
        fields = {"variant": np.array(["a", "b"])[users % 2].tolist()}
        fields["event"] = ["saw"] * (2 * seen) + ["paid"] * (2 * paid)
        steps = [{"name": step, "where": {"event": step}} for step in ("saw", "paid")]
        groups = {"fields": {"variant": ["a", "b"]}, "baseline": {"variant": "a"}}
        query = {
            "statistics": ["distinct_users"],
            "expected_users": {"a/saw": seen, "b/saw": seen, "default": paid},
            "group_by": groups | {"steps": steps},
        }
        plain = {"statistics": ["distinct_users"], "expected_users": seen, "group_by": groups}
        for label, settings in (
            (f"conversion, {paid:,} of {seen:,}", query),
            (f"{seen:,} users", plain),
        ):
            difference, relative = Score(relative=False), Score(relative=False)
            for _ in range(runs):
                change = one_window(settings, 4, users, **fields)[-1].versus_baseline
                assert change
                difference.add(change.difference, 0)
                if change.relative:
                    relative.add(change.relative, 0)
            for name, score in (("difference", difference), ("relative", relative)):
                yield [f"{label}: {name}", f"{1 - score.coverage:.1%}", f"{len(score.held):,}"]
