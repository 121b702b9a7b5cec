"""What is stored has no window's exact number of records, and no record's exact time."""

import base64
import re
import zlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.state.store import Store
from panstream.windows.completeness.records import RecordCounts, marked
from panstream.windows.partitions import Progress
from panstream.windows.times import Grain, fingerprint
from tests.support.core import DAY, HOUR, MARCH, chunk, exact
from tests.support.saved import PARTITION, Life
from tests.support.shards import Cluster, counting

FIRST, LAST = MARCH + 5 * HOUR + 12_345, MARCH + 2 * DAY + 7 * HOUR + 54_321


def numbers_in(*texts):
    return {int(digits) for text in texts for digits in re.findall(rb"\d+", text)}


def stored(life):
    life.commit()
    manifest = Store(life.config.state).load().manifest
    in_kafka = zlib.decompress(base64.b64decode(life.kafka[0].partition(":")[2]))
    return numbers_in(msgspec.json.encode(manifest), life.store.ledger_path.read_bytes(), in_kafka)


def near(numbers, *times_ms):
    return {number for number in numbers for time in times_ms if abs(number - time) < 5000}


def feed(life, count, time_ms):
    life.offer(chunk([1] * count, time_ms, life.offset, time_ms))


def test_the_checkpoint_and_the_receipts_have_neither(tmp_path):
    life = Life(tmp_path, [exact()])
    feed(life, 1, FIRST)
    feed(life, 7013, MARCH + 9 * HOUR)
    feed(life, 5437, MARCH + DAY)
    life.stream.progress[PARTITION].gap_flag = "data_loss"
    feed(life, 3119, LAST - HOUR)
    feed(life, 1, LAST)

    numbers = stored(life)

    assert life.offset in numbers
    assert numbers.isdisjoint({7014, 5437, 3120})
    assert near(numbers, FIRST, LAST - HOUR, LAST) == set()


def test_memory_has_the_exact_count_of_an_open_window_alone(tmp_path):
    life = Life(tmp_path, [exact()])
    feed(life, 7013, MARCH)
    feed(life, 3, MARCH + DAY)
    feed(life, 5437, MARCH + 3 * DAY)

    counts = [item.in_time for item in life.stream.engine.coverage.records.windows["q"].values()]

    assert sorted(counts) == [10, 10, 5437, 7040]


def test_nor_do_shards_tell_each_other_a_records_time(tmp_path):
    cluster = Cluster(tmp_path, 1)

    cluster.worker([counting()]).send([1], FIRST).send([2], LAST).report()

    numbers = numbers_in(*(record for record, _ in cluster.topic))
    assert near(numbers, FIRST, LAST) == set()
    assert near(numbers, LAST - 54_321)


@given(st.integers(100, 10**9), st.floats(0.02, 10))
def test_the_late_share_survives_rounding(in_time, ratio):
    records = RecordCounts(in_time, round(in_time * ratio))

    assert records.rounded().late_share == pytest.approx(records.late_share, rel=0.08)
    assert records.rounded().rounded() == records.rounded()


def test_a_late_window_stays_marked_across_a_restart(tmp_path):
    life = Life(tmp_path, [exact()])
    for count, time_ms in [(7800, MARCH), (1200, MARCH + DAY), (2200, MARCH)]:
        feed(life, count, time_ms)
    life.commit()

    shares = marked([Life(tmp_path, [exact()]).stream.engine.coverage.records])

    assert shares == {("q", MARCH): pytest.approx(0.22, abs=0.01)}


def test_a_stored_watermark_never_falls_back_across_a_close(tmp_path):
    life = Life(tmp_path, [exact(grace="5s")])
    feed(life, 1, MARCH + DAY + 7000)
    life.commit()

    again = Life(tmp_path, [exact(grace="5s")])
    feed(again, 1, MARCH)

    assert again.stream.watermark_ms == MARCH + DAY + 5000
    assert [item.plan.start_ms for item in again.finalize()] == [MARCH + DAY]


def test_a_new_query_of_short_windows_is_flagged_for_all_that_was_read(tmp_path):
    life = Life(tmp_path, [exact()])
    feed(life, 1, MARCH + 45_000)
    life.commit()
    Life(tmp_path, [exact(window="1m")]).commit()

    again = Life(tmp_path, [exact(name="new", window="10s")])
    released = again.feed([1, 1], [MARCH + 46_000, MARCH + 60_000]) + again.finalize()

    flags = {m.plan.start_ms - MARCH: m.flags for m in released if m.plan.query == "new"}
    assert flags == {40_000: ("partial",), 60_000: ()}


@pytest.mark.parametrize(
    ("settings", "length_ms"),
    [({}, 60_000), ({"window": "1m"}, 1000), ({"window": "2s"}, 100), ({"window": "1s"}, 1)],
)
def test_the_grain_is_small_beside_the_shortest_window(tmp_path, settings, length_ms):
    assert Life(tmp_path, [exact(**settings)]).stream.engine.coverage.grain == Grain(length_ms)


def test_a_fingerprint_tells_logs_apart_and_leaves_the_time_open():
    around = range(LAST - 70_000, LAST + 70_000)

    alike = [time_ms for time_ms in around if fingerprint(time_ms) == fingerprint(LAST)]

    assert len({ms // 1000 for ms in alike}) == 60
    assert {ms // 60_000 for ms in alike} == {LAST // 60_000}


def test_an_older_checkpoint_keeps_its_last_record_without_the_time():
    old = b'{"partition":["events",0],"offset":8,"landmark":[7,%d]}' % LAST

    progress = msgspec.json.decode(old, type=Progress)

    assert [progress.is_replaced_by(7, time_ms) for time_ms in (LAST, LAST + 1)] == [False, True]
    assert LAST not in numbers_in(msgspec.json.encode(progress))
