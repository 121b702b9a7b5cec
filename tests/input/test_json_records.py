import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.config.events import EventsConfig
from panstream.config.values import field_text
from panstream.input import decoder
from panstream.input.columns import BatchBuilder
from panstream.input.decoder import Decoder
from panstream.windows.batch import Needs, Reason
from tests.support.core import HOUR, MARCH
from tests.support.inputs.serializers import rows_of
from tests.support.kernels import both_ways


def decode(values, fields=(), record_time=MARCH, keys=None, **events):
    builder = BatchBuilder(EventsConfig(**{"user": "user"} | events), Needs(frozenset(fields)))
    values = [json.dumps(item).encode() if isinstance(item, dict) else item for item in values]
    return Decoder(builder).decode(values, keys, np.full(len(values), record_time)).batch


def distinct(*ids):
    batch = decode([{"user": id_} for id_ in ids])
    assert not batch.reasons.any()
    return len(set(batch.hashes))


def test_which_ids_are_one_user():
    assert distinct(7, "7", 7.0) == 1
    assert distinct("007", "7", "7.0") == 3
    assert distinct(157963456373623802, 157963456373623803, 2**80, 2**80 + 1) == 4
    assert distinct("a\ud83d", "a\ud83e", "a") == 3


def test_an_id_hashes_alike_whatever_else_is_in_its_batch():
    alone = decode([{"user": "é"}]).hashes[0]

    assert decode([{"user": "é"}, {"user": 7}, b"junk"]).hashes[0] == alone
    assert decode(['{"user": "é", "x": NaN}'.encode()]).hashes[0] == alone
    assert decode([b"{}"], keys=["é".encode()], user="$key").hashes[0] == alone


@pytest.mark.parametrize(
    "missing",
    [
        None,
        "",
        "null",
        "undefined",
        "None",
        "[object Object]",
        True,
        [],
        {"a": 1},
        "0" * 8 + "-0000" * 3 + "-" + "0" * 12,
    ],
)
def test_a_missing_id_falls_back_or_is_rejected(missing):
    records = [{"user": missing, "context": {"device": "d"}}, {"user": missing}, {"user": "d"}]

    batch = decode(records, user=["user", "context.device"])

    assert list(batch.reasons) == [0, Reason.NO_USER, 0]
    assert batch.hashes[0] == batch.hashes[2]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b'{"user": "a", "n": 327267367867168100000, "m": 1e999}', 0),
        (b'{"user": "a", "n": NaN, "text": "\\ud83d \xff"}', 0),
        (b'\x00\x00\x00\x00\x01{"user": "a"}', 0),
        (b'\xef\xbb\xbf{"user": "a"}', 0),
        (b'{"user": "a", "context": 5}', 0),
        (None, Reason.TOMBSTONE),
        (b"", Reason.EMPTY),
        (b'{"user": "a"', Reason.MALFORMED),
        (b"\x00\x01\xfe\xff", Reason.MALFORMED),
        (b'"a"', Reason.MALFORMED),
        pytest.param(b'{"user":' + b"[" * 200_000, Reason.MALFORMED, id="deep"),
        pytest.param(b'{"user":' + b"9" * 9000 + b"}", Reason.MALFORMED, id="long number"),
        pytest.param(b'{"user": "a", "x": "' + b"x" * 2**20 + b'"}', Reason.TOO_LARGE, id="large"),
    ],
)
def test_an_odd_record_is_counted_or_rejected_and_its_neighbours_are_untouched(value, reason):
    batch = decode([{"user": "a"}, value, {"user": "a"}], fields=["context.plan"])

    assert list(batch.reasons) == [0, reason, 0]
    assert reason or len(set(batch.hashes)) == 1


@pytest.mark.parametrize(
    ("time", "settings", "expected"),
    [
        (1772323200, {}, MARCH),
        (1772323200.5, {}, MARCH + 500),
        (1772323200000, {}, MARCH),
        ("1772323200000000", {}, MARCH),
        (1772323200000000000, {}, MARCH),
        ("2026-03-01T00:00:00Z", {}, MARCH),
        ("2026-03-01T01:30:00.000001+02:00", {}, MARCH - HOUR // 2),
        ("2026-02-28 23:30:00", {}, MARCH - HOUR // 2),
        ("2026/3/1 1:00 UTC", {}, MARCH + HOUR),
        ("2026-03-01", {"timezone": "Europe/Paris"}, MARCH - HOUR),
        ("01/03/2026", {"time_format": "%d/%m/%Y"}, MARCH),
        (20260301, {"time_format": "%Y%m%d"}, MARCH),
        (5, {"time_format": "s"}, 5000),
        *(
            (bad, {}, None)
            for bad in ["03/04/2026", "", None, True, -1, 0, 20260301, 46082.5, 1e300, "nan", []]
        ),
    ],
)
@pytest.mark.parametrize("beside", [MARCH, "2026-03-01T00:00:00Z"])
def test_times(time, settings, expected, beside):
    batch = decode([{"user": 1, "t": time}, {"user": 1, "t": beside}], time="t", **settings)

    assert batch.reasons[0] == (Reason.BAD_TIME if expected is None else 0)
    assert expected is None or batch.times_ms[0] == expected


def test_a_deeply_nested_time_is_rejected_at_any_depth():
    values = [b'{"user":1,"t":' + b"[" * depth + b"]" * depth + b"}" for depth in range(800, 1100)]

    assert decode(values, time="t", time_format="%Y").reasons.all()


def test_without_a_time_field_the_records_time_counts():
    assert decode([{"user": 1}]).times_ms[0] == MARCH
    assert decode([{"user": 1}], record_time=-1).reasons[0] == Reason.BAD_TIME


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ([1, 1.0, "1", " 1.0"], "1"),
        ([True, "TRUE", "true"], "true"),
        (["K\u00f6ln", "Ko\u0308ln"], "K\u00f6ln"),
        ([None], None),
        ([[1], {}, {"a": 1}], field_text(object())),
    ],
)
def test_filter_values_get_one_spelling(values, text):
    assert set(decode([{"user": 1, "x": x} for x in values], ["x"]).fields["x"]) == {text}


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abt"), inner),
    max_leaves=6,
)


@given(st.lists(st.binary() | st.fixed_dictionaries(dict.fromkeys("abt", ANY_JSON)), max_size=6))
def test_any_record_gets_the_verdict_that_it_gets_alone(values):
    settings = {"user": ["a", "b.a"], "time": "t", "fields": ["b.b", "a.t"]}

    together = decode(values, **settings)

    for row, value in enumerate(values):
        alone = decode([value], **settings)
        assert alone.reasons[0] == together.reasons[row]
        assert (alone.hashes[0], alone.times_ms[0]) == (
            together.hashes[row],
            together.times_ms[row],
        )


def test_a_name_beyond_ascii_is_found_in_a_list_of_events():
    name = "".join(["städ", "er"])  # a new string, which nothing has encoded yet
    record = '[{"user": 1, "städer": "a", "": "b"}]'.encode()

    assert list(decode([record], [name]).fields[name]) == ["a"]


def test_records_that_are_parsed_a_few_at_a_time_keep_their_keys_times_and_order(monkeypatch):
    events = [{"user": f"u{number}", "kind": number % 4} for number in range(30)]
    values = [json.dumps([event] * (at % 3) or event).encode() for at, event in enumerate(events)]
    keys = [b"key-%d" % number for number in range(30)]
    builder = BatchBuilder(EventsConfig(user="user"), Needs(frozenset({"kind", "$key"})))

    def found():
        batch, origins = Decoder(builder).decode([*values[:29], b"{"], keys, MARCH + np.arange(30))
        return rows_of(batch), origins.tolist()

    at_once = found()
    monkeypatch.setattr(decoder, "_PARSED_AT_ONCE", 7)

    assert len(set(at_once[0])) == 30
    assert both_ways(found) == (at_once, at_once)
