"""The windows that a backfill leaves open are checkpointed, so they keep the whole guarantee."""

import numpy as np
import pytest

from panstream.core.verification import UnsoundPlanError
from panstream.planning.budget.spent import state_nanos
from panstream.windows.opening import Opener
from tests.budget.observer import Observer
from tests.support.core import DAY, HOUR, MARCH
from tests.support.site import Log, Site

BUDGET = {"epsilon": 4, "period": "10d"}
QUERIES = [
    {"name": name, "window": name, "expected_users": 3000, "statistics": ["distinct_users"]} | keys
    for name, keys in {"1d": {}, "12h": {"grace": "12h"}, "1w": {"slide": "1d"}}.items()
]


def worst_share(tmp_path, monkeypatch, hours):
    """Of the budget, with the checkpoints as the copies. Every user has events at all times."""
    observer, site, saved = Observer(monkeypatch), Site(tmp_path, QUERIES, BUDGET), set()

    def on_commit():
        observer.budget = site.config.budget
        observer.saved()
        observer.published()
        plans = [window.plan for window in site.stream.engine.windows]
        kept = {(plan.query, plan.start_ms) for plan in plans}
        tables = observer.tables.items()
        saved.add(frozenset(key for key, seen in tables if (seen.query, seen.start_ms) in kept))

    site.on_commit = on_commit
    observer.budget = site.start() and site.config.budget
    for start_ms in range(MARCH, MARCH + 14 * DAY, hours * HOUR):
        log = Log.even(start_ms, start_ms + hours * HOUR, hours * 100)
        log.users[:] %= 40
        # A few clocks are fast by up to five days.
        log.times[:: hours * 20] += np.arange(1, 6) * DAY
        site.backfill({str(start_ms): log})
    observer.copies = saved
    return observer.worst_share()


@pytest.mark.parametrize("hours", [18, 100])
def test_no_checkpoint_of_a_backfill_takes_anyone_past_the_budget(tmp_path, monkeypatch, hours):
    assert 0.8 < worst_share(tmp_path, monkeypatch, hours) <= 1


def test_it_would_if_the_kept_windows_were_not_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(Opener, "_is_limited", lambda *_: False)
    monkeypatch.setattr(Opener, "require_limited", lambda _: None)
    monkeypatch.setattr(Opener, "is_early", lambda *_: False)

    assert worst_share(tmp_path, monkeypatch, 18) > 1.5


@pytest.mark.parametrize("keys", [{"window": "1d"}, {"window": "2d", "slide": "1d"}])
def test_short_windows_that_wait_behind_longer_ones_are_limited_too(tmp_path, keys):
    site = Site(tmp_path, [QUERIES[0] | {"window": "14d", "slide": "1d"}], BUDGET)
    log = Log.even(MARCH, MARCH + 25 * DAY, 25_000)
    site.backfill({"a": log.between(MARCH, MARCH + 15 * DAY)})
    site.queries = [QUERIES[0] | keys]

    site.backfill({"b": log.between(MARCH + 15 * DAY, MARCH + 25 * DAY)})

    plans = [window.plan for window in site.stream.engine.windows]
    assert len({plan.end_ms - plan.start_ms for plan in plans}) == 2
    assert state_nanos(plans) <= max(plan.terms.state_nanos for plan in plans)


def test_a_window_that_was_exempt_is_never_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(Opener, "_is_limited", lambda *_: False)

    with pytest.raises(UnsoundPlanError, match="was left open"):
        Site(tmp_path, QUERIES, BUDGET).backfill({"a": Log.even(MARCH, MARCH + DAY, 100)})
