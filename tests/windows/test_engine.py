import msgspec
import pytest

from panstream.errors import PanstreamError
from panstream.windows import opening
from panstream.windows.batch import Reason, Tally
from panstream.windows.engine import Engine
from tests.support.core import DAY, HOUR, MARCH, batch, exact, query, seeded, users_in


def engine_for(**settings):
    return Engine([query(**exact(**settings))], entropy=seeded(0))


def spans(measurements):
    return [
        ((m.plan.start_ms - MARCH) / HOUR, (m.plan.end_ms - MARCH) / HOUR) for m in measurements
    ]


def test_events_in_any_order_reach_their_windows():
    engine = engine_for()
    engine.add(batch([1, 2, 3, 4], [MARCH + DAY, MARCH, MARCH + 5 * DAY, MARCH + DAY - 1]))

    closed = list(engine.close_all())

    assert spans(closed) == [(start, start + 24) for start in range(0, 144, 24)]
    assert list(map(users_in, closed)) == [2, 1, 0, 0, 0, 1]


def test_a_window_waits_out_its_grace_and_is_then_destroyed():
    engine = engine_for(grace="1h")
    engine.add(batch([1]))
    (cells,) = engine.windows[0].arrays

    assert engine.release_due(MARCH + DAY + HOUR - 1) == []
    assert list(map(users_in, engine.release_due(MARCH + DAY + HOUR))) == [1]
    assert not cells.any()

    late = batch([2, 3], [MARCH, MARCH + DAY])
    engine.add(late)
    assert list(late.reasons) == [Reason.LATE, 0]


def test_a_window_that_the_watermark_has_passed_is_not_opened():
    engine, old = engine_for(), batch([1])

    engine.add(old, watermark_ms=MARCH + DAY)

    assert (engine.windows, list(old.reasons)) == ([], [Reason.LATE])


def test_only_the_last_interim_passed_is_released_and_paid_for():
    engine = engine_for(publish_every="1h")
    engine.add(batch([1]))

    (interim,) = engine.release_due(MARCH + 5 * HOUR + 1)
    assert engine.release_due(MARCH + 5 * HOUR + 2) == []
    (final,) = engine.release_due(MARCH + DAY)

    budget = final.plan.allowance
    assert (interim.sequence, interim.as_of_ms, interim.final) == (5, MARCH + 5 * HOUR, False)
    assert (final.sequence, final.spent_nanos) == (24, budget.interim_nanos + budget.final_nanos)


def test_the_noise_of_every_release_is_paid_for():
    engine = Engine([query(window="1d", grace="0s", publish_every="1h")], entropy=seeded(0))
    engine.add(batch([1]))

    released = [m for hour in range(25) for m in engine.release_due(MARCH + hour * HOUR)]

    costs = [max(sums.epsilon_nanos for sums in m.sums if sums) for m in released]
    assert [sum(map(bool, m.sums)) for m in released] == [3] * 23 + [5]  # two are guards
    assert sum(costs) == released[-1].spent_nanos
    assert sum(costs) + released[-1].plan.layout.state_nanos <= 10**9


def test_a_fixed_window_ignores_what_is_outside_it():
    engine = engine_for(window={"start": "2026-03-01", "end": "2026-03-03"})
    events = batch([1, 2, 3, 4], [MARCH - 1, MARCH, MARCH + 2 * DAY - 1, MARCH + 2 * DAY])

    engine.add(events)

    assert not events.reasons.any()
    assert list(map(users_in, engine.close_all())) == [2]


def test_a_changed_window_starts_where_the_open_one_ends():
    before = engine_for()
    before.add(batch([1], MARCH + DAY))
    after = Engine([query(**exact(window="1mo"))], before.ledger, windows=before.windows)

    after.add(batch([2, 3, 4], [MARCH + DAY, MARCH + 2 * DAY, MARCH]))

    closed = list(after.close_all())
    assert spans(closed) == [(0, 24), (24, 48), (48, 31 * 24)]
    assert [item.flags for item in closed] == [("partial",), (), ("partial",)]
    assert list(map(users_in, closed)) == [1, 2, 1]


def test_a_removed_query_finishes_its_window_under_its_own_filter():
    before = engine_for(where={"kind": "sale"})
    before.add(batch([1], kind=["sale"]))
    after = Engine([], before.ledger, windows=before.windows)
    assert after.needs.fields == {"kind"}

    after.add(batch([2, 3, 4], [MARCH, MARCH, MARCH + DAY], kind=["sale", "view", "sale"]))

    assert list(map(users_in, after.close_all())) == [2]


def test_finalizing_spares_a_window_that_has_not_begun():
    engine = engine_for()
    engine.add(batch([1, 2], [MARCH, MARCH + DAY]))

    (today,) = engine.close_all(now_ms=MARCH + DAY - 60_000)

    assert (today.flags, today.as_of_ms) == (("partial",), MARCH + DAY - 60_000)
    assert [window.plan.start_ms for window in engine.windows] == [MARCH + DAY]


def test_nothing_but_the_cells_depends_on_what_a_filter_matches():
    def observe(kind):
        engine, tally = engine_for(where={"kind": "sale"}), Tally()
        engine.add(batch([1], kind=["view"]))
        engine.release_due(MARCH + DAY)
        events = batch([1, 2, 5000], [MARCH, MARCH + DAY, MARCH + 2 * DAY], kind=[kind] * 3)
        engine.add(events)
        tally.count(events)
        plans = [msgspec.structs.replace(w.plan, groups=()) for w in engine.windows]
        return tally, plans, engine.ledger

    assert observe("sale") == observe("view")


def test_too_many_open_windows_are_refused_with_advice(monkeypatch):
    monkeypatch.setattr(opening, "MOST_OPEN_BYTES", 2500)

    with pytest.raises(PanstreamError, match="no room beside the 2 open windows"):
        engine_for().add(batch([1, 1, 1], [MARCH, MARCH + DAY, MARCH + 2 * DAY]))
