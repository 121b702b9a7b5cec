"""The shapes of common producers, each read with a config alone."""

import json
import sys

import pytest

from panstream.windows.batch import Reason
from tests.support.core import HOUR, MARCH
from tests.support.inputs.serializers import decoded, decoder_of, read, row

ISO = "2026-03-01T00:00:00.000Z"


def change(after, before):
    payload = {"after": after, "before": before, "source": {"ts_ms": MARCH}, "op": "u"}
    return {"schema": {"type": "struct", "fields": [{"field": "after"}]}, "payload": payload}


# Each has a record whose user is "known", and one whose user is the fall-back, "1146540.19219920".
OTHER = "1146540.19219920"
PRODUCERS = {
    "Segment": (
        {"user": ["userId", "anonymousId"], "time": "timestamp"},
        lambda id_: {"type": "track", "userId": id_, "anonymousId": OTHER, "timestamp": ISO},
    ),
    "Snowplow": (
        {"user": ["user_id", "domain_userid"], "time": "derived_tstamp"},
        lambda id_: {"user_id": id_, "domain_userid": OTHER, "derived_tstamp": ISO},
    ),
    "PostHog": (
        {"user": "distinct_id", "time": "timestamp"},
        lambda id_: {"distinct_id": id_ or OTHER, "timestamp": "2026-03-01T02:00:00.000123+02:00"},
    ),
    "Amplitude": (
        {"user": ["user_id", "device_id"], "time": "time"},
        lambda id_: {"device_id": OTHER, "time": MARCH} | ({"user_id": id_} if id_ else {}),
    ),
    "Mixpanel": (
        {"user": ["properties.distinct_id", "properties.$device_id"], "time": "properties.time"},
        lambda id_: {
            "properties": {
                "distinct_id": id_ or "",
                "$device_id": OTHER,
                "time": MARCH if id_ else MARCH // 1000,
            }
        },
    ),
    "GA4": (
        {"user": ["user_id", "user_pseudo_id"], "time": "event_timestamp"},
        lambda id_: {"user_id": id_, "user_pseudo_id": OTHER, "event_timestamp": f"{MARCH}000"},
    ),
    "CloudEvents": (
        {"user": ["subject", "data.user.id"], "time": "time"},
        lambda id_: {"subject": id_, "data": {"user": {"id": OTHER}}, "time": ISO.lower()},
    ),
    "Debezium": (
        {"user": ["payload.after.id", "payload.before.id"], "time": "payload.source.ts_ms"},
        lambda id_: change(id_ and {"id": id_}, {"id": OTHER}),
    ),
    "Debezium for MongoDB, whose documents are text": (
        {"user": ["payload.after.id", "payload.before.id"], "time": "payload.source.ts_ms"},
        lambda id_: change(id_ and json.dumps({"id": id_}), json.dumps({"id": OTHER})),
    ),
    "Kafka Connect": (
        {"user": "payload.id", "time": "payload.at"},
        lambda id_: {"schema": {"type": "struct"}, "payload": {"id": id_ or OTHER, "at": MARCH}},
    ),
}


@pytest.mark.parametrize("name", PRODUCERS)
def test_a_producers_shape(name):
    settings, event = PRODUCERS[name]
    expected = [row("known"), row(OTHER)]

    assert read([event("known"), event(None)], **settings) == expected
    assert read([[event("known"), event(None)]], **settings) == expected
    assert read([{"b": [event("known"), event(None)]}], batch="b", **settings) == expected


@pytest.mark.parametrize(
    ("path", "record"),
    [
        ("context.user.id", {"context.user.id": "a"}),
        ("attributes.user.id", {"attributes": {"user.id": "a"}}),
        ("people.1.id", {"people": [{"id": "b"}, {"id": "a"}]}),
        ("people.1", {"people": {"1": "a"}}),
        ("params.id.text", {"params": [{"key": "x"}, {"key": "id", "value": {"text": "a"}}]}),
        ("data.id", {"data": '{"id": "a"}'}),
    ],
)
def test_paths(path, record):
    first = path.partition(".")[0]
    misses = [{first: value} for value in (None, 5, "text", "{cut", [], [3], {}, True)]

    assert read([record, *misses], user=path) == [row("a"), *[Reason.NO_USER] * len(misses)]


def test_a_field_and_what_is_inside_it_can_both_be_read():
    record = {"user": "a", "plan": {"name": "pro"}}

    assert read([record], ["plan", "plan.name"])[0][-1] == "pro"


def test_the_list_of_placeholders_can_be_set():
    records = [{"user": id_, "device": "d"} for id_ in ("anonymous", 0, "", "null")]

    rows = read(records, user=["user", "device"], placeholder_ids=["anonymous", "0"])

    assert rows == [row("d"), row("d"), row("d"), row("null")]


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"user": "$key"}, b"42"),
        ({"user": "$key.payload.id"}, b'{"schema": {}, "payload": {"id": 42}}'),
        ({"user": "$key", "key_format": "json"}, b'"42"'),
        ({"user": "$key.id", "key_format": "json"}, b'\0\0\0\0\1{"id": 42}'),
        ({"user": "$key", "key_format": "integer"}, (42).to_bytes(8)),
        ({"user": "$key", "key_format": "integer"}, (42).to_bytes(4)),
    ],
)
def test_ids_in_the_key(settings, key):
    rows = read([{}, {}, {}, None], keys=[key, None, b"", key], **settings)

    assert rows == [row("42"), Reason.NO_USER, Reason.NO_USER, Reason.TOMBSTONE]


def test_the_record_size_can_be_set():
    records = [{"user": "a", "x": "x" * size} for size in (900, 1100, 2 << 20)]

    assert read(records, max_record_size="1kB") == [row("a"), Reason.TOO_LARGE, Reason.TOO_LARGE]
    assert read(records, max_record_size="3MiB") == [row("a")] * 3


def test_a_record_nested_100_deep_is_counted():
    nested = b"[" * 99 + b"]" * 99

    assert read([b'{"user": "a", "x": %s, "y": %s}' % (nested, nested)], ["x.0"])[0][:2] == row("a")


def test_wrapped_events_each_get_a_row_and_inherit_what_they_lack():
    events = [{"t": MARCH + HOUR}, {"user": "b", "plan": "free"}, 5, {"t": "never"}]
    records = [
        {"user": "a", "t": MARCH, "plan": "pro", "body": {"events": events}},
        b"junk",
        {"user": "c", "t": MARCH},
        {"user": "d", "t": MARCH, "body": {"events": []}},
    ]
    decoder = decoder_of(["plan"], time="t", batch="body.events")

    assert decoded(decoder, records).origins.tolist() == [0, 0, 0, 0, 1, 2, 3]
    assert read(records, ["plan"], time="t", batch="body.events") == [
        row("a", MARCH + HOUR, "pro"),
        row("b", MARCH, "free"),
        Reason.MALFORMED,
        Reason.BAD_TIME,
        Reason.MALFORMED,
        row("c", MARCH, None),
        Reason.EMPTY,
    ]


def test_wrapped_events_share_their_records_key():
    rows = read([[{}, {}], [{}]], keys=[b"a", b"b"], user="$key")

    assert rows == [row("a"), row("a"), row("b")]


def test_a_record_of_too_many_events_is_one_rejection():
    assert read([[{}] * 100_001]) == [Reason.TOO_LARGE]


def python_calls(job):
    calls = []
    sys.setprofile(lambda _frame, event, _argument: event == "call" and calls.append(1))
    try:
        job()
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize("time", [MARCH, ISO])
@pytest.mark.parametrize(
    "odd",
    [
        None,
        b"junk",
        b'{"user": 7, "t": "yesterday"}',
        b'{"user": "\\ud83d", "t": true}',
        b'{"user": null, "t": 1%s, "x": NaN}' % (b"0" * 400),
        b'[{"user": "a"}, {"user": "b"}]',
    ],
)
def test_one_odd_record_does_not_slow_the_others(odd, time):
    decoder = decoder_of(["a.b"], time="t", user=["user", "device"])
    clean = [json.dumps({"user": f"u{n}", "t": time, "a": {"b": 1}}).encode() for n in range(2000)]
    decoder.decode([odd])

    usual = python_calls(lambda: decoder.decode(clean))

    assert python_calls(lambda: decoder.decode([odd, *clean])) < usual + 300
