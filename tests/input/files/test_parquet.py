import gzip
import io
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from panstream.config.events import EventsConfig
from panstream.errors import PanstreamError
from panstream.input.columns import BatchBuilder
from panstream.input.files.reading import read_batches
from panstream.windows.batch import Needs, Reason
from tests.support.core import HOUR, MARCH
from tests.support.inputs.files import as_parquet
from tests.support.inputs.serializers import row, rows_of

MOMENT = datetime(2026, 3, 1, tzinfo=UTC)


def batches(content, fields=(), **events):
    config = EventsConfig.model_validate({"user": "user"} | events)
    return read_batches(
        io.BytesIO(content), "events", BatchBuilder(config, Needs(frozenset(fields)))
    )


def read(content, fields=(), **events):
    return [item for batch in batches(content, fields, **events) for item in rows_of(batch)]


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "lz4", "zstd", "brotli"])
def test_every_codec_over_several_row_groups(codec):
    columns = {"User": list(range(500)), "time": [MARCH] * 500, "unread": [b"\xff"] * 500}

    rows = read(as_parquet(columns, compression=codec, row_group_size=170), time="time")

    assert rows == [row(str(user)) for user in range(500)]


@pytest.mark.parametrize(
    ("ids", "text"),
    [
        (pa.array([2**63 + 1, None], pa.uint64()), str(2**63 + 1)),
        (pa.array([17850.0, float("nan")]), "17850"),
        (pa.array(["00042", None]).dictionary_encode(), "00042"),
        (pa.array([b"a", b""], pa.large_binary()), "a"),
        (pa.array([Decimal(2**60 + 1), None], pa.decimal128(38, 0)), str(2**60 + 1)),
        (pa.array([UUID(int=7).bytes, None], pa.uuid()), str(UUID(int=7))),
    ],
)
def test_typed_ids(ids, text):
    assert read(as_parquet({"user": ids})) == [row(text, 0), Reason.NO_USER]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (pa.array([MARCH * 10**6 + 1], pa.timestamp("ns", "Asia/Tokyo")), MARCH),
        (pa.array([MARCH * 10**3], pa.timestamp("us", "+02:00")), MARCH),
        (pa.array([MARCH], pa.timestamp("ms")), MARCH - HOUR),
        (pa.array([date(2026, 3, 1)]), MARCH - HOUR),
        (pa.array([2**62], pa.timestamp("ms", "UTC")), None),
        (pa.array([2**31 - 1], pa.date32()), None),
    ],
)
def test_typed_times_at_the_top_or_nested(times, expected):
    nested = pa.StructArray.from_arrays([times], ["t"])
    content = as_parquet({"user": ["a"], "t": times, "meta": nested})

    for path in "t", "meta.t":
        assert read(content, time=path, timezone="Europe/Paris") == [
            row("a", expected) if expected else Reason.BAD_TIME
        ]


def test_sparks_int96_times_are_utc_and_a_far_year_does_not_wrap_round():
    times = pa.array([MARCH, MARCH + 2**64 // 10**6], pa.timestamp("ms"))
    columns = {"user": ["a", "b"], "t": times, "s": pa.StructArray.from_arrays([times], ["t"])}
    columns["l"] = pa.ListArray.from_arrays([0, 1, 2], times)
    content = as_parquet(columns, use_deprecated_int96_timestamps=True, store_schema=False)

    for path in "t", "s.t", "l.0":
        assert read(content, time=path, timezone="Asia/Tokyo") == [row("a"), Reason.BAD_TIME]


def test_structs_maps_lists_json_and_dotted_names():
    columns = {
        "context": [{"user": {"id": "a", "email": "x"}, "plan": "pro"}, None],
        "device.id": [None, "d"],
        "tags": pa.array([[("country", "NO")], []], pa.map_(pa.string(), pa.string())),
        "params": [[{"key": "page", "value": {"text": "home"}}], None],
        "raw": ['{"n": 1}', "{cut"],
    }
    fields = ["context.plan", "params.page.text", "raw.n", "tags.country"]

    assert read(as_parquet(columns), fields, user=["context.user.id", "device.id"]) == [
        row("a", 0, "pro", "home", "1", "NO"),
        row("d", 0, None, None, None, None),
    ]


def test_wrapped_events():
    content = as_parquet({"user": ["a"], "events": [[{"t": MOMENT}, {"t": None}]]})

    assert read(content, time="t", batch="events") == [row("a"), Reason.BAD_TIME]


def test_one_large_value_in_every_row_is_read_a_few_rows_at_a_time():
    ids = pa.DictionaryArray.from_arrays([0] * 400, ["x" * 500_000])

    sizes = list(map(len, batches(as_parquet({"user": ids}, store_schema=False))))

    assert (sum(sizes), max(sizes)) == (400, 16)


def test_a_row_over_the_limit_costs_one_row():
    rows = read(as_parquet({"user": ["a", "x" * 2000, "b"]}), max_record_size=1000)

    assert rows == [row("a", 0), Reason.TOO_LARGE, row("b", 0)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: as_parquet({"id": ["SECRET"]}), "no column 'user', which events.user names"),
        (lambda: as_parquet({"user": ["SECRET"]})[:-9], "the Parquet data is cut off"),
        (lambda: gzip.compress(as_parquet({"user": ["SECRET"]})), "only from an uncompressed file"),
        (lambda: as_parquet({"user": ["x" * (40 << 20)]}, compression="zstd"), "compression bomb"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_its_cause(content, message):
    with pytest.raises(PanstreamError, match=message) as error:
        read(content())

    assert "SECRET" not in str(error.value)
