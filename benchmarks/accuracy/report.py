"""Runs configs/app.yaml and a histogram of visits over made-up traffic, as the daemon would."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from benchmarks.accuracy import shapes
from benchmarks.accuracy.frequency import FREQUENCY, Distances
from benchmarks.accuracy.trials import SIZES, Rows
from benchmarks.scores import Score
from panstream.cli.demo.report import Truth
from panstream.cli.demo.traffic import COUNTRIES, EVENTS, AppTraffic, TrafficShape
from panstream.clock import NEVER_MS, UNIT_MS, to_ms
from panstream.config.model import Config
from panstream.core.plan import Measurement
from panstream.numerics.readings import Floats
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.windows.batch import Batch, Quantities, Tally, Texts, TimeField
from panstream.windows.completeness.coverage import Coverage
from panstream.windows.engine import Engine
from panstream.windows.partitions import Chunk, Partition, Progress, Run, Turn
from panstream.windows.stream import Stream
from panstream.windows.times import Grain

CONFIG = Path(__file__).parents[2] / "configs/app.yaml"
# The last four of these five weeks are February.
START_MS = to_ms(datetime(2021, 1, 25, tzinfo=UTC))
SHAPE = TrafficShape(250_000, 5, onboarding=0.154, buying=0.048, features=20, using_a_feature=0.096)
_LATE_SHARE, _ROWS = 0.02, 100_000
_IN_POINTS = ("retention", "conversion")
# The monthly users that the config and SHAPE are sized for.
_MONTHLY_USERS = 500_000
FIGURES = {
    "Daily users": ("daily", "distinct_users"),
    "Weekly users": ("weekly", "distinct_users"),
    "Monthly users": ("monthly", "distinct_users"),
    "A country's weekly users": ("countries", "distinct_users"),
    "A feature's monthly users": ("features", "distinct_users"),
    "Revenue": ("revenue", "amount.total"),
    "Weekly retention": ("weekly", "growth.retention"),
    "A cohort's retention": ("cohorts", "retention"),
    "A funnel's conversion": ("onboarding", "conversion.from_first"),
    "Daily over monthly users": ("stickiness", "ratio"),
}
Scores = dict[tuple[str, str], Score]


def whole_report(runs: int, generator: np.random.Generator) -> Rows:
    """Each cell has the error, and in brackets the coverage."""
    yield ["Figure", *(f"{users:,} monthly users" for users in SIZES)]
    found = [_scores(users, max(runs // 6, 1), generator) for users in SIZES]
    for label, key in FIGURES.items():
        yield [label, *(_cell(scores[key]) for scores, _ in found)]
    columns = [distances.cells() for _, distances in found]
    for label, *cells in zip(("Histogram", "PBD", "`inconclusive`"), *columns, strict=True):
        yield [label, *cells]


def visits(generator: np.random.Generator) -> Floats:
    """Entry k is the share of February's users who visit k times."""
    traffic = AppTraffic.made(START_MS, SHAPE, generator)
    chosen = (traffic.events == EVENTS.index("visit")) & (
        traffic.times_ms >= START_MS + UNIT_MS["w"]
    )
    return shapes.of_counts(np.bincount(traffic.users[chosen]))


def _cell(score: Score) -> str:
    return f"{score.text()} ({score.coverage:.0%})" if score.held else "not given"


def _config(scale: float) -> Config:
    written = yaml.safe_load(CONFIG.read_text())
    habit = {"name": "visits", "window": "1mo", "where": {"event": "visit"}}
    written["queries"].append(habit | {"expected_users": _MONTHLY_USERS, "statistics": FREQUENCY})
    for query in written["queries"]:
        if isinstance(users := query["expected_users"], dict):
            query["expected_users"] = {name: round(size * scale) for name, size in users.items()}
        else:
            query["expected_users"] = round(users * scale)
    return Config.model_validate({key: written[key] for key in written.keys() - {"kafka", "state"}})


def _scores(users: int, runs: int, generator: np.random.Generator) -> tuple[Scores, Distances]:
    """By query and figure. Every run has a new salt and new noise, and every 25th new traffic."""
    scale = users / _MONTHLY_USERS
    config, shape = _config(scale), SHAPE._replace(weekly_users=round(SHAPE.weekly_users * scale))
    found: Scores = defaultdict(Score)
    distances = Distances()
    for run in range(runs):
        if not run % 25:
            traffic = AppTraffic.made(START_MS, shape, generator)
            truth, arrivals = Truth(traffic, config), _arrivals(traffic, config, generator)
        for release in releases_of(_measure(config, arrivals), config, Counts()):
            exact = {} if "partial" in release.flags else truth.of(release)
            if "incidence" in exact:
                distances.add(release, exact["incidence"], exact["distinct_users"])
            for path in (path for path in exact if (release.query, path) in FIGURES.values()):
                score = found[release.query, path]
                score.relative = not any(word in path for word in _IN_POINTS)
                estimate: Any = reduce(getattr, path.split("."), release)
                score.add(estimate, exact[path])
    return found, distances


def _arrivals(traffic: AppTraffic, config: Config, generator: np.random.Generator) -> Batch:
    """Some events come up to their whole grace late."""
    late = generator.random(traffic.users.size) < _LATE_SHARE
    delays_ms = late * generator.integers(UNIT_MS["h"], size=late.size)
    order = np.argsort(traffic.times_ms + delays_ms, kind="stable")
    users, events, details = traffic.users[order], traffic.events[order], traffic.details[order]
    (names,) = (
        q.group_by.fields["feature"] for q in config.queries if q.group_by and q.name == "features"
    )
    bought, used = (events == EVENTS.index(name) for name in ("purchase", "used"))
    amounts, places = np.unique(details * bought, return_inverse=True)
    hashes = generator.integers(2**64, size=traffic.countries.size, dtype=np.uint64)[users]
    return Batch(
        np.zeros(users.size, np.uint8),
        traffic.times_ms[order],
        hashes,
        fields={
            "event": Texts(events, list(EVENTS)),
            "country": Texts(traffic.countries[users], list(COUNTRIES)),
            "feature": Texts((details.astype(np.intp) + 1) * used, [None, *names]),
        },
        quantities={"amount": Quantities(places, amounts.astype(float).tolist())},
        coarse_hashes=hashes,
        times={TimeField("signed_up", "UTC"): traffic.signed_up_ms[users]},
    )


def _copied(batch: Batch) -> Batch:
    """The stream wipes what it reads."""
    fields = {path: Texts(item.codes.copy(), item.distinct) for path, item in batch.fields.items()}
    times = {field: column.copy() for field, column in batch.times.items()}
    hashes = batch.hashes.copy()
    amounts = {path: Quantities(x.codes.copy(), x.distinct) for path, x in batch.quantities.items()}
    columns = hashes, None, fields, None, hashes, times
    return Batch(batch.reasons.copy(), batch.times_ms, *columns, quantities=amounts)


def _measure(config: Config, arrivals: Batch) -> Iterator[Measurement]:
    nothing, partition = Coverage.nothing(Grain.of(config.queries)), Partition("events", 0)
    engine = Engine(config.queries, budget=config.budget, coverage=nothing)
    stream = Stream(engine, [Progress(partition, 0)])
    stream.read([partition])
    for first in range(0, len(arrivals), _ROWS):
        batch = _copied(arrivals[first : first + _ROWS])
        offsets = first + np.arange(len(batch))
        chunk = Chunk(batch, offsets, np.full(offsets.size, -1), first + len(batch))
        run = Run(partition, 0, len(batch), chunk.next_offset)
        stream.offer_turn(Turn(chunk, offsets, [run]), Tally(), NEVER_MS // 2)
        more = [partition] * (first + _ROWS < len(arrivals))
        while stream.waiting:
            stream.advance(more, Tally(), more)
            yield from stream.release()
            engine.opener.unerased.clear()
    yield from stream.release(START_MS + SHAPE.weeks * UNIT_MS["w"])
    assert not engine.opener.notices, engine.opener.notices
