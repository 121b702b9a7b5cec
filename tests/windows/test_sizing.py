import pytest
from msgspec.structs import replace

from panstream.questions.releasing.record import make_release
from panstream.windows.sizing import resized
from tests.support.core import DAY, MARCH
from tests.support.saved import Life


def daily(expected_users, **settings):
    return {"name": "q", "window": "1d", "grace": "0s", "epsilon": 4} | {
        "expected_users": expected_users,
        **settings,
    }


def sizes_and_flags(folder, config, users_by_day):
    """With a restart after each day. A size is in cells."""
    life, released = Life(folder, [config]), []
    for day, users in enumerate(users_by_day):
        released += life.feed(range(users), MARCH + day * DAY)
        life.commit()
        life = Life(folder, [config], life.kafka)
    released += life.finalize()
    return [m.plan.layout.spread() for m in released], [make_release(m).flags for m in released]


def test_a_guess_far_too_low_is_corrected_by_the_first_release(tmp_path):
    sizes, flags = sizes_and_flags(tmp_path, daily(500), [50_000] * 3)

    assert flags == [["saturated"], [], []]
    assert 50_000 < sizes[1] < 1_000_000


def test_quiet_windows_shrink_the_next_only_step_by_step_and_down_to_a_floor(tmp_path):
    sizes, _ = sizes_and_flags(tmp_path, daily(20_000), [1] * 8)

    assert sizes[0] / 8 < sizes[1] < sizes[0] / 2
    assert 128 <= sizes[-1] < 4000


@pytest.mark.parametrize("config", [daily(5000), daily(50, sketches={"resize": False})])
def test_a_good_guess_or_a_fixed_size_stays(tmp_path, config):
    sizes, _ = sizes_and_flags(tmp_path, config, [5000] * 3)

    assert len(set(sizes)) == 1


def test_a_new_guess_replaces_what_was_learnt(tmp_path):
    life = Life(tmp_path, [daily(500)])
    life.feed(range(50_000), MARCH)
    life.feed([1], MARCH + DAY)
    life.commit()

    edited = Life(tmp_path, [daily(600)], life.kafka)
    edited.feed([1], MARCH + 2 * DAY)

    assert edited.stream.engine.windows[-1].plan.layout.spread() < 10_000


@pytest.mark.parametrize(
    ("flags", "is_a_guide"),
    [((), True), (("uncounted",), True), (("partial",), False), (("partial", "uncounted"), False)],
)
def test_uncounted_records_alone_do_not_stop_a_resize(tmp_path, flags, is_a_guide):
    life = Life(tmp_path, [daily(500)])
    life.feed(range(50_000), MARCH)
    (final,) = life.feed([1], MARCH + DAY)

    sizes = resized(life.config.queries[0], None, [replace(final, flags=flags)])

    assert (sizes is not None and sizes.users_by_group[0] > 10_000) == is_a_guide
