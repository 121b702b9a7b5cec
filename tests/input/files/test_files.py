import bz2
import gzip
import io
import json
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.config.events import EventsConfig
from panstream.core.placement import hash_ids
from panstream.errors import PanstreamError
from panstream.input.columns import BatchBuilder
from panstream.input.files.reading import read_batches
from panstream.windows.batch import Needs, Reason
from tests.support.core import MARCH

CSV = "user_id,time,city\n00042,1772323200,Köln\n42,2026-03-01,Oslo\n"
JSON_LINES = (
    '{"user_id": "00042", "time": 1772323200, "city": "Köln"}\n'
    '{"user_id": 42, "time": "2026-03-01", "city": "Oslo"}\n'
)
EVENTS = list(map(json.loads, JSON_LINES.splitlines()))
DOCUMENT = json.dumps(EVENTS, indent=2, ensure_ascii=False)
ROWS = list(zip(hash_ids([b"00042", b"42"]), [MARCH] * 2, ["Köln", "Oslo"], strict=True))


def read(content):
    """The usable rows, and the reasons of the others."""
    builder = BatchBuilder(EventsConfig(user="user_id", time="time"), Needs(frozenset({"city"})))
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    rows, reasons = [], []
    for batch in read_batches(file, "events", builder):
        columns = batch.reasons, batch.hashes, batch.times_ms, batch.fields["city"]
        for reason, *row in zip(*columns, strict=True):
            reasons.append(reason) if reason else rows.append(tuple(row))
    return rows, reasons


@pytest.mark.parametrize("text", [CSV, JSON_LINES, DOCUMENT], ids=["csv", "lines", "document"])
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
        lambda text: gzip.compress(text[:30].encode()) + gzip.compress(text[30:].encode()),
        lambda text: bz2.compress(text.encode()),
        lambda text: lzma.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", "\n \n"),
        str.rstrip,
    ],
)
def test_however_a_file_is_saved(text, save):
    assert read(save(text)) == (ROWS, [])


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " , "),
        CSV.replace("user_id,time,city", '"User ID",TIME,City'),
        "Export of user_id, March\nuser_id\n,,\n" + CSV + ",,\n",
        CSV.replace("\n42", "\nuser_id,time,city\n42"),
        CSV.replace("\n", ',"two\nlines"\n').replace('city,"two\nlines"', "city,note"),
    ],
)
def test_csv_as_people_write_it(text):
    assert read(text) == (ROWS, [])


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(EVENTS),
        "".join(json.dumps(event, indent=1) for event in EVENTS),
        "".join(json.dumps([event]) + "\n" for event in EVENTS),
        JSON_LINES.replace("\n", ",\n"),
        JSON_LINES.replace("{", "\x1e{"),
    ],
)
def test_json_as_people_write_it(text):
    assert read(text) == (ROWS, [])


def test_a_csv_cell_can_hold_json_and_an_empty_one_is_absent():
    builder = BatchBuilder(EventsConfig(user="data.id"), Needs(frozenset({"plan"})))
    file = io.BytesIO(b'data,plan\n"{""id"": 42}",\n')

    (batch,) = read_batches(file, "events", builder)

    assert (batch.hashes[0], *batch.fields["plan"][:1]) == (ROWS[1][0], None)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CSV + "7,1772323200\n", Reason.MALFORMED),
        (CSV + "7,1772323200,Washington, DC\n", Reason.MALFORMED),
        (CSV + '7,1772323200,"Os"lo\n', Reason.MALFORMED),
        (CSV.replace("\n42", '\n7,1772323200,"Oslo\n42'), Reason.MALFORMED),
        (CSV + ",1772323200,Oslo\n", Reason.NO_USER),
        (CSV + "7,03/04/2026,Oslo\n", Reason.BAD_TIME),
        pytest.param(CSV + "7,1772323200," + "x" * 3_000_000, Reason.TOO_LARGE, id="large row"),
        ('00042"}\n' + JSON_LINES, Reason.MALFORMED),
        pytest.param(
            '{"x":"' + "x" * 3_000_000 + '"}\n' + JSON_LINES, Reason.TOO_LARGE, id="large"
        ),
    ],
)
def test_one_bad_row_costs_one_row(text, reason):
    assert read(text) == (ROWS, [reason])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("SECRET,1772323200,Oslo\n", "neither JSON Lines nor CSV with a column 'user_id'"),
        ("user_id,city\nSECRET,Oslo\n", "line 1: the header has no column 'time', which events.t"),
        (
            "user_id,time\nSECRET,1\n",
            "no column 'city', which a query names",
        ),
        ("user_id,time,city,user_id\n", "the header names 'user_id' twice"),
        ('[{"user_id": "SECRET"}, {"user_id": "SEC', "record 2 of this JSON document is cut off"),
        ('[{"user_id": "SECRET"},\n', "record 2 of this JSON document is cut off"),
        (b"PK\3\4SECRET", "the zip archive is cut off or damaged"),
        (b"SECRET.csv".ljust(257, b"\0") + b"ustar", "a tar archive"),
        (lzma.compress(CSV.encode())[:-12], "the xz data is cut off or damaged"),
        (gzip.compress(CSV.encode(), mtime=0)[:-12], "the gzip data is cut off or damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_its_cause(content, message):
    with pytest.raises(PanstreamError, match=r"^events: ") as error:
        read(content)

    assert message in str(error.value)
    assert "SECRET" not in str(error.value)


@given(
    st.sampled_from([b"", CSV.encode(), JSON_LINES.encode(), b"\x1f\x8b", b"\xff\xfe"]), st.binary()
)
def test_any_bytes_are_read_or_refused(start, rest):
    try:
        rows, _ = read(start + rest)
    except PanstreamError:
        return
    assert len(start) < 10 or rows[:2] == ROWS
