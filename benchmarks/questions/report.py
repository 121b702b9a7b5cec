"""Runs configs/app.yaml over made-up traffic of the sizes that it states, as the daemon would."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.scores import Score
from panstream.cli.demo.traffic import COUNTRIES, EVENTS, Shape, Traffic
from panstream.cli.demo.truth import Truth
from panstream.clock import NEVER_MS, UNIT_MS, to_ms
from panstream.config.loading.loader import load_config
from panstream.config.model import Config
from panstream.core.plan import Measurement
from panstream.questions.counts import Counts
from panstream.questions.releaser import releases_of
from panstream.windows.batch import Batch, Tally, Texts, TimeField
from panstream.windows.chunks import Chunk, Run, Turn
from panstream.windows.completeness.coverage import Coverage
from panstream.windows.engine import Engine
from panstream.windows.grain import Grain
from panstream.windows.partitions import Partition, Progress
from panstream.windows.stream import Stream

CONFIG = Path(__file__).parents[2] / "configs/app.yaml"
# The last four of these five weeks are February.
START_MS = to_ms(datetime(2021, 1, 25, tzinfo=UTC))
SHAPE = Shape(250_000, 5, onboarding=0.154, buying=0.048, features=20, using_a_feature=0.096)
_LATE_SHARE, _ROWS = 0.02, 100_000
_IN_POINTS = ("retention", "conversion", "change")


def scores(runs: int, generator: np.random.Generator) -> dict[tuple[str, str], Score]:
    """By query and figure. Every run has a new salt and new noise, and every tenth new traffic."""
    config = load_config(CONFIG)
    found: dict[tuple[str, str], Score] = defaultdict(Score)
    for run in range(runs):
        if not run % 10:
            traffic = Traffic.made(START_MS, SHAPE, generator)
            truth, arrivals = Truth(traffic, config), _arrivals(traffic, config, generator)
        for release in releases_of(_measure(config, arrivals), config, Counts()):
            for path, exact in {} if "partial" in release.flags else truth.of(release).items():
                score = found[release.query, path]
                score.relative = not any(word in path for word in _IN_POINTS)
                estimate: Any = reduce(getattr, path.split("."), release)
                if path != "change.difference":
                    score.add(estimate, exact)
    return {key: score for key, score in found.items() if score.held}


def _arrivals(traffic: Traffic, config: Config, generator: np.random.Generator) -> Batch:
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
            "amount": Texts(places, list(map(str, amounts.tolist()))),
        },
        coarse_hashes=hashes,
        times={TimeField("signed_up", "UTC"): traffic.signed_up_ms[users]},
    )


def _copied(batch: Batch) -> Batch:
    """The stream wipes what it reads."""
    fields = {path: Texts(item.codes.copy(), item.distinct) for path, item in batch.fields.items()}
    times = {field: column.copy() for field, column in batch.times.items()}
    hashes = batch.hashes.copy()
    return Batch(batch.reasons.copy(), batch.times_ms, hashes, None, fields, None, hashes, times)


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
            yield from stream.release_due()
            engine.opener.unerased.clear()
    yield from stream.finalize(START_MS + SHAPE.weeks * UNIT_MS["w"])
    assert not engine.opener.notices, engine.opener.notices
