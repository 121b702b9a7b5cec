"""Runs one query of a config through the real planner, cells, noise and estimators."""

from collections import defaultdict
from collections.abc import Iterator

from benchmarks.keeper.crowds import Crowd
from benchmarks.scores import Score
from benchmarks.workloads import START_MS
from panstream.clock import MIN_MS
from panstream.config.calendar import slide_at
from panstream.config.model import Config
from panstream.config.query import QueryConfig
from panstream.core.names import query_of
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.release import Release
from panstream.windows.engine import Engine


def releases(
    config: Config, query: QueryConfig, crowd: Crowd, windows: int, entropy: Entropy
) -> Iterator[tuple[int, Release]]:
    """The releases of a new ledger's first windows, each with its window's place.

    As in a daemon, a window opens while the one before is in its grace. The other queries keep
    their part of the budget, but get no events. The keeper's arithmetic runs in this process.
    """
    engine, past = Engine(config.queries, budget=config.budget, entropy=entropy), Counts()
    engine.expect_files(MIN_MS, lambda table, _: query_of(table.name) == query.name)
    for turn in range(windows + 1):
        start_ms = slide_at(query, START_MS, turn).start_ms
        if turn < windows:
            engine.add(crowd.batch(start_ms, turn), start_ms)
        for window in engine.windows:
            window.deferred = None
        measurements = engine.release_due(start_ms + query.grace_ms)
        engine.opener.unerased.clear()
        yield from ((turn - 1, item) for item in releases_of(measurements, config, past))


def scores(
    config: Config,
    name: str,
    estimates: int,
    *,
    users: list[int] | None = None,
    windows: range = range(4),
    entropy: Entropy = SYSTEM_ENTROPY,
) -> dict[str, Score]:
    """Each figure's score over these windows of as many ledgers as give about so many estimates."""
    query = next(query for query in config.queries if query.name == name)
    found = defaultdict[str, Score](Score)
    for seed in range(max(estimates // len(windows) // len(query.groups), 1)):
        crowd = Crowd(query, users or query.users_by_group, seed)
        for turn, release in releases(config, query, crowd, windows.stop, entropy):
            for figure, estimate, truth in crowd.truths(release) if turn in windows else ():
                if estimate:
                    found[figure].add(estimate, truth)
    return found
