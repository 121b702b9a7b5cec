"""Lives through the site's weeks with the real surveys, planner, ledger, cells and estimators.

It takes the daemon's steps in their order, without Kafka or checkpoints. The topic starts empty and
keeps one day. The keeper's arithmetic runs in this process.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np

from benchmarks.lists.scoring import Scores
from benchmarks.lists.site import LISTS, MONDAY_MS, Site
from benchmarks.workloads import DAY_MS
from panstream.clock import MIN_MS, UNIT_MS, to_ms
from panstream.config.model import Config
from panstream.core.samplers import SYSTEM_ENTROPY
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.release import Estimate, Release
from panstream.windows.batch import Batch
from panstream.windows.engine import Engine
from panstream.windows.lists.ballots import BallotBox

_GRACE_MS = UNIT_MS["h"]


def score_run(site: Site, config: Config, scores: Scores) -> None:
    lists: dict[tuple[str, int], dict[str, Estimate]] = defaultdict(dict)
    for release in _releases(site, config):
        day = (to_ms(datetime.fromisoformat(str(release.window.start))) - MONDAY_MS) // DAY_MS
        assert release.distinct_users
        if release.event_total:
            assert release.event_total.total
            scores.add_day(day, release.distinct_users, release.event_total.total)
        elif release.query in LISTS:
            (value,) = release.group.values()
            lists[release.query, day // 7][value] = release.distinct_users
    scores.add_lists(lists)


def _releases(site: Site, config: Config) -> Iterator[Release]:
    engine, past, kept = Engine(config.queries, budget=config.budget), Counts(), list[Batch]()
    engine.expect_files(MIN_MS, lambda *_: True)
    for day, batch in zip(site.days, site.batches, strict=True):
        # A window is asked for by its first record, so its survey sees next to nothing of it.
        engine.open_for(batch, np.arange(1), day.start_ms)
        _survey(engine, [*kept, batch[:1]])
        in_grace = int(day.times_ms.searchsorted(day.start_ms + _GRACE_MS))
        engine.add(batch[:in_grace], day.start_ms)
        yield from releases_of(engine.release_due(day.start_ms + _GRACE_MS), config, past)
        engine.opener.unerased.clear()
        engine.add(batch[in_grace:], day.start_ms + _GRACE_MS)
        kept = [batch]
    end_ms = site.days[-1].start_ms + DAY_MS
    yield from releases_of(engine.release_due(end_ms + _GRACE_MS), config, past)


def _survey(engine: Engine, topic: Sequence[Batch]) -> None:
    surveyor, ballots = engine.opener.surveyor, BallotBox(engine.queries.values())
    if begun := surveyor.begin(0, 0):
        for batch in topic:
            ballots.add(batch)
        surveyor.finish(begun, [ballots.count(item.survey, SYSTEM_ENTROPY) for item in begun])
